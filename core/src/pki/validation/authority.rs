//! The certificates that a port trusts, sorted into anchors and intermediates.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use rustls_pki_types::{CertificateDer, TrustAnchor};

use super::signature::{BadSignature, verify_signed};
use crate::base::diagnostic::{Diagnostic, Origin};
use crate::pki::key_files;
use crate::pki::x509::Facts;

/// A certificate from one of the operator's files.
#[derive(Debug)]
pub(crate) struct Trusted {
    pub(crate) der: CertificateDer<'static>,
    pub(crate) facts: Arc<Facts>,
    pub(crate) origin: Origin,
}

impl Trusted {
    fn parse_all(bytes: &[u8], origin: &Origin) -> Result<Vec<Arc<Self>>, Diagnostic> {
        let parse = |(index, der): (usize, CertificateDer<'static>)| match Facts::parse(&der) {
            Ok(facts) => Ok(Arc::new(Self { der, facts: Arc::new(facts), origin: origin.clone() })),
            Err(_) => {
                let message = format!("certificate {} in it is malformed", index + 1);
                Err(Diagnostic::error("invalid_ca", message, "remove it, or export it again").at(origin))
            }
        };
        key_files::client_cas(bytes, origin)?.into_iter().enumerate().map(parse).collect()
    }

    /// The longest-lived first, and otherwise in an order that owes nothing to the files.
    pub(crate) fn sorted(all: impl Iterator<Item = Arc<Self>>) -> Vec<Arc<Self>> {
        let mut all = Vec::from_iter(all);
        let rank = |each: &Self| (Reverse(each.facts.not_after), each.facts.fingerprint);
        all.sort_by(|a, b| rank(a).cmp(&rank(b)).then_with(|| a.origin.file().cmp(&b.origin.file())));
        all.dedup_by_key(|each| each.facts.fingerprint);
        all
    }
}

/// One of `ca_files`.
#[derive(Debug)]
pub(crate) struct CaFile {
    cas: Vec<Arc<Trusted>>,
    /// A warning for each certificate that is not among them.
    skipped: Vec<Diagnostic>,
}

impl CaFile {
    pub(crate) fn parse(bytes: &[u8], origin: &Origin) -> Result<Self, Diagnostic> {
        let (mut cas, mut skipped) = (Vec::new(), Vec::new());
        for each in Trusted::parse_all(bytes, origin)? {
            // webpki lets any anchor issue, so a client's own certificate here could mint every identity.
            let fault = if each.facts.version >= 3 && !each.facts.is_ca {
                "it is not marked CA:TRUE"
            } else if each.facts.version < 3 && !each.facts.is_self_issued() {
                "it is neither X.509 v3 nor self-signed"
            } else if !each.facts.signs_certificates {
                "its key usage leaves out keyCertSign"
            } else if webpki::anchor_from_trusted_cert(&each.der).is_err() {
                "it is not strict DER"
            } else {
                cas.push(each);
                continue;
            };
            let message = format!("`{}` cannot serve as a CA: {fault}", each.facts.subject);
            let remedy = "list the CA that issued it instead; pin a self-signed client certificate";
            skipped.push(Diagnostic::warning("not_a_ca", message, remedy).at(origin));
        }
        match skipped.first() {
            Some(why) if cas.is_empty() => {
                Err(Diagnostic::error(why.code(), why.message(), why.remedy()).at(origin))
            }
            _ => Ok(Self { cas, skipped }),
        }
    }
}

/// A file of pinned certificates.
#[derive(Debug)]
pub(crate) struct PinnedFile(pub(crate) Vec<Arc<Trusted>>);

impl PinnedFile {
    pub(crate) fn parse(bytes: &[u8], origin: &Origin) -> Result<Self, Diagnostic> {
        let all = Trusted::parse_all(bytes, origin)?;
        // Pinning what a CA issued would put it out of reach of that CA's CRL.
        let Some(issued) = all.iter().find(|each| !is_self_signed(each)) else { return Ok(Self(all)) };
        let message = format!("`{}` is not self-signed, so it cannot be pinned", issued.facts.subject);
        let remedy = "list its CA in `ca_files`, and the certificate in `allow.fingerprints`";
        Err(Diagnostic::error("invalid_pin", message, remedy).at(origin))
    }
}

