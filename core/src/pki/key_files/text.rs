//! Text in any encoding that an editor or a shell's `>` produces.

use zeroize::Zeroizing;

use crate::base::diagnostic::{Diagnostic, Origin};

/// Decodes UTF-8, UTF-16 or UTF-32, with or without byte-order marks, and ends every line with `\n`.
///
/// A byte that is not UTF-8 reads as Latin-1, so that an accent in a comment does no harm.
pub(crate) fn text(bytes: &[u8], origin: &Origin) -> Result<Zeroizing<String>, Diagnostic> {
    decode(bytes, origin, false)
}

/// The same, but a mark inside a line stays: without it, two different keys would read as one.
#[cfg(feature = "yaml")]
pub(crate) fn document_text(bytes: &[u8], origin: &Origin) -> Result<Zeroizing<String>, Diagnostic> {
    decode(bytes, origin, true)
}

/// The ASCII in `bytes`, with `\n` for line ends.
///
/// PEM is ASCII, so this reads UTF-16 and drops byte-order marks even where `cat` has mixed encodings.
pub(super) fn ascii(bytes: &[u8]) -> Zeroizing<String> {
    let mut text = Zeroizing::new(String::with_capacity(bytes.len()));
    let mut last = 0;
    for &byte in bytes.iter().filter(|byte| (1..0x80).contains(*byte)) {
        match byte {
            b'\n' if last == b'\r' => {}
            b'\r' => text.push('\n'),
            _ => text.push(char::from(byte)),
        }
        last = byte;
    }
    text
}

fn decode(bytes: &[u8], origin: &Origin, inner_marks: bool) -> Result<Zeroizing<String>, Diagnostic> {
    // Twice the input is the most that any of these needs, so no copy of a secret is left by growing.
    let mut out = Zeroizing::new(String::with_capacity(bytes.len() * 2));
    let mut after_return = false;
    let mut push = |c: char| {
        match c {
            '\u{feff}' if !inner_marks || out.is_empty() || out.ends_with('\n') => return,
            '\n' if after_return => {}
            '\r' => out.push('\n'),
            _ => out.push(c),
        }
        after_return = c == '\r';
    };
    // The table of YAML 1.2, section 5.2: text starts with a mark or with an ASCII character.
    let whole = match bytes {
        [0, 0, 0xfe, 0xff, ..] | [0, 0, 0, _, ..] => utf32(bytes, u32::from_be_bytes, &mut push),
        [0xff, 0xfe, 0, 0, ..] | [_, 0, 0, 0, ..] => utf32(bytes, u32::from_le_bytes, &mut push),
        [0xfe, 0xff, ..] | [0, _, ..] => utf16(bytes, u16::from_be_bytes, &mut push),
        [0xff, 0xfe, ..] | [_, 0, ..] => utf16(bytes, u16::from_le_bytes, &mut push),
        _ => {
            for chunk in bytes.utf8_chunks() {
                chunk
                    .valid()
                    .chars()
                    .chain(chunk.invalid().iter().map(|b| char::from(*b)))
                    .for_each(&mut push);
            }
            true
        }
    };
    // DOS tools end a file with Ctrl-Z, and C programs sometimes with a NUL.
    let length = out.trim_end_matches(['\0', '\u{1a}']).len();
    out.truncate(length);
    let (at, message) = match out.find('\0') {
        Some(at) => (at, "it holds a NUL byte, so it is not text"),
        None if whole => return Ok(out),
        None => (length, "its UTF-16 or UTF-32 is damaged or cut short"),
    };
    let line = out[..at].matches('\n').count() + 1;
    Err(Diagnostic::error("not_text", message, "check that this is the right file, and save it as UTF-8")
        .at(&origin.at_line(line)))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16, push: &mut impl FnMut(char)) -> bool {
    let (units, rest) = bytes.as_chunks();
    char::decode_utf16(units.iter().copied().map(unit)).all(|c| c.map(&mut *push).is_ok()) && rest.is_empty()
}

fn utf32(bytes: &[u8], unit: fn([u8; 4]) -> u32, push: &mut impl FnMut(char)) -> bool {
    let (units, rest) = bytes.as_chunks();
    units.iter().all(|c| char::from_u32(unit(*c)).map(&mut *push).is_some()) && rest.is_empty()
}
