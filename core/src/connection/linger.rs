//! How long to wait for a client's close. Closing on unread input sends a reset, which can overtake our last bytes.

use std::time::Duration;

use crate::handshake::{Failure, FailureKind};

/// What our last bytes are, which says how long they are worth waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Linger {
    /// The peer has gone, or was shed for the very room that it would take.
    Nothing,
    Alert,
    /// The end of a reply, to a client that may still be sending.
    Reply,
    /// The same, to a client that has nothing more to send.
    FinalReply,
    /// The same, to a client that may be done, and slow to notice a close. Any sign of work makes it a `Reply`.
    ReplyToQuiet,
}

impl Linger {
    pub(super) fn after(failure: &Failure) -> Self {
        use FailureKind::*;
        match failure.kind() {
            EmptyProbe | PeerClosed | PeerAlert | Timeout | Transport | ShuttingDown => Self::Nothing,
            TooManyConnections | TooManyFromSource | TooManyHandshakes | TooManyBytes => Self::Nothing,
            _ => Self::Alert,
        }
    }

    /// Whether there is nothing left to wait for.
    pub(super) fn is_over(self, all_sent: bool, client_closed: bool) -> bool {
        all_sent && (client_closed || self == Self::FinalReply)
    }

    /// For a reply, the wait starts again each time that the client takes some, and the stats count a cut-off.
    pub(super) fn is_reply(self) -> bool {
        matches!(self, Self::Reply | Self::FinalReply | Self::ReplyToQuiet)
    }

    pub(super) fn time(self, all_sent: bool, idle_timeout: impl FnOnce() -> Duration) -> Duration {
        match self {
            _ if self.is_reply() && !all_sent => idle_timeout(),
            Self::Alert | Self::ReplyToQuiet => FOR_AN_ALERT,
            Self::Reply => FOR_A_REPLY,
            Self::Nothing | Self::FinalReply => Duration::ZERO,
        }
    }
}

/// Several round trips on a slow path.
const FOR_AN_ALERT: Duration = Duration::from_secs(2);
/// Long enough for a slow reader to empty the kernel's send buffer.
const FOR_A_REPLY: Duration = Duration::from_secs(30);

#[test]
fn an_alert_gets_two_seconds_and_a_reply_the_time_to_be_read() {
    let seconds =
        |linger: Linger| [false, true].map(|sent| linger.time(sent, || Duration::from_secs(300)).as_secs());
    assert_eq!(
        [Linger::Alert, Linger::Reply, Linger::FinalReply, Linger::ReplyToQuiet].map(seconds),
        [[2, 2], [300, 30], [300, 0], [300, 2]]
    );
}
