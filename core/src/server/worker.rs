//! One worker's loop: poll, serve what is open, accept, then spend a budget of time on key work.

use std::collections::BTreeSet;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use mio::{Events, Poll, Registry, Token};
use slab::Slab;

use super::Handler;
use super::acceptor::Acceptor;
use super::conn::{slot_and_source, token};
use super::control::Control;
use super::listeners::Bound;
use super::mailbox::{Mailbox, Message};
use super::queue::{Id, KeyWork};
use super::slot::{Cause, Phase, Slot};
use super::socket::Socket;
use crate::config::Limits;
use crate::gate::{ACCEPT_PAUSE, STALLED, WARNING_INTERVAL};
use crate::handshake::FailureKind;
use crate::stream::Outbox;
use crate::time::Moment;

pub(super) struct Worker<H: Handler> {
    poll: Poll,
    handler: H,
    around: Surroundings,
    entries: Slab<Entry<H::State>>,
    next_serial: u64,
    acceptors: Vec<Acceptor>,
    /// Set while accepting is paused after an error.
    retry_accept: Option<Instant>,
    last_accept_warning: Option<Instant>,
    timers: BTreeSet<(Instant, usize)>,
    /// Unfinished handshakes, longest stalled first.
    stalled: BTreeSet<(Instant, usize)>,
    /// Hellos queued in this turn, whose sockets need watching if their key work is left for a later one.
    unwatched: Vec<Id>,
}

/// What a connection's run may see and use of its worker.
pub(super) struct Surroundings {
    pub(super) control: Arc<Control>,
    pub(super) mailbox: Arc<Mailbox>,
    pub(super) registry: Registry,
    pub(super) limits: Arc<Limits>,
    pub(super) now: Instant,
    pub(super) draining: bool,
    pub(super) key_work: KeyWork,
    /// Connections to run in the next turn, without waiting for an event.
    pub(super) again: Vec<Id>,
}

struct Entry<S> {
    /// Absent only while it runs.
    slot: Option<Slot<S>>,
    /// Its keys in `timers` and `stalled`.
    timer: Option<Instant>,
    stalled: Option<Instant>,
    /// Whether it already waits to be run for an event.
    scheduled: bool,
}

impl<H: Handler> Worker<H> {
    pub(super) fn start(poll: Poll, control: Arc<Control>, number: usize, handler: H) -> io::Result<()> {
        let around = Surroundings {
            mailbox: control.mailboxes[number].clone(),
            registry: poll.registry().try_clone()?,
            limits: control.limits.load_full(),
            control,
            now: Instant::now(),
            draining: false,
            key_work: KeyWork::default(),
            again: Vec::new(),
        };
        let mut worker = Self {
            poll,
            handler,
            around,
            entries: Slab::new(),
            next_serial: 0,
            acceptors: Vec::new(),
            retry_accept: None,
            last_accept_warning: None,
            timers: BTreeSet::new(),
            stalled: BTreeSet::new(),
            unwatched: Vec::new(),
        };
        let result = worker.serve();
        worker.ids().into_iter().for_each(|id| worker.run(id, Cause::Stop));
        result
    }

    fn serve(&mut self) -> io::Result<()> {
        let (mut events, mut due) = (Events::with_capacity(1024), Vec::new());
        while !self.is_done() {
            let timeout = self.timeout();
            match self.poll.poll(&mut events, timeout) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                result => result?,
            }
            let began = Instant::now();
            self.around.now = began;
            // All events are noted before any connection runs, so that none can meet a slot that was reused.
            let has_mail = self.note(&events);
            if has_mail {
                self.read_mail()?;
            }
            std::mem::swap(&mut due, &mut self.around.again);
            due.drain(..).for_each(|id| self.run(id, Cause::Event));
            self.fire_timers()?;
            self.accept()?;
            self.do_key_work(began);
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        let drained = |stop| self.around.draining && (self.entries.is_empty() || self.around.now >= stop);
        self.around.control.is_stopped()
            || self.around.control.schedule().is_some_and(|schedule| drained(schedule.stop))
    }

