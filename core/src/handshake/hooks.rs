//! The ways in which an engine calls out: outcomes, authorization, key logging and reloads.

use std::io;
use std::sync::{Arc, Weak};
use std::time::SystemTime;

use arc_swap::ArcSwapOption;
use slab::Slab;

use super::authorize::Authorizers;
use super::challenges::Challenges;
use super::waiters::Waiters;
use super::{Arrival, Failure, Port, Session};
use crate::base::diagnostic::Diagnostics;
use crate::base::sync::Mutex;
use crate::config::Config;
use crate::policy::PortState;
use crate::tls::KeyLog;

/// How a handshake ended. Each one that starts gives exactly one, even if it is dropped half-way.
///
/// ```
/// # let pki = handclasp::testing::Pki::new();
/// # let certificate = pki.issue("site", &["localhost"]).certificate();
/// # let validation = handclasp::config::ClientValidation::require(pki.ca());
/// # let port = handclasp::config::PortConfig::named("https").certificate(certificate).client_validation(validation);
/// # let engine = handclasp::Engine::new(handclasp::config::Config::builder().port(port).build()?)?;
/// use handclasp::Event;
///
/// let (log, lines) = std::sync::mpsc::channel();
/// engine.set_observer(move |event| {
///     if let Event::Failed(failure) = event {
///         let _ = log.send(failure.kind().name());
///     }
/// });
/// # pki.connect(&engine.ports()[0], "localhost", None).unwrap_err();
/// // After a client with no certificate:
/// assert_eq!(lines.try_recv()?, "client_certificate");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// The client was admitted.
    Established(&'a Session),
    /// Its bytes were handed over, with TLS intact.
    PassedThrough(&'a Arrival),
    /// It was refused, left or ran out of time.
    Failed(&'a Failure),
}

type Observer = Box<dyn Fn(Event<'_>) + Send + Sync>;
type OnReload = Arc<dyn Fn(Reload<'_>, &mut Diagnostics) + Send + Sync>;

#[derive(Default)]
pub(crate) struct Hooks {
    observer: ArcSwapOption<Observer>,
    key_log: ArcSwapOption<KeyLog>,
    on_reload: Arc<Mutex<Slab<OnReload>>>,
    pub(crate) waiters: Waiters,
    pub(crate) authorizers: Authorizers,
    pub(crate) challenges: Challenges,
    #[cfg(feature = "quic")]
    pub(crate) quic_ports: super::quic_ports::QuicPorts,
}

/// How far a reload has got.
#[derive(Clone, Copy)]
pub(crate) enum Reload<'a> {
    /// An error can still stop it.
    Proposed(&'a Config),
    Applied,
    /// Only this tenant has changed or gone.
    Tenant(#[cfg_attr(not(feature = "tokio"), allow(dead_code))] &'a Port),
}

impl Port {
    /// Has `admit` asked about each client that this port would admit, resumed or not, with a certificate or none.
    ///
    /// It can only refuse: the handshake then fails as `not_authorized`, with a close and no alert. It runs on the
    /// thread that drives the handshake, so keep it quick. Every hook that is added must agree, and each stays with the
    /// port through all reloads, even one that changes its name or its number. Add it before you accept. A hook on a port
    /// with tenants is asked about their clients too.
    pub fn authorize(&self, admit: impl Fn(&Session) -> bool + Send + Sync + 'static) {
        self.authorize_async(move |session| std::future::ready(admit(&session)));
    }

    /// [`Port::authorize`] with a future, which the handshake's deadline or the caps may cancel.
    ///
    /// The driver polls it. Only on tokio is that within a runtime: elsewhere, spawn the work and await its handle.
    pub fn authorize_async<F>(&self, admit: impl Fn(Session) -> F + Send + Sync + 'static)
    where
        F: Future<Output = bool> + Send + 'static,
    {
        self.hooks().authorizers.add(self.name(), Arc::new(move |session| Box::pin(admit(session))));
    }

    pub(crate) fn has_authorizers(&self) -> bool {
        self.via().into_iter().chain([self.name()]).any(|name| self.hooks().authorizers.has(name))
    }
}

impl Hooks {
    pub(crate) fn observe(&self, observer: Observer) {
        self.observer.store(Some(Arc::new(observer)));
    }

    pub(crate) fn log_keys(&self, log: Box<dyn io::Write + Send>) {
        self.key_log.store(Some(Arc::new(KeyLog::new(log))));
    }

    /// Calls `callback` at each stage of each reload, on the reloading thread, until the subscription is dropped.
    pub(crate) fn on_reload(
        &self,
        callback: impl Fn(Reload<'_>, &mut Diagnostics) + Send + Sync + 'static,
    ) -> Subscription {
        Subscription {
            callbacks: Arc::downgrade(&self.on_reload),
            key: self.on_reload.lock().insert(Arc::new(callback)),
        }
    }

    /// Reports what a transport at the socket of `front` could not serve of the port called `name`.
    #[cfg_attr(not(feature = "quic"), allow(unused_variables, clippy::unused_self))]
    pub(crate) fn check_transports(
        &self,
        front: &str,
        name: &str,
        state: &PortState,
        found: &mut Diagnostics,
    ) {
        #[cfg(feature = "quic")]
        self.quic_ports.check(front, name, state, found);
    }

    pub(crate) fn proposed(&self, config: &Config, found: &mut Diagnostics) {
        self.tell(Reload::Proposed(config), found);
    }

    pub(crate) fn reloaded(&self, found: &mut Diagnostics) {
        self.tell(Reload::Applied, found);
    }

    pub(crate) fn tenant_changed(&self, tenant: &Port, now: SystemTime) {
        self.tell(Reload::Tenant(tenant), &mut Diagnostics::default());
        self.waiters.review_port(tenant, now);
    }

    pub(super) fn emit(&self, event: Event<'_>) {
        if let Some(observer) = &*self.observer.load() {
            observer(event);
        }
    }

    pub(super) fn key_log(&self) -> Option<Arc<KeyLog>> {
        self.key_log.load_full()
    }

    fn tell(&self, reload: Reload<'_>, found: &mut Diagnostics) {
        let callbacks = Vec::from_iter(self.on_reload.lock().iter().map(|(_, callback)| callback.clone()));
        callbacks.iter().for_each(|callback| callback(reload, found));
    }
}

#[derive(Debug)]
pub(crate) struct Subscription {
    callbacks: Weak<Mutex<Slab<OnReload>>>,
    key: usize,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        // Bound to a name, so that the callback is dropped after the lock is released.
        let _callback = self.callbacks.upgrade().map(|callbacks| callbacks.lock().remove(self.key));
    }
}
