//! A tenant that gets another's hostname gets its clients, as when it is renamed. So it is held to that one's demands.
//!
//! Only a reload leaves a hostname behind in this way. `remove_port` is meant, and leaves nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::claims::{Claim, Claims, What};
use super::{FEWEST_GONE, Tenants};
use crate::base::diagnostic::Diagnostics;
use crate::config::{Dialect, PortConfig};
use crate::engine::guard::{Guard, Handover};

impl Tenants {
    /// Takes note of who has which hostname as a reload begins. Those that it grants again are struck off.
    pub(super) fn note_hostnames(&mut self) {
        let (mut past, room) =
            (std::mem::take(&mut self.past), FEWEST_GONE + 2 * self.peak.max(self.claims.len()));
        let is_full = past.len() > room;
        past.retain(|owner| self.known(owner).is_some() && !(is_full && self.all.contains_key(owner)));
        past.add_names(&self.claims);
        self.past = past;
    }

    /// The tenants whose hostnames `name` would get, beyond those that it has `held`.
    pub(super) fn predecessors(
        &self,
        name: &Arc<str>,
        claims: &[Claim],
        held: &Claims,
    ) -> BTreeSet<Arc<str>> {
        let new =
            claims.iter().filter(|claim| matches!(claim.what(), What::Name(_)) && !held.has(claim, name));
        new.flat_map(|claim| self.past.rivals(claim, name)).cloned().collect()
    }

    /// Whether `port` leaves out nothing that it or its predecessors have demanded.
    pub(super) fn is_no_weaker(
        &self,
        port: &mut PortConfig,
        earlier: &BTreeSet<Arc<str>>,
        (ports, dialect): (&Guard, Dialect),
        found: &mut Diagnostics,
    ) -> bool {
        let name = port.resolved_name().to_owned();
        let own_is_met = match self.known(&name) {
            Some(own) => own.guard.admits(&name, port, dialect, found),
            None => ports.for_tenant(&name).admits(&name, port, dialect, found),
        };
        let mut others = earlier.iter().filter_map(|other| Some((other, self.known(other)?)));
        own_is_met && others.all(|(other, tenant)| tenant.guard.admits(other, port, dialect, found))
    }

    /// The tenant `name` has got what it claimed.
    pub(super) fn succeed(
        &mut self,
        name: &Arc<str>,
        claims: &[Claim],
        earlier: BTreeSet<Arc<str>>,
    ) -> Vec<Handover> {
        claims.iter().for_each(|claim| self.past.clear(claim));
        if let Some(memory) =
            earlier.first().and_then(|other| self.known(other)).map(|other| other.memory.clone())
        {
            self.all.get_mut(name).into_iter().for_each(|tenant| tenant.memory.succeed(&memory));
        }
        // A front's hooks are asked about its tenants' clients as it is.
        let is_tenant = |from: &Arc<str>| self.known(from).is_none_or(|other| !other.is_front);
        earlier.into_iter().filter(is_tenant).map(|from| Handover { from, to: name.clone() }).collect()
    }
}
