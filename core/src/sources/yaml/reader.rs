use std::path::{Path, PathBuf};

use crate::base::diagnostic::Diagnostic;
use crate::sources::tree::Field;

/// Turns the tree into the model. Where a value is at fault it carries on with a harmless one, so that the
/// model's own checks find what else is wrong; that model is never used.
#[derive(Clone, Copy)]
pub(super) struct Reader<'a> {
    pub(super) folder: &'a Path,
}

impl Reader<'_> {
    pub(super) fn path(self, field: Field<'_>) -> Option<PathBuf> {
        // It may hold a PIN, and a path is quoted wherever it is at fault.
        if field.text()?.to_ascii_lowercase().starts_with("pkcs11:") {
            let remedy = "a key in an HSM goes under `key_uri`; everything else must be a file";
            field.report(Diagnostic::error(
                "invalid_value",
                "a PKCS#11 URI stands where a path is expected",
                remedy,
            ));
            return None;
        }
        field.convert("the path of a file or folder", |text| {
            (!text.is_empty()).then(|| self.folder.join(text))
        })
    }

    pub(super) fn paths<'a>(self, block: Field<'a>, key: &str) -> Vec<PathBuf> {
        block.list(key).filter_map(|item| self.path(item)).collect()
    }
}
