//! Reading one file, within a limit.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use zeroize::Zeroizing;

use crate::base::diagnostic::{Diagnostic, Origin, is_pem_text};

/// Reads a regular file of at most `limit` bytes.
pub(crate) fn read_file(path: &Path, limit: u64) -> Result<Zeroizing<Vec<u8>>, Diagnostic> {
    read_known_file(path, None, limit).map_err(|error| error.describe(path))
}

/// The same, for a caller that may have just asked for its metadata.
pub(crate) fn read_known_file(
    path: &Path,
    known: Option<fs::Metadata>,
    limit: u64,
) -> Result<Zeroizing<Vec<u8>>, ReadError> {
    use ReadError::{System, Unfit};

    // Checked before opening, because opening a device can have effects of its own.
    check_shape(&known.map_or_else(|| fs::metadata(path), Ok).map_err(System)?, limit).map_err(Unfit)?;
    let file = open_without_blocking(path).map_err(System)?;
    let metadata = file.metadata().map_err(System)?;
    check_shape(&metadata, limit).map_err(Unfit)?;
    // Room for it all, so that growing leaves no copy of a key behind.
    let (size, mut file) = (metadata.len() as usize, file.take(limit.saturating_add(1)));
    let mut bytes = Zeroizing::new(vec![0; size + 1]);
    let count = file.read(&mut bytes).ok();
    bytes.truncate(count.unwrap_or(0));
    // A read that stops at the stated size has met the end.
    if count != Some(size) {
        file.read_to_end(&mut bytes).map_err(System)?;
    }
    check_size(bytes.len() as u64, limit).map(|()| bytes).map_err(Unfit)
}

pub(crate) enum ReadError {
    System(io::Error),
    /// It is too large, or no regular file.
    Unfit(Diagnostic),
}

impl ReadError {
    pub(crate) fn describe(self, path: &Path) -> Diagnostic {
        match self {
            Self::System(error) => unreadable(path, error),
            Self::Unfit(fault) => fault.at(&Origin::new(path)),
        }
    }
}

pub(crate) fn check_size(size: u64, limit: u64) -> Result<(), Diagnostic> {
    match size <= limit {
        true => Ok(()),
        false => Err(Diagnostic::error(
            "file_too_large",
            format!("it holds {size} bytes, and the limit for this kind of file is {limit}"),
            "check that this is the right file, or split it",
        )),
    }
}

/// The error for a file or folder that the system would not let us read.
pub(crate) fn unreadable(path: &Path, error: io::Error) -> Diagnostic {
    let fault = match error.kind() {
        _ if is_pem_text(path) => Diagnostic::error(
            "text_as_path",
            "a file's content stands where its path belongs",
            "put it in a file and name that; in code, use `Source::bytes`",
        ),
        io::ErrorKind::NotFound if path.is_symlink() => Diagnostic::error(
            MISSING,
            "it is a symbolic link to something that does not exist",
            "mend the link",
        ),
        io::ErrorKind::NotFound => Diagnostic::error(
            MISSING,
            "it does not exist",
            match std::path::absolute(path) {
                Ok(whole) if whole != path => format!(
                    "check the path, which leads to {}; in a configuration file, paths start at its folder",
                    whole.display()
                ),
                _ => "check the path".into(),
            },
        ),
        io::ErrorKind::PermissionDenied => Diagnostic::error(
            UNREADABLE,
            "permission to read it was denied",
            "let the user that runs the server read it and enter its folder",
        ),
        _ => Diagnostic::error(
            UNREADABLE,
            format!("it cannot be read: {error}"),
            "check the path, the file system and the limit on open files",
        ),
    };
    fault.at(&Origin::new(path))
}

fn check_shape(metadata: &fs::Metadata, limit: u64) -> Result<(), Diagnostic> {
    if metadata.is_file() {
        return check_size(metadata.len(), limit);
    }
    let what = if metadata.is_dir() { "a folder" } else { "a pipe, socket or device" };
    Err(Diagnostic::error("not_a_file", format!("it is {what}, not a file"), "name a regular file"))
}

/// The path may have become a FIFO since it was checked, and opening one waits for a writer.
fn open_without_blocking(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::custom_flags(&mut options, libc::O_NONBLOCK | libc::O_NOCTTY);
    options.read(true).open(path)
}

/// The code of the error for a path that does not exist.
const MISSING: &str = "file_missing";
/// The code of the error for any other failure to read.
const UNREADABLE: &str = "file_unreadable";
/// The code of the error for a certificate that its own settings say not to trust.
pub(crate) const DISTRUSTED: &str = "distrusted_certificate";

/// For a file of CAs: about 10,000 of them. Mozilla's whole root store is a quarter of a megabyte.
pub(crate) const CA_LIMIT: u64 = 16 << 20;
/// For a file of CRLs. In PEM, 500,000 entries with 20-byte serials and reasons take 36 MB.
pub(crate) const CRL_LIMIT: u64 = 128 << 20;
/// For a configuration file or a file of Gateway objects, which may hold thousands of Secrets.
#[cfg(any(feature = "yaml", feature = "watch"))]
pub(crate) const CONFIG_LIMIT: u64 = 64 << 20;
/// For a chain, a key, an OCSP response or ticket keys.
pub(crate) const SMALL_LIMIT: u64 = 1 << 20;
