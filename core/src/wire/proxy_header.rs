//! The PROXY protocol header, v1 or v2, that a balancer sends ahead of TLS.

use std::net::SocketAddr;

use ppp::{v1, v2};

/// A whole header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProxyHeader {
    /// How many bytes it took.
    pub length: usize,
    /// The client and the address that it dialled. Absent for the balancer's own connections.
    pub endpoints: Option<(SocketAddr, SocketAddr)>,
}

/// The bytes are not a PROXY header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InvalidProxyHeader;

impl ProxyHeader {
    /// Reads the header at the start of `bytes`, or gives `None` if more are needed (65,551 at most).
    pub fn parse(bytes: &[u8]) -> Result<Option<Self>, InvalidProxyHeader> {
        match bytes.first() {
            Some(b'P') => Self::text(bytes),
            _ => Self::binary(bytes),
        }
    }

    fn text(bytes: &[u8]) -> Result<Option<Self>, InvalidProxyHeader> {
        // The parser takes some cuts of a good line for a bad line, so it only ever sees whole ones.
        let Some(newline) = bytes.iter().take(MAX_LINE).position(|byte| *byte == b'\n') else {
            let plausible =
                bytes.len() < MAX_LINE && bytes.iter().zip(b"PROXY ").all(|(got, want)| got == want);
            return if plausible { Ok(None) } else { Err(InvalidProxyHeader) };
        };
        let line = &bytes[..=newline];
        // Whatever follows UNKNOWN must be ignored, but the parser gives up at a fifth word.
        if line.starts_with(b"PROXY UNKNOWN ") && line.ends_with(b"\r\n") {
            return Ok(Some(Self { length: line.len(), endpoints: None }));
        }
        let header = v1::Header::try_from(line).map_err(|_| InvalidProxyHeader)?;
        // It also takes a port with a sign.
        if header.header.len() != line.len() || !line.ends_with(b"\r\n") || line.contains(&b'+') {
            return Err(InvalidProxyHeader);
        }
        let endpoints = match header.addresses {
            v1::Addresses::Tcp4(ip) => Some(ipv4(ip)),
            v1::Addresses::Tcp6(ip) => Some(ipv6(ip)),
            v1::Addresses::Unknown => None,
        };
        Ok(Some(Self { length: line.len(), endpoints }))
    }

    fn binary(bytes: &[u8]) -> Result<Option<Self>, InvalidProxyHeader> {
        let header = match v2::Header::try_from(bytes) {
            Ok(header) => header,
            Err(v2::ParseError::Incomplete(..) | v2::ParseError::Partial(..)) => return Ok(None),
            Err(_) => return Err(InvalidProxyHeader),
        };
        let endpoints = match (header.command, header.addresses) {
            (v2::Command::Proxy, v2::Addresses::IPv4(ip)) => Some(ipv4(ip)),
            (v2::Command::Proxy, v2::Addresses::IPv6(ip)) => Some(ipv6(ip)),
            _ => None,
        };
        Ok(Some(Self { length: header.len(), endpoints }))
    }
}

fn ipv4(ip: v2::IPv4) -> (SocketAddr, SocketAddr) {
    ((ip.source_address, ip.source_port).into(), (ip.destination_address, ip.destination_port).into())
}

fn ipv6(ip: v2::IPv6) -> (SocketAddr, SocketAddr) {
    ((ip.source_address, ip.source_port).into(), (ip.destination_address, ip.destination_port).into())
}

/// The specification's longest v1 line.
const MAX_LINE: usize = 107;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_prefix_waits_and_what_follows_is_left_alone() {
        let v2 = |command: u8| {
            [v2::PROTOCOL_PREFIX, &[command, 0x11, 0, 12, 1, 2, 3, 4, 5, 6, 7, 8, 0, 9, 1, 187]].concat()
        };
        let cases = [
            (b"PROXY TCP4 1.2.3.4 5.6.7.8 9 443\r\n".to_vec(), Some(("1.2.3.4:9", "5.6.7.8:443"))),
            (b"PROXY TCP6 ::1 2001:db8::2 9 443\r\n".to_vec(), Some(("[::1]:9", "[2001:db8::2]:443"))),
            (b"PROXY UNKNOWN\r\n".to_vec(), None),
            (b"PROXY UNKNOWN a b c d e \xff\r\n".to_vec(), None),
            (v2(0x21), Some(("1.2.3.4:9", "5.6.7.8:443"))),
            (v2(0x20), None),
        ];
        for (header, endpoints) in cases {
            (0..header.len()).for_each(|cut| assert_eq!(ProxyHeader::parse(&header[..cut]), Ok(None)));
            let endpoints = endpoints.map(|(from, to)| (from.parse().unwrap(), to.parse().unwrap()));
            let followed = [&header[..], b"\x16\x03\x01\r\n"].concat();
            assert_eq!(
                ProxyHeader::parse(&followed),
                Ok(Some(ProxyHeader { length: header.len(), endpoints }))
            );
        }
    }

    #[test]
    fn anything_else_is_refused() {
        let endless = [&b"PROXY "[..], &[b'x'; 200]].concat();
        for bytes in [
            &b"\x16\x03\x01"[..],
            b"POST / HT",
            b"PROXY TCP4 1.2.3.4 x 1 2\r\n",
            b"PROXY TCP4 1.2.3.4 5.6.7.8 +9 443\r\n",
            b"PROXY UNKNOWN\n",
            &endless,
        ] {
            assert_eq!(ProxyHeader::parse(bytes), Err(InvalidProxyHeader));
        }
    }
}
