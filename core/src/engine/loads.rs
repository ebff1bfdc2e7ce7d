//! The record of an engine's reloads, whoever asked for them.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use crate::base::diagnostic::Diagnostics;

/// A reading of an [`Engine`](crate::Engine)'s reloads: those that you asked for, and those that a watcher reported.
///
/// The first load is no reload. Nor is the one that puts a fetched certificate or CRL in force.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Loads {
    /// Reloads that left no error standing.
    pub clean: u64,
    /// Reloads that were applied, with some file at fault.
    pub faulty: u64,
    /// Reloads after which the newest configuration was not the one in force.
    pub rejected: u64,
    /// Whether that is so now.
    pub config_rejected: bool,
    /// Since when a watcher has seen a change to the configuration or to client trust that is not in force.
    pub waiting_since: Option<Instant>,
    /// When the last reload ended, or else the first load began.
    pub last: SystemTime,
    /// How long the last reload took.
    pub last_duration: Option<Duration>,
    /// Every finding that stands: why the configuration was rejected, if it was, then the engine's.
    pub diagnostics: Diagnostics,
}

/// What a reload did with a configuration.
pub(crate) struct Offer {
    pub(crate) is_rejected: bool,
    /// The findings about it that are not the engine's.
    pub(crate) findings: Diagnostics,
}

impl Offer {
    pub(super) fn accepted() -> Self {
        Self { is_rejected: false, findings: Diagnostics::default() }
    }

    pub(super) fn rejected(findings: Diagnostics) -> Self {
        Self { is_rejected: true, findings }
    }
}

#[derive(Clone)]
pub(super) struct History {
    /// Without diagnostics.
    loads: Loads,
    of_source: Arc<Diagnostics>,
}

impl History {
    /// With no `offer`, only files were read, and what was said of the configuration stands.
    pub(super) fn count(&mut self, offer: Option<Offer>, of_engine: &Diagnostics, duration: Duration) {
        let loads = &mut self.loads;
        if let Some(offer) = offer {
            (loads.config_rejected, self.of_source) = (offer.is_rejected, offer.findings.into());
        }
        (loads.last, loads.last_duration) = (SystemTime::now(), Some(duration));
        if loads.config_rejected {
            loads.rejected += 1;
        } else if self.of_source.has_errors() || of_engine.has_errors() {
            loads.faulty += 1;
        } else {
            loads.clean += 1;
        }
    }

    #[cfg(feature = "watch")]
    pub(super) fn set_waiting(&mut self, is_waiting: bool) {
        self.loads.waiting_since = is_waiting.then(|| self.loads.waiting_since.unwrap_or_else(Instant::now));
    }

    pub(super) fn read(self, of_engine: &Diagnostics) -> Loads {
        let mut diagnostics = Diagnostics::from_iter(self.of_source.iter().chain(of_engine).cloned());
        if !self.of_source.is_empty() {
            diagnostics.dedup();
        }
        Loads { diagnostics, ..self.loads }
    }
}

impl Default for History {
    fn default() -> Self {
        let loads = Loads {
            clean: 0,
            faulty: 0,
            rejected: 0,
            config_rejected: false,
            waiting_since: None,
            last: SystemTime::now(),
            last_duration: None,
            diagnostics: Diagnostics::default(),
        };
        Self { loads, of_source: Arc::default() }
    }
}
