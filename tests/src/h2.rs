//! HTTP/2 frames made by hand, for clients that do less than a real one would.

use std::io::{self, Read};

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const RST_STREAM: u8 = 3;
pub const SETTINGS: u8 = 4;
pub const GOAWAY: u8 = 7;
pub const END_STREAM: u8 = 1;

pub fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let flags = if kind == HEADERS { flags | END_HEADERS } else { flags };
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// With its empty SETTINGS.
pub fn preface() -> Vec<u8> {
    [&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..], &frame(SETTINGS, 0, 0, &[])].concat()
}

/// One after which no answer's headers refer to an earlier one's.
pub fn preface_without_table() -> Vec<u8> {
    [preface(), frame(SETTINGS, 0, 0, &[0, 1, 0, 0, 0, 0])].concat()
}

pub fn ping() -> Vec<u8> {
    frame(6, 0, 0, &[0; 8])
}

/// A whole request for `https://HOST/`.
pub fn get(stream: u32, host: &str) -> Vec<u8> {
    get_with(stream, host, &[])
}

pub fn get_with(stream: u32, host: &str, headers: &[(&str, &str)]) -> Vec<u8> {
    let text = |text: &str| [&[text.len() as u8], text.as_bytes()].concat();
    let fields = headers.iter().flat_map(|(name, value)| [vec![0], text(name), text(value)].concat());
    frame(HEADERS, END_STREAM, stream, &[vec![0x82, 0x87, 0x84, 0x01], text(host), fields.collect()].concat())
}

/// The status of the next answer, which must be 200 or 421, on a connection that began with [`preface_without_table`].
pub fn status(stream: &mut impl Read) -> u16 {
    let block = next(stream, HEADERS).unwrap();
    // RFC 7541: the table's new size, then entry 8 itself, or its name with the digits in Huffman's code.
    match block.strip_prefix(&[0x20]).unwrap_or(&block) {
        [0x88, ..] => 200,
        [0x08, 0x82, 0x68, 0x41, ..] => 421,
        other => panic!("another status: {other:02x?}"),
    }
}

/// The payload of the next frame of this kind.
pub fn next(stream: &mut impl Read, kind: u8) -> io::Result<Vec<u8>> {
    loop {
        let mut header = [0; 9];
        stream.read_exact(&mut header)?;
        let mut payload = vec![0; u32::from_be_bytes([0, header[0], header[1], header[2]]) as usize];
        stream.read_exact(&mut payload)?;
        if header[3] == kind {
            return Ok(payload);
        }
    }
}

const END_HEADERS: u8 = 4;
