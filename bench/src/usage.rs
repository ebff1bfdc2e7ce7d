//! CPU time so far.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

pub(crate) fn of_process() -> Duration {
    clock(ClockId::ProcessCPUTime)
}

pub(crate) fn of_thread() -> Duration {
    clock(ClockId::ThreadCPUTime)
}

fn clock(id: ClockId) -> Duration {
    clock_gettime(id).try_into().expect("CPU time is not negative")
}
