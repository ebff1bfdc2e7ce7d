//! Private keys: which kinds can be served, and a name for each kind that cannot.

use std::sync::Arc;

use rustls_pki_types::{PrivateKeyDer, SubjectPublicKeyInfoDer, alg_id};

use super::der::{fields, first_fields};
use super::item::{Item, shell_path};
use super::key_type::{KeyType, SignatureScheme};
use crate::base::diagnostic::Diagnostic;
use crate::pki::x509::{Element, bit_length, oid_text, tag};
use crate::tls::{DeferredKey, PrivateKey, public_key_to_spki};

/// When a private key is loaded, which shows whether its numbers are consistent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Loading {
    #[default]
    Now,
    /// At its first use, if it is an EC key whose file states its public half.
    Deferred,
}

pub(super) struct Key {
    pub(super) signer: PrivateKey,
    pub(super) key_type: KeyType,
    pub(super) public: SubjectPublicKeyInfoDer<'static>,
    /// Present if `public` is only what the file states.
    pub(super) deferred: Option<Arc<DeferredKey>>,
}

impl Key {
    pub(super) fn read(item: &Item, loading: Loading) -> Result<Self, Diagnostic> {
        let (curve, rsa_bits) = match algorithm(&item.der) {
            Some(Algorithm::Oid(oid)) => (CURVES.iter().position(|curve| *curve == oid), None),
            Some(Algorithm::Rsa { bits }) => (None, bits.try_into().ok()),
            _ => (None, None),
        };
        let key = PrivateKeyDer::try_from(&item.der[..]).ok().and_then(|der| {
            let deferrable = curve.filter(|_| loading == Loading::Deferred);
            deferrable
                .and_then(|curve| Self::defer(&der, curve))
                .or_else(|| Self::new(PrivateKey::load(&der, curve.is_some(), rsa_bits)?))
        });
        key.ok_or_else(|| refusal(item).at(&item.origin))
    }

    fn new(signer: PrivateKey) -> Option<Self> {
        let key_type = SignatureScheme::ALL.iter().find(|scheme| signer.supports(scheme.code()))?.key_type();
        Some(Self { public: signer.public_key()?.into_owned(), signer, key_type, deferred: None })
    }

    /// `curve` is its place in [`CURVES`].
    fn defer(der: &PrivateKeyDer<'_>, curve: usize) -> Option<Self> {
        let (key_type, algorithm) = [
            (KeyType::EcdsaP256, alg_id::ECDSA_P256),
            (KeyType::EcdsaP384, alg_id::ECDSA_P384),
            (KeyType::EcdsaP521, alg_id::ECDSA_P521),
        ][curve];
        let (public, key) = (public_key_to_spki(&algorithm, stated_point(der)?), DeferredKey::new(der));
        Some(Self { signer: PrivateKey::deferred(key.clone()), key_type, public, deferred: Some(key) })
    }
}

/// The optional last field of an EC private key (RFC 5915 section 3), if it is uncompressed.
fn stated_point<'a>(der: &'a PrivateKeyDer<'_>) -> Option<&'a [u8]> {
    let bare = match der {
        PrivateKeyDer::Pkcs8(_) => first_fields(der.secret_der())?.get(2)?.content,
        _ => der.secret_der(),
    };
    let wrapped = first_fields(bare)?.pop()?.tagged(tag::constructed(1))?;
    wrapped.inner()?.bytes().filter(|point| point.starts_with(&[4]))
}

/// The error for a certificate that writes its EC key in a form that TLS forbids (RFC 8422 section 5.1.2).
pub(super) fn unusable_form(spki: &[u8]) -> Option<Diagnostic> {
    let [identifier, point] = &first_fields(spki)?[..] else { return None };
    let [algorithm, curve] = &fields(*identifier)?[..] else { return None };
    let what = match (curve.tag(), point.content) {
        _ if oid_text(algorithm.tagged(tag::OID)?.content) != EC => return None,
        (tag::SEQUENCE, _) => "spells out its curve's parameters",
        (_, [0, 2 | 3, ..]) => "has its public key in compressed form",
        _ => return None,
    };
    Some(Diagnostic::error(
        "unsupported_key",
        format!("the certificate {what}, which clients refuse"),
        "convert the key, and have the certificate issued again: \
         openssl ec -in KEY -param_enc named_curve -conv_form uncompressed -out new.key",
    ))
}

