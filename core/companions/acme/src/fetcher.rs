//! Starting and stopping the thread that fetches.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io, thread};

use handclasp::supply::{Needs, Supplier};
use handclasp::{Diagnostic, Engine, Hostname, KeyPair};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::answers::Answers;
use crate::ca::Means;
use crate::dns::DnsProvider;
use crate::on_demand::{Allow, OnDemand};
use crate::reporter::{Reporter, Stats};
use crate::schedule::HOUR;
use crate::storage::Storage;
use crate::supervisor::{Started, Supervisor};

/// Fetches what an [`Engine`]'s configuration asks for, from a thread of its own, until it is dropped.
///
/// It follows the engine's reloads. What goes wrong stands among the engine's diagnostics.
#[must_use = "fetching stops when the Fetcher is dropped"]
pub struct Fetcher {
    commands: mpsc::UnboundedSender<Command>,
    stats: Stats,
    answers: Answers,
    on_demand: Option<Arc<OnDemand>>,
    thread: Option<thread::JoinHandle<()>>,
}

enum Command {
    Follow(Box<Needs>, Option<Started>),
    Refresh,
    Stop,
}

impl Fetcher {
    /// Prepares one for `engine`.
    pub fn builder(engine: &Engine) -> FetcherBuilder {
        FetcherBuilder {
            engine: engine.clone(),
            on_update: Box::new(|| {}),
            on_demand: None,
            storage: None,
            dns: None,
        }
    }

    /// Fetches every CRL and staple now, and tries failed orders again, as on SIGHUP. It does not wait.
    pub fn refresh(&self) {
        let _ = self.commands.send(Command::Refresh);
    }

    /// A handle on its counters.
    pub fn stats(&self) -> Stats {
        self.stats.clone()
    }

    /// The body with which to answer a `GET` on port 80, if it is for an HTTP-01 challenge that any replica has pending.
    ///
    /// `host` is the request's `Host` header. It looks only in memory, so call it for every request if you like.
    pub fn http_answer(&self, host: &str, path: &str) -> Option<String> {
        self.answers.over_http(host, path)
    }

    /// The certificate for a name that a client asks for, [on demand](FetcherBuilder::on_demand).
    ///
    /// It waits only if there is none that is still valid. An order goes on if this is dropped, as at a handshake's
    /// deadline, and a certificate is renewed when it is asked for while due.
    ///
    /// # Errors
    ///
    /// If the name is not allowed, the rate limit is reached, or its order has failed and is not yet due again.
    pub async fn certificate(&self, name: &Hostname) -> Result<KeyPair, Diagnostic> {
        let off = || {
            Diagnostic::error(
                "not_allowed",
                "nothing is ordered on demand",
                "call `FetcherBuilder::on_demand`",
            )
        };
        self.on_demand.as_ref().ok_or_else(off)?.get(name).await
    }
}

impl Drop for Fetcher {
    fn drop(&mut self) {
        let _ = self.commands.send(Command::Stop);
        // The callback may be what drops it.
        let _ = self
            .thread
            .take()
            .filter(|other| other.thread().id() != thread::current().id())
            .map(|other| other.join());
    }
}

impl fmt::Debug for Fetcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fetcher").field("counts", &self.stats.counts()).finish_non_exhaustive()
    }
}

/// The settings of a [`Fetcher`].
#[must_use]
pub struct FetcherBuilder {
    engine: Engine,
    on_update: Box<dyn FnMut() + Send>,
    on_demand: Option<(Box<Allow>, usize)>,
    storage: Option<Arc<dyn Storage>>,
    dns: Option<Arc<dyn DnsProvider>>,
}

impl FetcherBuilder {
    /// Is called on the fetcher's thread whenever the engine's diagnostics may have changed.
    pub fn on_update(mut self, callback: impl FnMut() + Send + 'static) -> Self {
        self.on_update = Box::new(callback);
        self
    }