    fn timeout(&self) -> Option<Duration> {
        let accepting = self.acceptors.iter().any(|acceptor| acceptor.ready);
        if accepting || !self.around.again.is_empty() || !self.around.key_work.is_empty() {
            return Some(Duration::ZERO);
        }
        let schedule = self.around.control.schedule();
        let shutdown = schedule
            .map(|schedule| if self.around.draining { schedule.stop } else { schedule.stop_accepting });
        let next = [self.timers.first().map(|(at, _)| *at), self.retry_accept, shutdown]
            .into_iter()
            .flatten()
            .min()?;
        Some(next.saturating_duration_since(self.around.now))
    }

    /// Says whether there is mail.
    fn note(&mut self, events: &Events) -> bool {
        let mut has_mail = false;
        for event in events {
            if event.token() == Mailbox::TOKEN {
                has_mail = true;
            } else if let Some(acceptor) = self.acceptors.get_mut(FIRST_ACCEPTOR - event.token().0) {
                acceptor.ready = true;
            } else {
                let (index, source) = slot_and_source(event.token());
                let Some(slot) = self.entries.get_mut(index).and_then(|entry| entry.slot.as_mut()) else {
                    continue;
                };
                match (source, &mut slot.phase) {
                    (None, _) => slot.socket.note(event),
                    (Some(key), Phase::Open(open, _)) => open.sources[key].note(event),
                    (Some(_), _) => continue,
                }
                self.schedule(index);
            }
        }
        has_mail
    }

    /// Has a connection run for an event: soon, or under the budget if that means key work.
    fn schedule(&mut self, index: usize) {
        let Some(Entry { slot: Some(slot), scheduled: scheduled @ false, .. }) = self.entries.get_mut(index)
        else {
            return;
        };
        *scheduled = true;
        match &slot.phase {
            Phase::Handshake(handshake, _) if handshake.is_negotiating() => {
                self.around.key_work.flights.push_back(slot.id)
            }
            _ => self.around.again.push(slot.id),
        }
    }

    fn read_mail(&mut self) -> io::Result<()> {
        for message in self.around.mailbox.take() {
            match message {
                Message::Changed => self.follow_control()?,
                Message::Shed => self.shed_excess(),
                Message::Wake(id) if self.slot(id).is_some() => self.schedule(id.slot),
                Message::Wake(_) => {}
                Message::Resume(id, decision, certificate) => {
                    self.run(id, Cause::Resume(decision, certificate))
                }
            }
        }
        Ok(())
    }

    fn follow_control(&mut self) -> io::Result<()> {
        self.around.limits = self.around.control.limits.load_full();
        let current = self.around.control.listeners.current();
        let unchanged = self
            .acceptors
            .iter()
            .map(|acceptor| Arc::as_ptr(&acceptor.bound))
            .eq(current.iter().map(Arc::as_ptr));
        if !unchanged && !self.around.draining {
            self.pause_accepting()?;
            let acceptor = |(index, bound): (usize, &Arc<Bound>)| {
                Acceptor::new(bound.clone(), Token(FIRST_ACCEPTOR - index))
            };
            self.acceptors = current.iter().enumerate().map(acceptor).collect();
            self.resume_accepting();
        }
        self.ids().into_iter().for_each(|id| self.run(id, Cause::Review));
        Ok(())
    }

    fn fire_timers(&mut self) -> io::Result<()> {
        let now = self.around.now;
        // Gathered first, so that a timer set in the past waits for the next turn.
        for (at, index) in Vec::from_iter(self.timers.range(..=(now, usize::MAX)).copied()) {
            self.timers.remove(&(at, index));
            let entry = &mut self.entries[index];
            entry.timer = None;
            entry.slot.as_ref().map(|slot| slot.id).into_iter().for_each(|id| self.run(id, Cause::Review));
        }
        if self.retry_accept.take_if(|at| *at <= now).is_some() {
            self.resume_accepting();
        }
        if !self.around.draining
            && self.around.control.schedule().is_some_and(|schedule| now >= schedule.stop_accepting)
        {
            self.begin_draining()?;
        }
        Ok(())
    }

    fn begin_draining(&mut self) -> io::Result<()> {
        // What the kernel has already accepted would be reset when the socket closes.
        for index in 0..self.acceptors.len() {
            self.accept_from(index, LAST_ACCEPTS)?;
        }
        self.pause_accepting()?;
        self.acceptors.clear();
        self.around.control.listeners.release();
        self.around.draining = true;
        self.ids().into_iter().for_each(|id| self.schedule(id.slot));
        Ok(())
    }

