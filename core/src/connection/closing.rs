//! The end of a connection: its last bytes, and the wait for its client's close.

use std::io::{self, Read};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::errors::uninterrupted;
use super::lease::{Client, Lease};
use super::linger::Linger;
use super::outbox::Outbox;
use super::scratch::with_scratch;
use super::transport::{End, Output};
use super::{Cutoff, Transport, unless_blocked};
use crate::admission::Permit;
use crate::handshake::{Arrival, Session};

#[derive(Debug)]
pub(crate) struct Closing {
    outbox: Outbox,
    output: Output,
    lease: Lease,
    /// None if it was refused. It is kept so that a client that lapses does not get the rest.
    client: Option<(Arrival, Option<Session>)>,
    linger: Linger,
    /// When it began, or the client last took some of a reply.
    since: Instant,
}

/// What the driver is to do.
#[derive(Debug)]
pub(crate) enum Lingering {
    /// Call again when the transport is ready, or at this time.
    Until(Instant),
    /// Call again once others have had a turn. No event will come.
    Yield,
    /// Close the socket. An error says that the client may not have had everything.
    Over(io::Result<()>),
}

impl Closing {
    pub(super) fn new(
        outbox: Outbox,
        mut output: Output,
        lease: Lease,
        client: Option<(Arrival, Option<Session>)>,
        linger: Linger,
        since: Instant,
    ) -> Self {
        // The FIN goes even just before the close: that would be a reset if input came meanwhile, and drop what is
        // still corked.
        output.end_after_flush();
        Self { outbox, output, lease, client, linger, since }
    }

    /// Sends what is left, ends our direction, and discards input.
    pub(crate) fn advance(&mut self, transport: &mut impl Transport) -> Lingering {
        if let Some(over) = self.check(transport) {
            return Lingering::Over(over);
        }
        let (has_closed, has_more) = match self.flush(transport).and_then(|()| self.discard(transport)) {
            Ok(input) => input,
            Err(error) => return Lingering::Over(if self.is_all_sent() { Ok(()) } else { Err(error) }),
        };
        if self.linger.is_over(self.is_all_sent(), has_closed) {
            return Lingering::Over(Ok(()));
        }
        let now = transport.now();
        if self.is_all_sent() {
            self.lease.offer_slot(self.since, transport);
        } else if self.linger.is_reply() && now >= self.deadline() {
            self.since = transport.delivery().progress.map_or(self.since, |last| last.max(self.since));
        }
        if self.linger == Linger::ReplyToQuiet && now >= self.deadline() && transport.delivery().queued {
            self.note_work();
        }
        let deadline = self.deadline();
        if now >= deadline {
            return Lingering::Over(self.cut_off(Cutoff::Idle, transport));
        }
        if let Some((arrival, session)) = &self.client {
            self.lease.prepare_to_wait((arrival, session.as_ref()), transport);
        }
        match self.lease.cutoff(self.client(), transport) {
            Some(cutoff) => Lingering::Over(self.cut_off(cutoff, transport)),
            None if has_more => Lingering::Yield,
            None => Lingering::Until(
                self.lease.next_review(self.client(), transport).map_or(deadline, |at| at.min(deadline)),
            ),
        }
    }

    /// The sending part of [`Closing::advance`], for a transport on which a read may block.
    pub(crate) fn flush(&mut self, transport: &mut impl Transport) -> io::Result<()> {
        if self.linger == Linger::Nothing {
            return Ok(());
        }
        let mut tracked = self.output.over(transport);
        let result = unless_blocked(self.outbox.flush(&mut tracked));
        if tracked.has_moved && self.linger.is_reply() {
            self.since = transport.now();
        }
        result.map(drop)
    }

    /// Stops waiting. A client that has lapsed, or has not had all of its data, must not see a clean end.
    pub(crate) fn cut_off(&self, cutoff: Cutoff, transport: &impl Transport) -> io::Result<()> {
        if self.is_all_sent() && !matches!(cutoff, Cutoff::Lapsed(_)) {
            return Ok(());
        }
        transport.reset_on_close();
        cutoff.count(self.lease.counters().filter(|_| self.linger.is_reply()));
        Err(cutoff.into())
    }

    /// Gives a client that sent plain HTTP this answer.
    pub(crate) fn answer(&mut self, bytes: Vec<u8>) {
        self.outbox.bytes = bytes;
    }

    /// When it stops waiting, unless the client takes more of a reply.
    pub(crate) fn deadline(&self) -> Instant {
        let idle_timeout =
            || self.client().map(|(arrival, _)| arrival.port().admission().limits().idle_timeout);
        self.since + self.linger.time(self.is_all_sent(), || idle_timeout().unwrap_or_default())
    }

    /// For a driver that lets the embedder answer plain HTTP, under the caps.
    pub(crate) fn into_permit(self) -> Option<Permit> {
        self.lease.permit
    }

    /// Its outcome, if it is not to go on.
    fn check(&self, transport: &impl Transport) -> Option<io::Result<()>> {
        if self.linger == Linger::Nothing {
            return Some(Ok(()));
        }
        if !self.lease.has_lost_slot() {
            return self.lease.cutoff(self.client(), transport).map(|cutoff| self.cut_off(cutoff, transport));
        }
        if self.is_all_sent() && self.linger.is_reply() {
            self.lease.counters().inspect(|counters| _ = counters.closed_lingering.fetch_add(1, Relaxed));
        }
        Some(self.cut_off(Cutoff::Idle, transport))
    }

    /// Says whether the client has closed, and whether it stopped only to let others run.
    fn discard(&mut self, transport: &mut impl Read) -> io::Result<(bool, bool)> {
        with_scratch(|scratch| {
            let mut discarded = 0;
            while discarded < DISCARD_AT_ONCE {
                match unless_blocked(uninterrupted(|| transport.read(scratch)))? {
                    Some(count @ 1..) => {
                        discarded += count;
                        self.note_work();
                    }
                    end => return Ok((end.is_some(), false)),
                }
            }
            Ok((false, true))
        })
    }

    /// The client is still sending, or still receiving.
    fn note_work(&mut self) {
        if self.linger == Linger::ReplyToQuiet {
            self.linger = Linger::Reply;
        }
    }

    fn is_all_sent(&self) -> bool {
        self.output.end == End::Sent && self.outbox.is_empty()
    }

    fn client(&self) -> Option<Client<'_>> {
        self.client.as_ref().map(|(arrival, session)| (arrival, session.as_ref()))
    }
}

/// So that a peer that never stops sending cannot keep the thread.
const DISCARD_AT_ONCE: usize = 256 << 10;
