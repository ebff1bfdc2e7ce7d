//! A certificate chain with the key that matches it.

use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::net::IpAddr;
use std::sync::{Arc, Once};
use std::time::SystemTime;

use rustls_pki_types::CertificateDer;

use super::key_type::KeyType;
use crate::base::diagnostic::{Diagnostic, Diagnostics, Origin};
use crate::base::name::{HostPattern, Hostname};
use crate::base::pool::SignerPool;
use crate::pki::x509::{Certificate, Fingerprint, Form, GeneralName, oid};
use crate::tls::{Credential, PrivateKey};

/// A certificate chain and its private key, checked to match. Cloning it is cheap.
///
/// ```
/// # let pki = handclasp::testing::Pki::new();
/// # let issued = pki.issue("site", &["example.org"]);
/// # let (chain, key) = (issued.cert_pem().into_bytes(), issued.key_pem().into_bytes());
/// # let another_key = pki.issue("other", &[]).key_pem().into_bytes();
/// use handclasp::KeyPair;
///
/// let pair = KeyPair::from_bytes(&chain, &key)?;
/// assert_eq!(pair.hostnames()[0].to_string(), "example.org");
/// assert_eq!(KeyPair::from_bytes(&chain, &another_key).unwrap_err().code(), "key_mismatch");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct KeyPair(Arc<Inner>);

#[derive(Clone)]
struct Inner {
    credential: Credential,
    stapled: Option<Arc<Stapled>>,
    /// Present if signing may block.
    pool: Option<SignerPool>,
    hostnames: Box<[HostPattern]>,
    addresses: Box<[IpAddr]>,
    key_type: KeyType,
    not_before: SystemTime,
    not_after: SystemTime,
    valid_until: SystemTime,
    fingerprint: Fingerprint,
    subject: Box<str>,
    origin: Origin,
    named_by_common_name: bool,
    must_staple: bool,
    /// The program has said which names it is for.
    is_limited: bool,
    warnings: Box<[Diagnostic]>,
}

struct Stapled {
    credential: Credential,
    until: Option<SystemTime>,
    /// What to log, once, if a handshake finds it expired before a reload does.
    expiry: (Once, Diagnostic),
}

impl KeyPair {
    /// The same pair, to be served only for those of its names that `owned` covers, and for no IP address.
    ///
    /// Use it for a certificate that a tenant supplies, which may name another tenant's hosts too. A wildcard in `owned`
    /// covers any number of labels.
    ///
    /// ```
    /// # let pki = handclasp::testing::Pki::new();
    /// let uploaded = pki.issue("shop", &["shop.example.org", "bank.example.org"]).key_pair();
    /// let pair = uploaded.limited_to(&["shop.example.org".parse()?]);
    /// assert_eq!(pair.hostnames(), ["shop.example.org".parse()?]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[must_use]
    pub fn limited_to(&self, owned: &[HostPattern]) -> Self {
        let within = self.hostnames().iter().filter(|name| owned.iter().any(|each| each.covers(name)));
        let under_its_wildcards = owned.iter().filter(|name| !name.is_wildcard() && self.covers(name.base()));
        let hostnames = BTreeSet::from_iter(within.chain(under_its_wildcards)).into_iter().cloned().collect();
        Self(Arc::new(Inner { hostnames, addresses: Box::default(), is_limited: true, ..(*self.0).clone() }))
    }

    /// Its DNS subject alternative names or, if it has none, its common name. [`KeyPair::limited_to`] narrows them.
    pub fn hostnames(&self) -> &[HostPattern] {
        &self.0.hostnames
    }

    /// The kind of its key.
    pub fn key_type(&self) -> KeyType {
        self.0.key_type
    }

    /// When the leaf becomes valid.
    pub fn not_before(&self) -> SystemTime {
        self.0.not_before
    }

    /// When the leaf expires.
    pub fn not_after(&self) -> SystemTime {
        self.0.not_after
    }

    /// When the leaf expires, or an intermediate in the chain that clients depend on, whichever is first.
    pub fn valid_until(&self) -> SystemTime {
        self.0.valid_until
    }

