//! The order in which a worker spends its time for key work.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// A connection. Its slot may be reused, but its serial number never is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Id {
    pub(super) slot: usize,
    pub(super) serial: u64,
}

#[derive(Debug, Default)]
pub(super) struct KeyWork {
    /// Later flights. They go first, or the work already spent on them would be wasted.
    pub(super) flights: VecDeque<Id>,
    pub(super) hellos: VecDeque<Id>,
    /// When a client last gave up after waiting here.
    abandoned: Option<Instant>,
    flights_in_a_row: usize,
}

impl KeyWork {
    /// Oldest first is fair until clients time out in line. Then it would serve each just as it leaves, and
    /// finish none, so the newest go first.
    pub(super) fn next(&mut self, now: Instant) -> Option<Id> {
        let overloaded = self.abandoned.is_some_and(|at| now.saturating_duration_since(at) < OVERLOAD_MEMORY);
        if !self.flights.is_empty()
            && (self.flights_in_a_row < MAX_FLIGHTS_IN_A_ROW || self.hellos.is_empty())
        {
            self.flights_in_a_row = self.flights_in_a_row.saturating_add(1);
            return self.flights.pop_front();
        }
        self.flights_in_a_row = 0;
        if overloaded { self.hellos.pop_back() } else { self.hellos.pop_front() }
    }

    /// A client left, or was shed, after `waited` in line.
    pub(super) fn note_abandoned(&mut self, waited: Duration, now: Instant) {
        if waited >= LONG_WAIT {
            self.abandoned = Some(now);
        }
    }

    /// Newest first never reaches the entries of clients that have gone.
    pub(super) fn prune(&mut self, connections: usize, is_live: impl FnMut(&Id) -> bool) {
        if self.hellos.len() > 2 * connections + 64 {
            self.hellos.retain(is_live);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.flights.is_empty() && self.hellos.is_empty()
    }
}

/// Peers that drip a flight come back for every byte, and must not keep all hellos waiting.
const MAX_FLIGHTS_IN_A_ROW: usize = 32;
/// A scanner that sends a hello and leaves at once says nothing about our load.
const LONG_WAIT: Duration = Duration::from_millis(20);
const OVERLOAD_MEMORY: Duration = Duration::from_secs(1);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endless_flights_do_not_starve_hellos() {
        let (flight, hello) = (Id { slot: 0, serial: 0 }, Id { slot: 1, serial: 1 });
        let mut work =
            KeyWork { flights: [flight; 1000].into(), hellos: [hello].into(), ..KeyWork::default() };
        let order = Vec::from_iter(std::iter::from_fn(|| work.next(Instant::now())));
        assert_eq!((order.len(), order[MAX_FLIGHTS_IN_A_ROW]), (1001, hello));
    }

    #[test]
    fn flights_go_first_and_hellos_in_order_until_clients_give_up() {
        let (id, now) = (|slot| Id { slot, serial: 0 }, Instant::now());
        let mut work =
            KeyWork { flights: [id(9)].into(), hellos: (0..5).map(id).collect(), ..KeyWork::default() };
        work.note_abandoned(Duration::ZERO, now);
        assert_eq!([work.next(now), work.next(now)], [Some(id(9)), Some(id(0))]);
        work.note_abandoned(LONG_WAIT, now);
        assert_eq!([work.next(now), work.next(now + OVERLOAD_MEMORY)], [Some(id(4)), Some(id(1))]);
    }
}
