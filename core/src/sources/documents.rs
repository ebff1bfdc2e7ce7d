//! Reading files of configuration: from disk or, while a watcher loads, as that watcher has chosen them.
//!
//! So one file that is broken or half-written can stand still while the others move on, whatever function loads them.

#![cfg_attr(not(all(feature = "yaml", feature = "watch")), allow(dead_code, reason = "each uses a part"))]

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::base::diagnostic::Diagnostic;
use crate::config::{ConfigFile, SharedBytes};
use crate::pki::key_files::{CONFIG_LIMIT, documents_at, read_file};

pub(super) type Content = Result<SharedBytes, Diagnostic>;

/// One version of each file under some paths.
pub(super) type Snapshot = BTreeMap<Document, Content>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Document {
    /// The file or folder that is followed.
    pub(super) root: PathBuf,
    pub(super) file: PathBuf,
}

pub(super) fn read(file: &Path) -> Content {
    let own = |all: Vec<(PathBuf, _)>| all.into_iter().find(|(path, _)| path == file);
    from_overlay(file).and_then(own).map_or_else(|| from_disk(file), |(_, content)| content)
}

impl ConfigFile {
    /// Reads a file, or every `.yaml`, `.yml` and `.json` file in and below a folder. Dot names are skipped.
    ///
    /// Within a watcher's `load`, it sees a broken or half-written file as it last was.
    pub fn read_all(path: impl AsRef<Path>) -> Vec<Result<Self, Diagnostic>> {
        let root = path.as_ref();
        let with_content = |file: PathBuf| (file.clone(), from_disk(&file));
        let all = from_overlay(root).unwrap_or_else(|| match documents_at(root) {
            Ok(files) => files.into_iter().map(with_content).collect(),
            Err(fault) => vec![(root.into(), Err(fault))],
        });
        all.into_iter().map(|(path, content)| Ok(Self { root: root.into(), path, bytes: content? })).collect()
    }
}

/// Has `load` see `snapshot` at `roots`. It also gives those that `load` did not ask for, and so may have read itself.
pub(super) fn with_overlay<T>(
    roots: &[PathBuf],
    snapshot: &Snapshot,
    load: impl FnOnce() -> T,
) -> (T, BTreeSet<PathBuf>) {
    let unread = roots.iter().cloned().collect();
    OVERLAY.set(Some(Overlay { roots: roots.to_vec(), snapshot: snapshot.clone(), unread }));
    // A panic ends the watcher's thread, and the overlay with it.
    let loaded = load();
    (loaded, OVERLAY.take().map(|overlay| overlay.unread).unwrap_or_default())
}

struct Overlay {
    roots: Vec<PathBuf>,
    snapshot: Snapshot,
    unread: BTreeSet<PathBuf>,
}

fn from_overlay(root: &Path) -> Option<Vec<(PathBuf, Content)>> {
    OVERLAY.with_borrow_mut(|overlay| {
        let overlay = overlay.as_mut().filter(|overlay| overlay.roots.iter().any(|each| each == root))?;
        overlay.unread.remove(root);
        let below = overlay.snapshot.iter().filter(|(document, _)| document.root == root);
        Some(below.map(|(document, content)| (document.file.clone(), content.clone())).collect())
    })
}

fn from_disk(file: &Path) -> Content {
    read_file(file, CONFIG_LIMIT).map(Arc::new)
}

thread_local!(static OVERLAY: RefCell<Option<Overlay>> = const { RefCell::new(None) });
