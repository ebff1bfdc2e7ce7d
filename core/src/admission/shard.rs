//! The connections that began on one stripe's threads, and what they hold.

use std::collections::BTreeSet;
use std::task::Waker;
use std::time::Instant;

use slab::Slab;

use crate::base::failure_kind::FailureKind;

/// One that is shed leaves the counts at once. Its driver closes it when it is next run.
#[derive(Debug, Default)]
pub(super) struct Shard {
    /// How much it may hold without asking. The allowances of all shards together are within the caps.
    pub(super) allowance: Option<Usage>,
    pub(super) connections: usize,
    pub(super) bytes: usize,
    /// The connections that can be shed, or have been. An established one that is in use has no place.
    pub(super) places: Slab<Place>,
    /// Unfinished and refused handshakes, longest stalled first.
    pub(super) stalled: BTreeSet<(Instant, usize)>,
    /// Finished connections that only wait for their client's close, and open ones that have long been silent.
    pub(super) lingering: BTreeSet<(Instant, usize)>,
    /// How many of those that were shed have been told, and have yet to close.
    pub(super) unclosed: usize,
    /// The last that was shed for its descriptor and when, until it has closed.
    pub(super) freeing: Option<(usize, Instant)>,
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

/// Connections, unfinished handshakes and their bytes.
pub(super) type Usage = [usize; 3];

impl Shard {
    pub(super) fn usage(&self) -> Usage {
        [self.connections, self.stalled.len(), self.bytes]
    }

    pub(super) fn is_within_allowance(&self) -> bool {
        self.allowance
            .is_some_and(|allowance| self.usage().into_iter().zip(allowance).all(|(used, most)| used <= most))
    }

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

    /// Gives up a place. Unless it was shed, its connection is still counted.
    pub(super) fn vacate(&mut self, key: usize) -> Place {
        self.unlist(key);
        self.unclosed -= usize::from(matches!(self.places[key].state, State::Shed { told: true, .. }));
        self.freeing.take_if(|(freeing, _)| *freeing == key);
        self.places.remove(key)
    }

    pub(super) fn shed(&mut self, key: usize, kind: FailureKind) {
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
