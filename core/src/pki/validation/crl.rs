//! One certificate revocation list (RFC 5280 section 5), of version 1 or 2, parsed and indexed.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use rustls_pki_types::{CertificateRevocationListDer, SubjectPublicKeyInfoDer};

use crate::base::diagnostic::{Diagnostic, Origin};
use crate::pki::key_files;
use crate::pki::x509::extensions::{AUTHORITY_KEY_ID, Extension, Point, authority_key_id, point_names};
use crate::pki::x509::{Certificate, Element, Fields, Name, Serial, Signed, bit_length, oid, rfc4514, tag};

/// One of `crl_files`.
#[derive(Debug)]
pub(crate) struct CrlFile {
    pub(crate) crls: Vec<Arc<Crl>>,
    /// What is wrong with the first that is not among them. It must not hold up what the others revoke.
    pub(crate) fault: Option<Diagnostic>,
}

impl CrlFile {
    pub(crate) fn parse(bytes: &[u8], origin: &Origin) -> Result<Self, Diagnostic> {
        let mut this = Self { crls: Vec::new(), fault: None };
        for (index, der) in key_files::crls(bytes, origin)?.into_iter().enumerate() {
            match CrlContent::parse(der, origin) {
                Ok(content) => {
                    this.crls.push(Arc::new(Crl { content: content.into(), checked: Default::default() }))
                }
                Err(fault) => drop(this.fault.get_or_insert_with(|| fault.explain(index, origin))),
            }
        }
        this.fault.take_if(|_| this.crls.is_empty()).map_or(Ok(this), Err)
    }

    /// A cheap copy that knows of no failed check. One tenant's CAs must not discredit a CRL for another.
    pub(crate) fn unjudged(&self) -> Self {
        let copy =
            |crl: &Arc<Crl>| Arc::new(Crl { content: crl.content.clone(), checked: Default::default() });
        Self { crls: self.crls.iter().map(copy).collect(), fault: self.fault.clone() }
    }

    pub(crate) fn ders(&self) -> impl Iterator<Item = &[u8]> {
        self.crls.iter().map(|crl| crl.der())
    }
}

pub(crate) struct Crl {
    content: Arc<CrlContent>,
    /// Kept, since a check hashes the whole list.
    checked: [OnceLock<Checked>; 8],
}

pub(crate) struct CrlContent {
    pub(crate) origin: Origin,
    pub(crate) issuer: Name,
    pub(crate) issuer_text: String,
    pub(crate) issuer_key_id: Option<Box<[u8]>>,
    pub(crate) number: Option<CrlNumber>,
    pub(crate) this_update: SystemTime,
    pub(crate) next_update: Option<SystemTime>,
    pub(crate) scope: Scope,
    entries: HashMap<Serial, Listing, foldhash::fast::RandomState>,
    der: CertificateRevocationListDer<'static>,
    /// Apart from the other checks, which a sub-CA could fill with namesakes of the issuer.
    signer: OnceLock<SubjectPublicKeyInfoDer<'static>>,
}

/// Its length in bits comes first, so that the order is that of the numbers.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct CrlNumber(usize, Box<[u8]>);

impl CrlNumber {
    fn new(big_endian: &[u8]) -> Self {
        let bits = bit_length(big_endian);
        Self(bits, big_endian[big_endian.len() - bits.div_ceil(8)..].into())
    }
}

/// A key that a CRL's signature was checked against.
struct Checked {
    key: SubjectPublicKeyInfoDer<'static>,
    signed: bool,
    /// The CRL's key identifier does not rule it out.
    named: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Listing {
    /// A later CRL may take it back.
    OnHold,
    Revoked,
}

/// Which of its issuer's certificates a CRL speaks for. The default is all of them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Scope {
    points: Option<Vec<Point>>,
    only_clients: bool,
    only_cas: bool,
}

impl Scope {
    /// Section 6.3.3 (b). A certificate also counts as having its issuer's name for a distribution point.
    pub(crate) fn covers(&self, certificate: &Certificate) -> bool {
        let other_kind = if certificate.extensions.is_ca { self.only_clients } else { self.only_cas };
        let is_its = |point: &Point| {
            certificate.extensions.distribution_points.contains(point)
                || matches!(point, Point::BelowIssuer(parts) if parts.is_empty())
        };
        !other_kind && self.points.as_ref().is_none_or(|points| points.iter().any(is_its))
    }

