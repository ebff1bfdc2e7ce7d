//! The sums over an engine's servers and acceptors. Each counts by itself, and its counts outlive it, so no sum falls.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::stats::{Counters, EngineStats};
use crate::base::stripe::Padded;

/// How many connections one worker or acceptor has accepted.
pub(crate) type Accepts = Arc<Padded<AtomicU64>>;

#[derive(Default)]
pub(super) struct Totals {
    counters: Vec<Arc<Counters>>,
    /// With the number of the worker.
    accepts: Vec<(usize, Accepts)>,
    /// What those counted that have gone.
    past: EngineStats,
}

impl Totals {
    pub(super) fn new_counters(&mut self) -> Arc<Counters> {
        self.make_room();
        self.counters.push_mut(Arc::default()).clone()
    }

    pub(super) fn new_accepts(&mut self, worker: usize) -> Accepts {
        self.make_room();
        self.past.accepted.resize(self.past.accepted.len().max(worker + 1), 0);
        self.accepts.push_mut((worker, Arc::default())).1.clone()
    }

    pub(super) fn read(&self) -> EngineStats {
        let mut sum = self.past.clone();
        self.counters.iter().for_each(|counters| counters.add_to(&mut sum));
        self.accepts.iter().for_each(|(worker, count)| sum.accepted[*worker] += count.load(Relaxed));
        sum
    }

    /// Before a list grows, those that no one else holds leave it.
    fn make_room(&mut self) {
        let Self { counters, accepts, past } = self;
        if counters.len() == counters.capacity() {
            counters.retain_mut(|each| Arc::get_mut(each).map(|gone| gone.add_to(past)).is_none());
            // Or a list that stays nearly full would be searched at every call.
            counters.reserve(counters.len() + 1);
        }
        if accepts.len() == accepts.capacity() {
            accepts.retain_mut(|(worker, each)| {
                Arc::get_mut(each).map(|gone| past.accepted[*worker] += gone.load(Relaxed)).is_none()
            });
            accepts.reserve(accepts.len() + 1);
        }
    }
}
