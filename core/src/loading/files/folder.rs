//! A folder of key pairs, kept up to date at a cost that follows the change.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;
use std::{fs, io, thread};

use super::layout::{Beside, Entry, Role};
use super::pair::Pair;
use super::report::Report;
use super::table::Deadline;
use crate::base::diagnostic::{Diagnostic, Origin};
use crate::base::sync::Mutex;
use crate::config::Source;
use crate::pki::key_files::{self, KeyPair, Loading};
use crate::pki::name_index::NameIndex;

#[derive(Clone)]
pub(super) struct Folder {
    path: PathBuf,
    entries: BTreeMap<Entry, Member>,
    /// Those that get another look at every poll, event or not.
    unsettled: BTreeSet<Entry>,
    /// Names that fit no layout.
    strays: BTreeSet<Box<OsStr>>,
    /// Why it could not be listed.
    fault: Option<Diagnostic>,
    /// What is served. A change makes a new allocation if anything else holds this one.
    index: Arc<NameIndex>,
    /// Those that have changed or have something to report. None if that could be any.
    noted: Option<BTreeSet<Entry>>,
    /// When time alone gives one of them something new to report.
    due: Deadline,
}

impl Folder {
    pub(super) fn new(path: &Path) -> Self {
        let (entries, unsettled, strays, index, due) = Default::default();
        Self { path: path.into(), entries, unsettled, strays, fault: None, index, noted: None, due }
    }

    /// Lists the folder and looks at every pair. Says whether anything changed.
    pub(super) fn sweep(&mut self, loading: Loading, now: SystemTime) -> bool {
        let before = std::mem::take(&mut self.strays);
        let fault = self.list().err().map(|error| key_files::unreadable(&self.path, error));
        let listing_changed = fault != self.fault || before != self.strays;
        self.fault = fault;
        let loading = if self.entries.len() < MANY { Loading::Now } else { loading };
        self.refresh(None, loading, now) || listing_changed
    }

