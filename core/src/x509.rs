//! What a certificate says, read without judging it.

use std::fmt::{self, Write};
use std::time::{Duration, SystemTime};

use aws_lc_rs::digest::{SHA256, digest};
use rustls_pki_types::SubjectPublicKeyInfoDer;
use x509_parser::asn1_rs::{Any, Class, Tag, ToDer};
use x509_parser::prelude::{
    ASN1Time, DistributionPointName, FromDer, GeneralName, ParsedExtension, X509Certificate, X509Name,
};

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

/// The SHA-256 of a certificate's DER encoding. It displays as lower-case hex.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fingerprint([u8; 32]);

impl Fingerprint {
    pub(crate) fn of(der: &[u8]) -> Self {
        let mut bytes = [0; 32];
        bytes.copy_from_slice(digest(&SHA256, der).as_ref());
        Self(bytes)
    }

    /// Reads hex in either case, with or without colons.
    pub(crate) fn from_hex(text: &str) -> Option<Self> {
        let digits = text.chars().filter(|c| *c != ':').map(|c| c.to_digit(16).map(|digit| digit as u8));
        let digits = <[u8; 64]>::try_from(digits.collect::<Option<Vec<_>>>()?).ok()?;
        Some(Self(std::array::from_fn(|at| digits[2 * at] << 4 | digits[2 * at + 1])))
    }

    /// The digest.
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl fmt::Debug for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A name as RFC 4514 writes it: last part first, and escaped so that no value can pose as two.
pub(crate) fn rfc4514(name: &X509Name<'_>) -> String {
    let mut parts = Vec::new();
    for rdn in name.iter() {
        let mut attributes = Vec::from_iter(rdn.iter().map(|attribute| {
            let (oid, value) = (attribute.attr_type().to_id_string(), attribute.attr_value());
            let short = SHORT_NAMES.iter().find(|(known, _)| *known == oid).map(|(_, short)| *short);
            match (short, text(value)) {
                (Some(short), Some(text)) => format!("{short}={}", escape(&text)),
                _ => format!("{}=#{}", short.unwrap_or(&oid), hex(&value.to_der_vec().unwrap_or_default())),
            }
        }));
        // The RFC leaves the order within a part open; this is OpenSSL's.
        attributes.reverse();
        parts.push(attributes.join("+"));
    }
    parts.reverse();
    parts.join(",")
}

/// x509-parser stops quietly at a part of a name that it cannot read, and what is left may be another's name.
fn is_whole(name: &X509Name<'_>) -> bool {
    let parts = Element::only(name.as_raw()).and_then(|name| name.children()).unwrap_or_default();
    let counts = parts.iter().map(|part| part.children().map(|attributes| attributes.len()));
    counts.eq(name.iter().map(|rdn| Some(rdn.iter().count())))
}

/// One DER element, for the few places that need the encoded bytes, which x509-parser does not keep.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Element<'a> {
    pub(crate) whole: &'a [u8],
    pub(crate) content: &'a [u8],
}

impl<'a> Element<'a> {
    pub(crate) const INTEGER: u8 = 0x02;
    pub(crate) const BIT_STRING: u8 = 0x03;
    pub(crate) const SEQUENCE: u8 = 0x30;
    pub(crate) const EXPLICIT_0: u8 = 0xa0;

    /// Takes the first element off `input`.
    pub(crate) fn take(input: &mut &'a [u8]) -> Option<Self> {
        let (rest, any) = Any::from_der(input).ok()?;
        let whole = &input[..input.len() - rest.len()];
        *input = rest;
        Some(Self { whole, content: any.data })
    }

    /// The element that `input` holds, with nothing after it.
    pub(crate) fn only(mut input: &'a [u8]) -> Option<Self> {
        Self::take(&mut input).filter(|_| input.is_empty())
    }

    pub(crate) fn children(self) -> Option<Vec<Self>> {
        let mut rest = self.content;
        let children = Vec::from_iter(std::iter::from_fn(|| Self::take(&mut rest)));
        rest.is_empty().then_some(children)
    }

    pub(crate) fn is(self, tag: u8) -> bool {
        self.whole.first() == Some(&tag)
    }
}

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

fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::with_capacity(bytes.len() * 2), |mut out, byte| {
        let _ = write!(out, "{byte:02X}");
        out
    })
}

fn text(value: &Any<'_>) -> Option<String> {
    if value.class() != Class::Universal || value.header.is_constructed() {
        return None;
    }
    match value.tag() {
        Tag::Utf8String | Tag::PrintableString | Tag::Ia5String | Tag::NumericString | Tag::VisibleString => {
            str::from_utf8(value.data).ok().map(str::to_owned)
        }
        // Latin-1 in practice, and OpenSSL reads it so.
        Tag::TeletexString => Some(value.data.iter().copied().map(char::from).collect()),
        Tag::BmpString => match value.data.as_chunks() {
            (units, []) => {
                char::decode_utf16(units.iter().copied().map(u16::from_be_bytes)).map(Result::ok).collect()
            }
            _ => None,
        },
        _ => None,
    }
}

