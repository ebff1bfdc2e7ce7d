//! What to do when `accept` fails.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::{Admission, Counters};
use crate::base::sys;

/// The recent failures of one accepting thread or task.
#[derive(Debug, Default)]
pub(crate) struct AcceptErrors {
    lost_in_a_row: u32,
    last_warning: Option<Instant>,
}

/// When to accept again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Retry {
    Now,
    /// Once the connection that was shed for its descriptor has had the chance to close.
    NextTurn,
    At(Instant),
}

impl AcceptErrors {
    pub(crate) fn succeeded(&mut self) {
        self.lost_in_a_row = 0;
    }

    pub(crate) fn failed(
        &mut self,
        error: &io::Error,
        address: SocketAddr,
        admission: &Admission,
        counters: &Counters,
        now: Instant,
    ) -> Retry {
        // One client's trouble, unless it keeps coming: a firewall or a socket of the wrong type gives these too.
        if sys::is_lost_connection(error) && self.lost_in_a_row < MAX_LOST_IN_A_ROW {
            self.lost_in_a_row += 1;
            return Retry::Now;
        }
        self.lost_in_a_row = 0;
        counters.accept_errors.fetch_add(1, Relaxed);
        let exhausted = sys::is_exhaustion(error);
        if self.last_warning.is_none_or(|at| now >= at + WARNING_INTERVAL) {
            self.last_warning = Some(now);
            let remedy = if exhausted {
                "raise the descriptor limit or lower limits.max_connections"
            } else {
                "trying again"
            };
            tracing::warn!(%error, %address, "cannot accept; {remedy}");
        }
        if exhausted && admission.free_descriptor(now) { Retry::NextTurn } else { Retry::At(now + REST) }
    }
}

/// The most connections that one listener accepts before others get a turn.
pub(crate) const ACCEPT_BURST: usize = 32;
pub(super) const MAX_LOST_IN_A_ROW: u32 = 256;
pub(super) const REST: Duration = Duration::from_millis(50);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);
