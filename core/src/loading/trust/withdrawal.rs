//! The anchors and pins that have gone from a file which has gone bad.
//!
//! Deleting, emptying or commenting out is how people withdraw trust, so new clients are refused at once. A slow copy
//! looks the same, so open connections get a while.

use std::collections::{HashMap, HashSet};
use std::time::SystemTime;

use super::inputs::Inputs;
use crate::loading::files::{GRACE, TrustFile};
use crate::pki::validation::barred::Bar;
use crate::pki::validation::trust_files::Trusted;
use crate::pki::x509::Fingerprint;

/// For each, when its open connections end.
#[derive(Clone, Debug, Default)]
pub(super) struct Withdrawals(HashMap<Fingerprint, SystemTime>);

impl Withdrawals {
    pub(super) fn update(&mut self, inputs: &Inputs, now: SystemTime) {
        let mut all = gone(inputs.cas.iter(), |file| &file.cas);
        all.extend(gone(inputs.anchors.iter(), |file| &file.cas));
        all.extend(gone(inputs.pinned.iter(), |file| &file.0));
        // That another trust domain has the same CA is no reason to keep it for this one.
        all.extend(inputs.bundles.iter().flat_map(|bundle| gone([bundle].into_iter(), |file| &file.0.cas)));
        self.0 =
            all.into_iter().map(|each| (each, self.0.get(&each).copied().unwrap_or(now + GRACE))).collect();
    }

    pub(super) fn bars(&self, now: SystemTime) -> impl Iterator<Item = (Fingerprint, Bar)> {
        self.0.iter().map(move |(each, end)| (*each, if now < *end { Bar::Missing } else { Bar::Withdrawn }))
    }

    /// When [`Withdrawals::bars`] next changes.
    pub(super) fn next_end(&self, now: SystemTime) -> Option<SystemTime> {
        self.0.values().copied().filter(|end| now < *end).min()
    }
}

/// What one of `files` used to hold, and none of them holds now.
fn gone<'a, T: 'a>(
    files: impl Iterator<Item = &'a TrustFile<T>> + Clone,
    certificates: fn(&T) -> &Vec<Trusted>,
) -> HashSet<Fingerprint> {
    let held = |file: &'a TrustFile<T>| {
        file.good.as_deref().into_iter().flat_map(certificates).map(move |each| {
            let fingerprint = each.certificate.fingerprint();
            (fingerprint, file.remains.as_ref().is_none_or(|remains| remains.whole.contains(&fingerprint)))
        })
    };
    let (kept, lost): (HashSet<_>, HashSet<_>) = files.flat_map(held).partition(|(_, is_there)| *is_there);
    lost.into_iter().map(|(each, _)| each).filter(|each| !kept.contains(&(*each, true))).collect()
}
