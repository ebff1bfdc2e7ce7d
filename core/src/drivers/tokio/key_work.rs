//! Turns at key work on a runtime, whose scheduler knows nothing of priorities.
//!
//! A step runs at once while its thread has budget left. Otherwise it joins the runtime's queue. For as long as that
//! has anyone in it, up to one task of ours for each worker lets the runtime poll its sockets, wakes a budget's worth
//! of steps, and repeats. A turn is no lock, so a future that is never polled again holds up no other.

use std::cell::{Cell, RefCell};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use tokio::runtime::{self, Handle};

use super::lease::Pending;
use super::service::Service;
use crate::admission::{Budget, Burst, Costs, Queue, Work};
use crate::base::sync::Mutex;

/// One handshake's wait for its next step.
#[derive(Default)]
pub(super) struct Turn(Option<Arc<Ticket>>);

struct Ticket {
    line: Arc<Line>,
    work: Work,
    since: Instant,
    called: AtomicBool,
    waker: Waker,
    service: Option<Arc<Service>>,
}

impl Turn {
    /// Ready when the step may run, for which `lease` is woken. It queues only if it `has_input`: handshakes that
    /// share a task would otherwise wake each other for ever.
    pub(super) fn poll(
        &mut self,
        work: Work,
        lease: &Pending,
        now: Instant,
        has_input: impl FnOnce() -> bool,
    ) -> Poll<Granted> {
        let budget = lease.permit.limits().handshake_budget;
        let granted = |ticket| Poll::Ready(Granted { ticket, began: now, budget });
        if self.0.is_some() {
            return self
                .0
                .take_if(|ticket| ticket.called.load(Acquire))
                .map_or(Poll::Pending, |ticket| granted(Some(ticket)));
        }
        let Ok(runtime) = Handle::try_current() else { return granted(None) };
        let line = Line::of(&runtime);
        if !line.occupied.load(Relaxed) && THREAD.get().burst.allows(now, budget) {
            return granted(None);
        }
        if !has_input() {
            return Poll::Pending;
        }
        let (waker, service) = (lease.waker(), lease.service().cloned());
        let ticket =
            self.0.insert(Arc::new(Ticket { line, work, since: now, called: false.into(), waker, service }));
        if ticket.line.join(ticket, budget) {
            runtime.spawn(ticket.line.clone().pace());
        }
        Poll::Pending
    }

    /// Its client has left, or was shed.
    pub(super) fn abandon(&mut self) {
        if let Some(ticket) = self.0.take().filter(|ticket| ticket.work == Work::Hello) {
            ticket.line.state.lock().queue.note_abandoned(ticket.since, Instant::now());
        }
    }
}

/// Leave to run one step, now.
pub(super) struct Granted {
    /// None if it did not have to wait.
    ticket: Option<Arc<Ticket>>,
    began: Instant,
    budget: Duration,
}

impl Granted {
    /// Runs the step, and charges it to this thread.
    pub(super) fn run<R>(self, step: impl FnOnce() -> R) -> R {
        let Self { ticket, began, budget } = self;
        let (result, ended, thread) = (step(), Instant::now(), THREAD.get());
        THREAD.set(Thread {
            burst: thread.burst.after(began, ended, budget),
            total: thread.total + (ended - began),
        });
        if let Some(ticket) = ticket {
            ticket.line.state.lock().costs.record(ticket.work, ended - began);
        }
        result
    }
}

/// The queue of one runtime, for all engines: what they share is its threads.
struct Line {
    runtime: runtime::Id,
    workers: usize,
    /// Whether the queue has anyone in it, to be read without the lock.
    occupied: AtomicBool,
    state: Mutex<LineState>,
}

#[derive(Default)]
struct LineState {
    queue: Queue<Weak<Ticket>>,
    costs: Costs,
    pacers: usize,
    /// That of whoever joined last.
    handshake_budget: Duration,
}

impl Line {
    fn of(runtime: &Handle) -> Arc<Self> {
        static ALL: Mutex<Vec<Weak<Line>>> = Mutex::new(Vec::new());
        thread_local!(static LAST: RefCell<Option<Arc<Line>>> = const { RefCell::new(None) });
        let id = runtime.id();
        if let Some(line) = LAST.with_borrow(|last| last.clone().filter(|line| line.runtime == id)) {
            return line;
        }
        let mut all = ALL.lock();
        all.retain(|line| line.strong_count() > 0);
        let line =
            all.iter().filter_map(Weak::upgrade).find(|line| line.runtime == id).unwrap_or_else(|| {
                let (workers, occupied, state) =
                    (runtime.metrics().num_workers(), false.into(), Mutex::default());
                let line = Arc::new(Self { runtime: id, workers, occupied, state });
                all.push(Arc::downgrade(&line));
                line
            });
        LAST.set(Some(line.clone()));
        line
    }

    /// Says whether another pacer is to be started.
    fn join(&self, ticket: &Arc<Ticket>, handshake_budget: Duration) -> bool {
        let mut state = self.state.lock();
        state.queue.push(ticket.work, Arc::downgrade(ticket));
        state.queue.prune(|ticket| ticket.strong_count() > 0);
        state.handshake_budget = handshake_budget;
        self.occupied.store(true, Relaxed);
        let short = state.pacers < self.workers.min(state.queue.len());
        state.pacers += usize::from(short);
        short
    }

    async fn pace(self: Arc<Self>) {
        let (mut budget, mut rest, mut called) = (Budget::default(), Duration::ZERO, Vec::new());
        loop {
            let before = Mark::now();
            // tokio resumes a task that yields only after it has polled its sockets and timers.
            tokio::task::yield_now().await;
            rest = before.other_work().unwrap_or(rest);
            let more = self.call(&mut budget, rest, &mut called);
            if let Some(service) = called.last().and_then(|ticket| ticket.service.as_ref()).filter(|_| more) {
                service.counters.budget_spent.fetch_add(1, Relaxed);
            }
            for ticket in called.drain(..) {
                ticket.called.store(true, Release);
                ticket.waker.wake_by_ref();
            }
            if !more {
                return;
            }
        }
    }

    /// Takes one turn's steps out of the queue, and says whether any are left. If not, this pacer is to end.
    fn call(&self, budget: &mut Budget, rest: Duration, called: &mut Vec<Arc<Ticket>>) -> bool {
        let (mut state, now) = (self.state.lock(), Instant::now());
        budget.renew(rest, state.handshake_budget);
        state.costs.begin_turn();
        while let Some(waiter) = state.queue.next(now) {
            let Some(ticket) = waiter.upgrade() else { continue };
            let cost = state.costs.of(ticket.work);
            called.push(ticket);
            if !budget.spend(cost) {
                break;
            }
        }
        let more = !state.queue.is_empty();
        self.occupied.store(more, Relaxed);
        state.pacers -= usize::from(!more);
        more
    }
}

/// The key work of one thread.
#[derive(Clone, Copy)]
struct Thread {
    burst: Burst,
    total: Duration,
}

thread_local!(static THREAD: Cell<Thread> = const { Cell::new(Thread { burst: Burst::NONE, total: Duration::ZERO }) });

struct Mark {
    thread: ThreadId,
    time: Instant,
    key_work: Duration,
}

impl Mark {
    fn now() -> Self {
        Self { thread: thread::current().id(), time: Instant::now(), key_work: THREAD.get().total }
    }

    /// The time since then that did not go to key work. None if the task has moved to another thread.
    fn other_work(&self) -> Option<Duration> {
        let now = Self::now();
        (now.thread == self.thread)
            .then(|| (now.time - self.time).saturating_sub(now.key_work - self.key_work))
    }
}