    /// Section 5.2.5.
    fn parse(mut fields: Fields<'_>, issuer: &Name) -> Option<Result<Self, Fault>> {
        let points = fields.optional(tag::constructed(0), |point| point_names(point, issuer))?;
        let (only_clients, only_cas) = (fields.flag(tag::primitive(1))?, fields.flag(tag::primitive(2))?);
        let some_reasons = fields.take(tag::primitive(3)).is_some();
        let (indirect, only_attributes) = (fields.flag(tag::primitive(4))?, fields.flag(tag::primitive(5))?);
        fields.end(if indirect {
            Err(Fault::Kind("an indirect CRL"))
        } else if some_reasons || only_attributes {
            Err(Fault::Kind("limited to some reasons or to attribute certificates"))
        } else {
            Ok(Self { points, only_clients, only_cas })
        })
    }
}

impl CrlContent {
    fn parse(der: CertificateRevocationListDer<'static>, origin: &Origin) -> Result<Self, Fault> {
        let (mut this, entries, extensions) = Self::outline(&der, origin).ok_or(Fault::Malformed)?;
        if !Signed::parse(&der).is_some_and(Signed::has_known_algorithm) {
            return Err(Fault::Algorithm);
        }
        if extensions.iter().filter(|each| each.id == ISSUING_DISTRIBUTION_POINT).count() > 1 {
            return Err(Fault::Malformed);
        }
        extensions.into_iter().try_for_each(|extension| this.read_extension(extension))?;
        this.read_entries(entries)?;
        Ok(Self { der, ..this })
    }

    /// Section 5.1. It gives the list with no entries, then those and its extensions.
    fn outline<'a>(der: &'a [u8], origin: &Origin) -> Option<(Self, Fields<'a>, Vec<Extension<'a>>)> {
        let signed = Signed::parse(der)?;
        let mut fields = signed.body.fields();
        fields.optional(tag::INTEGER, |version| version.count().filter(|version| *version <= 1))?;
        fields.any().filter(|algorithm| algorithm.whole == signed.algorithm.whole)?;
        let (issuer, this_update) = (fields.any()?, fields.any()?.time()?);
        let next_update = match fields.optional(tag::UTC_TIME, Element::time)? {
            None => fields.optional(tag::GENERALIZED_TIME, Element::time)?,
            time => time,
        };
        let entries = fields.take(tag::SEQUENCE).map(Element::fields).unwrap_or_default();
        let extensions =
            fields.optional(tag::constructed(0), |all| all.inner()?.sequence()?.each(Extension::parse))?;
        let this = Self {
            origin: origin.clone(),
            issuer: Name::parse(issuer)?,
            issuer_text: rfc4514(issuer),
            issuer_key_id: None,
            number: None,
            this_update,
            next_update,
            scope: Scope::default(),
            entries: HashMap::default(),
            der: Vec::new().into(),
            signer: OnceLock::new(),
        };
        fields.end((this, entries, extensions.unwrap_or_default()))
    }

    fn read_extension(&mut self, extension: Extension<'_>) -> Result<(), Fault> {
        let value = Element::only(extension.value);
        let fields = value.and_then(Element::sequence);
        match extension.id {
            AUTHORITY_KEY_ID => self.issuer_key_id = fields.and_then(authority_key_id),
            CRL_NUMBER => self.number = value.map(|number| CrlNumber::new(number.content)),
            ISSUING_DISTRIBUTION_POINT => {
                self.scope = fields
                    .and_then(|fields| Scope::parse(fields, &self.issuer))
                    .ok_or(Fault::Malformed)??;
            }
            DELTA_CRL_INDICATOR => return Err(Fault::Kind("a delta CRL")),
            _ if extension.critical => return Err(Fault::Critical(extension.name())),
            _ => {}
        }
        Ok(())
    }

    fn read_entries(&mut self, mut entries: Fields<'_>) -> Result<(), Fault> {
        let mut ahead = entries;
        // One that is too short for a serial and a date is an error below, and must not claim memory first.
        self.entries
            .reserve(std::iter::from_fn(|| ahead.any()).take_while(|entry| entry.content.len() > 15).count());
        while !entries.is_empty() {
            let (serial, extensions) = entries.any().and_then(entry).ok_or(Fault::Malformed)?;
            let mut listing = Some(Listing::Revoked);
            for extension in extensions {
                match (extension.id, extension.value) {
                    (REASON_CODE, [tag::ENUMERATED, 1, 6]) => listing = Some(Listing::OnHold),
                    // removeFromCRL: section 6.3.3 (k).
                    (REASON_CODE, [tag::ENUMERATED, 1, 8]) => listing = None,
                    (REASON_CODE | INVALIDITY_DATE, _) => {}
                    (CERTIFICATE_ISSUER, _) => return Err(Fault::Kind("an indirect CRL")),
                    _ if extension.critical => return Err(Fault::Critical(extension.name())),
                    _ => {}
                }
            }
            if let Some(listing) = listing {
                self.entries
                    .entry(serial)
                    .and_modify(|first| *first = listing.max(*first))
                    .or_insert(listing);
            }
        }
        Ok(())
    }

    pub(crate) fn listing(&self, certificate: &Certificate) -> Option<Listing> {
        let as_meant = || self.entries.get(&certificate.serial.unsigned()?);
        self.entries.get(&certificate.serial).or_else(as_meant).copied()
    }

    pub(crate) fn lists_all_of(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || other.entries.keys().all(|serial| self.entries.contains_key(serial))
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn der(&self) -> &[u8] {
        &self.der
    }

    /// Whether its key identifier, where both have one, points at `issuer`.
    pub(crate) fn may_be_from(&self, issuer: &Certificate) -> bool {
        issuer.may_have_key_id(self.issuer_key_id.as_deref())
    }
}

