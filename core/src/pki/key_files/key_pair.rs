//! A certificate chain with the key that matches it.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use rustls_pki_types::{CertificateDer, PrivateKeyDer};
use zeroize::Zeroizing;

use super::item::{Item, shell_path};
use super::key::{self, KeyType};
use super::kind::Kind;
use super::scan;
use super::{SMALL_LIMIT, check_size};
use crate::base::diagnostic::{Diagnostic, Origin};
use crate::base::name::HostPattern;
use crate::pki::x509::{Facts, Fingerprint};
use crate::tls::{Credential, Signer};

/// A certificate chain and its private key, checked to match. Cloning it is cheap.
#[derive(Clone)]
pub struct KeyPair(Arc<Inner>);

#[derive(Clone)]
struct Inner {
    credential: Credential,
    hostnames: Box<[HostPattern]>,
    key_type: KeyType,
    not_before: SystemTime,
    not_after: SystemTime,
    fingerprint: Fingerprint,
    subject: Box<str>,
    origin: Origin,
    named_by_common_name: bool,
    warnings: Box<[Diagnostic]>,
}

impl KeyPair {
    /// Reads a chain and its key, each in any form that a file may have. If they are together, pass them twice.
    pub fn from_bytes(chain: &[u8], key: &[u8]) -> Result<Self, Diagnostic> {
        check_size(chain.len().max(key.len()) as u64, SMALL_LIMIT)?;
        let chain = Input { bytes: chain, origin: &Origin::new("<chain>") };
        Matched::read(chain, Some(Input { bytes: key, origin: &Origin::new("<key>") })).map(Self::from)
    }

    /// Its DNS subject alternative names or, if it has none, its common name.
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

    pub(crate) fn credential(&self) -> Credential {
        self.0.credential.clone()
    }

    /// Whether both are clones of one value.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// What was odd about its files.
    pub(crate) fn warnings(&self) -> &[Diagnostic] {
        &self.0.warnings
    }

    pub(crate) fn is_named_by_common_name(&self) -> bool {
        self.0.named_by_common_name
    }

    pub(crate) fn with_staple(&self, response: &[u8]) -> Self {
        Self(Arc::new(Inner { credential: self.0.credential.with_staple(response), ..(*self.0).clone() }))
    }

    /// Whether this is `before`'s successor without the intermediate that both need, as when a file is read
    /// between the writing of its leaf and of its chain.
    pub(crate) fn lacks_the_intermediate_of(&self, before: &Self) -> bool {
        let ([leaf], [_, issuer, ..]) = (self.chain(), before.chain()) else { return false };
        let (Ok(leaf), Ok(issuer)) = (Facts::parse(leaf), Facts::parse(issuer)) else { return false };
        leaf.raw_issuer == issuer.raw_subject && issuer.raw_issuer != issuer.raw_subject
    }
}

