//! The cache of every file that a configuration names, with the last good content of each.
//!
//! One load is [`FileCache::begin`], a call for each thing that it needs, and [`FileCache::finish`]. The calls repeat
//! their diagnostics for as long as those stand. Between loads, [`FileCache::poll`] says whether one is due.

#![cfg_attr(not(feature = "watch"), allow(dead_code, reason = "only the watcher polls"))]

mod cached;
mod folder;
mod layout;
mod pair;
mod plain;
mod report;
mod supplied;
mod table;
#[cfg(test)]
mod tests;
mod trusted;

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::slice;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use rustls_pki_types::CertificateDer;

use self::cached::Contents;
pub(super) use self::cached::annotate;
#[cfg(feature = "watch")]
pub(crate) use self::cached::{Cached, inode};
use self::folder::Folder;
use self::pair::{KeyAccess, Pair, read_pair};
use self::plain::Files;
use self::report::Report;
pub(crate) use self::supplied::{FetchedCrls, Owner, Supplied};
pub(crate) use self::table::{Deadline, Pass, Scope};
use self::table::{FileTable, Visit};
pub(super) use self::table::{Table, Visited};
pub(super) use self::trusted::{GRACE, TrustFile, TrustFiles};
use super::TicketKeyFile;
use crate::base::diagnostic::{Diagnostics, Origin};
use crate::config::{CertificateConfig, CertificateFiles, Content, KeyStore, Source};
use crate::pki::key_files::{self, CRL_LIMIT, KeyPair, Loading, Matched, Purpose, SMALL_LIMIT, Staple};
use crate::pki::responder::Question;
use crate::pki::validation::crl::CrlFile;
use crate::pki::validation::trust_files::{BundleFile, CaFile, IntermediateFile, PinnedFile};
use crate::pki::x509::Fingerprint;
use crate::policy::ticket::TicketKeys;
use crate::policy::{ClientCertificate, Pairs};

#[derive(Clone)]
pub(crate) struct FileCache {
    pub(super) pass: Pass,
    pub(super) cas: TrustFiles<CaFile>,
    pub(super) intermediates: TrustFiles<IntermediateFile>,
    pub(super) bundles: TrustFiles<BundleFile>,
    pub(super) pinned: TrustFiles<PinnedFile>,
    pub(super) server_cas: TrustFiles<Vec<CertificateDer<'static>>>,
    crls: Files<Arc<CrlFile>>,
    staples: Files<Arc<Staple>>,
    ticket_keys: Files<Arc<TicketKeys>>,
    client_certificates: Files<Arc<ClientCertificate>>,
    pairs: Table<(Vec<Source>, KeyAccess), Pair>,
    /// What each certificate, with each OCSP file or with a fetched response, was last handed out as.
    stapled: Table<(Fingerprint, Option<Source>), Stapled>,
    folders: Table<PathBuf, Folder>,
    /// The certificate sets that this load has looked at, by address.
    sets: Table<usize, ()>,
    /// The last good pair that each tenant has had under some labels. Bytes that change are new to `pairs`.
    labelled: Table<(Arc<str>, Vec<Origin>), Option<KeyPair>>,
    /// Each tenant's file of CRLs as it was read, and that tenant's copy of it.
    crl_copies: Table<(Arc<str>, Source), CrlCopy>,
    /// The one that is being loaded.
    tenant: Owner,
    pub(super) key_store: KeyStore,
    pub(crate) supplied: Supplied,
    /// For the folders of the next load only, so that an unchecked key never replaces a good one.
    pub(crate) loading: Loading,
    /// When a watcher last polled.
    pub(crate) polled: Option<Instant>,
}

impl FileCache {
    pub(super) fn begin(&mut self, scope: Scope, now: SystemTime) {
        self.pass = Pass::new(scope, now);
        self.supplied.ahead.clear();
        self.all_tables().for_each(Visited::begin);
    }

    /// Begins a load of one tenant, which reads no file that another port has too.
    pub(super) fn begin_change(&mut self, scope: Scope, now: SystemTime) {
        self.pass = Pass { due: self.pass.due, ..Pass::new(scope, now) };
    }

    /// Forgets what this load did not ask for.
    pub(super) fn finish(&mut self) {
        self.loading = Loading::Now;
        self.all_tables().for_each(Visited::finish);
    }

    pub(super) fn begin_tenant(&mut self, name: &Arc<str>) {
        self.all_tables().for_each(|table| table.begin_tenant(name));
        self.tenant = Some(name.clone());
    }

    pub(super) fn finish_tenant(&mut self, name: &Arc<str>) {
        self.all_tables().for_each(|table| table.finish_tenant(name));
        self.tenant = None;
    }

