//! How much of a thread's time goes to key work, and to whom.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// A step of a handshake that costs public-key operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Work {
    Hello,
    /// A later flight of the client's.
    Flight,
}

/// The handshakes that wait for key work.
#[derive(Debug)]
pub(crate) struct Queue<T> {
    flights: VecDeque<T>,
    hellos: VecDeque<T>,
    /// When a client last gave up after waiting here.
    abandoned: Option<Instant>,
    flights_in_a_row: usize,
    prune_at: usize,
}

impl<T> Queue<T> {
    pub(crate) fn push(&mut self, work: Work, waiter: T) {
        match work {
            Work::Hello => self.hellos.push_back(waiter),
            Work::Flight => self.flights.push_back(waiter),
        }
    }

    /// Flights go first, or the work already spent on them would be wasted. For hellos, oldest first is fair until
    /// clients time out in line. Then it would serve each just as it leaves, and finish none, so the newest go first.
    pub(crate) fn next(&mut self, now: Instant) -> Option<T> {
        if !self.flights.is_empty()
            && (self.flights_in_a_row < MAX_FLIGHTS_IN_A_ROW || self.hellos.is_empty())
        {
            self.flights_in_a_row = self.flights_in_a_row.saturating_add(1);
            return self.flights.pop_front();
        }
        self.flights_in_a_row = 0;
        let overloaded = self.abandoned.is_some_and(|at| now < at + OVERLOAD_MEMORY);
        if overloaded { self.hellos.pop_back() } else { self.hellos.pop_front() }
    }

    /// A client that had waited `since` then has left, or was shed.
    pub(crate) fn note_abandoned(&mut self, since: Instant, now: Instant) {
        if now >= since + LONG_WAIT {
            self.abandoned = Some(now);
        }
    }

    /// Newest first never reaches the entries of clients that have gone. This looks at them whenever they double.
    pub(crate) fn prune(&mut self, is_live: impl FnMut(&T) -> bool) {
        if self.hellos.len() > self.prune_at {
            self.hellos.retain(is_live);
            self.prune_at = 2 * self.hellos.len() + 64;
        }
    }

    pub(crate) fn waiting_for(&self, work: Work) -> usize {
        if work == Work::Hello { self.hellos.len() } else { self.flights.len() }
    }

    pub(crate) fn len(&self) -> usize {
        self.flights.len() + self.hellos.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self {
            flights: VecDeque::new(),
            hellos: VecDeque::new(),
            abandoned: None,
            flights_in_a_row: 0,
            prune_at: 64,
        }
    }
}

/// The time for key work between two looks at the established connections.
#[derive(Debug, Default)]
pub(crate) struct Budget {
    /// How long the last turn took, key work aside.
    last_turn: Duration,
    left: Duration,
    least_for_batch: Duration,
}

impl Budget {
    /// Starts the key work of a turn whose other work took `rest`.
    pub(crate) fn renew(&mut self, rest: Duration, handshake_budget: Duration) {
        // So that bulk traffic cannot starve handshakes, they get as long as it does. One slow turn is not that.
        // Nor are the few in which a crowd leaves: as much key work again would stall everyone a second time.
        let share = std::mem::replace(&mut self.last_turn, rest).min(rest);
        self.left = share.clamp(handshake_budget, handshake_budget.saturating_mul(MOST_BUDGETS));
        self.least_for_batch = handshake_budget / 2;
    }

    /// How long a batch that begins now may take. It is never very short, or hellos behind flights would get small ones.
    pub(crate) fn for_batch(&self) -> Duration {
        self.left.max(self.least_for_batch)
    }

    /// Takes the cost of a step, and says whether another may follow. So a turn always has one.
    pub(crate) fn spend(&mut self, cost: Duration) -> bool {
        self.left = self.left.saturating_sub(cost);
        !self.left.is_zero()
    }

    /// The same for a batch of that size. Another follows only if its like would fit: the next turn has room for a full one.
    pub(crate) fn spend_on_batch(&mut self, size: usize, cost: Duration) -> bool {
        self.spend(cost) && (size < 2 || self.left >= cost)
    }
}

/// The key work that a thread has done without waiting for a turn, for a driver that cannot see its turns.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Burst {
    spent: Duration,
    ended: Option<Instant>,
}

impl Burst {
    pub(crate) const NONE: Self = Self { spent: Duration::ZERO, ended: None };

    pub(crate) fn allows(self, now: Instant, handshake_budget: Duration) -> bool {
        self.owed(now) < handshake_budget
    }

    /// Whether key work has lately taken most of the time, so that more of it is likely to be waiting.
    pub(crate) fn is_busy(self, now: Instant) -> bool {
        !self.owed(now).is_zero()
    }

    /// What is owed stops at twice the budget, or one step, so that a storm does not outlast itself.
    pub(crate) fn after(self, began: Instant, ended: Instant, handshake_budget: Duration) -> Self {
        let step = ended.saturating_duration_since(began);
        let most = handshake_budget.saturating_mul(2).max(step);
        Self { spent: (self.owed(began) + step).min(most), ended: Some(ended) }
    }

    /// Time spent on anything else pays key work off.
    fn owed(self, now: Instant) -> Duration {
        self.ended
            .map_or(Duration::ZERO, |ended| self.spent.saturating_sub(now.saturating_duration_since(ended)))
    }
}

/// What each kind of work may be expected to cost, for a driver that must hand out a turn before it is used.
#[derive(Debug)]
pub(crate) struct Costs {
    expected: [Duration; 2],
    /// The dearest step since the last turn began.
    dearest: [Option<Duration>; 2],
}

impl Costs {
    pub(crate) fn of(&self, work: Work) -> Duration {
        self.expected[work as usize]
    }

    pub(crate) fn record(&mut self, work: Work, cost: Duration) {
        self.dearest[work as usize] = self.dearest[work as usize].max(Some(cost));
    }

    /// An estimate rises at once, and falls by the turn and only so far: a run of cheap steps, as when many clients
    /// have given up together, must not earn a turn of dear ones.
    pub(crate) fn begin_turn(&mut self) {
        let floors = [100, 40].map(Duration::from_micros);
        for ((expected, dearest), least) in self.expected.iter_mut().zip(&mut self.dearest).zip(floors) {
            if let Some(dearest) = dearest.take() {
                *expected = (*expected * 3 / 4).max(dearest).max(least);
            }
        }
    }
}

impl Default for Costs {
    /// About an RSA-2048 signature.
    fn default() -> Self {
        Self { expected: [Duration::from_millis(1); 2], dearest: [None; 2] }
    }
}

/// With the default budget, a turn stays under 10 ms.
const MOST_BUDGETS: u32 = 8;
/// Peers that drip a flight come back for every byte, and must not keep all hellos waiting.
pub(super) const MAX_FLIGHTS_IN_A_ROW: usize = 32;
/// A scanner that sends a hello and leaves at once says nothing about our load.
pub(super) const LONG_WAIT: Duration = Duration::from_millis(20);
pub(super) const OVERLOAD_MEMORY: Duration = Duration::from_secs(1);
