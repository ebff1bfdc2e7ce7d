//! The engine: the live state of every port, and its replacement on reload.

mod explain;
mod guard;
mod loads;
mod needs;
mod put;
mod reload;
mod retired;
mod services;
mod succession;
pub mod supply;
mod tenants;
mod timer;
mod upkeep;
#[cfg(feature = "watch")]
mod watched;

use std::collections::HashSet;
use std::sync::{Arc, Weak};
use std::time::Instant;
use std::{fmt, io};

pub use self::explain::{ChosenCertificate, Explanation, ListenerCertificates};
use self::loads::History;
pub use self::loads::Loads;
pub(crate) use self::loads::Offer;
use self::reload::{Live, Published, Reloader};
use self::timer::{Timed, Timer};
#[cfg(feature = "watch")]
pub(crate) use self::watched::files_at_fault;
use crate::admission::Admission;
use crate::base::diagnostic::Diagnostics;
use crate::base::sync::Mutex;
use crate::config::{Config, Limits};
use crate::handshake::{Event, Hooks, Port};
use crate::loading::files::Scope;

/// Everything that accepts connections under one [`Config`]. Cheap to clone, and shared between threads.
///
/// It opens no socket. Take a [`Port`] from it and drive handshakes yourself, or give it to a
/// [`Server`](crate::server::Server).
///
/// ```
/// # let pki = handclasp::testing::Pki::new();
/// # let certificate = pki.issue("site", &["localhost"]).certificate();
/// use handclasp::config::{Config, PortConfig};
/// use handclasp::{Engine, Profile};
///
/// let port = PortConfig::named("https").certificate(certificate);
/// let engine = Engine::new(Config::builder().port(port.clone()).build()?)?;
/// let held = engine.port("https").unwrap();
///
/// // A port that you hold follows reloads.
/// engine.try_reload(Config::builder().profile(Profile::modern()).port(port).build()?)?;
/// assert_eq!(held.profile().name(), "modern");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Engine(Arc<Shared>);

struct Shared {
    published: Published,
    reloader: Mutex<Reloader>,
    /// Apart from the reloader, so that a scrape waits for no reload.
    history: Mutex<History>,
}

impl Timed for Shared {
    fn tick(&self, is_held: bool) -> bool {
        upkeep::tick(&mut self.reloader.lock(), &self.published, is_held)
    }
}

impl Engine {
    /// Loads the files that `config` names.
    ///
    /// A key pair that cannot be served fails alone, and shows in [`Engine::diagnostics`].
    ///
    /// # Errors
    ///
    /// If a CA, CRL or ticket-key file is unusable, if a port's CAs and CRLs do not fit together, or if faults leave
    /// nothing at all to serve.
    pub fn new(config: Config) -> Result<Self, Diagnostics> {
        let engine = Self::new_despite_errors(config);
        let fit = engine.0.reloader.lock().is_fit_to_start(&engine.0.published.live.load());
        if fit { Ok(engine) } else { Err(engine.diagnostics()) }
    }

    /// Like [`Engine::new`], but starts whatever is wrong. A port whose trust is unusable refuses everyone
    /// until a reload mends it.
    pub fn new_despite_errors(config: Config) -> Self {
        let engine = Self(Arc::new_cyclic(|this: &Weak<Shared>| Shared {
            published: Published::default(),
            reloader: Mutex::new(Reloader::new(config, Timer::new(this.clone()))),
            history: Mutex::default(),
        }));
        // They stay in `diagnostics`.
        engine.0.reloader.lock().run(&engine.0.published, None, Scope::All);
        engine
    }

    /// Switches to `config`, reading only the files that are new or have changed, and says what is wrong now.
    ///
    /// It blocks the caller but no handshake, and ends only the connections whose client it
    /// [shuts out](crate::Session::lapsed). A file that has gone bad keeps its last good content.
    ///
    /// It refuses a `config` that would weaken a port by leaving something out: its client validation, CRLs, `allow` or
    /// `max_lifetime`, its balancers, or TLS to a backend. The last configuration then stays, its files are read again,
    /// and an error says how to give the thing up on purpose, as by [`no_crls`](crate::config::ClientValidation::no_crls).
    #[must_use = "a file that cannot be read may have closed a port"]
    pub fn reload(&self, config: Config) -> Diagnostics {
        self.reload_from(Ok(config), Instant::now()).unwrap_or_else(|objections| objections)
    }

