//! Which version of each tenant is in force under a new configuration.
//!
//! One that is refused keeps its last version. What two ask for stays with the one that has it, and goes to neither if
//! both are new, so that the order of a file decides nothing.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::mem;
use std::sync::Arc;
use std::time::SystemTime;

use super::claims::{Claim, Claims, What};
use super::{Tenant, Tenants};
use crate::base::diagnostic::{Diagnostic, Diagnostics};
use crate::config::{BackendAddress, BackendConfig, Config, PortConfig};
use crate::engine::guard::{Checked, Guard, Handover};

/// Each tenant as it was written. More than one of a name is an error.
type Listed = BTreeMap<Arc<str>, Vec<PortConfig>>;

/// A version that a tenant asks for, or falls back on.
#[derive(Default)]
struct Bid {
    name: Arc<str>,
    /// As it was written, unless it is a fallback.
    stated: Option<PortConfig>,
    port: Option<PortConfig>,
    claims: Vec<Claim>,
    predecessors: BTreeSet<Arc<str>>,
    verdict: Diagnostics,
}

/// What all ask for, by whether they have it already.
#[derive(Default)]
struct Asked {
    held: Claims,
    new: Claims,
}

impl Tenants {
    /// [`Tenants::settle`] for a configuration that follows the `last`.
    pub(crate) fn resettle(
        &mut self,
        checked: &mut Checked,
        last: &Config,
        ports: &Guard,
        now: SystemTime,
    ) -> Vec<Handover> {
        self.note_hostnames();
        self.note_fronts(checked, last, ports);
        self.settle(&mut checked.config, ports, now)
    }

    /// Takes the tenants out of `config`. A front's backend that must not be shared is made to refuse.
    pub(crate) fn settle(&mut self, config: &mut Config, ports: &Guard, now: SystemTime) -> Vec<Handover> {
        let mut listed = Listed::new();
        for port in mem::take(&mut config.tenants) {
            listed.entry(port.resolved_name().into()).or_default().push(port);
        }
        listed.keys().for_each(|name| self.entry(name, ports).is_put = false);
        for (name, tenant) in self.all.iter().filter(|(_, tenant)| tenant.is_put) {
            listed.insert(name.clone(), Vec::from_iter(tenant.stated.clone()));
        }
        let going = Vec::from_iter(self.all.keys().filter(|name| !listed.contains_key(*name)).cloned());
        let bids = Vec::from_iter(listed.keys().map(|name| self.bid(name.clone(), &listed, config, ports)));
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
            let newcomer = || asked.new.rivals(claim, name).next().filter(|_| !before.has(claim, name));
            Some(claim.lost_to(asked.held.rivals(claim, name).next().or_else(newcomer)?).on_port(name))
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
        // Only winners are held to their predecessors: their names are disjoint, so none is looked at twice.
        let (mut winners, mut losers) = (Vec::new(), Vec::new());
        for mut bid in bids {
            let lost = bid.claims.iter().find_map(|claim| loss(claim, &bid.name));
            let wins = lost.is_none() && self.may_succeed(&mut bid, &before, config, ports);
            bid.verdict.extend(lost);
            if wins { &mut winners } else { &mut losers }.push(bid);
        }
        let handovers = winners.into_iter().flat_map(|bid| self.grant(bid, now)).collect();
        for Bid { name, verdict, .. } in losers {
            let mut bid = self.fallback(name, verdict, config, ports);
            if bid.claims.iter().any(|claim| self.claims.rivals(claim, &bid.name).next().is_some()) {
                (bid.port, bid.claims) = Default::default();
            }
            self.grant(bid, now);
        }
        handovers
    }

    fn bid(&self, name: Arc<str>, listed: &Listed, config: &Config, ports: &Guard) -> Bid {
        let mut verdict = Diagnostics::default();
        let [stated] = &listed[&name][..] else {
            let error = Diagnostic::error(
                "duplicate_port_name",
                "two tenants have this name",
                "give each its own `name`",
            );
            verdict.extend(listed[&name].iter().map(|port| error.clone().at(&port.origin).on_port(&name)));
            return self.fallback(name, verdict, config, ports);
        };
        let Some(mut port) = config.resolve_tenant(stated, &mut verdict) else {
            return self.fallback(name, verdict, config, ports);
        };
        let claims = Claim::all_of(&port, config);
        match config.is_whole
            || self.is_no_weaker(&mut port, &BTreeSet::new(), (ports, config.dialect), &mut verdict)
        {
            true => Bid {
                name,
                stated: Some(stated.clone()),
                port: Some(port),
                claims,
                verdict,
                ..Bid::default()
            },
            false => self.fallback(name, verdict, config, ports),
        }
    }

    fn may_succeed(&self, bid: &mut Bid, held: &Claims, config: &Config, ports: &Guard) -> bool {
        bid.predecessors = self.predecessors(&bid.name, &bid.claims, held);
        let to_check = bid.port.as_mut().filter(|_| !config.is_whole && !bid.predecessors.is_empty());
        to_check.is_none_or(|port| {
            self.is_no_weaker(port, &bid.predecessors, (ports, config.dialect), &mut bid.verdict)
        })
    }

    /// Its last good version under today's defaults, which may withdraw trust. If those would weaken it, it stays as it is.
    fn fallback(&self, name: Arc<str>, mut verdict: Diagnostics, config: &Config, ports: &Guard) -> Bid {
        let tenant = &self.all[&name];
        let resolved =
            tenant.stated.as_ref().and_then(|last| config.resolve_tenant(last, &mut Diagnostics::default()));
        let port = resolved.and_then(|mut port| {
            match config.is_whole
                || self.is_no_weaker(&mut port, &BTreeSet::new(), (ports, config.dialect), &mut verdict)
            {
                true => Some(port),
                false => tenant.in_force.clone(),
            }
        });
        let claims = port.as_ref().map(|port| Claim::all_of(port, config)).unwrap_or_default();
        Bid { name, port, claims, verdict, ..Bid::default() }
    }

    fn grant(
        &mut self,
        Bid { name, stated, port, claims, predecessors, mut verdict }: Bid,
        now: SystemTime,
    ) -> Vec<Handover> {
        claims.iter().for_each(|claim| self.claims.insert(claim, &name));
        let tenant = self.all.get_mut(&name).expect("it is known");
        let note = |code, message| Diagnostic::note(code, message).on_port(&name);
        match (&port, stated) {
            (Some(_), Some(stated)) => tenant.stated = Some(stated),
            (Some(_), None) => {
                verdict.push(note("tenant_unchanged", "its last good configuration stays in force"))
            }
            (None, _) => {
                verdict.push(note("tenant_closed", "it is not served, and every other port is unaffected"))
            }
        }
        port.iter().for_each(|port| tenant.guard.remember(port));
        tenant.verdict = verdict;
        tenant.serve(port, now);
        self.succeed(&name, &claims, predecessors)
    }
}

impl Tenant {
    fn serve(&mut self, port: Option<PortConfig>, now: SystemTime) {
        if mem::replace(&mut self.in_force, port).is_some() && self.in_force.is_none() {
            self.memory.close(now);
        }
    }
}
