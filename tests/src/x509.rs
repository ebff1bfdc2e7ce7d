//! Certificates and CRLs put together from DER, for the forms that rcgen will not write.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{KeyPair, PublicKeyData, SigningKey};

use crate::pki::Leaf;

/// A certificate before it is signed. It is valid from 2020 to 2049.
#[derive(Clone, Debug)]
pub struct Draft {
    pub subject: Vec<u8>,
    /// How it spells its issuer, if not as that one does.
    pub issuer: Option<Vec<u8>>,
    pub serial: i64,
    pub years: [u16; 2],
    pub key: Arc<KeyPair>,
    /// By their number under 2.5.29, with whether they are critical.
    pub extensions: BTreeMap<u8, (bool, Vec<u8>)>,
}

impl Draft {
    /// See [`name`].
    pub fn leaf(subject: &str) -> Self {
        let (key, extensions) =
            (Arc::new(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap()), BTreeMap::new());
        Self { subject: name(subject), issuer: None, serial: serial(), years: [2020, 2049], key, extensions }
    }

    pub fn ca(subject: &str) -> Self {
        Self::leaf(subject).with(BASIC_CONSTRAINTS, sequence(&[TRUE])).usage(KEY_CERT_SIGN | CRL_SIGN)
    }

    /// Sets a critical extension.
    pub fn with(mut self, number: u8, value: Vec<u8>) -> Self {
        self.extensions.insert(number, (true, value));
        self
    }

    pub fn usage(self, bits: u8) -> Self {
        self.with(KEY_USAGE, der(3, &[&[bits.trailing_zeros() as u8, bits]]))
    }

    pub fn names(self, names: &[Vec<u8>]) -> Self {
        self.with(ALT_NAMES, sequence(&[&names.concat()]))
    }

    pub fn constrained(self, permitted: &[Vec<u8>], excluded: &[Vec<u8>]) -> Self {
        let list = |tag, names: &[Vec<u8>]| {
            let subtrees = Vec::from_iter(names.iter().flat_map(|name| sequence(&[name])));
            if names.is_empty() { subtrees } else { der(tag, &[&subtrees]) }
        };
        self.with(NAME_CONSTRAINTS, sequence(&[&list(0xa0, permitted), &list(0xa1, excluded)]))
    }

    pub fn policies(self, policies: &[&str]) -> Self {
        let each = Vec::from_iter(policies.iter().flat_map(|policy| sequence(&[&oid(policy)])));
        self.with(POLICIES, sequence(&[&each]))
    }

    pub fn self_signed(self) -> Cert {
        let issuer = self.clone();
        self.signed_by(&issuer)
    }

    pub fn by(self, issuer: &Cert) -> Cert {
        self.signed_by(&issuer.draft)
    }

    /// The fields of its TBSCertificate.
    pub fn fields(&self, issuer: &Self) -> Vec<u8> {
        let mut all = self.extensions.clone();
        all.entry(14).or_insert((false, der(4, &[&self.key_id()])));
        all.entry(AUTHORITY_KEY_ID).or_insert(issuer.as_authority());
        [
            der(0xa0, &[&integer(2)]),
            integer(self.serial),
            issuer.algorithm(),
            self.issuer.as_ref().unwrap_or(&issuer.subject).clone(),
            sequence(&[&time(self.years[0]), &time(self.years[1])]),
            self.subject.clone(),
            self.key.subject_public_key_info(),
            der(0xa3, &[&extensions(&all)]),
        ]
        .concat()
    }

    /// Makes a certificate or a CRL of `fields`, whatever they are, with a good signature.
    pub fn sign(&self, fields: &[u8]) -> Vec<u8> {
        let body = sequence(&[fields]);
        sequence(&[&body, &self.algorithm(), &der(3, &[&[0], &self.key.sign(&body).unwrap()])])
    }

    fn signed_by(self, issuer: &Self) -> Cert {
        Cert { der: issuer.sign(&self.fields(issuer)), draft: self }
    }

    fn algorithm(&self) -> Vec<u8> {
        let is_ed25519 = self.key.algorithm() == &rcgen::PKCS_ED25519;
        sequence(&[&oid(if is_ed25519 { "1.3.101.112" } else { "1.2.840.10045.4.3.2" })])
    }

    fn key_id(&self) -> Vec<u8> {
        self.key.der_bytes()[1..21].to_vec()
    }

    fn as_authority(&self) -> (bool, Vec<u8>) {
        (false, sequence(&[&der(0x80, &[&self.key_id()])]))
    }
}

