//! The CPU time and memory that this process has used.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::time::{ClockId, clock_gettime};

pub fn cpu_of_process() -> Duration {
    clock(ClockId::ProcessCPUTime)
}

pub fn cpu_of_thread() -> Duration {
    clock(ClockId::ThreadCPUTime)
}

pub fn resident() -> Result<u64> {
    let status = fs::read_to_string("/proc/self/status").context("cannot read this process's memory use")?;
    let kilobytes = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.trim().strip_suffix(" kB"));
    Ok(kilobytes.context("no VmRSS in /proc/self/status")?.parse::<u64>()? << 10)
}

pub fn median(mut samples: Vec<Duration>) -> Duration {
    samples.sort();
    samples[samples.len() / 2]
}

fn clock(id: ClockId) -> Duration {
    clock_gettime(id).try_into().expect("CPU time is not negative")
}