/// Every CA of a port.
#[derive(Debug, Default)]
pub(crate) struct Authorities {
    all: Vec<Authority>,
    by_subject: HashMap<Vec<u8>, Vec<usize>, foldhash::fast::RandomState>,
}

#[derive(Debug)]
pub(crate) struct Authority {
    pub(crate) certificate: Arc<Trusted>,
    /// Absent from an intermediate.
    pub(crate) anchor: Option<TrustAnchor<'static>>,
}

impl Authorities {
    pub(crate) fn new<'a>(files: impl Iterator<Item = &'a CaFile>, found: &mut Vec<Diagnostic>) -> Self {
        let files = files.inspect(|file| found.extend_from_slice(&file.skipped));
        let mut this = Self::default();
        for certificate in Trusted::sorted(files.flat_map(|file| file.cas.iter().cloned())) {
            this.by_subject.entry(certificate.facts.raw_subject.clone()).or_default().push(this.all.len());
            this.all.push(Authority { certificate, anchor: None });
        }
        let parents = Vec::from_iter(this.all.iter().map(|each| this.parents(&each.certificate, found)));
        let ancestors = Vec::from_iter((0..parents.len()).map(|index| ancestors(index, &parents)));
        for (index, each) in this.all.iter_mut().enumerate() {
            // Nothing is above it, or only CAs that it has cross-signed in turn.
            if ancestors[index].iter().all(|above| ancestors[*above].contains(&index)) {
                let anchor = webpki::anchor_from_trusted_cert(&each.certificate.der);
                each.anchor = anchor.ok().map(|anchor| anchor.to_owned());
            }
        }
        this
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Authority> {
        self.all.iter()
    }

    pub(crate) fn named(&self, raw_subject: &[u8]) -> impl Iterator<Item = &Authority> {
        self.indices(raw_subject).map(|index| &self.all[index])
    }

    fn indices(&self, raw_subject: &[u8]) -> impl Iterator<Item = usize> {
        self.by_subject.get(raw_subject).into_iter().flatten().copied()
    }

    /// The other CAs that signed `child`.
    fn parents(&self, child: &Trusted, found: &mut Vec<Diagnostic>) -> Vec<usize> {
        let facts = |index: usize| &self.all[index].certificate.facts;
        let mut parents = Vec::from_iter(self.indices(&child.facts.raw_issuer));
        parents.retain(|index| !facts(*index).same_entity(&child.facts));
        if parents.is_empty() || is_self_signed(child) {
            return Vec::new();
        }
        parents.retain(|index| match verify_signed(&child.der, &facts(*index).spki) {
            Ok(()) => true,
            Err(BadSignature::Wrong) => false,
            // Taking it for an anchor would put it out of reach of its issuer's CRL.
            Err(BadSignature::UnknownAlgorithm) => {
                let message = format!(
                    "`{}` is signed with an unsupported algorithm, so its clients are refused",
                    child.facts.subject
                );
                let remedy =
                    "have it signed with SHA-256 or better, or remove its issuer to make it an anchor";
                found.push(Diagnostic::warning("unsupported_ca", message, remedy).at(&child.origin));
                true
            }
        });
        parents
    }
}

/// Old roots are often signed with SHA-1, which cannot be checked and protects nothing there.
fn is_self_signed(each: &Trusted) -> bool {
    each.facts.is_self_issued() && verify_signed(&each.der, &each.facts.spki) != Err(BadSignature::Wrong)
}

fn ancestors(of: usize, parents: &[Vec<usize>]) -> HashSet<usize> {
    let (mut seen, mut next) = (HashSet::new(), parents[of].clone());
    while let Some(index) = next.pop() {
        if seen.insert(index) {
            next.extend(&parents[index]);
        }
    }
    seen
}
