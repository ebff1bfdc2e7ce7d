//! When a listener accepts again: after a failure, and while the closing of shed connections lags.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::caps::Room;
use super::{Admission, Service};
use crate::base::sys;

/// The recent failures of one accepting thread or task.
#[derive(Debug, Default)]
pub(crate) struct Backoff {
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

impl Backoff {
    /// Call once the newcomer has been counted. It gives when to go on, if not at once.
    pub(crate) fn succeeded(&mut self, admission: &Admission, now: Instant) -> Option<Instant> {
        self.lost_in_a_row = 0;
        // It slows down rather than stops, or one stuck thread would lock clients out of every other.
        admission.is_behind().then(|| now + WAIT_FOR_ROOM)
    }

    pub(crate) fn failed(
        &mut self,
        error: &io::Error,
        address: SocketAddr,
        service: &Service,
        now: Instant,
    ) -> Retry {
        // One client's trouble, unless it keeps coming: a firewall or a socket of the wrong type gives these too.
        if sys::is_lost_connection(error) && self.lost_in_a_row < MAX_LOST_IN_A_ROW {
            self.lost_in_a_row += 1;
            return Retry::Now;
        }
        self.lost_in_a_row = 0;
        service.counters.accept_errors.fetch_add(1, Relaxed);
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
        match if exhausted { service.admission.free_descriptor(now) } else { Room::None } {
            Room::Made => Retry::NextTurn,
            Room::Coming => Retry::At(now + WAIT_FOR_ROOM),
            Room::None => Retry::At(now + REST),
        }
    }
}

/// The most connections that one listener accepts before others get a turn.
pub(crate) const ACCEPT_BURST: usize = 32;
pub(super) const MAX_LOST_IN_A_ROW: u32 = 256;
pub(super) const REST: Duration = Duration::from_millis(50);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// A turn or two of another worker.
pub(super) const WAIT_FOR_ROOM: Duration = Duration::from_millis(2);