    /// The leaf's fingerprint.
    pub fn fingerprint(&self) -> Fingerprint {
        self.0.fingerprint
    }

    /// The leaf's subject, as an RFC 4514 string.
    pub fn subject(&self) -> &str {
        &self.0.subject
    }

    /// The file that the chain came from.
    pub fn origin(&self) -> &Origin {
        &self.0.origin
    }

    /// The chain as it is sent, leaf first.
    pub fn chain(&self) -> &[CertificateDer<'static>] {
        self.0.credential.chain()
    }

    /// Warnings about it, such as `no_hostname` if it has no name for which a [set](crate::CertificateSet) could serve it.
    pub fn diagnostics(&self) -> Diagnostics {
        self.warnings().iter().cloned().chain(self.why_nameless()).chain(self.missing_staple()).collect()
    }

    /// Its IP subject alternative names.
    pub(crate) fn addresses(&self) -> &[IpAddr] {
        &self.0.addresses
    }

    pub(crate) fn is_limited(&self) -> bool {
        self.0.is_limited
    }

    pub(crate) fn is_nameless(&self) -> bool {
        self.hostnames().is_empty() && self.addresses().is_empty()
    }

    pub(crate) fn why_nameless(&self) -> Option<Diagnostic> {
        let (what, remedy) = match (self.is_nameless(), self.is_limited()) {
            (false, _) => return None,
            (true, false) => {
                ("names no host", "have it issued with a DNS name in its subject alternative names")
            }
            (true, true) => ("has none of the names that it is limited to", "have it issued for one of them"),
        };
        Some(Diagnostic::warning("no_hostname", format!("`{}` {what}", self.subject()), remedy))
    }

    /// The warning for a certificate that promises a staple (RFC 7633) and has none.
    pub(crate) fn missing_staple(&self) -> Option<Diagnostic> {
        (self.0.must_staple && self.0.stapled.is_none()).then(|| {
            let message = format!(
                "`{}` is marked must-staple and has no OCSP response, so Firefox will refuse it",
                self.subject()
            );
            let remedy =
                "list it by file with `ocsp_fetch` or `ocsp_file`, or have it issued without that mark";
            Diagnostic::warning("must_staple", message, remedy).at(self.origin())
        })
    }

    /// Whether a client would take it for `name`.
    pub(crate) fn covers(&self, name: &Hostname) -> bool {
        self.hostnames().iter().any(|own| own.certifies(name))
    }

    pub(crate) fn rsa_bits(&self) -> Option<u16> {
        self.0.credential.rsa_bits
    }

    pub(crate) fn pool(&self) -> Option<&SignerPool> {
        self.0.pool.as_ref()
    }

    pub(crate) fn credential(&self, now: SystemTime) -> &Credential {
        let Some(Stapled { credential, until, expiry: (once, warning) }) = self.0.stapled.as_deref() else {
            return &self.0.credential;
        };
        if until.is_none_or(|until| now < until) {
            return credential;
        }
        once.call_once(|| tracing::warn!(code = warning.code(), "{warning}"));
        &self.0.credential
    }

    /// Whether both are clones of one value.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// The same for all clones of one value.
    pub(crate) fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// What was odd about its files.
    pub(crate) fn warnings(&self) -> &[Diagnostic] {
        &self.0.warnings
    }

    pub(crate) fn is_named_by_common_name(&self) -> bool {
        self.0.named_by_common_name
    }

    pub(super) fn with_staple(
        &self,
        response: &[u8],
        until: Option<SystemTime>,
        expired: Diagnostic,
    ) -> Self {
        let credential = self.0.credential.with_staple(response);
        let stapled = Some(Arc::new(Stapled { credential, until, expiry: (Once::new(), expired) }));
        Self(Arc::new(Inner { stapled, ..(*self.0).clone() }))
    }

    pub(super) fn with_warning(&self, warning: Diagnostic) -> Self {
        let warnings = self.warnings().iter().cloned().chain([warning]).collect();
        Self(Arc::new(Inner { warnings, ..(*self.0).clone() }))
    }

    pub(crate) fn with_origin(&self, origin: Origin) -> Self {
        Self(Arc::new(Inner { origin, ..(*self.0).clone() }))
    }

