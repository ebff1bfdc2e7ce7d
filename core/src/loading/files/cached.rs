//! One value that is read from one or two files, with the last good version of it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use zeroize::Zeroizing;

use crate::base::diagnostic::Diagnostic;
use crate::config::{Content, Source};
use crate::pki::key_files::{self, ReadError};
use crate::tls::Sha256;

pub(crate) type Contents = Vec<Zeroizing<Vec<u8>>>;

#[derive(Clone)]
pub(crate) struct Cached<T> {
    /// Of the files' metadata when they were read. None if that cannot vouch for their content.
    stamp: Option<u64>,
    /// Of what reading them gave, error or content.
    digest: [u8; 32],
    pub(super) good: Option<T>,
    /// Why the files as they are now gave no value.
    pub(super) fault: Option<Box<Fault>>,
}

impl<T> Cached<T> {
    /// Parses the files again if they changed, and says whether they did.
    pub(crate) fn refresh(
        &mut self,
        sources: &[Source],
        limit: u64,
        parse: impl FnOnce(&Contents) -> Result<T, Fault>,
    ) -> bool {
        let Some(reading) = self.look(sources, limit) else { return false };
        (self.stamp, self.digest) = (reading.stamp, reading.digest);
        match reading.contents.and_then(|contents| parse(&contents)) {
            Ok(value) => (self.good, self.fault) = (Some(value), None),
            Err(fault) => {
                // That is no accident, and the last good content would go on trusting it.
                self.good.take_if(|_| fault.kind == FaultKind::Distrusted);
                self.fault = Some(Box::new(fault));
            }
        }
        true
    }

    /// Has the next [`Cached::refresh`] parse the files again if they gave no value, even though they are the same.
    pub(super) fn retry(&mut self) {
        if self.fault.is_some() {
            (self.stamp, self.digest) = Default::default();
        }
    }

    /// What the files gave when they were last read, if they have been.
    pub(crate) fn latest(&self) -> Option<Result<&T, &Diagnostic>> {
        self.fault.as_ref().map(|fault| Err(&fault.diagnostic)).or(self.good.as_ref().map(Ok))
    }

    /// Whether [`Cached::refresh`] would find a change.
    pub(super) fn is_stale(&mut self, sources: &[Source], limit: u64) -> bool {
        self.look(sources, limit).is_some()
    }

    /// Whether their metadata alone shows that the files are as they were.
    pub(super) fn is_untouched(&self, sources: impl FnOnce() -> Vec<Source>) -> bool {
        self.stamp.is_some() && self.stamp == stamp(&sources(), &mut Vec::new())
    }

    /// Whether the files may differ from what was read even though their metadata does not.
    pub(super) fn is_unsure(&self) -> bool {
        self.stamp.is_none()
    }

    pub(super) fn is_missing(&self) -> bool {
        self.fault.as_ref().is_some_and(|fault| fault.kind == FaultKind::Missing)
    }

    /// The standing fault, which says so if the last good value stands in.
    pub(super) fn alarm(&self) -> Option<Diagnostic> {
        let fault = &self.fault.as_ref()?.diagnostic;
        Some(match self.good {
            Some(_) => annotate(fault, "its last good content stays in use"),
            None => fault.clone(),
        })
    }

    fn look(&mut self, sources: &[Source], limit: u64) -> Option<Reading> {
        // Taken before the read, so that a write during it shows as a change the next time.
        let mut seen = Vec::new();
        let stamp = stamp(sources, &mut seen);
        if stamp.is_some() && stamp == self.stamp {
            return None;
        }
        let mut seen = seen.into_iter();
        let contents =
            sources.iter().map(|source| read(source, &mut seen, limit)).collect::<Result<Contents, _>>();
        let mut context = Sha256::new();
        match &contents {
            Ok(contents) => contents.iter().for_each(|bytes| {
                context.update(&bytes.len().to_be_bytes());
                context.update(bytes);
            }),
            Err(fault) => context.update(fault.diagnostic.to_string().as_bytes()),
        }
        let digest = context.finish();
        // A failed read, as at the descriptor limit, may succeed next time with no change to the file.
        let stamp = stamp.filter(|_| contents.is_ok());
        if digest == self.digest {
            self.stamp = stamp;
            return None;
        }
        Some(Reading { stamp, digest, contents })
    }
}

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self { stamp: None, digest: [0; 32], good: None, fault: None }
    }
}

