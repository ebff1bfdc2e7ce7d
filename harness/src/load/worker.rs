//! One thread of load: starts connections at the plan's pace and counts how they end.

use std::collections::BTreeSet;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use mio::{Events, Token};
use slab::Slab;

use super::exchange::{Exchange, Step};
use super::failure::Failure;
use super::plan::{Pace, Plan, Progress};
use super::poller::Poller;
use super::report::{OPENING_BURST, Tally};

pub(super) struct Worker<'a> {
    plan: &'a Plan,
    progress: &'a Progress,
    start: Instant,
    /// How many connections all the workers of a closed loop have started.
    started: &'a AtomicU64,
    /// This worker's next place in an open loop's timetable.
    slot: u64,
    limit: usize,
    exhausted: bool,
    poller: Poller,
    flights: Slab<Flight>,
    deadlines: BTreeSet<(Instant, usize)>,
    runnable: Vec<usize>,
    tally: Tally,
}

impl<'a> Worker<'a> {
    pub(super) fn new(
        plan: &'a Plan,
        index: usize,
        start: Instant,
        started: &'a AtomicU64,
        progress: &'a Progress,
    ) -> io::Result<Self> {
        Ok(Self {
            plan,
            progress,
            start,
            started,
            slot: index as u64,
            limit: (plan.pace.limit() + index) / plan.workers(),
            exhausted: false,
            poller: Poller::new()?,
            flights: Slab::new(),
            deadlines: BTreeSet::new(),
            runnable: Vec::new(),
            tally: Tally::new(),
        })
    }

    pub(super) fn run(mut self) -> io::Result<Tally> {
        let mut events = Events::with_capacity(256);
        let (mut waited, mut waited_while_starting) = (Duration::ZERO, Duration::ZERO);
        while !self.progress.stop.load(Relaxed) {
            let next_start = self.start_due();
            if self.exhausted && self.flights.is_empty() {
                break;
            }
            let now = Instant::now();
            let deadline = self.deadlines.first().map(|(at, _)| *at);
            let wake = [next_start, deadline, (!self.runnable.is_empty()).then_some(now)];
            self.poller.wait(&mut events, wake.into_iter().flatten().min())?;
            let woken = Instant::now();
            waited += woken - now;
            if !self.exhausted {
                waited_while_starting = waited;
            }
            let ready = events.iter().map(|event| event.token().0);
            for key in std::mem::take(&mut self.runnable).into_iter().chain(ready) {
                self.advance(key);
            }
            self.expire(woken);
        }
        self.stop_starting();
        self.tally.lasted = self.start.elapsed();
        // Waiting for stragglers would hide a busy run, unless the run was no more than its opening burst.
        let (waited, of) = match self.tally.starting_for >= OPENING_BURST {
            true => (waited_while_starting, self.tally.starting_for),
            false => (waited, self.tally.lasted),
        };
        self.tally.busy = 1.0 - waited.as_secs_f64() / of.as_secs_f64().max(1e-9);
        Ok(self.tally)
    }

    /// Starts what is due, and returns when to come back if no connection ends first.
    fn start_due(&mut self) -> Option<Instant> {
        for _ in 0..STARTS_PER_TURN {
            let now = Instant::now();
            let full = self.flights.len() >= self.limit;
            let (number, intended) = match self.plan.pace {
                Pace::Closed { .. } if full => (self.started.load(Relaxed), now),
                Pace::Closed { .. } => (self.started.fetch_add(1, Relaxed), now),
                Pace::Open { rate, .. } => {
                    (self.slot, self.start + Duration::from_secs_f64(self.slot as f64 / rate))
                }
            };
            if self.plan.count.is_some_and(|count| number >= count)
                || self.plan.duration.is_some_and(|duration| intended >= self.start + duration)
            {
                self.stop_starting();
                return None;
            }
            if intended > now {
                return Some(intended);
            }
            if now - intended > self.most_lateness() {
                self.skip_late(now);
                continue;
            }
            if full {
                self.tally.hit_limit |= matches!(self.plan.pace, Pace::Open { .. });
                return None;
            }
            self.slot += self.plan.workers() as u64;
            self.tally.lateness.saturating_record((now - intended).as_micros() as u64);
            self.launch(intended);
        }
        Some(Instant::now())
    }

