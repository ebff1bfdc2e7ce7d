//! What a server's workers and its owner share.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::listeners::Listeners;
use super::mailbox::{Mailbox, Message};
use crate::admission::{Counters, Drain, ServerStats};
use crate::base::diagnostic::Diagnostics;
use crate::base::sync::Mutex;
use crate::base::sys;
use crate::config::Config;
use crate::engine::Engine;
use crate::handshake::Vet;

pub(super) struct Control {
    pub(super) engine: Engine,
    pub(super) listeners: Listeners,
    pub(super) mailboxes: Vec<Arc<Mailbox>>,
    pub(super) counters: Counters,
    pub(super) drain: Drain,
    /// Keeps reloads, start-up and shutdown from changing the listeners at once. Workers never take it to serve.
    changing: Mutex<()>,
}

impl Control {
    pub(super) fn new(engine: Engine, listeners: Listeners, mailboxes: Vec<Arc<Mailbox>>) -> Self {
        engine.admission().listen(sys::descriptor_limit(), Instant::now());
        let (counters, drain, changing) = Default::default();
        Self { engine, listeners, mailboxes, counters, drain, changing }
    }

    pub(super) fn follow_engine(&self, found: &mut Diagnostics) {
        let _changing = self.changing.lock();
        if !self.drain.has_begun() {
            self.listeners.follow(&self.engine.ports(), found);
        }
        self.tell_all();
    }

    pub(super) fn shut_down(&self) {
        let _changing = self.changing.lock();
        self.listeners.stop_deferring();
        self.drain.begin(&self.engine.admission().limits(), Instant::now());
        self.tell_all();
    }

    pub(super) fn stop(&self) {
        let _changing = self.changing.lock();
        self.drain.stop();
        self.listeners.close();
        self.tell_all();
    }

    pub(super) fn stats(&self) -> ServerStats {
        let accepted = self.mailboxes.iter().map(|mailbox| mailbox.accepted.load(Relaxed)).collect();
        self.counters.read(self.engine.admission(), accepted)
    }

    fn tell_all(&self) {
        self.mailboxes.iter().for_each(|mailbox| mailbox.send(Message::Changed));
    }
}

impl Vet for Control {
    fn vet(&self, config: &Config, found: &mut Diagnostics) {
        self.listeners.try_out(config, found);
    }
}
