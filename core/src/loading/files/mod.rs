//! The cache of every file that a configuration names, with the last good content of each.
//!
//! One load is [`FileCache::begin`], a call for each thing that it needs, and [`FileCache::finish`]. The calls repeat
//! their diagnostics for as long as those stand. Between loads, [`FileCache::poll`] says whether one is due.

#![cfg_attr(not(feature = "watch"), allow(dead_code, reason = "only the watcher polls"))]

mod cached;
mod folder;
mod pair;
mod report;
mod supplied;
#[cfg(test)]
mod tests;
mod trusted;

use std::any::{Any, TypeId};
use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::hash::Hash;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

pub(crate) use self::cached::Cached;
#[cfg(feature = "watch")]
pub(crate) use self::cached::inode;
use self::folder::Folder;
use self::pair::{KeyAccess, Pair, read_pair};
use self::report::Report;
pub(crate) use self::supplied::FetchedCrls;
use self::supplied::Supplied;
pub(crate) use self::trusted::{GRACE, TrustFile};
use crate::base::diagnostic::{Diagnostic, Diagnostics, Origin};
use crate::config::{CertificateConfig, CertificateFiles, Content, KeyStore, Source};
use crate::pki::key_files::{KeyPair, Loading, Matched, SMALL_LIMIT, Staple};
use crate::pki::validation::crl::CrlFile;
use crate::pki::validation::trust_files::Trusted;
use crate::pki::x509::Fingerprint;
use crate::policy::{ClientCertificate, Pairs};

#[derive(Clone)]
pub(crate) struct FileCache {
    files: Table<(Vec<Source>, TypeId), File>,
    pairs: Table<(Vec<Source>, KeyAccess), Pair>,
    /// What each certificate, with each OCSP file or with a fetched response, was last handed out as.
    stapled: Table<(Fingerprint, Option<Source>), Stapled>,
    folders: Table<PathBuf, Folder>,
    /// The certificate sets that this load has looked at, by address.
    sets: HashSet<usize>,
    pub(crate) key_store: KeyStore,
    pub(crate) supplied: Supplied,
    scope: Scope,
    /// For the folders of the next load only, so that an unchecked key never replaces a good one.
    pub(crate) loading: Loading,
    now: SystemTime,
    /// When time alone changes what a load would give.
    due: Option<SystemTime>,
    /// How much longer this load may wait for files of CAs that have just gone bad.
    patience: Duration,
    /// When a watcher last polled.
    pub(crate) polled: Option<Instant>,
}

impl FileCache {
    pub(crate) fn begin(&mut self, scope: Scope, now: SystemTime) {
        (self.scope, self.now, self.due, self.patience) = (scope, now, None, PATIENCE);
        self.supplied.to_staple.clear();
        self.sets.clear();
        self.files.begin();
        self.pairs.begin();
        self.stapled.begin();
        self.folders.begin();
    }

    /// Forgets what this load did not ask for.
    pub(crate) fn finish(&mut self) {
        self.loading = Loading::Now;
        self.files.finish();
        self.pairs.finish();
        self.stapled.finish();
        self.folders.finish();
    }

