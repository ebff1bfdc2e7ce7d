//! Loading a client validation by itself, for a front end that must say what will come of it.

use std::time::SystemTime;

use super::TrustLoader;
use crate::base::diagnostic::Diagnostics;
use crate::config::ClientValidation;
use crate::loading::files::{FileCache, Scope};

impl ClientValidation {
    /// What an engine that started with it now would report of its CAs and CRLs, and when time alone will next change that.
    pub fn check(&self) -> (Diagnostics, Option<SystemTime>) {
        let (mut loader, mut files, mut found) =
            (TrustLoader::default(), FileCache::default(), Diagnostics::default());
        let now = SystemTime::now();
        files.begin(Scope::All, now);
        loader.policy("", self, &mut files, now, &mut found);
        (found, loader.schedule.due.0)
    }
}
