//! The fields of a ClientHello that decide listener, certificate and group (RFC 8446 section 4.1.2).

use super::HelloError;
use crate::base::algorithm::{Group, Version};
use crate::base::cursor::Cursor;
use crate::base::name::{Hostname, NotAHostname};

/// A view of a ClientHello whose lists have been checked. GREASE, ECH and unknown extensions are skipped.
#[derive(Clone, Copy, Debug, Default)]
pub struct ClientHello<'a> {
    pub(super) legacy_version: u16,
    pub(super) extensions: &'a [u8],
    pub(super) versions: Option<&'a [u8]>,
    pub(super) server_name: Option<&'a [u8]>,
    suites: &'a [u8],
    alpn: Option<&'a [u8]>,
    groups: Option<&'a [u8]>,
    schemes: Option<&'a [u8]>,
    shares: Option<&'a [u8]>,
    early_data: Option<&'a [u8]>,
    max_fragment_length: Option<&'a [u8]>,
    record_size_limit: Option<&'a [u8]>,
    compression: Option<&'a [u8]>,
}

impl<'a> ClientHello<'a> {
    pub(super) fn parse(body: &'a [u8]) -> Result<Self, HelloError> {
        Cursor(body).whole(Self::read).ok_or(HelloError::Malformed)
    }

    fn read(body: &mut Cursor<'a>) -> Option<Self> {
        let mut hello = Self { legacy_version: body.u16()?, ..Self::default() };
        let _random = body.take(32)?;
        let _session_id = body.short().filter(|id| id.len() <= 32)?;
        hello.suites = code_list(body.long()?)?;
        let _compression = body.short().filter(|methods| !methods.is_empty())?;
        if !body.is_empty() {
            hello.extensions = body.long()?;
        }
        Cursor(hello.extensions).list_of(|rest| hello.read_extension(rest))?;
        Some(hello)
    }

    fn read_extension(&mut self, rest: &mut Cursor<'a>) -> Option<()> {
        let (kind, data) = extension(rest)?;
        let long = || Cursor(data).whole(Cursor::long);
        let (field, value) = match kind {
            SERVER_NAME => (&mut self.server_name, long().filter(|names| !names.is_empty())?),
            ALPN => (&mut self.alpn, Cursor(long().filter(|list| !list.is_empty())?).list_of(protocol)?),
            SUPPORTED_GROUPS => (&mut self.groups, code_list(long()?)?),
            SIGNATURE_ALGORITHMS => (&mut self.schemes, code_list(long()?)?),
            SUPPORTED_VERSIONS => (&mut self.versions, code_list(Cursor(data).whole(Cursor::short)?)?),
            KEY_SHARE => (&mut self.shares, Cursor(long()?).list_of(extension)?),
            EARLY_DATA => (&mut self.early_data, data),
            MAX_FRAGMENT_LENGTH => (&mut self.max_fragment_length, data),
            RECORD_SIZE_LIMIT => (&mut self.record_size_limit, data),
            COMPRESS_CERTIFICATE => (&mut self.compression, data),
            _ => return Some(()),
        };
        // With a repeat, we and a backend could each believe a different one.
        field.replace(value).is_none().then_some(())
    }

    /// The SNI. An IP address counts as none.
    pub fn sni(&self) -> Result<Option<Hostname>, HelloError> {
        let Some(names) = self.server_name else { return Ok(None) };
        let only_host_name =
            Cursor(names).whole(|entry| entry.u8().filter(|kind| *kind == 0).and(entry.long()));
        match only_host_name.map(Hostname::normalize) {
            Some(Ok(name)) => Ok(Some(name)),
            Some(Err(NotAHostname::IpAddress)) => Ok(None),
            Some(Err(NotAHostname::Malformed)) | None => Err(HelloError::InvalidServerName),
        }
    }

    /// The ALPN protocols offered.
    pub fn alpn(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        Cursor(self.alpn.unwrap_or_default()).items(protocol)
    }

