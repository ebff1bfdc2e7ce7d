//! How many connections each client's address has. It is used only while that has a cap.

use std::collections::HashMap;
use std::net::IpAddr;

#[derive(Debug, Default)]
pub(crate) struct Sources(pub(super) HashMap<Network, usize>);

impl Sources {
    /// Counts one more, unless that would pass the cap.
    pub(crate) fn claim(&mut self, source: Network, cap: usize) -> bool {
        let has_room = self.0.get(&source).copied().unwrap_or(0) < cap;
        if has_room {
            *self.0.entry(source).or_default() += 1;
        }
        has_room
    }

    #[cfg(feature = "quic")]
    pub(crate) fn has(&self, source: Network) -> bool {
        self.0.contains_key(&source)
    }

    pub(crate) fn release(&mut self, source: Network) {
        match self.0.get_mut(&source) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.0.remove(&source)),
        }
    }
}

/// An IPv4 address, or an IPv6 /64: one host commonly has a whole one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Network {
    V4(u32),
    V6(u64),
}

impl From<IpAddr> for Network {
    fn from(address: IpAddr) -> Self {
        match address.to_canonical() {
            IpAddr::V4(address) => Self::V4(address.to_bits()),
            IpAddr::V6(address) => Self::V6((address.to_bits() >> 64) as u64),
        }
    }
}
