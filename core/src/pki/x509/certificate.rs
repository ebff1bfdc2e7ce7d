//! One certificate (RFC 5280 section 4.1), of any version.

use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use rustls_pki_types::{CertificateDer, SubjectPublicKeyInfoDer};

use super::attributes;
use super::element::{Element, Fields, tag};
use super::extensions::{Extension, Extensions, Flaw};
use super::fingerprint::Fingerprint;
use super::general_name::{Form, GeneralName};
use super::hex::hex;
use super::name::{self, Name};
use super::name_text::rfc4514;
use super::signed::{BadSignature, Signed, is_p256};

/// What validation needs is read at once, and what only people need on first use.
#[derive(Debug)]
pub(crate) struct Certificate {
    pub(crate) der: CertificateDer<'static>,
    /// 1, 2 or 3.
    pub(crate) version: u32,
    pub(crate) serial: Serial,
    pub(crate) subject: Name,
    pub(crate) issuer: Name,
    pub(crate) not_before: SystemTime,
    pub(crate) not_after: SystemTime,
    key: Arc<[u8]>,
    pub(crate) extensions: Extensions,
    /// The key that its signature has been verified with.
    signer: OnceLock<Arc<[u8]>>,
    fingerprint: OnceLock<Fingerprint>,
    subject_text: OnceLock<Box<str>>,
}

impl Certificate {
    /// `None` unless the bytes are exactly one certificate.
    pub(crate) fn parse(der: &[u8]) -> Option<Self> {
        let Outline { signed, version, serial, algorithm, issuer, validity, subject, key, mut rest } =
            Outline::parse(der)?;
        let (issuer, mut validity) = (Name::parse(issuer)?, validity.sequence()?);
        // The unique identifiers, which path validation does not use.
        for number in [1, 2] {
            rest.take(tag::primitive(number));
        }
        let list = rest.optional(tag::constructed(3), |list| list.inner()?.sequence())?;
        let mut extensions = Extensions::parse(list.unwrap_or_default(), &issuer)?;
        if algorithm.whole != signed.algorithm.whole || !rest.is_empty() {
            extensions.flaw = Some(Flaw::Malformed);
        }
        Some(Self {
            version: version.map_or(Some(0), |version| version.inner()?.count())?.saturating_add(1),
            serial: Serial::new(serial.tagged(tag::INTEGER)?.content),
            subject: Name::parse(subject)?,
            issuer,
            not_before: validity.any()?.time()?,
            not_after: validity.any()?.time()?,
            key: key.tagged(tag::SEQUENCE)?.whole.into(),
            extensions,
            der: der.to_vec().into(),
            signer: OnceLock::new(),
            fingerprint: OnceLock::new(),
            subject_text: OnceLock::new(),
        })
    }

