//! The state folder: private, marked with its version, and written so that a crash leaves each file old or new.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use handclasp::{Diagnostic, Hostname, Origin};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

/// A folder in or below the state folder. Nothing is made until something is written.
#[derive(Clone)]
pub(crate) struct Folder {
    root: PathBuf,
    path: PathBuf,
}

impl Folder {
    pub(crate) fn of_crl(root: &Path, url: &str) -> Self {
        Self { root: root.into(), path: root.join("crls").join(folder_name(url)) }
    }

    /// Each CA has its own, so that a staging certificate never passes for a real one.
    pub(crate) fn of_ca(root: &Path, directory: &str) -> Self {
        Self { root: root.into(), path: root.join("acme").join(folder_name(directory)) }
    }

    pub(crate) fn of_name(&self, name: &Hostname) -> Self {
        Self { root: self.root.clone(), path: self.path.join("names").join(name.as_str()) }
    }

    pub(crate) fn origin(&self, file: &str) -> Origin {
        Origin::new(self.path.join(file))
    }

    pub(crate) fn read(&self, file: &str) -> Result<Option<Vec<u8>>, Diagnostic> {
        self.is_marked()?;
        read(&self.path.join(file))
    }

    pub(crate) fn read_json<T: DeserializeOwned>(&self, file: &str) -> Result<Option<T>, Diagnostic> {
        // serde's own message may quote a key.
        let damaged = |_| {
            Diagnostic::error(UNUSABLE, "it is damaged", "restore it, or move it away").at(&self.origin(file))
        };
        self.read(file)?.map(|bytes| serde_json::from_slice(&bytes).map_err(damaged)).transpose()
    }

    pub(crate) fn write(&self, file: &str, content: &[u8]) -> Result<(), Diagnostic> {
        self.create()?;
        let path = self.path.join(file);
        replace(&path, content).map_err(|error| unusable(&path, &error))
    }

    pub(crate) fn write_json(&self, file: &str, value: &impl Serialize) -> Result<(), Diagnostic> {
        self.write(file, &serde_json::to_vec_pretty(value).expect("it holds only text"))
    }

    pub(crate) fn remove(&self, file: &str) -> Result<(), Diagnostic> {
        let path = self.path.join(file);
        fs::remove_file(&path).map_err(|error| unusable(&path, &error))
    }

    /// Keeps out every other task and process until the file is closed, which even `kill -9` does.
    pub(crate) async fn lock(&self) -> Result<File, Diagnostic> {
        self.create()?;
        let path = self.path.join("lock");
        let mut options = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let file = options.create(true).append(true).open(&path).map_err(|error| unusable(&path, &error))?;
        for _ in 0..LOCK_PATIENCE.as_millis() / LOCK_POLL.as_millis() {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::WouldBlock) => tokio::time::sleep(LOCK_POLL).await,
                Err(TryLockError::Error(error)) => return Err(unusable(&path, &error)),
            }
        }
        let remedy = "look for a process that shares this folder and has been stopped";
        Err(Diagnostic::error(UNUSABLE, "another process keeps it locked", remedy).at(&Origin::new(path)))
    }

    fn create(&self) -> Result<(), Diagnostic> {
        let mut builder = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        let (builder, is_marked) = (builder.recursive(true), self.is_marked()?);
        let create = || {
            if !is_marked {
                builder.create(&self.root)?;
                // One that holds other things is not ours to close. Our own folders in it are private.
                #[cfg(unix)]
                if self.root.read_dir()?.next().is_none() {
                    // It fails on a volume that another user owns.
                    let _ =
                        fs::set_permissions(&self.root, std::os::unix::fs::PermissionsExt::from_mode(0o700));
                }
                replace(&self.root.join(MARK_FILE), format!("{MARK}\n").as_bytes())?;
            }
            if !self.path.is_dir() {
                builder.create(&self.path)?;
                self.path.ancestors().take_while(|each| each.starts_with(&self.root)).try_for_each(sync)?;
            }
            Ok(())
        };
        create().map_err(|error| unusable(&self.root, &error))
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
}

fn read(path: &Path) -> Result<Option<Vec<u8>>, Diagnostic> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some).map_err(|error| unusable(path, &error)),
    }
}

/// A temporary file is for its owner alone.
fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let folder = path.parent().expect("it is in the state folder");
    let mut draft = NamedTempFile::new_in(folder)?;
    draft.write_all(content)?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    sync(folder)
}

fn sync(folder: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
}

/// The start of the URL for people, and a hash of all of it.
fn folder_name(url: &str) -> String {
    let words = url.split_once("://").map_or(url, |(_, rest)| rest).chars().take(60);
    let readable = String::from_iter(words.map(|each| if each.is_ascii_alphanumeric() { each } else { '-' }));
    let hash = digest(&SHA256, url.as_bytes());
    hash.as_ref()[..8].iter().fold(readable + "-", |name, byte| format!("{name}{byte:02x}"))
}

fn unusable(path: &Path, error: &io::Error) -> Diagnostic {
    let remedy = "set `state_dir` to a folder that this user can read and write, on a disk with room";
    Diagnostic::error(UNUSABLE, format!("cannot keep state here: {error}"), remedy).at(&Origin::new(path))
}

const UNUSABLE: &str = "state_unusable";
const MARK_FILE: &str = "handclasp-state-version";
const MARK: &str = "handclasp-state v1";
const LOCK_POLL: Duration = Duration::from_millis(100);
/// Longer than an order may take.
const LOCK_PATIENCE: Duration = Duration::from_secs(360);
