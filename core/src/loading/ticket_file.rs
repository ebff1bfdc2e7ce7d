//! The ticket-key file, which replicas share.

use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{fmt, io};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use zeroize::Zeroizing;

use crate::base::diagnostic::{Diagnostic, Origin};
use crate::base::time::unix_seconds;
use crate::pki::key_files;
use crate::policy::ticket::{Secret, TicketKeys, random_secret};

/// The content of a ticket-key file. Whoever holds it can pose as any client.
///
/// ```text
/// handclasp-ticket-keys v1
/// next     2026-01-02T00:00:00Z BASE64-OF-32-BYTES
/// current  2026-01-01T00:00:00Z BASE64-OF-32-BYTES
/// previous 2025-12-31T00:00:00Z BASE64-OF-32-BYTES
/// ```
///
/// Only the `current` key seals; all of them open. A key is `next` for one rotation before it seals, so
/// replicas whose files are one rotation apart still resume each other's sessions.
pub struct TicketKeyFile {
    next: Option<Entry>,
    current: Entry,
    previous: Vec<Entry>,
}

impl TicketKeyFile {
    /// Makes a `current` and a `next` key.
    pub fn generate(now: SystemTime) -> Self {
        Self { next: Some(Entry::random(now)), current: Entry::random(now), previous: Vec::new() }
    }

    /// Reads a file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Diagnostic> {
        Self::parse(&key_files::read_file(path.as_ref(), key_files::SMALL_LIMIT)?, &Origin::new(path))
    }

    /// Reads a file's bytes. `origin` names it in the error, which never quotes a key.
    pub fn parse(bytes: &[u8], origin: &Origin) -> Result<Self, Diagnostic> {
        let fault = |message: &str| {
            Diagnostic::error(
                "invalid_ticket_keys",
                message,
                "remove it, and make a new one with `handclasp ticket-keys create FILE`",
            )
        };
        let text = key_files::ascii(bytes);
        let lines = text
            .trim_end_matches('\u{1a}')
            .lines()
            .zip(1..)
            .map(|(line, number)| (Vec::from_iter(line.split_whitespace()), number));
        let mut lines = lines.filter(|(words, _)| words.first().is_some_and(|first| !first.starts_with('#')));
        match lines.next().map(|(words, _)| words).as_deref() {
            Some([MAGIC, VERSION]) => {}
            Some([MAGIC, _]) => {
                let message = "this ticket-key file is in a format newer than v1";
                return Err(Diagnostic::error("invalid_ticket_keys", message, "upgrade Handclasp").at(origin));
            }
            _ => return Err(fault("this is not a ticket-key file: its first line is wrong").at(origin)),
        }
        let (mut next, mut current, mut previous) = (None, None, Vec::new());
        for (words, number) in lines {
            let at_line = |message| fault(message).at(&origin.at_line(number));
            let entry = Entry::parse(&words[1..])
                .ok_or_else(|| at_line("expected a role, a time and 32 bytes in base64"))?;
            match words[0] {
                "next" if next.is_none() => next = Some(entry),
                "current" if current.is_none() => current = Some(entry),
                "previous" if previous.len() < MAX_PREVIOUS => previous.push(entry),
                _ => {
                    return Err(at_line(
                        "the roles are `next` and `current` once each, and `previous` up to 14 times",
                    ));
                }
            }
        }
        Ok(Self {
            next,
            current: current.ok_or_else(|| fault("there is no `current` key").at(origin))?,
            previous,
        })
    }

    /// Moves each key one role on, makes a new `next`, and keeps two `previous` keys.
    pub fn rotate(&mut self, now: SystemTime) {
        // With no `next` key, no other replica could open what a new `current` one sealed.
        if let Some(next) = self.next.replace(Entry::random(now)) {
            self.previous.insert(0, std::mem::replace(&mut self.current, next));
            self.previous.truncate(2);
        }
    }

    /// Writes the file's text, keys and all.
    pub fn write_to(&self, mut file: impl io::Write) -> io::Result<()> {
        writeln!(file, "{MAGIC} {VERSION}")?;
        let next = self.next.iter().map(|entry| ("next", entry));
        let previous = self.previous.iter().map(|entry| ("previous", entry));
        for (role, entry) in next.chain([("current", &self.current)]).chain(previous) {
            let secret = Zeroizing::new(STANDARD.encode(&entry.secret[..]));
            writeln!(file, "{role:8} {} {}", humantime::format_rfc3339_seconds(entry.created), *secret)?;
        }
        Ok(())
    }

    pub(crate) fn keys(&self) -> TicketKeys {
        TicketKeys::fixed(self.sealing_first())
    }

    fn sealing_first(&self) -> impl Iterator<Item = (&Secret, SystemTime)> {
        [&self.current]
            .into_iter()
            .chain(&self.next)
            .chain(&self.previous)
            .map(|entry| (&entry.secret, entry.created))
    }
}

impl fmt::Debug for TicketKeyFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TicketKeyFile").field("keys", &self.sealing_first().count()).finish_non_exhaustive()
    }
}

struct Entry {
    created: SystemTime,
    secret: Secret,
}

impl Entry {
    fn random(now: SystemTime) -> Self {
        Self { created: UNIX_EPOCH + Duration::from_secs(unix_seconds(now)), secret: random_secret() }
    }

    fn parse(words: &[&str]) -> Option<Self> {
        let [created, secret] = words else { return None };
        let secret = Zeroizing::new(STANDARD.decode(secret).ok()?);
        Some(Self {
            created: humantime::parse_rfc3339(created).ok()?,
            secret: Secret::new(secret[..].try_into().ok()?),
        })
    }
}

const MAGIC: &str = "handclasp-ticket-keys";
const VERSION: &str = "v1";
const MAX_PREVIOUS: usize = 14;

#[cfg(test)]
mod tests {
    use super::*;

    fn text(file: &TicketKeyFile) -> String {
        let mut bytes = Vec::new();
        file.write_to(&mut bytes).unwrap();
        String::from_utf8(bytes).unwrap()
    }

    #[test]
    fn it_reads_back_what_it_wrote_however_it_was_saved() {
        let mut file = TicketKeyFile::generate(SystemTime::now());
        (0..4).for_each(|_| file.rotate(SystemTime::now()));
        let written = text(&file);
        assert_eq!(written.lines().count(), 5);
        let resaved = format!("\u{feff}# shared\r\n\r\n{}", written.replace('\n', "  \r\n"));
        assert_eq!(text(&TicketKeyFile::parse(resaved.as_bytes(), &Origin::default()).unwrap()), written);
    }

    #[test]
    fn faults_name_the_line_and_neither_they_nor_debug_show_a_key() {
        let file = TicketKeyFile::generate(SystemTime::now());
        let written = text(&file);
        let secret = &written[written.len() - 45..written.len() - 9];
        let error =
            TicketKeyFile::parse(&written.as_bytes()[..written.len() - 9], &Origin::new("k")).unwrap_err();
        assert_eq!(error.origin().line(), Some(3));
        assert!(!format!("{error:?} {file:?}").contains(secret));
        let newer =
            TicketKeyFile::parse(written.replace(" v1", " v2").as_bytes(), &Origin::new("k")).unwrap_err();
        assert_eq!(newer.remedy(), "upgrade Handclasp");
    }
}
