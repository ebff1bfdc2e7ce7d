//! The keys that seal tickets. Whoever holds them can pose as any client, so each load looks their file over.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::files::FileCache;
use crate::base::diagnostic::{Diagnostic, Diagnostics};
use crate::config::{Content, Source};
use crate::policy::ticket::TicketKeys;

/// None if the file cannot be read, or anyone can write it.
pub(super) fn from_file(
    source: &Source,
    files: &mut FileCache,
    now: SystemTime,
    found: &mut Diagnostics,
) -> Option<Arc<TicketKeys>> {
    let keys = files.ticket_keys(source, found)?;
    let others = access_of_others(source);
    found.extend(advice(&keys, others, now).map(|each| each.at(&source.origin())));
    (others != Access::Write).then_some(keys)
}

fn advice(keys: &TicketKeys, others: Access, now: SystemTime) -> impl Iterator<Item = Diagnostic> {
    let remedy = "remove it, make a new one with `handclasp ticket-keys create FILE`, and keep its mode at 0600, or 0440 for a group";
    let exposed = match others {
        Access::None => None,
        // Container platforms mount secrets so, where no other user exists.
        Access::Read => {
            let message = "every user of this machine can read it, and so pose as any client";
            Some(Diagnostic::warning("ticket_keys_exposed", message, remedy))
        }
        Access::Write => {
            let message =
                "every user of this machine can write it, and so pose as any client; its keys are not used";
            Some(Diagnostic::error("ticket_keys_exposed", message, remedy))
        }
    };
    let is_ahead = keys.created() > now + MOST_AHEAD;
    let old = (is_ahead || now > keys.created() + LONGEST_USE).then(|| {
        let made = humantime::format_rfc3339_seconds(keys.created());
        let message = match is_ahead {
            true => format!(
                "its `current` key is dated {made}, so a clock is or was wrong, and its age is unknown"
            ),
            false => format!(
                "its `current` key was made on {made}, and any copy taken since can pose as any client"
            ),
        };
        Diagnostic::warning(
            "ticket_keys_old",
            message,
            "run `handclasp ticket-keys rotate` on it at least once a month",
        )
    });
    exposed.into_iter().chain(old)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    None,
    Read,
    Write,
}

/// What a file's mode allows those who are neither its owner nor in its group. Where there are no modes, nothing.
fn access_of_others(source: &Source) -> Access {
    let Content::File(path) = &source.0 else { return Access::None };
    let metadata = std::fs::metadata(path);
    #[cfg(unix)]
    let mode = metadata.map_or(0, |file| std::os::unix::fs::MetadataExt::mode(&file));
    #[cfg(not(unix))]
    let mode = metadata.map_or(0, |_| 0);
    match mode & 0o006 {
        0 => Access::None,
        0o004 => Access::Read,
        _ => Access::Write,
    }
}

/// A key is made one rotation before it seals, so with monthly rotation it gets two months old.
const LONGEST_USE: Duration = Duration::from_secs(90 * 86_400);
/// More than the clocks of two machines differ by, even if one takes local time for UTC.
const MOST_AHEAD: Duration = Duration::from_secs(86_400);