    /// Looks only at the pairs that `names` in the folder belong to, and at the unsettled ones.
    /// `due` is whether a grace period may have ended.
    pub(super) fn visit<'a>(
        &mut self,
        names: impl Iterator<Item = &'a OsStr>,
        due: bool,
        now: SystemTime,
    ) -> bool {
        if self.fault.is_some() {
            return self.sweep(Loading::Now, now);
        }
        let (mut wanted, mut changed) = (BTreeSet::new(), false);
        // A folder full of broken pairs is left to the sweeps, which keep to a budget.
        if due || self.unsettled.len() <= RETRIES {
            wanted = std::mem::take(&mut self.unsettled);
        }
        for name in names {
            let path = self.path.join(name);
            let was_stray = self.strays.remove(name);
            if path.symlink_metadata().is_ok() {
                self.admit(name, path.is_dir());
            }
            changed |= was_stray != self.strays.contains(name);
            wanted.extend(Entry::touched_by(name));
        }
        self.refresh(Some(&wanted), Loading::Now, now) || changed
    }

    pub(super) fn pairs(&mut self, report: &mut Report<'_>) -> Arc<NameIndex> {
        report.found.extend(self.fault.clone());
        for name in &self.strays {
            let remedy = "name it X.pem, X.crt with X.key, or X/tls.crt with X/tls.key; a name that starts with a \
                          dot is skipped without a word";
            let origin = Origin::new(self.path.join(&**name));
            report.found.push(Diagnostic::warning("file_skipped", "it is not loaded", remedy).at(&origin));
        }
        if self.entries.is_empty() && self.fault.is_none() {
            let remedy = "add X.pem, X.crt with X.key, or X/tls.crt with X/tls.key";
            let warning = Diagnostic::warning("empty_folder", "it holds no key pair", remedy);
            report.found.push(warning.at(&Origin::new(&self.path)));
        }
        if self.due.has_passed(report.now) {
            (self.noted, self.due) = Default::default();
        }
        let mut own = Report::new(report.found, report.now, &mut self.due);
        let mut has_findings = |entry: &Entry, Member { pair, .. }: &Member| {
            let before = own.count();
            match pair.is_gone().then(|| entry.unknown_subfolder(&self.path)).flatten() {
                Some(subfolder) => {
                    let remedy = "put tls.crt and tls.key in it; if it holds a folder for each pair, as Caddy's \
                                  issuers do, list it with `dir` itself";
                    let fault = Diagnostic::error("file_missing", "it holds no key pair", remedy);
                    own.found.push(fault.at(&Origin::new(subfolder)));
                }
                None => pair.report(true, &mut own),
            }
            pair.served().inspect(|pair| own.on_unstapled(pair));
            if let Some(pair) = pair.served().filter(|pair| pair.is_nameless()) {
                let remedy = "list it by file, or have it issued with a DNS name";
                own.warn(pair, "no_hostname", || ("it names no host, so it is never served".into(), remedy));
            }
            (own.count() > before).then(|| entry.clone())
        };
        self.noted = Some(match &self.noted {
            Some(noted) => {
                noted.iter().filter_map(|entry| has_findings(entry, self.entries.get(entry)?)).collect()
            }
            None => self.entries.iter().filter_map(|(entry, pair)| has_findings(entry, pair)).collect(),
        });
        own.summarize(&self.path);
        report.due.by(self.due.0);
        self.index()
    }

    pub(super) fn index(&self) -> Arc<NameIndex> {
        self.index.clone()
    }

    /// The subfolders that hold a pair each.
    pub(super) fn subfolders(&self) -> impl Iterator<Item = PathBuf> {
        self.entries.keys().filter_map(|entry| entry.subfolder(&self.path))
    }

    fn list(&mut self) -> io::Result<()> {
        for found in fs::read_dir(&self.path)? {
            let found = found?;
            let is_dir = found
                .file_type()
                .is_ok_and(|kind| kind.is_dir() || kind.is_symlink() && found.path().is_dir());
            self.admit(&found.file_name(), is_dir);
        }
        Ok(())
    }

    /// Makes a place for a name that exists.
    fn admit(&mut self, name: &OsStr, is_dir: bool) {
        let entry = match Role::of(&self.path, name, is_dir) {
            Role::Pair(entry) => entry,
            Role::Key(chains) if chains.iter().any(|chain| self.entries.contains_key(chain)) => return,
            // A key with no chain is reported as half a pair.
            Role::Key(chains) => chains.iter().find(|it| it.exists(&self.path)).unwrap_or(&chains[0]).clone(),
            Role::Staple(chains) if chains.iter().any(|chain| chain.exists(&self.path)) => {
                for chain in &chains {
                    if let Some(member) = self.entries.get_mut(chain).filter(|it| !it.beside.has_staple()) {
                        member.beside = chain.find(&self.path, member.beside);
                    }
                }
                return;
            }
            Role::Bookkeeping => return,
            Role::Staple(_) | Role::Stray => {
                self.strays.insert(name.into());
                return;
            }
        };
        self.entries
            .entry(entry)
            .or_insert_with_key(|it| Member { pair: Pair::default(), beside: it.usual() });
    }

    fn refresh(&mut self, only: Option<&BTreeSet<Entry>>, loading: Loading, now: SystemTime) -> bool {
        let mut taken =
            Vec::from_iter(only.into_iter().flatten().filter_map(|at| self.entries.remove_entry(at)));
        let mut work = match only {
            Some(_) => Vec::from_iter(taken.iter_mut().map(|(entry, member)| (&*entry, member))),
            None => Vec::from_iter(&mut self.entries),
        };
        // On this thread, so that the time that an idle sweep takes is the CPU that it costs.
        work.retain(|(entry, member)| !member.pair.is_current(|| member.sources(entry, &self.path)));
        let outcome = Mutex::new((false, BTreeSet::new(), Vec::new(), &mut self.index));
        on_all_cores(work, |(entry, member)| {
            member.beside = entry.find(&self.path, member.beside);
            let (sources, has_staple) = (member.sources(entry, &self.path), member.beside.has_staple());
            let (before, pair) = (member.pair.served().cloned(), &mut member.pair);
            let changed = pair.refresh(&sources, has_staple, loading, now);
            let gone = pair.is_gone() && !entry.has_remains(&self.path);
            let (any_changed, unsettled, all_gone, index) = &mut *outcome.lock();
            if before.as_ref().map(KeyPair::address) != pair.served().map(KeyPair::address) {
                Arc::make_mut(index).replace(before.as_ref(), pair.served());
            }
            *any_changed |= changed || gone;
            if gone {
                all_gone.push((*entry).clone());
            } else if pair.is_unsettled() {
                unsettled.insert((*entry).clone());
            }
        });
        self.entries.extend(taken);
        let (changed, unsettled, gone, _) = outcome.into_inner();
        self.unsettled.retain(|entry| only.is_some_and(|only| !only.contains(entry)));
        self.unsettled.extend(unsettled);
        for entry in gone {
            self.entries.remove(&entry);
        }
        match (&mut self.noted, only) {
            (Some(noted), Some(only)) if changed => noted.extend(only.iter().cloned()),
            _ if changed => self.noted = None,
            _ => {}
        }
        changed
    }
}

/// A pair, and where its files were last found.
#[derive(Clone)]
struct Member {
    pair: Pair,
    beside: Beside,
}

impl Member {
    fn sources(&self, entry: &Entry, folder: &Path) -> Vec<Source> {
        let paths = entry.paths(folder, self.beside).into_iter().chain(entry.staple(folder, self.beside));
        paths.map(Source::file).collect()
    }
}

fn on_all_cores<T: Send>(mut work: Vec<T>, run: impl Fn(&mut T) + Sync) {
    let batches = work.len().div_ceil(BATCH);
    let threads =
        if batches > 1 { thread::available_parallelism().map_or(1, usize::from).min(batches) } else { 1 };
    let queue = Mutex::new(work.chunks_mut(BATCH));
    let next = || queue.lock().next();
    let drain = || std::iter::from_fn(next).flatten().for_each(&run);
    thread::scope(|scope| {
        for _ in 1..threads {
            // At the limit on threads, this one does the work alone.
            let _ = thread::Builder::new().name("handclasp-load".into()).spawn_scoped(scope, drain);
        }
        drain();
    });
}

/// As many broken pairs as a poll can look at in a few milliseconds.
const RETRIES: usize = 1024;

/// With fewer pairs, deferring their keys would save under 10 ms.
const MANY: usize = 1000;

/// Enough pairs to be worth a thread.
const BATCH: usize = 32;
