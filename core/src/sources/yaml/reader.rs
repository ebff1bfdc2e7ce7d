use std::path::{Path, PathBuf};

use super::Field;

/// Turns the tree into the model. Where a value is at fault it carries on with a harmless one, so that the
/// model's own checks find what else is wrong; that model is never used.
#[derive(Clone, Copy)]
pub(super) struct Reader<'a> {
    pub(super) folder: &'a Path,
}

impl Reader<'_> {
    pub(super) fn path(self, field: Field<'_>) -> Option<PathBuf> {
        field.convert("the path of a file or folder", |text| {
            (!text.is_empty()).then(|| self.folder.join(text))
        })
    }

    pub(super) fn paths<'a>(self, block: Field<'a>, key: &str) -> Vec<PathBuf> {
        block.list(key).filter_map(|item| self.path(item)).collect()
    }
}
