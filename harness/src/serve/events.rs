//! What is logged and remembered of handshakes, backends and reloads.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use handclasp::server::{Binding, Server};
use handclasp::watch::Reload;
use handclasp::{Arrival, Backend, Diagnostic, Diagnostics, Event, FailureKind, Rejection, Severity};
use parking_lot::Mutex;

use super::access_log::AccessLog;
use super::backends::Backends;
use crate::logging::rationed;

/// What the admin port reports beyond the library's own counters.
pub(crate) struct Record {
    pub(crate) rejections: Tally,
    pub(crate) backend_failures: Tally,
    pub(crate) backends: Backends,
    pub(crate) reloads: Reloads,
    pub(super) access_log: Option<AccessLog>,
    /// Only with `--kubernetes`.
    pub(super) cluster: OnceLock<Box<dyn Fn() -> Standing + Send + Sync>>,
}

/// How the Kubernetes controller is doing.
pub(crate) struct Standing {
    pub(crate) ready: bool,
    pub(crate) connected: bool,
    pub(crate) leader: bool,
}

impl Record {
    pub(super) fn new(diagnostics: Diagnostics, access_log: Option<AccessLog>) -> Self {
        Self {
            access_log,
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

    pub(crate) fn cluster(&self) -> Option<Standing> {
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

pub(super) fn log_fatal(error: &anyhow::Error) {
    let findings = error.downcast_ref::<Diagnostics>();
    findings.into_iter().for_each(|found| log_new(found, &Diagnostics::default()));
    tracing::error!(error = findings.is_none().then(|| format!("{error:#}")), "cannot serve");
}

pub(super) fn log_lapsed(rejection: &Rejection) {
    rationed!(
        INFO,
        "lapsed",
        reason = rejection.reason().name(),
        subject = rejection.subject(),
        serial = rejection.serial(),
        "closed a connection whose certificate is no longer valid"
    );
}

fn log_handshake(event: Event<'_>) {
    match event {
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

/// What came of one reload, whatever caused it.
pub(super) struct Load<'a> {
    pub(super) cause: &'static str,
    pub(super) diagnostics: &'a Diagnostics,
    pub(super) config_rejected: bool,
    /// Whether some file's content is not in force, if files were looked at.
    pub(super) is_waiting: Option<bool>,
    pub(super) duration: Duration,
}

impl<'a> From<&'a Reload> for Load<'a> {
    fn from(reload: &'a Reload) -> Self {
        Self {
            cause: if reload.was_requested() { SIGNAL } else { "files" },
            diagnostics: reload.diagnostics(),
            config_rejected: reload.config_rejected(),
            is_waiting: Some(!reload.waiting().is_empty()),
            duration: reload.duration(),
        }
    }
}

/// The record of loads, which the watcher writes and the admin port reads.
pub(crate) struct Reloads(Mutex<History>);

#[derive(Clone)]
pub(crate) struct History {
    /// Reloads that left no error standing.
    pub(crate) clean: u64,
    /// Reloads that were applied, with some file at fault.
    pub(crate) faulty: u64,
    /// Reloads that found the configuration itself broken.
    pub(crate) rejected: u64,
    pub(crate) config_rejected: bool,
    /// Since when some file's content on disk has not been in force.
    pub(crate) waiting_since: Option<Instant>,
    pub(crate) last: SystemTime,
    pub(crate) last_took: Option<Duration>,
    pub(crate) diagnostics: Arc<Diagnostics>,
}

impl Reloads {
    fn new(diagnostics: Diagnostics) -> Self {
        log_new(&diagnostics, &Diagnostics::default());
        Self(Mutex::new(History {
            clean: 0,
            faulty: 0,
            rejected: 0,
            config_rejected: false,
            waiting_since: None,
            last: SystemTime::now(),
            last_took: None,
            diagnostics: diagnostics.into(),
        }))
    }

    pub(super) fn note(&self, load: &Load<'_>) {
        let (found, cause, mut history) = (load.diagnostics, load.cause, self.0.lock());
        let before = std::mem::replace(&mut history.diagnostics, found.clone().into());
        let known = if cause == SIGNAL { Arc::default() } else { before };
        log_new(found, &known);
        history.config_rejected = load.config_rejected;
        if let Some(is_waiting) = load.is_waiting {
            history.waiting_since = history.waiting_since.or(Some(Instant::now())).filter(|_| is_waiting);
        }
        (history.last, history.last_took) = (SystemTime::now(), Some(load.duration));

        let errors = found.iter().filter(|each| each.severity() == Severity::Error).count();
        if load.config_rejected {
            history.rejected += 1;
            tracing::error!(cause, errors, "the configuration is broken; the last good one stays in force");
        } else if errors > 0 {
            history.faulty += 1;
            tracing::warn!(cause, errors, "reloaded, with errors");
        } else {
            history.clean += 1;
            tracing::info!(cause, "reloaded");
        }
    }

    /// An address that a reload could not bind is no finding once `server` has bound it after all.
    pub(crate) fn read(&self, server: &Server) -> History {
        let (mut history, bindings) = (self.0.lock().clone(), server.bindings());
        let is_mended = |finding: &Diagnostic| {
            let own =
                || bindings.iter().map(Binding::port).filter(|port| Some(port.name()) == finding.port());
            finding.code() == "cannot_bind"
                && own().next().is_some_and(|port| own().count() >= port.addresses().len())
        };
        if history.diagnostics.iter().any(is_mended) {
            history.diagnostics =
                Arc::new(history.diagnostics.iter().filter(|each| !is_mended(each)).cloned().collect());
        }
        history
    }
}

/// Logs the findings that did not already stand, the worst first.
fn log_new(found: &Diagnostics, known: &Diagnostics) {
    let known = HashSet::<String>::from_iter(known.iter().map(Diagnostic::to_string));
    let mut new = Vec::from_iter(found.iter().filter(|each| !known.contains(&each.to_string())));
    new.sort_by_key(|each| std::cmp::Reverse(each.severity()));
    for finding in new.iter().take(LOGGED_DIAGNOSTICS) {
        macro_rules! log {
            ($level:ident) => {
                tracing::$level!(
                    code = finding.code(),
                    file = finding.origin().file().map(|path| display(path.display())),
                    line = finding.origin().line(),
                    port = finding.port(),
                    remedy = Some(finding.remedy()).filter(|remedy| !remedy.is_empty()),
                    "{}",
                    finding.message()
                )
            };
        }
        match finding.severity() {
            Severity::Error => log!(error),
            Severity::Warning => log!(warn),
            _ => log!(info),
        }
    }
    if new.len() > LOGGED_DIAGNOSTICS {
        let more = new.len() - LOGGED_DIAGNOSTICS;
        tracing::warn!(more, "there are more findings; `handclasp check` lists them all");
    }
}

const SIGNAL: &str = "signal";
/// A folder of 100,000 certificates can have as many warnings.
const LOGGED_DIAGNOSTICS: usize = 100;
