//! How long to wait for a client's close. Closing on unread input sends a reset, which can overtake our last bytes.

use std::time::{Duration, Instant};

use crate::config::Limits;
use crate::handshake::{Failure, FailureKind};

/// What our last bytes are, which says how long they are worth waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Linger {
    Alert,
    /// The end of a reply, to a client that may still be sending.
    Reply,
    /// The same, to a client that has nothing more to send.
    FinalReply,
}

impl Linger {
    /// None if the peer has gone, or was shed for the very room that it would take.
    pub(crate) fn after(failure: &Failure) -> Option<Self> {
        use FailureKind::*;
        match failure.kind() {
            EmptyProbe | PeerClosed | PeerAlert | Timeout | Transport | ShuttingDown => None,
            TooManyConnections | TooManyFromSource | TooManyHandshakes | TooManyBytes => None,
            _ => Some(Self::Alert),
        }
    }

    /// Whether there is nothing left to wait for.
    pub(crate) fn is_over(self, all_sent: bool, client_closed: bool) -> bool {
        all_sent && (client_closed || self == Self::FinalReply)
    }

    /// Whether the wait starts again each time that the client takes some of our bytes.
    pub(crate) fn restarts(self) -> bool {
        self != Self::Alert
    }

    /// When to stop a wait that began at `since`.
    pub(crate) fn deadline(self, since: Instant, all_sent: bool, limits: &Limits) -> Instant {
        since
            + match self {
                Self::Alert => FOR_AN_ALERT,
                _ if !all_sent => limits.idle_timeout,
                Self::Reply => FOR_A_REPLY,
                Self::FinalReply => Duration::ZERO,
            }
    }
}

/// Several round trips on a slow path.
const FOR_AN_ALERT: Duration = Duration::from_secs(2);
/// Long enough for a slow reader to empty the kernel's send buffer.
const FOR_A_REPLY: Duration = Duration::from_secs(30);