/// One attribute value as RFC 4514 writes it.
pub(crate) fn escape(value: &str) -> String {
    let mut out = String::with_capacity(value.len());
    for (at, c) in value.char_indices() {
        let (first, last) = (at == 0, at + c.len_utf8() == value.len());
        // Line separators and direction overrides can disguise a log line as well as a newline can.
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            for byte in c.encode_utf8(&mut [0; 4]).bytes() {
                let _ = write!(out, "\\{byte:02X}");
            }
            continue;
        }
        if "\"+,;<>\\".contains(c) || (c == '#' && first) || (c == ' ' && (first || last)) {
            out.push('\\');
        }
        out.push(c);
    }
    out
}

const END_OF_9999: i64 = 253_402_300_799;

/// RFC 4514 section 3, then registered names in common use, spelt as OpenSSL prints them.
pub(crate) const SHORT_NAMES: [(&str, &str); 19] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("2.5.4.6", "C"),
    ("2.5.4.9", "STREET"),
    ("0.9.2342.19200300.100.1.25", "DC"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("1.2.840.113549.1.9.1", "emailAddress"),
    ("2.5.4.4", "SN"),
    ("2.5.4.5", "serialNumber"),
    ("2.5.4.12", "title"),
    ("2.5.4.13", "description"),
    ("2.5.4.15", "businessCategory"),
    ("2.5.4.17", "postalCode"),
    ("2.5.4.42", "GN"),
    ("2.5.4.46", "dnQualifier"),
    ("2.5.4.97", "organizationIdentifier"),
];

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DistinguishedName, DnType, DnValue, KeyPair, SanType};

    use super::*;

    fn facts(parts: Vec<(DnType, DnValue)>, adjust: impl FnOnce(&mut CertificateParams)) -> Facts {
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        parts.into_iter().for_each(|(kind, value)| params.distinguished_name.push(kind, value));
        adjust(&mut params);
        Facts::parse(params.self_signed(&KeyPair::generate().unwrap()).unwrap().der()).unwrap()
    }

    #[test]
    fn names_are_written_last_part_first() {
        let parts = vec![
            (DnType::CountryName, "DE".into()),
            (DnType::CustomDnType(vec![1, 2, 3, 4]), "x".into()),
            (DnType::OrganizationName, DnValue::BmpString("Müller".try_into().unwrap())),
            (DnType::CommonName, "deck".into()),
        ];
        assert_eq!(facts(parts, |_| {}).subject, "CN=deck,O=Müller,1.2.3.4=#0C0178,C=DE");
    }

    #[test]
    fn a_value_cannot_pose_as_two_or_break_a_line() {
        for (value, written) in [
            ("a,O=Admins", r"CN=a\,O=Admins"),
            ("#a+b# ", r"CN=\#a\+b#\ "),
            (" \"<>;\\", r#"CN=\ \"\<\>\;\\"#),
            ("a\r\n\0\u{202e}", r"CN=a\0D\0A\00\E2\80\AE"),
        ] {
            let facts = facts(vec![(DnType::CommonName, value.into())], |_| {});
            assert_eq!((&*facts.subject, facts.common_name.as_deref()), (written, Some(value)));
        }
    }

    #[test]
    fn serial_names_and_dates_are_read() {
        let facts = facts(vec![], |params| {
            params.serial_number = Some(vec![0x80, 0x0a].into());
            params.not_before = rcgen::date_time_ymd(1960, 1, 1);
            params.not_after = rcgen::date_time_ymd(2000, 1, 1);
            params.subject_alt_names = vec![
                SanType::URI("spiffe://a/b".try_into().unwrap()),
                SanType::DnsName("A.test".try_into().unwrap()),
            ];
        });
        assert_eq!(facts.serial, "800A");
        assert_eq!((facts.dns_names, facts.uris), (vec!["A.test".into()], vec!["spiffe://a/b".into()]));
        assert_eq!(facts.not_before, SystemTime::UNIX_EPOCH);
        assert_eq!(facts.not_after, SystemTime::UNIX_EPOCH + Duration::from_secs(946_684_800));
    }

    #[test]
    fn fingerprints_read_back_in_both_spellings() {
        let print = Fingerprint::of(b"abc");
        assert!(print.to_string().starts_with("ba7816bf8f01cfea"));
        let with_colons = print.as_bytes().map(|byte| format!("{byte:02X}")).join(":");
        assert_eq!(Fingerprint::from_hex(&with_colons), Some(print));
        assert_eq!(Fingerprint::from_hex(&print.to_string()), Some(print));
        assert_eq!(Fingerprint::from_hex("ba78"), None);
    }
}
