//! What is logged of loads, and of their findings.

use std::collections::HashSet;

use handclasp::{Diagnostic, Diagnostics, Engine, Severity};
use parking_lot::Mutex;

pub(super) struct ReloadLog {
    engine: Engine,
    /// The findings that stood when it last looked.
    known: Mutex<Diagnostics>,
}

impl ReloadLog {
    pub(super) fn new(engine: &Engine) -> Self {
        let log = Self { engine: engine.clone(), known: Mutex::default() };
        log.review();
        log
    }

    /// Logs the new findings, after a change that is no reload.
    pub(super) fn review(&self) {
        let mut known = self.known.lock();
        let found = self.engine.loads().diagnostics;
        log_new(&found, &known);
        *known = found;
    }

    /// After a signal, every finding is logged again.
    pub(super) fn reloaded(&self, cause: &'static str) {
        let mut known = self.known.lock();
        let (loads, none) = (self.engine.loads(), Diagnostics::default());
        log_new(&loads.diagnostics, if cause == SIGNAL { &none } else { &known });
        *known = loads.diagnostics;

        let errors = known.iter().filter(|each| each.severity() == Severity::Error).count();
        if loads.config_rejected {
            tracing::error!(cause, errors, "the configuration is broken; the last good one stays in force");
        } else if errors > 0 {
            tracing::warn!(cause, errors, "reloaded, with errors");
        } else {
            tracing::info!(cause, "reloaded");
        }
    }
}

pub(super) fn log_fatal(error: &anyhow::Error) {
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

pub(super) const SIGNAL: &str = "signal";
/// A folder of 100,000 certificates can have as many warnings.
const LOGGED_DIAGNOSTICS: usize = 100;
