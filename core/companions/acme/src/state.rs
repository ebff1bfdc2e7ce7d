//! The state folder: private, marked with its version, and written so that a crash leaves each file old or new.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use aws_lc_rs::digest::{SHA256, digest};
use handclasp::{Diagnostic, HostPattern, Origin};
use tempfile::NamedTempFile;
use tokio::sync::Semaphore;

use crate::fault::UNUSABLE;
use crate::storage::{Storage, StorageError, Store};

/// Its keys are paths below it. Nothing is made until something is written.
#[derive(Clone)]
pub(crate) struct Folder {
    pub(crate) root: PathBuf,
    /// So that a disk which hangs takes up only a few threads.
    threads: Arc<Semaphore>,
}

pub(crate) fn key_of_crl(url: &str) -> String {
    format!("crls/{}", folder_name(url))
}

/// Each CA has its own, so that a staging certificate never passes for a real one.
pub(crate) fn key_of_ca(directory: &str) -> String {
    format!("acme/{}", folder_name(directory))
}

/// Without the `*`, which shells expand and some file systems refuse.
pub(crate) fn key_of_name(name: &HostPattern) -> String {
    format!("{}{}", if name.is_wildcard() { "wildcard+" } else { "" }, name.base())
}

impl Folder {
    pub(crate) fn new(root: &Path) -> Self {
        Self { root: root.into(), threads: Semaphore::new(8).into() }
    }

    pub(crate) fn store(&self, prefix: String) -> Store {
        Store::new(Arc::new(self.clone()), self.root.clone(), prefix)
    }

    pub(crate) fn read(&self, key: &str) -> Result<Option<Vec<u8>>, Diagnostic> {
        self.is_marked()?;
        read(&self.root.join(key))
    }

    /// Puts `content` in the place of the version `expected`, and says whether that was there.
    ///
    /// The lock is held only to compare and rename, so a process that is stopped hardly ever has it.
    fn swap(&self, key: &str, content: Option<&[u8]>, expected: Option<&str>) -> Result<bool, Diagnostic> {
        let path = self.root.join(key);
        let folder = path.parent().expect("it is in the state folder");
        self.create(folder)?;
        let draft = content.map(|content| draft(folder, content)).transpose()?;
        let held = lock(folder)?;
        if read(&path)?.as_deref().map(version).as_deref() != expected {
            return Ok(false);
        }
        let changed = match draft {
            Some(draft) => draft.persist(&path).map(drop).map_err(io::Error::from),
            None => fs::remove_file(&path),
        };
        drop(held);
        changed.and_then(|()| sync(folder)).map(|()| true).map_err(|error| unusable(&path, &error))
    }

    fn create(&self, folder: &Path) -> Result<(), Diagnostic> {
        let mut builder = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        let (builder, is_marked) = (builder.recursive(true), self.is_marked()?);
        let create = || {
            builder.create(&self.root)?;
            // One that holds other things is not ours to close. Our own folders in it are private.
            #[cfg(unix)]
            if self.root.read_dir()?.next().is_none() {
                // It fails on a volume that another user owns.
                let _ = fs::set_permissions(&self.root, std::os::unix::fs::PermissionsExt::from_mode(0o700));
            }
            builder.create(folder)?;
            folder.ancestors().take_while(|each| each.starts_with(&self.root)).try_for_each(sync)
        };
        let failed = |error| unusable(&self.root, &error);
        if !folder.is_dir() {
            create().map_err(failed)?;
        }
        if !is_marked {
            let mark = draft(folder, format!("{MARK}\n").as_bytes())?.persist(self.root.join(MARK_FILE));
            mark.map_err(io::Error::from).and_then(|_| sync(&self.root)).map_err(failed)?;
        }
        Ok(())
    }

    fn is_marked(&self) -> Result<bool, Diagnostic> {
        let path = self.root.join(MARK_FILE);
        match read(&path)? {
            Some(mark) if mark.trim_ascii() != MARK.as_bytes() => {
                let message = format!("it does not say `{MARK}`, so the folder is left alone");
                let remedy = "use the release that wrote it, or another `state_dir`";
                Err(Diagnostic::error(UNUSABLE, message, remedy).at(&Origin::new(path)))
            }
            mark => Ok(mark.is_some()),
        }
    }

    /// Off the fetcher's thread, which also takes in revocations.
    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(Self) -> Result<T, Diagnostic> + Send + 'static,
    ) -> Result<T, StorageError> {
        let (turn, this) = (self.threads.clone().acquire_owned().await?, self.clone());
        Ok(tokio::task::spawn_blocking(move || (work(this), turn).0).await??)
    }
}

#[async_trait]
impl Storage for Folder {
    async fn get(&self, key: &str) -> Result<Option<(Vec<u8>, String)>, StorageError> {
        let key = key.to_owned();
        let versioned = |value: Vec<u8>| {
            let version = version(&value);
            (value, version)
        };
        self.run(move |this| Ok(this.read(&key)?.map(versioned))).await
    }

    async fn put(
        &self,
        key: &str,
        value: &[u8],
        expected: Option<&str>,
    ) -> Result<Option<String>, StorageError> {
        let (key, value, expected) = (key.to_owned(), value.to_vec(), expected.map(String::from));
        self.run(move |this| Ok(this.swap(&key, Some(&value), expected.as_deref())?.then(|| version(&value))))
            .await
    }

