//! A port that has tenants, as they need to know it.

use std::collections::{BTreeSet, HashMap};

use super::{ListenerMode, PortConfig};
use crate::base::name::HostPattern;
use crate::base::name_map::NameMap;

/// Which names a port serves itself, and which it leaves to tenants.
#[derive(Clone, Debug, Default)]
pub(crate) struct Front {
    /// Its place among the configuration's ports.
    pub(crate) at: usize,
    named: NameMap<ListenerMode>,
    catch_all: Option<ListenerMode>,
    /// [Reversed](HostPattern::reversed).
    hostnames: HashMap<ListenerMode, BTreeSet<String>>,
}

impl Front {
    pub(crate) fn new(at: usize, port: &PortConfig) -> Self {
        let mut front = Self { at, ..Self::default() };
        for listener in &port.listeners {
            match &listener.hostname {
                Some(hostname) => {
                    front.named.insert(hostname, listener.mode);
                    front.hostnames.entry(listener.mode).or_default().insert(hostname.reversed());
                }
                None => front.catch_all = Some(listener.mode),
            }
        }
        front
    }

    /// That of the most specific listener that takes every name of `pattern`.
    pub(crate) fn mode_for(&self, pattern: &HostPattern) -> Option<ListenerMode> {
        self.named.covering(pattern).copied().or(self.catch_all)
    }

    /// Whether some name of `pattern` goes to a listener with a mode that is `wanted`.
    pub(crate) fn sends_any(&self, pattern: &HostPattern, wanted: impl Fn(ListenerMode) -> bool) -> bool {
        let has_one_below = |start: &str| {
            let mut next = self
                .hostnames
                .iter()
                .filter(|(mode, _)| wanted(**mode))
                .flat_map(|(_, all)| all.range(start.to_owned()..).next());
            next.any(|hostname| hostname.starts_with(start))
        };
        self.mode_for(pattern).is_some_and(&wanted)
            || pattern.reversed().strip_suffix('*').is_some_and(has_one_below)
    }

    /// Whether it leaves every name of `pattern` to tenants.
    pub(super) fn delegates(&self, pattern: &HostPattern) -> bool {
        self.mode_for(pattern).is_some() && !self.sends_any(pattern, |mode| mode != ListenerMode::Delegate)
    }
}