/// The provider gives one message for every refusal, so the reason is worked out here.
fn refusal(item: &Item) -> Diagnostic {
    let replace = "have a certificate issued for a new key (RSA 2048 to 8192, P-256, P-384, P-521, Ed25519 or ML-DSA): \
                   openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out new.key";
    let unsupported = |what: &str| {
        Diagnostic::error("unsupported_key", format!("it holds {what}, which cannot be served"), replace)
    };
    match algorithm(&item.der) {
        Some(Algorithm::Rsa { bits: bits @ ..2048 }) => Diagnostic::error(
            "weak_key",
            format!("it holds an RSA key of {bits} bits, which is too weak"),
            replace,
        ),
        Some(Algorithm::Rsa { bits: bits @ 8193.. }) => unsupported(&format!("an RSA key of {bits} bits")),
        Some(Algorithm::MultiPrimeRsa) => unsupported("an RSA key of more than two primes"),
        Some(Algorithm::Oid(oid)) if ML_DSA.contains(&&*oid) => Diagnostic::error(
            "unsupported_key",
            "its ML-DSA key is damaged, or in a form that cannot be read",
            format!(
                "keep only its seed: openssl pkey -in {} -provparam ml-dsa.output_formats=seed-only -out seed.key",
                shell_path(&item.origin)
            ),
        ),
        Some(Algorithm::Oid(oid)) if !CURVES.contains(&&*oid) && oid != ED25519 => {
            match NAMES.iter().find(|(id, _)| *id == oid) {
                Some((_, name)) => unsupported(name),
                None => unsupported(&format!("a key of the algorithm or curve {oid}")),
            }
        }
        Some(Algorithm::ExplicitCurve) => Diagnostic::error(
            "unsupported_key",
            "its key spells out a curve's parameters where it should name the curve",
            format!("openssl ec -in {} -param_enc named_curve -out named.key", shell_path(&item.origin)),
        ),
        _ => Diagnostic::error(
            "damaged_key",
            "the numbers in its private key are inconsistent or unusual",
            format!("see what is wrong: openssl pkey -in {} -check -noout", shell_path(&item.origin)),
        ),
    }
}

enum Algorithm {
    Rsa { bits: usize },
    MultiPrimeRsa,
    Oid(String),
    ExplicitCurve,
}

fn algorithm(der: &[u8]) -> Option<Algorithm> {
    let by_oid = |value: &Element<'_>| match value.tag() {
        tag::OID => Algorithm::Oid(oid_text(value.content)),
        _ => Algorithm::ExplicitCurve,
    };
    let parts = first_fields(der)?;
    match (parts.get(1)?.tag(), &parts[1..]) {
        (tag::INTEGER, [_, _, _, _, _]) => Some(Algorithm::Oid(DSA.into())),
        (tag::INTEGER, _) => rsa(&parts),
        (tag::OCTET_STRING, [_, curve, ..]) => Some(by_oid(fields(*curve)?.first()?)),
        (tag::SEQUENCE, [identifier, key, ..]) => {
            let identifier = fields(*identifier)?;
            match by_oid(identifier.first()?) {
                Algorithm::Oid(oid) if oid == RSA => rsa(&first_fields(key.content)?),
                Algorithm::Oid(oid) if oid == EC => Some(by_oid(identifier.get(1)?)),
                other => Some(other),
            }
        }
        _ => None,
    }
}

fn rsa(key: &[Element<'_>]) -> Option<Algorithm> {
    let [version, modulus, ..] = key else { return None };
    if version.content == [1] {
        return Some(Algorithm::MultiPrimeRsa);
    }
    Some(Algorithm::Rsa { bits: bit_length(modulus.content) })
}

const RSA: &str = "1.2.840.113549.1.1.1";
const EC: &str = "1.2.840.10045.2.1";
const DSA: &str = "1.2.840.10040.4.1";
const ED25519: &str = "1.3.101.112";

const ML_DSA: [&str; 3] = ["2.16.840.1.101.3.4.3.17", "2.16.840.1.101.3.4.3.18", "2.16.840.1.101.3.4.3.19"];

/// P-256, P-384 and P-521.
const CURVES: [&str; 3] = ["1.2.840.10045.3.1.7", "1.3.132.0.34", "1.3.132.0.35"];

const NAMES: [(&str, &str); 11] = [
    ("1.2.840.113549.1.1.10", "an RSA-PSS key"),
    (DSA, "a DSA key"),
    ("1.3.101.110", "an X25519 key"),
    ("1.3.101.113", "an Ed448 key"),
    ("1.2.840.10045.3.1.1", "a P-192 key"),
    ("1.3.132.0.33", "a P-224 key"),
    ("1.3.132.0.10", "a secp256k1 key"),
    ("1.3.36.3.3.2.8.1.1.7", "a brainpoolP256r1 key"),
    ("1.3.36.3.3.2.8.1.1.11", "a brainpoolP384r1 key"),
    ("1.3.36.3.3.2.8.1.1.13", "a brainpoolP512r1 key"),
    ("1.2.156.10197.1.301", "an SM2 key"),
];
