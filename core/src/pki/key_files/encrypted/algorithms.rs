//! The names by which an encrypted file says how it is protected.

use crate::pki::key_files::ber;
use crate::pki::x509::{Element, oid_text, tag};
use crate::tls::passwords::{Cipher, Hash};

/// Why a file does not open.
pub(super) enum Fault {
    WrongPassword,
    TooCostly,
    /// With the name of the algorithm.
    Unsupported(String),
    Damaged,
    Empty,
}

/// An `AlgorithmIdentifier`.
pub(super) struct Algorithm<'a> {
    pub(super) id: String,
    pub(super) parameters: Option<Element<'a>>,
}

impl<'a> Algorithm<'a> {
    pub(super) fn parse(value: Element<'a>) -> Result<Self, Fault> {
        let [id, ref rest @ ..] = sequence(value)?[..] else { return Err(Fault::Damaged) };
        Ok(Self { id: oid_text(id.content), parameters: rest.first().copied() })
    }

    /// Its parameters, where those are a sequence.
    pub(super) fn fields(&self) -> Result<Vec<Element<'a>>, Fault> {
        sequence(self.parameters.ok_or(Fault::Damaged)?)
    }

    /// RFC 7292 appendix C.
    pub(super) fn pkcs12_scheme(&self) -> Option<Cipher> {
        Some(match self.id.strip_prefix("1.2.840.113549.1.12.1.")? {
            "1" => Cipher::Rc4(16),
            "2" => Cipher::Rc4(5),
            "3" => Cipher::ThreeKeyDes,
            "4" => Cipher::TwoKeyDes,
            "5" => Cipher::Rc2(16),
            "6" => Cipher::Rc2(5),
            _ => return None,
        })
    }

    /// RFC 8018 appendix A.3.
    pub(super) fn pbes1_scheme(&self) -> Option<(Hash, Cipher)> {
        Some(match self.id.strip_prefix("1.2.840.113549.1.5.")? {
            "3" => (Hash::Md5, Cipher::Des),
            "6" => (Hash::Md5, Cipher::Rc2(8)),
            "10" => (Hash::Sha1, Cipher::Des),
            "11" => (Hash::Sha1, Cipher::Rc2(8)),
            _ => return None,
        })
    }

    /// RFC 8018 appendix B.2.
    pub(super) fn cipher(&self) -> Result<Cipher, Fault> {
        let known = CIPHERS.iter().find(|(id, ..)| *id == self.id);
        known.map(|(.., cipher)| *cipher).ok_or_else(|| self.unsupported())
    }

    pub(super) fn hash(&self) -> Result<Hash, Fault> {
        HASHES
            .iter()
            .find(|(id, ..)| *id == self.id)
            .map(|(.., hash)| *hash)
            .ok_or_else(|| self.unsupported())
    }

    /// RFC 8018 appendix B.1.
    pub(super) fn hmac(&self) -> Result<Hash, Fault> {
        let known = HASHES.iter().find(|(_, id, _)| *id == self.id);
        known.map(|(.., hash)| *hash).ok_or_else(|| self.unsupported())
    }

    pub(super) fn unsupported(&self) -> Fault {
        let arcs = format!("{}.", self.id);
        Fault::Unsupported(match UNSUPPORTED.iter().find(|(start, _)| arcs.starts_with(start)) {
            Some((_, name)) => (*name).into(),
            None => format!("the algorithm {}", self.id),
        })
    }
}

/// The cipher that a PEM header names.
pub(super) fn named_cipher(name: &str) -> Result<Cipher, Fault> {
    match CIPHERS.iter().find(|(_, own, _)| own.eq_ignore_ascii_case(name)) {
        Some((.., cipher)) => Ok(*cipher),
        None if name.len() <= 24 => Err(Fault::Unsupported(name.escape_debug().to_string())),
        None => Err(Fault::Damaged),
    }
}

pub(super) fn sequence(value: Element<'_>) -> Result<Vec<Element<'_>>, Fault> {
    ber::parts(value, tag::SEQUENCE).ok_or(Fault::Damaged)
}

const CIPHERS: [(&str, &str, Cipher); 5] = [
    ("2.16.840.1.101.3.4.1.2", "AES-128-CBC", Cipher::Aes128),
    ("2.16.840.1.101.3.4.1.22", "AES-192-CBC", Cipher::Aes192),
    ("2.16.840.1.101.3.4.1.42", "AES-256-CBC", Cipher::Aes256),
    ("1.2.840.113549.3.7", "DES-EDE3-CBC", Cipher::ThreeKeyDes),
    ("1.3.14.3.2.7", "DES-CBC", Cipher::Des),
];

/// Each by itself, and in HMAC.
const HASHES: [(&str, &str, Hash); 7] = [
    ("1.3.14.3.2.26", "1.2.840.113549.2.7", Hash::Sha1),
    ("2.16.840.1.101.3.4.2.4", "1.2.840.113549.2.8", Hash::Sha224),
    ("2.16.840.1.101.3.4.2.1", "1.2.840.113549.2.9", Hash::Sha256),
    ("2.16.840.1.101.3.4.2.2", "1.2.840.113549.2.10", Hash::Sha384),
    ("2.16.840.1.101.3.4.2.3", "1.2.840.113549.2.11", Hash::Sha512),
    ("2.16.840.1.101.3.4.2.5", "1.2.840.113549.2.12", Hash::Sha512_224),
    ("2.16.840.1.101.3.4.2.6", "1.2.840.113549.2.13", Hash::Sha512_256),
];

/// By the arcs that they start with.
const UNSUPPORTED: [(&str, &str); 9] = [
    ("1.2.392.200011.61.1.1.1.", "Camellia"),
    ("1.2.410.200046.1.1.", "ARIA"),
    ("1.2.410.200004.1.4.", "SEED"),
    ("1.2.643.", "GOST"),
    ("1.2.840.113549.2.5.", "MD5"),
    ("1.2.840.113549.2.6.", "MD5"),
    ("1.2.840.113549.3.2.", "RC2 in PBES2"),
    ("2.16.840.1.101.3.4.1.", "AES in another mode than CBC"),
    ("2.16.840.1.101.3.4.2.", "SHA-3"),
];