    pub(super) fn crls(&mut self, source: &Source, found: &mut Diagnostics) -> Option<Arc<CrlFile>> {
        let parse = |read: &Contents| CrlFile::parse(&read[0], &source.origin());
        let file = self.crls.load(slice::from_ref(source), self.pass.scope, parse, found)?;
        let Some(tenant) = self.tenant.clone() else { return Some(file) };
        let new = || (file.clone(), Arc::new(file.unjudged()));
        let (copy, _) = self.crl_copies.visit((tenant, source.clone()), |_| new());
        if !Arc::ptr_eq(&copy.0, &file) {
            *copy = new();
        }
        Some(copy.1.clone())
    }

    /// What `url` has given, as judged for the port that is being loaded.
    pub(super) fn fetched_crls(&self, url: &str, found: &mut Diagnostics) -> Option<Arc<CrlFile>> {
        let fetched = self.supplied.crls.get(&(url.to_owned(), self.tenant.clone()))?;
        found.extend(fetched.fault.clone());
        fetched.in_force().cloned()
    }

    pub(super) fn ticket_keys(
        &mut self,
        source: &Source,
        found: &mut Diagnostics,
    ) -> Option<Arc<TicketKeys>> {
        let parse = |read: &Contents| Ok(TicketKeyFile::parse(&read[0], &source.origin())?.keys());
        self.ticket_keys.load(slice::from_ref(source), self.pass.scope, parse, found)
    }

    /// The pairs of one entry of a listener's list: equal while nothing changed.
    pub(super) fn key_pairs(&mut self, certificate: &CertificateConfig, found: &mut Diagnostics) -> Pairs {
        let ocsp = certificate.ocsp.as_ref();
        let staple = ocsp.and_then(|source| {
            let parse = |read: &Contents| Staple::parse(&read[0], &source.origin());
            self.staples.load(slice::from_ref(source), self.pass.scope, parse, found)
        });
        let (now, own_names) = (self.pass.now, certificate.hostnames.is_none());
        let mut report = Report::new(found, now, &mut self.pass.due);
        let mut from_files = |sources: Vec<Source>, access: KeyAccess, report: &mut Report<'_>| {
            let (pair, visit) = self.pairs.visit((sources.clone(), access.clone()), |_| Pair::default());
            if self.pass.scope.looks_at(visit) {
                pair.refresh_with(&sources, &access, &self.key_store, now);
            }
            pair.report(own_names, report);
            let are_bytes = sources.iter().any(|source| matches!(source.0, Content::Bytes { .. }));
            let Some(tenant) = self.tenant.clone().filter(|_| are_bytes) else {
                return pair.served().cloned();
            };
            let (last, _) =
                self.labelled.visit((tenant, sources.iter().map(Source::origin).collect()), |_| None);
            *last = pair.served().cloned().or(last.take());
            last.clone()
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
                let (folder, visit) = self.folders.visit(path.clone(), |_| Folder::new(path));
                // Once a load, though every tenant may share it.
                if visit == Visit::Again {
                    return Pairs::Folder(folder.index());
                }
                if visit == Visit::New || self.pass.scope == Scope::All {
                    folder.sweep(self.loading, now);
                }
                return Pairs::Folder(folder.pairs(&mut report));
            }
            CertificateFiles::Set(set) => {
                // Once a load, though many listeners may share it.
                if self.sets.visit(set.address(), |_| ()).1 != Visit::Again {
                    report.found.extend(set.clashes());
                }
                return Pairs::Set(set.clone());
            }
        };
        let to_staple = pair.as_ref().filter(|pair| {
            certificate.ocsp_fetch
                && Question::about(pair).map_err(|fault| report.found.push(fault.into_warning())).is_ok()
        });
        if to_staple.is_none() && ocsp.is_none() {
            pair.iter().for_each(|pair| report.on_unstapled(pair));
        }
        self.supplied.to_staple.extend(to_staple.cloned());
        let staple = staple.or_else(|| self.supplied.staples.get(&to_staple?.fingerprint()).cloned());
        let (Some(pair), Some(staple)) = (&pair, staple) else { return Pairs::One(pair) };
        let Ok(until) = staple.check(pair, now).map_err(|fault| report.found.push(fault)) else {
            return Pairs::One(Some(pair.clone()));
        };
        report.due.by(until);
        let new =
            || Stapled { pair: pair.clone(), staple: staple.clone(), served: staple.attach(pair, until) };
        let (stapled, _) = self.stapled.visit((pair.fingerprint(), ocsp.cloned()), |_| new());
        if !stapled.pair.is(pair) || !Arc::ptr_eq(&stapled.staple, &staple) {
            *stapled = new();
        }
        Pairs::One(Some(stapled.served.clone()))
    }

    /// A chain and its key for use as a client, checked to match.
    pub(super) fn client_certificate(
        &mut self,
        chain: &Source,
        key: Option<&Source>,
        found: &mut Diagnostics,
    ) -> Option<Arc<ClientCertificate>> {
        let sources = sources(chain, key);
        let parse = |read: &_| read_pair(&sources, read, None, Loading::Now).map(Matched::into_der);
        self.client_certificates.load(&sources, self.pass.scope, parse, found)
    }

    /// Whether a load would give something new. It looks at every singly listed file, and brings folders up to
    /// date as far as `hints` say, which is all that a load with [`Scope::Polled`] relies on.
    pub(crate) fn poll(&mut self, hints: &Hints, now: SystemTime) -> bool {
        let due = self.pass.due.has_passed(now);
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
        changed || self.tables().0.into_iter().any(FileTable::is_stale)
    }

    /// Whether a file that the tenant shares with other ports has changed, so that all must be loaded again.
    pub(crate) fn is_stale_for(&mut self, tenant: &str) -> bool {
        self.tables().0.into_iter().any(|table| table.is_stale_for(tenant))
    }

    /// Whether a load with [`Scope::Crls`] would read something new.
    pub(crate) fn poll_crls(&mut self) -> bool {
        self.crls.table.is_stale()
    }

    /// Every singly listed file.
    pub(crate) fn files(&mut self) -> Vec<PathBuf> {
        let entries = self.tables().0.into_iter().flat_map(FileTable::entries);
        let paths = entries.flat_map(|(sources, _)| sources).filter_map(|source| match &source.0 {
            Content::File(path) => Some(path.clone()),
            Content::Bytes { .. } => None,
        });
        paths.collect()
    }

    /// Every folder of pairs.
    pub(crate) fn folders(&mut self) -> Vec<PathBuf> {
        self.folders.iter_mut().map(|(path, _)| path.clone()).collect()
    }

    pub(crate) fn subfolders(&mut self) -> Vec<PathBuf> {
        self.folders.iter_mut().flat_map(|(_, folder)| folder.subfolders()).collect()
    }

    fn all_tables(&mut self) -> impl Iterator<Item = &mut dyn Visited> {
        let (files, others) = self.tables();
        files.into_iter().map(|table| table as _).chain(others)
    }

    /// Those of singly listed files, and the others.
    fn tables(&mut self) -> ([&mut dyn FileTable; 10], [&mut dyn Visited; 5]) {
        let files: [&mut dyn FileTable; 10] = [
            &mut self.cas.table,
            &mut self.intermediates.table,
            &mut self.bundles.table,
            &mut self.pinned.table,
            &mut self.server_cas.table,
            &mut self.crls.table,
            &mut self.staples.table,
            &mut self.ticket_keys.table,
            &mut self.client_certificates.table,
            &mut self.pairs,
        ];
        (
            files,
            [&mut self.stapled, &mut self.folders, &mut self.sets, &mut self.labelled, &mut self.crl_copies],
        )
    }
}

