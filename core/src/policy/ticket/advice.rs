//! What an operator should know about a ticket-key file, since whoever holds it can pose as any client.

use std::time::{Duration, SystemTime};

use super::keys::TicketKeys;
use crate::base::diagnostic::Diagnostic;
use crate::file_cache::Access;

pub(crate) fn on_file(
    keys: &TicketKeys,
    others: Access,
    now: SystemTime,
) -> impl Iterator<Item = Diagnostic> {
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
    let old = (now > keys.created() + LONGEST_USE).then(|| {
        let made = humantime::format_rfc3339_seconds(keys.created());
        let message =
            format!("its `current` key was made on {made}, and any copy taken since can pose as any client");
        Diagnostic::warning(
            "ticket_keys_old",
            message,
            "run `handclasp ticket-keys rotate` on it at least once a month",
        )
    });
    exposed.into_iter().chain(old)
}

/// A key is made one rotation before it seals, so with monthly rotation it gets two months old.
const LONGEST_USE: Duration = Duration::from_secs(90 * 86_400);
