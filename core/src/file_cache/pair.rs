//! One key pair through the life of its files: half written, broken, deleted, expiring.

use std::time::{Duration, SystemTime};

use super::cached::{Cached, Contents, annotate};
use super::report::Report;
use crate::base::diagnostic::Diagnostic;
use crate::config::Source;
use crate::pki::key_files::{Input, KeyPair, Matched, SMALL_LIMIT};

#[derive(Default)]
pub(super) struct Pair {
    files: Cached<KeyPair>,
    /// It trails `files` by the grace period when a file is deleted or a chain loses its intermediate.
    served: Option<KeyPair>,
    grace_ends: Option<SystemTime>,
}

impl Pair {
    /// Says whether the pair to serve, or anything to report of it, changed.
    pub(super) fn refresh(&mut self, sources: &[Source], now: SystemTime) -> bool {
        let changed = self
            .files
            .refresh(sources, SMALL_LIMIT, |contents| read_pair(sources, contents).map(KeyPair::from));
        let missing = self.files.is_missing();
        let doubtful = self.served.as_ref().is_some_and(|served| {
            missing || self.files.good.as_ref().is_some_and(|new| new.lacks_the_intermediate_of(served))
        });
        if doubtful && now < *self.grace_ends.get_or_insert(now + GRACE) {
            return changed;
        }
        if missing {
            self.files.good = None;
        }
        self.served.clone_from(&self.files.good);
        self.grace_ends.take().is_some() || changed
    }

    pub(super) fn is_stale(&mut self, sources: &[Source]) -> bool {
        self.files.is_stale(sources, SMALL_LIMIT)
    }

    /// Whether it is sure that [`Pair::refresh`] has nothing to do.
    pub(super) fn is_current(&self, sources: impl FnOnce() -> Vec<Source>) -> bool {
        !self.is_unsettled() && self.files.is_untouched(sources)
    }

    pub(super) fn served(&self) -> Option<&KeyPair> {
        self.served.as_ref()
    }

    pub(super) fn is_gone(&self) -> bool {
        self.served.is_none() && self.files.is_missing()
    }

    /// Whether it needs another look without waiting for an event.
    pub(super) fn is_unsettled(&self) -> bool {
        self.files.is_unsure() || self.files.fault.is_some() || self.grace_ends.is_some()
    }

    /// `own_names` is whether it is served for the names in the certificate.
    pub(super) fn report(&self, own_names: bool, report: &mut Report<'_>) {
        report.again_at(self.grace_ends);
        match (&self.files.fault, self.grace_ends, &self.served) {
            (Some(fault), Some(end), _) if self.files.is_missing() => {
                report.found.push(annotate(fault, &format!("the pair is served until {}", date(end))));
            }
            (None, Some(end), Some(pair)) => report.warn(pair, "chain_incomplete", || {
                let message =
                    format!("it has lost its intermediate; the last chain is served until {}", date(end));
                (message, "append the issuer's certificate to the file")
            }),
            _ => report.found.extend(self.files.alarm()),
        }
        let Some(pair) = &self.served else { return };
        report.found.extend(pair.warnings().iter().cloned());
        if own_names && pair.is_named_by_common_name() {
            report.warn(pair, "common_name_only", || {
                let message = format!(
                    "it has no DNS name, so it is served for its common name {}",
                    pair.hostnames()[0]
                );
                (message, "have it issued with a subjectAltName: browsers and Go ignore the common name")
            });
        }
        report_dates(pair, report);
    }
}

pub(super) fn read_pair(sources: &[Source], contents: &Contents) -> Result<Matched, Diagnostic> {
    let origins = Vec::from_iter(sources.iter().map(Source::origin));
    let mut inputs = contents.iter().zip(&origins).map(|(bytes, origin)| Input { bytes, origin });
    Matched::read(inputs.next().expect("a pair has a chain"), inputs.next())
}

fn report_dates(pair: &KeyPair, report: &mut Report<'_>) {
    let (from, until, now) = (pair.not_before(), pair.not_after(), report.now);
    // Renewal is usual with a third of the lifetime left, so a short-lived certificate warns only after that.
    let soon = until - EXPIRY_NOTICE.min(until.duration_since(from).unwrap_or_default() / 4);
    report.again_at([from, soon, until].into_iter().find(|moment| *moment > now));
    let (code, what, moment, remedy) = match () {
        () if now >= until => ("certificate_expired", "expired", until, "renew it"),
        () if now < from => {
            ("certificate_not_yet_valid", "becomes valid", from, "check this machine's clock")
        }
        () if now >= soon => ("certificate_expiring", "expires", until, "renew it"),
        () => return,
    };
    report.warn(pair, code, || {
        (format!("the certificate `{}` {what} at {}", pair.subject(), date(moment)), remedy)
    });
}

fn date(moment: SystemTime) -> humantime::Rfc3339Timestamp {
    humantime::format_rfc3339_seconds(moment)
}

/// Long enough for a tool that deletes a file before it writes the next, short enough to withdraw a tenant.
pub(super) const GRACE: Duration = Duration::from_secs(10);

const EXPIRY_NOTICE: Duration = Duration::from_secs(14 * 24 * 3600);
