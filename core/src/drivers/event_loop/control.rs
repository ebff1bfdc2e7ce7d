//! What a server's workers and its owner share.

use std::collections::HashSet;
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

#[derive(Default)]
struct Retry {
    /// Why the addresses that are not bound could not be.
    unbound: Diagnostics,
    /// Whether a thread is trying them again.
    is_running: bool,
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
        retry.unbound = self.bind();
        found.extend(retry.unbound.clone());
        self.tell_all();
        if retry.unbound.has_errors() && !retry.is_running {
            let control = Arc::downgrade(self);
            let keep_trying = move || {
                thread::sleep(BIND_AGAIN);
                while control.upgrade().is_some_and(|control| !control.bind_again()) {
                    thread::sleep(BIND_AGAIN);
                }
            };
            match thread::Builder::new().name("handclasp-bind".into()).spawn(keep_trying) {
                Ok(_) => retry.is_running = true,
                Err(error) => tracing::error!(%error, "only a reload will try those addresses again"),
            }
        }
    }

    /// Says whether there is nothing left to try.
    fn bind_again(&self) -> bool {
        let (mut retry, generation, known) =
            (self.changing.lock(), self.engine.generation(), self.listeners.current());
        let (unbound, known) =
            (self.bind(), HashSet::<_>::from_iter(known.iter().map(|bound| bound.address)));
        for bound in self.listeners.current().iter().filter(|bound| !known.contains(&bound.address)) {
            tracing::info!(port = bound.port().name(), address = %bound.address, "listening after all");
            self.tell_all();
        }
        retry.is_running = unbound.has_errors();
        let before = std::mem::replace(&mut retry.unbound, unbound.clone());
        // A reload takes this lock while it holds the engine's.
        drop(retry);
        if before != unbound {
            self.engine.amend(generation, &before, &unbound);
        }
        !unbound.has_errors()
    }

    /// Gives why some addresses could not be bound.
    fn bind(&self) -> Diagnostics {
        match self.service.drain.has_begun() {
            true => Diagnostics::default(),
            false => self.listeners.follow(&self.engine.ports()),
        }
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

    pub(super) fn tell_all(&self) {
        self.mailboxes.iter().for_each(|mailbox| mailbox.send(Message::Changed));
    }
}

/// Its poller, a second handle on that, and its waker.
const DESCRIPTORS_PER_WORKER: usize = 3;
const BIND_AGAIN: Duration = Duration::from_secs(1);
