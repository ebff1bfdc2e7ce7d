use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use zeroize::Zeroizing;

use crate::base::diagnostic::Origin;

/// Where certificates, keys or CRLs come from: a file, which is read again when it changes, or bytes.
///
/// Paths convert into it, so `"server.pem"` will do wherever one is asked for. A string is always a path.
///
/// ```
/// # let pki = handclasp::testing::Pki::new();
/// # let pem_from_a_database = pki.ca_pem();
/// use handclasp::config::{ClientValidation, Source};
///
/// let validation = ClientValidation::require("ca.crt").ca(Source::bytes("partner CA", pem_from_a_database));
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Source(pub(crate) Content);

impl Source {
    /// A file.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self(Content::File(path.into()))
    }

    /// Bytes in any form that a file may have. `label` stands for them in diagnostics.
    ///
    /// A port knows its CAs and CRLs by their labels from one reload to the next, as it knows files by their paths. So
    /// keep a label the same when the bytes change: an older or damaged CRL then cannot replace the one in force.
    pub fn bytes(label: impl Into<String>, bytes: impl Into<Vec<u8>>) -> Self {
        Self(Content::Bytes {
            label: label.into(),
            bytes: SecretBytes(Arc::new(Zeroizing::new(bytes.into()))),
        })
    }

    #[cfg(feature = "gateway")]
    pub(crate) fn has_the_label_of(&self, other: &Self) -> bool {
        matches!((&self.0, &other.0), (Content::Bytes { label, .. }, Content::Bytes { label: theirs, .. }) if label == theirs)
    }

    pub(crate) fn origin(&self) -> Origin {
        match &self.0 {
            Content::File(path) => Origin::new(path),
            Content::Bytes { label, .. } => Origin::new(label),
        }
    }
}

/// The files that a configuration was made from: the path that was given, the file and its content.
///
/// A watcher starts from them where a file does not come to rest, and a reload knows by them a file that is cut short.
#[derive(Clone, Default)]
#[cfg_attr(not(any(feature = "watch", feature = "yaml")), allow(dead_code))]
pub(crate) struct ReadFiles(pub(crate) Vec<(PathBuf, PathBuf, SharedBytes)>);

pub(crate) type SharedBytes = Arc<Zeroizing<Vec<u8>>>;

/// Secrets are among them.
impl fmt::Debug for ReadFiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|(_, file, _)| file)).finish()
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Content::File(_) => write!(f, "File({:?})", self.origin().to_string()),
            bytes => bytes.fmt(f),
        }
    }
}

// Listed one by one: an impl for every `AsRef<Path>` would rule out conversions from any other foreign type.
macro_rules! from_paths {
    ($($path:ty),*) => {$(
        impl From<$path> for Source {
            fn from(path: $path) -> Self {
                Self::file(path)
            }
        }
    )*};
}

from_paths!(&str, &String, String, &Path, &PathBuf, PathBuf);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Content {
    File(PathBuf),
    Bytes { label: String, bytes: SecretBytes },
}

/// Bytes that may hold a private key: wiped when dropped, and never printed.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct SecretBytes(SharedBytes);

impl std::ops::Deref for SecretBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl std::hash::Hash for SecretBytes {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self[..].hash(state);
    }
}

impl fmt::Debug for SecretBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{} bytes>", self.len())
    }
}
