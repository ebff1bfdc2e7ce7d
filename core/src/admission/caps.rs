//! The counts behind the caps, and the choice of who goes when one is passed.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;
use std::task::Waker;
use std::time::{Duration, Instant};

use slab::Slab;

use crate::base::failure_kind::FailureKind;
use crate::config::Limits;

/// Every connection of one engine, whichever driver has it.
///
/// One that is shed leaves the counts at once. Its driver closes it when it is next run.
#[derive(Debug, Default)]
pub(super) struct Caps {
    /// With the cap on connections that applies.
    pub(super) limits: Limits,
    pub(super) connections: usize,
    pub(super) bytes: usize,
    /// The connections that can be shed, or have been. An established one that is in use has no place.
    pub(super) places: Slab<Place>,
    /// Unfinished and refused handshakes, longest stalled first.
    pub(super) stalled: BTreeSet<(Instant, usize)>,
    /// Finished connections that only wait for their client's close, and open ones that have long been silent.
    pub(super) lingering: BTreeSet<(Instant, usize)>,
    pub(super) sources: HashMap<Network, usize>,
    /// How many of those that were shed have been told, and have yet to close.
    pub(super) unclosed: usize,
    /// The last that was shed for its descriptor and when, until it has closed.
    freeing: Option<(usize, Instant)>,
    /// Those to wake once the lock is released.
    pub(super) to_wake: Vec<Waker>,
}

#[derive(Debug)]
pub(super) struct Place {
    pub(super) state: State,
    /// When it last moved on a stage. Bytes that merely trickle in do not count.
    pub(super) since: Instant,
    pub(super) bytes: usize,
    pub(super) waker: Option<Waker>,
    pub(super) service: ServiceId,
}

/// Tells the connections of one server or acceptor from the engine's others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ServiceId(pub(super) usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Stalled,
    /// In the middle of a step that may admit it, which cannot be taken back.
    Working,
    Lingering,
    Shed {
        kind: FailureKind,
        told: bool,
    },
}

impl Caps {
    /// Counts a newcomer whatever the caps: it is seldom the one to shed.
    pub(super) fn enter(&mut self, service: ServiceId, waker: Option<Waker>, now: Instant) -> usize {
        let key = self.places.insert(Place { state: State::Stalled, since: now, bytes: 0, waker, service });
        self.stalled.insert((now, key));
        self.connections += 1;
        key
    }

    /// Gives an established connection a place again.
    pub(super) fn linger(&mut self, service: ServiceId, waker: Waker, now: Instant) -> usize {
        let key = self.places.insert(Place {
            state: State::Lingering,
            since: now,
            bytes: 0,
            waker: Some(waker),
            service,
        });
        self.lingering.insert((now, key));
        key
    }

    pub(super) fn check(&self, key: usize) -> Result<(), FailureKind> {
        if let State::Shed { kind, .. } = self.places[key].state { Err(kind) } else { Ok(()) }
    }

    pub(super) fn hold(&mut self, key: usize, bytes: usize) {
        self.bytes = self.bytes - std::mem::replace(&mut self.places[key].bytes, bytes) + bytes;
    }

    pub(super) fn move_to_back(&mut self, key: usize, now: Instant) {
        self.stalled.remove(&(std::mem::replace(&mut self.places[key].since, now), key));
        self.stalled.insert((now, key));
    }

    /// Counts a connection against its client's address, if that has a cap. At the cap, the newcomer goes.
    pub(super) fn claim_source(&mut self, key: usize, client: IpAddr) -> Option<Network> {
        let (cap, source) = (self.limits.max_connections_per_source?, Network::from(client));
        if self.sources.get(&source).copied().unwrap_or(0) >= cap {
            self.shed(key, FailureKind::TooManyFromSource);
            return None;
        }
        *self.sources.entry(source).or_default() += 1;
        Some(source)
    }

