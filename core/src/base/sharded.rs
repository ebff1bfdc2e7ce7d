//! A hash map in small parts, so that neither growing it nor changing a clone of it takes long.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::RandomState;

/// Clones share each part until one of them changes it. A lookup misses the cache half as often as in a persistent trie.
#[derive(Clone, Debug)]
pub(crate) struct Sharded<K, V> {
    /// Empty until the first entry.
    shards: Vec<Option<Arc<HashMap<K, V>>>>,
    hasher: RandomState,
}

impl<K: Hash + Eq + Clone, V: Clone> Sharded<K, V> {
    pub(crate) fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.shards.get(self.place(key))?.as_ref()?.get(key)
    }

    /// The part that `key` belongs in.
    pub(crate) fn shard(&mut self, key: &(impl Hash + ?Sized)) -> &mut HashMap<K, V> {
        let place = self.place(key);
        self.shards.resize(SHARDS, None);
        Arc::make_mut(self.shards[place].get_or_insert_default())
    }

    pub(crate) fn shards(&mut self) -> impl Iterator<Item = &mut HashMap<K, V>> {
        self.shards.iter_mut().flatten().map(Arc::make_mut)
    }

    #[cfg(feature = "quic")]
    pub(crate) fn values(&self) -> impl Iterator<Item = &V> {
        self.shards.iter().flatten().flat_map(|shard| shard.values())
    }

    pub(crate) fn is_unused(&self) -> bool {
        self.shards.is_empty()
    }

    fn place(&self, key: &(impl Hash + ?Sized)) -> usize {
        self.hasher.hash_one(key) as usize % SHARDS
    }
}

impl<K, V> Default for Sharded<K, V> {
    fn default() -> Self {
        Self { shards: Vec::new(), hasher: RandomState::default() }
    }
}

const SHARDS: usize = 128;
