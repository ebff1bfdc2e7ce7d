//! A hostname that passes between a tenant and its front takes its demands along, and so does one whose front is renamed.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::claims::Claim;
use super::{Tenant, Tenants};
use crate::base::name::HostPattern;
use crate::config::{Config, Front, ListenerMode, PortConfig};
use crate::engine::guard::{Checked, Guard, TenantGuard, TenantGuards};

impl TenantGuards for Tenants {
    fn guard_of(&self, port: &PortConfig) -> Option<&TenantGuard> {
        Some(&self.known(port.resolved_name())?.guard)
    }

    fn displaced_by(
        &self,
        port: &PortConfig,
        earlier: &[String],
        last: &Config,
    ) -> Vec<(&str, &TenantGuard)> {
        let mut owners = BTreeSet::new();
        for name in earlier.iter().filter(|name| self.claims.has_front(name) || self.past.has_front(name)) {
            let (now, before) = (Front::new(0, port), named(last, name));
            let served = BTreeSet::from_iter(
                before.into_iter().flat_map(served_by).map(|own| own.map(HostPattern::reversed)),
            );
            for new in served_by(port).filter(|own| !served.contains(&own.map(HostPattern::reversed))) {
                let near =
                    [&self.claims, &self.past].into_iter().flat_map(|claims| claims.names_near(name, new));
                let is_taken = |theirs: &HostPattern| {
                    new.is_some_and(|new| theirs.covers(new)) || now.mode_for(theirs).is_some_and(serves)
                };
                owners.extend(near.filter(|(theirs, _)| is_taken(theirs)).map(|(_, owner)| &**owner));
            }
        }
        let guard = |owner| Some((owner, &self.known(owner).filter(|tenant| !tenant.is_front)?.guard));
        owners.into_iter().filter_map(guard).collect()
    }
}

impl Tenants {
    /// Adds to the past what the fronts of a new configuration have from those of the `last`.
    pub(super) fn note_fronts(&mut self, checked: &Checked, last: &Config, ports: &Guard) {
        for (at, port) in checked.config.ports.iter().enumerate() {
            let (own, front) = (port.resolved_name(), checked.config.fronts.get(port.resolved_name()));
            for name in checked.predecessors(at, front.is_some()) {
                self.past.copy_front(name, own);
                let Some((front, before)) = front.zip(named(last, name)) else { continue };
                let is_left =
                    |hostname: &&HostPattern| front.mode_for(hostname) == Some(ListenerMode::Delegate);
                let (left, name) =
                    (Vec::from_iter(served_by(before).flatten().filter(is_left)), Arc::from(&**name));
                if !left.is_empty() && !self.all.contains_key(&name) {
                    left.into_iter().for_each(|each| self.past.insert(&Claim::of_name(own, each), &name));
                    let guard = ports.for_tenant(&name).without_socket();
                    self.gone[0]
                        .insert(name, Box::new(Tenant { guard, is_front: true, ..Tenant::default() }));
                }
            }
        }
    }
}

fn named<'a>(config: &'a Config, name: &str) -> Option<&'a PortConfig> {
    config.ports.iter().find(|port| port.resolved_name() == name)
}

/// The hostnames of its listeners that let clients in.
fn served_by(port: &PortConfig) -> impl Iterator<Item = Option<&HostPattern>> {
    port.listeners.iter().filter(|listener| serves(listener.mode)).map(|listener| listener.hostname.as_ref())
}

fn serves(mode: ListenerMode) -> bool {
    matches!(mode, ListenerMode::Terminate | ListenerMode::Passthrough)
}
