//! The names in alternative names, name constraints and distribution points (RFC 5280 section 4.2.1.6).

use std::net::IpAddr;

use super::element::{Element, tag};
use super::name::{self, Name};
use super::oid::oid;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct GeneralName {
    pub(crate) form: Form,
    pub(crate) value: Value,
}

/// A constraint applies only to names of its own form.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Form {
    Dns,
    /// RFC 9598's mailboxes too.
    Email,
    Uri,
    /// Microsoft's user principal name.
    Upn,
    Ip,
    Directory,
    /// By its tag, or the encoded type of an otherName.
    Other(Box<[u8]>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Value {
    Text(String),
    Name(Name),
    /// An address, or whatever could not be read as its form should.
    Bytes(Box<[u8]>),
}

impl GeneralName {
    pub(super) fn parse(name: Element<'_>) -> Option<Self> {
        let bytes = || Value::Bytes(name.content.into());
        let text = || str::from_utf8(name.content).map_or_else(|_| bytes(), |text| Value::Text(text.into()));
        let (form, value) = match name.tag() {
            0xa0 => return Self::other(name),
            0x81 => (Form::Email, text()),
            0x82 => (Form::Dns, text()),
            0xa4 => (Form::Directory, name.inner().and_then(Name::parse).map_or_else(bytes, Value::Name)),
            0x86 => (Form::Uri, text()),
            0x87 => (Form::Ip, bytes()),
            tag @ (0xa3 | 0xa5 | 0x88) => (Form::Other([tag].into()), bytes()),
            _ => return None,
        };
        Some(Self { form, value })
    }

    /// A name whose value is a string element.
    pub(super) fn from_string(form: Form, value: Element<'_>) -> Self {
        let text = name::text(value).map(|text| Value::Text(text.into()));
        Self { form, value: text.unwrap_or_else(|| Value::Bytes(value.whole.into())) }
    }

    pub(crate) fn directory(name: Name) -> Self {
        Self { form: Form::Directory, value: Value::Name(name) }
    }

    pub(crate) fn text(&self) -> Option<&str> {
        if let Value::Text(text) = &self.value { Some(text) } else { None }
    }

    pub(crate) fn address(&self) -> Option<IpAddr> {
        let (Form::Ip, Value::Bytes(bytes)) = (&self.form, &self.value) else { return None };
        let v4 = <[u8; 4]>::try_from(&**bytes).map(IpAddr::from);
        v4.or_else(|_| <[u8; 16]>::try_from(&**bytes).map(IpAddr::from)).ok()
    }

    fn other(name: Element<'_>) -> Option<Self> {
        const UPN: &[u8] = oid!("1.3.6.1.4.1.311.20.2.3");
        const SMTP_UTF8_MAILBOX: &[u8] = oid!("1.3.6.1.5.5.7.8.9");
        let mut fields = name.fields();
        let kind = fields.take(tag::OID)?;
        let form = match kind.content {
            UPN => Form::Upn,
            SMTP_UTF8_MAILBOX => Form::Email,
            _ => Form::Other(kind.whole.into()),
        };
        Some(match fields.take(tag::constructed(0)).and_then(Element::inner) {
            Some(value) if fields.is_empty() => Self::from_string(form, value),
            _ => Self { form, value: Value::Bytes(name.content.into()) },
        })
    }
}
