//! Private keys: which kinds can be served, and a name for each kind that cannot.

use std::fmt;

use rustls_pki_types::PrivateKeyDer;
use x509_parser::asn1_rs::{Any, FromDer, Tag};

use super::der::fields;
use super::item::{Item, shell_path};
use crate::base::diagnostic::Diagnostic;
use crate::tls::Signer;

/// The kind of a certificate's key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum KeyType {
    /// ECDSA on P-256.
    EcdsaP256,
    /// ECDSA on P-384.
    EcdsaP384,
    /// ECDSA on P-521.
    EcdsaP521,
    /// Ed25519.
    Ed25519,
    /// RSA, of 2048 to 8192 bits.
    Rsa,
}

impl KeyType {
    /// The name that reports use.
    pub fn name(self) -> &'static str {
        match self {
            Self::EcdsaP256 => "ECDSA-P256",
            Self::EcdsaP384 => "ECDSA-P384",
            Self::EcdsaP521 => "ECDSA-P521",
            Self::Ed25519 => "Ed25519",
            Self::Rsa => "RSA",
        }
    }
}

impl fmt::Display for KeyType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

pub(super) fn load(item: &Item) -> Result<(Signer, KeyType), Diagnostic> {
    let is_ecdsa = matches!(algorithm(&item.der), Some(Algorithm::Oid(oid)) if CURVES.contains(&&*oid));
    let key = PrivateKeyDer::try_from(&item.der[..]).ok().and_then(|der| Signer::load(&der, is_ecdsa));
    let typed = key.and_then(|key| {
        let (_, key_type) = SCHEMES.iter().find(|(scheme, _)| key.supports(*scheme))?;
        Some((key, *key_type))
    });
    typed.ok_or_else(|| refusal(item).at(&item.origin))
}

/// The error for a certificate that writes its EC key in a form that TLS forbids (RFC 8422 section 5.1.2).
pub(super) fn unusable_form(spki: &[u8]) -> Option<Diagnostic> {
    let [identifier, point] = &fields(Any::from_der(spki).ok()?.1.data)?[..] else { return None };
    let [algorithm, curve] = &fields(identifier.data)?[..] else { return None };
    let what = match (curve.tag(), point.data) {
        _ if algorithm.as_oid().ok()?.to_id_string() != EC => return None,
        (Tag::Sequence, _) => "spells out its curve's parameters",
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
    let replace = "have a certificate issued for a new key (RSA 2048 to 8192, P-256, P-384, P-521 or Ed25519): \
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
    let by_oid = |value: &Any<'_>| match value.as_oid() {
        Ok(oid) => Algorithm::Oid(oid.to_id_string()),
        Err(_) => Algorithm::ExplicitCurve,
    };
    let parts = fields(Any::from_der(der).ok()?.1.data)?;
    match (parts.get(1)?.tag(), &parts[1..]) {
        (Tag::Integer, [_, _, _, _, _]) => Some(Algorithm::Oid(DSA.into())),
        (Tag::Integer, _) => rsa(&parts),
        (Tag::OctetString, [_, curve, ..]) => Some(by_oid(fields(curve.data)?.first()?)),
        (Tag::Sequence, [identifier, key, ..]) => {
            let identifier = fields(identifier.data)?;
            match by_oid(identifier.first()?) {
                Algorithm::Oid(oid) if oid == RSA => rsa(&fields(Any::from_der(key.data).ok()?.1.data)?),
                Algorithm::Oid(oid) if oid == EC => Some(by_oid(identifier.get(1)?)),
                other => Some(other),
            }
        }
        _ => None,
    }
}

fn rsa(key: &[Any<'_>]) -> Option<Algorithm> {
    let [version, modulus, ..] = key else { return None };
    if version.data == [1] {
        return Some(Algorithm::MultiPrimeRsa);
    }
    let digits = crate::pki::x509::trim_serial(modulus.data);
    Some(Algorithm::Rsa { bits: digits.len() * 8 - digits.first()?.leading_zeros() as usize })
}

/// A signature scheme that only this type of key has, by its code point in RFC 8446 section 4.2.3.
const SCHEMES: [(u16, KeyType); 5] = [
    (0x0403, KeyType::EcdsaP256),
    (0x0503, KeyType::EcdsaP384),
    (0x0603, KeyType::EcdsaP521),
    (0x0807, KeyType::Ed25519),
    (0x0804, KeyType::Rsa),
];

const RSA: &str = "1.2.840.113549.1.1.1";
const EC: &str = "1.2.840.10045.2.1";
const DSA: &str = "1.2.840.10040.4.1";
const ED25519: &str = "1.3.101.112";

/// P-256, P-384 and P-521.
const CURVES: [&str; 3] = ["1.2.840.10045.3.1.7", "1.3.132.0.34", "1.3.132.0.35"];

const NAMES: [(&str, &str); 14] = [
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
    ("2.16.840.1.101.3.4.3.17", "an ML-DSA-44 key"),
    ("2.16.840.1.101.3.4.3.18", "an ML-DSA-65 key"),
    ("2.16.840.1.101.3.4.3.19", "an ML-DSA-87 key"),
];
