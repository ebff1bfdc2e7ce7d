//! The ports that share another's socket. Each is checked, guarded and loaded by itself, so each fails alone.

mod claims;
mod fronts;
mod live;
mod settle;
mod succession;

use std::collections::{BTreeMap, HashMap};
use std::mem;
use std::sync::Arc;
use std::time::SystemTime;

use self::claims::{Claim, Claims};
pub(crate) use self::live::LiveTenants;
use super::guard::{Guard, Handover, TenantGuard};
use super::needs::Wants;
use crate::base::diagnostic::Diagnostics;
use crate::config::{Config, Dialect, PortConfig, check_tenants};
use crate::handshake::Hooks;
use crate::loading::files::Scope;
use crate::loading::{Loader, TenantMemory};
use crate::policy::PortState;

#[derive(Clone, Default)]
pub(super) struct Tenants {
    all: BTreeMap<Arc<str>, Box<Tenant>>,
    /// Those of the tenants in force, and of their fronts.
    claims: Claims,
    /// The hostnames that tenants had before a reload, which pass their demands on to whoever gets them next.
    past: Claims,
    /// The later and the earlier of those that have gone. A file that is written slowly drops one, and brings it back bare.
    gone: [HashMap<Arc<str>, Box<Tenant>>; 2],
    /// The most that there have been at once.
    peak: usize,
}

#[derive(Clone, Default)]
struct Tenant {
    /// Whether it came by `put_port`, and not from the configuration.
    is_put: bool,
    /// Whether it only stands for a front that has left some of its own hostnames to tenants.
    is_front: bool,
    /// The last version that was accepted, as it was written.
    stated: Option<PortConfig>,
    /// The same with its defaults filled in, unless it cannot be served.
    in_force: Option<PortConfig>,
    /// What the checks of the last version had to say.
    verdict: Diagnostics,
    guard: TenantGuard,
    memory: TenantMemory,
    wants: Wants,
}

/// What a load made of one tenant.
pub(super) struct Loaded {
    name: Arc<str>,
    /// The name of its front, and its state. None if it is out of service.
    serving: Option<(String, PortState)>,
    pub(super) found: Diagnostics,
}

impl Loaded {
    pub(super) fn check_transports(&mut self, hooks: &Hooks) {
        if let Some((front, state)) = &self.serving {
            hooks.check_transports(front, &self.name, state, &mut self.found);
        }
    }
}

impl Tenants {
    /// Loads them all, as part of a load of every port.
    pub(super) fn load(&mut self, config: &Config, loader: &mut Loader, now: SystemTime) -> Vec<Loaded> {
        self.all.iter_mut().map(|(name, tenant)| tenant.load(name, config, loader, now)).collect()
    }

    /// Takes in one tenant, and gives its name. The configuration's being whole does not excuse its omissions.
    ///
    /// # Errors
    ///
    /// If it is refused. Nothing has then changed.
    pub(super) fn put(
        &mut self,
        stated: &PortConfig,
        config: &Config,
        ports: &Guard,
    ) -> Result<(Arc<str>, Vec<Handover>), Diagnostics> {
        let (name, mut verdict) = (Arc::<str>::from(stated.resolved_name()), Diagnostics::default());
        if let Some(error) = check_tenants(self.all.len() + usize::from(!self.all.contains_key(&name))) {
            return Err(error.on_port(&name).into());
        }
        let Some(mut port) = config.resolve_tenant(stated, &mut verdict) else { return Err(verdict) };
        let claims = Claim::all_of(&port, config);
        if let Some(lost) =
            claims.iter().find_map(|claim| Some(claim.lost_to(self.claims.rivals(claim, &name).next()?)))
        {
            return Err(lost.on_port(&name).into());
        }
        let earlier = self.predecessors(&name, &claims, &self.claims);
        if !self.is_no_weaker(&mut port, &earlier, (ports, Dialect::Code), &mut verdict) {
            return Err(verdict);
        }
        self.release_claims(&name, config);
        claims.iter().for_each(|claim| self.claims.insert(claim, &name));
        let tenant = self.entry(&name, ports);
        tenant.guard.remember(&port);
        (tenant.is_put, tenant.stated, tenant.in_force, tenant.verdict) =
            (true, Some(stated.clone()), Some(port), verdict);
        let handovers = self.succeed(&name, &claims, earlier);
        Ok((name, handovers))
    }