    /// What `parse` makes of `source`: the same `Arc` while the content is the same, and the last good one,
    /// with an error, while it is bad.
    pub(crate) fn load<T: Send + Sync + 'static>(
        &mut self,
        source: &Source,
        limit: u64,
        parse: impl FnOnce(&[u8], &Origin) -> Result<T, Diagnostic>,
        found: &mut Diagnostics,
    ) -> Option<Arc<T>> {
        self.load_all(vec![source.clone()], limit, |_, contents| parse(&contents[0], &source.origin()), found)
    }

    /// The pairs of one entry of a listener's list: equal while nothing changed.
    pub(crate) fn key_pairs(&mut self, certificate: &CertificateConfig, found: &mut Diagnostics) -> Pairs {
        let ocsp = certificate.ocsp.as_ref();
        let staple = ocsp.and_then(|source| self.load(source, SMALL_LIMIT, Staple::parse, found));
        let (now, own_names) = (self.now, certificate.hostnames.is_none());
        let mut report = Report::new(found, now, &mut self.due);
        let mut from_files = |sources: Vec<Source>, access: KeyAccess, report: &mut Report<'_>| {
            let (pair, visit) = self.pairs.visit((sources.clone(), access.clone()), Pair::default);
            if self.scope.looks_at(visit) {
                pair.refresh_with(&sources, &access, &self.key_store, now);
            }
            pair.report(own_names, report);
            pair.served().cloned()
        };
        let pair = match &certificate.files {
            CertificateFiles::Pair { chain, key } => {
                let (mut sources, password) = (sources(chain, key.as_ref()), &certificate.password);
                sources.extend(password.clone());
                from_files(
                    sources,
                    if password.is_some() { KeyAccess::Password } else { KeyAccess::Plain },
                    &mut report,
                )
            }
            CertificateFiles::Stored { chain, uri } => {
                from_files(vec![chain.clone()], KeyAccess::Uri(uri.clone()), &mut report)
            }
            CertificateFiles::Loaded(pair) => {
                report.on_served(pair, own_names);
                Some(pair.clone())
            }
            CertificateFiles::Acme(names) => self
                .supplied
                .certificate(certificate, names, report.found)
                .inspect(|pair| report.on_served(pair, own_names)),
            CertificateFiles::Folder(path) => {
                let (folder, visit) = self.folders.visit(path.clone(), || Folder::new(path));
                if visit == Visit::New || visit == Visit::First && self.scope == Scope::All {
                    folder.sweep(self.loading, now);
                }
                return Pairs::Folder(folder.pairs(&mut report));
            }
            CertificateFiles::Set(set) => {
                // Once a load, though many listeners may share it.
                if self.sets.insert(set.address()) {
                    report.found.extend(set.clashes());
                }
                return Pairs::Set(set.clone());
            }
        };
        let to_staple = pair.as_ref().filter(|_| certificate.ocsp_fetch);
        self.supplied.to_staple.extend(to_staple.cloned());
        let staple = staple.or_else(|| self.supplied.staples.get(&to_staple?.fingerprint()).cloned());
        let (Some(pair), Some(staple)) = (&pair, staple) else { return Pairs::One(pair) };
        let Ok(until) = staple.check(pair, now).map_err(|fault| report.found.push(fault)) else {
            return Pairs::One(Some(pair.clone()));
        };
        report.again_at(until);
        let new =
            || Stapled { pair: pair.clone(), staple: staple.clone(), served: staple.attach(pair, until) };
        let (stapled, _) = self.stapled.visit((pair.fingerprint(), ocsp.cloned()), new);
        if !stapled.pair.is(pair) || !Arc::ptr_eq(&stapled.staple, &staple) {
            *stapled = new();
        }
        Pairs::One(Some(stapled.served.clone()))
    }

    /// A chain and its key for use as a client, checked to match.
    pub(crate) fn client_certificate(
        &mut self,
        chain: &Source,
        key: Option<&Source>,
        found: &mut Diagnostics,
    ) -> Option<Arc<ClientCertificate>> {
        let parse = |sources: &[Source], contents: &_| {
            read_pair(sources, contents, None, Loading::Now).map(Matched::into_der)
        };
        self.load_all(sources(chain, key), SMALL_LIMIT, parse, found)
    }

    /// Whether a load would give something new. It looks at every singly listed file, and brings folders up to
    /// date as far as `hints` say, which is all that a load with [`Scope::Polled`] relies on.
    pub(crate) fn poll(&mut self, hints: &Hints, now: SystemTime) -> bool {
        let due = self.due.is_some_and(|due| due <= now);
        let mut changed = due;
        self.polled = Some(Instant::now());
        for (path, folder) in self.folders.iter_mut() {
            changed |= match hints.sweep {
                true => folder.sweep(Loading::Now, now),
                false => {
                    folder.visit(hints.names.get(path).into_iter().flatten().map(|name| &**name), due, now)
                }
            };
        }
        changed
            || self.files.iter_mut().any(|((sources, _), file)| file.cached.is_stale(sources, file.limit))
            || self.pairs.iter_mut().any(|((sources, _), pair)| pair.is_stale(sources))
    }

    /// Whether a load with [`Scope::Crls`] would read something new.
    pub(crate) fn poll_crls(&mut self) -> bool {
        let mut crls = self.files.iter_mut().filter(|((_, kind), _)| *kind == TypeId::of::<CrlFile>());
        crls.any(|((sources, _), file)| file.cached.is_stale(sources, file.limit))
    }

    /// Has [`FileCache::poll`] ask for a load at that moment.
    pub(crate) fn again_at(&mut self, moment: Option<SystemTime>) {
        self.due = self.due.into_iter().chain(moment).min();
    }

    /// Every singly listed file.
    pub(crate) fn files(&self) -> impl Iterator<Item = &Path> {
        let sources = self
            .files
            .0
            .keys()
            .map(|(sources, _)| sources)
            .chain(self.pairs.0.keys().map(|(sources, _)| sources));
        sources.flatten().filter_map(|source| match &source.0 {
            Content::File(path) => Some(&**path),
            Content::Bytes { .. } => None,
        })
    }

    /// Every folder of pairs.
    pub(crate) fn folders(&self) -> impl Iterator<Item = &Path> {
        self.folders.0.keys().map(|path| &**path)
    }

    pub(crate) fn subfolders(&self) -> impl Iterator<Item = PathBuf> {
        self.folders.0.values().flat_map(|(folder, _)| folder.subfolders())
    }

    fn load_all<T: Send + Sync + 'static>(
        &mut self,
        sources: Vec<Source>,
        limit: u64,
        parse: impl FnOnce(&[Source], &cached::Contents) -> Result<T, Diagnostic>,
        found: &mut Diagnostics,
    ) -> Option<Arc<T>> {
        let key = (sources.clone(), TypeId::of::<T>());
        let (file, visit) = self.files.visit(key, || File::new(limit));
        let is_crl = TypeId::of::<T>() == TypeId::of::<CrlFile>();
        // Once a load, so that all ports see one version of a file.
        if self.scope.looks_at(visit) || visit == Visit::First && self.scope == Scope::Crls && is_crl {
            file.cached.refresh(&sources, limit, |contents| Ok(Arc::new(parse(&sources, contents)?)));
        }
        found.extend(file.cached.alarm());
        file.cached.good.clone().map(|value| value.downcast().expect("the type is part of the key"))
    }
}

