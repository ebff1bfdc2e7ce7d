//! What key pairs have to say of themselves in one load.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, SystemTime};

use humantime::format_rfc3339_seconds as date;

use super::table::Deadline;
use crate::base::diagnostic::{Diagnostic, Diagnostics, Origin};
use crate::pki::key_files::KeyPair;

/// Where pairs say what is wrong with them, and when that will next change.
pub(super) struct Report<'a> {
    pub(super) found: &'a mut Diagnostics,
    pub(super) now: SystemTime,
    pub(super) due: &'a mut Deadline,
    warned: BTreeMap<&'static str, usize>,
}

impl<'a> Report<'a> {
    pub(super) fn new(found: &'a mut Diagnostics, now: SystemTime, due: &'a mut Deadline) -> Self {
        Self { found, now, due, warned: BTreeMap::new() }
    }

    /// It grows with every finding, listed or only counted.
    pub(super) fn count(&self) -> usize {
        self.found.iter().len() + self.warned.values().sum::<usize>()
    }

    /// `own_names` is whether `pair` is served for the names in the certificate.
    pub(super) fn on_served(&mut self, pair: &KeyPair, own_names: bool) {
        self.found.extend(pair.warnings().iter().cloned());
        if own_names && pair.is_named_by_common_name() {
            self.warn(pair, "common_name_only", || {
                let message = format!(
                    "it has no DNS name, so it is served for its common name {}",
                    pair.hostnames()[0]
                );
                (message, "have it issued with a subjectAltName: browsers and Go ignore the common name")
            });
        }
        self.on_dates(pair);
    }

    /// For a pair that nothing else will give a staple.
    pub(super) fn on_unstapled(&mut self, pair: &KeyPair) {
        if let Some(warning) = pair.missing_staple().filter(|warning| self.has_room_for(warning.code())) {
            self.found.push(warning);
        }
    }

    fn on_dates(&mut self, pair: &KeyPair) {
        let (from, until, now) = (pair.not_before(), pair.valid_until(), self.now);
        // Renewal is usual with a third of the lifetime left, so a short-lived certificate warns only after that.
        let soon = until - EXPIRY_NOTICE.min(pair.not_after().duration_since(from).unwrap_or_default() / 4);
        self.due.by([from, soon, until].into_iter().filter(|moment| *moment > now).min());
        let (which, renew) = match until < pair.not_after() {
            true => ("an intermediate of ", "put its CA's current intermediate in the chain, or renew it"),
            false => ("", "renew it"),
        };
        let (code, which, what, moment, remedy) = match () {
            () if now >= until => ("certificate_expired", which, "expired", until, renew),
            () if now < from => {
                ("certificate_not_yet_valid", "", "becomes valid", from, "check this machine's clock")
            }
            () if now >= soon => ("certificate_expiring", which, "expires", until, renew),
            () => return,
        };
        self.warn(pair, code, || {
            (format!("{which}the certificate `{}` {what} at {}", pair.subject(), date(moment)), remedy)
        });
    }

    /// Warns of a pair that is served all the same. `words` gives the message and the remedy.
    pub(super) fn warn(
        &mut self,
        pair: &KeyPair,
        code: &'static str,
        words: impl FnOnce() -> (String, &'static str),
    ) {
        if self.has_room_for(code) {
            let (message, remedy) = words();
            self.found.push(Diagnostic::warning(code, message, remedy).at(pair.origin()));
        }
    }

    /// Counts one more warning, and says whether it is still to be listed.
    fn has_room_for(&mut self, code: &'static str) -> bool {
        let count = self.warned.entry(code).or_default();
        *count += 1;
        *count <= WARNINGS_OF_A_KIND
    }

    pub(super) fn summarize(&mut self, folder: &Path) {
        for (code, count) in self.warned.iter().filter(|(_, count)| **count > WARNINGS_OF_A_KIND) {
            let message =
                format!("{} more certificates in it have the warning `{code}`", count - WARNINGS_OF_A_KIND);
            let remedy = "deal with those that are listed to see the rest";
            self.found.push(Diagnostic::warning(code, message, remedy).at(&Origin::new(folder)));
        }
    }
}

const EXPIRY_NOTICE: Duration = Duration::from_secs(14 * 24 * 3600);

/// A folder's certificates may all expire in one week, and 100,000 lines would hide every other finding.
const WARNINGS_OF_A_KIND: usize = 100;
