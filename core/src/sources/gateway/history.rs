//! What earlier translations have seen, by which a bad change to an object is told from a meant one.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::manifests::{Kind, Pair};

/// What a running server remembers from one translation to the next. Give the same one to the [`Options`](super::Options) of each.
///
/// With it, a Secret whose renewal is broken keeps its last good pair, and a `ca.crl` that goes missing closes its port.
/// Clones share it.
#[derive(Clone, Default)]
pub struct History(Arc<Mutex<Seen>>);

#[derive(Default)]
pub(super) struct Seen {
    /// The last good pair of each Secret that a listener serves, by `namespace/name`.
    pub(super) pairs: HashMap<String, Pair>,
    /// The objects of client CAs that have had a CRL, and have not said that they have none.
    pub(super) with_crl: HashSet<(Kind, String)>,
}

impl Seen {
    /// Forgets the pairs that are not served. An object with a CRL may come back, so it stays until there are many.
    pub(super) fn prune(
        &mut self,
        is_served: impl Fn(&String) -> bool,
        is_used: impl Fn(&(Kind, String)) -> bool,
    ) {
        self.pairs.retain(|id, _| is_served(id));
        if self.with_crl.len() > MAX_WITH_CRL {
            self.with_crl.retain(is_used);
        }
    }
}

const MAX_WITH_CRL: usize = 10_000;

impl History {
    pub(super) fn seen(&self) -> MutexGuard<'_, Seen> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("History").finish_non_exhaustive()
    }
}
