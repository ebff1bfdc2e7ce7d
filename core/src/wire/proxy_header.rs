//! The PROXY protocol header, v1 or v2, that a balancer sends ahead of TLS.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use crate::base::cursor::Cursor;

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

    /// How many more bytes a header that begins with `bytes`, and is not yet whole, has at least.
    pub fn least_missing(bytes: &[u8]) -> usize {
        let length = match (bytes, bytes.strip_prefix(SIGNATURE)) {
            ([] | [b'P', ..], _) => MIN_LINE.max(bytes.len() + if bytes.ends_with(b"\r") { 1 } else { 2 }),
            (_, Some(&[_, _, high, low, ..])) => {
                SIGNATURE.len() + 4 + usize::from(u16::from_be_bytes([high, low]))
            }
            _ => SIGNATURE.len() + 4,
        };
        length.saturating_sub(bytes.len())
    }

    fn text(bytes: &[u8]) -> Result<Option<Self>, InvalidProxyHeader> {
        let Some(newline) = bytes.iter().take(MAX_LINE).position(|byte| *byte == b'\n') else {
            return wait_if(bytes.len() < MAX_LINE && starts_like(bytes, b"PROXY "));
        };
        let line = bytes[..newline].strip_suffix(b"\r").ok_or(InvalidProxyHeader)?;
        let endpoints = match &Vec::from_iter(line.split(|byte| *byte == b' '))[..] {
            [b"PROXY", b"UNKNOWN", ..] => None,
            [b"PROXY", b"TCP4", words @ ..] => Some(written::<Ipv4Addr>(words).ok_or(InvalidProxyHeader)?),
            [b"PROXY", b"TCP6", words @ ..] => Some(written::<Ipv6Addr>(words).ok_or(InvalidProxyHeader)?),
            _ => return Err(InvalidProxyHeader),
        };
        Ok(Some(Self { length: newline + 1, endpoints }))
    }

    fn binary(bytes: &[u8]) -> Result<Option<Self>, InvalidProxyHeader> {
        let Some(&[command, family, high, low, ref rest @ ..]) = bytes.strip_prefix(SIGNATURE) else {
            return wait_if(starts_like(bytes, SIGNATURE));
        };
        let length = usize::from(u16::from_be_bytes([high, low]));
        let read: fn(Cursor<'_>) -> Option<Endpoints> = match (command, family >> 4, family & 0xf, length) {
            // A LOCAL header's family is to be ignored, whatever it is (section 2.2).
            (LOCAL, ..) | (PROXY, 0, ..=2, _) | (PROXY, 3, ..=2, 216..) => |_| None,
            (PROXY, 1, ..=2, 12..) => packed::<4>,
            (PROXY, 2, ..=2, 36..) => packed::<16>,
            _ => return Err(InvalidProxyHeader),
        };
        Ok(rest
            .get(..length)
            .map(|body| Self { length: SIGNATURE.len() + 4 + length, endpoints: read(Cursor(body)) }))
    }
}

type Endpoints = (SocketAddr, SocketAddr);

fn written<A: FromStr + Into<IpAddr>>(words: &[&[u8]]) -> Option<Endpoints> {
    let [from, to, from_port, to_port] =
        <[_; 4]>::try_from(words).ok()?.map(|word| str::from_utf8(word).ok());
    let endpoint = |address: &str, port: &str| {
        // `parse` takes a sign and leading zeros, which the format forbids.
        let plain = port == "0" || !port.starts_with(['0', '+']);
        Some(SocketAddr::new(address.parse::<A>().ok()?.into(), port.parse().ok().filter(|_| plain)?))
    };
    Some((endpoint(from?, from_port?)?, endpoint(to?, to_port?)?))
}

fn packed<const N: usize>(mut body: Cursor<'_>) -> Option<Endpoints>
where
    IpAddr: From<[u8; N]>,
{
    let (from, to) = (body.array::<N>()?, body.array::<N>()?);
    Some(((from, body.u16()?).into(), (to, body.u16()?).into()))
}

fn starts_like(bytes: &[u8], prefix: &[u8]) -> bool {
    bytes.iter().zip(prefix).all(|(got, wanted)| got == wanted)
}

fn wait_if(plausible: bool) -> Result<Option<ProxyHeader>, InvalidProxyHeader> {
    if plausible { Ok(None) } else { Err(InvalidProxyHeader) }
}

const SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
/// Version 2's two commands.
const LOCAL: u8 = 0x20;
const PROXY: u8 = 0x21;
/// The specification's longest v1 line.
const MAX_LINE: usize = 107;
const MIN_LINE: usize = b"PROXY UNKNOWN\r\n".len();

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_prefix_waits_and_what_follows_is_left_alone() {
        let v2 =
            |command: u8| [SIGNATURE, &[command, 0x11, 0, 12, 1, 2, 3, 4, 5, 6, 7, 8, 0, 9, 1, 187]].concat();
        let cases = [
            (b"PROXY TCP4 1.2.3.4 5.6.7.8 9 443\r\n".to_vec(), Some(("1.2.3.4:9", "5.6.7.8:443"))),
            (b"PROXY TCP6 ::1 2001:db8::2 9 443\r\n".to_vec(), Some(("[::1]:9", "[2001:db8::2]:443"))),
            (b"PROXY UNKNOWN\r\n".to_vec(), None),
            (b"PROXY UNKNOWN a b c d e \xff\r\n".to_vec(), None),
            (v2(0x21), Some(("1.2.3.4:9", "5.6.7.8:443"))),
            (v2(0x20), None),
            ([SIGNATURE, &[0x20, 0x11, 0, 0]].concat(), None),
            ([SIGNATURE, &[0x20, 0xff, 0, 2, 7, 7]].concat(), None),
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
            b"PROXY TCP4 1.2.3.4 5.6.7.8 09 443\r\n",
            b"PROXY TCP4 ::1 ::2 9 443\r\n",
            &[SIGNATURE, &[0x21, 0x11, 0, 0]].concat(),
            &[SIGNATURE, &[0x21, 0x41, 0, 0]].concat(),
            &[SIGNATURE, &[0x22, 0, 0, 0]].concat(),
            &endless,
        ] {
            assert_eq!(ProxyHeader::parse(bytes), Err(InvalidProxyHeader));
        }
    }
}
