//! One worker's loop: poll, serve what is open, accept, then spend a budget of time on key work.

mod intake;
mod table;

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use mio::{Events, Poll};

use self::intake::Intake;
use self::table::Table;
use super::Handler;
use super::id::{Id, slot_and_source};
use super::listeners::Bound;
use super::mailbox::{ConnectionWaker, Mailbox, Message};
use super::slot::{Cause, Phase, Slot};
use super::socket::{Share, Socket};
use super::worker_state::WorkerState;
use crate::admission::{Budget, LAST_ACCEPTS, Stage, Sweep, Work, is_worth_batching};
use crate::base::time::Moment;
use crate::connection::{Batch, Idling, Pending, Turn};

pub(super) struct Worker<H: Handler> {
    poll: Poll,
    handler: H,
    state: WorkerState,
    table: Table<H::State>,
    intake: Intake,
    /// Hellos queued in this turn, whose sockets need watching if their key work is left for a later one.
    unwatched: Vec<Id>,
    budget: Budget,
    /// Empty between turns.
    batch: Batch<Id>,
    sweep: Sweep,
    /// During a drain: when to accept next from the inherited sockets, and those.
    late: Option<(Instant, Vec<Arc<Bound>>)>,
}

impl<H: Handler> Worker<H> {
    pub(super) fn start(poll: Poll, state: WorkerState, handler: H) -> io::Result<()> {
        let (table, intake, unwatched, budget, batch, sweep, late) = Default::default();
        let mut worker = Self { poll, handler, state, table, intake, unwatched, budget, batch, sweep, late };
        let result = worker.serve();
        worker.intake.follow(&[], &worker.state);
        worker.table.ids().into_iter().for_each(|id| worker.run(id, Cause::Stop));
        result
    }

    fn serve(&mut self) -> io::Result<()> {
        let (mut events, mut due) = (Events::with_capacity(1024), Vec::new());
        while !self.is_done() {
            let timeout = self.timeout();
            self.wait(&mut events, timeout)?;
            let began = Instant::now();
            self.state.now = began;
            // All events are noted before any connection runs, so that none can meet a slot that was reused.
            let has_mail = self.note(&events);
            if has_mail {
                self.read_mail();
            }
            std::mem::swap(&mut due, &mut self.state.again);
            due.drain(..).for_each(|id| self.run(id, Cause::Scheduled(Turn::NotYet)));
            self.review();
            self.follow_drain();
            let mut active = std::mem::take(&mut self.intake.active);
            active.retain(|&index| {
                let allowance = self.intake.acceptors[index].allowance();
                self.accept(index, allowance);
                allowance > 0
            });
            self.intake.active = active;
            self.do_key_work(began);
        }
        Ok(())
    }

    /// A signal does not restart the wait, or frequent ones would put every deadline off for ever. But it may be the one that
    /// ends a stop of the process, and what came meanwhile must be seen before the timers.
    fn wait(&mut self, events: &mut Events, timeout: Option<Duration>) -> io::Result<()> {
        for timeout in [timeout, Some(Duration::ZERO)] {
            match self.poll.poll(events, timeout) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => events.clear(),
                result => return result,
            }
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        // Late clients are shared between all workers, and the first to end wakes the others.
        let is_needed = || self.late.is_some() && self.state.control.service.connections() > 0;
        let drained = self.state.stage == Stage::Draining && self.table.is_empty() && !is_needed();
        drained || self.state.stage == Stage::Over || self.state.control.service.drain.is_stopped()
    }

    fn timeout(&self) -> Option<Duration> {
        let WorkerState { again, key_work, control, stage, now, .. } = &self.state;
        if self.intake.is_ready() || !again.is_empty() || !key_work.is_empty() || self.sweep.is_due() {
            return Some(Duration::ZERO);
        }
        let late = self.late.as_ref().map(|(time, _)| *time);
        let times =
            [self.table.next_timer(), self.intake.retry_at(), control.service.drain.end_of(*stage), late];
        Some(times.into_iter().flatten().min()?.saturating_duration_since(*now))
    }

    /// Says whether there is mail.
    fn note(&mut self, events: &Events) -> bool {
        let mut has_mail = false;
        for event in events {
            if event.token() == Mailbox::TOKEN {
                has_mail = true;
            } else if !self.intake.note(event.token()) {
                let (index, source) = slot_and_source(event.token());
                let Some(slot) = self.table.at(index) else { continue };
                match (source, &mut slot.phase) {
                    (None, _) => slot.socket.readiness.note(event),
                    (Some(key), Phase::Open(served, _)) => served.sources[key].note(event),
                    (Some(_), _) => continue,
                }
                let id = slot.id;
                self.table.schedule(id, &mut self.state);
            }
        }
        has_mail
    }

    fn read_mail(&mut self) {
        self.run_woken();
        for message in self.state.mailbox.take() {
            match message {
                Message::Changed => self.follow_control(),
                Message::Decided(id, decision) => self.run(id, Cause::Decided(decision)),
            }
        }
    }

    /// One that was shed closes now. A handler waits for the next turn, since it may wake itself.
    fn run_woken(&mut self) {
        for id in self.state.mailbox.take_woken() {
            match self.table.get(id).map(|slot| &slot.phase) {
                Some(Phase::Open(..)) => self.table.schedule(id, &mut self.state),
                _ => self.run(id, Cause::Review),
            }
        }
    }

    fn follow_control(&mut self) {
        self.state.limits = self.state.control.engine.admission().limits().clone();
        if self.state.stage == Stage::Accepting {
            self.intake.follow(&self.state.control.listeners.current(), &self.state);
        }
        self.sweep.request();
    }

