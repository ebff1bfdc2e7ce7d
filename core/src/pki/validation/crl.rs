//! One certificate revocation list, parsed and indexed. Version 1 is read too, which webpki refuses.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use rustls_pki_types::{CertificateRevocationListDer, SubjectPublicKeyInfoDer};
use x509_parser::num_bigint::BigUint;
use x509_parser::oid_registry::{
    OID_X509_EXT_DELTA_CRL_INDICATOR, OID_X509_EXT_ISSUER, OID_X509_EXT_ISSUER_DISTRIBUTION_POINT,
};
use x509_parser::prelude::{
    ASN1Time, FromDer, ParsedExtension, ReasonCode, RevokedCertificate, X509Extension, X509Name,
};

use super::signature::{Signed, verify_signed};
use crate::base::diagnostic::{Diagnostic, Origin};
use crate::pki::key_files;
use crate::pki::x509::{self, Element, Facts};

/// One of `crl_files`.
#[derive(Debug)]
pub(crate) struct CrlFile(pub(crate) Vec<Arc<Crl>>);

impl CrlFile {
    pub(crate) fn parse(bytes: &[u8], origin: &Origin) -> Result<Self, Diagnostic> {
        let parse = |(index, der)| {
            Crl::parse(der, origin).map(Arc::new).map_err(|fault| fault.explain(index, origin))
        };
        key_files::crls(bytes, origin)?.into_iter().enumerate().map(parse).collect::<Result<_, _>>().map(Self)
    }
}

