//! What a certificate says, read without judging it.

mod element;
mod fingerprint;
mod name;
#[cfg(test)]
mod tests;

use std::time::{Duration, SystemTime};

use rustls_pki_types::SubjectPublicKeyInfoDer;
use x509_parser::prelude::{
    ASN1Time, DistributionPointName, FromDer, GeneralName, ParsedExtension, X509Certificate,
};

pub(crate) use self::element::Element;
pub use self::fingerprint::Fingerprint;
pub(crate) use self::name::{SHORT_NAMES, escape, rfc4514};
use self::name::{hex, is_whole, text};

/// The claims of one certificate. X.509 v1 is read too, which webpki refuses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Facts {
    /// An RFC 4514 string, free of control characters.
    pub(crate) subject: String,
    pub(crate) issuer: String,
    /// The most specific one. Unescaped, like the SANs.
    pub(crate) common_name: Option<String>,
    /// Upper-case hex, as `openssl x509 -serial` prints it.
    pub(crate) serial: String,
    pub(crate) dns_names: Vec<String>,
    pub(crate) uris: Vec<String>,
    pub(crate) not_before: SystemTime,
    pub(crate) not_after: SystemTime,
    pub(crate) spki: SubjectPublicKeyInfoDer<'static>,
    pub(crate) fingerprint: Fingerprint,
    /// 1, 2 or 3.
    pub(crate) version: u32,
    pub(crate) is_ca: bool,
    /// Whether its key usage, if it has one, includes keyCertSign.
    pub(crate) signs_certificates: bool,
    /// Whether its key usage, if it has one, includes cRLSign.
    pub(crate) signs_crls: bool,
    /// The encoded names, which are what chains are matched by.
    pub(crate) raw_subject: Vec<u8>,
    pub(crate) raw_issuer: Vec<u8>,
    pub(crate) key_id: Option<Vec<u8>>,
    pub(crate) issuer_key_id: Option<Vec<u8>>,
    /// How many CAs may stand below it.
    pub(crate) path_length: Option<u32>,
    /// The names of the places where its issuer publishes CRLs for it.
    pub(crate) distribution_points: Vec<String>,
}

impl Facts {
    pub(crate) fn parse(der: &[u8]) -> Result<Self, NotACertificate> {
        let Ok(([], certificate)) = X509Certificate::from_der(der) else {
            return Err(NotACertificate);
        };
        let (mut dns_names, mut uris) = (Vec::new(), Vec::new());
        let names = certificate.subject_alternative_name().map_err(|_| NotACertificate)?;
        for name in names.iter().flat_map(|names| &names.value.general_names) {
            match name {
                GeneralName::DNSName(name) => dns_names.push((*name).to_owned()),
                GeneralName::URI(uri) => uris.push((*uri).to_owned()),
                _ => {}
            }
        }
        if !is_whole(certificate.subject()) {
            return Err(NotACertificate);
        }
        let (mut key_id, mut issuer_key_id, mut path_length) = (None, None, None);
        let mut distribution_points = Vec::new();
        for extension in certificate.extensions() {
            match extension.parsed_extension() {
                ParsedExtension::SubjectKeyIdentifier(id) => key_id = Some(id.0.to_vec()),
                ParsedExtension::AuthorityKeyIdentifier(id) => {
                    issuer_key_id = id.key_identifier.as_ref().map(|id| id.0.to_vec());
                }
                ParsedExtension::BasicConstraints(limits) => path_length = limits.path_len_constraint,
                ParsedExtension::CRLDistributionPoints(points) => {
                    let names = points.iter().filter_map(|point| point.distribution_point.as_ref());
                    distribution_points.extend(names.flat_map(point_names));
                }
                _ => {}
            }
        }
        let usage = certificate.key_usage();
        Ok(Self {
            subject: rfc4514(certificate.subject()),
            issuer: rfc4514(certificate.issuer()),
            common_name: certificate.subject().iter_common_name().last().and_then(|cn| text(cn.attr_value())),
            serial: serial_hex(certificate.raw_serial()),
            dns_names,
            uris,
            not_before: system_time(certificate.validity().not_before),
            not_after: system_time(certificate.validity().not_after),
            spki: certificate.public_key().raw.to_vec().into(),
            fingerprint: Fingerprint::of(der),
            version: certificate.version().0.saturating_add(1),
            is_ca: certificate.is_ca(),
            signs_certificates: usage
                .as_ref()
                .is_ok_and(|usage| usage.as_ref().is_none_or(|usage| usage.value.key_cert_sign())),
            signs_crls: usage.is_ok_and(|usage| usage.is_none_or(|usage| usage.value.crl_sign())),
            raw_subject: certificate.subject().as_raw().to_vec(),
            raw_issuer: certificate.issuer().as_raw().to_vec(),
            key_id,
            issuer_key_id,
            path_length,
            distribution_points,
        })
    }

    /// Whether the two stand for one CA: the same name and the same key.
    pub(crate) fn same_entity(&self, other: &Self) -> bool {
        self.raw_subject == other.raw_subject && self.spki == other.spki
    }

    pub(crate) fn is_self_issued(&self) -> bool {
        self.raw_subject == self.raw_issuer
    }
}

/// The bytes are not exactly one X.509 certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct NotACertificate;

/// The names of a CRL distribution point, in a form that is good only for comparing.
pub(crate) fn point_names(point: &DistributionPointName<'_>) -> Vec<String> {
    match point {
        DistributionPointName::FullName(names) => names.iter().map(ToString::to_string).collect(),
        DistributionPointName::NameRelativeToCRLIssuer(name) => vec![format!("{name:?}")],
    }
}

/// Dates before 1970 read as 1970, which no judgement can tell apart and every formatter takes.
pub(crate) fn system_time(time: ASN1Time) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(time.timestamp().clamp(0, END_OF_9999).unsigned_abs())
}

/// The magnitude of a serial number, without the zeros that DER or a careless CA put before it.
pub(crate) fn trim_serial(mut serial: &[u8]) -> &[u8] {
    while let [0, _, ..] = serial {
        serial = &serial[1..];
    }
    serial
}

pub(crate) fn serial_hex(serial: &[u8]) -> String {
    hex(trim_serial(serial))
}

const END_OF_9999: i64 = 253_402_300_799;
