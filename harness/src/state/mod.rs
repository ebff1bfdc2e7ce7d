//! What a running server knows beyond the library's own counters. `serve` writes it, and the admin port reads it.

pub(crate) mod backends;

use std::collections::BTreeMap;
use std::sync::OnceLock;

use parking_lot::Mutex;

use self::backends::Backends;

#[derive(Default)]
pub(crate) struct State {
    pub(crate) backend_failures: Tally,
    pub(crate) backends: Backends,
    pub(crate) fetches: OnceLock<handclasp_acme::Stats>,
    /// Only with `--kubernetes`.
    pub(crate) cluster: OnceLock<Box<dyn Fn() -> ClusterHealth + Send + Sync>>,
}

impl State {
    pub(crate) fn cluster_health(&self) -> Option<ClusterHealth> {
        self.cluster.get().map(|read| read())
    }
}

/// How the Kubernetes controller is doing.
pub(crate) struct ClusterHealth {
    pub(crate) ready: bool,
    pub(crate) connected: bool,
    pub(crate) leader: bool,
}

/// Counts of failures, by port and by a name of ours.
#[derive(Default)]
pub(crate) struct Tally(Mutex<BTreeMap<(String, &'static str), u64>>);

impl Tally {
    pub(crate) fn add(&self, port: &str, name: &'static str) {
        *self.0.lock().entry((port.to_owned(), name)).or_default() += 1;
    }

    pub(crate) fn read(&self) -> BTreeMap<(String, &'static str), u64> {
        self.0.lock().clone()
    }
}
