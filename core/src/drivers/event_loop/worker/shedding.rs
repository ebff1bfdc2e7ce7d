//! Who goes when a cap is exceeded or descriptors run out.

use std::time::{Duration, Instant};

use super::Worker;
use crate::admission::gate::STALLED;
use crate::drivers::event_loop::Handler;
use crate::drivers::event_loop::mailbox::{Mailbox, Message};
use crate::drivers::event_loop::queue::Id;
use crate::drivers::event_loop::slot::Cause;
use crate::handshake::FailureKind;

/// What came of looking for a descriptor to free.
pub(super) enum Room {
    Made,
    /// Another worker has been asked.
    Coming,
    None,
}

enum Victim<'a> {
    Here(Id),
    Elsewhere(&'a Mailbox),
}

impl<H: Handler> Worker<H> {
    /// Over a cap, the handshake that has stalled longest goes, whichever worker has it.
    pub(super) fn shed_excess(&mut self) {
        while let Some(kind) = self.worker.gate().excess(&self.worker.limits) {
            match self.victim(kind) {
                Some((_, Victim::Here(id))) => self.run_alone(id, Cause::Shed(kind)),
                Some((_, Victim::Elsewhere(other))) => return other.send(Message::Shed),
                None => return,
            }
        }
    }

    /// Whether other workers are so far behind with their shedding that accepting should wait for them.
    pub(super) fn must_wait_for_room(&self) -> bool {
        let (gate, limits) = (self.worker.gate(), &self.worker.limits);
        gate.overshoot(limits) >= MAX_OVERSHOOT
            && matches!(
                gate.excess(limits).and_then(|kind| self.victim(kind)),
                Some((_, Victim::Elsewhere(_)))
            )
    }

    /// The client that needs the descriptor can wait in the kernel, so only a peer that has really stalled goes.
    pub(super) fn free_descriptor(&mut self) -> Room {
        match self.victim(NO_ROOM).filter(|(since, _)| self.age(*since) >= STALLED) {
            Some((_, Victim::Here(id))) => {
                self.run_alone(id, Cause::Shed(NO_ROOM));
                Room::Made
            }
            Some((_, Victim::Elsewhere(other))) => {
                other.send(Message::FreeDescriptor);
                Room::Coming
            }
            None => Room::None,
        }
    }

    /// Says whether there is room for one more established connection, once a lingering one has made way.
    pub(super) fn find_seat(&mut self) -> bool {
        let is_full = |this: &Self| this.worker.gate().is_full(&this.worker.limits);
        if is_full(self)
            && let Some((_, id)) = self.lingerer()
        {
            self.run_alone(id, Cause::Shed(NO_ROOM));
        }
        !is_full(self)
    }

    /// Who should go for want of `kind`, and since when it has stalled.
    fn victim(&self, kind: FailureKind) -> Option<(Instant, Victim<'_>)> {
        let lingerer = self.lingerer().filter(|_| kind == NO_ROOM);
        let own = self.table.stalest().into_iter().chain(lingerer).min_by_key(|(since, _)| *since);
        let mailboxes = self.worker.control.mailboxes.iter();
        // Asking takes a turn of the other's loop, too slow for a flood that is spread over all workers. So one
        // of our own goes if it has stalled nearly as long.
        let stalest = mailboxes
            .filter_map(|mailbox| Some((mailbox.stalest()?, Victim::Elsewhere(mailbox))))
            .min_by_key(|(since, _)| *since)
            .filter(|(since, _)| own.is_none_or(|(own, _)| self.age(own) < self.age(*since) * 3 / 4));
        stalest.or(own.map(|(since, id)| (since, Victim::Here(id))))
    }

    fn lingerer(&self) -> Option<(Instant, Id)> {
        self.table.longest_lingering().filter(|(since, _)| self.age(*since) >= STALLED)
    }

    fn age(&self, since: Instant) -> Duration {
        self.worker.now.saturating_duration_since(since)
    }
}

const NO_ROOM: FailureKind = FailureKind::TooManyConnections;
/// One turn's accepts, and well within the descriptors that are kept in reserve.
const MAX_OVERSHOOT: usize = 32;
