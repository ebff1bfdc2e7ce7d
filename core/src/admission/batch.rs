//! Which steps of key work are done together. A batch is whoever is waiting: none is held back for it.

use std::time::{Duration, Instant};

use crate::base::time::Moment;
use crate::config::Limits;
use crate::handshake::{KeyStep, Port, SlowWork};
use crate::tls;

/// Steps that have begun, each with a tag by which its driver finds the handshake again.
///
/// It cannot stop half-way, so it takes only as many as are expected to fit the time that it is given.
#[derive(Debug)]
pub(crate) struct Batch<T> {
    steps: tls::Batch<T>,
    intake: Option<Intake>,
}

#[derive(Debug)]
struct Intake {
    /// That of its first step, whose engine counts it.
    port: Option<Port>,
    size: usize,
    most: usize,
    began: Instant,
    time: Duration,
    /// What its steps are expected to take after their start.
    to_come: Duration,
}

impl<T> Batch<T> {
    /// Adds a step of an engine that lets `most` go together. The first step says how much `time` the batch has.
    pub(crate) fn add(&mut self, tag: T, step: &KeyStep, most: usize, time: Duration, now: Moment) {
        let intake = self.intake.get_or_insert_with(|| Intake {
            port: step.port(),
            size: 0,
            most,
            began: now.instant(),
            time,
            to_come: Duration::ZERO,
        });
        (intake.size, intake.most) = (intake.size + 1, intake.most.min(most));
        intake.to_come += match step.start(&mut self.steps, tag, now) {
            SlowWork::No => USUAL_REST,
            // A client can have its ticket opened and then not resume.
            SlowWork::Unlikely => intake.time / 4,
            SlowWork::Yes => intake.time,
        };
    }

    /// Whether it has steps, and could take another.
    pub(crate) fn is_filling(&self, now: Instant) -> bool {
        self.intake.as_ref().is_some_and(|intake| {
            intake.size < intake.most && now + intake.to_come < intake.began + intake.time
        })
    }

    /// Ends its intake, and says how many steps it took. Then call [`Batch::finish_one`] until that gives none.
    pub(crate) fn close(&mut self) -> usize {
        let Some(Intake { port, size, .. }) = self.intake.take() else { return 0 };
        port.inspect(|port| port.admission().batches.count(size));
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

/// Whether a hello should go in a batch, if so many may be waiting, itself among them.
pub(crate) fn is_worth_batching(hellos: usize, limits: &Limits) -> bool {
    gains(hellos.min(limits.key_work_batch))
}

/// A server that never has two waiting never makes the kernel's tables.
pub(super) fn gains(size: usize) -> bool {
    size > 1 && tls::smallest_batch().is_some_and(|smallest| size >= smallest)
}

/// X25519 and a P-256 signature in lanes, and the rest of the flight, on a CPU of middling speed.
const USUAL_REST: Duration = Duration::from_micros(30);
