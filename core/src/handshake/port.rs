use std::fmt;
use std::net::SocketAddr;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, OnceLock, Weak};

use arc_swap::{ArcSwap, ArcSwapOption, Guard};

use super::hooks::Hooks;
use super::stats::{Counters, PortStats, StripedCounters};
use crate::admission::{Admission, Service};
use crate::base::name::Hostname;
use crate::base::name_map::NameMap;
use crate::base::profile::Profile;
use crate::base::stripe::Stripe;
use crate::config::{Adherence, ClientMode, Limits, ListenerMode};
use crate::policy::trust::TrustSummary;
use crate::policy::{Listener, PortState};

/// One port of an [`Engine`](crate::Engine). Cheap to clone, and always current: it follows reloads.
///
/// Once a reload removes it, it refuses handshakes, until a later one brings its name back. A tenant that comes back is
/// another port.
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

/// Aligned, so that writing the count of handles slows no reader.
#[repr(align(128))]
struct PortCell {
    name: String,
    state: ArcSwap<PortState>,
    /// How often the state has been replaced. Every connection keeps one, so it is small, and may wrap.
    revision: AtomicU32,
    /// The first revision after its addresses last went to another port, while its name did not.
    moved_at: AtomicU32,
    /// While it is removed: the port that took over its address, and with that its open connections.
    successor: ArcSwapOption<Port>,
    /// A tenant has its front's.
    counters: Arc<StripedCounters>,
    /// Its tenants, by their hostnames.
    tenants: ArcSwapOption<NameMap<Port>>,
    tenancy: Option<Tenancy>,
    hooks: Arc<Hooks>,
    /// For the connections that belong to no server or acceptor.
    service: Arc<Service>,
}

/// What only a tenant has.
struct Tenancy {
    via: String,
    /// Weak, since the front holds its tenants.
    front: WeakPort,
    /// Its own part of the front's. Not striped, since there may be 100,000 tenants.
    counters: OnceLock<Box<Counters>>,
}

impl Port {
    pub(crate) fn new(name: String, state: PortState, hooks: Arc<Hooks>, admission: Arc<Admission>) -> Self {
        Self::with(name, state, hooks, Service::new(admission, None), Arc::default(), None)
    }

    pub(crate) fn new_tenant(&self, name: String, state: PortState) -> Self {
        let tenancy = Tenancy { via: self.name().into(), front: self.downgrade(), counters: OnceLock::new() };
        Self::with(
            name,
            state,
            self.0.hooks.clone(),
            self.0.service.clone(),
            self.0.counters.clone(),
            Some(tenancy),
        )
    }

