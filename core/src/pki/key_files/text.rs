//! Bytes as text, with `\n` for every line end.

use std::borrow::Cow;

use zeroize::Zeroizing;

use crate::base::diagnostic::{Diagnostic, Origin};

/// The text of a configuration, a password, ticket keys or JSON.
pub(crate) fn text(bytes: &[u8], origin: &Origin) -> Result<Zeroizing<String>, Diagnostic> {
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
    let (at, message) = match (text.find(char::REPLACEMENT_CHARACTER), text.find('\0')) {
        (Some(at), _) if is_damaged => {
            (at, "it has bytes that are not UTF-8: it is in another encoding, or damaged")
        }
        (_, Some(at)) => {
            (at, "it holds a NUL byte: it is UTF-32, UTF-16 with no byte-order mark, or not text")
        }
        _ => return Ok(text),
    };
    let line = text[..at].matches('\n').count() + 1;
    Err(Diagnostic::error("not_text", message, "check that this is the right file, and save it as UTF-8")
        .at(&origin.at_line(line)))
}

/// UTF-8, or UTF-16 behind its byte-order mark. Says whether some bytes were neither.
#[cfg(any(feature = "pkcs", feature = "yaml"))]
fn decode(bytes: &[u8]) -> (Cow<'_, str>, bool) {
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(bytes);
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
