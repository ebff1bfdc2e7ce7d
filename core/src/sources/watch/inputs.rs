//! The files that a configuration is read from.

use std::path::PathBuf;
use std::time::{Instant, SystemTime};
use std::{fs, thread};

use super::inbox::{LONGEST_WAIT, SETTLE};
use crate::base::diagnostic::Diagnostics;
use crate::config::{Config, Source};
use crate::file_cache::{Cached, inode};
use crate::pki::key_files::{CONFIG_LIMIT, documents_at};

pub(super) struct Inputs {
    /// Files, and folders of them.
    pub(super) paths: Vec<PathBuf>,
    pub(super) load: Box<dyn FnMut() -> Result<Config, Diagnostics> + Send>,
    /// Each apart, so that one unreadable file hides no change to another.
    seen: Vec<(PathBuf, Cached<()>)>,
}

impl Inputs {
    pub(super) fn new(
        paths: Vec<PathBuf>,
        load: impl FnMut() -> Result<Config, Diagnostics> + Send + 'static,
    ) -> Self {
        Self { paths, load: Box::new(load), seen: Vec::new() }
    }

    /// The first half of a configuration may be valid and lack its client validation, so one counts only if
    /// its files stay as they are for a moment. If they will not, they count as changed the next time.
    pub(super) fn load_at_rest(&mut self) -> Option<Result<Config, Diagnostics>> {
        let give_up = Instant::now() + LONGEST_WAIT;
        while Instant::now() < give_up {
            let before = self.stamps();
            let loaded = (self.load)();
            thread::sleep(SETTLE);
            if !self.changed() && self.stamps() == before {
                return Some(loaded);
            }
        }
        self.seen.clear();
        None
    }

    /// Content alone does not show a file that was written again, the same, while it was being read.
    fn stamps(&self) -> Vec<Option<Stamp>> {
        let stamp = |file: fs::Metadata| (file.len(), file.modified().ok(), inode(&file));
        self.seen.iter().map(|(path, _)| fs::metadata(path).ok().map(stamp)).collect()
    }

    /// Whether the set of files, or the content of one, differs from the last time.
    pub(super) fn changed(&mut self) -> bool {
        let list = |path: &PathBuf| documents_at(path).unwrap_or_default();
        let files = Vec::from_iter(self.paths.iter().flat_map(list));
        let mut changed = !files.iter().eq(self.seen.iter().map(|(path, _)| path));
        if changed {
            self.seen = files.into_iter().map(|path| (path, Cached::default())).collect();
        }
        for (path, cached) in &mut self.seen {
            changed |= cached.refresh(&[Source::file(&*path)], CONFIG_LIMIT, |_| Ok(()));
        }
        changed
    }
}

/// A file's length, time of writing and inode.
type Stamp = (u64, Option<SystemTime>, (u64, u64));