pub(crate) struct Crl {
    pub(crate) origin: Origin,
    /// Matched as text: some CAs encode their name anew for a CRL, and the key decides whose it is anyway.
    pub(crate) issuer: String,
    pub(crate) issuer_key_id: Option<Vec<u8>>,
    pub(crate) number: Option<BigUint>,
    pub(crate) this_update: SystemTime,
    pub(crate) next_update: Option<SystemTime>,
    pub(crate) scope: Scope,
    /// By serial number, in the form of [`Facts::serial`].
    entries: HashMap<Box<str>, Listing, foldhash::fast::RandomState>,
    der: CertificateRevocationListDer<'static>,
    /// The keys that the signature was checked against, and the outcome, since a check hashes the whole list.
    checked: [OnceLock<(SubjectPublicKeyInfoDer<'static>, bool)>; 8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Listing {
    Revoked,
    /// A later CRL may take it back.
    OnHold,
}

/// Which of its issuer's certificates a CRL speaks for. The default is all of them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Scope {
    points: Vec<String>,
    only_clients: bool,
    only_cas: bool,
}

impl Scope {
    pub(crate) fn covers(&self, certificate: &Facts) -> bool {
        let other_kind = if certificate.is_ca { self.only_clients } else { self.only_cas };
        let named = self.points.iter().any(|point| certificate.distribution_points.contains(point));
        !other_kind && (named || self.points.is_empty())
    }
}

impl Crl {
    /// Walks the list itself: x509-parser would hold every entry's parsed extensions at once.
    fn parse(der: CertificateRevocationListDer<'static>, origin: &Origin) -> Result<Self, Fault> {
        let signed = Signed::parse(&der).ok_or(Fault::Malformed)?;
        let mut fields = signed.body.children().ok_or(Fault::Malformed)?.into_iter().peekable();
        let version = fields.next_if(|field| field.is(Element::INTEGER));
        let (Some(algorithm), Some(issuer), Some(this_update)) =
            (fields.next(), fields.next(), fields.next())
        else {
            return Err(Fault::Malformed);
        };
        let next_update =
            fields.next_if(|field| !field.is(Element::SEQUENCE) && !field.is(Element::EXPLICIT_0));
        let entries = fields.next_if(|field| field.is(Element::SEQUENCE));
        let extensions = fields.next_if(|field| field.is(Element::EXPLICIT_0));
        let known_version = version.is_none_or(|version| matches!(version.content, [0 | 1]));
        if fields.next().is_some() || !known_version || algorithm.whole != signed.algorithm.whole {
            return Err(Fault::Malformed);
        }
        if !signed.has_known_algorithm() {
            return Err(Fault::Algorithm);
        }
        let extensions = extensions.map(Extensions::parse).transpose()?.unwrap_or_default();
        Ok(Self {
            origin: origin.clone(),
            issuer: x509::rfc4514(&read::<X509Name<'_>, _>(issuer)?),
            issuer_key_id: extensions.issuer_key_id,
            number: extensions.number,
            this_update: x509::system_time(read::<ASN1Time, _>(this_update)?),
            next_update: next_update.map(read).transpose()?.map(x509::system_time),
            scope: extensions.scope,
            entries: entries.map(listings).transpose()?.unwrap_or_default(),
            checked: Default::default(),
            der,
        })
    }

    pub(crate) fn listing(&self, certificate: &Facts) -> Option<Listing> {
        self.entries.get(&*certificate.serial).copied()
    }

    pub(crate) fn lists_all_of(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || other.entries.keys().all(|serial| self.entries.contains_key(serial))
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn is_stale(&self, now: SystemTime) -> bool {
        self.next_update.is_some_and(|due| now > due)
    }

    pub(crate) fn der(&self) -> &[u8] {
        &self.der
    }

    pub(crate) fn is_signed_by(&self, key: &SubjectPublicKeyInfoDer<'static>) -> bool {
        let verify = || verify_signed(&self.der, key).is_ok();
        let mut slots = self.checked.iter().map(|slot| slot.get_or_init(|| (key.clone(), verify())));
        slots.find(|(checked, _)| checked == key).map_or_else(verify, |(_, signed)| *signed)
    }

    /// Whether it has been checked against some key, and no key has verified it.
    pub(crate) fn is_discredited(&self) -> bool {
        let mut outcomes = self.checked.iter().filter_map(OnceLock::get).peekable();
        outcomes.peek().is_some() && outcomes.all(|(_, signed)| !signed)
    }

    /// Whether its key identifier, where both have one, points at `issuer`.
    pub(crate) fn may_be_from(&self, issuer: &Facts) -> bool {
        self.issuer_key_id.as_ref().zip(issuer.key_id.as_ref()).is_none_or(|(ours, theirs)| ours == theirs)
    }
}

impl fmt::Debug for Crl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Crl")
            .field("issuer", &self.issuer)
            .field("entries", &self.len())
            .finish_non_exhaustive()
    }
}

#[derive(Default)]
struct Extensions {
    issuer_key_id: Option<Vec<u8>>,
    number: Option<BigUint>,
    scope: Scope,
}

impl Extensions {
    fn parse(tagged: Element<'_>) -> Result<Self, Fault> {
        let mut found = Self::default();
        for element in Element::only(tagged.content).and_then(Element::children).ok_or(Fault::Malformed)? {
            let extension = read::<X509Extension<'_>, _>(element)?;
            match extension.parsed_extension() {
                ParsedExtension::AuthorityKeyIdentifier(id) => {
                    found.issuer_key_id = id.key_identifier.as_ref().map(|id| id.0.to_vec());
                }
                ParsedExtension::CRLNumber(number) => found.number = Some(number.clone()),
                ParsedExtension::IssuingDistributionPoint(point) => {
                    if point.indirect_crl {
                        return Err(Fault::Kind("an indirect CRL"));
                    }
                    if point.only_some_reasons.is_some() || point.only_contains_attribute_certs {
                        return Err(Fault::Kind("limited to some reasons or to attribute certificates"));
                    }
                    found.scope = Scope {
                        points: point.distribution_point.iter().flat_map(x509::point_names).collect(),
                        only_clients: point.only_contains_user_certs,
                        only_cas: point.only_contains_ca_certs,
                    };
                }
                _ if extension.oid == OID_X509_EXT_ISSUER_DISTRIBUTION_POINT => return Err(Fault::Malformed),
                _ if extension.oid == OID_X509_EXT_DELTA_CRL_INDICATOR => {
                    return Err(Fault::Kind("a delta CRL"));
                }
                _ if extension.critical => return Err(Fault::Critical(extension.oid.to_id_string())),
                _ => {}
            }
        }
        Ok(found)
    }
}

fn listings(list: Element<'_>) -> Result<HashMap<Box<str>, Listing, foldhash::fast::RandomState>, Fault> {
    let (mut listings, mut rest) = (HashMap::default(), list.content);
    while !rest.is_empty() {
        let element = Element::take(&mut rest).ok_or(Fault::Malformed)?;
        let entry = read::<RevokedCertificate<'_>, _>(element)?;
        // x509-parser reads extensions that it cannot parse as none.
        let extensions = element.children().ok_or(Fault::Malformed)?.get(2).copied();
        if entry.extensions().is_empty() && extensions.is_some_and(|list| !list.content.is_empty()) {
            return Err(Fault::Malformed);
        }
        let mut listing = Listing::Revoked;
        for extension in entry.extensions() {
            match extension.parsed_extension() {
                ParsedExtension::ReasonCode(ReasonCode::CertificateHold) => listing = Listing::OnHold,
                ParsedExtension::ReasonCode(_) | ParsedExtension::InvalidityDate(_) => {}
                _ if extension.oid == OID_X509_EXT_ISSUER => return Err(Fault::Kind("an indirect CRL")),
                _ if extension.critical => return Err(Fault::Critical(extension.oid.to_id_string())),
                _ => {}
            }
        }
        listings.insert(x509::serial_hex(entry.raw_serial()).into(), listing);
    }
    Ok(listings)
}

fn read<'a, T: FromDer<'a, E>, E>(element: Element<'a>) -> Result<T, Fault> {
    T::from_der(element.whole).map(|(_, value)| value).map_err(|_| Fault::Malformed)
}

enum Fault {
    Malformed,
    Algorithm,
    Kind(&'static str),
    Critical(String),
}

impl Fault {
    fn explain(self, index: usize, origin: &Origin) -> Diagnostic {
        let full = "use the issuer's own full CRL";
        let (code, what, remedy) = match self {
            Self::Malformed => ("invalid_crl", "is malformed".to_owned(), "fetch it from its issuer again"),
            Self::Algorithm => (
                "unsupported_crl",
                "is signed with an unsupported algorithm".to_owned(),
                "have it signed with SHA-256 or better",
            ),
            Self::Kind(kind) => ("unsupported_crl", format!("is {kind}, which is not supported"), full),
            Self::Critical(oid) => {
                ("unsupported_crl", format!("has the unknown critical extension {oid}"), full)
            }
        };
        Diagnostic::error(code, format!("CRL {} in it {what}", index + 1), remedy).at(origin)
    }
}
