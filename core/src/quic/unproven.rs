//! How much is spent on clients that have yet to show that they are at their address.
//!
//! Anyone can send a first packet in another's name. So each such handshake takes one of a few turns, and gives it back
//! only by proving its address. One that fails or closes keeps it until its deadline, or forgeries could go on for ever.

use std::collections::VecDeque;
use std::time::Instant;

use crate::base::sync::Mutex;

/// When each turn that is taken comes free.
#[derive(Debug, Default)]
pub(super) struct Unproven(Mutex<VecDeque<Instant>>);

impl Unproven {
    /// Takes a turn `until` then, unless so many as `most` are taken.
    pub(super) fn take(&self, most: usize, now: Instant, until: Instant) -> bool {
        let mut taken = self.0.lock();
        while taken.pop_front_if(|free| *free <= now).is_some() {}
        let has_room = taken.len() < most;
        if has_room {
            let at = taken.partition_point(|free| *free <= until);
            taken.insert(at, until);
        }
        has_room
    }

    /// Gives back one that was taken `until` then.
    pub(super) fn give_back(&self, until: Instant) {
        let mut taken = self.0.lock();
        if let Ok(at) = taken.binary_search(&until) {
            taken.remove(at);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_turn_comes_free_by_proof_or_at_its_time_and_only_once() {
        let (turns, start) = (Unproven::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        assert_eq!([10, 5, 7].map(|until| turns.take(2, at(0), at(until))), [true, true, false]);
        assert_eq!([15, 15].map(|until| turns.take(2, at(5), at(until))), [true, false]);
        turns.give_back(at(5));
        assert!(!turns.take(2, at(6), at(16)));
        turns.give_back(at(10));
        assert!(turns.take(2, at(6), at(16)));
    }
}
