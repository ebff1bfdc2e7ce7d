//! What is logged and remembered of loads, and of their findings.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use handclasp::watch::Reload;
use handclasp::{Diagnostic, Diagnostics, Engine, Severity};
use parking_lot::Mutex;

/// What came of one reload, whatever caused it.
pub(crate) struct Load<'a> {
    pub(crate) cause: &'static str,
    /// The findings that are not the engine's.
    pub(crate) of_source: &'a Diagnostics,
    pub(crate) config_rejected: bool,
    /// Whether some file's content is not in force, if files were looked at.
    pub(crate) is_waiting: Option<bool>,
    pub(crate) duration: Duration,
}

impl<'a> From<&'a Reload> for Load<'a> {
    fn from(reload: &'a Reload) -> Self {
        Self {
            cause: if reload.was_requested() { SIGNAL } else { "files" },
            of_source: reload.own_diagnostics(),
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
    of_source: Arc<Diagnostics>,
}

impl Reloads {
    pub(crate) fn new(diagnostics: Diagnostics) -> Self {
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
            of_source: Arc::default(),
        }))
    }

    /// Takes in the engine's findings of now, after a change that is no reload.
    pub(crate) fn review(&self, engine: &Engine) {
        let mut history = self.0.lock();
        let found = Diagnostics::from_iter(history.of_source.iter().cloned().chain(engine.diagnostics()));
        log_new(&found, &history.diagnostics);
        history.diagnostics = found.into();
    }

    pub(crate) fn note(&self, load: &Load<'_>, engine: &Engine) {
        let (cause, mut history) = (load.cause, self.0.lock());
        history.of_source = load.of_source.clone().into();
        let found = &Diagnostics::from_iter(load.of_source.iter().cloned().chain(engine.diagnostics()));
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

    /// The engine's findings are those of now, since it may have bound an address that a reload could not.
    pub(crate) fn read(&self, engine: &Engine) -> History {
        self.review(engine);
        self.0.lock().clone()
    }
}

pub(crate) fn log_fatal(error: &anyhow::Error) {
    let findings = error.downcast_ref::<Diagnostics>();
    findings.into_iter().for_each(|found| log_new(found, &Diagnostics::default()));
    tracing::error!(error = findings.is_none().then(|| format!("{error:#}")), "cannot serve");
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
