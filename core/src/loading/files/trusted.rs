//! Files of CAs and pins, of which it matters what is left when they go bad.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{fs, mem, slice, thread};

use super::cached::{Cached, Contents, Fault, FaultKind, annotate, inode};
use super::table::{Entry, Pass, Table};
use crate::base::diagnostic::{Diagnostic, Diagnostics, Origin};
use crate::config::{Content, Source};
use crate::pki::key_files::{CA_LIMIT, Purpose, distrusted_for, remaining_certificates};
use crate::pki::validation::trust_files::Trusted;
use crate::pki::x509::Fingerprint;

/// Those of one kind.
pub(crate) struct TrustFiles<T> {
    pub(super) table: Table<(Vec<Source>, ()), File<Arc<T>>>,
    purpose: Purpose,
    parse: Parse<T>,
}

type Parse<T> = fn(&[u8], &Origin) -> Result<T, Diagnostic>;

impl<T> TrustFiles<T> {
    pub(super) fn new(purpose: Purpose, parse: Parse<T>) -> Self {
        Self { table: Table::default(), purpose, parse }
    }

    /// Bytes fall back on what their label held `before`, as a file does on its own past.
    pub(crate) fn load(
        &mut self,
        source: &Source,
        before: Option<&Arc<T>>,
        pass: &mut Pass,
        found: &mut Diagnostics,
    ) -> TrustFile<T> {
        let (file, visit) = self.table.visit((vec![source.clone()], ()), |_| File::new());
        // A file that has come back must be found before its absence ends any connection.
        if pass.scope.looks_at(visit) || file.remains.is_some() && pass.scope.looks_at_urgent(visit) {
            let was_whole = file.cached.good.is_some() && file.remains.is_none();
            file.refresh(source, self.purpose, self.parse, pass.now);
            // A file that is written in place is empty for a moment, which must not refuse anyone. Other reloads
            // wait too: one that went ahead would publish just that.
            while was_whole && file.remains.is_some() && !pass.patience.is_zero() {
                thread::sleep(RETRY);
                pass.patience = pass.patience.saturating_sub(RETRY);
                file.refresh(source, self.purpose, self.parse, pass.now);
            }
        }
        pass.due.by(file.last_whole.awaited_until);
        let fault = file.cached.fault.as_deref();
        let falls_back = matches!(source.0, Content::Bytes { .. })
            && fault.is_some_and(|fault| fault.kind != FaultKind::Distrusted);
        let good = file.cached.good.as_ref().or(before.filter(|_| falls_back)).cloned();
        found.extend(match fault {
            Some(Fault { kind: FaultKind::Shortened, diagnostic }) => Some(diagnostic.clone()),
            Some(fault) if good.is_some() && file.remains.is_some() => Some(annotate(
                &fault.diagnostic,
                "an anchor or pin that is no longer whole in it is not trusted",
            )),
            _ => file.cached.alarm(),
        });
        TrustFile { good, remains: file.remains.clone() }
    }
}

// A derived one would ask `T` to be `Clone`.
impl<T> Clone for TrustFiles<T> {
    fn clone(&self) -> Self {
        Self { table: self.table.clone(), ..*self }
    }
}

#[derive(Debug)]
pub(crate) struct TrustFile<T> {
    /// What it holds, or last held.
    pub(crate) good: Option<Arc<T>>,
    /// If it has gone bad.
    pub(crate) remains: Option<Arc<Remains>>,
}

/// What is left in a file of CAs that has gone bad.
#[derive(Debug, Default)]
pub(crate) struct Remains {
    /// The certificates that are still whole in it.
    pub(crate) whole: HashSet<Fingerprint>,
    pub(crate) distrusted: Vec<Trusted>,
}

#[derive(Clone)]
pub(super) struct File<T> {
    cached: Cached<T>,
    remains: Option<Arc<Remains>>,
    last_whole: LastWhole,
}

impl<T> File<Arc<T>> {
    fn new() -> Self {
        Self { cached: Cached::default(), remains: None, last_whole: LastWhole::default() }
    }

    fn refresh(&mut self, source: &Source, purpose: Purpose, parse: Parse<T>, now: SystemTime) {
        let (origin, mut remains, last) = (source.origin(), Remains::default(), &mut self.last_whole);
        let is_overdue = last.awaited_until.take_if(|until| *until <= now).is_some();
        if is_overdue {
            self.cached.retry();
        }
        let inode = match &source.0 {
            Content::File(path) => fs::metadata(path).ok().as_ref().map(inode),
            Content::Bytes { .. } => None,
        };
        // Bytes are whole, and so is a file that was renamed over a good one.
        let was_there = mem::replace(&mut last.inode, inode) == inode;
        let may_grow = inode.is_some() && (was_there || self.remains.is_some()) && !is_overdue;
        let read = |contents: &Contents| {
            let bytes = &contents[0];
            let whole =
                Vec::from_iter(remaining_certificates(bytes, &origin).map(|der| Fingerprint::of(&der)));
            let is_cut =
                (1..last.certificates.len()).contains(&whole.len()) && last.certificates.starts_with(&whole);
            let (kind, diagnostic) = match parse(bytes, &origin) {
                Ok(_) if is_cut && may_grow => {
                    last.awaited_until.get_or_insert(now + GRACE);
                    let message = "its last certificates have gone, and admit no one new; \
                                   open connections get a minute, in case it is still being copied";
                    (FaultKind::Shortened, Diagnostic::note("file_shortened", message).at(&origin))
                }
                Ok(value) => {
                    (last.certificates, last.awaited_until) = (whole, None);
                    return Ok(Arc::new(value));
                }
                Err(fault) if distrusted_for(purpose, bytes, &origin).next().is_some() => {
                    (FaultKind::Distrusted, fault)
                }
                Err(fault) => (FaultKind::Invalid, fault),
            };
            remains = Remains {
                whole: whole.into_iter().collect(),
                distrusted: Trusted::distrusted(bytes, &origin),
            };
            Err(Fault { kind, diagnostic })
        };
        if self.cached.refresh(slice::from_ref(source), CA_LIMIT, read) {
            match self.cached.fault.as_ref().map(|fault| fault.kind) {
                // That says nothing of the file, and a flood that uses up our descriptors can bring it about.
                Some(FaultKind::Unreadable) => {}
                fault => self.remains = fault.map(|_| Arc::new(remains)),
            }
        }
    }
}

impl<T> Entry for File<T> {
    fn is_stale(&mut self, sources: &[Source]) -> bool {
        self.cached.is_stale(sources, CA_LIMIT)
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

/// How long open connections outlast a certificate that a slow copy may yet bring back.
pub(crate) const GRACE: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_millis(20);
