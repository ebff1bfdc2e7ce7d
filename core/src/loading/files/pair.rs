//! One key pair through the life of its files: half written, broken, deleted, expiring.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use humantime::format_rfc3339_seconds as date;

use super::cached::{Cached, Contents, annotate};
use super::report::Report;
use super::table::Entry;
use crate::base::diagnostic::Diagnostic;
use crate::config::{KeyStore, KeyUri, Source};
use crate::pki::key_files::{self, Input, KeyPair, Loading, Matched, SMALL_LIMIT, Staple};
use crate::tls::DeferredKey;

/// How the key of a pair is reached.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum KeyAccess {
    Plain,
    /// Its last source is the password.
    Password,
    Uri(KeyUri),
}

#[derive(Clone, Default)]
pub(super) struct Pair {
    files: Cached<KeyPair>,
    /// It trails `files` by the grace period when a file is deleted or a chain loses its intermediate.
    served: Option<KeyPair>,
    grace_ends: Option<SystemTime>,
    /// Its key, until the next refresh has checked that.
    unchecked: Option<Arc<DeferredKey>>,
}

impl Pair {
    /// Says whether the pair to serve, or anything to report of it, changed. With `has_staple`, the last source is an OCSP response.
    pub(super) fn refresh(
        &mut self,
        sources: &[Source],
        has_staple: bool,
        loading: Loading,
        now: SystemTime,
    ) -> bool {
        // It never was good, so nothing of it is kept, and reading it afresh says what is wrong.
        if self.unchecked.take().is_some_and(|key| !key.is_sound()) {
            *self = Self::default();
        }
        let changed = self.files.refresh(sources, SMALL_LIMIT, |contents| {
            let (files, staple) = sources.split_at(sources.len() - usize::from(has_staple));
            let mut matched = read_pair(files, contents, None, loading)?;
            self.unchecked = matched.deferred.take();
            // For HAProxy, an empty file says that a response may come later.
            Ok(match staple.first().zip(contents.last().filter(|bytes| !bytes.is_empty())) {
                Some((source, bytes)) => {
                    Staple::attach_or_warn(&matched.into(), bytes, &source.origin(), now)
                }
                None => matched.into(),
            })
        });
        self.settle(now) || changed
    }

    /// [`Pair::refresh`] for a pair that is listed by itself.
    pub(super) fn refresh_with(
        &mut self,
        sources: &[Source],
        access: &KeyAccess,
        store: &KeyStore,
        now: SystemTime,
    ) {
        // A token may come back with no change to any file.
        if matches!(access, KeyAccess::Uri(_)) {
            self.files.retry();
        }
        self.files.refresh(sources, SMALL_LIMIT, |contents| match access {
            KeyAccess::Plain => Ok(read_pair(sources, contents, None, Loading::Now)?.into()),
            KeyAccess::Password => {
                let (password, files) = sources.split_last().expect("the password is a source");
                let password = key_files::password(&contents[files.len()], &password.origin())?;
                Ok(read_pair(files, contents, Some(&password), Loading::Now)?.into())
            }
            KeyAccess::Uri(uri) => {
                let (opened, origin) = (store.open(&contents[0], uri), sources[0].origin());
                Ok(opened.map_err(|fault| fault.at(&origin))?.with_origin(origin))
            }
        });
        self.settle(now);
    }

    /// Serves what the files gave, unless that is doubtful and within the grace period. Says whether one has ended.
    fn settle(&mut self, now: SystemTime) -> bool {
        let missing = self.files.is_missing();
        let doubtful = self.served.as_ref().is_some_and(|served| {
            missing || self.files.good.as_ref().is_some_and(|new| new.lacks_the_intermediate_of(served))
        });
        if doubtful && now < *self.grace_ends.get_or_insert(now + GRACE) {
            return false;
        }
        if missing {
            self.files.good = None;
        }
        self.served.clone_from(&self.files.good);
        self.grace_ends.take().is_some()
    }

    /// Whether it is sure that [`Pair::refresh`] has nothing to do.
    pub(super) fn is_current(&self, sources: impl FnOnce() -> Vec<Source>) -> bool {
        self.unchecked.is_none() && !self.is_unsettled() && self.files.is_untouched(sources)
    }

    pub(super) fn served(&self) -> Option<&KeyPair> {
        self.served.as_ref()
    }

    pub(super) fn is_gone(&self) -> bool {
        self.served.is_none() && self.files.is_missing()
    }

    /// Whether it needs another look without waiting for an event.
    pub(super) fn is_unsettled(&self) -> bool {
        self.files.is_unsure() || self.files.fault.is_some() || self.grace_ends.is_some()
    }

    /// `own_names` is whether it is served for the names in the certificate.
    pub(super) fn report(&self, own_names: bool, report: &mut Report<'_>) {
        report.due.by(self.grace_ends);
        match (&self.files.fault, self.grace_ends, &self.served) {
            (Some(fault), Some(end), _) if self.files.is_missing() => {
                report
                    .found
                    .push(annotate(&fault.diagnostic, &format!("the pair is served until {}", date(end))));
            }
            (None, Some(end), Some(pair)) => report.warn(pair, "chain_incomplete", || {
                let message =
                    format!("it has lost its intermediate; the last chain is served until {}", date(end));
                (message, "append the issuer's certificate to the file")
            }),
            _ => report.found.extend(self.files.alarm()),
        }
        self.served.iter().for_each(|pair| report.on_served(pair, own_names));
    }
}

impl Entry for Pair {
    fn is_stale(&mut self, sources: &[Source]) -> bool {
        self.files.is_stale(sources, SMALL_LIMIT)
    }
}

pub(super) fn read_pair(
    sources: &[Source],
    contents: &Contents,
    password: Option<&str>,
    loading: Loading,
) -> Result<Matched, Diagnostic> {
    let origins = Vec::from_iter(sources.iter().map(Source::origin));
    let mut inputs = contents.iter().zip(&origins).map(|(bytes, origin)| Input { bytes, origin, password });
    Matched::read(inputs.next().expect("a pair has a chain"), inputs.next(), loading)
}

/// Long enough for a tool that deletes a file before it writes the next, short enough to withdraw a tenant.
pub(super) const GRACE: Duration = Duration::from_secs(10);
