//! A verified identity as HTTP header values.

use std::fmt::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::identity::Identity;

/// Every value is printable ASCII. A proxy must first remove these headers from each incoming request,
/// whether or not its client is verified.
impl Identity {
    /// Whether a backend could take `name` for one of these headers. CGI and its heirs make all punctuation `_`.
    pub fn is_identity_header(name: impl AsRef<[u8]>) -> bool {
        let folded = || {
            name.as_ref()
                .iter()
                .map(|byte| if byte.is_ascii_alphanumeric() { byte.to_ascii_lowercase() } else { b'-' })
        };
        ["client-cert", "client-cert-chain", "x-forwarded-client-cert"]
            .iter()
            .any(|ours| folded().eq(ours.bytes()))
    }

    /// The value of `Client-Cert` (RFC 9440).
    pub fn client_cert_header(&self) -> String {
        byte_sequence(&self.chain()[0])
    }

    /// The value of `Client-Cert-Chain` (RFC 9440): the verified path above the client's certificate.
    /// A pinned certificate has none.
    pub fn client_cert_chain_header(&self) -> Option<String> {
        let above = Vec::from_iter(self.chain()[1..].iter().map(|der| byte_sequence(der)));
        (!above.is_empty()).then(|| above.join(", "))
    }

    /// One element of Envoy's `x-forwarded-client-cert`, with the keys `Hash`, `Subject`, `URI` and `DNS`.
    ///
    /// A delimiter within a value is written in hex: `\2C` in the subject, `%2C` in a name.
    pub fn forwarded_client_cert_header(&self) -> String {
        let mut out = format!("Hash={};Subject=\"{}\"", self.fingerprint(), hex_escaped(self.subject()));
        for (key, names) in [("URI", self.uris()), ("DNS", self.dns_names())] {
            for name in names {
                let quote = if name.contains('=') { "\"" } else { "" };
                let _ = write!(out, ";{key}={quote}{}{quote}", percent_escaped(name));
            }
        }
        out
    }
}

fn byte_sequence(der: &[u8]) -> String {
    format!(":{}:", STANDARD.encode(der))
}

/// The same RFC 4514 name with every escape in hex, since readers of the header disagree about `\"` and `\\`.
fn hex_escaped(subject: &str) -> String {
    let mut out = String::with_capacity(subject.len());
    let mut bytes = subject.bytes().peekable();
    while let Some(byte) = bytes.next() {
        let special = match byte {
            b'\\' => bytes.next_if(|next| !next.is_ascii_hexdigit()),
            _ => Some(byte).filter(|byte| !byte.is_ascii()),
        };
        let _ = match special {
            Some(special) => write!(out, "\\{special:02X}"),
            None => out.write_char(byte.into()),
        };
    }
    out
}

fn percent_escaped(name: &str) -> String {
    name.bytes().fold(String::with_capacity(name.len()), |mut out, byte| {
        let _ = match byte.is_ascii_graphic() && !b"\"\\,;".contains(&byte) {
            true => out.write_char(byte.into()),
            false => write!(out, "%{byte:02X}"),
        };
        out
    })
}
