//! One reload: load, swap, tell the drivers, and free what nothing uses any more.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use arc_swap::ArcSwap;

use super::guard::Guard;
use super::needs::Subscriber;
use super::succession::{Fate, Succession};
use super::timer::Timer;
use crate::admission::{Admission, Needs};
use crate::base::diagnostic::Diagnostics;
use crate::base::sys;
use crate::config::{Config, ListenerMode, PortConfig};
use crate::handshake::{Hooks, Port, WeakPort};
use crate::loading::Loader;
use crate::loading::files::Scope;
use crate::pki::key_files::Loading;
use crate::policy::PortState;
use crate::policy::trust::ClientPolicy;

/// What a reload changes, and what it tells.
#[derive(Default)]
pub(super) struct Published {
    pub(super) live: ArcSwap<Live>,
    pub(super) hooks: Arc<Hooks>,
    pub(super) admission: Arc<Admission>,
}

/// What the last load produced.
#[derive(Clone, Default)]
pub(crate) struct Live {
    pub(super) ports: Vec<Port>,
    pub(super) by_name: HashMap<String, Port>,
    pub(crate) diagnostics: Diagnostics,
    pub(super) generation: u64,
}

impl Live {
    /// Whether anything holds one of its ports, beyond its own list and table.
    pub(super) fn has_ports_in_use(&self) -> bool {
        self.ports.iter().any(|port| port.handles() > 2)
    }
}

pub(super) struct Reloader {
    pub(super) config: Config,
    pub(super) guard: Guard,
    pub(super) loader: Loader,
    pub(super) subscriber: Subscriber,
    pub(super) timer: Timer,
    /// Why the guard refused the configuration of the last run, if it did.
    pub(super) objections: Option<Diagnostics>,
    /// Removed ports that connections or embedders still hold. One that comes back is the same port to them.
    removed: HashMap<String, WeakPort>,
    retired: Retired,
}

impl Reloader {
    pub(super) fn new(config: Config, timer: Timer) -> Self {
        let mut loader = Loader::default();
        loader.files.loading = if config.defers_keys { Loading::Deferred } else { Loading::Now };
        let (subscriber, removed, retired) = Default::default();
        Self {
            guard: Guard::new(&config),
            config,
            loader,
            subscriber,
            timer,
            objections: None,
            removed,
            retired,
        }
    }

    pub(super) fn run(&mut self, engine: &Published, config: Option<Config>, scope: Scope) -> Diagnostics {
        let mut found = Diagnostics::default();
        match config.map(|config| self.guard.check(config, &engine.hooks)) {
            Some(Ok(checked)) => self.config = self.guard.accept(checked, &engine.hooks),
            // The files are read all the same, since they may withdraw trust.
            Some(Err(objections)) => found = objections,
            None => {}
        }
        self.objections = (!found.is_empty()).then(|| found.clone());
        found.extend(self.config.diagnostics().clone());
        let states = self.loader.load(&self.config, scope, SystemTime::now(), &mut found);
        self.publish(engine, states, found)
    }

    /// Compiles on a copy, so that a configuration which is refused leaves nothing behind, not even in a cache.
    pub(super) fn try_run(&mut self, engine: &Published, config: Config) -> Result<Diagnostics, Diagnostics> {
        let checked = self.guard.check(config, &engine.hooks)?;
        let (mut loader, mut found) = (self.loader.clone(), checked.config.diagnostics().clone());
        let states = loader.load(&checked.config, Scope::All, SystemTime::now(), &mut found);
        engine.hooks.proposed(&checked.config, &mut found);
        if found.has_errors() {
            found.dedup();
            return Err(found);
        }
        (self.loader, self.config) = (loader, self.guard.accept(checked, &engine.hooks));
        Ok(self.publish(engine, states, found))
    }