#[derive(Clone, Debug)]
pub struct Cert {
    pub draft: Draft,
    pub der: Vec<u8>,
}

impl Cert {
    /// Another certificate for the same name and key.
    pub fn again(&self) -> Draft {
        Draft { serial: serial(), ..self.draft.clone() }
    }

    pub fn crl(&self, revoked: &[&Self]) -> Crl {
        let entries = revoked.iter().map(|each| (each.draft.serial, None)).collect();
        let extensions = [(20, (false, integer(1))), (AUTHORITY_KEY_ID, self.draft.as_authority())].into();
        Crl {
            signer: self.draft.clone(),
            issuer: self.draft.subject.clone(),
            until: 2049,
            entries,
            extensions,
        }
    }

    /// For a client to present.
    pub fn sent_with(&self, extras: &[&Self]) -> Leaf {
        let chain = [&[self], extras].concat();
        Leaf {
            chain: chain.iter().map(|each| each.der.clone().into()).collect(),
            chain_pem: bundle(&chain),
            key_pem: self.draft.key.serialize_pem(),
            serial: self.draft.serial.unsigned_abs().into(),
        }
    }
}

/// A CRL before it is signed.
#[derive(Clone, Debug)]
pub struct Crl {
    pub signer: Draft,
    pub issuer: Vec<u8>,
    /// The year of its next update.
    pub until: u16,
    /// Serial numbers, with their reason codes.
    pub entries: Vec<(i64, Option<u8>)>,
    pub extensions: BTreeMap<u8, (bool, Vec<u8>)>,
}

impl Crl {
    /// Adds an issuing distribution point with these fields.
    pub fn scoped(mut self, fields: &[&[u8]]) -> Self {
        self.extensions.insert(28, (true, sequence(fields)));
        self
    }

    /// The fields of its TBSCertList.
    pub fn fields(&self) -> Vec<u8> {
        let entries = Vec::from_iter(self.entries.iter().flat_map(|(serial, reason)| {
            let reason = reason.map(|code| extensions(&[(21, (false, der(10, &[&[code]])))].into()));
            sequence(&[&integer(*serial), &time(2021), &reason.unwrap_or_default()])
        }));
        let entries = if entries.is_empty() { entries } else { sequence(&[&entries]) };
        let head = [integer(1), self.signer.algorithm(), self.issuer.clone(), time(2021), time(self.until)];
        [head.concat(), entries, der(0xa0, &[&extensions(&self.extensions)])].concat()
    }

    pub fn pem(&self) -> String {
        pem("X509 CRL", &self.signer.sign(&self.fields()))
    }
}

/// A moment at which a draft is valid.
pub fn now() -> SystemTime {
    rcgen::date_time_ymd(2030, 6, 1).into()
}

pub fn bundle(certs: &[&Cert]) -> String {
    certs.iter().map(|cert| pem("CERTIFICATE", &cert.der)).collect()
}

/// A name from text such as `O=Example/CN=deck`, first part first, in UTF8String.
pub fn name(text: &str) -> Vec<u8> {
    name_in(UTF8_STRING, text)
}

pub fn name_in(string_type: u8, text: &str) -> Vec<u8> {
    let parts = text.split('/').filter(|part| !part.is_empty());
    sequence(&[&Vec::from_iter(parts.flat_map(|part| der(0x31, &[&attributes(string_type, part)])))])
}

/// The content of one part of a name, from text such as `CN=deck+OU=ci`.
pub fn attributes(string_type: u8, part: &str) -> Vec<u8> {
    let attribute = |text: &str| {
        let (kind, value) = text.split_once('=').unwrap();
        let (kind, tag) = match kind {
            "CN" => ("2.5.4.3", string_type),
            "O" => ("2.5.4.10", string_type),
            "OU" => ("2.5.4.11", string_type),
            "emailAddress" => ("1.2.840.113549.1.9.1", 0x16),
            numbers => (numbers, string_type),
        };
        let value = match tag {
            UNIVERSAL_STRING => value.chars().flat_map(|c| u32::from(c).to_be_bytes()).collect(),
            BMP_STRING => value.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            _ => value.as_bytes().to_vec(),
        };
        sequence(&[&oid(kind), &der(tag, &[&value])])
    };
    part.split('+').flat_map(attribute).collect()
}

