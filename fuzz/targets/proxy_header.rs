//! The PROXY header parser, against a reading of the specification that shares no code with it.

#![no_main]

use std::net::{IpAddr, SocketAddr};

use handclasp::internals::ProxyHeader;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let verdict = ProxyHeader::parse(bytes);
    assert_eq!(verdict.ok().flatten(), text(bytes).or_else(|| binary(bytes)));
    if verdict == Ok(None) {
        assert!(
            bytes.len() < if bytes.starts_with(b"P") { MAX_LINE } else { 16 + 65_535 },
            "it waits for ever"
        );
    }
    for cut in 0..bytes.len().min(300) {
        let early = ProxyHeader::parse(&bytes[..cut]);
        assert!(early == Ok(None) || early == verdict, "{early:?} at {cut} bytes, and then {verdict:?}");
    }
});

fn text(bytes: &[u8]) -> Option<ProxyHeader> {
    let length = 1 + bytes.iter().take(MAX_LINE).position(|byte| *byte == b'\n')?;
    let line = String::from_utf8_lossy(bytes[..length].strip_suffix(b"\r\n")?);
    let endpoints = match Vec::from_iter(line.split(' '))[..] {
        ["PROXY", "UNKNOWN", ..] => None,
        ["PROXY", family, from, to, from_port, to_port] => {
            Some((endpoint(family, from, from_port)?, endpoint(family, to, to_port)?))
        }
        _ => return None,
    };
    Some(ProxyHeader { length, endpoints })
}

fn endpoint(family: &str, address: &str, port: &str) -> Option<SocketAddr> {
    let address = address.parse::<IpAddr>().ok()?;
    let number = port.parse::<u16>().ok().filter(|number| number.to_string() == port)?;
    (family == if address.is_ipv4() { "TCP4" } else { "TCP6" }).then_some((address, number).into())
}

fn binary(bytes: &[u8]) -> Option<ProxyHeader> {
    let &[command @ (0x20 | 0x21), protocol, high, low, ref rest @ ..] = bytes.strip_prefix(SIGNATURE)?
    else {
        return None;
    };
    let body = rest.get(..u16::from_be_bytes([high, low]).into())?;
    let endpoints = match protocol >> 4 {
        _ if command == 0x20 => None,
        _ if protocol & 0xf > 2 => return None,
        0 => None,
        1 => Some(endpoints::<4>(body)?),
        2 => Some(endpoints::<16>(body)?),
        3 if body.len() >= 216 => None,
        _ => return None,
    };
    Some(ProxyHeader { length: 16 + body.len(), endpoints })
}

fn endpoints<const N: usize>(body: &[u8]) -> Option<(SocketAddr, SocketAddr)>
where
    IpAddr: From<[u8; N]>,
{
    let (from, body) = body.split_first_chunk::<N>()?;
    let (to, body) = body.split_first_chunk::<N>()?;
    let &[a, b, c, d] = body.first_chunk()?;
    Some(((*from, u16::from_be_bytes([a, b])).into(), (*to, u16::from_be_bytes([c, d])).into()))
}

const MAX_LINE: usize = 107;
const SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