/// Why files give no value. Decisions go by the kind; the diagnostic is for people.
#[derive(Clone)]
pub(crate) struct Fault {
    pub(super) kind: FaultKind,
    pub(super) diagnostic: Diagnostic,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FaultKind {
    Missing,
    /// The system would not let us read it, which says nothing of its content.
    Unreadable,
    Invalid,
    /// It has a CA whose own settings say not to trust it.
    Distrusted,
    /// It is valid, but has lost its last certificates in the way that a slow copy does.
    Shortened,
}

impl From<Diagnostic> for Fault {
    fn from(diagnostic: Diagnostic) -> Self {
        Self { kind: FaultKind::Invalid, diagnostic }
    }
}

struct Reading {
    stamp: Option<u64>,
    digest: [u8; 32],
    contents: Result<Contents, Fault>,
}

pub(crate) fn annotate(fault: &Diagnostic, consequence: &str) -> Diagnostic {
    Diagnostic::error(fault.code(), format!("{}; {consequence}", fault.message()), fault.remedy())
        .at(fault.origin())
}

fn read(
    source: &Source,
    seen: &mut impl Iterator<Item = fs::Metadata>,
    limit: u64,
) -> Result<Zeroizing<Vec<u8>>, Fault> {
    match &source.0 {
        Content::File(path) => key_files::read_known_file(path, seen.next(), limit).map_err(|error| {
            let kind = match &error {
                ReadError::System(error) if error.kind() == io::ErrorKind::NotFound => FaultKind::Missing,
                ReadError::System(_) => FaultKind::Unreadable,
                ReadError::Unfit(_) => FaultKind::Invalid,
            };
            Fault { kind, diagnostic: error.describe(path) }
        }),
        Content::Bytes { bytes, .. } => match key_files::check_size(bytes.len() as u64, limit) {
            Ok(()) => Ok(bytes.to_vec().into()),
            Err(fault) => Err(fault.at(&source.origin()).into()),
        },
    }
}

/// Leaves in `seen` the metadata of the first files, as far as it got.
fn stamp(sources: &[Source], seen: &mut Vec<fs::Metadata>) -> Option<u64> {
    let mut hasher = DefaultHasher::new();
    for source in sources {
        let Content::File(path) = &source.0 else { continue };
        let metadata = fs::metadata(path).ok()?;
        let modified = metadata.modified().ok()?;
        // The inode shows a rename, and the change time a write whose modification time was put back.
        #[cfg(unix)]
        let changed = {
            use std::os::unix::fs::MetadataExt;
            let (seconds, nanos) =
                (metadata.ctime().try_into().ok()?, metadata.ctime_nsec().try_into().ok()?);
            SystemTime::UNIX_EPOCH + Duration::new(seconds, nanos)
        };
        #[cfg(not(unix))]
        let changed = modified;
        if within_one_tick(changed) {
            return None;
        }
        (metadata.len(), modified, changed, inode(&metadata)).hash(&mut hasher);
        seen.push(metadata);
    }
    Some(hasher.finish())
}

/// The device and inode, where the system has them.
pub(crate) fn inode(metadata: &fs::Metadata) -> (u64, u64) {
    #[cfg(unix)]
    return (std::os::unix::fs::MetadataExt::dev(metadata), std::os::unix::fs::MetadataExt::ino(metadata));
    #[cfg(not(unix))]
    (0, u64::from(metadata.is_dir()))
}

/// File times move in ticks, so a second write in the tick of the first would leave them as they are.
fn within_one_tick(changed: SystemTime) -> bool {
    let whole_seconds = changed.duration_since(SystemTime::UNIX_EPOCH).is_ok_and(|at| at.subsec_nanos() == 0);
    let tick = if whole_seconds { Duration::from_secs(2) } else { Duration::from_millis(20) };
    SystemTime::now().duration_since(changed).unwrap_or_else(|ahead| ahead.duration()) < tick
}
