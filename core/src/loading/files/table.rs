//! What one load looks at, and tables that forget whatever it did not ask for.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::base::sharded::Sharded;
use crate::config::Source;

/// The load that is under way, or the last one.
#[derive(Clone)]
pub(crate) struct Pass {
    pub(super) scope: Scope,
    pub(super) now: SystemTime,
    /// When time alone changes what a load would give.
    pub(crate) due: Deadline,
    /// How much longer it may wait for files of CAs that have just gone bad.
    pub(super) patience: Duration,
}

impl Pass {
    pub(super) fn new(scope: Scope, now: SystemTime) -> Self {
        Self { scope, now, due: Deadline::default(), patience: PATIENCE }
    }
}

/// How much of the file system a load looks at. Either way, only what changed is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    /// Every file.
    All,
    /// Every singly listed file. Folders are taken as the last poll left them.
    Polled,
    /// Of those that it knows, only the files of CRLs, and those of CAs that have gone bad.
    Crls,
    /// None that it knows: only what a supplier brings has changed.
    Supplied,
}

impl Scope {
    /// A file is read at most once a load, so that all ports see one version of it.
    pub(super) fn looks_at(self, visit: Visit) -> bool {
        visit == Visit::New || visit == Visit::First && matches!(self, Self::All | Self::Polled)
    }

    /// The same for the files that [`Scope::Crls`] is about.
    pub(super) fn looks_at_urgent(self, visit: Visit) -> bool {
        self.looks_at(visit) || visit == Visit::First && self == Self::Crls
    }
}

/// The earliest of some moments.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Deadline(pub(crate) Option<SystemTime>);

impl Deadline {
    /// Brings it forward to `moment`, if that is sooner.
    pub(crate) fn by(&mut self, moment: Option<SystemTime>) {
        self.0 = self.0.into_iter().chain(moment).min();
    }

    pub(crate) fn has_passed(self, now: SystemTime) -> bool {
        self.0.is_some_and(|due| due <= now)
    }
}

#[derive(Clone)]
pub(crate) struct Table<K, V> {
    /// Each with how often it has been asked for since the last load of all ports began.
    entries: Sharded<K, (V, usize)>,
    /// What each tenant has asked for, so that it can be loaded again by itself.
    by_tenant: BTreeMap<Arc<str>, Vec<K>>,
    /// While a tenant is loaded: what it had before, and what it has asked for now.
    turn: Option<(Vec<K>, Vec<K>)>,
}

impl<K: Hash + Eq + Clone, V: Clone> Table<K, V> {
    pub(crate) fn visit(&mut self, key: K, new: impl FnOnce(&K) -> V) -> (&mut V, Visit) {
        self.turn.iter_mut().for_each(|(_, asked)| asked.push(key.clone()));
        let mut visit = Visit::First;
        let (value, uses) = self.entries.shard(&key).entry(key).or_insert_with_key(|key| {
            visit = Visit::New;
            (new(key), 0)
        });
        *uses += 1;
        (value, if *uses > 1 { Visit::Again } else { visit })
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = (&K, &mut V)> {
        self.entries.shards().flatten().map(|(key, (value, _))| (key, value))
    }
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self { entries: Sharded::default(), by_tenant: BTreeMap::new(), turn: None }
    }
}

/// What every table does at the two ends of a load, and of each tenant's part in one.
pub(crate) trait Visited {
    fn begin(&mut self);

    fn finish(&mut self);

    /// What other ports use too then counts as visited, so it is not read again behind their backs.
    fn begin_tenant(&mut self, name: &str);

    fn finish_tenant(&mut self, name: &Arc<str>);
}

impl<K: Hash + Eq + Clone, V: Clone> Visited for Table<K, V> {
    fn begin(&mut self) {
        self.by_tenant.clear();
        self.entries.shards().flatten().for_each(|(_, (_, uses))| *uses = 0);
    }

    fn finish(&mut self) {
        self.entries.shards().for_each(|shard| shard.retain(|_, (_, uses)| *uses > 0));
    }

    fn begin_tenant(&mut self, name: &str) {
        let earlier = self.by_tenant.remove(name).unwrap_or_default();
        earlier.iter().for_each(|key| {
            self.entries.shard(key).get_mut(key).into_iter().for_each(|(_, uses)| *uses -= 1)
        });
        self.turn = Some((earlier, Vec::new()));
    }

    fn finish_tenant(&mut self, name: &Arc<str>) {
        let (earlier, mut asked) = self.turn.take().unwrap_or_default();
        for key in earlier {
            if self.entries.get(&key).is_some_and(|(_, uses)| *uses == 0) {
                self.entries.shard(&key).remove(&key);
            }
        }
        if !asked.is_empty() {
            asked.shrink_to_fit();
            self.by_tenant.insert(name.clone(), asked);
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Visit {
    New,
    /// The first in this load.
    First,
    Again,
}

/// A table of singly listed files, whatever they hold.
pub(super) trait FileTable: Visited {
    fn entries(&mut self) -> Vec<(&[Source], &mut dyn Entry)>;

    fn is_stale_for(&mut self, tenant: &str) -> bool;

    fn is_stale(&mut self) -> bool {
        self.entries().into_iter().any(|(sources, entry)| entry.is_stale(sources))
    }
}

/// Its key is the files, and whatever else decides how they are read.
impl<K: Hash + Eq + Clone, V: Entry + Clone> FileTable for Table<(Vec<Source>, K), V> {
    fn entries(&mut self) -> Vec<(&[Source], &mut dyn Entry)> {
        self.iter_mut().map(|((sources, _), entry)| (&sources[..], entry as _)).collect()
    }

    fn is_stale_for(&mut self, tenant: &str) -> bool {
        let mut keys = self.by_tenant.get(tenant).into_iter().flatten();
        keys.any(|key| {
            self.entries
                .shard(key)
                .get_mut(key)
                .is_some_and(|(entry, uses)| *uses > 1 && entry.is_stale(&key.0))
        })
    }
}

pub(super) trait Entry {
    /// Whether reading `sources` again would find a change.
    fn is_stale(&mut self, sources: &[Source]) -> bool;
}

/// Enough for a writer that is not stalled, and short enough for a withdrawal.
const PATIENCE: Duration = Duration::from_millis(300);
