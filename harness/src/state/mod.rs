//! What a running server knows beyond the library's own counters. `serve` writes it, and the admin port reads it.

pub(crate) mod backends;

use std::collections::BTreeMap;
use std::sync::OnceLock;

use handclasp::Port;
use parking_lot::Mutex;

use self::backends::Backends;

#[derive(Default)]
pub(crate) struct State {
    pub(crate) backend_failures: Tally,
    pub(crate) backends: Backends,
    /// Only with `--kubernetes`.
    pub(crate) is_cluster_ready: OnceLock<Box<dyn Fn() -> bool + Send + Sync>>,
}

/// Counts of failures, by port and by a name of ours.
#[derive(Default)]
pub(crate) struct Tally(Mutex<BTreeMap<(String, &'static str), u64>>);

impl Tally {
    /// A tenant's count on its front.
    pub(crate) fn add(&self, port: &Port, name: &'static str) {
        *self.0.lock().entry((port.via().unwrap_or(port.name()).to_owned(), name)).or_default() += 1;
    }

    pub(crate) fn read(&self) -> BTreeMap<(String, &'static str), u64> {
        self.0.lock().clone()
    }
}