    /// [`Engine::reload`] with whatever a source of your own has `made` since it `began`, so that [`Engine::loads`]
    /// counts its failures and its time too.
    ///
    /// # Errors
    ///
    /// If there is no configuration, or it would weaken a port. The last one then stays in force.
    pub fn reload_from(
        &self,
        made: Result<Config, Diagnostics>,
        began: Instant,
    ) -> Result<Diagnostics, Diagnostics> {
        let mut reloader = self.0.reloader.lock();
        let config = made.inspect_err(|why| self.count_reload(Some(Offer::rejected(why.clone())), began))?;
        let found = reloader.run(&self.0.published, Some(config), Scope::All);
        let objections = reloader.objections.take();
        let outcome = if objections.is_some() { Err(found) } else { Ok(found) };
        self.count_reload(Some(objections.map_or_else(Offer::accepted, Offer::rejected)), began);
        outcome
    }

    /// [`Engine::reload`], but all or nothing. It gives the warnings.
    ///
    /// # Errors
    ///
    /// If any finding is an error, even one that costs only one name, or an address that a running
    /// [`Server`](crate::server::Server) cannot bind. Nothing has then changed.
    pub fn try_reload(&self, config: Config) -> Result<Diagnostics, Diagnostics> {
        let (began, mut reloader) = (Instant::now(), self.0.reloader.lock());
        let outcome = reloader.try_run(&self.0.published, config);
        let why_not = outcome.as_ref().err().cloned();
        self.count_reload(Some(why_not.map_or_else(Offer::accepted, Offer::rejected)), began);
        outcome
    }

    /// [Reloads](Engine::reload) the files of the current configuration.
    #[must_use = "a file that cannot be read may have closed a port"]
    pub fn reload_files(&self) -> Diagnostics {
        let (began, mut reloader) = (Instant::now(), self.0.reloader.lock());
        let found = reloader.run(&self.0.published, None, Scope::All);
        self.count_reload(None, began);
        found
    }

    /// Calls `observer` once for each handshake's outcome, on the thread that drove it. It replaces any earlier one.
    pub fn set_observer(&self, observer: impl Fn(Event<'_>) + Send + Sync + 'static) {
        self.0.published.hooks.observe(Box::new(observer));
    }

    /// Writes the secrets of every later connection to `log`, in the format that Wireshark reads.
    ///
    /// Whoever reads the log can decrypt those connections.
    pub fn danger_log_keys(&self, log: impl io::Write + Send + 'static) {
        self.0.published.hooks.log_keys(Box::new(log));
    }

    /// The port of that name. Unless it was given one, a port's name is its number.
    pub fn port(&self, name: &str) -> Option<Port> {
        let ordinary = self.0.published.live.load().by_name.get(name).cloned();
        ordinary.or_else(|| self.0.published.tenants.load().get(name).cloned())
    }

    /// Every port, in the order of the configuration, and then every tenant, by name.
    pub fn ports(&self) -> Vec<Port> {
        self.0
            .published
            .live
            .load()
            .ports
            .iter()
            .chain(self.0.published.tenants.load().ports())
            .cloned()
            .collect()
    }

    /// The limits now in force. Where `max_connections` was not set, it is the cap derived from the descriptor limit,
    /// which applies once the engine has a server, a listener or an acceptor.
    pub fn limits(&self) -> Limits {
        Limits::clone(&self.admission().limits())
    }

    /// What the last load had to say.
    pub fn diagnostics(&self) -> Diagnostics {
        self.0.published.diagnostics()
    }

    /// How many loads of all ports there have been, counting the first.
    pub fn generation(&self) -> u64 {
        self.0.published.live.load().generation
    }

    /// How its reloads have gone, and every finding that stands.
    pub fn loads(&self) -> Loads {
        let history = self.0.history.lock().clone();
        history.read(&self.diagnostics())
    }

    /// Call once the reload is published.
    pub(crate) fn count_reload(&self, offer: Option<Offer>, began: Instant) {
        self.0.history.lock().count(offer, &self.diagnostics(), began.elapsed());
    }

    /// Puts `now` in the place of what a driver found `before`, unless there has been a load since `generation`.
    pub(crate) fn amend(&self, generation: u64, before: &Diagnostics, now: &Diagnostics) {
        let (_reloader, live) = (self.0.reloader.lock(), self.0.published.live.load());
        if live.generation == generation {
            let outdated = HashSet::<_>::from_iter(before.iter().chain(now.iter()));
            let kept = live.diagnostics.iter().filter(|each| !outdated.contains(each));
            let diagnostics = kept.chain(now.iter()).cloned().collect();
            self.0.published.live.store(Arc::new(Live { diagnostics, ..Live::clone(&live) }));
        }
    }

    pub(crate) fn admission(&self) -> &Arc<Admission> {
        &self.0.published.admission
    }

    pub(crate) fn hooks(&self) -> &Arc<Hooks> {
        &self.0.published.hooks
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").field("ports", &self.ports()).finish_non_exhaustive()
    }
}
