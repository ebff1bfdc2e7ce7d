//! Certificates for names that clients ask for, behind the embedder's allow function and a rate limit.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Instant;

use handclasp::{Diagnostic, Hostname, KeyPair};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};

use crate::ca::Ca;
use crate::certificate::Certificate;
use crate::limits::RATE_LIMITED;
use crate::reporter::{Job, Reporter};
use crate::schedule::{HOUR, until};

pub(crate) type Allow = dyn Fn(Hostname) -> Pin<Box<dyn Future<Output = bool> + Send>> + Send + Sync;

pub(crate) struct OnDemand {
    allow: Box<Allow>,
    per_hour: usize,
    names: Mutex<HashMap<Hostname, watch::Sender<Entry>>>,
    /// Of the names that the fetcher's thread is to look at.
    queue: mpsc::UnboundedSender<Hostname>,
}

#[derive(Default)]
struct Entry {
    pair: Option<KeyPair>,
    fault: Option<Diagnostic>,
    /// None while it is being looked at.
    rest_until: Option<Instant>,
    /// Its schedule and its back-off, from one look to the next.
    certificate: Option<Certificate>,
}

impl Entry {
    fn usable(&self) -> Option<KeyPair> {
        self.pair.clone().filter(|pair| !until(pair.not_after()).is_zero())
    }

    fn is_due(&self) -> bool {
        let has_news = self.certificate.as_ref().is_some_and(|each| each.news.has_changed().unwrap_or(false));
        self.rest_until.is_some_and(|end| has_news || end <= Instant::now())
    }
}

impl OnDemand {
    pub(crate) fn new(allow: Box<Allow>, per_hour: usize) -> (Self, mpsc::UnboundedReceiver<Hostname>) {
        let (queue, asked) = mpsc::unbounded_channel();
        (Self { allow, per_hour, names: Mutex::default(), queue }, asked)
    }

    /// It runs on the caller's task, and so does `allow`. A name that is refused leaves nothing behind.
    pub(crate) async fn get(&self, name: &Hostname) -> Result<KeyPair, Diagnostic> {
        let needs_a_look = self.names.lock().get(name).is_none_or(|entry| entry.borrow().is_due());
        if needs_a_look && !(self.allow)(name.clone()).await {
            self.names.lock().remove(name);
            return Err(Diagnostic::error(
                "not_allowed",
                format!("no certificate may be ordered for {name}"),
                "allow it, if it is yours",
            ));
        }
        let mut entry = {
            let mut names = self.names.lock();
            let is_new = !names.contains_key(name);
            if is_new && !needs_a_look {
                return Err(stopped());
            }
            let entry = names.entry(name.clone()).or_default();
            if is_new || needs_a_look && entry.borrow().is_due() {
                entry.send_modify(|entry| entry.rest_until = None);
                self.queue.send(name.clone()).map_err(|_| stopped())?;
            }
            entry.subscribe()
        };
        let settled = entry.wait_for(|entry| entry.usable().is_some() || entry.rest_until.is_some()).await;
        let settled = settled.map_err(|_| stopped())?;
        settled.usable().ok_or_else(|| settled.fault.clone().unwrap_or_else(stopped))
    }

    /// Reads the certificate of `name`, and orders one if it is due.
    pub(crate) async fn look(self: Arc<Self>, reporter: Arc<Reporter>, ca: Option<Arc<Ca>>, name: Hostname) {
        let Some(entry) = self.names.lock().get(&name).cloned() else { return };
        let Some(ca) = ca else {
            let fault =
                Diagnostic::error("acme_failed", "no CA is named", "give the configuration an `AcmeConfig`");
            return self.turn_away(&name, &entry, fault);
        };
        let mut earlier = None;
        entry.send_modify(|entry| earlier = entry.certificate.take());
        let new = || Certificate::new(ca, vec![name.clone().into()], Some(self.per_hour));
        let (mut certificate, job) = (earlier.unwrap_or_else(new), Job::OnDemand(name.clone()));
        loop {
            let _ = certificate.reread().await;
            entry.send_modify(|entry| entry.pair.clone_from(&certificate.pair));
            let (rest, was_attempted) = certificate.tend().await;
            let fault = certificate.setback.as_ref().map(|setback| *setback.finding.clone());
            if let Some(limited) =
                fault.clone().filter(|fault| fault.code() == RATE_LIMITED && certificate.pair.is_none())
            {
                return self.turn_away(&name, &entry, limited);
            }
            certificate.report(&reporter, &job, was_attempted);
            if certificate.is_unsaved() || rest.is_zero() {
                // It is served meanwhile, and must be saved even if no one asks for it again.
                entry.send_modify(|entry| entry.pair.clone_from(&certificate.pair));
                tokio::time::sleep(rest).await;
                continue;
            }
            let (pair, rest_until) = (certificate.pair.clone(), Some(Instant::now() + rest));
            return drop(entry.send_replace(Entry {
                pair,
                fault,
                rest_until,
                certificate: Some(certificate),
            }));
        }
    }

    /// Forgets the names that have nothing to serve and that no one has asked for lately, and says which it still has.
    pub(crate) fn prune(&self) -> Vec<Hostname> {
        let mut names = self.names.lock();
        names.retain(|_, entry| {
            let entry = entry.borrow();
            entry.usable().is_some() || entry.rest_until.is_none_or(|end| end.elapsed() < HOUR)
        });
        names.keys().cloned().collect()
    }

    /// Those who wait get an error.
    pub(crate) fn clear(&self) {
        self.names.lock().clear();
    }

    fn turn_away(&self, name: &Hostname, entry: &watch::Sender<Entry>, fault: Diagnostic) {
        self.names.lock().remove(name);
        entry.send_replace(Entry {
            fault: Some(fault),
            rest_until: Some(Instant::now()),
            ..Entry::default()
        });
    }
}

fn stopped() -> Diagnostic {
    Diagnostic::error(
        "acme_failed",
        "the order was given up, as its CA changed or its fetcher stopped",
        "ask again",
    )
}
