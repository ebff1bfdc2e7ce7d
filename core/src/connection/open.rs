//! A connection that was admitted or passed through, as a byte stream that the engine can cut off.

use std::io::{self, IoSlice};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::idle::{Activity, Silence, Wait};
use super::lease::Lease;
use super::linger::Linger;
use super::link::Link;
use super::transport::{End, Output, Tracked};
use super::{Closing, Cutoff, Idling, Transport};
use crate::admission::Permit;
use crate::handshake::{Arrival, Passthrough, Session};

/// Each operation first asks whether it may go on. Once it is cut off, they all fail, and its socket is to be reset.
#[derive(Debug)]
pub(crate) struct Open {
    link: Link,
    output: Output,
    lease: Lease,
    /// None if it cannot idle.
    activity: Option<Activity>,
    /// Whether this silence has had its [`SECOND_LOOK`].
    was_spared: bool,
    cutoff: Option<Cutoff>,
}

impl Open {
    /// `permit` is in the middle of the step that admitted the client.
    pub(super) fn new(link: Link, mut permit: Permit, idling: Idling, now: Instant) -> Self {
        permit.establish();
        let activity = Activity::new(idling, link.client().1, now);
        Self {
            link,
            output: Output::default(),
            lease: Lease::new(permit),
            activity,
            was_spared: false,
            cutoff: None,
        }
    }

    /// One that was [taken apart](Open::into_passthrough), and so has no slot and cannot idle.
    pub(crate) fn from_passthrough(passthrough: Passthrough) -> Self {
        let (output, lease, activity, was_spared, cutoff) = Default::default();
        Self { link: passthrough.into(), output, lease, activity, was_spared, cutoff }
    }

    /// Gives requests' heads a deadline. Call it before the first read.
    pub(crate) fn expect_http(&mut self, now: Instant) {
        if let (_, Some(session)) = self.link.client() {
            self.activity = Activity::of_http(self.activity.take(), session, now);
        }
    }

    pub(crate) fn read(&mut self, transport: &mut impl Transport, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.operate(transport, |link, _, transport| link.read(transport, buffer))?;
        if self.activity.as_mut().is_some_and(|activity| activity.receive(&buffer[..count])) {
            self.note_activity(transport.now());
        }
        Ok(count)
    }

    /// For TLS only. It gives `put` up to `room` bytes in all, which spares a caller initialising its buffer.
    pub(crate) fn read_with(
        &mut self,
        transport: &mut impl Transport,
        room: usize,
        mut put: impl FnMut(&[u8]),
    ) -> io::Result<usize> {
        let mut is_active = false;
        let result = self.operate(transport, |link, mut activity, transport| {
            let Link::Tls(channel) = link else { unreachable!("it has a session") };
            channel.read(transport, room, |data| {
                is_active |= activity.as_mut().is_some_and(|activity| activity.receive(data));
                put(data);
            })
        });
        if is_active {
            self.note_activity(transport.now());
        }
        result
    }