    /// Takes one out of service, and gives its name if there is one. [`Tenants::forget`] it once it has been loaded so.
    pub(super) fn withdraw(&mut self, name: &str, config: &Config, now: SystemTime) -> Option<Arc<str>> {
        let name = self.all.get_key_value(name)?.0.clone();
        self.release_claims(&name, config);
        let tenant = self.all.get_mut(&name)?;
        // It was meant, so whoever gets the name next starts afresh.
        **tenant = Tenant { wants: mem::take(&mut tenant.wants), ..Tenant::default() };
        tenant.memory.close(now);
        Some(name)
    }

    /// Loads one while the others stay as they are. It also gives what it wanted fetched before, and what now.
    pub(super) fn load_one(
        &mut self,
        name: &Arc<str>,
        config: &Config,
        loader: &mut Loader,
        (scope, now): (Scope, SystemTime),
    ) -> (Loaded, [Wants; 2]) {
        let tenant = self.all.get_mut(name).expect("only a known one is loaded");
        let before = mem::take(&mut tenant.wants);
        let loaded = loader.change(scope, now, |loader| tenant.load(name, config, loader, now));
        (loaded, [before, tenant.wants.clone()])
    }

    pub(super) fn forget(&mut self, name: &str) {
        let Some((name, tenant)) = self.all.remove_entry(name) else { return };
        if self.gone[0].len() >= self.peak.max(FEWEST_GONE) {
            self.gone[1] = mem::take(&mut self.gone[0]);
        }
        self.gone[0].insert(
            name,
            Box::new(Tenant { guard: tenant.guard, memory: tenant.memory, ..Tenant::default() }),
        );
    }

    /// Whether the tenant came by [`Tenants::put`].
    pub(super) fn is_put(&self, loaded: &Loaded) -> bool {
        self.all[&loaded.name].is_put
    }

    pub(super) fn wants(&self) -> impl Iterator<Item = &Wants> {
        self.all.values().map(|tenant| &tenant.wants)
    }

    #[cfg(feature = "watch")]
    pub(super) fn in_force(&self) -> impl Iterator<Item = &PortConfig> {
        self.all.values().flat_map(|tenant| &tenant.in_force)
    }

    #[cfg(feature = "watch")]
    pub(super) fn verdicts(&self) -> impl Iterator<Item = &Diagnostics> {
        self.all.values().map(|tenant| &tenant.verdict)
    }

    fn known(&self, name: &str) -> Option<&Tenant> {
        self.all
            .get(name)
            .or_else(|| self.gone.iter().find_map(|gone| gone.get(name)))
            .map(|tenant| &**tenant)
    }

    /// The tenant of that name, which is new or has come back if there is none.
    fn entry(&mut self, name: &Arc<str>, ports: &Guard) -> &mut Tenant {
        self.peak = self.peak.max(self.all.len() + 1);
        let new = || Box::new(Tenant { guard: ports.for_tenant(name), ..Tenant::default() });
        let gone = |gone: &mut HashMap<_, Box<Tenant>>| gone.remove(name).filter(|tenant| !tenant.is_front);
        let returned = || self.gone.iter_mut().find_map(gone).unwrap_or_else(new);
        self.all.entry(name.clone()).or_insert_with(returned)
    }

    fn release_claims(&mut self, name: &Arc<str>, config: &Config) {
        let held = self.all.get(name).and_then(|tenant| tenant.in_force.as_ref());
        held.iter()
            .flat_map(|port| Claim::all_of(port, config))
            .for_each(|claim| self.claims.remove(&claim, name));
    }
}

impl Tenant {
    fn load(&mut self, name: &Arc<str>, config: &Config, loader: &mut Loader, now: SystemTime) -> Loaded {
        let (port, mut found) = (self.in_force.as_ref(), self.verdict.clone());
        let state = loader.tenant(config, (name, port), &mut self.memory, now, &mut found);
        self.wants = Wants::new(
            Some(name.clone()),
            port.zip(state.as_ref()),
            mem::take(&mut loader.files.supplied.to_staple),
        );
        found.dedup();
        Loaded { name: name.clone(), serving: port.and_then(|port| port.via.clone()).zip(state), found }
    }
}

/// So many that have gone are remembered at least, and no fewer than there have been at once.
const FEWEST_GONE: usize = 1024;
