//! A port's CAs and CRLs, and the one question that is put to them.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::{Arc, RwLock};
use std::time::{Duration, SystemTime};

use rustls_pki_types::CertificateDer;

use super::authority::Authorities;
use super::barred::{Barred, Client};
use super::refusal::Refusal;
use super::revocation::Revocations;
use super::search::Search;
use super::{path, spiffe};
use crate::pki::x509::Certificate;
use crate::tls;

pub(crate) struct Validator {
    pub(crate) authorities: Arc<Authorities>,
    pub(crate) revocations: Revocations,
    pub(crate) barred: Barred,
    any_purpose: bool,
    /// The CAs that clients have presented on valid paths. Each remembers that its signature holds.
    known: RwLock<HashMap<Box<[u8]>, Arc<Certificate>, foldhash::fast::RandomState>>,
}

/// A valid path.
#[derive(Clone, Debug)]
pub(crate) struct Verified {
    /// From the client's certificate to the anchor.
    pub(crate) path: Vec<Arc<Certificate>>,
    /// When validating the chain again is sure to give this same path.
    pub(crate) holds: RangeInclusive<SystemTime>,
    /// A CA on it is bound to a trust domain, and so vouches for nothing but the SPIFFE ID.
    pub(crate) only_spiffe: bool,
}

impl Validator {
    pub(crate) fn new(
        authorities: Arc<Authorities>,
        revocations: Revocations,
        barred: Barred,
        any_purpose: bool,
    ) -> Self {
        Self { authorities, revocations, barred, any_purpose, known: RwLock::default() }
    }

    /// Finds a valid path for a client's certificate, with the help of the `extras` that it sent.
    pub(crate) fn validate(
        &self,
        leaf: &Arc<Certificate>,
        extras: &[CertificateDer<'_>],
        now: SystemTime,
    ) -> Result<Verified, Refusal> {
        self.likely_issuer(leaf, extras).inspect(|issuer| leaf.verify_in_batch(issuer));
        // CRLs are checked under locks that other steps of a batch want.
        tls::aside(|| self.find(leaf, extras, now, Client::New))
    }

    /// The same for a client that is in already: a CRL that is missing or late is no news of that client, and nor is
    /// a file of CAs that has only just gone.
    pub(crate) fn revalidate(
        &self,
        leaf: &Arc<Certificate>,
        extras: &[CertificateDer<'_>],
        now: SystemTime,
    ) -> Result<Verified, Refusal> {
        self.find(leaf, extras, now, Client::Connected)
    }

    fn find(
        &self,
        leaf: &Arc<Certificate>,
        extras: &[CertificateDer<'_>],
        now: SystemTime,
        client: Client,
    ) -> Result<Verified, Refusal> {
        let check_purpose =
            |each: &Arc<Certificate>| if self.any_purpose { Ok(()) } else { path::check_purpose(each) };
        path::check_client(leaf, now).and_then(|()| check_purpose(leaf))?;
        let presented = Vec::from_iter(extras.iter().filter_map(|der| self.presented_ca(der)));
        let search = Search::new(&self.authorities, &presented, now);
        let verified = search.find(leaf, &|path| {
            self.barred.check(&path[path.len() - 1], client)?;
            path::check(path, now, &search.budget)?;
            path[1..].iter().try_for_each(check_purpose)?;
            self.revocations.check_listed(path, &self.authorities)?;
            let covered = match client {
                Client::New => self.revocations.check_covered(path, &search)?,
                Client::Connected => None,
            };
            let ends = covered.into_iter().chain(path.iter().map(|each| each.not_after));
            let ends = ends.chain(search.next_start().map(|start| start - Duration::from_secs(1)));
            let only_spiffe = spiffe::check(path, &self.authorities)?;
            self.barred.check_path(path, only_spiffe)?;
            Ok(Verified { path: path.to_vec(), holds: now..=ends.min().unwrap_or(now), only_spiffe })
        })?;
        let on_path = |ca: &&Arc<_>| verified.path.iter().any(|each| Arc::ptr_eq(each, ca));
        presented
            .iter()
            .filter(on_path)
            .filter(|ca| self.known(&ca.der).is_none())
            .for_each(|ca| self.remember(ca));
        Ok(verified)
    }

    /// A CA that is ours or has been on a valid path. A batch cannot stop half-way, so there is none where a stranger
    /// could make the search that follows long.
    fn likely_issuer(
        &self,
        leaf: &Arc<Certificate>,
        extras: &[CertificateDer<'_>],
    ) -> Option<Arc<Certificate>> {
        let ours = self.authorities.named(&leaf.issuer).map(|each| each.certificate.clone());
        let (mut issuers, mut below) = (Vec::from_iter(ours.take(MOST_NAMESAKES + 1)), leaf.clone());
        for der in extras {
            let listed = self
                .authorities
                .named(&below.issuer)
                .take(MOST_NAMESAKES)
                .find(|each| *each.certificate.der == **der);
            below = listed.map(|each| each.certificate.clone()).or_else(|| self.known(der))?;
            issuers.extend(Some(below.clone()).filter(|each| each.subject == leaf.issuer));
        }
        let id = leaf.extensions.issuer_key_id.as_deref();
        Some(issuers)
            .filter(|all| all.len() <= MOST_NAMESAKES)?
            .into_iter()
            .find(|each| each.may_have_key_id(id))
    }

    fn presented_ca(&self, der: &[u8]) -> Option<Arc<Certificate>> {
        self.known(der).or_else(|| Certificate::parse(der).filter(|each| each.extensions.is_ca).map(Arc::new))
    }

    /// Nobody waits for the table: if it is busy, the work is done again.
    fn known(&self, der: &[u8]) -> Option<Arc<Certificate>> {
        self.known.try_read().ok()?.get(der).cloned()
    }

    fn remember(&self, ca: &Arc<Certificate>) {
        let Ok(mut known) = self.known.try_write() else { return };
        if known.len() >= MAX_KNOWN {
            known.clear();
        }
        known.insert((*ca.der).into(), ca.clone());
    }
}

/// Far more than a port has intermediates. Whoever fills it with variants of one costs each CA one more check.
const MAX_KNOWN: usize = 256;
/// A CA with an old and a new key, each listed and presented.
const MOST_NAMESAKES: usize = 4;