    /// With TLS, what it takes may wait here for a flush.
    pub(crate) fn write(
        &mut self,
        transport: &mut impl Transport,
        slices: &[IoSlice<'_>],
    ) -> io::Result<usize> {
        let has_ended = self.output.end != End::NotYet;
        let count = self.operate(transport, |link, _, transport| match link {
            Link::Raw(..) if has_ended => Err(io::ErrorKind::BrokenPipe.into()),
            _ => link.write(transport, slices),
        })?;
        if self.activity.as_mut().is_some_and(|activity| activity.send(slices, count)) {
            self.note_activity(transport.now());
        }
        Ok(count)
    }

    pub(crate) fn flush(&mut self, transport: &mut impl Transport) -> io::Result<()> {
        self.operate(transport, |link, _, transport| link.flush(transport))
    }

    /// Sends what is waiting, unless there is a request to read first: then it can leave with the reply.
    pub(crate) fn flush_unless_readable(&mut self, transport: &mut impl Transport) {
        if self
            .link
            .tls()
            .is_some_and(|channel| !channel.has_unread() && (channel.has_unsent() || self.is_blocked()))
        {
            // A failure to send shows on the next write, and what the peer sent can still be read.
            let _ = self.flush(transport);
        }
    }

    /// Has the next flush end our direction cleanly. Reading goes on.
    pub(crate) fn close_write(&mut self, transport: &impl Transport) -> io::Result<()> {
        self.check(transport)?;
        if let Link::Tls(channel) = &mut self.link {
            channel.close_write()?;
        }
        self.output.end_after_flush();
        Ok(())
    }

    /// Fails if it is to be cut off. Idling is not judged here: what is about to pass may end it.
    pub(crate) fn check(&mut self, transport: &impl Transport) -> Result<(), Cutoff> {
        let cutoff = self.cutoff.clone();
        let cutoff = cutoff.or_else(|| self.lease.has_lost_slot().then_some(Cutoff::Idle));
        let cutoff = cutoff.or_else(|| self.lease.cutoff(Some(self.link.client()), transport));
        cutoff.map_or(Ok(()), |cutoff| Err(self.cut_off(cutoff, transport)))
    }

    /// Call before waiting. It judges idling too, and gives when to call again, unless that is never.
    ///
    /// `upstream` gives when a relay's other side last took data. It is asked only as idling comes near.
    pub(crate) fn review(
        &mut self,
        transport: &impl Transport,
        upstream: impl FnOnce() -> Option<Instant>,
    ) -> Result<Option<Instant>, Cutoff> {
        self.lease.prepare_to_wait(self.link.client(), transport);
        self.check(transport)?;
        let idle_at = self.judge_idling(transport, upstream)?;
        Ok(self.lease.next_review(Some(self.link.client()), transport).into_iter().chain(idle_at).min())
    }

    /// What is queued is dropped, here and in the kernel. Gives the first reason that it had.
    pub(crate) fn cut_off(&mut self, cutoff: Cutoff, transport: &impl Transport) -> Cutoff {
        transport.reset_on_close();
        if self.cutoff.is_none() {
            cutoff.count(self.lease.counters());
        }
        self.cutoff.get_or_insert(cutoff).clone()
    }

    pub(crate) fn note_activity(&mut self, time: Instant) {
        if let Some(activity) = &mut self.activity {
            activity.note(time);
            self.was_spared = false;
            self.lease.keep_slot();
        }
    }

    /// Goes on to deliver what is left. Without [`Open::close_write`] first, the client sees TLS cut short.
    pub(crate) fn close(self, may_send_more: bool, now: Instant) -> Closing {
        let has_closed = self.link.tls().is_some_and(|channel| channel.connection().peer_has_closed());
        self.into_closing(if may_send_more && !has_closed { Linger::Reply } else { Linger::FinalReply }, now)
    }

    /// [`Open::close`], for one that its owner has dropped. None if the socket can close at once.
    pub(crate) fn abandon(self, now: Instant) -> Option<Closing> {
        let has_closed = self.link.tls().is_some_and(|channel| channel.connection().peer_has_closed());
        let is_finished = has_closed && self.output.end == End::Sent;
        // Its owner has already waited for this client for as long as it meant to.
        let is_given_up = self.is_blocked() && self.output.end == End::NotYet;
        (self.cutoff.is_none() && !is_finished && !is_given_up)
            .then(|| self.into_closing(Linger::ReplyToQuiet, now))
    }

    /// Ends it so that the client cannot take it for a clean end: with the alert if TLS failed, else with a reset.
    pub(crate) fn abort(mut self, transport: &mut impl Transport) -> Option<Closing> {
        if self.link.tls().is_some_and(|channel| channel.connection().is_broken()) && self.cutoff.is_none() {
            return Some(self.into_closing(Linger::Alert, transport.now()));
        }
        // A FIN would look like a clean end.
        self.output.end = End::NotYet;
        let _ = self.flush(transport);
        transport.reset_on_close();
        None
    }

    /// From now on it counts against no cap, and has no timeout.
    pub(crate) fn release(&mut self) {
        (self.lease, self.activity) = Default::default();
    }

    /// For one that was passed through: its arrival and its unread bytes.
    pub(crate) fn into_passthrough(self) -> Passthrough {
        let Link::Raw(arrival, unread) = self.link else { unreachable!("it has no session") };
        Passthrough::new(arrival, unread.into_vec())
    }

    pub(crate) fn arrival(&self) -> &Arrival {
        self.link.client().0
    }

    /// None if it was passed through.
    pub(crate) fn session(&self) -> Option<&Session> {
        self.link.client().1
    }

    pub(crate) fn has_unsent(&self) -> bool {
        self.link.tls().is_some_and(|channel| channel.has_unsent())
    }

    /// Whether the last write or flush had to wait.
    pub(crate) fn is_blocked(&self) -> bool {
        self.output.is_blocked
    }

    /// Whether nothing that it has seen has passed for `idle_timeout`.
    pub(crate) fn seems_idle(&self, now: Instant) -> bool {
        let timeout = || self.arrival().port().admission().limits().idle_timeout;
        self.activity.as_ref().is_some_and(|activity| now >= activity.since() + timeout())
    }

    fn operate<T: Transport, R>(
        &mut self,
        transport: &mut T,
        operation: impl FnOnce(&mut Link, Option<&mut Activity>, &mut Tracked<'_, T>) -> io::Result<R>,
    ) -> io::Result<R> {
        self.check(transport)?;
        let (was_blocked, mut tracked) = (self.is_blocked(), self.output.over(transport));
        let result = operation(&mut self.link, self.activity.as_mut(), &mut tracked);
        // A client that takes a backlog is at work, whatever that holds.
        if tracked.has_moved
            && self.activity.as_ref().is_some_and(|activity| was_blocked || !activity.has_chatter())
        {
            self.note_activity(transport.now());
        }
        result
    }

    /// Gives when to judge again, if it can idle.
    fn judge_idling(
        &mut self,
        transport: &impl Transport,
        upstream: impl FnOnce() -> Option<Instant>,
    ) -> Result<Option<Instant>, Cutoff> {
        let (Some(activity), (arrival, _)) = (&mut self.activity, self.link.client()) else {
            return Ok(None);
        };
        let wait = match self.output.is_blocked {
            true => Wait::ToSend,
            false if arrival.busy().load(Relaxed) > 0 => Wait::DuringRequest,
            false => Wait::ToReceive,
        };
        let (now, timeout) = (transport.now(), arrival.port().admission().limits().idle_timeout);
        // A PING that leaves at once shows no slow reader.
        let needs_queue = activity.has_chatter();
        let progress = || {
            let delivery = transport.delivery();
            delivery.progress.filter(|_| delivery.queued || !needs_queue).max(upstream())
        };
        match activity.judge(wait, timeout, now, progress) {
            // We were not running when its time ran out, and the driver may have yet to hear of what came before that.
            Silence::Until(end) if now >= end + LATE && !self.was_spared => {
                let next = now + SECOND_LOOK.min(timeout);
                activity.note(activity.since() + (next - end));
                self.was_spared = true;
                Ok(Some(next))
            }
            Silence::Until(end) if now >= end => Err(self.cut_off(Cutoff::Idle, transport)),
            Silence::Until(end) => {
                self.lease.keep_slot();
                Ok(Some(end))
            }
            Silence::MakesWay => {
                self.lease.offer_slot(activity.since(), transport);
                // The other half of a split stream may answer without waking this one.
                Ok(Some(now + timeout))
            }
        }
    }

    fn into_closing(mut self, linger: Linger, now: Instant) -> Closing {
        let (arrival, session) = self.link.client();
        let client = Some((arrival.clone(), session.cloned()));
        self.lease.keep_slot();
        Closing::new(self.link.into_outbox(), self.output, self.lease, client, linger, now)
    }
}

/// More than a timer is late by in a process that runs.
const LATE: Duration = Duration::from_millis(20);
/// Time for a driver to get round all its sockets.
const SECOND_LOOK: Duration = Duration::from_secs(1);
