//! Which files of configuration a path stands for.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::base::diagnostic::Diagnostic;

/// The file itself, or every YAML and JSON file in and below a folder, sorted and without dot names.
pub(crate) fn documents_at(path: &Path) -> Result<Vec<PathBuf>, Diagnostic> {
    let path = path.to_owned();
    if !path.is_dir() {
        return Ok(vec![path]);
    }
    let (mut files, mut folders, mut visited) = (Vec::new(), vec![path], HashSet::new());
    while let Some(folder) = folders.pop() {
        let unreadable = |error| super::unreadable(&folder, error);
        // A symbolic link may lead back up.
        if !visited.insert(fs::canonicalize(&folder).map_err(unreadable)?) {
            continue;
        }
        for entry in fs::read_dir(&folder).map_err(unreadable)? {
            let entry = entry.map_err(unreadable)?;
            let path = entry.path();
            let has_extension = |known| path.extension().is_some_and(|own| own.eq_ignore_ascii_case(known));
            match entry.file_name().as_encoded_bytes() {
                [b'.', ..] => {}
                _ if path.is_dir() => folders.push(path),
                _ if ["yaml", "yml", "json"].into_iter().any(has_extension) => files.push(path),
                _ => {}
            }
        }
    }
    files.sort();
    Ok(files)
}