    pub(super) fn release_source(&mut self, source: Network) {
        match self.sources.get_mut(&source) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.sources.remove(&source)),
        }
    }

    /// Gives up a place. Unless it was shed, its connection is still counted.
    pub(super) fn vacate(&mut self, key: usize) -> Place {
        self.unlist(key);
        self.unclosed -= usize::from(matches!(self.places[key].state, State::Shed { told: true, .. }));
        self.freeing.take_if(|(freeing, _)| *freeing == key);
        self.places.remove(key)
    }

    pub(super) fn shed_excess(&mut self, now: Instant) {
        while let Some((key, kind)) = self.excess().and_then(|kind| Some((self.victim(kind, now)?, kind))) {
            self.shed(key, kind);
        }
    }

    /// The client that needs the descriptor can wait in the kernel, so only a peer that has really stalled goes.
    pub(super) fn free_descriptor(&mut self, now: Instant) -> Room {
        if self.freeing.is_some_and(|(_, since)| now < since + TIME_TO_CLOSE) {
            return Room::Coming;
        }
        let victim = self.victim(FailureKind::TooManyConnections, now);
        let Some(key) = victim.filter(|key| now >= self.places[*key].since + STALLED) else {
            return Room::None;
        };
        self.shed(key, FailureKind::TooManyConnections);
        self.freeing = Some((key, now));
        Room::Made
    }

    /// Whether a newcomer would shed one more, while many that were shed are still open.
    pub(super) fn is_behind(&self) -> bool {
        let full = self.limits.max_connections.is_some_and(|cap| self.connections >= cap);
        self.unclosed >= MOST_UNCLOSED && (full || self.stalled.len() >= self.limits.max_pending_handshakes)
    }

    fn excess(&self) -> Option<FailureKind> {
        let caps = [
            (
                self.connections,
                self.limits.max_connections.unwrap_or(usize::MAX),
                FailureKind::TooManyConnections,
            ),
            (self.stalled.len(), self.limits.max_pending_handshakes, FailureKind::TooManyHandshakes),
            (self.bytes, self.limits.max_pending_bytes, FailureKind::TooManyBytes),
        ];
        caps.into_iter().find(|(count, cap, _)| count > cap).map(|(.., kind)| kind)
    }

    /// Who has stalled longest, of those whose going would help.
    fn victim(&self, kind: FailureKind, now: Instant) -> Option<usize> {
        let stalest = self.stalled.iter().find(|(_, key)| self.places[*key].state != State::Working);
        let helps =
            |(since, _): &&(Instant, _)| kind == FailureKind::TooManyConnections && now >= *since + STALLED;
        stalest.into_iter().chain(self.lingering.first().filter(helps)).min().map(|(_, key)| *key)
    }

    fn shed(&mut self, key: usize, kind: FailureKind) {
        self.unlist(key);
        self.connections -= 1;
        let waker = self.places[key].waker.take();
        self.places[key].state = State::Shed { kind, told: waker.is_some() };
        self.unclosed += usize::from(waker.is_some());
        self.to_wake.extend(waker);
    }

    fn unlist(&mut self, key: usize) {
        self.hold(key, 0);
        let Place { state, since, .. } = self.places[key];
        if state == State::Lingering { &mut self.lingering } else { &mut self.stalled }.remove(&(since, key));
    }
}

/// What came of looking for a descriptor to free.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Room {
    Made,
    /// The one that was last shed for this has yet to close.
    Coming,
    None,
}

/// An IPv4 address, or an IPv6 /64: one host commonly has a whole one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Network {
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

/// Longer than a real client takes for a round trip.
pub(super) const STALLED: Duration = Duration::from_millis(500);

/// Many turns of any worker that is not stuck.
pub(super) const TIME_TO_CLOSE: Duration = Duration::from_millis(50);
/// Well within the descriptors that are kept in reserve.
pub(super) const MOST_UNCLOSED: usize = 32;
