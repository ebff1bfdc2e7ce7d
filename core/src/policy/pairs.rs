//! What one entry of a listener's list stands for.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::pki::certificate_set::CertificateSet;
use crate::pki::key_files::KeyPair;
use crate::pki::name_index::NameIndex;

/// Compared by address: the file cache hands out one allocation for as long as nothing in it changes.
#[derive(Clone, Debug)]
pub(crate) enum Pairs {
    /// None if it cannot be served.
    One(Option<KeyPair>),
    Folder(Arc<NameIndex>),
    Set(CertificateSet),
}

impl Pairs {
    /// Those of now, by file.
    pub(crate) fn list(&self) -> Vec<KeyPair> {
        let mut pairs = match self {
            Self::One(pair) => Vec::from_iter(pair.clone()),
            Self::Folder(index) => index.iter().cloned().collect(),
            Self::Set(set) => set.index().iter().cloned().collect(),
        };
        pairs.sort_unstable_by(|a, b| {
            let [a, b] =
                [a, b].map(|pair| (pair.origin().file().map(|file| file.as_os_str()), pair.fingerprint()));
            a.cmp(&b)
        });
        pairs
    }

    fn address(&self) -> usize {
        match self {
            Self::One(pair) => pair.as_ref().map_or(0, KeyPair::address),
            Self::Folder(index) => Arc::as_ptr(index).addr(),
            Self::Set(set) => set.address(),
        }
    }
}

impl PartialEq for Pairs {
    fn eq(&self, other: &Self) -> bool {
        self.address() == other.address()
    }
}

impl Eq for Pairs {}

impl Hash for Pairs {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.address().hash(state);
    }
}
