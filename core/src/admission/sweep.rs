use std::ops::Range;

/// A review of a whole table of connections, a few in each turn.
#[derive(Debug, Default)]
pub(crate) struct Sweep {
    rest: Range<usize>,
    /// Not a restart, or frequent reloads would keep it from ever reaching the end.
    another_due: bool,
}

impl Sweep {
    pub(crate) fn request(&mut self) {
        self.another_due = true;
    }

    pub(crate) fn is_due(&self) -> bool {
        self.another_due || !self.rest.is_empty()
    }

    /// Those to review in this turn, of a table that now has so many `slots`.
    pub(crate) fn next_batch(&mut self, slots: usize) -> Range<usize> {
        if self.rest.is_empty() && std::mem::take(&mut self.another_due) {
            self.rest = 0..slots;
        }
        let batch = self.rest.start..self.rest.end.min(self.rest.start + SWEEP_BATCH);
        self.rest.start = batch.end;
        batch
    }
}

/// At about a microsecond each, a fraction of the budget for key work.
pub(super) const SWEEP_BATCH: usize = 256;
