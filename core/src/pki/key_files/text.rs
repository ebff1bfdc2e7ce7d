//! Bytes as text, with `\n` for every line end.

use std::borrow::Cow;

use zeroize::Zeroizing;

use crate::base::diagnostic::{Diagnostic, Origin};

/// The text of a password or JSON.
pub(crate) fn text(bytes: &[u8], origin: &Origin) -> Result<Zeroizing<String>, Diagnostic> {
    let (text, is_damaged) = lossy_text(bytes, origin)?;
    match text.find(char::REPLACEMENT_CHARACTER).filter(|_| is_damaged) {
        Some(at) => Err(undecodable().at(&origin.at_line(line_at(&text, at)))),
        None => Ok(text),
    }
}

/// For a format with comments, where a byte of another encoding does no harm. It says whether any became U+FFFD.
pub(crate) fn lossy_text(bytes: &[u8], origin: &Origin) -> Result<(Zeroizing<String>, bool), Diagnostic> {
    let (decoded, is_damaged) = decode(bytes);
    let decoded = Zeroizing::new(decoded.into_owned());
    // It never grows, so no copy of a secret is left behind.
    let mut text = Zeroizing::new(String::with_capacity(decoded.len()));
    // DOS tools end a file with Ctrl-Z, and C programs sometimes with a NUL.
    let whole = decoded.trim_end_matches(['\0', '\u{1a}']);
    for (index, line) in whole.split("\r\n").flat_map(|part| part.split(['\r', '\n'])).enumerate() {
        // `cat` leaves a byte-order mark where each file began.
        text.extend([if index == 0 { "" } else { "\n" }, line.trim_start_matches('\u{feff}')]);
    }
    match text.find('\0') {
        Some(at) => Err(not_text("it holds a NUL byte: it is UTF-32, or not text")
            .at(&origin.at_line(line_at(&text, at)))),
        None => Ok((text, is_damaged)),
    }
}

pub(crate) fn undecodable() -> Diagnostic {
    not_text("it has bytes that are not UTF-8: it is in another encoding, or damaged")
}

fn not_text(message: &str) -> Diagnostic {
    Diagnostic::error("not_text", message, "check that this is the right file, and save it as UTF-8")
}

fn line_at(text: &str, at: usize) -> usize {
    text[..at].matches('\n').count() + 1
}

/// UTF-8 or UTF-16. Says whether some bytes were neither.
#[cfg(any(feature = "pkcs", feature = "yaml"))]
fn decode(bytes: &[u8]) -> (Cow<'_, str>, bool) {
    // The configuration file's format has UTF-16 with no mark, which starts with ASCII (YAML 1.2, section 5.2).
    let unmarked = match bytes {
        [0, ..] => encoding_rs::UTF_16BE,
        [_, 0, ..] => encoding_rs::UTF_16LE,
        _ => encoding_rs::UTF_8,
    };
    let (text, _, is_damaged) = unmarked.decode(bytes);
    (text, is_damaged)
}

/// UTF-8. A build that reads no configuration file and no archive's password is spared four crates.
#[cfg(not(any(feature = "pkcs", feature = "yaml")))]
fn decode(bytes: &[u8]) -> (Cow<'_, str>, bool) {
    let text = String::from_utf8_lossy(bytes);
    let is_damaged = matches!(text, Cow::Owned(_));
    (text, is_damaged)
}

/// The ASCII in `bytes`, with `\n` for line ends.
///
/// PEM and ticket keys are ASCII, so this reads UTF-16 and drops byte-order marks even where `cat` has mixed encodings.
pub(crate) fn ascii(bytes: &[u8]) -> Zeroizing<String> {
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
