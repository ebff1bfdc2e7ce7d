//! The JA4 fingerprint of a TLS client, as specified by FoxIO.

use super::ClientHello;
use super::parse::{ALPN, SERVER_NAME, codes, extension, is_grease};
use crate::base::cursor::Cursor;
use crate::tls::sha256;

impl ClientHello<'_> {
    /// Such as `t13d1516h2_8daaf6152771_d8a2da3f94cd`: letters, digits and underscores only.
    pub fn ja4(&self) -> String {
        let version = match codes(self.versions).max().unwrap_or(self.legacy_version) {
            0x0304 => "13",
            0x0303 => "12",
            0x0302 => "11",
            0x0301 => "10",
            0x0300 => "s3",
            _ => "00",
        };
        let sni = if self.server_name.is_some() { 'd' } else { 'i' };
        let mut suites = Vec::from_iter(self.suites());
        let kinds = Cursor(self.extensions).items(extension).map(|(kind, _)| kind);
        let mut extensions = Vec::from_iter(kinds.filter(|kind| !is_grease(*kind)));
        let counts = format!("{:02}{:02}", suites.len().min(99), extensions.len().min(99));
        let alpn = self.alpn().next().and_then(|first| Some(ends(*first.first()?, *first.last()?)));

        suites.sort_unstable();
        extensions.retain(|kind| ![SERVER_NAME, ALPN].contains(kind));
        extensions.sort_unstable();
        let mut features = hex_list(extensions);
        if self.schemes().next().is_some() {
            features = format!("{features}_{}", hex_list(self.schemes()));
        }
        let alpn = alpn.as_deref().unwrap_or("00");
        format!("t{version}{sni}{counts}{alpn}_{}_{}", short_hash(&hex_list(suites)), short_hash(&features))
    }
}

fn ends(first: u8, last: u8) -> String {
    match first.is_ascii_alphanumeric() && last.is_ascii_alphanumeric() {
        true => [char::from(first), char::from(last)].into_iter().collect(),
        false => format!("{:x}{:x}", first >> 4, last & 0xf),
    }
}

fn hex_list(codes: impl IntoIterator<Item = u16>) -> String {
    Vec::from_iter(codes.into_iter().map(|code| format!("{code:04x}"))).join(",")
}

fn short_hash(text: &str) -> String {
    match text {
        "" => "0".repeat(12),
        _ => sha256(text.as_bytes())[..6].iter().map(|byte| format!("{byte:02x}")).collect(),
    }
}
