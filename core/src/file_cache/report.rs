//! What key pairs have to say of themselves in one compile.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::SystemTime;

use crate::base::diagnostic::{Diagnostic, Diagnostics, Origin};
use crate::pki::key_files::KeyPair;

/// Where pairs say what is wrong with them, and when that will next change.
pub(super) struct Report<'a> {
    pub(super) found: &'a mut Diagnostics,
    pub(super) now: SystemTime,
    pub(super) due: &'a mut Option<SystemTime>,
    pub(super) warned: BTreeMap<&'static str, usize>,
}

impl Report<'_> {
    pub(super) fn again_at(&mut self, moment: Option<SystemTime>) {
        *self.due = self.due.iter().copied().chain(moment).min();
    }

    /// Warns of a pair that is served all the same. `words` gives the message and the remedy.
    pub(super) fn warn(
        &mut self,
        pair: &KeyPair,
        code: &'static str,
        words: impl FnOnce() -> (String, &'static str),
    ) {
        let count = self.warned.entry(code).or_default();
        *count += 1;
        if *count <= WARNINGS_OF_A_KIND {
            let (message, remedy) = words();
            self.found.push(Diagnostic::warning(code, message, remedy).at(pair.origin()));
        }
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

/// A folder's certificates may all expire in one week, and 100,000 lines would hide every other finding.
const WARNINGS_OF_A_KIND: usize = 100;
