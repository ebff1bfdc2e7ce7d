//! Turns at key work on a runtime, whose scheduler knows nothing of priorities.
//!
//! A step runs at once while its thread has budget left. Otherwise it joins the runtime's queue, as does a hello that is
//! likely to find company for a batch. For as long as that has anyone in it, up to one task of ours for each worker lets
//! the runtime poll its sockets, and then spends a budget: it answers hellos in batches, and wakes the other steps.
//! A turn is no lock, so a future that is never polled again holds up no other.

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use tokio::runtime::{self, Handle};

use super::lease::Pending;
use super::service::Service;
use crate::admission::{Batch, Budget, Burst, Costs, Queue, Work, is_worth_batching};
use crate::base::sync::Mutex;
use crate::base::time::Moment;
use crate::handshake::{Hello, KeyStep};

/// One handshake's wait for its next step.
#[derive(Default)]
pub(super) struct Turn(Option<Arc<Ticket>>);

struct Ticket {
    line: Arc<Line>,
    work: Work,
    /// What is to be done for it before it is called, and the most that may be done together.
    step: Option<(KeyStep, usize)>,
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
        self.join(&runtime, line, work, None, lease, now);
        Poll::Pending
    }

    /// Whether `hello` should wait a turn, since others are then likely to be waiting too. A lone one never does.
    pub(super) fn expects_company(&self, hello: &Hello, lease: &Pending, now: Instant) -> bool {
        let is_busy = |runtime| THREAD.get().burst.is_busy(now) || Line::of(&runtime).occupied.load(Relaxed);
        self.0.is_none()
            && Handle::try_current().is_ok_and(is_busy)
            && is_worth_batching(hello.handshakes_on_port(), &lease.permit.limits())
    }

    /// Queues `step` for a batch. The turn comes, and `lease` is woken, when it is done.
    pub(super) fn join_batch(&mut self, work: Work, step: &KeyStep, lease: &Pending) {
        let (most, now) = (lease.permit.limits().key_work_batch, Moment::now());
        let Ok(runtime) = Handle::try_current() else {
            // A batch is finished when it is dropped.
            Batch::default().add((), step, most, Duration::ZERO, now);
            return lease.waker().wake();
        };
        self.join(&runtime, Line::of(&runtime), work, Some((step.clone(), most)), lease, now.instant());
    }

    fn join(
        &mut self,
        runtime: &Handle,
        line: Arc<Line>,
        work: Work,
        step: Option<(KeyStep, usize)>,
        lease: &Pending,
        since: Instant,
    ) {
        let (called, waker, service) = (false.into(), lease.waker(), lease.service().cloned());
        let ticket = self.0.insert(Arc::new(Ticket { line, work, step, since, called, waker, service }));
        if ticket.line.join(ticket, lease.permit.limits().handshake_budget) {
            runtime.spawn(ticket.line.clone().pace());
        }
    }

    /// Whether it is in the queue, or in a batch.
    pub(super) fn is_waiting(&self) -> bool {
        self.0.as_ref().is_some_and(|ticket| !ticket.called.load(Acquire))
    }

    /// Its client has left, or was shed.
    pub(super) fn abandon(&mut self) {
        if let Some(ticket) = self.0.take().filter(|ticket| ticket.work == Work::Hello) {
            ticket.line.state.lock().queue.note_abandoned(ticket.since, Instant::now());
        }
    }
}

impl Ticket {
    fn call(&self) {
        self.called.store(true, Release);
        self.waker.wake_by_ref();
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
        let (result, cost) = (step(), Thread::charge(began, budget));
        if let Some(ticket) = ticket.filter(|ticket| ticket.step.is_none()) {
            ticket.line.state.lock().costs.record(ticket.work, cost);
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
    /// Those of them that are finishing a batch, and so can take no one.
    computing: usize,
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
        self.adds_pacer(&mut state, ticket.step.is_some())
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
                goes_on &= budget.spend_on_batch(size, Thread::charge(began, handshake_budget));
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
        while let Some(ticket) = batch.finish_one() {
            ticket.call();
        }
        size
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

/// The key work of one thread.
#[derive(Clone, Copy)]
struct Thread {
    burst: Burst,
    total: Duration,
}

impl Thread {
    /// Charges this thread with the time since `began`, and gives that.
    fn charge(began: Instant, handshake_budget: Duration) -> Duration {
        let (ended, thread) = (Instant::now(), THREAD.get());
        let burst = thread.burst.after(began, ended, handshake_budget);
        THREAD.set(Self { burst, total: thread.total + (ended - began) });
        ended - began
    }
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
