//! A PEM reader that loses nothing: each marker in a file belongs to a block that is returned, or is an error.
//!
//! The stock reader skips a block after a byte-order mark, an indented one and one with an unknown label.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use zeroize::Zeroizing;

use super::item::Item;
use super::kind::Kind;
use super::text::ascii;
use super::{der, distrust};
use crate::base::diagnostic::{Diagnostic, Origin};

pub(super) struct Reader<'a> {
    origin: &'a Origin,
    line: usize,
}

impl<'a> Reader<'a> {
    pub(super) fn new(origin: &'a Origin) -> Self {
        Self { origin, line: 1 }
    }

    /// Adds the blocks in `bytes`, which must end outside a block.
    pub(super) fn read(&mut self, bytes: &[u8], items: &mut Vec<Item>) -> Result<(), Diagnostic> {
        let cleaned;
        let mut rest = match str::from_utf8(bytes) {
            Ok(text) if text.is_ascii() && !bytes.contains(&0) && !bytes.contains(&b'\r') => text,
            _ => {
                cleaned = ascii(bytes);
                cleaned.as_str()
            }
        };
        while let Some((before, after)) = rest.split_once(BEGIN) {
            self.skip(before)?;
            if last_line(before).trim_start().starts_with(COMMENT_MARKS) {
                return Err(self.fault(
                    "damaged_pem",
                    "a block is commented out, which leaves it unclear whether it counts",
                    "delete the block, or the comment marks",
                ));
            }
            let (label, body, after) = split_block(after).ok_or_else(|| self.truncated())?;
            items.extend(self.decode(label, body)?);
            self.line += body.matches('\n').count();
            rest = after;
        }
        self.skip(rest)?;
        let tail = last_line(rest).trim_start();
        match !tail.is_empty() && BEGIN.starts_with(tail) {
            true => Err(self.truncated()),
            false => Ok(()),
        }
    }

    /// Passes over the text between blocks, which must hold no remains of one.
    fn skip(&mut self, text: &str) -> Result<(), Diagnostic> {
        for (index, line) in text.split('\n').enumerate() {
            self.line += usize::from(index > 0);
            if line.contains(END) || is_damaged_marker(line) {
                return Err(self.fault(
                    "damaged_pem",
                    "a marker is damaged, or a block has lost its BEGIN line",
                    "copy the block again; a marker has five plain hyphens on each side",
                ));
            }
        }
        Ok(())
    }

    fn decode(&self, label: &str, body: &str) -> Result<Option<Item>, Diagnostic> {
        let origin = self.origin.at_line(self.line);
        let item = |kind, der| Ok(Some(Item::new(kind, der, &origin)));
        let by_label = match label {
            // `openssl ecparam -genkey` writes these before the key, which repeats them.
            "EC PARAMETERS" => return Ok(None),
            "DH PARAMETERS" => Some(Kind::DhParameters),
            "OPENSSH PRIVATE KEY" => Some(Kind::OpenSshKey),
            "RSA PUBLIC KEY" => Some(Kind::PublicKey),
            "PKCS7" | "CMS" => return item(Kind::Pkcs7, base64(body).unwrap_or_default()),
            _ if body.contains("Proc-Type:") => return Ok(Some(with_headers(body, &origin))),
            _ => None,
        };
        if let Some(kind) = by_label {
            return item(kind, Zeroizing::default());
        }
        let Some(mut der) = base64(body) else {
            return Err(self.damaged(label, "is not base64"));
        };
        match der::identify(&der) {
            Some((kind, length)) if length == der.len() => item(kind, der),
            Some((Kind::Certificate, length)) if label == "TRUSTED CERTIFICATE" => {
                let distrusted = distrust::distrusted(&der[length..])
                    .ok_or_else(|| self.damaged(label, "has malformed trust settings"))?;
                der.truncate(length);
                Ok(Some(Item { distrusted, ..Item::new(Kind::Certificate, der, &origin) }))
            }
            _ if ["CERTIFICATE", "PRIVATE KEY", "CRL"].iter().any(|end| label.ends_with(end)) => {
                Err(self.damaged(label, "has lost or gained some of its content"))
            }
            _ => item(Kind::Unknown, der),
        }
    }

