//! The log of bytes that a relay took from one peer and could not give to the other.

use std::time::{Duration, Instant};

use tracing::{Level, event};

use crate::base::sync::Mutex;
use crate::handshake::Arrival;
use crate::relay::{Peer, Relay};

/// Call once, as a relay ends. `drops_upload` says whether the upstream is reset with bytes still on their way to it.
pub(crate) fn log_losses(relay: &Relay, arrival: &Arrival, drops_upload: bool) {
    macro_rules! log {
        ($level:expr, $message:literal) => {{
            static LIMIT: Mutex<RateLimit> = Mutex::new(RateLimit { since: None, lines: 0, skipped: 0 });
            let granted = LIMIT.lock().take(Instant::now());
            if let Some(skipped) = granted {
                event!(
                    $level,
                    skipped = (skipped > 0).then_some(skipped),
                    port = arrival.port().name(),
                    peer = arrival.peer().map(display),
                    listener = arrival.listener().name(),
                    uploaded = relay.relayed.uploaded(),
                    downloaded = relay.relayed.downloaded(),
                    $message
                );
            }
        }};
    }
    if drops_upload || relay.loses(Peer::Client) {
        log!(Level::WARN, "part of an upload was lost: the connection ended before the backend took it");
    }
    // Clients cancel downloads all the time.
    if relay.loses(Peer::Upstream) {
        log!(Level::INFO, "part of a reply was lost: the connection ended before the client took it");
    }
}

/// Peers can provoke these lines at will.
struct RateLimit {
    since: Option<Instant>,
    lines: u32,
    skipped: u64,
}

impl RateLimit {
    /// If a line may be written, how many were skipped since the last.
    fn take(&mut self, now: Instant) -> Option<u64> {
        if self.since.is_none_or(|since| now >= since + Duration::from_secs(1)) {
            (self.since, self.lines) = (Some(now), 0);
        }
        if self.lines == LINES_PER_SECOND {
            self.skipped += 1;
            return None;
        }
        self.lines += 1;
        Some(std::mem::take(&mut self.skipped))
    }
}

const LINES_PER_SECOND: u32 = 10;
