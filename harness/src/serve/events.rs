//! What is logged and remembered of handshakes and backends.

use std::collections::BTreeMap;
use std::io;
use std::sync::OnceLock;

use handclasp::{Arrival, Backend, Diagnostics, Event, FailureKind, Rejection};
use parking_lot::Mutex;

use super::access_log::AccessLog;
use super::backends::Backends;
use super::reloads::Reloads;
use crate::logging::rationed;

/// What the admin port reports beyond the library's own counters.
pub(crate) struct Record {
    pub(crate) rejections: Tally,
    pub(crate) backend_failures: Tally,
    pub(crate) backends: Backends,
    pub(crate) reloads: Reloads,
    pub(super) access_log: Option<AccessLog>,
    pub(crate) fetches: OnceLock<handclasp_acme::Stats>,
    /// Only with `--kubernetes`.
    pub(super) cluster: OnceLock<Box<dyn Fn() -> ClusterHealth + Send + Sync>>,
}

/// How the Kubernetes controller is doing.
pub(crate) struct ClusterHealth {
    pub(crate) ready: bool,
    pub(crate) connected: bool,
    pub(crate) leader: bool,
}

impl Record {
    pub(super) fn new(diagnostics: Diagnostics, access_log: Option<AccessLog>) -> Self {
        Self {
            access_log,
            fetches: OnceLock::new(),
            cluster: OnceLock::new(),
            backends: Backends::default(),
            rejections: Tally::default(),
            backend_failures: Tally::default(),
            reloads: Reloads::new(diagnostics),
        }
    }

    pub(super) fn handshake(&self, event: Event<'_>) {
        if let Event::Failed(failure) = event {
            failure
                .rejection()
                .inspect(|why| self.rejections.add(failure.port().name(), why.reason().name()));
            self.access_log.iter().for_each(|log| log.refused(failure));
        }
        log_handshake(event);
    }

    pub(crate) fn cluster(&self) -> Option<ClusterHealth> {
        self.cluster.get().map(|read| read())
    }

    /// None without an access log.
    pub(crate) fn access_lines_lost(&self) -> Option<u64> {
        self.access_log.as_ref().map(|_| AccessLog::lost())
    }

    pub(super) fn backend_failed(
        &self,
        arrival: &Arrival,
        backend: &Backend,
        kind: &'static str,
        error: &io::Error,
    ) {
        self.backend_failures.add(arrival.port().name(), kind);
        rationed!(
            WARN,
            kind,
            port = arrival.port().name(),
            peer = arrival.peer().map(display),
            listener = arrival.listener().name(),
            backend = %backend.address(),
            kind,
            %error,
            "backend failed"
        );
    }
}

/// Counts of failures, by port and by a name of ours.
#[derive(Default)]
pub(crate) struct Tally(Mutex<BTreeMap<(String, &'static str), u64>>);

impl Tally {
    pub(super) fn add(&self, port: &str, name: &'static str) {
        *self.0.lock().entry((port.to_owned(), name)).or_default() += 1;
    }

    pub(crate) fn read(&self) -> BTreeMap<(String, &'static str), u64> {
        self.0.lock().clone()
    }
}

pub(super) fn log_lapsed(rejection: &Rejection) {
    rationed!(
        INFO,
        "lapsed",
        reason = rejection.reason().name(),
        subject = rejection.subject(),
        serial = rejection.serial(),
        "closed a connection whose client the port no longer admits"
    );
}

fn log_handshake(event: Event<'_>) {
    match event {
        Event::Failed(failure) if failure.kind() == FailureKind::AcmeChallenge => rationed!(
            INFO,
            failure.kind().name(),
            port = failure.port().name(),
            peer = failure.peer().map(display),
            sni = failure.sni().map(display),
            "answered an ACME challenge"
        ),
        Event::Failed(failure) if failure.kind() != FailureKind::EmptyProbe => rationed!(
            INFO,
            failure.kind().name(),
            port = failure.port().name(),
            peer = failure.peer().map(display),
            sni = failure.sni().map(display),
            kind = failure.kind().name(),
            reason = failure.rejection().map(|rejection| rejection.reason().name()),
            subject = failure.rejection().and_then(Rejection::subject),
            serial = failure.rejection().and_then(Rejection::serial),
            error = %failure,
            "handshake failed"
        ),
        Event::Established(session) => tracing::debug!(
            port = session.port().name(),
            peer = session.peer().map(display),
            sni = session.sni().map(display),
            listener = session.listener().name(),
            version = session.version().name(),
            group = session.group().map(|group| group.name()),
            resumed = session.resumed(),
            client = session.client().status(),
            subject = session.client().verified().map(|identity| identity.subject()),
            "established"
        ),
        Event::PassedThrough(arrival) => tracing::debug!(
            port = arrival.port().name(),
            peer = arrival.peer().map(display),
            sni = arrival.sni().map(display),
            listener = arrival.listener().name(),
            "passed through"
        ),
        _ => {}
    }
}
