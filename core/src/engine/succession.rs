//! Which port of a new configuration an earlier port has become. A port is known by its name or its address.
//!
//! Restrictions and hooks pass to every port that may get its clients. Open connections pass only to the one port that
//! surely has them.

use std::collections::{BTreeSet, HashMap};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use crate::config::{PortConfig, overlap};

/// The ports of a new configuration, which it gives by their place in that.
pub(super) struct Succession<'a> {
    ports: &'a [PortConfig],
    by_name: HashMap<&'a str, usize>,
    /// By number and canonical address. No two of a configuration's overlap.
    listening: HashMap<u16, HashMap<IpAddr, (SocketAddr, usize)>>,
    /// Any number of ports may ask for port 0, so there only the new ones count.
    new_at_zero: HashMap<SocketAddr, BTreeSet<usize>>,
}

/// What becomes of a port's open connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    Stays,
    /// Its name goes to other addresses, while another port takes one that it had.
    Moved,
    /// Its name goes, and just this port takes its place.
    Renamed(usize),
    Removed,
}

impl<'a> Succession<'a> {
    /// `is_new` says whether the last configuration had no port of that name.
    pub(super) fn new(ports: &'a [PortConfig], is_new: impl Fn(&str) -> bool) -> Self {
        let (by_name, listening, new_at_zero) = Default::default();
        let mut this = Self { ports, by_name, listening, new_at_zero };
        for (at, port) in ports.iter().enumerate() {
            this.by_name.insert(port.resolved_name(), at);
            for &address in &port.addresses {
                if address.port() != 0 {
                    let same_number = this.listening.entry(address.port()).or_default();
                    same_number.insert(address.ip().to_canonical(), (address, at));
                } else if is_new(port.resolved_name()) {
                    this.new_at_zero.entry(address).or_default().insert(at);
                }
            }
        }
        this
    }

    /// Those that have the `name` of an earlier port, or may get the clients of an address that it `had`.
    pub(super) fn heirs(&self, name: &str, had: &[SocketAddr]) -> BTreeSet<usize> {
        let takers = had.iter().flat_map(|address| self.overlapping(*address)).map(|(_, at)| at);
        takers.chain(self.by_name.get(name).copied()).collect()
    }

    /// Only the very same address counts here, since only then is it the same socket.
    pub(super) fn fate(&self, name: &str, had: &[SocketAddr]) -> Fate {
        let overlapping = had.iter().flat_map(|address| self.overlapping(*address));
        let mut takers =
            BTreeSet::from_iter(overlapping.filter(|(own, _)| had.contains(own)).map(|(_, at)| at));
        if let Some(&own) = self.by_name.get(name) {
            let keeps_one = had.iter().any(|address| self.ports[own].addresses.contains(address));
            return if keeps_one || takers.is_empty() { Fate::Stays } else { Fate::Moved };
        }
        // A second one is enough to leave it in doubt.
        takers.extend(
            had.iter().filter_map(|address| self.new_at_zero.get(address)).flat_map(|all| all.iter().take(2)),
        );
        match takers.first() {
            Some(&only) if takers.len() == 1 => Fate::Renamed(only),
            _ => Fate::Removed,
        }
    }

    fn overlapping(&self, address: SocketAddr) -> Vec<(SocketAddr, usize)> {
        let Some(same_number) = self.listening.get(&address.port()) else { return Vec::new() };
        let ip = address.ip().to_canonical();
        let mut found = match ip.is_unspecified() {
            true => Vec::from_iter(same_number.values().copied()),
            false => {
                let candidates = [ip, Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()];
                candidates.iter().filter_map(|ip| same_number.get(ip).copied()).collect()
            }
        };
        found.retain(|(own, _)| overlap(*own, address));
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn restrictions_follow_any_overlap_and_connections_only_the_same_socket() {
        let port = |name: &str, address: &str| PortConfig::new(address.parse().unwrap()).name(name);
        let ports = [
            port("a", "10.0.0.1:443"),
            port("b", "10.0.0.2:443"),
            port("wide", "[::]:80"),
            port("new", "127.0.0.1:0"),
            port("old", "127.0.0.1:0"),
            port("new 1", "127.0.0.2:0"),
            port("new 2", "127.0.0.2:0"),
        ];
        let succession = Succession::new(&ports, |name| name.starts_with("new"));
        let cases: [(_, &[&str], &[usize], _); 11] = [
            ("a", &["10.0.0.1:443"], &[0], Fate::Stays),
            ("a", &["10.0.0.3:443"], &[0], Fate::Stays),
            ("a", &["10.0.0.1:443", "10.0.0.2:443"], &[0, 1], Fate::Stays),
            ("a", &["10.0.0.2:443"], &[0, 1], Fate::Moved),
            ("gone", &["10.0.0.2:443"], &[1], Fate::Renamed(1)),
            ("gone", &["10.0.0.1:443", "10.0.0.2:443"], &[0, 1], Fate::Removed),
            ("gone", &["0.0.0.0:443"], &[0, 1], Fate::Removed),
            ("gone", &["10.0.0.1:80"], &[2], Fate::Removed),
            ("gone", &["[::1]:443"], &[], Fate::Removed),
            ("gone", &["127.0.0.1:0"], &[], Fate::Renamed(3)),
            ("gone", &["127.0.0.2:0"], &[], Fate::Removed),
        ];
        for (name, had, heirs, fate) in cases {
            let had = Vec::from_iter(had.iter().map(|address| address.parse().unwrap()));
            assert_eq!(Vec::from_iter(succession.heirs(name, &had)), heirs, "{name} {had:?}");
            assert_eq!(succession.fate(name, &had), fate, "{name} {had:?}");
        }
    }
}
