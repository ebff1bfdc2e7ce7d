//! A CA and a client that are the same in every process, so that a saved input stays valid under them.

use handclasp::config::Source;
use handclasp_tests::pki::{Leaf, ca_params};
use handclasp_tests::x509::{self, Cert, Draft};
use rcgen::{CertificateParams, CertifiedIssuer, KeyPair, SigningKey, date_time_ymd};

pub type Ca = CertifiedIssuer<'static, KeyPair>;

pub fn ca() -> Ca {
    Ca::self_signed(timeless(ca_params("fuzz root")), key(0)).unwrap()
}

pub fn source(ca: &Ca) -> Source {
    Source::bytes("fixed-ca", ca.pem())
}

pub fn client_key() -> KeyPair {
    key(1)
}

/// For the targets that sign their input: a root that bars some names.
pub fn root() -> Cert {
    let barred = ["dns", "email", "uri", "upn"].map(|form| x509::general(&format!("{form}:{BARRED}")));
    draft(Draft::ca("O=Fuzz/CN=root"), 0).constrained(&[], &barred).self_signed()
}

/// The same with a key and a serial number that are the same in every process.
pub fn draft(draft: Draft, number: u8) -> Draft {
    Draft { key: key(number).into(), serial: number.into(), ..draft }
}

/// Any bytes as the certificate of the holder of [`client_key`].
pub fn client(certificate: Vec<u8>) -> Leaf {
    let (chain, key_pem) = (vec![certificate.into()], client_key().serialize_pem());
    Leaf { chain, chain_pem: String::new(), key_pem, serial: CLIENT_SERIAL.into() }
}

pub fn timeless(mut params: CertificateParams) -> CertificateParams {
    (params.not_before, params.not_after) = (date_time_ymd(2020, 1, 1), date_time_ymd(2120, 1, 1));
    params.serial_number = Some(CLIENT_SERIAL.into());
    params
}

/// Makes a certificate or a CRL of `fields`, whatever they are, with a good signature.
pub fn sign(ca: &Ca, fields: &[u8]) -> Vec<u8> {
    let body = der(SEQUENCE, fields);
    let signature = [&[0][..], &ca.key().sign(&body).unwrap()].concat();
    der(SEQUENCE, &[&body, ED25519, &der(BIT_STRING, &signature)].concat())
}

pub fn der(tag: u8, content: &[u8]) -> Vec<u8> {
    x509::der(tag, &[content])
}

/// An Ed25519 key whose secret is one byte, repeated.
fn key(byte: u8) -> KeyPair {
    let secret = der(OCTET_STRING, &der(OCTET_STRING, &[byte; 32]));
    KeyPair::try_from(der(SEQUENCE, &[&[2, 1, 0], ED25519, &secret].concat())).unwrap()
}

pub const BARRED: &str = "barred.test";
pub const CLIENT_SERIAL: u64 = 7;
pub const SEQUENCE: u8 = 0x30;
pub const OCTET_STRING: u8 = 4;
const BIT_STRING: u8 = 3;
/// The AlgorithmIdentifier of RFC 8410.
const ED25519: &[u8] = &[SEQUENCE, 5, 6, 3, 0x2b, 0x65, 0x70];