impl Default for FileCache {
    fn default() -> Self {
        Self {
            pass: Pass::new(Scope::All, SystemTime::UNIX_EPOCH),
            cas: TrustFiles::new(Purpose::Clients, CaFile::parse),
            intermediates: TrustFiles::new(Purpose::Clients, IntermediateFile::parse),
            bundles: TrustFiles::new(Purpose::Clients, BundleFile::parse),
            pinned: TrustFiles::new(Purpose::Clients, PinnedFile::parse),
            server_cas: TrustFiles::new(Purpose::Servers, key_files::server_cas),
            crls: Files::new(CRL_LIMIT, Scope::looks_at_urgent),
            staples: Files::new(SMALL_LIMIT, Scope::looks_at),
            ticket_keys: Files::new(SMALL_LIMIT, Scope::looks_at),
            client_certificates: Files::new(SMALL_LIMIT, Scope::looks_at),
            pairs: Table::default(),
            stapled: Table::default(),
            folders: Table::default(),
            sets: Table::default(),
            labelled: Table::default(),
            crl_copies: Table::default(),
            tenant: None,
            key_store: KeyStore::default(),
            supplied: Supplied::default(),
            loading: Loading::Now,
            polled: None,
        }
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

type CrlCopy = (Arc<CrlFile>, Arc<CrlFile>);

#[derive(Clone)]
struct Stapled {
    pair: KeyPair,
    staple: Arc<Staple>,
    served: KeyPair,
}

fn sources(chain: &Source, key: Option<&Source>) -> Vec<Source> {
    [chain].into_iter().chain(key).cloned().collect()
}

/// Kubernetes replaces every file of a volume at once, by renaming this link.
pub(crate) const KUBERNETES_LINK: &str = "..data";

/// Beyond this many changes in one folder, listing it is no slower.
const MAX_HINTS: usize = 16_384;