    fn accept(&mut self) -> io::Result<()> {
        for index in 0..self.acceptors.len() {
            let allowance = self.acceptors[index].allowance();
            self.accept_from(index, allowance)?;
        }
        Ok(())
    }

    fn accept_from(&mut self, index: usize, allowance: usize) -> io::Result<()> {
        for _ in 0..allowance {
            match self.acceptors[index].accept() {
                Ok(Some((socket, peer))) => self.admit(index, Socket::new(socket), peer),
                Ok(None) => break,
                Err(error) => self.survive_accept_error(&error)?,
            }
        }
        if self.around.control.mailboxes.len() > 1
            && self.acceptors[index].go_to_the_back(&self.around.registry).is_err()
        {
            self.retry_accept = Some(self.around.now + ACCEPT_PAUSE);
        }
        Ok(())
    }

    fn admit(&mut self, acceptor: usize, socket: Socket, peer: Option<std::net::SocketAddr>) {
        self.around.mailbox.accepted.fetch_add(1, Relaxed);
        let (port, now) = (self.acceptors[acceptor].bound.port(), Moment::now());
        self.around.now = now.instant();
        let (handshake, mut permit) = (port.handshake(peer, now), self.around.control.engine.gate().enter());
        let client = peer.filter(|_| !handshake.awaits_proxy_header());
        let within_cap = client.is_none_or(|client| permit.claim_source(client.ip(), &self.around.limits));

        let id = Id { slot: self.entries.vacant_key(), serial: self.next_serial };
        self.next_serial += 1;
        let slot = Slot {
            id,
            socket,
            permit,
            phase: Phase::Handshake(handshake, Outbox::default()),
            since: now.instant(),
        };
        self.entries.insert(Entry { slot: Some(slot), timer: None, stalled: None, scheduled: false });
        if !within_cap {
            return self.run(id, Cause::Shed(FailureKind::TooManyFromSource));
        }
        if self.around.control.engine.gate().excess(&self.around.limits).is_some() {
            // Filed first, so that with no one else to shed it is the one to go, before it can be passed through.
            self.run(id, Cause::Review);
        }
        // The hello is usually there already, so read without waiting to be told.
        self.run(id, Cause::Event);
    }

    /// Out of descriptors, a stalled handshake makes room; with none, accepting pauses rather than spins.
    fn survive_accept_error(&mut self, error: &io::Error) -> io::Result<()> {
        use io::ErrorKind::{ConnectionAborted, ConnectionReset, Interrupted, InvalidInput};
        let now = self.around.now;
        match error.kind() {
            ConnectionAborted | ConnectionReset | Interrupted => return Ok(()),
            // A reload has shut the socket down, and its mail is on the way.
            InvalidInput => {}
            _ => {
                self.around.control.counters.accept_errors.fetch_add(1, Relaxed);
                if self.last_accept_warning.is_none_or(|at| now >= at + WARNING_INTERVAL) {
                    self.last_accept_warning = Some(now);
                    tracing::warn!(%error, "cannot accept; raise the descriptor limit or lower limits.max_connections");
                }
                if self.stalled.first().is_some_and(|(since, _)| now >= *since + STALLED) {
                    self.shed_stalest(FailureKind::TooManyConnections);
                    return Ok(());
                }
            }
        }
        self.retry_accept = Some(now + ACCEPT_PAUSE);
        self.pause_accepting()
    }

    fn pause_accepting(&mut self) -> io::Result<()> {
        self.acceptors.iter_mut().try_for_each(|acceptor| acceptor.pause(&self.around.registry))
    }

    fn resume_accepting(&mut self) {
        if self.acceptors.iter_mut().try_for_each(|acceptor| acceptor.resume(&self.around.registry)).is_err()
        {
            self.retry_accept = Some(self.around.now + ACCEPT_PAUSE);
        }
    }

