//! The handshakes of one runtime that wait for key work.
//!
//! For as long as any do, up to one task of ours for each worker, a pacer, lets the runtime poll its sockets and then
//! spends a budget: it answers hellos in batches, and wakes the other steps.

use std::cell::RefCell;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use tokio::runtime::{self, Handle, RuntimeFlavor};

use super::key_time::{self, Mark};
use super::lease::Pending;
use super::service::Service;
use crate::admission::{Batch, Budget, Costs, Patience, Queue, Work};
use crate::base::sync::Mutex;
use crate::base::time::Moment;
use crate::handshake::KeyStep;

/// The queue of one runtime, for all engines: what they share is its threads.
pub(super) struct Line {
    runtime: runtime::Id,
    workers: usize,
    /// Whether the queue has anyone in it, to be read without the lock.
    occupied: AtomicBool,
    pub(super) patience: Patience,
    state: Mutex<LineState>,
}

#[derive(Default)]
struct LineState {
    queue: Queue<Weak<Ticket>>,
    costs: Costs,
    pacers: usize,
    /// Those of them that are finishing a batch, and so can take no one.
    computing: usize,
    /// That of whoever joined last.
    handshake_budget: Duration,
}

impl Line {
    pub(super) fn of(runtime: &Handle) -> Arc<Self> {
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
                let line =
                    Arc::new(Self { runtime: id, workers, occupied, patience: Patience::default(), state });
                all.push(Arc::downgrade(&line));
                line
            });
        LAST.set(Some(line.clone()));
        line
    }

    pub(super) fn is_occupied(&self) -> bool {
        self.occupied.load(Relaxed)
    }

    /// `lease` is woken when the ticket is called, which is after its `step` if it has one. `runtime` is the line's own.
    pub(super) fn join(
        self: Arc<Self>,
        runtime: &Handle,
        work: Work,
        step: Option<KeyStep>,
        lease: &Pending,
        since: Instant,
    ) -> Arc<Ticket> {
        let (limits, waker, service) = (lease.permit.limits(), lease.waker(), lease.service().cloned());
        let step = step.map(|step| (step, limits.key_work_batch));
        let ticket = Arc::new(Ticket { line: self, work, step, since, called: false.into(), waker, service });
        let (line, mut state) = (&ticket.line, ticket.line.state.lock());
        state.queue.push(work, Arc::downgrade(&ticket));
        state.queue.prune(|ticket| ticket.strong_count() > 0);
        state.handshake_budget = limits.handshake_budget;
        line.occupied.store(true, Relaxed);
        let needs_pacer = line.adds_pacer(&mut state, ticket.step.is_some());
        drop(state);
        if needs_pacer {
            runtime.spawn(line.clone().pace());
        }
        ticket
    }

    /// Hellos are left to a pacer that is free, so that they meet in its batch, unless they are more than it can take.
    fn adds_pacer(&self, state: &mut LineState, for_batch: bool) -> bool {
        let each = if for_batch { SHARE_OF_ONE_PACER } else { 1 };
        let short =
            state.pacers < self.workers && (state.pacers - state.computing) * each < state.queue.len();
        state.pacers += usize::from(short);
        short
    }

    async fn pace(self: Arc<Self>) {
        let (mut budget, mut rest) = (Budget::default(), Duration::ZERO);
        loop {
            let before = Mark::now();
            // tokio resumes a task that yields only after it has polled its sockets and timers.
            tokio::task::yield_now().await;
            if Handle::current().runtime_flavor() == RuntimeFlavor::MultiThread {
                go_to_the_back().await;
            }
            rest = before.other_work().unwrap_or(rest);
            // A panic, as in a waker, must not leave the queue with no one to serve it.
            let service =
                catch_unwind(AssertUnwindSafe(|| self.take_turn(&mut budget, rest))).unwrap_or_default();
            let mut state = self.state.lock();
            if state.queue.is_empty() {
                state.pacers -= 1;
                return;
            }
            service.inspect(|service| _ = service.counters.budget_spent.fetch_add(1, Relaxed));
        }
    }

    /// Spends one budget. If that does not empty the queue, it gives the service of the last that it took.
    fn take_turn(self: &Arc<Self>, budget: &mut Budget, rest: Duration) -> Option<Arc<Service>> {
        let handshake_budget = {
            let mut state = self.state.lock();
            state.costs.begin_turn();
            state.handshake_budget
        };
        budget.renew(rest, handshake_budget);
        let (mut batch, mut batch_began) = (Batch::default(), None);
        loop {
            let now = Moment::now();
            let next = self.next(now.instant());
            let mut goes_on = match &next {
                Some((ticket, _)) if let Some((step, most)) = &ticket.step => {
                    batch_began.get_or_insert(now.instant());
                    batch.add(ticket.clone(), step, *most, budget.for_batch(), now);
                    true
                }
                Some((ticket, cost)) => {
                    ticket.call();
                    budget.spend(*cost)
                }
                None => false,
            };
            if let Some(began) = batch_began.take_if(|_| !(goes_on && batch.is_filling(Instant::now()))) {
                let size = self.finish(&mut batch);
                goes_on &= budget.spend_on_batch(size, key_time::charge(began, handshake_budget));
            }
            if !goes_on {
                return next?.0.service.clone();
            }
        }
    }

    /// With what its step may be expected to cost.
    fn next(&self, now: Instant) -> Option<(Arc<Ticket>, Duration)> {
        let mut state = self.state.lock();
        let ticket = std::iter::from_fn(|| state.queue.next(now)).find_map(|waiter| waiter.upgrade());
        self.occupied.store(!state.queue.is_empty(), Relaxed);
        let cost = state.costs.of(ticket.as_ref()?.work);
        Some((ticket?, cost))
    }

    /// Gives how many steps it had. Those still in the queue are meanwhile for another worker.
    fn finish(self: &Arc<Self>, batch: &mut Batch<Arc<Ticket>>) -> usize {
        let needs_help = {
            let mut state = self.state.lock();
            state.computing += 1;
            self.adds_pacer(&mut state, true)
        };
        let _computing = Computing(self);
        if needs_help {
            tokio::spawn(self.clone().pace());
        }
        let size = batch.close();
        self.patience.note_batch(size);
        while let Some(ticket) = batch.finish_one() {
            ticket.call();
        }
        size
    }
}

