//! The latest content that each file of the configuration has had at rest.
//!
//! The first half of a configuration may be valid and lack some ports, so a file counts only once it has
//! stayed as it is for a moment.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Instant, SystemTime};
use std::{fs, thread};

use super::inbox::{LONGEST_WAIT, SETTLE};
use crate::config::{ConfigFile, SharedBytes, Source};
use crate::loading::files::{Cached, inode};
use crate::pki::key_files::{CONFIG_LIMIT, documents_at};
use crate::sources::documents::{Content, Document, Snapshot};

#[derive(Default)]
pub(super) struct Settling {
    /// Files, and folders of them.
    pub(super) roots: Vec<PathBuf>,
    /// None until there is a version of each to trust.
    pub(super) settled: Option<Snapshot>,
    /// Those that would not come to rest.
    pub(super) changing: BTreeSet<Document>,
    /// What the engine was made from, for the paths of which that is known.
    initial: Snapshot,
    last: Sample,
    cache: BTreeMap<PathBuf, Cached<SharedBytes>>,
}

impl Settling {
    pub(super) fn new(roots: Vec<PathBuf>, read: Vec<ConfigFile>) -> Self {
        let followed = read.into_iter().filter(|file| roots.contains(&file.root));
        let initial =
            followed.map(|file| (Document { root: file.root, file: file.path }, Ok(file.bytes))).collect();
        Self { roots, initial, ..Self::default() }
    }

    /// Waits a while for what has changed to come to rest, and says whether `settled` is different now.
    pub(super) fn update(&mut self) -> bool {
        self.last = self.sample();
        self.changing.clear();
        if self.settled.as_ref() == Some(&self.contents()) {
            return false;
        }
        // Files that are written together should take effect together, but one that never rests holds up no other.
        let give_up = Instant::now() + LONGEST_WAIT;
        while !self.look_again().is_empty() && Instant::now() < give_up {}
        if self.settled.is_none() && !self.changing.iter().all(|document| self.knows_start_of(document)) {
            return false;
        }
        let (mut next, earlier) = (self.contents(), self.settled.as_ref().unwrap_or(&self.initial));
        self.changing.iter().for_each(|document| copy(document, earlier, &mut next));
        self.settled.replace(next) != self.settled
    }

    /// The files as the engine was made from them, if that is known of any. It is given once, so that no old
    /// Secret stays in memory.
    pub(super) fn take_start(&mut self) -> Option<Snapshot> {
        let mut snapshot = self.settled.clone().filter(|_| !self.initial.is_empty())?;
        snapshot.retain(|document, _| !self.knows_start_of(document));
        snapshot.append(&mut self.initial);
        Some(snapshot)
    }

    /// The files that have changed a moment from now, since the last look.
    pub(super) fn look_again(&mut self) -> &BTreeSet<Document> {
        thread::sleep(SETTLE);
        let now = self.sample();
        self.changing = differences(&self.last, &now).cloned().collect();
        self.last = now;
        &self.changing
    }

    fn knows_start_of(&self, document: &Document) -> bool {
        self.initial.keys().any(|known| known.root == document.root)
    }

    fn contents(&self) -> Snapshot {
        self.last.iter().map(|(document, (content, _))| (document.clone(), content.clone())).collect()
    }

    fn sample(&mut self) -> Sample {
        let (mut sample, mut earlier) = (Sample::new(), std::mem::take(&mut self.cache));
        for root in &self.roots {
            let document = |file| Document { root: root.clone(), file };
            let files = documents_at(root).unwrap_or_else(|fault| {
                sample.insert(document(root.clone()), (Err(fault), None));
                Vec::new()
            });
            for file in files {
                let cached = self
                    .cache
                    .entry(file.clone())
                    .or_insert_with(|| earlier.remove(&file).unwrap_or_default());
                cached.refresh(&[Source::file(&file)], CONFIG_LIMIT, |contents| {
                    Ok(Arc::new(contents[0].clone()))
                });
                let content = cached.latest().expect("it was just read").cloned().map_err(Clone::clone);
                let stamp =
                    fs::metadata(&file).ok().map(|file| (file.len(), file.modified().ok(), inode(&file)));
                sample.insert(document(file), (content, stamp));
            }
        }
        sample
    }
}

/// The files that only one has, or that the two have differently.
pub(super) fn differences<'a, T: PartialEq>(
    a: &'a BTreeMap<Document, T>,
    b: &'a BTreeMap<Document, T>,
) -> impl Iterator<Item = &'a Document> {
    let all = a.keys().chain(b.keys().filter(|document| !a.contains_key(document)));
    all.filter(|document| a.get(document) != b.get(document))
}

/// Makes one file the same in both, which may be to remove it.
pub(super) fn copy(document: &Document, from: &Snapshot, to: &mut Snapshot) {
    match from.get(document) {
        Some(content) => to.insert(document.clone(), content.clone()),
        None => to.remove(document),
    };
}

/// Content alone does not show a file that is being written again, the same, and was twice caught empty.
type Sample = BTreeMap<Document, (Content, Option<Stamp>)>;

/// A file's length, time of writing and inode.
type Stamp = (u64, Option<SystemTime>, (u64, u64));
