//! Files of CAs and pins, of which it matters what is left when they go bad.

use std::any::TypeId;
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{fs, mem, slice, thread};

use super::cached::{Contents, annotate, inode};
use super::{File, FileCache, Remains, Scope, Visit};
use crate::base::diagnostic::{Diagnostic, Origin};
use crate::config::{Content, Source};
use crate::pki::key_files::{CA_LIMIT, DISTRUSTED, UNREADABLE, remaining_certificates};
use crate::pki::validation::trust_files::Trusted;
use crate::pki::x509::Fingerprint;

#[derive(Debug)]
pub(crate) struct TrustFile<T> {
    /// What it holds, or last held.
    pub(crate) good: Option<Arc<T>>,
    /// If it has gone bad.
    pub(crate) remains: Option<Arc<Remains>>,
}

impl FileCache {
    /// Like [`FileCache::load`]. Bytes fall back on what their label held `before`, as a file does on its own past.
    pub(crate) fn load_trusted<T: Send + Sync + 'static>(
        &mut self,
        source: &Source,
        parse: fn(&[u8], &Origin) -> Result<T, Diagnostic>,
        before: Option<&Arc<T>>,
    ) -> (TrustFile<T>, Option<Diagnostic>) {
        let (file, visit) =
            self.files.visit((vec![source.clone()], TypeId::of::<T>()), || File::new(CA_LIMIT));
        // A file that has come back must be found before its absence ends any connection.
        let is_awaited = self.scope == Scope::Crls && visit == Visit::First && file.remains.is_some();
        if self.scope.looks_at(visit) || is_awaited {
            let was_whole = file.cached.good.is_some() && file.remains.is_none();
            file.refresh_trusted(source, parse, self.now);
            // A file that is written in place is empty for a moment, which must not refuse anyone.
            while was_whole && file.remains.is_some() && !self.patience.is_zero() {
                thread::sleep(RETRY);
                self.patience = self.patience.saturating_sub(RETRY);
                file.refresh_trusted(source, parse, self.now);
            }
        }
        self.due = self.due.into_iter().chain(file.last_whole.awaited_until).min();
        let fault = file.cached.fault.as_deref();
        let falls_back = matches!(source.0, Content::Bytes { .. })
            && fault.is_some_and(|fault| fault.code() != DISTRUSTED);
        let own =
            file.cached.good.clone().map(|value| value.downcast().expect("the type is part of the key"));
        let good = own.or_else(|| before.filter(|_| falls_back).cloned());
        let alarm = match fault {
            Some(fault) if fault.code() == SHORTENED => Some(fault.clone()),
            Some(fault) if good.is_some() && file.remains.is_some() => {
                Some(annotate(fault, "an anchor or pin that is no longer whole in it is not trusted"))
            }
            _ => file.cached.alarm(),
        };
        (TrustFile { good, remains: file.remains.clone() }, alarm)
    }
}

impl File {
    fn refresh_trusted<T: Send + Sync + 'static>(
        &mut self,
        source: &Source,
        parse: fn(&[u8], &Origin) -> Result<T, Diagnostic>,
        now: SystemTime,
    ) {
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
            let whole = Vec::from_iter(
                remaining_certificates(&contents[0], &origin).map(|der| Fingerprint::of(&der)),
            );
            let is_cut =
                (1..last.certificates.len()).contains(&whole.len()) && last.certificates.starts_with(&whole);
            let fault = match parse(&contents[0], &origin) {
                Ok(_) if is_cut && may_grow => {
                    last.awaited_until.get_or_insert(now + GRACE);
                    let message = "its last certificates have gone, and admit no one new; \
                                   open connections get a minute, in case it is still being copied";
                    Diagnostic::note(SHORTENED, message).at(&origin)
                }
                Ok(value) => {
                    (last.certificates, last.awaited_until) = (whole, None);
                    return Ok(Arc::new(value) as _);
                }
                Err(fault) => fault,
            };
            remains = Remains {
                whole: whole.into_iter().collect(),
                distrusted: Trusted::distrusted(&contents[0], &origin),
            };
            Err(fault)
        };
        if self.cached.refresh(slice::from_ref(source), self.limit, read) {
            match self.cached.fault.as_deref().map(Diagnostic::code) {
                // That says nothing of the file, and a flood that uses up our descriptors can bring it about.
                Some(UNREADABLE) => {}
                fault => self.remains = fault.map(|_| Arc::new(remains)),
            }
        }
    }
}

/// How long open connections outlast a certificate that a slow copy may yet bring back.
pub(crate) const GRACE: Duration = Duration::from_secs(60);
const SHORTENED: &str = "file_shortened";
const RETRY: Duration = Duration::from_millis(20);
