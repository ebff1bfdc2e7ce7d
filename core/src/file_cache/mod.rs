//! The cache of every file that a configuration names, with the last good content of each.
//!
//! One compile is [`FileCache::begin`], a call for each thing that it needs, and [`FileCache::finish`]. The calls repeat
//! their diagnostics for as long as those stand. Between compiles, [`FileCache::poll`] says whether one is due.

#![cfg_attr(not(feature = "watch"), allow(dead_code, reason = "only the watcher polls"))]

mod cached;
mod folder;
mod pair;
mod report;
#[cfg(test)]
mod tests;

use std::any::{Any, TypeId};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::hash::Hash;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use rustls_pki_types::{CertificateDer, PrivateKeyDer};
use zeroize::Zeroizing;

pub(crate) use self::cached::Cached;
#[cfg(feature = "watch")]
pub(crate) use self::cached::inode;
use self::folder::Folder;
use self::pair::{Pair, read_pair};
use self::report::Report;
use crate::base::diagnostic::{Diagnostic, Diagnostics, Origin};
use crate::config::{CertificateConfig, CertificateFiles, Content, Source};
use crate::pki::key_files::{KeyPair, Matched, SMALL_LIMIT, Staple};

pub(crate) type ClientCertificate = (Vec<CertificateDer<'static>>, Zeroizing<PrivateKeyDer<'static>>);

pub(crate) struct FileCache {
    files: Table<(Vec<Source>, TypeId), File>,
    pairs: Table<Vec<Source>, Pair>,
    /// What each singly listed pair, with each OCSP file, was last handed out as.
    listed: Table<(Vec<Source>, Option<Source>), Listed>,
    folders: Table<PathBuf, Folder>,
    scope: Scope,
    now: SystemTime,
    /// When time alone changes what a compile would give.
    due: Option<SystemTime>,
}

impl FileCache {
    pub(crate) fn begin(&mut self, scope: Scope, now: SystemTime) {
        (self.scope, self.now, self.due) = (scope, now, None);
        self.files.begin();
        self.pairs.begin();
        self.listed.begin();
        self.folders.begin();
    }

    /// Forgets what this compile did not ask for.
    pub(crate) fn finish(&mut self) {
        self.files.finish();
        self.pairs.finish();
        self.listed.finish();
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

    /// The pairs of one entry of a listener's list: the same `Arc` while nothing changed.
    pub(crate) fn key_pairs(
        &mut self,
        certificate: &CertificateConfig,
        found: &mut Diagnostics,
    ) -> Arc<[KeyPair]> {
        let ocsp = certificate.ocsp.as_ref();
        let staple = ocsp.and_then(|source| self.load(source, SMALL_LIMIT, Staple::parse, found));
        let (now, own_names) = (self.now, certificate.hostnames.is_none());
        let mut report = Report { found, now, due: &mut self.due, warned: BTreeMap::new() };
        let sources = match &certificate.files {
            CertificateFiles::Pair { chain, key } => sources(chain, key.as_ref()),
            CertificateFiles::Folder(path) => {
                let (folder, visit) = self.folders.visit(path.clone(), || Folder::new(path));
                if visit == Visit::New || visit == Visit::First && self.scope == Scope::All {
                    folder.sweep(now);
                }
                return folder.pairs(own_names, &mut report);
            }
        };
        let (pair, visit) = self.pairs.visit(sources.clone(), Pair::default);
        if visit != Visit::Again {
            pair.refresh(&sources, now);
        }
        pair.report(own_names, &mut report);
        let Some(pair) = pair.served() else { return Arc::default() };
        let staple = staple.filter(|staple| {
            let checked = staple.check(pair, now);
            checked.map(|until| report.again_at(until)).map_err(|fault| report.found.push(fault)).is_ok()
        });
        let (listed, _) = self.listed.visit((sources, ocsp.cloned()), || Listed::new(pair, staple.clone()));
        if !listed.pair.is(pair)
            || listed.staple.as_ref().map(Arc::as_ptr) != staple.as_ref().map(Arc::as_ptr)
        {
            *listed = Listed::new(pair, staple);
        }
        listed.served.clone()
    }

    /// A chain and its key for use as a client, checked to match.
    pub(crate) fn client_certificate(
        &mut self,
        chain: &Source,
        key: Option<&Source>,
        found: &mut Diagnostics,
    ) -> Option<Arc<ClientCertificate>> {
        let parse = |sources: &[Source], contents: &_| read_pair(sources, contents).map(Matched::into_der);
        self.load_all(sources(chain, key), SMALL_LIMIT, parse, found)
    }

    /// Whether a compile would give something new. It looks at every singly listed file, and brings folders up to
    /// date as far as `hints` say, which is all that a compile with [`Scope::Polled`] relies on.
    pub(crate) fn poll(&mut self, hints: &Hints, now: SystemTime) -> bool {
        let due = self.due.is_some_and(|due| due <= now);
        let mut changed = due;
        for (path, folder) in self.folders.iter_mut() {
            changed |= match hints.sweep {
                true => folder.sweep(now),
                false => {
                    folder.visit(hints.names.get(path).into_iter().flatten().map(|name| &**name), due, now)
                }
            };
        }
        changed
            || self.files.iter_mut().any(|((sources, _), file)| file.cached.is_stale(sources, file.limit))
            || self.pairs.iter_mut().any(|(sources, pair)| pair.is_stale(sources))
    }

    /// Every singly listed file.
    pub(crate) fn files(&self) -> impl Iterator<Item = &Path> {
        let sources = self.files.0.keys().map(|(sources, _)| sources).chain(self.pairs.0.keys());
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
        let (file, visit) = self.files.visit(key, || File { cached: Cached::default(), limit });
        // Once a compile, so that all ports see one version of a file.
        if visit != Visit::Again {
            file.cached.refresh(&sources, limit, |contents| Ok(Arc::new(parse(&sources, contents)?)));
        }
        found.extend(file.cached.alarm());
        file.cached.good.clone().map(|value| value.downcast().expect("the type is part of the key"))
    }
}

impl Default for FileCache {
    fn default() -> Self {
        let (files, pairs, listed, folders) = Default::default();
        Self { files, pairs, listed, folders, scope: Scope::All, now: SystemTime::UNIX_EPOCH, due: None }
    }
}

/// How much of the file system a compile looks at. Either way, only what changed is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    /// Every file.
    All,
    /// Every singly listed file. Folders are taken as [`FileCache::poll`] left them.
    Polled,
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

struct File {
    cached: Cached<Arc<dyn Any + Send + Sync>>,
    limit: u64,
}

struct Listed {
    pair: KeyPair,
    staple: Option<Arc<Staple>>,
    served: Arc<[KeyPair]>,
}

impl Listed {
    fn new(pair: &KeyPair, staple: Option<Arc<Staple>>) -> Self {
        let served = staple.as_ref().map_or_else(|| pair.clone(), |staple| pair.with_staple(&staple.der));
        Self { pair: pair.clone(), staple, served: Arc::new([served]) }
    }
}

/// A map that forgets what a compile did not visit.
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
    /// The first in this compile.
    First,
    Again,
}

fn sources(chain: &Source, key: Option<&Source>) -> Vec<Source> {
    [chain].into_iter().chain(key).cloned().collect()
}

/// Kubernetes replaces every file of a volume at once, by renaming this link.
pub(crate) const KUBERNETES_LINK: &str = "..data";

/// Beyond this many changes in one folder, listing it is no slower.
const MAX_HINTS: usize = 16_384;
