//! Connections that only occupy the server: idle, silent and dripping.

use std::collections::{BTreeSet, VecDeque};
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use mio::{Events, Token};
use serde::Serialize;

use super::exchange::{Exchange, Socket, Step, is_not_ready};
use super::failure::{Failure, Stage};
use super::plan::{CrowdPlan, Plan};
use super::poller::Poller;

/// A plan's crowd, held open by a thread of its own until it is dispersed or dropped.
#[derive(Debug)]
pub struct Crowd {
    leave: Arc<AtomicBool>,
    thread: Option<JoinHandle<io::Result<CrowdReport>>>,
}

impl Crowd {
    /// Opens `plan.crowd`, and returns once each connection is open or has failed, or `stop` is set.
    pub fn gather(plan: &Plan, stop: &AtomicBool) -> Result<Self> {
        plan.check()?;
        let mut keeper = Keeper::new(plan.clone())?;
        while keeper.untried > 0 && !stop.load(Relaxed) {
            keeper.turn()?;
        }
        keeper.report.at_start =
            keeper.members.iter().filter(|member| member.phase == Phase::Open).count() as u64;
        let leave = Arc::new(AtomicBool::new(false));
        let left = leave.clone();
        let thread = thread::Builder::new().spawn(move || {
            while !left.load(Relaxed) {
                keeper.turn()?;
            }
            Ok(keeper.report)
        })?;
        Ok(Self { leave, thread: Some(thread) })
    }

    /// Resets every connection.
    pub fn disperse(mut self) -> Result<CrowdReport> {
        Ok(self.join().context("the crowd's thread panicked")??)
    }

    fn join(&mut self) -> Option<io::Result<CrowdReport>> {
        self.leave.store(true, Relaxed);
        self.thread.take()?.join().ok()
    }
}

impl Drop for Crowd {
    fn drop(&mut self) {
        self.join();
    }
}

/// What became of a crowd.
#[derive(Clone, Debug, Default, Serialize)]
pub struct CrowdReport {
    /// How many were open when the run began.
    pub at_start: u64,
    pub idle: Held,
    pub silent: Held,
    pub dripping: Held,
    /// Why the first one that failed to open did so.
    pub first_failure: Option<Failure>,
}

/// What became of the connections of one kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Held {
    pub opened: u64,
    pub failed_to_open: u64,
    /// How many of those opened the server then closed.
    pub dropped: u64,
}

struct Keeper {
    plan: Plan,
    poller: Poller,
    events: Events,
    members: Vec<Member>,
    queue: VecDeque<usize>,
    timers: BTreeSet<(Instant, usize)>,
    opening: usize,
    untried: usize,
    report: CrowdReport,
}

impl Keeper {
    fn new(plan: Plan) -> io::Result<Self> {
        let CrowdPlan { idle, silent, dripping, .. } = plan.crowd;
        let members: Vec<_> = [(Kind::Idle, idle), (Kind::Silent, silent), (Kind::Dripping, dripping)]
            .into_iter()
            .flat_map(|(kind, count)| std::iter::repeat_n(kind, count))
            .map(|kind| Member { kind, link: None, phase: Phase::Opening, tried: false, timer: None })
            .collect();
        Ok(Self {
            plan,
            poller: Poller::new()?,
            events: Events::with_capacity(256),
            queue: (0..members.len()).collect(),
            timers: BTreeSet::new(),
            opening: 0,
            untried: members.len(),
            members,
            report: CrowdReport::default(),
        })
    }

    fn turn(&mut self) -> io::Result<()> {
        for _ in self.opening..OPENING_AT_ONCE {
            let Some(key) = self.queue.pop_front() else { break };
            self.opening += 1;
            match self.connect(key) {
                Ok(link) => {
                    self.members[key].link = Some(link);
                    self.set_timer(key, Some(self.plan.timeout));
                }
                Err(failure) => self.lose(key, failure),
            }
        }
        let more = !self.queue.is_empty() && self.opening < OPENING_AT_ONCE;
        let wake = if more { Some(Instant::now()) } else { self.timers.first().map(|(at, _)| *at) };
        self.poller.wait(&mut self.events, wake)?;
        for key in self.events.iter().map(|event| event.token().0).collect::<Vec<_>>() {
            self.advance(key);
        }
        let now = Instant::now();
        while let Some(&(_, key)) = self.timers.first().filter(|(at, _)| *at <= now) {
            self.set_timer(key, None);
            self.ring(key);
        }
        Ok(())
    }

    fn connect(&self, key: usize) -> Result<Link, Failure> {
        let (Plan { address, client, .. }, registry) = (&self.plan, self.poller.registry());
        let mut hello = Vec::new();
        match self.members[key].kind {
            Kind::Idle => {
                let exchange = Exchange::start(*address, client, None, registry, Token(key))?;
                return Ok(Link::Tls(Box::new(exchange.held())));
            }
            Kind::Silent => {}
            Kind::Dripping => {
                let written = client.connect()?.0.write_tls(&mut hello);
                written.map_err(|error| Failure::from_io(&error, Stage::Connect))?;
            }
        }
        Ok(Link::Tcp(Socket::connect(*address, registry, Token(key))?, hello.into()))
    }

