//! Moves bytes both ways between a client and an upstream, and passes on how each direction ended.
//!
//! It opens nothing and reads no clock. A driver gives it two endpoints and the time, and does what it says.

mod backlog;
mod direction;
mod endpoint;
mod relayed;
#[cfg(test)]
mod tests;

use std::io;
use std::time::{Duration, Instant};

use self::direction::{Direction, End};
pub(crate) use self::endpoint::Endpoint;
pub use self::relayed::{Peer, Relayed};

#[derive(Debug, Default)]
pub(crate) struct Relay {
    upload: Direction,
    download: Direction,
    /// Present once a clean end is out of reach.
    abort: Option<Abort>,
    pub(crate) relayed: Relayed,
}

/// What the driver is to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Next {
    /// Call again when an endpoint is ready, or at this time.
    Wait(Option<Instant>),
    /// Call again once others have had a turn.
    Yield,
    /// End the client so. Reset the upstream, unless its `close_write` has succeeded.
    End(Ending),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Close,
    /// Deliver everything, but leave out the close_notify.
    Truncate,
    Reset,
}

/// When each peer was last given bytes, or else when the abort began.
#[derive(Clone, Copy, Debug)]
struct Abort {
    client: Instant,
    upstream: Instant,
}

/// How far the upload has got, in an abort.
enum Upload {
    Over,
    UnderWay,
    /// The client has gone, and the upstream takes nothing of what it left.
    Stalled,
}

impl Relay {
    /// `buffer` is only borrowed. What an endpoint has no room for is copied out of it.
    pub(crate) fn advance(
        &mut self,
        client: &mut impl Endpoint,
        upstream: &mut impl Endpoint,
        buffer: &mut [u8],
        now: Instant,
    ) -> Next {
        // Reading would show it too, but not after the client's end or while the upstream takes nothing.
        if !self.download.has_lost_its_sink() && client.has_failed() {
            if self.download.holds_bytes() {
                self.relayed.lose(Peer::Upstream);
            }
            self.download.lose_sink();
            self.relayed.cannot_write(Peer::Client, io::ErrorKind::ConnectionReset.into());
        }
        let before = (self.relayed.uploaded(), self.relayed.downloaded());
        let is_busy = (0..ROUNDS_PER_TURN).all(|_| {
            self.upload.step(Peer::Client, client, upstream, buffer, &mut self.relayed)
                | self.download.step(Peer::Upstream, upstream, client, buffer, &mut self.relayed)
        });
        if let Direction::Discarding { dropped } = &mut self.download
            && self.relayed.uploaded() > before.0
        {
            *dropped = 0;
        }
        if let Some(abort) = &mut self.abort {
            abort.upstream = if self.relayed.uploaded() > before.0 { now } else { abort.upstream };
            abort.client = if self.relayed.downloaded() > before.1 { now } else { abort.client };
        }
        match self.conclude(client, upstream, now) {
            Next::Wait(_) if is_busy => Next::Yield,
            next => next,
        }
    }

    /// Whether some of the bytes that were taken `from` a peer will never arrive, if it ends now.
    pub(crate) fn loses(&self, from: Peer) -> bool {
        let direction = if from == Peer::Client { &self.upload } else { &self.download };
        self.relayed.has_lost(from) || direction.holds_bytes()
    }

    /// Whether a read of the client is under way, which its reset would end.
    #[cfg(feature = "tokio")]
    pub(crate) fn hears_the_client(&self) -> bool {
        self.upload.is_reading()
    }

