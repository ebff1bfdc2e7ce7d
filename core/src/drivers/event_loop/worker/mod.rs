//! One worker's loop: poll, serve what is open, accept, then spend a budget of time on key work.

mod accepting;
mod shedding;
mod table;

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use mio::{Events, Poll, Registry};

use self::accepting::Intake;
use self::table::Table;
use super::Handler;
use super::conn::{slot_and_source, token};
use super::control::Control;
use super::mailbox::{Mailbox, Message};
use super::queue::{Id, KeyWork};
use super::slot::{Cause, Phase};
use crate::admission::gate::Gate;
use crate::config::Limits;

pub(super) struct Worker<H: Handler> {
    poll: Poll,
    handler: H,
    worker: WorkerState,
    table: Table<H::State>,
    intake: Intake,
    /// Hellos queued in this turn, whose sockets need watching if their key work is left for a later one.
    unwatched: Vec<Id>,
    /// How long the last turn took, key work aside.
    last_turn: Duration,
}

/// What a connection's run may see and use of its worker.
pub(super) struct WorkerState {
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

impl WorkerState {
    /// Made before the thread starts, so that a want of descriptors is the starter's error.
    pub(super) fn new(poll: &Poll, control: Arc<Control>, number: usize) -> io::Result<Self> {
        Ok(Self {
            mailbox: control.mailboxes[number].clone(),
            registry: poll.registry().try_clone()?,
            limits: control.limits.load_full(),
            control,
            now: Instant::now(),
            draining: false,
            key_work: KeyWork::default(),
            again: Vec::new(),
        })
    }

    pub(super) fn gate(&self) -> &Arc<Gate> {
        self.control.engine.gate()
    }
}

impl<H: Handler> Worker<H> {
    pub(super) fn start(poll: Poll, worker: WorkerState, handler: H) -> io::Result<()> {
        let (table, intake) = (Table::default(), Intake::default());
        let mut worker =
            Self { poll, handler, worker, table, intake, unwatched: Vec::new(), last_turn: Duration::ZERO };
        let result = worker.serve();
        worker.table.ids().into_iter().for_each(|id| worker.run_alone(id, Cause::Stop));
        result
    }

    fn serve(&mut self) -> io::Result<()> {
        let (mut events, mut due) = (Events::with_capacity(1024), Vec::new());
        while !self.is_done() {
            let timeout = self.timeout();
            match self.poll.poll(&mut events, timeout) {
                // Still a turn, or frequent signals would put every deadline off for ever.
                Err(error) if error.kind() == io::ErrorKind::Interrupted => events.clear(),
                result => result?,
            }
            let began = Instant::now();
            self.worker.now = began;
            // All events are noted before any connection runs, so that none can meet a slot that was reused.
            let has_mail = self.note(&events);
            if has_mail {
                self.read_mail();
            }
            std::mem::swap(&mut due, &mut self.worker.again);
            due.drain(..).for_each(|id| self.run(id, Cause::Event));
            self.fire_timers();
            self.accept();
            self.do_key_work(began);
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        let drained = |stop| self.worker.draining && (self.table.len() == 0 || self.worker.now >= stop);
        self.worker.control.is_stopped()
            || self.worker.control.schedule().is_some_and(|schedule| drained(schedule.stop))
    }

    fn timeout(&self) -> Option<Duration> {
        if self.intake.is_ready() || !self.worker.again.is_empty() || !self.worker.key_work.is_empty() {
            return Some(Duration::ZERO);
        }
        let schedule = self.worker.control.schedule();
        let shutdown = schedule
            .map(|schedule| if self.worker.draining { schedule.stop } else { schedule.stop_accepting });
        let next = [self.table.next_timer(), self.intake.retry_at(), shutdown].into_iter().flatten().min()?;
        Some(next.saturating_duration_since(self.worker.now))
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
                    (None, _) => slot.socket.note(event),
                    (Some(key), Phase::Open(open, _)) => open.sources[key].note(event),
                    (Some(_), _) => continue,
                }
                let id = slot.id;
                self.table.schedule(id, &mut self.worker);
            }
        }
        has_mail
    }

    fn read_mail(&mut self) {
        for message in self.worker.mailbox.take() {
            match message {
                Message::Changed => self.follow_control(),
                Message::Shed => self.shed_excess(),
                Message::FreeDescriptor => drop(self.free_descriptor()),
                Message::Wake(id) => self.table.schedule(id, &mut self.worker),
                Message::Decided(id, decision) => self.run(id, Cause::Decided(decision)),
            }
        }
    }

    fn follow_control(&mut self) {
        self.worker.limits = self.worker.control.limits.load_full();
        if !self.worker.draining {
            self.intake.follow(&self.worker.control.listeners.current(), &self.worker);
        }
        self.table.ids().into_iter().for_each(|id| self.run(id, Cause::Review));
    }

    fn fire_timers(&mut self) {
        let now = self.worker.now;
        // Gathered first, so that a timer set in the past waits for the next turn.
        self.table.take_due(now).into_iter().for_each(|id| self.run(id, Cause::Review));
        self.intake.resume_if_due(&self.worker);
        if !self.worker.draining
            && self.worker.control.schedule().is_some_and(|schedule| now >= schedule.stop_accepting)
        {
            self.stop_accepting();
            self.worker.draining = true;
            self.table.ids().into_iter().for_each(|id| self.table.schedule(id, &mut self.worker));
        }
    }

    fn do_key_work(&mut self, turn_began: Instant) {
        let began = Instant::now();
        // So that bulk traffic cannot starve handshakes, they get as long as it does. One slow turn is not that.
        let this_turn = began - turn_began;
        let steady = std::mem::replace(&mut self.last_turn, this_turn).min(this_turn);
        let budget = self.worker.limits.handshake_budget.max(steady);
        self.worker.now = began;
        while let Some(id) = self.worker.key_work.next(self.worker.now) {
            self.run(id, Cause::KeyWork);
            self.worker.now = Instant::now();
            if self.worker.now - began >= budget && !self.worker.key_work.is_empty() {
                self.worker.control.counters.budget_spent.fetch_add(1, Relaxed);
                break;
            }
        }
        for id in self.unwatched.drain(..) {
            // If this fails, it is tried again after the key work, and the deadline stands.
            let _ =
                self.table.get(id).map(|slot| slot.socket.watch(&self.worker.registry, token(id.slot, None)));
        }
        self.worker.key_work.prune(self.table.len(), |id| self.table.get(*id).is_some());
    }

    fn run(&mut self, id: Id, cause: Cause) {
        self.run_alone(id, cause);
        self.shed_excess();
    }

    /// Runs a connection if it is still there, whatever that does to the caps.
    fn run_alone(&mut self, id: Id, cause: Cause) {
        match self.table.run(id, cause, &mut self.handler, &mut self.worker) {
            Some(slot) if matches!(slot.phase, Phase::Queued(_)) => self.unwatched.push(id),
            Some(slot) if slot.socket.starved() => self.table.schedule(id, &mut self.worker),
            _ => {}
        }
    }
}