impl From<Matched> for KeyPair {
    fn from(matched: Matched) -> Self {
        let Matched { chain, leaf, signer, key_type, origin, mut warnings, .. } = matched;
        let mut hostnames = Vec::with_capacity(leaf.dns_names.len());
        for name in &leaf.dns_names {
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
        if leaf.dns_names.is_empty() {
            hostnames.extend(leaf.common_name.and_then(|name| name.parse().ok()));
        }
        let mut seen = std::collections::HashSet::new();
        if hostnames.len() > 1 {
            hostnames.retain(|hostname: &HostPattern| seen.insert(hostname.clone()));
        }
        Self(Arc::new(Inner {
            credential: Credential::new(chain, signer),
            named_by_common_name: leaf.dns_names.is_empty() && !hostnames.is_empty(),
            hostnames: hostnames.into(),
            key_type,
            not_before: leaf.not_before,
            not_after: leaf.not_after,
            fingerprint: leaf.fingerprint,
            subject: leaf.subject.into(),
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

/// The content of one file.
#[derive(Clone, Copy)]
pub(crate) struct Input<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) origin: &'a Origin,
}

/// A chain, leaf first, and the key of that leaf.
pub(crate) struct Matched {
    chain: Vec<CertificateDer<'static>>,
    leaf: Facts,
    key: Item,
    signer: Signer,
    key_type: KeyType,
    origin: Origin,
    warnings: Vec<Diagnostic>,
}

impl Matched {
    /// Without `key`, the key is beside the chain.
    pub(crate) fn read(chain: Input<'_>, key: Option<Input<'_>>) -> Result<Self, Diagnostic> {
        let mut in_chain = scan::read(chain.bytes, chain.origin, Kind::Certificate)?;
        let mut in_key = key.map(|key| scan::read(key.bytes, key.origin, Kind::Key)).transpose()?;
        let certificates = take(&mut in_chain, Kind::Certificate);
        let keys = take(in_key.as_mut().unwrap_or(&mut in_chain), Kind::Key);
        if certificates.is_empty() {
            return Err(no_certificate(&in_chain, &keys, in_key.as_deref(), chain.origin));
        }
        let key = match <[Item; 1]>::try_from(keys) {
            Ok([key]) => key,
            Err(keys) => return Err(not_one_key(&keys, &in_chain, in_key.as_deref(), chain.origin)),
        };
        let (signer, key_type) = key::load(&key)?;

        let mut warnings = Vec::new();
        for other in in_chain.iter().chain(in_key.iter().flatten()) {
            if !certificates.iter().chain([&key]).any(|used| used.der == other.der) {
                let message = format!("{} in it is not used", other.kind.name());
                let remedy = "remove it; a chain belongs in `cert_file` and its key in `key_file`";
                warnings.push(Diagnostic::warning("unused_block", message, remedy).at(&other.origin));
            }
        }

        let mut facts = certificates.iter().map(parse).collect::<Result<Vec<_>, _>>()?;
        let public_key = signer.public_key();
        let Some(at) = facts.iter().position(|facts| Some(&facts.spki[..]) == public_key.as_deref()) else {
            let fault =
                key::unusable_form(&facts[0].spki).unwrap_or_else(|| mismatch(&facts[0], &key, key_type));
            return Err(fault.at(chain.origin));
        };
        if at > 0 {
            let message = "the key's certificate is not the first in the file; it is sent first all the same";
            let remedy = "put it first, followed by its issuers";
            warnings.push(Diagnostic::warning("chain_order", message, remedy).at(&certificates[at].origin));
        }
        // Copied, so that each is held at its exact size.
        let mut ordered = Vec::from_iter(certificates.iter().map(|item| item.der.to_vec().into()));
        ordered[..=at].rotate_right(1);
        let (leaf, origin) = (facts.swap_remove(at), chain.origin.clone());
        Ok(Self { chain: ordered, leaf, key, signer, key_type, origin, warnings })
    }

    /// The form in which a rustls client takes them.
    pub(crate) fn into_der(self) -> (Vec<CertificateDer<'static>>, Zeroizing<PrivateKeyDer<'static>>) {
        (self.chain, Zeroizing::new(self.key.into_der().try_into().expect("it loaded as a key")))
    }
}

/// Removes the items of one kind, and returns them without repeats.
fn take(items: &mut Vec<Item>, kind: Kind) -> Vec<Item> {
    let mut taken = Vec::<Item>::new();
    for item in items.extract_if(.., |item| item.kind == kind) {
        if taken.iter().all(|earlier| earlier.der != item.der) {
            taken.push(item);
        }
    }
    taken
}

fn parse(certificate: &Item) -> Result<Facts, Diagnostic> {
    Facts::parse(&certificate.der).map_err(|_| {
        let remedy = format!("see what is wrong: openssl x509 -in {} -text", shell_path(&certificate.origin));
        Diagnostic::error("damaged_certificate", "a certificate in it is not valid X.509", remedy)
            .at(&certificate.origin)
    })
}

fn no_certificate(in_chain: &[Item], keys: &[Item], in_key: Option<&[Item]>, origin: &Origin) -> Diagnostic {
    let holds_key = in_chain.iter().any(|item| matches!(item.kind, Kind::Key | Kind::EncryptedKey));
    match in_key.unwrap_or_default().iter().find(|item| item.kind == Kind::Certificate) {
        Some(certificate) if holds_key => Diagnostic::error(
            "swapped_paths",
            format!("it holds the key, and {} holds the certificate", shell_path(&certificate.origin)),
            "swap the two paths",
        )
        .at(origin),
        _ => in_chain.iter().chain(keys).next().expect("a file has an item").misplaced(Kind::Certificate),
    }
}

fn not_one_key(keys: &[Item], in_chain: &[Item], in_key: Option<&[Item]>, origin: &Origin) -> Diagnostic {
    let unusable = |item: &&Item| matches!(item.kind, Kind::EncryptedKey | Kind::OpenSshKey | Kind::Pkcs12);
    if let [_, second, ..] = keys {
        let remedy = "keep only the key of this certificate; each pair needs files of its own";
        let message = format!("it holds {} different private keys", keys.len());
        return Diagnostic::error("several_keys", message, remedy).at(&second.origin);
    }
    match in_key.unwrap_or(in_chain).iter().find(unusable).or(in_key.and_then(<[Item]>::first)) {
        Some(item) => item.misplaced(Kind::Key),
        None => Diagnostic::error(
            "no_key",
            "it holds a certificate but no private key",
            "name its key file too (`key_file`, or `--key-file`), or append the key to this file",
        )
        .at(origin),
    }
}

fn mismatch(leaf: &Facts, key: &Item, key_type: KeyType) -> Diagnostic {
    let file = shell_path(&key.origin);
    Diagnostic::error(
        "key_mismatch",
        format!("the {key_type} key in {file} does not match the certificate `{}`", leaf.subject),
        format!(
            "use the key that it was issued for: `openssl x509 -noout -pubkey` of the certificate must print \
             the same as `openssl pkey -pubout -in {file}`"
        ),
    )
}
