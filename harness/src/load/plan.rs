//! What to run.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::client::Client;
use super::process::Process;
use crate::Usage;
use crate::descriptors::raise_descriptor_limit;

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

/// How many connections of each kind to hold.
#[derive(Clone, Copy, Debug)]
pub struct CrowdPlan {
    /// These finish a handshake and then send nothing.
    pub idle: usize,
    /// These connect and never send a byte.
    pub silent: usize,
    /// These send a real hello, one byte each `drip_interval`.
    pub dripping: usize,
    pub drip_interval: Duration,
    /// Whether one that fails, or that the server drops, comes back a second later.
    pub reopen: bool,
}

impl CrowdPlan {
    pub(super) fn size(&self) -> usize {
        self.idle.saturating_add(self.silent).saturating_add(self.dripping)
    }
}

impl Default for CrowdPlan {
    fn default() -> Self {
        Self { idle: 0, silent: 0, dripping: 0, drip_interval: Duration::from_secs(1), reopen: false }
    }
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
