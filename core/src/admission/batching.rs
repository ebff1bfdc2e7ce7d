//! When hellos are worth answering together.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crate::config::Limits;
use crate::tls;

/// Whether a step should go in a batch, if so many of its kind may be waiting, itself among them.
pub(crate) fn is_worth_batching(waiting: usize, limits: &Limits) -> bool {
    gains(waiting.min(limits.key_work_batch))
}

/// A server that never has two waiting never makes the kernel's tables.
fn gains(size: usize) -> bool {
    size > 1 && tls::smallest_batch().is_some_and(|smallest| size >= smallest)
}

/// Whether hellos should wait a turn for company, for a driver that cannot see who else is ready.
///
/// A wait that finds too few costs a few per cent. So after each such wait, twice as many hellos go without one.
#[derive(Debug, Default)]
pub(crate) struct Patience {
    /// How many were to go without after the last wait.
    pause: AtomicUsize,
    left: AtomicUsize,
}

impl Patience {
    /// Ask once for each hello that could be answered now.
    pub(crate) fn waits(&self) -> bool {
        self.left.try_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_err()
    }

    pub(crate) fn note_batch(&self, size: usize) {
        let pause = if gains(size) { 0 } else { (2 * self.pause.load(Relaxed)).clamp(1, LONGEST_PAUSE) };
        self.pause.store(pause, Relaxed);
        self.left.store(pause, Relaxed);
    }
}

/// How many batches there have been of each size.
pub(crate) struct BatchSizes([AtomicU64; Limits::LARGEST_BATCH + 1]);

impl BatchSizes {
    /// A step alone is no batch.
    pub(crate) fn count(&self, size: usize) {
        if size > 1 {
            self.0[size].fetch_add(1, Relaxed);
        }
    }

    pub(super) fn read(&self) -> Vec<u64> {
        self.0.iter().map(|count| count.load(Relaxed)).collect()
    }
}

impl Default for BatchSizes {
    fn default() -> Self {
        Self([const { AtomicU64::new(0) }; _])
    }
}

/// A rush ends a pause sooner: the budget runs out, and then all must wait.
const LONGEST_PAUSE: usize = 32;
