//! Finds the objects in a file, PEM and DER alike.

use super::item::{Item, shell_path};
use super::kind::Kind;
use super::{der, pem};
use crate::base::diagnostic::{Diagnostic, Origin};
use crate::pki::x509::tag::SEQUENCE;

/// Every object in `bytes`, and at least one. `wanted` only words the error for a file with none.
pub(super) fn read(bytes: &[u8], origin: &Origin, wanted: Kind) -> Result<Vec<Item>, Diagnostic> {
    let items = outermost(bytes, origin, wanted)?;
    #[cfg(feature = "pkcs")]
    let items = super::pkcs::unbundle(items);
    Ok(items)
}

fn outermost(bytes: &[u8], origin: &Origin, wanted: Kind) -> Result<Vec<Item>, Diagnostic> {
    let binary = |kind, der: &[u8]| Item::new(kind, der.to_vec().into(), origin);
    match bytes {
        [0xfe, 0xed, 0xfe, 0xed, ..] | [0xce, 0xce, 0xce, 0xce, ..] => {
            return Ok(vec![binary(Kind::JavaKeyStore, &[])]);
        }
        // Windows, Java and NSS write these with BER's indefinite lengths.
        [SEQUENCE, 0x80, 0x02, 0x01, 0x03, ..] => return Ok(vec![binary(Kind::Pkcs12, bytes)]),
        [SEQUENCE, 0x80, 0x06, ..] => return Ok(vec![binary(Kind::Pkcs7, bytes)]),
        _ => {}
    }
    // In UTF-16, a line of Japanese can start with the same bytes as a certificate.
    let wide = matches!(bytes, [0xfe, 0xff, ..] | [0, ..]);
    let (mut items, mut reader) = (Vec::new(), pem::Reader::new(origin));
    let (mut text_start, mut at) = (0, 0);
    let mut read_text = |text: &[u8], beside_der: bool, items: &mut Vec<Item>| {
        if der::holds_remains(text) || (beside_der && der::is_binary(text)) {
            return Err(cut_short(origin));
        }
        reader.read(text, items)?;
        if der::holds_gap(text) { Err(zeroed(origin)) } else { Ok(()) }
    };
    // `cat` joins DER to DER and to PEM, so an object may start anywhere.
    while let Some(skipped) = bytes[at..].iter().position(|byte| *byte == SEQUENCE) {
        at += skipped;
        if !matches!(bytes[at..], [_, 0x81..=0x84, ..] | [_, _, 0x02 | 0x06 | SEQUENCE, 0..0x20, ..]) {
            at += 1;
        } else if let Some((kind, length)) = der::identify(&bytes[at..]) {
            read_text(&bytes[text_start..at], true, &mut items)?;
            items.push(binary(kind, &bytes[at..at + length]));
            at += length;
            text_start = at;
        } else if !wide
            && (at == text_start || matches!(bytes[at - 1], b'\n' | b'\r' | b'-'))
            && der::starts_like_an_object(&bytes[at..])
        {
            return Err(cut_short(origin));
        } else {
            at += 1;
        }
    }
    if matches!(bytes[text_start..], [SEQUENCE] | [.., b'\n', SEQUENCE]) {
        return Err(cut_short(origin));
    }
    read_text(&bytes[text_start..], text_start > 0, &mut items)?;
    match items.is_empty() {
        true => Err(nothing_found(bytes, origin, wanted)),
        false => Ok(items),
    }
}

fn cut_short(origin: &Origin) -> Diagnostic {
    let message = "a DER object in it is cut short, damaged or of an unknown kind";
    Diagnostic::error("truncated_file", message, "copy the file again, in binary mode").at(origin)
}

fn zeroed(origin: &Origin) -> Diagnostic {
    let message = "part of it is filled with zeros, as after a crash or an unfinished download";
    Diagnostic::error("truncated_file", message, "copy the file again").at(origin)
}

fn nothing_found(bytes: &[u8], origin: &Origin, wanted: Kind) -> Diagnostic {
    let decode = format!("decode it: openssl base64 -d -A -in {} -out decoded", shell_path(origin));
    let (what, remedy) = match bytes.trim_ascii() {
        [] | [0xef, 0xbb, 0xbf] => ("it is empty", "check what should have written it"),
        // The base64 of "-----", as in a Kubernetes Secret, and of the start of a DER object.
        [b'L', b'S', b'0', b't', ..] | [b'M', b'I', ..] => ("it is base64 with no BEGIN line", &*decode),
        _ => ("it holds neither PEM nor DER that is usable", "check that this is the right file"),
    };
    Diagnostic::error("no_content", format!("{what}, and should hold {}", wanted.name()), remedy).at(origin)
}
