//! One reload: compile, swap, tell the drivers, and free what nothing uses any more.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use arc_swap::ArcSwap;

use crate::admission::Admission;
use crate::base::diagnostic::Diagnostics;
use crate::base::sys;
use crate::config::{Config, ListenerMode};
use crate::file_cache::Scope;
use crate::handshake::{Hooks, Port, WeakPort};
use crate::policy::Listener;
use crate::policy::trust::ClientPolicy;
use crate::policy::{Compiler, PortState};

/// What a reload changes, and what it tells.
#[derive(Default)]
pub(super) struct Published {
    pub(super) live: ArcSwap<Live>,
    pub(super) hooks: Arc<Hooks>,
    pub(super) admission: Arc<Admission>,
}

/// What the last load produced.
#[derive(Clone, Default)]
pub(super) struct Live {
    pub(super) ports: Vec<Port>,
    pub(super) diagnostics: Diagnostics,
    pub(super) generation: u64,
}

pub(super) struct Reloader {
    config: Config,
    pub(super) compiler: Compiler,
    /// Removed ports that connections or embedders still hold. One that comes back is the same port to them.
    removed: HashMap<String, WeakPort>,
    /// Held until no handshake does, so that it is never a worker that frees a large table.
    old_states: Vec<Arc<PortState>>,
    old_policies: Vec<Arc<ClientPolicy>>,
}

impl Reloader {
    pub(super) fn new(config: Config) -> Self {
        Self {
            config,
            compiler: Compiler::default(),
            removed: HashMap::new(),
            old_states: Vec::new(),
            old_policies: Vec::new(),
        }
    }

    pub(super) fn run(&mut self, engine: &Published, config: Option<Config>, scope: Scope) -> Diagnostics {
        if let Some(config) = config {
            self.config = config;
        }
        let mut found = self.config.diagnostics().clone();
        let states = self.compiler.compile(&self.config, scope, SystemTime::now(), &mut found);
        found.dedup();

        let mut before: HashMap<_, _> =
            engine.live.load().ports.iter().map(|port| (port.name().to_owned(), port.clone())).collect();
        let names = Vec::from_iter(self.config.ports.iter().map(|port| port.resolved_name().to_owned()));
        let mut ports = Vec::new();
        for (name, state) in names.into_iter().zip(states) {
            ports.push(match before.remove(&name).or_else(|| self.removed.remove(&name)?.upgrade()) {
                Some(port) => self.replace(port, state),
                None => Port::new(name, state, [engine.hooks.clone(), engine.admission.clone()]),
            });
        }
        for (name, port) in before {
            let retired = port.state().retired();
            let port = self.replace(port, retired);
            self.removed.insert(name, port.downgrade());
        }

        let proxies = !ports.iter().flat_map(Port::listeners).all(|listener| answers_itself(&listener));
        engine.admission.configure(
            self.config.limits.clone(),
            proxies,
            sys::descriptor_limit(),
            Instant::now(),
        );
        let generation = engine.live.load().generation + 1;
        let live = Live { generation, ports, diagnostics: found.clone() };
        engine.live.store(Arc::new(live.clone()));
        engine.hooks.reloaded(&mut found);
        engine.live.store(Arc::new(Live { diagnostics: found.clone(), ..live }));
        self.free_unused();
        found
    }

    /// Trust and ticket keys must be whole, and there must be something to serve.
    pub(super) fn is_fit_to_start(&self, live: &Live) -> bool {
        let states = Vec::from_iter(live.ports.iter().map(Port::state));
        let whole = |state: &Arc<PortState>| {
            !state.clients.is_closed() && state.resumption.is_some() == self.config.tickets.enabled
        };
        let has_certificate = states
            .iter()
            .flat_map(|state| state.routes.iter())
            .any(|route| !route.certificates.all().is_empty());
        let mut listeners = self.config.ports.iter().flat_map(|port| &port.listeners);
        let needs_none =
            listeners.any(|listener| listener.on_demand || listener.mode == ListenerMode::Passthrough);
        states.iter().all(whole) && (has_certificate || needs_none || !live.diagnostics.has_errors())
    }

    fn replace(&mut self, port: Port, state: PortState) -> Port {
        let old = port.replace(state);
        if !Arc::ptr_eq(&old.clients, &port.state().clients) {
            self.old_policies.push(old.clients.clone());
        }
        self.old_states.push(old);
        port
    }

    pub(super) fn free_unused(&mut self) {
        self.old_states.retain(|state| Arc::strong_count(state) > 1);
        self.old_policies.retain(|policy| Arc::strong_count(policy) > 1);
        self.removed.retain(|_, port| port.upgrade().is_some());
    }
}

fn answers_itself(listener: &Listener) -> bool {
    !listener.backends().is_empty() && listener.backends().iter().all(|each| each.address().is_builtin())
}