/// A multi-thread worker resumes a task that has yielded ahead of those that its sockets woke. One that wakes itself goes behind them.
async fn go_to_the_back() {
    let mut has_woken = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut has_woken, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// A place in the line, given up when it is dropped.
pub(super) struct Ticket {
    line: Arc<Line>,
    work: Work,
    /// What is to be done for it before it is called, and the most that may be done together.
    step: Option<(KeyStep, usize)>,
    since: Instant,
    called: AtomicBool,
    waker: Waker,
    service: Option<Arc<Service>>,
}

impl Ticket {
    pub(super) fn is_called(&self) -> bool {
        self.called.load(Acquire)
    }

    pub(super) fn record_cost(&self, cost: Duration) {
        self.line.state.lock().costs.record(self.work, cost);
    }

    /// Its client has left, or was shed.
    pub(super) fn abandon(&self) {
        if self.work == Work::Hello {
            self.line.state.lock().queue.note_abandoned(self.since, Instant::now());
        }
    }

    fn call(&self) {
        self.called.store(true, Release);
        self.waker.wake_by_ref();
    }
}

/// Counts a pacer as free again when it is dropped.
struct Computing<'a>(&'a Line);

impl Drop for Computing<'_> {
    fn drop(&mut self) {
        self.0.state.lock().computing -= 1;
    }
}

/// A batch, by default.
const SHARE_OF_ONE_PACER: usize = 16;
