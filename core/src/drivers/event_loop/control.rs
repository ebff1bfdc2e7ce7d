//! What a server's workers and its owner share.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use arc_swap::ArcSwap;

use super::listeners::Listeners;
use super::mailbox::{Mailbox, Message};
use crate::base::diagnostic::Diagnostics;
use crate::base::sync::Mutex;
use crate::config::Limits;
use crate::engine::Engine;

pub(super) struct Control {
    pub(super) engine: Engine,
    pub(super) listeners: Listeners,
    pub(super) mailboxes: Vec<Arc<Mailbox>>,
    pub(super) limits: ArcSwap<Limits>,
    pub(super) counters: Counters,
    /// Keeps reloads, start-up and shutdown from changing the listeners at once. Workers never take it to serve.
    changing: Mutex<()>,
    schedule: OnceLock<Schedule>,
    stopped: AtomicBool,
}

/// The two dates of a shutdown.
#[derive(Clone, Copy, Debug)]
pub(super) struct Schedule {
    pub(super) stop_accepting: Instant,
    pub(super) stop: Instant,
}

#[derive(Default)]
pub(super) struct Counters {
    pub(super) accept_errors: AtomicU64,
    pub(super) closed_idle: AtomicU64,
    pub(super) closed_lapsed: AtomicU64,
    pub(super) closed_lingering: AtomicU64,
    pub(super) closed_at_shutdown: AtomicU64,
    pub(super) panics: AtomicU64,
    pub(super) budget_spent: AtomicU64,
}

impl Control {
    pub(super) fn new(engine: Engine, listeners: Listeners, mailboxes: Vec<Arc<Mailbox>>) -> Self {
        Self {
            limits: ArcSwap::from_pointee(engine.limits_in_force()),
            engine,
            listeners,
            mailboxes,
            counters: Counters::default(),
            changing: Mutex::default(),
            schedule: OnceLock::new(),
            stopped: AtomicBool::new(false),
        }
    }

    pub(super) fn follow_engine(&self, found: &mut Diagnostics) {
        let _changing = self.changing.lock();
        self.limits.store(Arc::new(self.engine.limits_in_force()));
        if self.schedule().is_none() {
            self.listeners.follow(&self.engine.ports(), found);
        }
        self.tell_all();
    }

    pub(super) fn shut_down(&self) {
        let _changing = self.changing.lock();
        self.schedule.get_or_init(|| {
            self.listeners.stop_deferring();
            let limits = self.limits.load();
            let stop_accepting = Instant::now() + limits.shutdown_delay;
            Schedule { stop_accepting, stop: stop_accepting + limits.drain_timeout }
        });
        self.tell_all();
    }

    pub(super) fn stop(&self) {
        self.stopped.store(true, Release);
        self.tell_all();
    }

    pub(super) fn schedule(&self) -> Option<Schedule> {
        self.schedule.get().copied()
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.stopped.load(Acquire)
    }

    pub(super) fn stats(&self) -> ServerStats {
        let counters = &self.counters;
        ServerStats {
            connections: self.engine.gate().connections(),
            max_connections: self.limits.load().max_connections,
            accepted: self.mailboxes.iter().map(|mailbox| mailbox.accepted.load(Relaxed)).collect(),
            accept_errors: counters.accept_errors.load(Relaxed),
            closed_idle: counters.closed_idle.load(Relaxed),
            closed_lapsed: counters.closed_lapsed.load(Relaxed),
            closed_lingering: counters.closed_lingering.load(Relaxed),
            closed_at_shutdown: counters.closed_at_shutdown.load(Relaxed),
            panics: counters.panics.load(Relaxed),
            budget_spent: counters.budget_spent.load(Relaxed),
        }
    }

    fn tell_all(&self) {
        self.mailboxes.iter().for_each(|mailbox| mailbox.send(Message::Changed));
    }
}

/// A reading of a [`Server`](super::Server)'s counters.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ServerStats {
    /// Client sockets now open, at any stage.
    pub connections: usize,
    /// The cap on those, configured or derived.
    pub max_connections: Option<usize>,
    /// Connections accepted, by worker.
    pub accepted: Vec<u64>,
    /// Accepts that failed, nearly always for want of descriptors.
    pub accept_errors: u64,
    /// Connections closed for passing no data.
    pub closed_idle: u64,
    /// Connections closed because their certificate was revoked or expired.
    pub closed_lapsed: u64,
    /// Finished connections that stopped waiting for their client's close, to make room for another.
    pub closed_lingering: u64,
    /// Connections still open when the time to drain ran out.
    pub closed_at_shutdown: u64,
    /// Connections lost to a panic.
    pub panics: u64,
    /// Turns of a worker that ended with handshakes still waiting.
    pub budget_spent: u64,
}
