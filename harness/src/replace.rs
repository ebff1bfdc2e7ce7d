//! Replaces a file whole, since a running server may be watching it.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

/// New content that waits beside the file which it is to replace.
pub(crate) struct Replacement {
    staged: NamedTempFile,
    target: PathBuf,
}

impl Replacement {
    /// It goes through any link, and keeps the owner and those of the mode's bits that are in `mask`, so that whoever
    /// could read the file still can.
    pub(crate) fn stage(
        path: &Path,
        mask: u32,
        write: impl FnOnce(&File) -> io::Result<()>,
    ) -> io::Result<Self> {
        let target = fs::canonicalize(path)?;
        let (before, staged) = (fs::metadata(&target)?, beside(&target, write)?);
        fchown(staged.as_file(), Some(before.uid()), Some(before.gid())).map_err(|error| {
            io::Error::other(format!("its owner and group cannot be kept ({error}); run this as its owner"))
        })?;
        staged.as_file().set_permissions(Permissions::from_mode(before.mode() & mask))?;
        Ok(Self { staged, target })
    }

    pub(crate) fn commit(self) -> io::Result<()> {
        Ok(self.staged.persist(self.target).map(drop)?)
    }
}

/// Writes a file of mode 0600 in the folder of `path`, for a rename to put in place.
pub(crate) fn beside(path: &Path, write: impl FnOnce(&File) -> io::Result<()>) -> io::Result<NamedTempFile> {
    // Its own message would name the temporary file.
    let reword = |error: io::Error| match error.kind() {
        io::ErrorKind::NotFound => io::Error::other("its folder does not exist"),
        kind => kind.into(),
    };
    let staged = NamedTempFile::new_in(path.with_file_name(".")).map_err(reword)?;
    write(staged.as_file())?;
    staged.as_file().sync_all()?;
    Ok(staged)
}
