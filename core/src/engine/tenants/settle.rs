//! Which version of each tenant is in force under a new configuration.
//!
//! One that is refused keeps its last version. What two ask for stays with the one that has it, and goes to neither if
//! both are new, so that the order of a file decides nothing.

use std::collections::{BTreeMap, HashSet};
use std::mem;
use std::sync::Arc;
use std::time::SystemTime;

use super::claims::{Claim, Claims, What};
use super::{Tenant, Tenants};
use crate::base::diagnostic::{Diagnostic, Diagnostics};
use crate::config::{BackendAddress, BackendConfig, Config, PortConfig};
use crate::engine::guard::Guard;

/// Each tenant as it was written. More than one of a name is an error.
type Listed = BTreeMap<Arc<str>, Vec<PortConfig>>;

/// A version that a tenant asks for, or falls back on.
struct Bid {
    name: Arc<str>,
    port: Option<PortConfig>,
    claims: Vec<Claim>,
    is_fallback: bool,
    verdict: Diagnostics,
}

/// What all ask for, by whether they have it already.
#[derive(Default)]
struct Asked {
    held: Claims,
    new: Claims,
}

impl Tenants {
    /// Takes the tenants out of `config`. A front's backend that must not be shared is made to refuse.
    pub(crate) fn settle(&mut self, config: &mut Config, ports: &Guard, now: SystemTime) {
        let mut listed = Listed::new();
        for port in mem::take(&mut config.tenants) {
            listed.entry(port.resolved_name().into()).or_default().push(port);
        }
        listed.keys().for_each(|name| self.entry(name, ports).put = None);
        for (name, tenant) in &self.all {
            listed.extend(tenant.put.clone().map(|port| (name.clone(), vec![port])));
        }
        let going = Vec::from_iter(self.all.keys().filter(|name| !listed.contains_key(*name)).cloned());
        let bids = Vec::from_iter(listed.keys().map(|name| self.bid(name.clone(), &listed, config)));
        for name in going {
            self.all.get_mut(&name).into_iter().for_each(|tenant| tenant.serve(None, now));
            self.forget(&name);
        }

        let fronts = Vec::from_iter(config.fronts.iter().map(|(name, front)| {
            (front.at, Arc::<str>::from(&**name), Claim::all_of(&config.ports[front.at], config))
        }));
        let (before, mut asked) = (mem::take(&mut self.claims), Asked::default());
        let all = bids
            .iter()
            .map(|bid| (&bid.name, &bid.claims))
            .chain(fronts.iter().map(|(_, name, claims)| (name, claims)));
        for (name, claim) in all.flat_map(|(name, claims)| claims.iter().map(move |claim| (name, claim))) {
            if before.has(claim, name) { &mut asked.held } else { &mut asked.new }.insert(claim, name);
        }
        let loss = |claim: &Claim, name: &Arc<str>| {
            let newcomer = || asked.new.rival(claim, name).filter(|_| !before.has(claim, name));
            Some(claim.lost_to(asked.held.rival(claim, name).or_else(newcomer)?).on_port(name))
        };

        for (at, name, claims) in &fronts {
            let mut lost = HashSet::new();
            for claim in claims {
                match (loss(claim, name), claim.what()) {
                    (Some(error), What::Backend(address)) => {
                        config.diagnostics.push(error);
                        lost.insert(address);
                    }
                    _ => self.claims.insert(claim, name),
                }
            }
            let backends = config.ports[*at].listeners.iter_mut().flat_map(|listener| &mut listener.backends);
            for backend in backends.filter(|backend| lost.contains(&backend.address)) {
                *backend = BackendConfig::new(BackendAddress::Refuse).weight(backend.weight);
            }
        }
        let mut losers = Vec::new();
        for mut bid in bids {
            match bid.claims.iter().find_map(|claim| loss(claim, &bid.name)) {
                Some(error) => {
                    bid.verdict.push(error);
                    losers.push(bid);
                }
                None => self.grant(bid, now),
            }
        }
        for Bid { name, verdict, .. } in losers {
            let mut bid = self.fallback(name, verdict, config);
            if bid.claims.iter().any(|claim| self.claims.rival(claim, &bid.name).is_some()) {
                (bid.port, bid.claims) = Default::default();
            }
            self.grant(bid, now);
        }
    }

    fn bid(&mut self, name: Arc<str>, listed: &Listed, config: &Config) -> Bid {
        let mut verdict = Diagnostics::default();
        let resolved = match &listed[&name][..] {
            [only] => config.resolve_tenant(only, &mut verdict),
            several => {
                let error = Diagnostic::error(
                    "duplicate_port_name",
                    "two tenants have this name",
                    "give each its own `name`",
                );
                verdict.extend(several.iter().map(|port| error.clone().at(&port.origin).on_port(&name)));
                None
            }
        };
        let Some(port) = resolved else { return self.fallback(name, verdict, config) };
        let claims = Claim::all_of(&port, config);
        let mut guard = self.all[&name].guard.clone();
        // Its clients may have been another's until now, as when it is renamed.
        for claim in &claims {
            if let (What::Name(hostname), Some(other)) = (claim.what(), self.claims.rival(claim, &name))
                && !listed.get(other).into_iter().flatten().any(|port| port.overlaps(hostname))
            {
                guard.succeed(hostname, other, &self.all[other].guard);
            }
        }
        match guard.check(port, config, &mut verdict) {
            Some(port) => Bid { name, port: Some(port), claims, is_fallback: false, verdict },
            None => {
                self.all.get_mut(&name).expect("it is known").guard = guard;
                self.fallback(name, verdict, config)
            }
        }
    }

    fn fallback(&self, name: Arc<str>, verdict: Diagnostics, config: &Config) -> Bid {
        let port = self.all[&name].in_force.clone().filter(|last| config.place(last).is_ok());
        let claims = port.as_ref().map(|port| Claim::all_of(port, config)).unwrap_or_default();
        Bid { name, port, claims, is_fallback: true, verdict }
    }

    fn grant(&mut self, Bid { name, port, claims, is_fallback, mut verdict }: Bid, now: SystemTime) {
        claims.iter().for_each(|claim| self.claims.insert(claim, &name));
        let tenant = self.all.get_mut(&name).expect("it is known");
        let note = |code, message| Diagnostic::note(code, message).on_port(&name);
        match &port {
            Some(port) if !is_fallback => tenant.guard.remember(port),
            Some(_) => verdict.push(note("tenant_unchanged", "its last good configuration stays in force")),
            None => {
                verdict.push(note("tenant_closed", "it is not served, and every other port is unaffected"))
            }
        }
        tenant.verdict = verdict;
        tenant.serve(port, now);
    }
}

impl Tenant {
    fn serve(&mut self, port: Option<PortConfig>, now: SystemTime) {
        if mem::replace(&mut self.in_force, port).is_some() && self.in_force.is_none() {
            self.memory.close(now);
        }
    }
}
