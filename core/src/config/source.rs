use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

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
        Self(Content::Bytes { label: label.into(), bytes: SecretBytes::new(bytes.into()) })
    }

    pub(crate) fn origin(&self) -> Origin {
        match &self.0 {
            Content::File(path) => Origin::new(path),
            Content::Bytes { label, .. } => Origin::new(label),
        }
    }
}

/// A file that a front end makes a configuration from, as it was when it was read.
#[derive(Clone)]
#[cfg_attr(not(feature = "watch"), allow(dead_code, reason = "only the watcher asks for `root`"))]
pub struct ConfigFile {
    /// The file or folder that was named.
    pub(crate) root: PathBuf,
    pub(crate) path: PathBuf,
    pub(crate) bytes: SharedBytes,
}

impl ConfigFile {
    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What it holds.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

// It may hold Secrets.
impl fmt::Debug for ConfigFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ConfigFile").field(&self.path).finish()
    }
}

pub(crate) type SharedBytes = Arc<Zeroizing<Vec<u8>>>;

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
pub(crate) struct SecretBytes {
    /// Taken once, since they are keys in tables that may grow while one tenant is changed.
    hash: u64,
    bytes: SharedBytes,
}

impl SecretBytes {
    fn new(bytes: Vec<u8>) -> Self {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self { hash: HASHER.hash_one(&bytes), bytes: Arc::new(Zeroizing::new(bytes)) }
    }
}

impl std::ops::Deref for SecretBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl std::hash::Hash for SecretBytes {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

impl fmt::Debug for SecretBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{} bytes>", self.len())
    }
}
