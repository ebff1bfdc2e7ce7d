//! The ports that share another's socket. Each is checked, guarded and loaded by itself, so each fails alone.

mod claims;
mod live;
mod settle;

use std::collections::{BTreeMap, HashMap};
use std::mem;
use std::sync::Arc;
use std::time::SystemTime;

use self::claims::{Claim, Claims};
pub(crate) use self::live::LiveTenants;
use super::guard::{Guard, TenantGuard};
use super::needs::Wants;
use crate::base::diagnostic::{Diagnostic, Diagnostics};
use crate::config::{Config, MAX_PORTS, PortConfig};
use crate::loading::{Loader, TenantMemory};
use crate::policy::PortState;

#[derive(Clone, Default)]
pub(super) struct Tenants {
    all: BTreeMap<Arc<str>, Box<Tenant>>,
    /// Those of the tenants in force, and of their fronts.
    claims: Claims,
    /// The later and the earlier of those that have gone. A file that is written slowly drops one, and brings it back bare.
    gone: [HashMap<Arc<str>, Box<Tenant>>; 2],
    /// The most that there have been at once.
    peak: usize,
}

#[derive(Clone, Default)]
struct Tenant {
    /// What `put_port` gave. Without it, the tenant is the configuration's.
    put: Option<PortConfig>,
    /// With its defaults filled in. It is an earlier version if the last was refused.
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

impl Tenants {
    /// Loads them all, as part of a load of every port.
    pub(super) fn load(&mut self, config: &Config, loader: &mut Loader, now: SystemTime) -> Vec<Loaded> {
        self.all.iter_mut().map(|(name, tenant)| tenant.load(name, config, loader, now)).collect()
    }

    /// Takes in one tenant, and gives its name.
    ///
    /// # Errors
    ///
    /// If it is refused. Nothing has then changed.
    pub(super) fn put(
        &mut self,
        stated: PortConfig,
        config: &Config,
        ports: &Guard,
    ) -> Result<Arc<str>, Diagnostics> {
        let (name, mut verdict) = (Arc::<str>::from(stated.resolved_name()), Diagnostics::default());
        if self.all.len() >= MAX_PORTS && !self.all.contains_key(&name) {
            let message = format!("there are {MAX_PORTS} tenants already, which is the limit");
            return Err(Diagnostic::error("too_many", message, "spread them over several processes")
                .on_port(&name)
                .into());
        }
        let guard = self.guard_of(&stated).cloned().unwrap_or_else(|| ports.for_tenant(&name));
        let resolved = config.resolve_tenant(&stated, &mut verdict);
        let Some(port) = resolved.and_then(|port| guard.check(port, config, &mut verdict)) else {
            return Err(verdict);
        };
        let wanted = Claim::all_of(&port, config);
        if let Some(lost) =
            wanted.iter().find_map(|claim| Some(claim.lost_to(self.claims.rival(claim, &name)?)))
        {
            return Err(lost.on_port(&name).into());
        }
        self.release_claims(&name, config);
        wanted.iter().for_each(|claim| self.claims.insert(claim, &name));
        let tenant = self.entry(&name, ports);
        tenant.guard.remember(&port);
        (tenant.put, tenant.in_force, tenant.verdict) = (Some(stated), Some(port), verdict);
        Ok(name)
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
        now: SystemTime,
    ) -> (Loaded, [Wants; 2]) {
        let tenant = self.all.get_mut(name).expect("it was put or withdrawn");
        let before = mem::take(&mut tenant.wants);
        let loaded = loader.change(now, |loader| tenant.load(name, config, loader, now));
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
        self.all[&loaded.name].put.is_some()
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

    /// That of the tenant whose name `port` has, even if it has gone.
    pub(super) fn guard_of(&self, port: &PortConfig) -> Option<&TenantGuard> {
        let name = port.resolved_name();
        Some(&self.all.get(name).or_else(|| self.gone.iter().find_map(|gone| gone.get(name)))?.guard)
    }

    /// The tenant of that name, which is new or has come back if there is none.
    fn entry(&mut self, name: &Arc<str>, ports: &Guard) -> &mut Tenant {
        self.peak = self.peak.max(self.all.len() + 1);
        let new = || Box::new(Tenant { guard: ports.for_tenant(name), ..Tenant::default() });
        let returned = || self.gone.iter_mut().find_map(|gone| gone.remove(name)).unwrap_or_else(new);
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
        self.wants = Wants::new(port.zip(state.as_ref()), mem::take(&mut loader.files.supplied.to_staple));
        found.dedup();
        Loaded { name: name.clone(), serving: port.and_then(|port| port.via.clone()).zip(state), found }
    }
}

/// So many that have gone are remembered at least, and no fewer than there have been at once.
const FEWEST_GONE: usize = 1024;