    /// The cipher suites offered.
    pub fn suites(&self) -> impl Iterator<Item = u16> + use<'a> {
        codes(Some(self.suites))
    }

    /// The groups supported.
    pub fn groups(&self) -> impl Iterator<Item = u16> + use<'a> {
        codes(self.groups)
    }

    /// The signature schemes supported.
    pub fn schemes(&self) -> impl Iterator<Item = u16> + use<'a> {
        codes(self.schemes)
    }

    /// The groups for which a key share came.
    pub fn shares(&self) -> impl Iterator<Item = u16> + use<'a> {
        Cursor(self.shares.unwrap_or_default())
            .items(extension)
            .map(|(group, _)| group)
            .filter(|g| !is_grease(*g))
    }

    /// The newest version offered of those that we speak up to `newest`, by the rule that rustls will apply.
    pub fn version(&self, newest: Version) -> Option<Version> {
        let offered = |version: &Version| match self.versions {
            Some(_) => codes(self.versions).any(|code| code == version.code()),
            None => *version == Version::Tls12 && self.legacy_version >= version.code(),
        };
        Version::ALL.iter().copied().filter(|version| *version <= newest).rfind(offered)
    }

    /// The largest record that it can take, if that is less than usual: RFC 8449, or else RFC 6066 section 4.
    pub(crate) fn record_limit(&self) -> Option<u16> {
        match (self.record_size_limit, self.max_fragment_length) {
            (Some(&[high, low]), _) => {
                // Less would let any client multiply the cost of all that it is sent.
                Some(u16::from_be_bytes([high, low])).filter(|limit| (512..16_384).contains(limit))
            }
            (None, Some(&[code @ 1..=4])) => Some(256 << code),
            _ => None,
        }
    }

    pub(crate) fn offers_early_data(&self) -> bool {
        self.early_data.is_some()
    }

    pub(crate) fn offers_compression(&self) -> bool {
        self.compression.is_some()
    }

    pub(crate) fn supports(&self, group: Group) -> bool {
        self.groups().any(|code| code == group.code())
    }

    pub(crate) fn has_share(&self, group: Group) -> bool {
        self.shares().any(|code| code == group.code())
    }
}

/// An extension or a key share: both are a code and bytes behind a length.
pub(super) fn extension<'a>(rest: &mut Cursor<'a>) -> Option<(u16, &'a [u8])> {
    Some((rest.u16()?, rest.long()?))
}

fn protocol<'a>(rest: &mut Cursor<'a>) -> Option<&'a [u8]> {
    rest.short().filter(|name| !name.is_empty())
}

fn code_list(list: &[u8]) -> Option<&[u8]> {
    (!list.is_empty() && list.len().is_multiple_of(2)).then_some(list)
}

pub(super) fn codes(list: Option<&[u8]>) -> impl Iterator<Item = u16> {
    list.unwrap_or_default()
        .as_chunks()
        .0
        .iter()
        .copied()
        .map(u16::from_be_bytes)
        .filter(|code| !is_grease(*code))
}

/// RFC 8701: 0x0a0a, 0x1a1a, ... 0xfafa.
pub(super) fn is_grease(code: u16) -> bool {
    code & 0x0f0f == 0x0a0a && code >> 8 == code & 0xff
}

pub(super) const SERVER_NAME: u16 = 0;
const MAX_FRAGMENT_LENGTH: u16 = 1;
const SUPPORTED_GROUPS: u16 = 10;
const SIGNATURE_ALGORITHMS: u16 = 13;
pub(super) const ALPN: u16 = 16;
const COMPRESS_CERTIFICATE: u16 = 27;
const RECORD_SIZE_LIMIT: u16 = 28;
const EARLY_DATA: u16 = 42;
const SUPPORTED_VERSIONS: u16 = 43;
const KEY_SHARE: u16 = 51;