    /// Lets [`Fetcher::certificate`] order for the names that `allow` agrees to, at most `orders_per_hour` among all
    /// replicas.
    ///
    /// Any client can send any name, so `allow` must look it up among your own. It is asked on the caller's task: before
    /// a name is first served, and then about once an hour while that is in use.
    pub fn on_demand<F>(
        mut self,
        orders_per_hour: usize,
        allow: impl Fn(Hostname) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = bool> + Send + 'static,
    {
        self.on_demand = Some((Box::new(move |name| Box::pin(allow(name))), orders_per_hour));
        self
    }

    /// Keeps the ACME account, certificates and orders in `storage`, for replicas that share no folder. Copies of CRLs stay in
    /// the state folder.
    pub fn storage(mut self, storage: impl Storage) -> Self {
        self.storage = Some(Arc::new(storage));
        self
    }

    /// Has `provider` write the records of DNS-01.
    pub fn dns(mut self, provider: impl DnsProvider) -> Self {
        self.dns = Some(Arc::new(provider));
        self
    }

    /// Starts it. Bind your ports first, since a CA may validate at once.
    ///
    /// A port refuses everyone until it has its CRLs. So this waits, for ten seconds at most, for the first attempt at
    /// each URL of which the state folder has no copy, and for the certificates in a [`Storage`].
    ///
    /// # Errors
    ///
    /// If its thread cannot be started.
    pub fn start(self) -> io::Result<Fetcher> {
        let ((commands, inbox), (started, first_attempts)) =
            (mpsc::unbounded_channel(), std::sync::mpsc::channel());
        let (sender, started) = (commands.clone(), Mutex::new(Some(started)));
        let supplier = Supplier::following(&self.engine, move |needs| {
            let _ = sender.send(Command::Follow(needs.clone().into(), started.lock().take()));
        });
        let (stats, answers) = (Stats::default(), Answers::new(Supplier::new(&self.engine)));
        let means = Means { answers: answers.clone(), storage: self.storage, dns: self.dns };
        let reporter = Arc::new(Reporter::new(supplier, stats.clone(), self.on_update));
        let (on_demand, asked) = self.on_demand.map(|(allow, limit)| OnDemand::new(allow, limit)).unzip();
        let on_demand = on_demand.map(Arc::new);
        let supervisor = Supervisor::new(reporter, on_demand.clone(), means);
        let thread = thread::Builder::new()
            .name("handclasp-fetch".into())
            .spawn(move || run(supervisor, inbox, asked))?;
        let _ = first_attempts.recv_timeout(FIRST_FETCH);
        Ok(Fetcher { commands, stats, answers, on_demand, thread: Some(thread) })
    }
}

impl fmt::Debug for FetcherBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FetcherBuilder").finish_non_exhaustive()
    }
}

fn run(
    mut supervisor: Supervisor,
    mut inbox: mpsc::UnboundedReceiver<Command>,
    mut asked: Option<mpsc::UnboundedReceiver<Hostname>>,
) {
    // Until something is wanted it is only a parked thread.
    let (runtime, first) = loop {
        match inbox.blocking_recv() {
            Some(Command::Follow(needs, started)) if !needs.is_empty() || asked.is_some() => {
                let runtime = loop {
                    match tokio::runtime::Builder::new_current_thread().enable_all().build() {
                        Ok(runtime) => break runtime,
                        Err(error) => tracing::error!(%error, "cannot start fetching; trying again"),
                    }
                    thread::sleep(FIRST_FETCH);
                };
                break (runtime, Command::Follow(needs, started));
            }
            Some(Command::Stop) | None => return,
            Some(_) => {}
        }
    };
    runtime.spawn(supervisor.reporter.clone().keep_publishing());
    runtime.block_on(async {
        let (mut command, mut hours) = (Some(first), tokio::time::interval(HOUR));
        let (mut latest, mut withdrawals) = (None, None);
        loop {
            match command.take() {
                // Thousands of tenants may be added in a row, and then only the last needs count.
                Some(Command::Follow(needs, None)) if withdrawals == Some(needs.withdrawals()) => {
                    latest = Some(needs)
                }
                Some(Command::Follow(needs, started)) => {
                    (latest, withdrawals) = (None, Some(needs.withdrawals()));
                    supervisor.follow(&needs, started.as_ref());
                }
                Some(Command::Refresh) => supervisor.refresh(),
                Some(Command::Stop) => return supervisor.stop().await,
                None => {}
            }
            latest
                .take_if(|_| inbox.is_empty())
                .into_iter()
                .for_each(|needs| supervisor.follow(&needs, None));
            tokio::select! {
                next = inbox.recv() => command = next.or(Some(Command::Stop)),
                Some(name) = async { asked.as_mut()?.recv().await } => supervisor.look(name),
                _ = hours.tick() => supervisor.tidy(),
            }
        }
    });
    drop(asked);
    // A lookup of a name cannot be cancelled.
    runtime.shutdown_background();
}

const FIRST_FETCH: Duration = Duration::from_secs(10);