    fn conclude(&mut self, client: &mut impl Endpoint, upstream: &mut impl Endpoint, now: Instant) -> Next {
        use Direction::{Closed, Discarding};
        let upload_is_over = matches!(self.upload, Closed(End::Clean | End::Lost) | Discarding { .. });
        match self.download {
            // Many servers end so after a whole reply, which a reset would take from a slow reader.
            Closed(End::Truncated) => Next::End(Ending::Truncate),
            // The client must not think that its upload has arrived.
            Closed(End::Clean) if self.relayed.has_lost(Peer::Client) => self.abort(client, upstream, now),
            Closed(End::Clean) if upload_is_over => Next::End(Ending::Close),
            Closed(End::Lost) if upload_is_over => Next::End(Ending::Reset),
            Discarding { dropped } if dropped > MOST_DROPPED => Next::End(Ending::Reset),
            Closed(End::Cut | End::Lost) | Discarding { .. } => self.abort(client, upstream, now),
            _ if self.upload.is_cut() => self.abort(client, upstream, now),
            _ => Next::Wait(None),
        }
    }

    /// Resets once neither peer has anything more to get, since a reset throws away what is on its way.
    fn abort(&mut self, client: &mut impl Endpoint, upstream: &mut impl Endpoint, now: Instant) -> Next {
        let given = *self.abort.get_or_insert(Abort { client: now, upstream: now });
        // A client that still uploads to a broken upstream must not put this off.
        let upload_matters = !matches!(self.download, Direction::Closed(End::Cut));
        let earliest = if upload_matters { given.client.max(given.upstream) } else { given.client } + GRACE;
        if now < earliest {
            return Next::Wait(Some(earliest));
        }
        let upload =
            if upload_matters { self.upload_stage(upstream, given.upstream, now) } else { Upload::Over };
        let is_over = match upload {
            Upload::Over => true,
            Upload::UnderWay => false,
            // Without TLS of our own, we cannot see whether a close_notify came before the reset.
            Upload::Stalled if !client.can_truncate() => false,
            Upload::Stalled if self.upload.read_ahead() => return Next::Yield,
            Upload::Stalled => self.upload.end() == Some(End::Cut),
        };
        if is_over && self.client_is_served(client, now) {
            return Next::End(if self.closes_cleanly() { Ending::Close } else { Ending::Reset });
        }
        // No event says that a peer has acknowledged everything.
        Next::Wait(Some(now + GRACE))
    }

    fn closes_cleanly(&self) -> bool {
        matches!(self.download, Direction::Closed(End::Clean)) && !self.relayed.has_lost(Peer::Client)
    }

    fn client_is_served(&self, client: &mut impl Endpoint, now: Instant) -> bool {
        match self.download {
            // Closing cleanly delivers the rest by itself.
            _ if self.closes_cleanly() => true,
            Direction::Discarding { .. } | Direction::Closed(End::Lost) => true,
            Direction::Open(ref backlog) if !backlog.is_empty() => false,
            Direction::Open(_) | Direction::Closed(_) => {
                let is_unflushed =
                    client.flush().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
                let delivery = client.delivery();
                !is_unflushed && !delivery.pending && delivery.progress.is_none_or(|last| now >= last + GRACE)
            }
            Direction::Ahead(..) | Direction::Draining(_) => false,
        }
    }

    fn upload_stage(&self, upstream: &mut impl Endpoint, given: Instant, now: Instant) -> Upload {
        if self.upload.has_lost_its_sink() {
            return Upload::Over;
        }
        let delivery = upstream.delivery();
        let last = delivery.progress.map_or(given, |last| last.max(given));
        match matches!(self.upload, Direction::Closed(_)) && !delivery.pending {
            true if now >= last + GRACE => Upload::Over,
            // A client that is still there may wait for as long as it likes.
            false if self.download.has_lost_its_sink() && now >= last + STALL => Upload::Stalled,
            _ => Upload::UnderWay,
        }
    }
}

/// With a buffer of four records, about a quarter of a millisecond in each direction.
const ROUNDS_PER_TURN: usize = 4;
/// Time for a peer to read what has arrived, which some systems throw away at a reset, and for a reply to begin.
const GRACE: Duration = Duration::from_millis(500);
/// How long an upstream may take nothing of an upload that its client broke off.
const STALL: Duration = Duration::from_secs(2);
/// How much of a reply is read for no one, in the hope that the upstream will then take its client's last bytes.
const MOST_DROPPED: usize = 16 << 20;
