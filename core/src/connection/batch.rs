//! Which steps of key work are done together. A batch is whoever is waiting: none is held back for it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::admission::Admission;
use crate::base::time::Moment;
use crate::handshake::{KeyStep, SlowWork, WorkAhead};
use crate::tls;

/// Steps that have begun, each with a tag by which its driver finds the handshake again.
///
/// It cannot stop half-way, so it takes only as many as are expected to fit the time that it is given.
pub(crate) struct Batch<T> {
    steps: tls::Batch<T>,
    intake: Option<Intake>,
}

struct Intake {
    /// That of its first step, whose engine counts it.
    admission: Arc<Admission>,
    size: usize,
    most: usize,
    began: Instant,
    time: Duration,
    /// What its steps are expected to take after their start.
    to_come: Duration,
    /// The size of key in its last vector of RSA signatures, and how many more would cost nothing there.
    rsa_room: (u16, usize),
}

impl Intake {
    fn new(admission: Arc<Admission>, time: Duration, began: Instant) -> Self {
        Self { admission, size: 0, most: usize::MAX, began, time, to_come: Duration::ZERO, rsa_room: (0, 0) }
    }

    /// Counts a step that began at `now`, and whose engine allows so many in a batch.
    fn add(&mut self, ahead: WorkAhead, most: usize, now: Instant) {
        (self.size, self.most) = (self.size + 1, self.most.min(most));
        self.add_slow_work(ahead.slow, now);
        self.to_come += VERIFICATION * u32::from(ahead.has_secp256r1);
    }

    fn add_slow_work(&mut self, work: SlowWork, now: Instant) {
        if matches!(work, SlowWork::Rsa { bits, .. } if self.rsa_room.0 == bits && self.rsa_room.1 > 0) {
            self.rsa_room.1 -= 1;
            self.to_come += USUAL_REST;
            return;
        }
        // It was let in only for a free lane, which it has not taken.
        if !self.has_time(now) {
            self.most = self.size;
        }
        self.to_come += match work {
            SlowWork::No => USUAL_REST,
            SlowWork::Verification => VERIFICATION,
            SlowWork::Rsa { bits, at_once } => {
                self.rsa_room = (bits, at_once - 1);
                USUAL_REST + RSA_1024_VECTOR * u32::from(bits / 1024).pow(3)
            }
            // A client can have its ticket opened and then not resume.
            SlowWork::Unlikely => self.time / 4,
            SlowWork::Yes => self.time,
        };
    }

    fn is_filling(&self, now: Instant) -> bool {
        self.size < self.most && (self.has_time(now) || self.rsa_room.1 > 0)
    }

    fn has_time(&self, now: Instant) -> bool {
        now + self.to_come < self.began + self.time
    }
}

impl<T> Batch<T> {
    /// Adds a step of the engine that has this `admission`. The first step says how much `time` the batch has.
    pub(crate) fn add(
        &mut self,
        tag: T,
        step: &KeyStep,
        admission: &Arc<Admission>,
        time: Duration,
        now: Moment,
    ) {
        let intake = self.intake.get_or_insert_with(|| Intake::new(admission.clone(), time, now.instant()));
        intake.add(step.start(&mut self.steps, tag, now), admission.limits().key_work_batch, now.instant());
    }

    /// When its first step began, if it has any.
    pub(crate) fn began(&self) -> Option<Instant> {
        Some(self.intake.as_ref()?.began)
    }

    /// Whether it has steps, and could take another.
    pub(crate) fn is_filling(&self, now: Instant) -> bool {
        self.intake.as_ref().is_some_and(|intake| intake.is_filling(now))
    }

    /// Ends its intake, and says how many steps it took. Then call [`Batch::finish_one`] until that gives none.
    pub(crate) fn close(&mut self) -> usize {
        let Some(Intake { admission, size, .. }) = self.intake.take() else { return 0 };
        admission.batches.count(size);
        size
    }

    /// Works until a step is done, and gives its tag.
    pub(crate) fn finish_one(&mut self) -> Option<T> {
        self.steps.finish_one()
    }
}

impl<T> Default for Batch<T> {
    fn default() -> Self {
        Self { steps: tls::Batch::default(), intake: None }
    }
}

/// X25519 and a P-256 signature in lanes, and the rest of the flight, on a CPU of middling speed.
const USUAL_REST: Duration = Duration::from_micros(30);
/// One in lanes. A client that is not in the cache has two.
const VERIFICATION: Duration = Duration::from_micros(40);
/// It grows with the cube of the size.
const RSA_1024_VECTOR: Duration = Duration::from_micros(35);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vector_of_rsa_fills_and_its_free_lanes_let_in_one_other_step_at_most() {
        let [small, middling, large] = [2048, 3072, 4096].map(|bits| SlowWork::Rsa { bits, at_once: 4 });
        let size = |first, rest: &[SlowWork]| {
            let now = Instant::now();
            let mut intake = Intake::new(Arc::default(), Duration::from_millis(1), now);
            for work in [&first].into_iter().chain(rest.iter().cycle()) {
                intake.add(WorkAhead { slow: *work, has_secp256r1: false }, 64, now);
                if !intake.is_filling(now) {
                    break;
                }
            }
            intake.size
        };
        assert_eq!([size(small, &[small]), size(middling, &[middling]), size(large, &[large])], [12, 4, 4]);
        for other in [SlowWork::No, SlowWork::Unlikely, SlowWork::Yes, middling] {
            assert_eq!(size(large, &[other, large]), 2, "{other:?}");
        }
        assert_eq!([size(SlowWork::Yes, &[small]), size(small, &[SlowWork::Yes])], [1, 3]);
    }

    #[test]
    fn fewer_hellos_of_secp256r1_fit_a_batch() {
        let size = |has_secp256r1| {
            let now = Instant::now();
            let mut intake = Intake::new(Arc::default(), Duration::from_millis(1), now);
            while intake.is_filling(now) {
                intake.add(WorkAhead { slow: SlowWork::No, has_secp256r1 }, 64, now);
            }
            intake.size
        };
        assert_eq!([false, true].map(size), [34, 15]);
    }
}
