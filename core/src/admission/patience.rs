use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::batch::gains;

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

/// A rush ends a pause sooner: the budget runs out, and then all must wait.
const LONGEST_PAUSE: usize = 32;
