//! Who else can get at a file.

use crate::config::{Content, Source};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    None,
    Read,
    Write,
}

/// What a file's mode allows those who are neither its owner nor in its group. Where there are no modes, nothing.
pub(crate) fn access_of_others(source: &Source) -> Access {
    let Content::File(path) = &source.0 else { return Access::None };
    let metadata = std::fs::metadata(path);
    #[cfg(unix)]
    let mode = metadata.map_or(0, |file| std::os::unix::fs::MetadataExt::mode(&file));
    #[cfg(not(unix))]
    let mode = metadata.map_or(0, |_| 0);
    match mode & 0o006 {
        0 => Access::None,
        0o004 => Access::Read,
        _ => Access::Write,
    }
}
