//! Reads a server's CPU time and memory from Linux's /proc.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

/// A process together with the descendants that it had when it was found, such as nginx's workers.
#[derive(Clone, Debug)]
pub struct Process {
    pids: Vec<u32>,
}

impl Process {
    /// Finds `pid` and its descendants.
    pub fn find(pid: u32) -> Result<Self> {
        ensure!(parent_of(pid).is_some(), "there is no process {pid} in /proc (Linux only, on this machine)");
        let all: Vec<(u32, u32)> = fs::read_dir("/proc")?
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
            .filter_map(|pid| Some((pid, parent_of(pid)?)))
            .collect();
        let mut pids = vec![pid];
        let mut visited = 0;
        while let Some(&parent) = pids.get(visited) {
            let children = all.iter().filter(|(child, of)| *of == parent && *child != pid);
            pids.extend(children.map(|(child, _)| child).filter(|child| **child != std::process::id()));
            visited += 1;
        }
        Ok(Self { pids })
    }

    /// The time that its living threads have spent on a CPU, in user and kernel mode.
    pub fn cpu_time(&self) -> Result<Duration> {
        self.sum("CPU time", |pid| {
            // One that has died and not been reaped still has a thread to show, but no memory.
            fs::read_to_string(format!("/proc/{pid}/statm")).ok().filter(|sizes| !sizes.starts_with("0 "))?;
            let tasks = fs::read_dir(format!("/proc/{pid}/task")).ok()?;
            let times = tasks.filter_map(|task| {
                let schedstat = fs::read_to_string(task.ok()?.path().join("schedstat")).ok()?;
                schedstat.split(' ').next()?.parse::<u64>().ok()
            });
            times.reduce(|total, time| total + time)
        })
        .map(Duration::from_nanos)
    }

    /// Its resident bytes, leaving out mapped files and the kernel's socket buffers.
    pub fn memory(&self) -> Result<u64> {
        self.sum("memory", |pid| {
            let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
            let kibibytes = |key| {
                let value = status.lines().find_map(|line| line.strip_prefix(key))?;
                value.split_whitespace().next()?.parse::<u64>().ok()
            };
            Some((kibibytes("RssAnon:")? + kibibytes("RssShmem:")?) * 1024)
        })
    }

    /// Stops it until what this gives is dropped.
    #[cfg(feature = "unstable-internals")]
    pub(super) fn stop(&self) -> Result<impl Sized> {
        use rustix::process::{Pid, Signal, kill_process};

        struct Stopped(Vec<Pid>);
        impl Drop for Stopped {
            fn drop(&mut self) {
                self.0.iter().for_each(|pid| _ = kill_process(*pid, Signal::CONT));
            }
        }
        let stopped = Stopped(self.pids.iter().filter_map(|pid| Pid::from_raw(pid.cast_signed())).collect());
        stopped
            .0
            .iter()
            .try_for_each(|pid| kill_process(*pid, Signal::STOP))
            .context("cannot stop the server")?;
        Ok(stopped)
    }

    /// The process itself must be readable; a descendant may have ended.
    fn sum(&self, what: &str, read: impl Fn(u32) -> Option<u64>) -> Result<u64> {
        let root = self.pids[0];
        let own =
            read(root).with_context(|| format!("cannot read the {what} of process {root}; has it ended?"))?;
        Ok(own + self.pids[1..].iter().filter_map(|pid| read(*pid)).sum::<u64>())
    }
}

fn parent_of(pid: u32) -> Option<u32> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The command name, in brackets, may itself hold spaces and brackets.
    String::from_utf8_lossy(&stat).rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok()
}