    /// Whether this is `before`'s successor without the intermediate that both need, as when a file is read
    /// between the writing of its leaf and of its chain.
    pub(crate) fn lacks_the_intermediate_of(&self, before: &Self) -> bool {
        let ([leaf], [_, issuer, ..]) = (self.chain(), before.chain()) else { return false };
        let (Some(leaf), Some(issuer)) = (Certificate::parse(leaf), Certificate::parse(issuer)) else {
            return false;
        };
        leaf.issuer == issuer.subject && !issuer.is_self_issued()
    }

    pub(super) fn new(chain: Chain, key: PrivateKey, key_type: KeyType, pool: Option<SignerPool>) -> Self {
        let Chain { der, parsed, origin, mut warnings } = chain;
        let leaf = &parsed[0];
        let dns_names = leaf.names(Form::Dns).count();
        let mut hostnames = Vec::with_capacity(dns_names);
        for name in leaf.names(Form::Dns) {
            match name.parse() {
                Ok(hostname) => hostnames.push(hostname),
                Err(_) => warnings.push(
                    Diagnostic::warning(
                        "unusable_name",
                        format!(
                            "its name `{}` is not a host name, so no client can ask for it",
                            name.escape_debug()
                        ),
                        "have it issued again without that name; an IP address belongs in an IP name",
                    )
                    .at(&origin),
                ),
            }
        }
        if dns_names == 0 {
            hostnames.extend(leaf.common_name().and_then(|name| name.parse().ok()));
        }
        let mut seen = HashSet::new();
        if hostnames.len() > 1 {
            hostnames.retain(|hostname: &HostPattern| seen.insert(hostname.clone()));
        }
        let addresses =
            BTreeSet::from_iter(leaf.extensions.alt_names.iter().filter_map(GeneralName::address));
        Self(Arc::new(Inner {
            credential: Credential::new(der, key),
            stapled: None,
            pool,
            addresses: addresses.into_iter().collect(),
            named_by_common_name: dns_names == 0 && !hostnames.is_empty(),
            must_staple: (leaf.extension(oid!("1.3.6.1.5.5.7.1.24")))
                .is_some_and(|features| features.items().any(|each| each.count() == Some(STATUS_REQUEST))),
            is_limited: false,
            hostnames: hostnames.into(),
            key_type,
            not_before: leaf.not_before,
            not_after: leaf.not_after,
            valid_until: valid_until(&parsed),
            fingerprint: leaf.fingerprint(),
            subject: leaf.subject_text().into(),
            origin,
            warnings: warnings.into(),
        }))
    }
}

impl fmt::Debug for KeyPair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyPair")
            .field("subject", &self.subject())
            .field("key_type", &self.key_type())
            .field("fingerprint", &self.fingerprint())
            .finish_non_exhaustive()
    }
}

/// A chain, leaf first, as it was read.
pub(super) struct Chain {
    pub(super) der: Vec<CertificateDer<'static>>,
    pub(super) parsed: Vec<Certificate>,
    pub(super) origin: Origin,
    pub(super) warnings: Vec<Diagnostic>,
}

/// When clients begin to refuse `chain`. Of several certificates for one CA, a client takes whichever is good.
///
/// A client has its own copy of a root. Above the leaf's issuer, a CA with no limit on path length is taken for a
/// root that an older one has cross-signed, which most clients never look at.
fn valid_until(chain: &[Certificate]) -> SystemTime {
    let (mut child, mut until) = (&chain[0], chain[0].not_after);
    for depth in 1..chain.len().min(MAX_DEPTH) {
        let issuers = chain[1..].iter().filter(|each| each.subject == child.issuer);
        match issuers.max_by_key(|issuer| (issuer.is_self_issued(), issuer.not_after)) {
            Some(issuer)
                if !issuer.is_self_issued() && (depth == 1 || issuer.extensions.path_length.is_some()) =>
            {
                (child, until) = (issuer, until.min(issuer.not_after));
            }
            _ => break,
        }
    }
    until
}

/// The number of the TLS extension that asks for a staple.
const STATUS_REQUEST: u32 = 5;
/// More than any client follows.
const MAX_DEPTH: usize = 16;
