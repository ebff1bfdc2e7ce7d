//! Looks on while the workers run: at the server's CPU time, and for pauses of this whole process.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::plan::{Plan, Progress};

#[derive(Default)]
pub(super) struct Observed {
    /// The longest time for which this process did not run.
    pub(super) pause: Duration,
    /// How long into the run the server last had work, and its CPU time by then. Stragglers would thin that out.
    pub(super) busy_until: Option<(Duration, Duration)>,
}

/// Returns when every sender of `ended` has been dropped.
pub(super) fn observe(plan: &Plan, progress: &Progress, start: Instant, ended: &Receiver<()>) -> Observed {
    let (mut observed, mut succeeded, mut last) = (Observed::default(), 0, start);
    loop {
        let is_over = ended.recv_timeout(TICK) != Err(RecvTimeoutError::Timeout);
        let before = std::mem::replace(&mut last, Instant::now());
        observed.pause = observed.pause.max((last - before).saturating_sub(TICK));
        let has_news = std::mem::replace(&mut succeeded, progress.succeeded.load(Relaxed)) != succeeded;
        if has_news || succeeded == 0 || plan.duration.is_some_and(|duration| before < start + duration) {
            let cpu = plan.server.as_ref().and_then(|server| server.cpu_time().ok());
            observed.busy_until = cpu.map(|cpu| (start.elapsed(), cpu));
        }
        if is_over {
            return observed;
        }
    }
}

const TICK: Duration = Duration::from_millis(50);
