//! The counts behind the engine's caps. The drivers that own sockets share them, and shed what is over.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::base::sync::Mutex;
use crate::config::Limits;
use crate::handshake::FailureKind;

#[derive(Debug, Default)]
pub(crate) struct Gate {
    connections: AtomicUsize,
    pending: AtomicUsize,
    /// Those that are past their handshake, and so cannot be shed.
    established: AtomicUsize,
    bytes: AtomicUsize,
    /// Touched only when there is a cap for each source, and split so that workers seldom meet.
    sources: [Mutex<HashMap<IpAddr, usize>>; 16],
}

impl Gate {
    /// Counts a new connection, as pending, whatever the caps: the newcomer is not the one to shed.
    pub(crate) fn enter(self: &Arc<Self>) -> Permit {
        self.connections.fetch_add(1, Relaxed);
        self.pending.fetch_add(1, Relaxed);
        Permit { gate: self.clone(), source: None, pending: true, bytes: 0 }
    }

    /// The cap that is exceeded, if any.
    pub(crate) fn excess(&self, limits: &Limits) -> Option<FailureKind> {
        let caps = [
            (
                &self.connections,
                limits.max_connections.unwrap_or(usize::MAX),
                FailureKind::TooManyConnections,
            ),
            (&self.pending, limits.max_pending_handshakes, FailureKind::TooManyHandshakes),
            (&self.bytes, limits.max_pending_bytes, FailureKind::TooManyBytes),
        ];
        caps.into_iter().find(|(count, cap, _)| count.load(Relaxed) > *cap).map(|(.., kind)| kind)
    }

    /// Whether established connections alone fill the cap, so that no shedding can make room for another.
    pub(crate) fn is_full(&self, limits: &Limits) -> bool {
        limits.max_connections.is_some_and(|cap| self.established.load(Relaxed) >= cap)
    }

    /// By how many connections a cap on their number is exceeded.
    pub(crate) fn overshoot(&self, limits: &Limits) -> usize {
        let pending = self.pending.load(Relaxed).saturating_sub(limits.max_pending_handshakes);
        pending.max(self.connections().saturating_sub(limits.max_connections.unwrap_or(usize::MAX)))
    }

    pub(crate) fn connections(&self) -> usize {
        self.connections.load(Relaxed)
    }

    fn shard(&self, source: IpAddr) -> &Mutex<HashMap<IpAddr, usize>> {
        let last_byte = match source {
            IpAddr::V4(address) => address.octets()[3],
            IpAddr::V6(address) => address.octets()[7],
        };
        &self.sources[usize::from(last_byte) % self.sources.len()]
    }
}

/// One connection's place in the counts, given back when it is dropped.
#[derive(Debug)]
pub(crate) struct Permit {
    gate: Arc<Gate>,
    source: Option<IpAddr>,
    pending: bool,
    bytes: usize,
}

impl Permit {
    /// Counts it against its client's address, once, and says whether that is within the cap.
    pub(crate) fn claim_source(&mut self, client: IpAddr, limits: &Limits) -> bool {
        let Some(cap) = limits.max_connections_per_source.filter(|_| self.source.is_none()) else {
            return true;
        };
        // One host commonly has a whole /64.
        let source = match client.to_canonical() {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        };
        let mut counts = self.gate.shard(source).lock();
        let count = counts.entry(source).or_default();
        if *count < cap {
            *count += 1;
            self.source = Some(source);
        }
        self.source.is_some()
    }

    /// Records how many bytes its handshake holds now.
    pub(crate) fn hold(&mut self, bytes: usize) {
        if bytes != self.bytes {
            // Wrapping, so that one addition serves for growing and shrinking.
            self.gate.bytes.fetch_add(bytes.wrapping_sub(std::mem::replace(&mut self.bytes, bytes)), Relaxed);
        }
    }

    /// Stops counting it as pending.
    pub(crate) fn establish(&mut self) {
        self.hold(0);
        if std::mem::take(&mut self.pending) {
            self.gate.established.fetch_add(1, Relaxed);
            self.gate.pending.fetch_sub(1, Relaxed);
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.hold(0);
        let stage = if self.pending { &self.gate.pending } else { &self.gate.established };
        stage.fetch_sub(1, Relaxed);
        self.gate.connections.fetch_sub(1, Relaxed);
        let Some(source) = self.source else { return };
        let mut counts = self.gate.shard(source).lock();
        match counts.get_mut(&source) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(counts.remove(&source)),
        }
    }
}

/// How long accepting rests after an error, and how often that is logged.
pub(crate) const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
pub(crate) const WARNING_INTERVAL: Duration = Duration::from_secs(10);
/// Longer than a real client takes for a round trip.
pub(crate) const STALLED: Duration = Duration::from_millis(500);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_is_an_ipv4_address_or_an_ipv6_network() {
        let (gate, limits) =
            (Arc::new(Gate::default()), Limits { max_connections_per_source: Some(1), ..Limits::default() });
        let claim = |address: &str| {
            let mut permit = gate.enter();
            permit.claim_source(address.parse().unwrap(), &limits).then_some(permit)
        };
        let held =
            ["10.0.0.1", "10.0.0.2", "2001:db8::1", "2001:db8:0:1::1"].map(|address| claim(address).unwrap());
        assert!(
            ["10.0.0.1", "::ffff:10.0.0.1", "2001:db8::2"]
                .into_iter()
                .all(|address| claim(address).is_none())
        );
        drop(held);
        assert!(gate.connections() == 0 && gate.sources.iter().all(|shard| shard.lock().is_empty()));
    }
}