    /// The budget is at least as long as the rest of the turn took, so that bulk traffic cannot starve handshakes.
    fn do_key_work(&mut self, turn_began: Instant) {
        let began = Instant::now();
        let end = began + self.around.limits.handshake_budget.max(began - turn_began);
        self.around.now = began;
        while let Some(id) = self.around.key_work.next(self.around.now) {
            self.run(id, Cause::KeyWork);
            self.around.now = Instant::now();
            if self.around.now >= end && !self.around.key_work.is_empty() {
                self.around.control.counters.budget_spent.fetch_add(1, Relaxed);
                break;
            }
        }
        for id in self.unwatched.drain(..) {
            let slot = self
                .entries
                .get_mut(id.slot)
                .and_then(|entry| entry.slot.as_mut())
                .filter(|slot| slot.id == id);
            // If this fails, it is tried again after the key work, and the deadline stands.
            let _ = slot.map(|slot| slot.socket.watch(&self.around.registry, token(id.slot, None)));
        }
        let is_live = |id: &Id| {
            self.entries
                .get(id.slot)
                .is_some_and(|entry| entry.slot.as_ref().is_some_and(|slot| slot.id == *id))
        };
        self.around.key_work.prune(self.entries.len(), is_live);
    }

    fn run(&mut self, id: Id, cause: Cause) {
        self.run_alone(id, cause);
        self.shed_excess();
    }

    /// Runs a connection if it is still there, and files it under its new deadline.
    fn run_alone(&mut self, id: Id, cause: Cause) {
        let Some(entry) = self.entries.get_mut(id.slot) else { return };
        let Some(slot) = entry.slot.take_if(|slot| slot.id == id) else { return };
        entry.scheduled &= !matches!(cause, Cause::Event | Cause::KeyWork);
        let outcome = catch_unwind(AssertUnwindSafe(|| slot.run(cause, &mut self.handler, &mut self.around)));
        entry.slot = outcome.unwrap_or_else(|_| {
            self.around.control.counters.panics.fetch_add(1, Relaxed);
            None
        });

        let slot = entry.slot.as_ref();
        // A deadline that moves later is left to fire early, so that busy connections do not touch the timers.
        let timer = slot
            .map(|slot| slot.deadline(&self.around))
            .map(|at| entry.timer.map_or(at, |armed| armed.min(at)));
        refile(&mut self.timers, &mut entry.timer, timer, id.slot);
        if refile(&mut self.stalled, &mut entry.stalled, slot.and_then(Slot::stalled_since), id.slot) {
            self.around.mailbox.set_stalest(self.stalled.first().map(|(since, _)| *since), *EPOCH);
        }
        match slot {
            None => drop(self.entries.remove(id.slot)),
            Some(Slot { phase: Phase::Queued(_), .. }) => self.unwatched.push(id),
            Some(slot) if slot.socket.starved() => self.schedule(id.slot),
            Some(_) => {}
        }
    }

    /// Over a cap, the handshake that has stalled longest goes, whichever worker has it.
    fn shed_excess(&mut self) {
        while let Some(kind) = self.around.control.engine.gate().excess(&self.around.limits) {
            let stalest = self.around.control.mailboxes.iter().min_by_key(|mailbox| mailbox.stalest());
            match stalest.filter(|mailbox| mailbox.stalest() < self.around.mailbox.stalest()) {
                Some(other) => return other.send(Message::Shed),
                None if self.stalled.is_empty() => return,
                None => self.shed_stalest(kind),
            }
        }
    }

    fn shed_stalest(&mut self, kind: FailureKind) {
        let stalest = self.stalled.first().and_then(|(_, index)| self.entries[*index].slot.as_ref());
        stalest.map(|slot| slot.id).into_iter().for_each(|id| self.run_alone(id, Cause::Shed(kind)));
    }

    fn slot(&self, id: Id) -> Option<&Slot<H::State>> {
        self.entries.get(id.slot)?.slot.as_ref().filter(|slot| slot.id == id)
    }

    fn ids(&self) -> Vec<Id> {
        self.entries.iter().filter_map(|(_, entry)| Some(entry.slot.as_ref()?.id)).collect()
    }
}

/// Moves a slot to a new place in `order`, or out of it, and says whether anything changed.
fn refile(
    order: &mut BTreeSet<(Instant, usize)>,
    filed: &mut Option<Instant>,
    next: Option<Instant>,
    index: usize,
) -> bool {
    let before = std::mem::replace(filed, next);
    if before != next {
        before.map(|at| order.remove(&(at, index)));
        order.extend(next.map(|at| (at, index)));
    }
    before != next
}

/// The origin from which workers compare how long their handshakes have stalled.
static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
/// Acceptors' tokens count down from here, and connections' up from 0.
const FIRST_ACCEPTOR: usize = usize::MAX - 1;
/// A full queue, at the usual `somaxconn`.
const LAST_ACCEPTS: usize = 4096;
