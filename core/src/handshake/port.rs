use std::any::Any;
use std::fmt;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};

use arc_swap::{ArcSwap, Guard};

use super::stats::{Counters, PortStats};
use crate::base::name::Hostname;
use crate::base::profile::Profile;
use crate::config::{Adherence, ClientMode};
use crate::policy::trust::TrustSummary;
use crate::policy::{Listener, PortState};

/// One port of an [`Engine`](crate::Engine). Cheap to clone, and always current: it follows reloads.
///
/// Once a reload removes it, it refuses handshakes, until a later one brings its name back.
///
/// ```
/// # let pki = handclasp::testing::Pki::new();
/// # let certificate = pki.issue("site", &["localhost"]).certificate();
/// # let port = handclasp::config::PortConfig::named("https").certificate(certificate);
/// # let engine = handclasp::Engine::new(handclasp::config::Config::builder().port(port).build()?)?;
/// let port = engine.port("https").unwrap();
/// port.authorize(|session| session.sni().is_some_and(|name| name.as_str() == "localhost"));
///
/// pki.connect(&port, "localhost", None)?;
/// assert_eq!(port.stats().established().map(|each| each.count).sum::<u64>(), 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Port(Arc<PortCell>);

struct PortCell {
    name: String,
    state: ArcSwap<PortState>,
    counters: Counters,
    attached: Attached,
}

/// What higher layers keep for a whole engine. They name ports themselves, so it is held here without its types.
pub(crate) type Attached = [Arc<dyn Any + Send + Sync>; 2];

impl Port {
    pub(crate) fn new(name: String, state: PortState, attached: Attached) -> Self {
        Self(Arc::new(PortCell {
            name,
            state: ArcSwap::from_pointee(state),
            counters: Counters::default(),
            attached,
        }))
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The addresses that it is configured to listen on.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.peek().addresses.clone()
    }

    /// What it negotiates.
    pub fn profile(&self) -> Profile {
        Profile::clone(&self.peek().profile)
    }

    /// How it stands to the cluster profile, if there is one. A passthrough listener follows none.
    pub fn adherence(&self) -> Option<Adherence> {
        self.peek().adherence
    }

    /// What it does about client certificates.
    pub fn client_mode(&self) -> ClientMode {
        self.peek().clients.mode()
    }

    /// Whom it trusts.
    pub fn trust(&self) -> TrustSummary {
        self.peek().clients.summary()
    }

    /// Its listeners, in the order of the configuration.
    pub fn listeners(&self) -> Vec<Listener> {
        self.peek().routes.iter().map(|route| route.listener.clone()).collect()
    }

    /// The listener that a client sending `sni` gets.
    pub fn listener_for(&self, sni: Option<&Hostname>) -> Option<Listener> {
        self.peek().routes.find(sni).map(|route| route.listener.clone())
    }

    /// Its counters, which reloads do not reset.
    pub fn stats(&self) -> PortStats {
        self.0.counters.read()
    }

    pub(crate) fn state(&self) -> Arc<PortState> {
        self.0.state.load_full()
    }

    /// The state, for a moment only, without touching a count that other threads share.
    pub(crate) fn peek(&self) -> Guard<Arc<PortState>> {
        self.0.state.load()
    }

    pub(crate) fn replace(&self, state: PortState) -> Arc<PortState> {
        self.0.state.swap(Arc::new(state))
    }

    pub(crate) fn downgrade(&self) -> WeakPort {
        WeakPort(Arc::downgrade(&self.0))
    }

    pub(crate) fn attached<T: Any>(&self) -> &T {
        self.0.attached.iter().find_map(|each| each.downcast_ref()).expect("the engine attaches one of each")
    }

    pub(crate) fn share_attached<T: Any + Send + Sync>(&self) -> Arc<T> {
        let found = self.0.attached.iter().find(|each| each.is::<T>());
        found.and_then(|each| each.clone().downcast().ok()).expect("the engine attaches one of each")
    }

    pub(super) fn counters(&self) -> &Counters {
        &self.0.counters
    }
}

impl fmt::Debug for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Port").field(&self.name()).finish()
    }
}

pub(crate) struct WeakPort(Weak<PortCell>);

impl WeakPort {
    pub(crate) fn upgrade(&self) -> Option<Port> {
        self.0.upgrade().map(Port)
    }
}
