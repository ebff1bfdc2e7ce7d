//! The tenants that are serving, and their place in their fronts' tables.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use rpds::RedBlackTreeMapSync;

use super::Loaded;
use crate::base::diagnostic::{Diagnostic, Diagnostics};
use crate::base::name_map::NameMap;
use crate::engine::retired::Retired;
use crate::handshake::Port;

/// A clone shares all of it, so one tenant can change without a copy of the rest.
#[derive(Clone, Default)]
pub(crate) struct LiveTenants {
    ports: RedBlackTreeMapSync<Arc<str>, Port>,
    /// Only of those that have any.
    findings: RedBlackTreeMapSync<Arc<str>, Diagnostics>,
    /// How often one has been put or removed.
    pub(crate) changes: u64,
}

impl LiveTenants {
    pub(crate) fn get(&self, name: &str) -> Option<&Port> {
        self.ports.get(name)
    }

    pub(crate) fn ports(&self) -> impl Iterator<Item = &Port> {
        self.ports.values()
    }

    pub(crate) fn findings(&self) -> impl Iterator<Item = &Diagnostic> {
        self.findings.values().flatten()
    }

    pub(crate) fn findings_of(&self, name: &str) -> Diagnostics {
        self.findings.get(name).cloned().unwrap_or_default()
    }

    /// Whether `finding` stands for that tenant already.
    pub(in crate::engine) fn has_finding(&self, of: &Loaded, finding: &Diagnostic) -> bool {
        self.findings.get(&of.name).is_some_and(|known| known.iter().any(|each| each == finding))
    }

    /// Has just these serve. `ports` are the ordinary ones, by name.
    pub(in crate::engine) fn replace_all(
        &mut self,
        all: Vec<Loaded>,
        ports: &HashMap<String, Port>,
        retired: &mut Retired,
    ) {
        let staying = HashSet::<_>::from_iter(all.iter().map(|loaded| &loaded.name));
        let going = self.ports.keys().chain(self.findings.keys()).filter(|name| !staying.contains(name));
        let going = Vec::from_iter(going.map(|name| Loaded {
            name: name.clone(),
            serving: None,
            found: Diagnostics::default(),
        }));
        self.replace(going.into_iter().chain(all), ports, retired);
    }

    /// Each front's table changes once, so a name that passes from one tenant to another is never in between.
    pub(in crate::engine) fn replace(
        &mut self,
        some: impl IntoIterator<Item = Loaded>,
        ports: &HashMap<String, Port>,
        retired: &mut Retired,
    ) {
        let mut tables = Tables::default();
        for Loaded { name, serving, found } in some {
            match found.is_empty() {
                true => drop(self.findings.remove_mut(&name)),
                false => self.findings.insert_mut(name.clone(), found),
            }
            let (serving, mut known) =
                (serving.map(|(via, state)| (&ports[&via], state)), self.ports.get(&name).cloned());
            known.iter().for_each(|port| tables.leave(port));
            // A port that has closed is never opened again, so no session of it can come back to life.
            let stays = |port: &Port| {
                port.front().zip(serving.as_ref()).is_some_and(|(own, (front, _))| own.is(front))
            };
            if let Some(port) = known.take_if(|port| !stays(port)) {
                let last = port.state().retired();
                port.note_moved();
                retired.replace(port, last);
                self.ports.remove_mut(&name);
            }
            let Some((front, state)) = serving else { continue };
            let port = match known {
                Some(port) => retired.replace(port, state),
                None => front.new_tenant(name.to_string(), state),
            };
            tables.join(front, &port);
            self.ports.insert_mut(name, port);
        }
        tables.0.into_values().for_each(|(front, table)| front.set_tenants(table));
    }
}

/// The next table of each front whose tenants change, by its name.
#[derive(Default)]
struct Tables(HashMap<String, (Port, NameMap<Port>)>);

impl Tables {
    fn leave(&mut self, tenant: &Port) {
        let Some(front) = tenant.front() else { return };
        let table = self.of(&front);
        for hostname in tenant.peek().routes.iter().filter_map(|route| route.listener.hostname()) {
            // Another may have taken it in this very load.
            if table.covering(hostname).is_some_and(|owner| owner.is(tenant)) {
                table.remove(hostname);
            }
        }
    }

    fn join(&mut self, front: &Port, tenant: &Port) {
        let table = self.of(front);
        for hostname in tenant.peek().routes.iter().filter_map(|route| route.listener.hostname()) {
            table.insert(hostname, tenant.clone());
        }
    }

    fn of(&mut self, front: &Port) -> &mut NameMap<Port> {
        &mut self.0.entry(front.name().to_owned()).or_insert_with(|| (front.clone(), front.tenants())).1
    }
}
