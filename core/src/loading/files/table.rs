//! What one load looks at, and tables that forget whatever it did not ask for.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::{Duration, SystemTime};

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
pub(super) struct Table<K, V>(HashMap<K, (V, Visit)>);

impl<K: Hash + Eq, V> Table<K, V> {
    pub(super) fn visit(&mut self, key: K, new: impl FnOnce() -> V) -> (&mut V, Visit) {
        let (value, next) = self.0.entry(key).or_insert_with(|| (new(), Visit::New));
        (value, std::mem::replace(next, Visit::Again))
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = (&K, &mut V)> {
        self.0.iter_mut().map(|(key, (value, _))| (key, value))
    }
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

/// What every table does at the two ends of a load.
pub(super) trait Visited {
    fn begin(&mut self);

    fn finish(&mut self);
}

impl<K, V> Visited for Table<K, V> {
    fn begin(&mut self) {
        self.0.values_mut().for_each(|(_, next)| *next = Visit::First);
    }

    fn finish(&mut self) {
        self.0.retain(|_, (_, next)| *next == Visit::Again);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Visit {
    New,
    /// The first in this load.
    First,
    Again,
}

/// A table of singly listed files, whatever they hold.
pub(super) trait FileTable: Visited {
    fn entries(&mut self) -> Vec<(&[Source], &mut dyn Entry)>;

    fn is_stale(&mut self) -> bool {
        self.entries().into_iter().any(|(sources, entry)| entry.is_stale(sources))
    }
}

/// Its key is the files, and whatever else decides how they are read.
impl<K: Hash + Eq, V: Entry> FileTable for Table<(Vec<Source>, K), V> {
    fn entries(&mut self) -> Vec<(&[Source], &mut dyn Entry)> {
        self.iter_mut().map(|((sources, _), entry)| (&sources[..], entry as _)).collect()
    }
}

pub(super) trait Entry {
    /// Whether reading `sources` again would find a change.
    fn is_stale(&mut self, sources: &[Source]) -> bool;
}

/// Enough for a writer that is not stalled, and short enough for a withdrawal.
const PATIENCE: Duration = Duration::from_millis(300);