    pub(crate) fn key(&self) -> SubjectPublicKeyInfoDer<'_> {
        (*self.key).into()
    }

    pub(crate) fn key_bytes(&self) -> &[u8] {
        &self.key
    }

    /// Checks that `issuer`'s key signed it. Success is remembered.
    pub(crate) fn verify_by(&self, issuer: &Self) -> Result<(), BadSignature> {
        if self.signer.get() != Some(&issuer.key) {
            self.outline().signed.verify(&issuer.key())?;
            self.signer.get_or_init(|| issuer.key.clone());
        }
        Ok(())
    }

    /// In a batch, waits for the lanes to do the work of [`Certificate::verify_by`] ahead. Hold no lock across this.
    pub(crate) fn verify_in_batch(&self, issuer: &Self) {
        // The client's proof follows in the same batch, which has no time for one that has no lanes.
        if is_p256(&self.key()) && self.outline().signed.confirm_in_batch(&issuer.key()) {
            self.signer.get_or_init(|| issuer.key.clone());
        }
    }

    /// Whether the two stand for one CA: the same name and the same key.
    pub(crate) fn same_entity(&self, other: &Self) -> bool {
        self.key == other.key && self.subject == other.subject
    }

    pub(crate) fn is_self_issued(&self) -> bool {
        self.subject == self.issuer
    }

    /// Whether its key may be the one that `id` names. It is only a hint.
    pub(crate) fn may_have_key_id(&self, id: Option<&[u8]>) -> bool {
        id.zip(self.extensions.key_id.as_deref()).is_none_or(|(wanted, own)| wanted == own)
    }

    pub(crate) fn fingerprint(&self) -> Fingerprint {
        *self.fingerprint.get_or_init(|| Fingerprint::of(&self.der))
    }

    /// An RFC 4514 string, free of control characters.
    pub(crate) fn subject_text(&self) -> &str {
        self.subject_text.get_or_init(|| rfc4514(self.outline().subject).into())
    }

    pub(crate) fn issuer_text(&self) -> String {
        rfc4514(self.outline().issuer)
    }

    pub(crate) fn encoded_issuer(&self) -> &[u8] {
        self.outline().issuer.whole
    }

    pub(crate) fn encoded_serial(&self) -> &[u8] {
        self.outline().serial.whole
    }

    /// The value of an extension that validation does not read.
    pub(crate) fn extension(&self, id: &[u8]) -> Option<Element<'_>> {
        let mut rest = self.outline().rest;
        let list = std::iter::from_fn(|| rest.any()).find_map(|field| field.tagged(tag::constructed(3)))?;
        let all: Vec<_> = list.inner()?.sequence()?.each(Extension::parse)?;
        Element::only(all.iter().find(|extension| extension.id == id)?.value)
    }

    /// Its key without the algorithm.
    pub(crate) fn bare_key(&self) -> Option<&[u8]> {
        let mut fields = self.outline().key.fields();
        fields.any().and(fields.any())?.bytes()
    }

    pub(crate) fn encoded_subject(&self) -> &[u8] {
        self.outline().subject.whole
    }

    /// The most specific one. Unescaped, like the alternative names.
    pub(crate) fn common_name(&self) -> Option<String> {
        name::text(self.subject_values(attributes::COMMON_NAME).last()?).map(String::from)
    }

    /// The e-mail addresses in its subject.
    pub(crate) fn subject_emails(&self) -> impl Iterator<Item = GeneralName> {
        self.subject_values(attributes::EMAIL_ADDRESS)
            .map(|value| GeneralName::from_string(Form::Email, value))
    }

    /// Its alternative names of one form, as far as they are text.
    pub(crate) fn names(&self, form: Form) -> impl Iterator<Item = &str> {
        self.extensions.alt_names.iter().filter(move |name| name.form == form).filter_map(GeneralName::text)
    }

    fn subject_values(&self, wanted: &[u8]) -> impl Iterator<Item = Element<'_>> {
        let parts: Vec<_> = self.outline().subject.fields().each(name::attributes).unwrap_or_default();
        parts.into_iter().flatten().filter(move |(kind, _)| *kind == wanted).map(|(_, value)| value)
    }

    fn outline(&self) -> Outline<'_> {
        Outline::parse(&self.der).expect("it was parsed before")
    }
}

/// Nothing else is read, so a client whose certificate is not valid can still prove that it has the key.
pub(crate) fn public_key(certificate: &[u8]) -> Option<SubjectPublicKeyInfoDer<'_>> {
    Outline::parse(certificate).map(|outline| outline.key.whole.into())
}

struct Outline<'a> {
    signed: Signed<'a>,
    version: Option<Element<'a>>,
    serial: Element<'a>,
    algorithm: Element<'a>,
    issuer: Element<'a>,
    validity: Element<'a>,
    subject: Element<'a>,
    key: Element<'a>,
    rest: Fields<'a>,
}

impl<'a> Outline<'a> {
    fn parse(der: &'a [u8]) -> Option<Self> {
        let signed = Signed::parse(der)?;
        let mut fields = signed.body.fields();
        Some(Self {
            signed,
            version: fields.take(tag::constructed(0)),
            serial: fields.any()?,
            algorithm: fields.any()?,
            issuer: fields.any()?,
            validity: fields.any()?,
            subject: fields.any()?,
            key: fields.any()?,
            rest: fields,
        })
    }
}

/// A serial number, in two's complement and without the padding that a careless CA puts before it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Serial(Box<[u8]>);

impl Serial {
    pub(crate) fn new(mut integer: &[u8]) -> Self {
        while let [0, 0..0x80, ..] | [0xff, 0x80..=0xff, ..] = integer {
            integer = &integer[1..];
        }
        Self(integer.into())
    }

    /// For a negative one, what its CA meant if it only forgot the leading zero.
    pub(crate) fn unsigned(&self) -> Option<Self> {
        (*self.0.first()? >= 0x80).then(|| Self([&[0], &*self.0].concat().into()))
    }

    /// Upper-case hex, with no leading zero byte.
    pub(crate) fn text(&self) -> String {
        hex(
            if let [0, rest @ ..] = &*self.0
                && !rest.is_empty()
            {
                rest
            } else {
                &self.0
            },
        )
    }
}
