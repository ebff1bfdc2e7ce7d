//! What each port has demanded, and which of those ports a new configuration's are.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use super::demands::{Demands, MAX_GONE};
use crate::config::Config;
use crate::engine::succession::Succession;

/// By name. A port that has gone is kept too, since a file that is written slowly drops it and brings it back bare.
#[derive(Default)]
pub(super) struct History {
    ports: BTreeMap<String, Record>,
    loads: u64,
}

struct Record {
    demands: Demands,
    addresses: Vec<SocketAddr>,
    /// The last load that had it.
    seen: u64,
}

/// The earlier ports whose clients may come to those of a new configuration.
pub(super) struct Predecessors {
    /// For each port, those that had its name or one of its addresses. Its namesake is first.
    pub(super) known: Vec<Vec<String>>,
    /// Those that go and have no heir. A port with no known predecessor may be any of them.
    pub(super) going: Vec<String>,
    /// What those demand. Merged, or a reload that replaces every port would compare each with all.
    merged: Vec<(Option<String>, Demands)>,
}

impl Predecessors {
    /// The names of those of the port `at` that place, if need be by a guess.
    pub(super) fn of(&self, at: usize, guesses: bool) -> &[String] {
        if guesses && self.known[at].is_empty() { &self.going } else { &self.known[at] }
    }

    /// What the port `at` that place is held to, and by which port, if by only one.
    pub(super) fn demands_on<'a>(
        &'a self,
        at: usize,
        history: &'a History,
    ) -> impl Iterator<Item = (Option<&'a str>, &'a Demands)> {
        let known = self.known[at].iter().map(|name| (Some(&**name), history.get(name)));
        let merged = if self.known[at].is_empty() { &self.merged[..] } else { &[] };
        known.chain(merged.iter().map(|(name, demands)| (name.as_deref(), demands)))
    }
}

impl History {
    pub(super) fn remember(&mut self, config: &Config, earlier: &Predecessors) {
        self.loads += 1;
        let now = Vec::from_iter(config.ports.iter().zip(&earlier.known).map(|(port, known)| {
            let demands =
                Demands::of(port, known.first().or(earlier.going.first()).map(|name| self.get(name)));
            (
                port.resolved_name().into(),
                Record { demands, addresses: port.addresses.clone(), seen: self.loads },
            )
        }));
        earlier.known.iter().flatten().for_each(|name| drop(self.ports.remove(name)));
        self.ports.extend(now);
        let excess = self.ports.len().saturating_sub(config.ports.len() + MAX_GONE);
        if excess > 0 {
            let mut by_age = Vec::from_iter(self.ports.iter().map(|(name, port)| (port.seen, name.clone())));
            by_age.sort_unstable();
            by_age[..excess].iter().for_each(|(_, name)| drop(self.ports.remove(name)));
        }
    }

    pub(super) fn find(&self, name: &str) -> Option<&Demands> {
        self.ports.get(name).map(|port| &port.demands)
    }

    fn get(&self, name: &str) -> &Demands {
        &self.ports[name].demands
    }

    /// Whether the last configuration had no port of that name.
    pub(super) fn is_new(&self, name: &str) -> bool {
        self.ports.get(name).is_none_or(|port| port.seen < self.loads)
    }

    pub(super) fn predecessors(&self, config: &Config) -> Predecessors {
        let succession = Succession::new(&config.ports, |name| self.is_new(name));
        let (mut known, mut going) = (vec![Vec::new(); config.ports.len()], Vec::new());
        for (name, port) in &self.ports {
            let heirs = succession.heirs(name, &port.addresses);
            if heirs.is_empty() && port.seen == self.loads {
                going.push(name.clone());
            }
            for heir in heirs {
                let place = if config.ports[heir].resolved_name() == name { 0 } else { known[heir].len() };
                known[heir].insert(place, name.clone());
            }
        }
        let merged = Demands::merged(going.iter().map(|name| (&**name, self.get(name))));
        Predecessors { known, going, merged }
    }
}