impl Default for FileCache {
    fn default() -> Self {
        let (files, pairs, stapled, folders, key_store, supplied, loading) = Default::default();
        Self {
            files,
            pairs,
            stapled,
            key_store,
            supplied,
            folders,
            loading,
            sets: HashSet::new(),
            scope: Scope::All,
            now: SystemTime::UNIX_EPOCH,
            due: None,
            patience: PATIENCE,
            polled: None,
        }
    }
}

/// How much of the file system a load looks at. Either way, only what changed is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    /// Every file.
    All,
    /// Every singly listed file. Folders are taken as [`FileCache::poll`] left them.
    Polled,
    /// Of those that it knows, only the files of CRLs, and those of CAs that have gone bad.
    Crls,
    /// None that it knows: only what a supplier brings has changed.
    Supplied,
}

impl Scope {
    fn looks_at(self, visit: Visit) -> bool {
        visit == Visit::New || visit == Visit::First && matches!(self, Self::All | Self::Polled)
    }
}

/// What file events have said about folders of pairs.
#[derive(Debug, Default)]
pub(crate) struct Hints {
    /// Look at everything.
    pub(crate) sweep: bool,
    /// By folder, the names in it that may have changed.
    pub(crate) names: HashMap<PathBuf, HashSet<OsString>>,
}

impl Hints {
    pub(crate) fn add(&mut self, folder: &Path, name: &OsStr) {
        let names = self.names.entry(folder.into()).or_default();
        match name == KUBERNETES_LINK || names.len() >= MAX_HINTS {
            true => self.sweep = true,
            false => drop(names.insert(name.into())),
        }
    }
}

#[derive(Clone)]
struct File {
    cached: Cached<Arc<dyn Any + Send + Sync>>,
    limit: u64,
    /// Only for a [`TrustFile`] that has gone bad.
    remains: Option<Arc<Remains>>,
    last_whole: LastWhole,
}

impl File {
    fn new(limit: u64) -> Self {
        Self { cached: Cached::default(), limit, remains: None, last_whole: LastWhole::default() }
    }
}

/// What tells a copy that has paused between two certificates, and so has left a valid file.
#[derive(Clone, Default)]
struct LastWhole {
    certificates: Vec<Fingerprint>,
    inode: Option<(u64, u64)>,
    /// When a file that holds only the first of them is taken as it is.
    awaited_until: Option<SystemTime>,
}

/// What is left in a file of CAs that has gone bad.
#[derive(Debug, Default)]
pub(crate) struct Remains {
    /// The certificates that are still whole in it.
    pub(crate) whole: HashSet<Fingerprint>,
    pub(crate) distrusted: Vec<Trusted>,
}

#[derive(Clone)]
struct Stapled {
    pair: KeyPair,
    staple: Arc<Staple>,
    served: KeyPair,
}

/// A map that forgets what a load did not visit.
#[derive(Clone)]
struct Table<K, V>(HashMap<K, (V, Visit)>);

impl<K: Hash + Eq, V> Table<K, V> {
    fn begin(&mut self) {
        self.0.values_mut().for_each(|(_, next)| *next = Visit::First);
    }

    fn visit(&mut self, key: K, new: impl FnOnce() -> V) -> (&mut V, Visit) {
        let (value, next) = self.0.entry(key).or_insert_with(|| (new(), Visit::New));
        (value, std::mem::replace(next, Visit::Again))
    }

    fn finish(&mut self) {
        self.0.retain(|_, (_, next)| *next == Visit::Again);
    }

    fn iter_mut(&mut self) -> impl Iterator<Item = (&K, &mut V)> {
        self.0.iter_mut().map(|(key, (value, _))| (key, value))
    }
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Visit {
    New,
    /// The first in this load.
    First,
    Again,
}

fn sources(chain: &Source, key: Option<&Source>) -> Vec<Source> {
    [chain].into_iter().chain(key).cloned().collect()
}

/// Kubernetes replaces every file of a volume at once, by renaming this link.
pub(crate) const KUBERNETES_LINK: &str = "..data";

/// Enough for a writer that is not stalled, and short enough for a withdrawal.
const PATIENCE: Duration = Duration::from_millis(300);

/// Beyond this many changes in one folder, listing it is no slower.
const MAX_HINTS: usize = 16_384;