    fn with(
        name: String,
        state: PortState,
        hooks: Arc<Hooks>,
        service: Arc<Service>,
        counters: Arc<StripedCounters>,
        tenancy: Option<Tenancy>,
    ) -> Self {
        Self(Arc::new(PortCell {
            name,
            state: ArcSwap::from_pointee(state),
            revision: AtomicU32::new(0),
            moved_at: AtomicU32::new(0),
            successor: ArcSwapOption::empty(),
            counters,
            tenants: ArcSwapOption::empty(),
            tenancy,
            hooks,
            service,
        }))
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// For a [tenant](crate::config::PortConfig::via), the name of the port whose socket it shares.
    pub fn via(&self) -> Option<&str> {
        self.0.tenancy.as_ref().map(|tenancy| &*tenancy.via)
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

    /// The limits now in force, which are its [engine's](crate::Engine::limits).
    pub fn limits(&self) -> Limits {
        Limits::clone(&self.admission().limits())
    }

    /// The tenant that gets a client which sends `sni` to this port.
    pub fn tenant_for(&self, sni: &Hostname) -> Option<Port> {
        self.with_tenant(&self.peek(), sni, Port::clone)
    }

    /// Its counters, which reloads do not reset. A tenant's clients count on its front too.
    pub fn stats(&self) -> PortStats {
        match &self.0.tenancy {
            Some(tenancy) => PortStats::sum(tenancy.counters.get().map(|counters| &**counters).as_slice()),
            None => self.0.counters.read(),
        }
    }

    /// What `look` makes of the tenant that has `name`, if this port's `state` leaves that name to tenants.
    pub(super) fn with_tenant<T>(
        &self,
        state: &PortState,
        name: &Hostname,
        look: impl FnOnce(&Port) -> T,
    ) -> Option<T> {
        if !state.routes.delegates || state.routes.find(Some(name))?.listener.mode() != ListenerMode::Delegate
        {
            return None;
        }
        self.0.tenants.load().as_ref()?.find(name).map(look)
    }

    /// Whether it is the tenant that its front now sends `name` to.
    pub(super) fn is_tenant_for(&self, name: Option<&Hostname>) -> bool {
        let is_ours =
            |(front, name): (Port, _)| front.with_tenant(&front.peek(), name, |tenant| tenant.is(self));
        self.front().zip(name).and_then(is_ours) == Some(true)
    }

    pub(crate) fn front(&self) -> Option<Port> {
        self.0.tenancy.as_ref()?.front.upgrade()
    }

    pub(crate) fn tenants(&self) -> NameMap<Port> {
        self.0.tenants.load().as_deref().cloned().unwrap_or_default()
    }

    pub(crate) fn set_tenants(&self, tenants: NameMap<Port>) {
        self.0.tenants.store(Some(Arc::new(tenants)));
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn state(&self) -> Arc<PortState> {
        self.0.state.load_full()
    }

    /// The state, for a moment only, without touching a count that other threads share.
    pub(crate) fn peek(&self) -> Guard<Arc<PortState>> {
        self.0.state.load()
    }

    pub(crate) fn replace(&self, state: PortState) -> Arc<PortState> {
        let (is_open, old) = (state.open, self.0.state.swap(Arc::new(state)));
        if is_open {
            self.0.successor.store(None);
        }
        self.0.revision.fetch_add(1, Release);
        old
    }

    /// Call before it is removed, so that its connections are never without a port.
    pub(crate) fn set_successor(&self, port: &Port) {
        self.0.successor.store(Some(Arc::new(port.clone())));
    }

    /// Call before the state is replaced. Its connections so far are at another port's address, which cannot judge them.
    pub(crate) fn note_moved(&self) {
        self.0.moved_at.store(self.revision().wrapping_add(1), Release);
    }

    pub(super) fn has_moved_since(&self, revision: u32) -> bool {
        let now = self.revision();
        now.wrapping_sub(revision) > now.wrapping_sub(self.0.moved_at.load(Acquire))
    }

    /// The state that its open connections answer to: its own, or after a renaming that of its successor.
    pub(crate) fn governing_state(&self) -> Guard<Arc<PortState>> {
        let state = self.peek();
        if state.open {
            return state;
        }
        // Read again, since a reload may just have brought the port back.
        self.0.successor.load().as_ref().map_or_else(|| self.peek(), |port| port.governing_state())
    }

    /// Whatever state is read after this is at least as new.
    pub(super) fn revision(&self) -> u32 {
        self.0.revision.load(Acquire)
    }

    /// How many clones it has, counting itself.
    pub(crate) fn handles(&self) -> usize {
        Arc::strong_count(&self.0)
    }

    pub(crate) fn downgrade(&self) -> WeakPort {
        WeakPort(Arc::downgrade(&self.0))
    }

    pub(crate) fn hooks(&self) -> &Hooks {
        &self.0.hooks
    }

    pub(crate) fn service(&self) -> &Arc<Service> {
        &self.0.service
    }

    pub(crate) fn admission(&self) -> &Arc<Admission> {
        &self.0.service.admission
    }

    /// Those of its socket.
    pub(super) fn counters(&self, stripe: Stripe) -> &Counters {
        self.0.counters.of(stripe)
    }

    /// Has `add` change those of its socket and, for a tenant, its own.
    pub(super) fn count(&self, stripe: Stripe, add: impl Fn(&Counters)) {
        add(self.counters(stripe));
        self.0.tenancy.iter().for_each(|tenancy| add(tenancy.counters.get_or_init(Box::default)));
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
