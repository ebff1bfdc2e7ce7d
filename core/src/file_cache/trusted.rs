//! Files of CAs and pins, of which it matters what is left when they go bad.

use std::any::TypeId;
use std::sync::Arc;
use std::time::Duration;
use std::{slice, thread};

use super::cached::{Contents, annotate};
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
            file.refresh_trusted(source, parse);
            // A file that is written in place is empty for a moment, which must not refuse anyone.
            while was_whole && file.remains.is_some() && !self.patience.is_zero() {
                thread::sleep(RETRY);
                self.patience = self.patience.saturating_sub(RETRY);
                file.refresh_trusted(source, parse);
            }
        }
        let fault = file.cached.fault.as_deref();
        let falls_back = matches!(source.0, Content::Bytes { .. })
            && fault.is_some_and(|fault| fault.code() != DISTRUSTED);
        let own =
            file.cached.good.clone().map(|value| value.downcast().expect("the type is part of the key"));
        let good = own.or_else(|| before.filter(|_| falls_back).cloned());
        let alarm = match fault {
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
    ) {
        let (origin, mut remains) = (source.origin(), Remains::default());
        let read = |contents: &Contents| match parse(&contents[0], &origin) {
            Ok(value) => Ok(Arc::new(value) as _),
            Err(fault) => {
                let whole = remaining_certificates(&contents[0], &origin).map(|der| Fingerprint::of(&der));
                remains = Remains {
                    whole: whole.collect(),
                    distrusted: Trusted::distrusted(&contents[0], &origin),
                };
                Err(fault)
            }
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

const RETRY: Duration = Duration::from_millis(20);
