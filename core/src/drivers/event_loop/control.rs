//! What a server's workers and its owner share.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use super::listeners::Listeners;
use super::mailbox::{Mailbox, Message};
use crate::admission::{ServerStats, Service};
use crate::base::diagnostic::Diagnostics;
use crate::base::sync::Mutex;
use crate::base::sys;
use crate::engine::Engine;

pub(super) struct Control {
    pub(super) engine: Engine,
    pub(super) listeners: Listeners,
    pub(super) mailboxes: Vec<Arc<Mailbox>>,
    pub(super) service: Arc<Service>,
    /// Keeps reloads, start-up and shutdown from changing the listeners at once. Workers never take it to serve.
    changing: Mutex<Retry>,
}

/// Whether a thread is trying again the addresses that could not be bound.
#[derive(Default, PartialEq)]
enum Retry {
    #[default]
    Idle,
    Running,
}

impl Control {
    pub(super) fn new(engine: Engine, listeners: Listeners, mailboxes: Vec<Arc<Mailbox>>) -> Self {
        engine.admission().reserve(
            mailboxes.len() * DESCRIPTORS_PER_WORKER,
            sys::descriptor_limit(),
            Instant::now(),
        );
        let service = Service::new(engine.admission().clone(), None);
        Self { engine, listeners, mailboxes, service, changing: Mutex::default() }
    }

    pub(super) fn follow_engine(self: &Arc<Self>, found: &mut Diagnostics) {
        let mut retry = self.changing.lock();
        let is_whole = self.service.drain.has_begun() || self.listeners.follow(&self.engine.ports(), found);
        self.tell_all();
        if !is_whole && *retry == Retry::Idle {
            let control = Arc::downgrade(self);
            let keep_trying = move || {
                thread::sleep(BIND_AGAIN);
                while control.upgrade().is_some_and(|control| !control.bind_again()) {
                    thread::sleep(BIND_AGAIN);
                }
            };
            match thread::Builder::new().name("handclasp-bind".into()).spawn(keep_trying) {
                Ok(_) => *retry = Retry::Running,
                Err(error) => tracing::error!(%error, "only a reload will try those addresses again"),
            }
        }
    }

    /// Says whether there is nothing left to try.
    fn bind_again(&self) -> bool {
        let (mut retry, before) = (self.changing.lock(), self.listeners.current());
        let is_whole = self.service.drain.has_begun()
            || self.listeners.follow(&self.engine.ports(), &mut Diagnostics::default());
        let now = self.listeners.current();
        for bound in now.iter().filter(|bound| !before.iter().any(|known| Arc::ptr_eq(known, bound))) {
            tracing::info!(port = bound.port().name(), address = %bound.address, "listening after all");
            self.tell_all();
        }
        if is_whole {
            *retry = Retry::Idle;
        }
        is_whole
    }

    pub(super) fn shut_down(&self) {
        let _changing = self.changing.lock();
        self.listeners.stop_deferring();
        self.service.drain.begin(&self.engine.admission().limits(), Instant::now());
        self.tell_all();
    }

    pub(super) fn stop(&self) {
        let _changing = self.changing.lock();
        self.service.drain.stop();
        self.listeners.close();
        self.tell_all();
    }

    pub(super) fn stats(&self) -> ServerStats {
        let accepted = self.mailboxes.iter().map(|mailbox| mailbox.accepted.load(Relaxed)).collect();
        self.service.stats(accepted)
    }

    fn tell_all(&self) {
        self.mailboxes.iter().for_each(|mailbox| mailbox.send(Message::Changed));
    }
}

/// Its poller, a second handle on that, and its waker.
const DESCRIPTORS_PER_WORKER: usize = 3;
const BIND_AGAIN: Duration = Duration::from_secs(1);
