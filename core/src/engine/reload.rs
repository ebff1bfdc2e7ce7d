//! One reload: load, swap, tell the drivers, and free what nothing uses any more.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use arc_swap::ArcSwap;

use super::guard::{Around, Checked, Guard};
use super::needs::{Subscriber, Wants};
use super::retired::Retired;
use super::succession::{Fate, Succession};
use super::tenants::{LiveTenants, Loaded, Tenants};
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

/// What a reload changes, and what it tells.
#[derive(Default)]
pub(super) struct Published {
    pub(super) live: ArcSwap<Live>,
    pub(super) tenants: ArcSwap<LiveTenants>,
    /// What a supplier has reported. Apart, so that a fetch which fails costs no load.
    pub(super) reported: ArcSwap<Diagnostics>,
    pub(super) hooks: Arc<Hooks>,
    pub(super) admission: Arc<Admission>,
}

impl Published {
    /// Every finding that stands.
    pub(super) fn diagnostics(&self) -> Diagnostics {
        let (live, tenants, reported) = (self.live.load(), self.tenants.load(), self.reported.load());
        live.diagnostics.iter().chain(reported.iter()).chain(tenants.findings()).cloned().collect()
    }
}

/// What the last load produced, tenants aside.
#[derive(Clone, Default)]
pub(super) struct Live {
    pub(super) ports: Vec<Port>,
    pub(super) by_name: HashMap<String, Port>,
    pub(super) diagnostics: Diagnostics,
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
    pub(super) tenants: Tenants,
    pub(super) subscriber: Subscriber,
    pub(super) timer: Timer,
    /// Why the guard refused the configuration of the last run, if it did.
    pub(super) objections: Option<Diagnostics>,
    /// Removed ports that connections or embedders still hold. One that comes back is the same port to them.
    removed: HashMap<String, WeakPort>,
    pub(super) retired: Retired,
}

/// A load that has yet to be published.
struct Load {
    ports: Vec<PortState>,
    /// Those of `ports`.
    wants: Wants,
    tenants: Vec<Loaded>,
    found: Diagnostics,
}

impl Reloader {
    pub(super) fn new(mut config: Config, timer: Timer) -> Self {
        let mut loader = Loader::default();
        loader.files.loading = if config.defers_keys { Loading::Deferred } else { Loading::Now };
        let (subscriber, removed, retired) = Default::default();
        let (guard, mut tenants) = (Guard::new(&config), Tenants::default());
        tenants.settle(&mut config, &guard, SystemTime::now());
        Self { guard, config, loader, tenants, subscriber, timer, objections: None, removed, retired }
    }

    pub(super) fn run(&mut self, engine: &Published, config: Option<Config>, scope: Scope) -> Diagnostics {
        let mut found = Diagnostics::default();
        match config.map(|config| self.check(config, &engine.hooks)) {
            Some(Ok(mut checked)) => {
                let handovers =
                    self.tenants.resettle(&mut checked, &self.config, &self.guard, SystemTime::now());
                handovers.iter().for_each(|handover| handover.apply(&engine.hooks));
                self.config = self.guard.accept(checked, &engine.hooks);
            }
            // The files are read all the same, since they may withdraw trust.
            Some(Err(objections)) => found = objections,
            None => {}
        }
        self.objections = (!found.is_empty()).then(|| found.clone());
        let load =
            Load::new((&self.config, &engine.hooks), &mut self.loader, &mut self.tenants, scope, found);
        self.publish(engine, load)
    }

    /// Compiles on a copy, so that a configuration which is refused leaves nothing behind, not even in a cache.
    pub(super) fn try_run(&mut self, engine: &Published, config: Config) -> Result<Diagnostics, Diagnostics> {
        let mut checked = self.check(config, &engine.hooks)?;
        let (mut loader, mut tenants) = (self.loader.clone(), self.tenants.clone());
        let handovers = tenants.resettle(&mut checked, &self.config, &self.guard, SystemTime::now());
        let mut load = Load::new(
            (&checked.config, &engine.hooks),
            &mut loader,
            &mut tenants,
            Scope::All,
            Diagnostics::default(),
        );
        engine.hooks.proposed(&checked.config, &mut load.found);
        let (mut found, live) = (load.found.clone(), engine.tenants.load());
        for tenant in &load.tenants {
            // One that was put, and was broken before, is no fault of this configuration.
            let is_old = |finding: &&_| tenants.is_put(tenant) && live.has_finding(tenant, finding);
            found.extend(tenant.found.iter().filter(|finding| !is_old(finding)).cloned());
        }
        if found.has_errors() {
            found.dedup();
            return Err(found);
        }
        handovers.iter().for_each(|handover| handover.apply(&engine.hooks));
        (self.loader, self.tenants, self.config) =
            (loader, tenants, self.guard.accept(checked, &engine.hooks));
        Ok(self.publish(engine, load))
    }