    fn publish(&mut self, engine: &Published, states: Vec<PortState>, mut found: Diagnostics) -> Diagnostics {
        found.dedup();
        let ports = self.swap_ports(engine, states);

        let proxies = ports.iter().flat_map(Port::listeners).any(|listener| listener.has_upstream());
        engine.admission.configure(
            self.config.limits.clone(),
            Needs { proxies, addresses: ports.iter().map(|port| port.addresses().len()).sum() },
            sys::descriptor_limit(),
            Instant::now(),
        );
        let generation = engine.live.load().generation + 1;
        let by_name = ports.iter().map(|port| (port.name().to_owned(), port.clone())).collect();
        let live = Live { generation, ports, by_name, diagnostics: found.clone() };
        engine.live.store(Arc::new(live.clone()));
        engine.hooks.reloaded(&mut found);
        engine.hooks.waiters.review(self.config.limits.idle_timeout, SystemTime::now());
        engine.live.store(Arc::new(Live { diagnostics: found.clone(), ..live }));
        self.subscriber.review(&self.config, &mut self.loader);
        if self.loader.trust.schedule.is_needed() {
            self.timer.set();
        }
        self.free_unused();
        found
    }

    /// Gives each port its new state, and tells it what becomes of its open connections.
    fn swap_ports(&mut self, engine: &Published, states: Vec<PortState>) -> Vec<Port> {
        let mut before = engine.live.load().by_name.clone();
        let succession = Succession::new(&self.config.ports, |name| !before.contains_key(name));
        let fate = |port: &Port| succession.fate(port.name(), &port.governing_state().addresses);
        let names = Vec::from_iter(self.config.ports.iter().map(PortConfig::resolved_name));
        let known =
            names.iter().map(|name| before.remove(*name).or_else(|| self.removed.remove(*name)?.upgrade()));
        let known = Vec::from_iter(known);
        // Before any state is replaced, since a port that comes back still answers to its successor's.
        known.iter().flatten().filter(|port| fate(port) == Fate::Moved).for_each(Port::note_moved);

        let mut ports = Vec::new();
        for ((name, port), state) in names.into_iter().zip(known).zip(states) {
            ports.push(match port {
                Some(port) => self.retired.replace(port, state),
                None => Port::new(name.to_owned(), state, engine.hooks.clone(), engine.admission.clone()),
            });
        }
        for (name, port) in before {
            if let Fate::Renamed(successor) = fate(&port) {
                port.set_successor(&ports[successor]);
            }
            let last = port.state().retired();
            self.removed.insert(name, self.retired.replace(port, last).downgrade());
        }
        ports
    }

    /// Trust and ticket keys must be whole, and there must be something to serve.
    pub(super) fn is_fit_to_start(&self, live: &Live) -> bool {
        let states = Vec::from_iter(live.ports.iter().map(Port::state));
        let has_certificate =
            states.iter().flat_map(|state| state.routes.iter()).any(|route| route.certificates.any(|_| true));
        let mut listeners = self.config.ports.iter().flat_map(|port| &port.listeners);
        let needs_none = self.config.acme.is_some()
            || listeners.any(|listener| listener.on_demand || listener.mode == ListenerMode::Passthrough);
        self.loader.trust.is_fit_to_start()
            && states.iter().all(|state| state.resumption.is_some() == self.config.tickets.are_enabled())
            && (has_certificate || needs_none || !live.diagnostics.has_errors())
    }

    pub(super) fn free_unused(&mut self) {
        self.retired.states.retain(|state| Arc::strong_count(state) > 1);
        self.retired.policies.retain(|policy| Arc::strong_count(policy) > 1);
        self.removed.retain(|_, port| port.upgrade().is_some());
    }
}

/// Held until no handshake does, so that it is never a worker that frees a large table.
#[derive(Default)]
struct Retired {
    states: Vec<Arc<PortState>>,
    policies: Vec<Arc<ClientPolicy>>,
}

impl Retired {
    fn replace(&mut self, port: Port, state: PortState) -> Port {
        let old = port.replace(state);
        if !Arc::ptr_eq(&old.clients, &port.state().clients) {
            self.policies.push(old.clients.clone());
        }
        self.states.push(old);
        port
    }
}
