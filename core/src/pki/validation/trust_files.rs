//! The files of certificates that a port trusts, and what each kind may hold.

use std::cmp::Reverse;
use std::sync::Arc;

use rustls_pki_types::CertificateDer;

use crate::base::diagnostic::{Diagnostic, Origin};
use crate::pki::key_files;
use crate::pki::x509::extensions::{Flaw, KeyUsage};
use crate::pki::x509::{BadSignature, Certificate};

/// A certificate from one of the operator's files.
#[derive(Clone, Debug)]
pub(crate) struct Trusted {
    pub(crate) certificate: Arc<Certificate>,
    pub(crate) origin: Origin,
}

impl Trusted {
    /// Those in a file whose trust settings rule out clients.
    pub(crate) fn distrusted(bytes: &[u8], origin: &Origin) -> Vec<Self> {
        let all = key_files::distrusted_for(key_files::Purpose::Clients, bytes, origin)
            .filter_map(|der| Certificate::parse(&der));
        all.map(|each| Self { certificate: Arc::new(each), origin: origin.clone() }).collect()
    }

    /// The longest-lived first, and otherwise in an order that owes nothing to the files.
    pub(crate) fn rank(&self) -> impl Ord {
        (Reverse(self.certificate.not_after), self.certificate.fingerprint(), self.origin.file())
    }

    fn parse_all(all: &[CertificateDer<'_>], origin: &Origin) -> Result<Vec<Self>, Diagnostic> {
        let parse = |(index, der): (usize, &CertificateDer<'_>)| match Certificate::parse(der) {
            Some(certificate) => Ok(Self { certificate: Arc::new(certificate), origin: origin.clone() }),
            None => {
                let message = format!("certificate {} in it is malformed", index + 1);
                Err(Diagnostic::error("invalid_ca", message, "remove it, or export it again").at(origin))
            }
        };
        all.iter().enumerate().map(parse).collect()
    }
}

/// One of `ca_files` or `anchor_files`.
#[derive(Debug)]
pub(crate) struct CaFile {
    pub(crate) cas: Vec<Trusted>,
    /// A warning for each certificate that is not among them.
    pub(super) skipped: Vec<Diagnostic>,
}

impl CaFile {
    pub(crate) fn parse(bytes: &[u8], origin: &Origin) -> Result<Self, Diagnostic> {
        Self::select(&key_files::client_cas(bytes, origin)?, origin, unfit_to_issue)
    }

    fn select(
        all: &[CertificateDer<'_>],
        origin: &Origin,
        unfit: fn(&Certificate) -> Option<&'static str>,
    ) -> Result<Self, Diagnostic> {
        let (mut cas, mut skipped) = (Vec::new(), Vec::new());
        for each in Trusted::parse_all(all, origin)? {
            let Some(fault) = unfit(&each.certificate) else {
                cas.push(each);
                continue;
            };
            let message = format!("`{}` cannot serve as a CA: {fault}", each.certificate.subject_text());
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

/// One of `intermediate_files`, which may also hold certificates that sign only CRLs.
#[derive(Debug)]
pub(crate) struct IntermediateFile(pub(crate) CaFile);

impl IntermediateFile {
    pub(crate) fn parse(bytes: &[u8], origin: &Origin) -> Result<Self, Diagnostic> {
        let unfit = |each: &_| unfit_to_issue(each).filter(|_| !each.extensions.asserts(KeyUsage::CrlSign));
        CaFile::select(&key_files::client_cas(bytes, origin)?, origin, unfit).map(Self)
    }
}

/// The CAs of a SPIFFE trust domain.
#[derive(Debug)]
pub(crate) struct BundleFile(pub(crate) CaFile);

impl BundleFile {
    pub(crate) fn parse(bytes: &[u8], origin: &Origin) -> Result<Self, Diagnostic> {
        #[cfg(feature = "spiffe")]
        return CaFile::select(&key_files::spiffe_bundle(bytes, origin)?, origin, unfit_to_issue).map(Self);
        #[cfg(not(feature = "spiffe"))]
        CaFile::parse(bytes, origin).map(Self)
    }
}

/// A file of pinned certificates.
#[derive(Debug)]
pub(crate) struct PinnedFile(pub(crate) Vec<Trusted>);

impl PinnedFile {
    pub(crate) fn parse(bytes: &[u8], origin: &Origin) -> Result<Self, Diagnostic> {
        let all = Trusted::parse_all(&key_files::client_cas(bytes, origin)?, origin)?;
        // Pinning what a CA issued would put it out of reach of that CA's CRL.
        let Some(issued) = all.iter().find(|each| !is_self_signed(&each.certificate)) else {
            return Ok(Self(all));
        };
        let message =
            format!("`{}` is not self-signed, so it cannot be pinned", issued.certificate.subject_text());
        let remedy = "list its CA in `ca_files`, and the certificate in `allow.fingerprints`";
        Err(Diagnostic::error("invalid_pin", message, remedy).at(origin))
    }
}

/// Any anchor may issue, so a client's own certificate among them could mint every identity.
pub(super) fn unfit_to_issue(certificate: &Certificate) -> Option<&'static str> {
    if matches!(certificate.extensions.flaw, Some(Flaw::Malformed)) {
        Some("it has a field that is malformed or repeated")
    } else if certificate.version >= 3 && !certificate.extensions.is_ca {
        Some("it is not marked CA:TRUE")
    } else if certificate.version < 3 && !certificate.is_self_issued() {
        Some("it is neither X.509 v3 nor self-signed")
    } else if !certificate.extensions.allows(KeyUsage::KeyCertSign) {
        Some("its key usage leaves out keyCertSign")
    } else {
        None
    }
}

/// Old roots are often signed with SHA-1, which cannot be checked and protects nothing there.
pub(super) fn is_self_signed(certificate: &Certificate) -> bool {
    certificate.is_self_issued()
        && match certificate.verify_by(certificate) {
            Ok(()) => true,
            Err(BadSignature::Wrong) => false,
            Err(_) => certificate.may_have_key_id(certificate.extensions.issuer_key_id.as_deref()),
        }
}