    fn check(&self, config: Config, hooks: &Hooks) -> Result<Checked, Diagnostics> {
        self.guard.check(config, self.around(hooks))
    }

    pub(super) fn around<'a>(&'a self, hooks: &'a Hooks) -> Around<'a> {
        Around { hooks, tenants: &self.tenants, last: &self.config }
    }

    fn publish(&mut self, engine: &Published, load: Load) -> Diagnostics {
        let Load { ports, wants, tenants, mut found } = load;
        found.dedup();
        let ports = self.swap_ports(engine, ports);

        // A tenant with a backend may be put at any time.
        let proxies = !self.config.fronts.is_empty()
            || ports.iter().flat_map(Port::listeners).any(|listener| listener.has_upstream());
        let shortage = engine.admission.configure(
            self.config.limits.clone(),
            Needs { proxies, addresses: ports.iter().map(|port| port.addresses().len()).sum() },
            sys::descriptor_limit(),
            Instant::now(),
        );
        found.extend(shortage);
        let generation = engine.live.load().generation + 1;
        let by_name = ports.iter().map(|port| (port.name().to_owned(), port.clone())).collect();
        let mut live_tenants = LiveTenants::clone(&engine.tenants.load());
        live_tenants.replace_all(tenants, &by_name, &mut self.retired);
        engine.tenants.store(Arc::new(live_tenants));
        let live = Live { generation, ports, by_name, diagnostics: found.clone() };
        engine.live.store(Arc::new(live.clone()));
        engine.hooks.reloaded(&mut found);
        engine.hooks.waiters.review(self.config.limits.idle_timeout, SystemTime::now());
        engine.live.store(Arc::new(Live { diagnostics: found, ..live }));
        let wants = [&wants].into_iter().chain(self.tenants.wants());
        self.subscriber.review(&self.config, wants, &mut self.loader.files.supplied);
        self.tidy_up();
        self.publish_report(engine);
        engine.diagnostics()
    }

    /// What follows any load.
    pub(super) fn tidy_up(&mut self) {
        if self.loader.trust.schedule.is_needed() {
            self.timer.set();
        }
        self.free_unused();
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
            || !self.config.fronts.is_empty()
            || listeners.any(|listener| listener.on_demand || listener.mode == ListenerMode::Passthrough);
        self.loader.trust.is_fit_to_start()
            && states.iter().all(|state| state.resumption.is_some() == self.config.tickets.are_enabled())
            && (has_certificate || needs_none || !live.diagnostics.has_errors())
    }

    pub(super) fn free_unused(&mut self) {
        self.retired.free_unused();
        self.removed.retain(|_, port| port.upgrade().is_some());
    }
}

impl Load {
    fn new(
        (config, hooks): (&Config, &Hooks),
        loader: &mut Loader,
        tenants: &mut Tenants,
        scope: Scope,
        mut found: Diagnostics,
    ) -> Self {
        let now = SystemTime::now();
        found.extend(config.diagnostics().clone());
        let ports = loader.begin(config, scope, now, &mut found);
        let wants = Wants::new(
            None,
            config.ports.iter().zip(&ports),
            mem::take(&mut loader.files.supplied.to_staple),
        );
        for (name, state) in config.ports.iter().map(PortConfig::resolved_name).zip(&ports) {
            hooks.check_transports(name, name, state, &mut found);
        }
        let mut tenants = tenants.load(config, loader, now);
        tenants.iter_mut().for_each(|tenant| tenant.check_transports(hooks));
        loader.finish();
        Self { ports, wants, tenants, found }
    }
}
