//! What to run, and running it.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::client::Client;
use super::crowd::{Crowd, CrowdPlan};
use super::observer::{Observed, observe};
use super::process::Process;
use super::report::{Report, ServerUsage, Tally};
use super::system::raise_descriptor_limit;
use super::worker::Worker;
use crate::Usage;

/// One run against one server. It stops starting connections at `duration` or `count`, whichever comes
/// first, and then waits for those under way.
#[derive(Clone, Debug)]
pub struct Plan {
    pub address: SocketAddr,
    pub client: Arc<Client>,
    pub pace: Pace,
    pub duration: Option<Duration>,
    pub count: Option<u64>,
    pub threads: usize,
    /// `None` closes after the handshake.
    pub request: Option<Request>,
    /// How long a client waits for its whole exchange, from its intended start, before it gives up.
    pub timeout: Duration,
    /// Connections opened before the run and held through it.
    pub crowd: CrowdPlan,
    /// The server's process, to measure its CPU and memory.
    pub server: Option<Process>,
}

impl Plan {
    /// Ten seconds of bare handshakes, 32 at a time, on one thread.
    pub fn new(address: SocketAddr, client: Arc<Client>) -> Self {
        Self {
            address,
            client,
            pace: Pace::Closed { concurrency: 32 },
            duration: Some(Duration::from_secs(10)),
            count: None,
            threads: 1,
            request: None,
            timeout: Duration::from_secs(5),
            crowd: CrowdPlan::default(),
            server: None,
        }
    }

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

    pub(super) fn check(&self) -> Result<()> {
        self.check_ranges().map_err(Usage::new)?;
        let needed =
            self.crowd.size().saturating_add(self.pace.limit()).saturating_add(2 * self.workers() + 16);
        let allowed = raise_descriptor_limit();
        ensure!(
            needed as u64 <= allowed,
            "this run needs {needed} file descriptors and {allowed} are allowed; \
             raise `ulimit -n`, or ask for fewer connections at once"
        );
        Ok(())
    }

    fn check_ranges(&self) -> Result<()> {
        ensure!(self.duration.is_some() || self.count.is_some(), "a run needs a duration or a count");
        ensure!(self.threads > 0 && self.pace.limit() > 0, "threads and concurrency must be at least 1");
        for span in [self.timeout, self.crowd.drip_interval].into_iter().chain(self.duration) {
            ensure!(!span.is_zero() && span <= YEAR, "a length of time must be above zero and within a year");
        }
        if let Pace::Open { rate, .. } = self.pace {
            ensure!((0.001..=1e7).contains(&rate), "the rate must be from 0.001 to 10000000 a second");
        }
        if let Some(Request::Get(path)) = &self.request {
            ensure!(
                path.starts_with('/') && path.bytes().all(|byte| byte.is_ascii_graphic()),
                "the path {path:?} must start with / and have spaces and other characters percent-encoded"
            );
        }
        Ok(())
    }

    pub(super) fn workers(&self) -> usize {
        self.threads.min(self.pace.limit())
    }
}

/// When connections start.
#[derive(Clone, Copy, Debug)]
pub enum Pace {
    /// A new connection starts when one ends.
    Closed { concurrency: usize },
    /// `rate` start each second, however slow the server is. Latency counts from the intended start.
    Open { rate: f64, max_in_flight: usize },
}

impl Pace {
    pub(super) fn limit(self) -> usize {
        match self {
            Self::Closed { concurrency: limit } | Self::Open { max_in_flight: limit, .. } => limit,
        }
    }
}

/// What a connection sends after its handshake.
#[derive(Clone, Debug)]
pub enum Request {
    /// An HTTP/1.1 GET of this path. The reply ends when the server closes, and its status must be below 400.
    Get(String),
    /// These bytes. The reply ends after `reply_bytes`, or else when the server closes.
    Raw { bytes: Arc<[u8]>, reply_bytes: Option<u64> },
}

/// The live state of one run.
#[derive(Debug, Default)]
pub struct Progress {
    /// Set once the crowd has gathered and the measured part begins.
    pub start: std::sync::OnceLock<Instant>,
    pub succeeded: AtomicU64,
    pub failed: AtomicU64,
    /// Set this to end the run early. Connections under way are dropped and not counted.
    pub stop: Arc<AtomicBool>,
}

const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
