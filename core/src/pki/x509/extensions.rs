//! The extensions of a certificate (RFC 5280 section 4.2), and the parts that CRLs share with them.

use super::element::{Element, Fields, tag};
use super::general_name::{GeneralName, Value};
use super::name::Name;
use super::oid::{oid, oid_text};

#[derive(Clone, Debug, Default)]
pub(crate) struct Extensions {
    pub(crate) key_id: Option<Box<[u8]>>,
    pub(crate) issuer_key_id: Option<Box<[u8]>>,
    pub(crate) is_ca: bool,
    /// How many CAs may stand below it.
    pub(crate) path_length: Option<u32>,
    /// The first eight bits.
    key_usage: Option<u8>,
    /// Whether it has an extended key usage that leaves out clientAuth.
    pub(crate) excludes_clients: bool,
    pub(crate) alt_names: Vec<GeneralName>,
    pub(crate) permitted: Vec<Subtree>,
    pub(crate) excluded: Vec<Subtree>,
    pub(crate) policies: Vec<Policy>,
    /// From the issuer's policy to the subject's.
    pub(crate) policy_mappings: Vec<(Policy, Policy)>,
    pub(crate) require_explicit_policy: Option<u32>,
    pub(crate) inhibit_policy_mapping: Option<u32>,
    pub(crate) inhibit_any_policy: Option<u32>,
    /// The names of the places where its issuer publishes full CRLs for it.
    pub(crate) distribution_points: Vec<Point>,
    /// Why it can be on no valid path. A server may still send it.
    pub(crate) flaw: Option<Flaw>,
}

impl Extensions {
    /// `None` if its alternative names cannot be read: it would be known by other names than its own.
    pub(super) fn parse(list: Fields<'_>, issuer: &Name) -> Option<Self> {
        let (mut this, mut seen) = (Self::default(), Vec::with_capacity(8));
        let Some(all) = list.each::<_, Vec<_>>(Extension::parse) else {
            return Some(Self { flaw: Some(Flaw::Malformed), ..this });
        };
        for extension in all {
            let read = match this.read(extension, issuer) {
                Outcome::Unknown if extension.critical => {
                    this.flaw.get_or_insert_with(|| Flaw::UnknownCritical(extension.name()));
                    continue;
                }
                Outcome::Unknown => continue,
                _ if seen.contains(&extension.id) => false,
                Outcome::Read => true,
                Outcome::Unreadable => false,
                Outcome::Dispensable => !extension.critical,
            };
            match (read, extension.id) {
                (true, SUBJECT_KEY_ID | AUTHORITY_KEY_ID) => {}
                (true, id) => seen.push(id),
                (false, SUBJECT_ALT_NAME) => return None,
                (false, _) => this.flaw = Some(Flaw::Malformed),
            }
        }
        Some(this)
    }

    /// Whether its key usage, if it has one, includes this.
    pub(crate) fn allows(&self, usage: KeyUsage) -> bool {
        self.key_usage.is_none() || self.asserts(usage)
    }

    pub(crate) fn asserts(&self, usage: KeyUsage) -> bool {
        self.key_usage.is_some_and(|bits| bits & usage as u8 != 0)
    }