    /// Runs the connections whose timers are due, and the next few of those that a reload may have affected.
    fn review(&mut self) {
        // Gathered first, so that a timer set in the past waits for the next turn.
        self.table.take_due(self.state.now).into_iter().for_each(|id| self.run(id, Cause::Review));
        for index in self.sweep.next_batch(self.table.slots()) {
            if let Some(id) = self.table.at(index).map(|slot| slot.id) {
                self.run(id, Cause::Review);
            }
        }
        self.intake.resume_if_due(&self.state);
    }

    fn follow_drain(&mut self) {
        let stage = self.state.control.service.drain.stage(self.state.now);
        let before = std::mem::replace(&mut self.state.stage, stage);
        if before == Stage::Accepting && stage != before && !self.state.control.service.drain.is_stopped() {
            self.intake.resume(&self.state);
            self.take_waiting_clients();
            self.state.control.listeners.release();
            self.table.ids().into_iter().for_each(|id| self.table.schedule(id, &mut self.state));
        } else if stage == Stage::Draining
            && let Some((_, inherited)) = self.late.take_if(|(time, _)| *time <= self.state.now)
        {
            self.intake.follow(&inherited, &self.state);
            self.take_waiting_clients();
        }
    }

    /// Empties the kernel's queues, and lets go of the sockets but for those that it is to come back to.
    fn take_waiting_clients(&mut self) {
        (0..self.intake.acceptors.len()).for_each(|index| self.accept(index, LAST_ACCEPTS));
        let sockets = self.intake.acceptors.iter().map(|acceptor| &acceptor.bound);
        let inherited = Vec::from_iter(sockets.filter(|bound| bound.is_inherited()).cloned());
        let next = self.state.control.service.drain.next_late_accept(self.state.now);
        self.late = next.filter(|_| !inherited.is_empty()).map(|time| (time, inherited));
        self.intake.follow(&[], &self.state);
    }

    fn accept(&mut self, index: usize, allowance: usize) {
        for _ in 0..allowance {
            let Some((socket, peer)) = self.intake.accept(index, &self.state) else { break };
            self.state.mailbox.accepted.fetch_add(1, Relaxed);
            let (now, bound) = (Moment::now(), &self.intake.acceptors[index].bound);
            self.state.now = now.instant();
            let id = self.table.insert(|id| {
                let waker = Some(ConnectionWaker::new(self.state.mailbox.clone(), id).into());
                let pending =
                    Pending::new(&bound.port(), &self.state.control.service, peer, Idling::Bytes, waker, now);
                Slot { id, socket: Socket::new(socket), phase: Phase::Pending(pending) }
            });
            self.run_woken();
            self.intake.pace(index, &self.state);
            // The hello is usually there already, so read without waiting to be told.
            self.run(id, Cause::Scheduled(Turn::NotYet));
        }
        if self.state.control.mailboxes.len() > 1 {
            self.intake.go_to_the_back(index, &self.state);
        }
    }

    fn do_key_work(&mut self, turn_began: Instant) {
        self.state.now = Instant::now();
        self.budget.renew(self.state.now - turn_began, self.state.limits.handshake_budget);
        let mut began = self.state.now;
        while let Some(id) = self.state.key_work.next(self.state.now) {
            self.start_step(id);
            self.state.now = Instant::now();
            if self.batch.is_filling(self.state.now) && !self.state.key_work.is_empty() {
                continue;
            }
            let size = self.finish_batch();
            let cost = self.state.now - std::mem::replace(&mut began, self.state.now);
            if !self.budget.spend_on_batch(size, cost) && !self.state.key_work.is_empty() {
                self.state.control.service.counters.budget_spent.fetch_add(1, Relaxed);
                break;
            }
        }
        for id in self.unwatched.drain(..) {
            // If this fails, it is tried again after the key work, and the deadline stands.
            let _ = self.table.get(id).map(|slot| slot.socket.watch(&self.state.registry, id.token(None)));
        }
        self.state.key_work.prune(|id| self.table.get(*id).is_some());
    }

    /// Does a connection's key work, or starts that in the batch.
    fn start_step(&mut self, id: Id) {
        let WorkerState { key_work, limits, now, .. } = &self.state;
        let work = self
            .table
            .get(id)
            .and_then(|slot| slot.pending().filter(|pending| pending.gains_in_batch())?.work());
        let joins = work.is_some_and(|work| {
            self.batch.is_filling(*now) || is_worth_batching(1 + key_work.waiting_for(work), limits)
        });
        self.run(id, Cause::Scheduled(if joins { Turn::InBatch } else { Turn::Now }));
        if let Some((_, step)) = self.table.get(id).and_then(|slot| slot.pending()?.unstarted_step()) {
            self.batch.add(
                id,
                step,
                &self.state.control.service.admission,
                self.budget.for_batch(),
                Moment::now(),
            );
        }
    }

    /// Gives how many steps it had.
    fn finish_batch(&mut self) -> usize {
        let size = self.batch.close();
        while let Some(id) = self.batch.finish_one() {
            self.run(id, Cause::Review);
            self.state.now = Instant::now();
        }
        size
    }

    /// Runs a connection if it is still there.
    fn run(&mut self, id: Id, cause: Cause) {
        let Some(slot) = self.table.run(id, cause, &mut self.handler, &mut self.state) else { return };
        let goes_on = match slot.pending().and_then(Pending::work) {
            Some(Work::Hello) => return self.unwatched.push(id),
            // No event will come for what it left unread while it had no turn.
            Some(Work::Flight) => slot.socket.readiness.is_readable(),
            None => slot.socket.share == Share::Spent,
        };
        if goes_on {
            self.table.schedule(id, &mut self.state);
        }
    }
}
