//! A port that has tenants, as they need to know it.

use super::{ListenerMode, PortConfig};
use crate::base::name::HostPattern;
use crate::base::name_map::NameMap;

/// Which names a port serves itself, and which it leaves to tenants.
#[derive(Clone, Debug)]
pub(crate) struct Front {
    /// Its place among the configuration's ports.
    pub(crate) at: usize,
    named: NameMap<ListenerMode>,
    catch_all: Option<ListenerMode>,
    hostnames: Vec<(HostPattern, ListenerMode)>,
}

impl Front {
    /// None if `port` has no listener that delegates.
    pub(super) fn of(at: usize, port: &PortConfig) -> Option<Self> {
        port.delegated().next()?;
        let mut front = Self { at, named: NameMap::default(), catch_all: None, hostnames: Vec::new() };
        for listener in &port.listeners {
            match &listener.hostname {
                Some(hostname) => {
                    front.named.insert(hostname, listener.mode);
                    front.hostnames.push((hostname.clone(), listener.mode));
                }
                None => front.catch_all = Some(listener.mode),
            }
        }
        Some(front)
    }

    /// That of the most specific listener that takes every name of `pattern`.
    pub(crate) fn mode_for(&self, pattern: &HostPattern) -> Option<ListenerMode> {
        self.named.covering(pattern).copied().or(self.catch_all)
    }

    /// Whether some name of `pattern` goes to a listener with a mode that is `wanted`.
    pub(crate) fn sends_any(&self, pattern: &HostPattern, wanted: impl Fn(ListenerMode) -> bool) -> bool {
        let is_within = |(hostname, mode): &(HostPattern, _)| wanted(*mode) && pattern.covers(hostname);
        self.mode_for(pattern).is_some_and(&wanted)
            || pattern.is_wildcard() && self.hostnames.iter().any(is_within)
    }
}
