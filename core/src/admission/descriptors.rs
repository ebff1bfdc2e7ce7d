//! How many connections the process's limit on descriptors has room for.

use crate::base::diagnostic::Diagnostic;

/// What a configuration needs of the process's descriptors.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Needs {
    /// Whether each connection is to be left a descriptor for its upstream.
    pub(crate) proxies: bool,
    pub(crate) addresses: usize,
}

/// A limit, and what is taken from it before any client comes.
pub(super) struct Descriptors {
    pub(super) limit: usize,
    pub(super) needs: Needs,
    pub(super) for_workers: usize,
}

impl Descriptors {
    pub(super) fn connections(&self) -> usize {
        let reserve = RESERVE.min(self.limit / 2);
        let left = self.limit.saturating_sub((self.needs.addresses + self.for_workers).max(reserve / 4));
        let spare = (reserve - reserve / 4).min(left / 2);
        ((left - spare) / self.needs.for_each_connection()).max(1)
    }

    /// A fault if there is hardly room for clients, unless the `configured` cap wants no more.
    pub(super) fn shortage(&self, configured: Option<usize>) -> Option<Diagnostic> {
        let (Self { limit, needs: Needs { addresses, .. }, .. }, room) = (self, self.connections());
        let fault = |what: &str| {
            format!("the limit of {limit} open files {what}, with {addresses} addresses to listen on")
        };
        if addresses + self.for_workers + AT_THE_START > *limit {
            return Some(Diagnostic::error("few_descriptors", fault("is too low to start"), RAISE_THE_LIMIT));
        }
        (room < FEW.min(configured.unwrap_or(FEW))).then(|| {
            let message = fault(&format!("has room for only {room} clients at a time"));
            Diagnostic::warning("few_descriptors", message, RAISE_THE_LIMIT)
        })
    }
}

impl Needs {
    pub(super) fn for_each_connection(self) -> usize {
        1 + usize::from(self.proxies)
    }
}

pub(crate) const RAISE_THE_LIMIT: &str =
    "raise it with `ulimit -n` or systemd's LimitNOFILE=, or serve many hostnames as `listeners` of one port";
/// For logs, the admin port and the files of a reload. A quarter of it is for the first listeners and workers.
const RESERVE: usize = 128;
/// The standard streams, signals, a watcher and one worker.
const AT_THE_START: usize = 12;
/// What a proxy has under the lowest limit that systems commonly give, which is 256.
const FEW: usize = 64;
