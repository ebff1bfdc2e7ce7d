//! File events, boiled down to "look now" and "look at these names". They only ever hasten what polling finds.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use notify::{Event, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher as _};

use super::inbox::Inbox;
use crate::base::sync::Mutex;
use crate::loading::files::{Hints, KUBERNETES_LINK};

pub(super) struct Events {
    notify: RecommendedWatcher,
    interest: Arc<Mutex<Interest>>,
    /// Each watched folder, with what it was when the watch began.
    watched: HashMap<PathBuf, Option<Identity>>,
    budget: usize,
}

impl Events {
    pub(super) fn start(inbox: Arc<Inbox>) -> notify::Result<Self> {
        let interest = Arc::<Mutex<Interest>>::default();
        let shared = interest.clone();
        let handle = move |event: notify::Result<Event>| match event {
            Ok(event) if !event.need_rescan() => {
                event.paths.iter().for_each(|path| shared.lock().sort(path, &inbox));
            }
            // The kernel's queue overflowed.
            _ => inbox.stir(|hints| hints.sweep = true),
        };
        // Without the mask, our own reading of a file would be an event.
        let config = notify::Config::default().with_event_kinds(EventKindMask::CORE);
        let notify = RecommendedWatcher::new(handle, config)?;
        Ok(Self { notify, interest, watched: HashMap::new(), budget: watch_budget() })
    }

    /// Follows these paths and no others. Says whether a folder of pairs may have changed unwatched.
    pub(super) fn follow<'a>(
        &mut self,
        files: impl Iterator<Item = &'a PathBuf>,
        folders: &[PathBuf],
    ) -> bool {
        let mut interest = Interest::default();
        for file in files {
            // A link's folder shows it being replaced, and its target's folder shows a write through it.
            for path in [path::absolute(file), fs::canonicalize(file)].into_iter().flatten() {
                match path.is_dir() {
                    true => interest.whole.insert(path),
                    false => interest.files.insert(path),
                };
            }
        }
        for folder in folders {
            interest.folders.extend(path::absolute(folder).map(|absolute| (absolute, folder.clone())));
        }
        let parents = interest.files.iter().filter_map(|file| file.parent()).map(Path::to_owned);
        let roots = HashSet::<PathBuf>::from_iter(
            parents.chain(interest.whole.clone()).chain(interest.folders.keys().cloned()),
        );
        let folders = HashSet::<PathBuf>::from_iter(interest.folders.keys().cloned());
        let before = std::mem::replace(&mut *self.interest.lock(), interest);
        let unwanted = |path: &PathBuf, _: &mut _| {
            !roots.contains(path) && !path.parent().is_some_and(|parent| folders.contains(parent))
        };
        for (path, _) in self.watched.extract_if(unwanted) {
            let _ = self.notify.unwatch(&path);
        }
        let added = folders.iter().any(|folder| !before.folders.contains_key(folder));
        roots.iter().filter(|root| self.watch(root) && folders.contains(*root)).count() > 0 || added
    }

    /// Whether a folder of pairs is another folder now, as after a rename or a new link above it.
    pub(super) fn folder_replaced(&self) -> bool {
        let folders = Vec::from_iter(self.interest.lock().folders.keys().cloned());
        folders.iter().any(|folder| self.watched.get(folder).copied().flatten() != identity(folder))
    }

    /// Watches those of `paths` that are subfolders, and forgets those that are gone.
    pub(super) fn follow_subfolders(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        for path in paths.into_iter().flat_map(path::absolute) {
            if self.watched.len() < self.budget || self.watched.contains_key(&path) {
                self.watch(&path);
            }
        }
    }

    /// Says whether `path` is not the folder that was watched there.
    fn watch(&mut self, path: &Path) -> bool {
        let now = identity(path);
        if self.watched.get(path).copied().flatten() == now {
            return false;
        }
        if self.watched.remove(path).is_some() {
            let _ = self.notify.unwatch(path);
        }
        if now.is_some() {
            if let Err(error) = self.notify.watch(path, RecursiveMode::NonRecursive) {
                tracing::debug!(?path, %error, "no file events for this folder; it is polled");
            }
            self.watched.insert(path.into(), now);
        }
        true
    }
}

/// Absolute paths, as events spell them.
#[derive(Default)]
struct Interest {
    files: HashSet<PathBuf>,
    /// Folders of configuration.
    whole: HashSet<PathBuf>,
    /// Folders of pairs, each with its path as configured.
    folders: HashMap<PathBuf, PathBuf>,
}

impl Interest {
    fn sort(&self, path: &Path, inbox: &Inbox) {
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return };
        if self.files.contains(path) || self.whole.contains(parent) || name == KUBERNETES_LINK {
            inbox.stir(|_| {});
        }
        // The entry itself, or a file in a subfolder.
        for entry in [path, parent] {
            if let Some((folder, name)) =
                entry.parent().and_then(|above| self.folders.get(above)).zip(entry.file_name())
            {
                inbox.stir(|hints: &mut Hints| hints.add(folder, name));
            }
        }
    }
}

/// The time of birth tells a new folder from a deleted one whose inode it reuses.
type Identity = ((u64, u64), Option<std::time::SystemTime>);

fn identity(folder: &Path) -> Option<Identity> {
    let metadata = fs::metadata(folder).ok().filter(fs::Metadata::is_dir)?;
    Some((crate::loading::files::inode(&metadata), metadata.created().ok()))
}

/// Half of what the user may have, since all the user's programs share it. Elsewhere a watch takes a descriptor.
fn watch_budget() -> usize {
    let limit = fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").ok();
    limit.and_then(|limit| limit.trim().parse().ok()).map_or(256, |limit: usize| limit / 2)
}
