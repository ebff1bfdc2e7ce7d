use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::config::Limits;

/// How many batches there have been of each size.
pub(super) struct BatchSizes([AtomicU64; Limits::LARGEST_BATCH + 1]);

impl BatchSizes {
    /// A step alone is no batch.
    pub(super) fn count(&self, size: usize) {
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
