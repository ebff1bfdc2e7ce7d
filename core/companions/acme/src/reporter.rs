//! Reporting each job's outcome: what it brought and its finding for the engine, and the counts for metrics.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use handclasp::supply::Supplier;
use handclasp::{Diagnostic, HostPattern, Hostname};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::schedule::SECOND;

/// One thing that is kept fresh.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Job {
    Certificate(Vec<HostPattern>),
    OnDemand(Hostname),
    Crl(String),
    /// By the leaf's fingerprint.
    Staple(String),
    /// Watching what other replicas order. It makes no attempts, and is not counted.
    Leases,
}

impl Job {
    fn kind(&self) -> usize {
        match self {
            Self::Certificate(_) | Self::OnDemand(_) => 0,
            Self::Crl(_) => 1,
            Self::Staple(_) => 2,
            Self::Leases => 3,
        }
    }
}

/// A [`Fetcher`](crate::Fetcher)'s counters as they are now. Clones follow the same one.
#[derive(Clone, Debug, Default)]
pub struct Stats(Arc<Mutex<Tally>>);

#[derive(Debug, Default)]
struct Tally {
    /// By kind, successes and failures.
    attempts: [[u64; 2]; 3],
    faults: BTreeMap<Job, Diagnostic>,
}

impl Tally {
    fn set(&mut self, job: &Job, fault: Option<&Diagnostic>) {
        match fault {
            Some(fault) => self.faults.insert(job.clone(), fault.clone()),
            None => self.faults.remove(job),
        };
    }
}

/// The counters of one kind of fetch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Count {
    /// `acme`, `crl` or `ocsp`.
    pub kind: &'static str,
    /// Orders and fetches that succeeded.
    pub succeeded: u64,
    /// Those that failed, or whose answer was refused.
    pub failed: u64,
    /// How many certificates or URLs failed at their last attempt.
    pub failing: u64,
}

impl Stats {
    /// One for each kind.
    pub fn counts(&self) -> Vec<Count> {
        let tally = self.0.lock();
        let count = |(index, kind)| {
            let [succeeded, failed] = tally.attempts[index];
            let failing = tally.faults.keys().filter(|job| job.kind() == index).count() as u64;
            Count { kind, succeeded, failed, failing }
        };
        ["acme", "crl", "ocsp"].into_iter().enumerate().map(count).collect()
    }
}

/// What every job reports to.
pub(crate) struct Reporter {
    /// What it is given waits until it is [published](Self::published).
    pub(crate) supplier: Supplier,
    stats: Stats,
    on_update: Mutex<Box<dyn FnMut() + Send>>,
    wanted: Notify,
    done: watch::Sender<()>,
}

impl Reporter {
    pub(crate) fn new(supplier: Supplier, stats: Stats, on_update: Box<dyn FnMut() + Send>) -> Self {
        let (wanted, done) = Default::default();
        Self { supplier: supplier.batching(), stats, on_update: on_update.into(), wanted, done }
    }

    /// Never ends. Each load costs as much as all the jobs together, so one serves all that have come meanwhile.
    pub(crate) async fn keep_publishing(self: Arc<Self>) {
        loop {
            self.wanted.notified().await;
            let start = Instant::now();
            let shortest = if self.publish() { SHORTEST_REST } else { Duration::ZERO };
            tokio::time::sleep((4 * start.elapsed()).clamp(shortest, SECOND)).await;
        }
    }

    /// Waits until all that has been supplied and reported is in force.
    pub(crate) async fn published(&self) {
        let mut done = self.done.subscribe();
        self.wanted.notify_one();
        let _ = done.changed().await;
    }

    pub(crate) fn publish_soon(&self) {
        self.wanted.notify_one();
    }

    /// Says whether that took a load.
    pub(crate) fn publish(&self) -> bool {
        // Reporting may wait for a reload, and a scrape must not.
        let findings = self.stats.0.lock().faults.values().cloned().collect();
        // It runs the embedder's callbacks. Every job waits for it, so a panic here would end all fetching.
        let has_loaded = catch_unwind(AssertUnwindSafe(|| {
            self.supplier.report(findings);
            let has_loaded = self.supplier.publish();
            self.on_update.lock()();
            has_loaded
        }));
        self.done.send_replace(());
        has_loaded.unwrap_or(true)
    }

    /// Counts an attempt, and has its fault stand until the next.
    pub(crate) fn attempted(&self, job: &Job, fault: Option<&Diagnostic>) {
        // In one change, so that no scrape sees a failure counted and nothing failing.
        self.change(|tally| {
            tally.attempts[job.kind()][usize::from(fault.is_some())] += 1;
            tally.set(job, fault);
        });
    }

    pub(crate) fn set(&self, job: &Job, fault: Option<&Diagnostic>) {
        if self.stats.0.lock().faults.get(job) != fault {
            self.change(|tally| tally.set(job, fault));
        }
    }

    pub(crate) fn retain(&self, is_kept: impl Fn(&Job) -> bool) {
        self.change(|tally| tally.faults.retain(|job, _| is_kept(job)));
    }

    fn change(&self, edit: impl FnOnce(&mut Tally)) {
        edit(&mut self.stats.0.lock());
        self.wanted.notify_one();
    }
}

const SHORTEST_REST: Duration = Duration::from_millis(100);