    fn advance(&mut self, key: usize) {
        let Some(Member { link: Some(link), phase, .. }) = self.members.get_mut(key) else { return };
        match link.advance() {
            Err(failure) => self.lose(key, failure),
            Ok(reached) if reached <= *phase => {}
            Ok(Phase::Open) => self.open(key),
            Ok(reached) => {
                *phase = reached;
                self.opening -= 1;
                self.set_timer(key, Some(TIME_FOR_A_VERDICT));
            }
        }
    }

    fn open(&mut self, key: usize) {
        self.settle(key, Phase::Open);
        self.held(self.members[key].kind).opened += 1;
        self.set_timer(key, None);
        self.ring(key);
    }

    /// A member's timer means, by its state: come back, give up opening, count as open, or send the next byte.
    fn ring(&mut self, key: usize) {
        let member = &mut self.members[key];
        match (&mut member.link, member.phase == Phase::Open) {
            (None, _) => self.queue.push_back(key),
            (Some(_), false) if member.phase == Phase::AwaitingVerdict => self.open(key),
            (Some(Link::Tls(exchange)), false) => {
                let stage = exchange.stage();
                self.lose(key, Failure::TimedOut(stage));
            }
            (Some(Link::Tcp(..)), false) => self.lose(key, Failure::TimedOut(Stage::Connect)),
            (Some(Link::Tcp(socket, unsent)), true) if !unsent.is_empty() => {
                // A broken socket also raises an event, which is where it is counted.
                if socket.stream.write(&[unsent[0]]).is_ok() {
                    unsent.pop_front();
                }
                self.set_timer(key, Some(self.plan.crowd.drip_interval));
            }
            (Some(_), true) => {}
        }
    }

    fn lose(&mut self, key: usize, failure: Failure) {
        let member = &mut self.members[key];
        let kind = member.kind;
        member.link = None;
        if member.phase == Phase::Open {
            member.phase = Phase::Opening;
            self.held(kind).dropped += 1;
        } else {
            self.settle(key, Phase::Opening);
            self.held(kind).failed_to_open += 1;
            self.report.first_failure.get_or_insert(failure);
        }
        self.set_timer(key, self.plan.crowd.reopen.then_some(REOPEN_AFTER));
    }

    /// Notes that an attempt to open has ended, either way.
    fn settle(&mut self, key: usize, next: Phase) {
        self.opening -= usize::from(std::mem::replace(&mut self.members[key].phase, next) == Phase::Opening);
        if !std::mem::replace(&mut self.members[key].tried, true) {
            self.untried -= 1;
        }
    }

    fn set_timer(&mut self, key: usize, after: Option<Duration>) {
        let at = after.map(|after| Instant::now() + after);
        if let Some(old) = std::mem::replace(&mut self.members[key].timer, at) {
            self.timers.remove(&(old, key));
        }
        self.timers.extend(at.map(|at| (at, key)));
    }

    fn held(&mut self, kind: Kind) -> &mut Held {
        match kind {
            Kind::Idle => &mut self.report.idle,
            Kind::Silent => &mut self.report.silent,
            Kind::Dripping => &mut self.report.dripping,
        }
    }
}

struct Member {
    kind: Kind,
    link: Option<Link>,
    phase: Phase,
    tried: bool,
    timer: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Opening,
    /// See [`Exchange::awaits_verdict`].
    AwaitingVerdict,
    Open,
}

#[derive(Clone, Copy)]
enum Kind {
    Idle,
    Silent,
    Dripping,
}

enum Link {
    Tls(Box<Exchange>),
    /// With the bytes that it has yet to drip.
    Tcp(Socket, VecDeque<u8>),
}

impl Link {
    fn advance(&mut self) -> Result<Phase, Failure> {
        match self {
            Self::Tls(exchange) => match exchange.advance()? {
                Step::Finished => Err(Failure::Closed(exchange.stage())),
                // A held connection has no use for a flood, so what is left stays unread.
                Step::Waiting | Step::Busy if exchange.handshake_done.is_none() => Ok(Phase::Opening),
                _ if exchange.awaits_verdict() => Ok(Phase::AwaitingVerdict),
                _ => Ok(Phase::Open),
            },
            Self::Tcp(socket, _) => {
                for _ in 0..READS_PER_EVENT {
                    match socket.stream.read(&mut [0; 4096]) {
                        Ok(0) => return Err(Failure::Closed(Stage::Handshake)),
                        Ok(_) => {}
                        Err(error) if is_not_ready(&error) => break,
                        Err(error) => return Err(Failure::from_io(&error, Stage::Connect)),
                    }
                }
                Ok(if socket.stream.peer_addr().is_ok() { Phase::Open } else { Phase::Opening })
            }
        }
    }
}

/// Below any usual listen backlog, so that gathering loses no SYN.
const OPENING_AT_ONCE: usize = 64;
/// Enough for a server's whole flight and the alert and FIN behind it.
const READS_PER_EVENT: usize = 32;
const REOPEN_AFTER: Duration = Duration::from_secs(1);
/// A server that sends no ticket shows that it has admitted a client only by not closing.
const TIME_FOR_A_VERDICT: Duration = Duration::from_secs(1);
