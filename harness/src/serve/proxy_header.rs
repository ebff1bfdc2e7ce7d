//! The PROXY protocol v2 header that tells a backend who the client is.

use std::io;
use std::net::{IpAddr, SocketAddr};

use handclasp::server::Conn;
use handclasp::{Session, Verdict};
use ppp::v2::{Addresses, Builder, Command, Protocol, Type, Version, WriteToHeader};

/// The client's certificate is left out: some receivers want the whole header in one segment.
pub(super) fn describe(conn: &Conn<'_>) -> io::Result<Vec<u8>> {
    let destination = conn.destination()?;
    let addresses = conn.arrival().peer().map_or(Addresses::Unspecified, |peer| addresses(peer, destination));
    let mut header = Builder::with_addresses(Version::Two | Command::Proxy, Protocol::Stream, addresses);
    if let Some(sni) = conn.arrival().sni() {
        header = header.write_tlv(Type::Authority, sni.as_str().as_bytes())?;
    }
    let Some(session) = conn.session() else { return header.build() };
    if let Some(alpn) = session.alpn() {
        header = header.write_tlv(Type::ALPN, alpn)?;
    }
    header = header.write_tlv(Type::SSL, &tls_value(session)?)?;
    if let Some(identity) = session.client().verified() {
        header = header.write_tlv(FINGERPRINT, identity.fingerprint().to_string().as_bytes())?;
        if let Some(id) = identity.spiffe_id().filter(|id| is_text(id)) {
            header = header.write_tlv(SPIFFE_ID, id.as_bytes())?;
        }
    }
    header.build()
}

fn tls_value(session: &Session) -> io::Result<Vec<u8>> {
    let verified = session.client().verified();
    let flags = match session.client() {
        Verdict::None => USED_TLS,
        _ if session.resumed() => USED_TLS | CERTIFICATE_IN_SESSION,
        _ => USED_TLS | CERTIFICATE_IN_SESSION | CERTIFICATE_ON_CONNECTION,
    };
    let mut value = vec![flags];
    // Zero means verified, so having no certificate must not be zero.
    value.extend(u32::from(verified.is_none()).to_be_bytes());
    let common_name = verified.and_then(|identity| identity.common_name()).filter(|name| is_text(name));
    for (kind, text) in [
        (Type::SSLVersion.into(), Some(session.version().name())),
        (Type::SSLCommonName.into(), common_name),
        (Type::SSLCipher.into(), Some(session.cipher().name())),
        (GROUP, session.group().map(|group| group.name())),
    ] {
        if let Some(text) = text {
            value.extend((kind, text.as_bytes()).to_bytes()?);
        }
    }
    Ok(value)
}

/// A receiver would end a name at a NUL, or copy a line break into its logs and headers.
fn is_text(name: &str) -> bool {
    !name.contains(char::is_control)
}

/// Both ends in one family, as the header needs: IPv4 if both are, even on a dual-stack socket.
fn addresses(source: SocketAddr, destination: SocketAddr) -> Addresses {
    let ipv4 = [source, destination].iter().all(|end| end.ip().to_canonical().is_ipv4());
    let convert = |end: SocketAddr| match end.ip().to_canonical() {
        IpAddr::V4(ip) if !ipv4 => (ip.to_ipv6_mapped(), end.port()).into(),
        ip => SocketAddr::new(ip, end.port()),
    };
    (convert(source), convert(destination)).into()
}

const USED_TLS: u8 = 0x01;
const CERTIFICATE_ON_CONNECTION: u8 = 0x02;
const CERTIFICATE_IN_SESSION: u8 = 0x04;
/// `PP2_SUBTYPE_SSL_GROUP`.
const GROUP: u8 = 0x26;
/// These two are ours, from the range for applications. The large clouds use 0xE0, 0xEA and 0xEE.
const FINGERPRINT: u8 = 0xE1;
const SPIFFE_ID: u8 = 0xE2;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ends_get_one_family() {
        let pair = |a: &str, b: &str| (a.parse::<SocketAddr>().unwrap(), b.parse::<SocketAddr>().unwrap());
        for (given, sent) in [
            (pair("[::ffff:10.0.0.1]:1", "[::ffff:10.0.0.2]:2"), pair("10.0.0.1:1", "10.0.0.2:2")),
            (pair("10.0.0.1:1", "[::1]:2"), pair("[::ffff:10.0.0.1]:1", "[::1]:2")),
        ] {
            assert_eq!(addresses(given.0, given.1), sent.into());
        }
    }
}
