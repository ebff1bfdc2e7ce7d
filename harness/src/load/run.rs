//! Running a plan: the crowd, the workers and the observer, and then the report.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result};

use super::crowd::Crowd;
use super::observer::{Observed, observe};
use super::plan::{Plan, Progress};
use super::process::Process;
use super::report::{Report, ServerUsage, Tally};
use super::worker::Worker;

impl Plan {
    /// Runs to the end. Failed connections are in the report; an error means that the run itself broke.
    pub fn run(&self) -> Result<Report> {
        self.run_watched(&Progress::default())
    }

    /// Runs while another thread watches `progress`, and perhaps stops it.
    pub fn run_watched(&self, progress: &Progress) -> Result<Report> {
        self.check()?;
        let server = self.server.as_ref();
        let memory_before = server.map(Process::memory).transpose()?;
        let crowd = (self.crowd.size() > 0).then(|| Crowd::gather(self, &progress.stop)).transpose()?;
        let memory_with_crowd = server.map(Process::memory).transpose()?;

        let cpu_before = server.map(Process::cpu_time).transpose()?;
        let start = *progress.start.get_or_init(Instant::now);
        let (tally, observed) = self.drive(start, progress)?;
        // A server that died under the load leaves no figures, but the rest of the report stands.
        let cpu_after = server.and_then(|server| server.cpu_time().ok());

        let crowd = crowd.map(Crowd::disperse).transpose()?;
        let mut report = Report::new(self, &tally, progress.stop.load(Relaxed));
        report.server = cpu_before.zip(cpu_after).and_then(|(before, after)| {
            let cpu = after.checked_sub(before)?.as_secs_f64();
            let (busy_for, cpu_by_then) = observed.busy_until?;
            let growth =
                memory_with_crowd.zip(memory_before).map(|(with, before)| with.saturating_sub(before));
            let held = crowd.as_ref().map_or(0, |crowd| crowd.at_start);
            Some(ServerUsage {
                cpu_seconds: cpu,
                cores: cpu_by_then.saturating_sub(before).div_duration_f64(busy_for),
                cpu_us_per_handshake: (report.succeeded > 0).then(|| cpu * 1e6 / report.succeeded as f64),
                bytes_per_held_connection: growth.and_then(|growth| growth.checked_div(held)),
            })
        });
        if server.is_some() && report.server.is_none() {
            report.notes.push(
                "the server has no figures: it, or one of its threads or children, ended during the run"
                    .into(),
            );
        }
        report.crowd = crowd;
        Ok(report)
    }

    fn drive(&self, start: Instant, progress: &Progress) -> Result<(Tally, Observed)> {
        let (started, (running, ended)) = (AtomicU64::new(0), mpsc::channel());
        thread::scope(|scope| {
            let mut workers = Vec::new();
            for index in 0..self.workers() {
                let worker = Worker::new(self, index, start, &started, progress)?;
                let running = running.clone();
                workers.push(thread::Builder::new().spawn_scoped(scope, move || (worker.run(), running).0)?);
            }
            drop(running);
            let observed = observe(self, progress, start, &ended);
            let tally = workers.into_iter().try_fold(Tally::new(), |total, worker| {
                let tally = worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                anyhow::Ok(total.merge(tally.context("cannot poll the sockets")?))
            })?;
            Ok((Tally { pause: observed.pause, ..tally }, observed))
        })
    }
}