    fn read(&mut self, extension: Extension<'_>, issuer: &Name) -> Outcome {
        let value = Element::only(extension.value);
        let fields = value.and_then(Element::sequence);
        // Without one of the first four, a certificate is good for no more than with it.
        let dispensable = |read: Option<()>| read.map_or(Outcome::Dispensable, |()| Outcome::Read);
        let read = match extension.id {
            SUBJECT_KEY_ID => {
                let id = value.and_then(|id| id.tagged(tag::OCTET_STRING));
                return dispensable(id.map(|id| self.key_id = Some(id.content.into())));
            }
            AUTHORITY_KEY_ID => {
                return dispensable(fields.map(|id| self.issuer_key_id = authority_key_id(id)));
            }
            CERTIFICATE_POLICIES => {
                let policies = fields.and_then(|list| list.each(|each| policy(&mut each.sequence()?)));
                return dispensable(policies.map(|policies| self.policies = policies));
            }
            CRL_DISTRIBUTION_POINTS => return dispensable(self.read_distribution_points(fields, issuer)),
            KEY_USAGE => value.and_then(|bits| self.read_key_usage(bits)),
            SUBJECT_ALT_NAME => {
                fields.and_then(|list| list.each(GeneralName::parse)).map(|all| self.alt_names = all)
            }
            BASIC_CONSTRAINTS => fields.and_then(|fields| self.read_basic_constraints(fields)),
            NAME_CONSTRAINTS => fields.and_then(|fields| self.read_name_constraints(fields)),
            POLICY_MAPPINGS => {
                fields.and_then(|list| list.each(mapping)).map(|all| self.policy_mappings = all)
            }
            POLICY_CONSTRAINTS => fields.and_then(|fields| self.read_policy_constraints(fields)),
            EXTENDED_KEY_USAGE => fields.and_then(|list| self.read_purposes(list)),
            INHIBIT_ANY_POLICY => {
                let count = value.and_then(|count| count.tagged(tag::INTEGER)?.count());
                count.map(|count| self.inhibit_any_policy = Some(count))
            }
            _ => return Outcome::Unknown,
        };
        read.map_or(Outcome::Unreadable, |()| Outcome::Read)
    }

    fn read_key_usage(&mut self, bits: Element<'_>) -> Option<()> {
        self.key_usage = Some(match *bits.tagged(tag::BIT_STRING)?.content {
            [0] => 0,
            [unused @ 0..8, only] => only >> unused << unused,
            [0..8, first, ..] => first,
            _ => return None,
        });
        Some(())
    }

    fn read_purposes(&mut self, list: Fields<'_>) -> Option<()> {
        let purposes: Vec<_> = list.each(|purpose| Some(purpose.tagged(tag::OID)?.content))?;
        self.excludes_clients = !purposes.contains(&CLIENT_AUTH);
        Some(())
    }

    fn read_basic_constraints(&mut self, mut fields: Fields<'_>) -> Option<()> {
        self.is_ca = fields.flag(tag::BOOLEAN)?;
        self.path_length = fields.optional(tag::INTEGER, Element::count)?;
        fields.end(())
    }

    fn read_name_constraints(&mut self, mut fields: Fields<'_>) -> Option<()> {
        for (number, subtrees) in [(0, &mut self.permitted), (1, &mut self.excluded)] {
            let list = fields.take(tag::constructed(number)).map(Element::fields);
            *subtrees = list.unwrap_or_default().each(Subtree::parse)?;
        }
        fields.end(())
    }

    fn read_policy_constraints(&mut self, mut fields: Fields<'_>) -> Option<()> {
        self.require_explicit_policy = fields.optional(tag::primitive(0), Element::count)?;
        self.inhibit_policy_mapping = fields.optional(tag::primitive(1), Element::count)?;
        fields.end(())
    }

    fn read_distribution_points(&mut self, list: Option<Fields<'_>>, issuer: &Name) -> Option<()> {
        let points: Vec<_> = list?.each(|point| {
            let mut fields = point.sequence()?;
            let names = fields.optional(tag::constructed(0), |name| point_names(name, issuer))?;
            let other_issuers =
                fields.optional(tag::constructed(2), |all| all.fields().each(GeneralName::parse))?;
            let own = |all: Vec<GeneralName>| {
                all.iter().any(|each| matches!(&each.value, Value::Name(name) if name == issuer))
            };
            // What is left is a limit to some reasons.
            Some(names.filter(|_| fields.is_empty() && other_issuers.is_none_or(own)))
        })?;
        self.distribution_points = points.into_iter().flatten().flatten().collect();
        Some(())
    }
}

enum Outcome {
    Read,
    Unreadable,
    /// Unreadable, and safe to pass over.
    Dispensable,
    Unknown,
}

#[derive(Clone, Debug)]
pub(crate) enum Flaw {
    Malformed,
    /// With the extension's identifier.
    UnknownCritical(String),
}

#[derive(Clone, Copy)]
pub(crate) enum KeyUsage {
    DigitalSignature = 0x80,
    KeyCertSign = 0x04,
    CrlSign = 0x02,
}

