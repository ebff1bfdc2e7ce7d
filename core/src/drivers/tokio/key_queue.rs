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
use crate::admission::{Budget, Costs, Patience, Queue, Service, Work};
use crate::base::sync::Mutex;
use crate::base::time::Moment;
use crate::connection::Batch;
use crate::handshake::KeyStep;

/// The queue of one runtime, for all engines: what they share is its threads.
pub(super) struct KeyQueue {
    runtime: runtime::Id,
    workers: usize,
    /// Whether the queue has anyone in it, to be read without the lock.
    occupied: AtomicBool,
    pub(super) patience: Patience,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    waiting: Queue<Weak<Place>>,
    costs: Costs,
    pacers: usize,
    /// Those of them that are finishing a batch, and so can take no one.
    computing: usize,
    /// These two are the limits of whoever joined last.
    handshake_budget: Duration,
    key_work_batch: usize,
}

impl KeyQueue {
    pub(super) fn current() -> Arc<Self> {
        static ALL: Mutex<Vec<Weak<KeyQueue>>> = Mutex::new(Vec::new());
        thread_local!(static LAST: RefCell<Option<Arc<KeyQueue>>> = const { RefCell::new(None) });
        let runtime = Handle::current();
        let id = runtime.id();
        if let Some(queue) = LAST.with_borrow(|last| last.clone().filter(|queue| queue.runtime == id)) {
            return queue;
        }
        let mut all = ALL.lock();
        all.retain(|queue| queue.strong_count() > 0);
        let queue =
            all.iter().filter_map(Weak::upgrade).find(|queue| queue.runtime == id).unwrap_or_else(|| {
                let (workers, occupied, state) =
                    (runtime.metrics().num_workers(), false.into(), Mutex::default());
                let queue =
                    Arc::new(Self { runtime: id, workers, occupied, patience: Patience::default(), state });
                all.push(Arc::downgrade(&queue));
                queue
            });
        LAST.set(Some(queue.clone()));
        queue
    }

    pub(super) fn is_occupied(&self) -> bool {
        self.occupied.load(Relaxed)
    }

    /// `waker` is woken when the place is called, which is after its `step` if it has one.
    pub(super) fn join(
        self: Arc<Self>,
        work: Work,
        step: Option<&KeyStep>,
        service: &Arc<Service>,
        waker: Waker,
    ) -> Arc<Place> {
        let (limits, step, since, service) =
            (service.admission.limits(), step.cloned(), Instant::now(), service.clone());
        let place = Arc::new(Place { queue: self, work, step, since, called: false.into(), waker, service });
        let (queue, mut state) = (&place.queue, place.queue.state.lock());
        state.waiting.push(work, Arc::downgrade(&place));
        state.waiting.prune(|place| place.strong_count() > 0);
        (state.handshake_budget, state.key_work_batch) = (limits.handshake_budget, limits.key_work_batch);
        queue.occupied.store(true, Relaxed);
        let needs_pacer = queue.adds_pacer(&mut state, place.step.is_some());
        drop(state);
        if needs_pacer {
            tokio::spawn(queue.clone().pace());
        }
        place
    }

    /// Hellos are left to a pacer that is free, so that they meet in its batch, unless they are more than it can take.
    fn adds_pacer(&self, state: &mut State, for_batch: bool) -> bool {
        let each = if for_batch { state.key_work_batch } else { 1 };
        let short =
            state.pacers < self.workers && (state.pacers - state.computing) * each < state.waiting.len();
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
            if state.waiting.is_empty() {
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
        let mut batch = Batch::default();
        loop {
            let now = Moment::now();
            let next = self.next(now.instant());
            let mut goes_on = match &next {
                Some((place, _)) if let Some(step) = &place.step => {
                    batch.add(place.clone(), step, &place.service.admission, budget.for_batch(), now);
                    true
                }
                Some((place, cost)) => {
                    place.call();
                    budget.spend(*cost)
                }
                None => false,
            };
            if let Some(began) = batch.began().filter(|_| !(goes_on && batch.is_filling(Instant::now()))) {
                let size = self.finish(&mut batch);
                goes_on &= budget.spend_on_batch(size, key_time::charge(began, handshake_budget));
            }
            if !goes_on {
                return Some(next?.0.service.clone());
            }
        }
    }

    /// With what its step may be expected to cost.
    fn next(&self, now: Instant) -> Option<(Arc<Place>, Duration)> {
        let mut state = self.state.lock();
        let place = std::iter::from_fn(|| state.waiting.next(now)).find_map(|waiter| waiter.upgrade());
        self.occupied.store(!state.waiting.is_empty(), Relaxed);
        let cost = state.costs.of(place.as_ref()?.work);
        Some((place?, cost))
    }

    /// Gives how many steps it had. Those still in the queue are meanwhile for another worker.
    fn finish(self: &Arc<Self>, batch: &mut Batch<Arc<Place>>) -> usize {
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
        while let Some(place) = batch.finish_one() {
            place.call();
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

/// A place in the queue, given up when it is dropped.
pub(super) struct Place {
    queue: Arc<KeyQueue>,
    work: Work,
    /// What is to be done for it before it is called.
    step: Option<KeyStep>,
    since: Instant,
    called: AtomicBool,
    waker: Waker,
    service: Arc<Service>,
}

impl Place {
    pub(super) fn has_step(&self) -> bool {
        self.step.is_some()
    }

    pub(super) fn is_called(&self) -> bool {
        self.called.load(Acquire)
    }

    pub(super) fn record_cost(&self, cost: Duration) {
        self.queue.state.lock().costs.record(self.work, cost);
    }

    /// Its client has left, or was shed.
    pub(super) fn abandon(&self) {
        if self.work == Work::Hello {
            self.queue.state.lock().waiting.note_abandoned(self.since, Instant::now());
        }
    }

    fn call(&self) {
        self.called.store(true, Release);
        self.waker.wake_by_ref();
    }
}

/// Counts a pacer as free again when it is dropped.
struct Computing<'a>(&'a KeyQueue);

impl Drop for Computing<'_> {
    fn drop(&mut self) {
        self.0.state.lock().computing -= 1;
    }
}