    fn damaged(&self, label: &str, how: &str) -> Diagnostic {
        self.fault("damaged_pem", &format!("the {label} block {how}"), "copy the block again from its source")
    }

    fn truncated(&self) -> Diagnostic {
        self.fault(
            "truncated_file",
            "a block is cut short: it has no END line to match its BEGIN line",
            "copy the file again; when replacing a file, write a new one and rename it into place",
        )
    }

    fn fault(&self, code: &'static str, message: &str, remedy: &str) -> Diagnostic {
        Diagnostic::error(code, message, remedy).at(&self.origin.at_line(self.line))
    }
}

/// The blocks that can be read from a file whose other parts cannot.
pub(super) fn intact_blocks(bytes: &[u8], origin: &Origin) -> Vec<Item> {
    let mut reader = Reader::new(origin);
    let read = |part: &str| {
        let item = split_block(part).and_then(|(label, body, _)| reader.decode(label, body).ok()?);
        reader.line += part.matches('\n').count();
        item
    };
    ascii(bytes).split(BEGIN).filter_map(read).collect()
}

/// The same without those that are commented out, as their first line alone may be.
pub(super) fn standing_blocks(bytes: &[u8], origin: &Origin) -> Vec<Item> {
    let text = ascii(bytes);
    let lines = text.lines().filter(|line| !line.trim_start().starts_with(COMMENT_MARKS));
    intact_blocks(Zeroizing::new(Vec::from_iter(lines).join("\n")).as_bytes(), origin)
}

/// An encrypted key in OpenSSL's older form. What cannot be read of it is left empty, and found when it is opened.
fn with_headers(body: &str, origin: &Origin) -> Item {
    let rest = body.split_once("DEK-Info:").unwrap_or_default().1.trim_start();
    let (header, data) = rest.split_at(rest.find([' ', '\t', '\n', '\\']).unwrap_or(0));
    let key = Item::new(Kind::EncryptedKey, base64(data).unwrap_or_default(), origin);
    Item { dek_info: Some(header.into()), ..key }
}

/// Whether a line is a marker whose hyphens or capitals have been lost, as in a word processor.
fn is_damaged_marker(line: &str) -> bool {
    let words = line.trim_matches(|c: char| !c.is_ascii_alphanumeric());
    let capitals = words.to_ascii_uppercase();
    let label = capitals.strip_prefix("BEGIN").or(capitals.strip_prefix("END")).unwrap_or_default().trim();
    let known =
        ["CERTIFICATE", "TRUSTED CERTIFICATE", "X509 CRL"].contains(&label) || label.ends_with("PRIVATE KEY");
    known && (capitals == words || line.contains(DASHES))
}

/// The label, the body and what follows the block, from the text after `BEGIN`.
fn split_block(text: &str) -> Option<(&str, &str, &str)> {
    let (label, text) = text.split_once(DASHES)?;
    let (body, text) = text.split_once(DASHES)?;
    let after = text.strip_prefix("END ")?.strip_prefix(label)?.strip_prefix(DASHES)?;
    // The label is quoted in errors, and key material must not be.
    let plain = label.len() <= 40 && label.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic());
    plain.then_some((label, body, after))
}

fn base64(body: &str) -> Option<Zeroizing<Vec<u8>>> {
    let mut digits = Zeroizing::new(Vec::with_capacity(body.len()));
    for (index, part) in body.split('\\').enumerate() {
        // Line ends as JSON and environment files spell them.
        let part = if index == 0 { part } else { part.strip_prefix(['n', 'r'])? };
        part.split_ascii_whitespace().for_each(|line| digits.extend_from_slice(line.as_bytes()));
    }
    let mut der = Zeroizing::new(Vec::new());
    STANDARD_PAD_INDIFFERENT.decode_vec(&*digits, &mut der).ok().map(|()| der)
}

fn last_line(text: &str) -> &str {
    text.rsplit_once('\n').map_or(text, |(_, line)| line)
}

const COMMENT_MARKS: [char; 2] = ['#', ';'];
const BEGIN: &str = "-----BEGIN ";
const END: &str = "-----END ";
const DASHES: &str = "-----";