impl Crl {
    pub(crate) fn is_signed_by(&self, ca: &Certificate) -> bool {
        let key = ca.key();
        if self.signer.get() == Some(&key) {
            return true;
        }
        let verify = || {
            let signed = Signed::parse(&self.der).is_some_and(|signed| signed.verify(&key).is_ok());
            if signed {
                self.signer.get_or_init(|| key.clone().into_owned());
            }
            signed
        };
        let check =
            || Checked { key: key.clone().into_owned(), signed: verify(), named: self.may_be_from(ca) };
        let mut slots = self.checked.iter().map(|slot| slot.get_or_init(check));
        slots.find(|each| each.key == key).map_or_else(verify, |each| each.signed)
    }

    /// Whether it has failed with a key that it claims to be from, and no key has verified it.
    pub(crate) fn is_discredited(&self) -> bool {
        self.signer.get().is_none() && self.checked.iter().filter_map(OnceLock::get).any(|each| each.named)
    }
}

impl std::ops::Deref for Crl {
    type Target = CrlContent;

    fn deref(&self) -> &CrlContent {
        &self.content
    }
}

impl fmt::Debug for Crl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Crl")
            .field("issuer", &self.issuer_text)
            .field("entries", &self.len())
            .finish_non_exhaustive()
    }
}

fn entry(entry: Element<'_>) -> Option<(Serial, Vec<Extension<'_>>)> {
    let mut fields = entry.sequence()?;
    let (serial, _date) = (Serial::new(fields.take(tag::INTEGER)?.content), fields.any()?.time()?);
    let extensions = fields.optional(tag::SEQUENCE, |all| all.fields().each(Extension::parse))?;
    fields.end((serial, extensions.unwrap_or_default()))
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

const CRL_NUMBER: &[u8] = oid!("2.5.29.20");
const REASON_CODE: &[u8] = oid!("2.5.29.21");
const INVALIDITY_DATE: &[u8] = oid!("2.5.29.24");
const DELTA_CRL_INDICATOR: &[u8] = oid!("2.5.29.27");
const ISSUING_DISTRIBUTION_POINT: &[u8] = oid!("2.5.29.28");
const CERTIFICATE_ISSUER: &[u8] = oid!("2.5.29.29");
