//! Keeps the servers on one core and the client on another.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Result, bail, ensure};
use signal_hook::consts::{SIGINT, SIGTERM};

#[derive(Debug)]
pub struct Machine {
    server_core: usize,
    client_core: usize,
    interrupted: Arc<AtomicBool>,
}

impl Machine {
    pub fn new() -> Result<Self> {
        // The first and last are the least likely to be two threads of one core, or both busy with interrupts.
        let [client_core, .., server_core] = affinity::allowed()?[..] else {
            bail!("this needs two cores, one for the servers and one for the client");
        };
        Ok(Self { server_core, client_core, interrupted: Arc::default() })
    }

    /// Pins this thread and those that it starts. From now on a signal lets the servers be stopped first.
    pub fn take_over(&mut self) -> Result<()> {
        handclasp_cli::load::raise_descriptor_limit();
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, self.interrupted.clone())?;
        }
        affinity::pin(self.client_core)
    }

    /// A process started within `work` inherits the server's core.
    pub fn on_server_core<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        affinity::pin(self.server_core)?;
        let outcome = work();
        affinity::pin(self.client_core)?;
        Ok(outcome)
    }

    pub fn check_interrupt(&self) -> Result<()> {
        ensure!(!self.interrupted.load(Relaxed), "interrupted");
        Ok(())
    }

    pub fn description(&self) -> String {
        let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let model =
            cpuinfo.lines().find_map(|line| Some(line.strip_prefix("model name")?.split_once(':')?.1));
        let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
        format!(
            "{}{}, Linux {}; servers on core {}, client on core {}",
            if cfg!(debug_assertions) { "DEBUG BUILD, not fit for comparison. " } else { "" },
            model.unwrap_or(std::env::consts::ARCH).trim(),
            kernel.split(['-', '\n']).next().unwrap_or_default(),
            self.server_core,
            self.client_core
        )
    }
}

#[cfg(target_os = "linux")]
mod affinity {
    use anyhow::Result;
    use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

    pub(super) fn allowed() -> Result<Vec<usize>> {
        let set = sched_getaffinity(None)?;
        Ok((0..CpuSet::MAX_CPU).filter(|core| set.is_set(*core)).collect())
    }

    pub(super) fn pin(core: usize) -> Result<()> {
        let mut set = CpuSet::new();
        set.set(core);
        Ok(sched_setaffinity(None, &set)?)
    }
}

#[cfg(not(target_os = "linux"))]
mod affinity {
    use anyhow::{Result, bail};

    pub(super) fn allowed() -> Result<Vec<usize>> {
        bail!("this reads CPU time from /proc, so it needs Linux")
    }

    pub(super) fn pin(_: usize) -> Result<()> {
        allowed().map(drop)
    }
}