/// A GeneralName from `dns:`, `email:`, `uri:`, `upn:`, `dn:`, `id:` or `ip:` and a value. A range is `ip:ADDRESS/MASK`.
pub fn general(text: &str) -> Vec<u8> {
    let (form, value) = text.split_once(':').unwrap();
    let octets = |address: &str| match address.parse().unwrap() {
        std::net::IpAddr::V4(address) => address.octets().to_vec(),
        std::net::IpAddr::V6(address) => address.octets().to_vec(),
    };
    let other = |kind| der(0xa0, &[&oid(kind), &der(0xa0, &[&der(UTF8_STRING, &[value.as_bytes()])])]);
    match form {
        "email" => der(0x81, &[value.as_bytes()]),
        "dns" => der(0x82, &[value.as_bytes()]),
        "dn" => der(0xa4, &[&name(value)]),
        "uri" => der(0x86, &[value.as_bytes()]),
        "ip" => der(0x87, &[&Vec::from_iter(value.split('/').flat_map(octets))]),
        "id" => der(0x88, &[&oid(value)[2..]]),
        "upn" => other("1.3.6.1.4.1.311.20.2.3"),
        kind => other(kind),
    }
}

pub fn der(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    let length = content.len().to_be_bytes();
    let length = &length[length.iter().take_while(|byte| **byte == 0).count()..];
    match content.len() {
        short @ ..0x80 => [&[tag, short as u8], &*content].concat(),
        _ => [&[tag, 0x80 | length.len() as u8], length, &content].concat(),
    }
}

pub fn sequence(parts: &[&[u8]]) -> Vec<u8> {
    der(0x30, parts)
}

pub fn integer(number: i64) -> Vec<u8> {
    let sign_bits = if number < 0 { number.leading_ones() } else { number.leading_zeros() };
    der(2, &[&number.to_be_bytes()[(sign_bits as usize - 1) / 8..]])
}

pub fn oid(dotted: &str) -> Vec<u8> {
    let arcs = Vec::from_iter(dotted.split('.').map(|arc| arc.parse::<u32>().unwrap()));
    let digits = |arc: u32| {
        let places = (0..5).rev().filter(move |place| *place == 0 || arc >> (7 * place) > 0);
        places.map(move |place| (arc >> (7 * place)) as u8 & 0x7f | if place > 0 { 0x80 } else { 0 })
    };
    der(6, &[&Vec::from_iter([arcs[0] * 40 + arcs[1]].iter().chain(&arcs[2..]).copied().flat_map(digits))])
}

fn extensions(all: &BTreeMap<u8, (bool, Vec<u8>)>) -> Vec<u8> {
    let each = all.iter().flat_map(|(number, (critical, value))| {
        sequence(&[&oid(&format!("2.5.29.{number}")), if *critical { TRUE } else { &[] }, &der(4, &[value])])
    });
    sequence(&[&Vec::from_iter(each)])
}

fn time(year: u16) -> Vec<u8> {
    der(0x17, &[format!("{:02}0101000000Z", year % 100).as_bytes()])
}

fn serial() -> i64 {
    static NEXT: AtomicI64 = AtomicI64::new(1000);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

fn pem(label: &str, der: &[u8]) -> String {
    let lines = String::from_iter(der.chunks(48).map(|chunk| BASE64_STANDARD.encode(chunk) + "\n"));
    format!("-----BEGIN {label}-----\n{lines}-----END {label}-----\n")
}

pub const TRUE: &[u8] = &[1, 1, 0xff];
pub const UTF8_STRING: u8 = 0x0c;
pub const PRINTABLE_STRING: u8 = 0x13;
pub const UNIVERSAL_STRING: u8 = 0x1c;
pub const BMP_STRING: u8 = 0x1e;

pub const KEY_USAGE: u8 = 15;
pub const ALT_NAMES: u8 = 17;
pub const BASIC_CONSTRAINTS: u8 = 19;
pub const NAME_CONSTRAINTS: u8 = 30;
pub const DISTRIBUTION_POINTS: u8 = 31;
pub const POLICIES: u8 = 32;
pub const POLICY_MAPPINGS: u8 = 33;
pub const AUTHORITY_KEY_ID: u8 = 35;
pub const POLICY_CONSTRAINTS: u8 = 36;
pub const EXTENDED_KEY_USAGE: u8 = 37;
pub const INHIBIT_ANY_POLICY: u8 = 54;
pub const ANY_POLICY: &str = "2.5.29.32.0";

pub const DIGITAL_SIGNATURE: u8 = 0x80;
pub const KEY_AGREEMENT: u8 = 0x08;
pub const KEY_CERT_SIGN: u8 = 0x04;
pub const CRL_SIGN: u8 = 0x02;