    /// A later start would leave the server too little of the timeout, and have it blamed for the tester's delay.
    fn most_lateness(&self) -> Duration {
        self.plan.timeout / 2
    }

    /// Gives up every slot that is too late by now, so that a run ends on time at any rate.
    fn skip_late(&mut self, now: Instant) {
        let Pace::Open { rate, .. } = self.plan.pace else { return };
        let missed =
            (now - self.start - self.most_lateness()).min(self.plan.duration.unwrap_or(Duration::MAX));
        let end = ((missed.as_secs_f64() * rate).ceil() as u64).min(self.plan.count.unwrap_or(u64::MAX));
        let stride = self.plan.workers() as u64;
        let skipped = end.saturating_sub(self.slot).div_ceil(stride).max(1);
        self.slot += skipped * stride;
        self.fail(Failure::NotStarted, skipped);
    }

    fn stop_starting(&mut self) {
        if !std::mem::replace(&mut self.exhausted, true) {
            self.tally.starting_for = self.start.elapsed();
        }
    }

    fn launch(&mut self, intended: Instant) {
        let Plan { address, client, request, timeout, .. } = self.plan;
        let key = self.flights.vacant_key();
        match Exchange::start(*address, client, request.as_ref(), self.poller.registry(), Token(key)) {
            Ok(exchange) => {
                let deadline = intended + *timeout;
                self.flights.insert(Flight { exchange, intended, deadline, counted: false });
                self.deadlines.insert((deadline, key));
                self.advance(key);
            }
            Err(failure) => self.fail(failure, 1),
        }
    }

    fn advance(&mut self, key: usize) {
        let Some(flight) = self.flights.get_mut(key) else { return };
        let stage = flight.exchange.stage();
        let mut step = flight.exchange.advance();
        if !flight.counted && flight.exchange.succeeded.take_if(|end| *end > flight.deadline).is_some() {
            step = Err(Failure::TimedOut(stage));
        }
        if let Some(end) = flight.exchange.succeeded
            && !std::mem::replace(&mut flight.counted, true)
        {
            let exchange = &flight.exchange;
            let micros = |at: Instant| (at - flight.intended).as_micros() as u64;
            self.tally.handshake.saturating_record(micros(exchange.handshake_done.unwrap_or(end)));
            self.tally.total.saturating_record(micros(end));
            self.tally.reply_bytes += exchange.reply_bytes;
            self.tally.last_success = end - self.start;
            if let Some(agreement) = exchange.agreement(&self.plan.client) {
                *self.tally.agreements.entry(agreement).or_default() += 1;
            }
            self.progress.succeeded.fetch_add(1, Relaxed);
            self.deadlines.remove(&(flight.deadline, key));
            flight.deadline = end + CLOSE_GRACE;
            self.deadlines.insert((flight.deadline, key));
        }
        match step {
            Ok(Step::Waiting) => {}
            Ok(Step::Busy) if self.runnable.contains(&key) => {}
            Ok(Step::Busy) => self.runnable.push(key),
            Ok(Step::Finished) => self.retire(key),
            Err(failure) => {
                self.retire(key);
                self.fail(failure, 1);
            }
        }
    }

    fn expire(&mut self, now: Instant) {
        while let Some(&(_, key)) = self.deadlines.first().filter(|(deadline, _)| *deadline <= now) {
            let flight = &self.flights[key];
            if !flight.counted {
                self.fail(Failure::TimedOut(flight.exchange.stage()), 1);
            }
            self.retire(key);
        }
    }

    fn retire(&mut self, key: usize) {
        let flight = self.flights.remove(key);
        self.deadlines.remove(&(flight.deadline, key));
        if flight.counted {
            self.plan.client.remember(flight.exchange.visitor());
        }
    }

    fn fail(&mut self, failure: Failure, count: u64) {
        *self.tally.failures.entry(failure).or_default() += count;
        self.progress.failed.fetch_add(count, Relaxed);
    }
}

struct Flight {
    exchange: Exchange,
    intended: Instant,
    deadline: Instant,
    counted: bool,
}

/// Making a hello costs a key generation, so a backlog of starts must take turns with reading replies.
const STARTS_PER_TURN: usize = 16;

/// How long a connection that has succeeded waits for the server's FIN before it resets.
const CLOSE_GRACE: Duration = Duration::from_millis(250);