    async fn delete(&self, key: &str, expected: &str) -> Result<(), StorageError> {
        let (key, expected) = (key.to_owned(), expected.to_owned());
        self.run(move |this| this.swap(&key, None, Some(&expected)).map(drop)).await
    }

    async fn list(&self, prefix: &str) -> Result<Vec<String>, StorageError> {
        let prefix = prefix.to_owned();
        self.run(move |this| {
            let folder = this.root.join(&prefix);
            let names = this.is_marked().and_then(|_| names(&folder))?.into_iter();
            Ok(names
                .filter(|name| name != LOCK && !name.starts_with(DRAFT))
                .map(|name| prefix.clone() + &name)
                .collect())
        })
        .await
    }
}

/// A temporary file, for its owner alone. It is locked while it lives, so those that a crash has left can be told and removed.
fn draft(folder: &Path, content: &[u8]) -> Result<NamedTempFile, Diagnostic> {
    let (held, failed) = (lock(folder)?, |error| unusable(folder, &error));
    for path in names(folder)?.iter().filter(|name| name.starts_with(DRAFT)).map(|name| folder.join(name)) {
        if File::options().append(true).open(&path).is_ok_and(|file| file.try_lock().is_ok()) {
            let _ = fs::remove_file(path);
        }
    }
    let mut draft = NamedTempFile::with_prefix_in(DRAFT, folder).map_err(failed)?;
    draft.as_file().lock().map_err(failed)?;
    drop(held);
    draft.write_all(content).and_then(|()| draft.as_file().sync_all()).map(|()| draft).map_err(failed)
}

/// Keeps out every other thread and process until the file is closed, which even `kill -9` does.
fn lock(folder: &Path) -> Result<File, Diagnostic> {
    let (path, mut options, end) = (folder.join(LOCK), File::options(), Instant::now() + LOCK_PATIENCE);
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let mut open = || options.create(true).append(true).open(&path).map_err(|error| unusable(&path, &error));
    let (file, rival) = (open()?, open()?);
    let broken = "set `state_dir` to a file system whose locks work; on NFS, mount it without `nolock`";
    let (message, remedy) = loop {
        match file.try_lock() {
            Ok(()) if rival.try_lock().is_err() => return Ok(file),
            Ok(()) => break ("its lock keeps no one out".into(), broken),
            Err(TryLockError::Error(error)) => break (format!("it cannot be locked: {error}"), broken),
            Err(TryLockError::WouldBlock) if Instant::now() < end => std::thread::sleep(LOCK_POLL),
            Err(TryLockError::WouldBlock) => {
                let remedy = "look for a process that shares this folder and has been stopped";
                break ("another process keeps it locked".into(), remedy);
            }
        }
    };
    Err(Diagnostic::error(UNUSABLE, message, remedy).at(&Origin::new(path)))
}

fn read(path: &Path) -> Result<Option<Vec<u8>>, Diagnostic> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some).map_err(|error| unusable(path, &error)),
    }
}

fn names(folder: &Path) -> Result<Vec<String>, Diagnostic> {
    let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
    match folder.read_dir().and_then(|entries| entries.map(name).collect()) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        outcome => outcome.map_err(|error| unusable(folder, &error)),
    }
}

fn sync(folder: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
}

fn version(content: &[u8]) -> String {
    digest(&SHA256, content).as_ref().iter().fold(String::new(), |hex, byte| format!("{hex}{byte:02x}"))
}

/// The start of the URL for people, and a hash of all of it.
fn folder_name(url: &str) -> String {
    let words = url.split_once("://").map_or(url, |(_, rest)| rest).chars().take(60);
    let readable = String::from_iter(words.map(|each| if each.is_ascii_alphanumeric() { each } else { '-' }));
    format!("{readable}-{:.16}", version(url.as_bytes()))
}

fn unusable(path: &Path, error: &io::Error) -> Diagnostic {
    let remedy = "set `state_dir` to a folder that this user can read and write, on a disk with room";
    Diagnostic::error(UNUSABLE, format!("cannot keep state here: {error}"), remedy).at(&Origin::new(path))
}

const MARK_FILE: &str = "handclasp-state-version";
const MARK: &str = "handclasp-state v1";
const DRAFT: &str = ".tmp";
const LOCK: &str = "lock";
const LOCK_POLL: Duration = Duration::from_millis(2);
/// Less than a call to a storage may take, so that the cause is named.
const LOCK_PATIENCE: Duration = Duration::from_secs(8);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_writers_that_saw_one_version_only_one_wins() {
        let root = tempfile::tempdir().unwrap();
        let folder = Folder::new(root.path());
        let count = || loop {
            let seen = folder.read("a/count").unwrap();
            let next = [seen.as_deref().unwrap_or_default(), b"x"].concat();
            if folder.swap("a/count", Some(&next), seen.as_deref().map(version).as_deref()).unwrap() {
                break;
            }
        };
        std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(|| (0..10).for_each(|_| count())))));
        assert_eq!(folder.read("a/count").unwrap().unwrap().len(), 40);
    }

    #[test]
    fn a_draft_that_a_crash_left_is_removed_and_one_in_use_is_not() {
        let root = tempfile::tempdir().unwrap();
        let (in_use, left) = (draft(root.path(), b"a").unwrap(), root.path().join(".tmpAbCdEf"));
        fs::write(&left, "half").unwrap();
        drop(draft(root.path(), b"b").unwrap());
        assert!(in_use.path().exists() && !left.exists());
    }
}
