//! Certificates that change while they are served.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use arc_swap::{ArcSwap, Guard};

use super::key_files::KeyPair;
use super::name_index::NameIndex;
use crate::base::diagnostic::{Diagnostic, Diagnostics};
use crate::base::name::HostPattern;
use crate::base::sync::Mutex;

/// Key pairs under keys of your own, which any thread may change while listeners serve them. Clones share them.
///
/// Give it to a listener with [`CertificateConfig::set`](crate::config::CertificateConfig::set). Each pair is served
/// for its own names, from the moment that the call which adds it returns. No handshake waits for a change.
///
/// Hold a pair that a tenant supplies to that tenant's names, with [`KeyPair::limited_to`]. Otherwise it can take
/// another's name, which is [reported](CertificateSet::clashes).
///
/// ```
/// # let pki = handclasp::testing::Pki::new();
/// # let pair = pki.issue("shop", &["shop.example.org"]).key_pair();
/// use handclasp::config::{CertificateConfig, Config, ListenerConfig, PortConfig};
/// use handclasp::{CertificateSet, Engine};
///
/// let tenants = CertificateSet::new();
/// let listener = ListenerConfig::new().certificate(CertificateConfig::set(&tenants)).strict_sni(true);
/// let engine = Engine::new(Config::builder().port(PortConfig::named("https").listener(listener)).build()?)?;
///
/// tenants.insert("shop", pair.limited_to(&["shop.example.org".parse()?]))?;
/// pki.connect(&engine.ports()[0], "shop.example.org", None)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Default)]
pub struct CertificateSet(Arc<Shared>);

#[derive(Default)]
struct Shared {
    /// Its lock puts changes in order. Not a hash table, whose growth would make one change in many slow.
    by_key: Mutex<BTreeMap<String, KeyPair>>,
    by_name: ArcSwap<NameIndex>,
    /// Kept until the next change, since every load asks. It is locked only under `by_key`.
    clashes: Mutex<Option<Diagnostics>>,
}

impl CertificateSet {
    /// An empty set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds `pair`, in the place of any that `key` had.
    ///
    /// # Errors
    ///
    /// If it names no host and no address, so that it could never be served. `key` then keeps what it had.
    pub fn insert(&self, key: impl Into<String>, pair: KeyPair) -> Result<(), Diagnostic> {
        self.apply([(key, Some(pair))]).or_else(|faults| faults.into_iter().next().map_or(Ok(()), Err))
    }

    /// Withdraws the pair that `key` has, and gives it.
    pub fn remove(&self, key: &str) -> Option<KeyPair> {
        self.change(vec![(key.into(), None)]).pop()
    }

    /// Makes several changes, in order, as one: no handshake sees them half made. `None` removes a key.
    ///
    /// # Errors
    ///
    /// One for each pair that [`CertificateSet::insert`] would refuse. Such a pair fails alone: its key keeps what it
    /// had, and the other changes have been made.
    pub fn apply<K: Into<String>>(
        &self,
        changes: impl IntoIterator<Item = (K, Option<KeyPair>)>,
    ) -> Result<(), Diagnostics> {
        let mut changes = Vec::from_iter(changes.into_iter().map(|(key, pair)| (key.into(), pair)));
        let mut faults = Diagnostics::default();
        changes.retain(|(key, pair)| {
            let Some(why) = pair.as_ref().and_then(KeyPair::why_nameless) else { return true };
            let message =
                format!("the certificate for `{}` is not served: {}", key.escape_debug(), why.message());
            faults.push(Diagnostic::error(why.code(), message, why.remedy()));
            false
        });
        self.change(changes.clone());
        let index = self.0.by_name.load_full();
        for (key, pair) in &changes {
            if let Some((name, other)) = pair.as_ref().and_then(|pair| index.clash(pair)) {
                let warning = clash(key, name, other.subject());
                tracing::warn!(code = warning.code(), "{warning}");
            }
        }
        if faults.is_empty() { Ok(()) } else { Err(faults) }
    }

    /// A `name_clash` warning for each pair that competes for a name with another, up to 100. The first call after
    /// a change looks at every pair.
    ///
    /// They are also among the [findings](crate::Engine::diagnostics) of each load, and a pair that clashes as it is
    /// added is logged. Pairs that were [limited](KeyPair::limited_to) are not reported.
    pub fn clashes(&self) -> Diagnostics {
        let by_key = self.0.by_key.lock();
        self.0.clashes.lock().get_or_insert_with(|| find_clashes(&by_key, &self.index())).clone()
    }

    /// The pair that `key` has.
    pub fn get(&self, key: &str) -> Option<KeyPair> {
        self.0.by_key.lock().get(key).cloned()
    }

    /// How many keys it has.
    pub fn len(&self) -> usize {
        self.0.by_key.lock().len()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(crate) fn index(&self) -> Guard<Arc<NameIndex>> {
        self.0.by_name.load()
    }

    /// The same for all clones of one set.
    pub(crate) fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// Gives the pairs that have left, to be dropped outside the lock: that may run a signer's code.
    fn change(&self, changes: Vec<(String, Option<KeyPair>)>) -> Vec<KeyPair> {
        let (mut by_key, mut left) = (self.0.by_key.lock(), Vec::new());
        let mut index = NameIndex::clone(&self.index());
        for (key, new) in changes {
            let old = match &new {
                Some(pair) => by_key.insert(key, pair.clone()),
                None => by_key.remove(&key),
            };
            index.replace(old.as_ref(), new.as_ref());
            left.extend(old);
        }
        self.0.by_name.store(Arc::new(index));
        *self.0.clashes.lock() = None;
        left
    }
}

impl fmt::Debug for CertificateSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CertificateSet").field("len", &self.len()).finish()
    }
}

fn find_clashes(by_key: &BTreeMap<String, KeyPair>, index: &NameIndex) -> Diagnostics {
    let all = by_key.iter().filter_map(|(key, pair)| Some((key, index.clash(pair)?)));
    let found = Vec::from_iter(all.take(MAX_CLASHES));
    let mut keys = HashMap::<_, &str>::from_iter(found.iter().map(|(_, (_, other))| (other.address(), "")));
    for (key, pair) in by_key.iter().filter(|_| !found.is_empty()) {
        keys.entry(pair.address()).and_modify(|slot| *slot = key);
    }
    found.iter().map(|(key, (name, other))| clash(key, name, keys[&other.address()])).collect()
}

fn clash(key: &str, name: &HostPattern, other: &str) -> Diagnostic {
    let message = format!(
        "the certificate for `{key}` names {name}, and may be served in the place of that for `{other}`"
    );
    Diagnostic::warning(
        "name_clash",
        message,
        "hold each pair to its owner's names with `KeyPair::limited_to`",
    )
}

const MAX_CLASHES: usize = 100;