/// An encoded policy identifier.
pub(crate) type Policy = Box<[u8]>;

#[derive(Clone, Debug)]
pub(crate) struct Subtree {
    pub(crate) base: GeneralName,
    /// It has a minimum or a maximum, which RFC 5280 forbids and gives no meaning.
    pub(crate) has_distances: bool,
}

impl Subtree {
    fn parse(subtree: Element<'_>) -> Option<Self> {
        let mut fields = subtree.sequence()?;
        let base = GeneralName::parse(fields.any()?)?;
        let minimum = fields.optional(tag::primitive(0), Element::count)?;
        Some(Self { base, has_distances: minimum > Some(0) || !fields.is_empty() })
    }
}

/// One extension of a certificate, a CRL or a CRL's entry.
#[derive(Clone, Copy)]
pub(crate) struct Extension<'a> {
    pub(crate) id: &'a [u8],
    pub(crate) critical: bool,
    pub(crate) value: &'a [u8],
}

impl<'a> Extension<'a> {
    pub(crate) fn parse(extension: Element<'a>) -> Option<Self> {
        let mut fields = extension.sequence()?;
        let (id, critical) = (fields.take(tag::OID)?.content, fields.flag(tag::BOOLEAN)?);
        let value = fields.take(tag::OCTET_STRING)?.content;
        fields.end(Self { id, critical, value })
    }

    /// Its identifier in dotted numbers, as much of it as a message needs.
    pub(crate) fn name(self) -> String {
        oid_text(&self.id[..self.id.len().min(32)])
    }
}

pub(crate) fn authority_key_id(mut fields: Fields<'_>) -> Option<Box<[u8]>> {
    fields.take(tag::primitive(0)).map(|id| id.content.into())
}

/// One name of a CRL distribution point.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Point {
    /// The parts below the issuer's name, however it was written. Joined, a few bytes could copy a long name.
    BelowIssuer(Name),
    Elsewhere(GeneralName),
}

/// The names of a distribution point, under its explicit tag.
pub(crate) fn point_names(point: Element<'_>, issuer: &Name) -> Option<Vec<Point>> {
    let name = point.inner()?;
    let Some(full) = name.tagged(tag::constructed(0)) else {
        return Some(vec![Point::BelowIssuer(Name::relative(name.tagged(tag::constructed(1))?)?)]);
    };
    full.fields().each(|name| {
        let name = GeneralName::parse(name)?;
        let below = if let Value::Name(name) = &name.value { name.below(issuer) } else { None };
        Some(below.map_or(Point::Elsewhere(name), Point::BelowIssuer))
    })
}

fn policy(fields: &mut Fields<'_>) -> Option<Policy> {
    Some(fields.take(tag::OID)?.content.into())
}

fn mapping(pair: Element<'_>) -> Option<(Policy, Policy)> {
    let mut fields = pair.sequence()?;
    let pair = (policy(&mut fields)?, policy(&mut fields)?);
    fields.end(pair)
}

const SUBJECT_KEY_ID: &[u8] = oid!("2.5.29.14");
const KEY_USAGE: &[u8] = oid!("2.5.29.15");
const SUBJECT_ALT_NAME: &[u8] = oid!("2.5.29.17");
const BASIC_CONSTRAINTS: &[u8] = oid!("2.5.29.19");
const NAME_CONSTRAINTS: &[u8] = oid!("2.5.29.30");
const CRL_DISTRIBUTION_POINTS: &[u8] = oid!("2.5.29.31");
const CERTIFICATE_POLICIES: &[u8] = oid!("2.5.29.32");
const POLICY_MAPPINGS: &[u8] = oid!("2.5.29.33");
pub(crate) const AUTHORITY_KEY_ID: &[u8] = oid!("2.5.29.35");
const POLICY_CONSTRAINTS: &[u8] = oid!("2.5.29.36");
const EXTENDED_KEY_USAGE: &[u8] = oid!("2.5.29.37");
const INHIBIT_ANY_POLICY: &[u8] = oid!("2.5.29.54");
const CLIENT_AUTH: &[u8] = oid!("1.3.6.1.5.5.7.3.2");
