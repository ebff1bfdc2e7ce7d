//! Chains that were verified lately, so that a returning client costs no signature check for its chain.

use std::collections::HashMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::sync::{Arc, RwLock};
use std::time::SystemTime;

use rustls_pki_types::CertificateDer;

use crate::pki::validation::Identity;
use crate::tls::Sha256;

/// One policy's cache. Nobody waits on it: a busy shard is a miss.
pub(super) struct ChainCache {
    /// Part of every key, so that what another policy verified can never be found here.
    policy: u64,
    chains: Arc<Chains>,
}

/// The room in which one or more policies keep theirs.
pub(crate) struct Chains {
    shards: [RwLock<Shard>; SHARDS],
    generation: usize,
}

impl Chains {
    /// With two generations, 8,192 chains: about 20 MB of typical ones.
    pub(crate) fn for_a_port() -> Arc<Self> {
        Arc::new(Self { shards: Default::default(), generation: 128 })
    }

    /// Eight times that.
    pub(crate) fn for_tenants() -> Arc<Self> {
        Arc::new(Self { shards: Default::default(), generation: 1024 })
    }
}

impl fmt::Debug for Chains {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Chains").finish_non_exhaustive()
    }
}

/// When `young` fills it becomes `old`, so an entry that nobody uses is soon gone.
#[derive(Default)]
struct Shard {
    young: HashMap<Key, Entry, foldhash::fast::RandomState>,
    old: HashMap<Key, Entry, foldhash::fast::RandomState>,
}

#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub(super) identity: Identity,
    /// When verifying the chain again is sure to give this same identity.
    pub(super) holds: RangeInclusive<SystemTime>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Key([u8; 32]);

pub(super) enum Hit {
    Young(Identity),
    /// To be inserted again if it is to stay.
    Old(Entry),
}

impl ChainCache {
    pub(super) fn new(policy: u64, chains: Arc<Chains>) -> Self {
        Self { policy, chains }
    }

    pub(super) fn key(&self, chain: &[CertificateDer<'_>]) -> Key {
        let mut hash = Sha256::new();
        hash.update(&self.policy.to_be_bytes());
        for der in chain {
            hash.update(&der.len().to_be_bytes());
            hash.update(der);
        }
        Key(hash.finish())
    }

    pub(super) fn get(&self, key: &Key, now: SystemTime) -> Option<Hit> {
        let shard = self.shard(key).try_read().ok()?;
        let current = |entry: &&Entry| entry.holds.contains(&now);
        match shard.young.get(key).filter(current) {
            Some(entry) => Some(Hit::Young(entry.identity.clone())),
            None => shard.old.get(key).filter(current).cloned().map(Hit::Old),
        }
    }

    pub(super) fn insert(&self, key: Key, entry: Entry) {
        let Ok(mut shard) = self.shard(&key).try_write() else { return };
        if shard.young.len() >= self.chains.generation {
            shard.old = std::mem::take(&mut shard.young);
        }
        shard.young.insert(key, entry);
    }

    fn shard(&self, key: &Key) -> &RwLock<Shard> {
        &self.chains.shards[usize::from(key.0[0]) % SHARDS]
    }
}

const SHARDS: usize = 32;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_bounded_and_keeps_what_is_used() {
        let (cache, now) = (ChainCache::new(0, Chains::for_a_port()), SystemTime::UNIX_EPOCH);
        let entry = Entry { identity: Identity::new(vec![], 0), holds: now..=now };
        let key = |number: u32| cache.key(&[number.to_be_bytes().to_vec().into()]);
        let (regular, once) = (key(0), key(1));
        for number in 0..30_000 {
            cache.insert(key(number), entry.clone());
            if let Hit::Old(entry) = cache.get(&regular, now).unwrap() {
                cache.insert(regular, entry);
            }
        }
        assert!(cache.get(&once, now).is_none());
        let held = cache
            .chains
            .shards
            .iter()
            .map(|shard| shard.read().unwrap())
            .map(|shard| shard.young.len() + shard.old.len());
        assert!(held.sum::<usize>() <= 8192);
    }

    #[test]
    fn the_key_depends_on_where_the_chain_is_cut() {
        let cache = ChainCache::new(0, Chains::for_a_port());
        let key = |parts: [&[u8]; 2]| cache.key(&parts.map(CertificateDer::from));
        assert_ne!(key([b"ab", b"c"]), key([b"a", b"bc"]));
    }
}
