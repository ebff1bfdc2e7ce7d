//! Which steps of key work are done together. A batch is whoever is waiting: none is held back for it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::admission::Admission;
use crate::base::time::Moment;
use crate::handshake::{KeyStep, SlowWork};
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
    /// Gives what that adds to its time.
    fn seat_rsa(&mut self, bits: u16, at_once: usize) -> Duration {
        if self.rsa_room.0 == bits && self.rsa_room.1 > 0 {
            self.rsa_room.1 -= 1;
            return USUAL_REST;
        }
        self.rsa_room = (bits, at_once - 1);
        USUAL_REST + RSA_1024_VECTOR * u32::from(bits / 1024).pow(3)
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
        let most = admission.limits().key_work_batch;
        let intake = self.intake.get_or_insert_with(|| Intake {
            admission: admission.clone(),
            size: 0,
            most,
            began: now.instant(),
            time,
            to_come: Duration::ZERO,
            rsa_room: (0, 0),
        });
        (intake.size, intake.most) = (intake.size + 1, intake.most.min(most));
        let rest = match step.start(&mut self.steps, tag, now) {
            SlowWork::No => USUAL_REST,
            SlowWork::Verification => VERIFICATION,
            SlowWork::Rsa { bits, at_once } => intake.seat_rsa(bits, at_once),
            // A client can have its ticket opened and then not resume.
            SlowWork::Unlikely => intake.time / 4,
            SlowWork::Yes => intake.time,
        };
        intake.to_come += rest;
    }

    /// When its first step began, if it has any.
    pub(crate) fn began(&self) -> Option<Instant> {
        Some(self.intake.as_ref()?.began)
    }

    /// Whether it has steps, and could take another.
    pub(crate) fn is_filling(&self, now: Instant) -> bool {
        self.intake.as_ref().is_some_and(|intake| {
            let has_time = now + intake.to_come < intake.began + intake.time;
            intake.size < intake.most && (has_time || intake.rsa_room.1 > 0)
        })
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
