//! How other threads reach a worker.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::AcqRel;
use std::task::Wake;

use mio::{Registry, Token};

use super::id::Id;
use crate::admission::Accepts;
use crate::base::sync::Mutex;
use crate::handshake::Decision;

#[derive(Debug)]
pub(super) struct Mailbox {
    messages: Mutex<Vec<Message>>,
    waker: mio::Waker,
    /// Apart from the messages, so that a worker can close those that were shed between any two accepts.
    woken: Mutex<Vec<Id>>,
    pub(super) accepted: Accepts,
}

#[derive(Debug)]
pub(super) enum Message {
    /// The listeners, the limits, a policy or the shutdown schedule.
    Changed,
    Decided(Id, Decision),
}

impl Mailbox {
    pub(super) const TOKEN: Token = Token(usize::MAX);

    pub(super) fn new(registry: &Registry, accepted: Accepts) -> io::Result<Arc<Self>> {
        let waker = mio::Waker::new(registry, Self::TOKEN)?;
        Ok(Arc::new(Self { messages: Mutex::default(), waker, accepted, woken: Mutex::default() }))
    }

    pub(super) fn send(&self, message: Message) {
        let mut messages = self.messages.lock();
        if matches!((messages.last(), &message), (Some(Message::Changed), Message::Changed)) {
            return;
        }
        messages.push(message);
        let first = messages.len() == 1;
        drop(messages);
        self.wake_if(first);
    }

    pub(super) fn take(&self) -> Vec<Message> {
        std::mem::take(&mut self.messages.lock())
    }

    pub(super) fn take_woken(&self) -> Vec<Id> {
        std::mem::take(&mut self.woken.lock())
    }

    fn wake_if(&self, first: bool) {
        if first && let Err(error) = self.waker.wake() {
            tracing::error!(%error, "cannot wake a worker");
        }
    }
}

/// Wakes one connection. However often it is used, the worker is told once.
#[derive(Debug)]
pub(super) struct ConnectionWaker {
    mailbox: Arc<Mailbox>,
    id: Id,
    is_woken: AtomicBool,
}

impl ConnectionWaker {
    pub(super) fn new(mailbox: Arc<Mailbox>, id: Id) -> Arc<Self> {
        Arc::new(Self { mailbox, id, is_woken: AtomicBool::new(false) })
    }

    /// Call before running the connection, so that a wake during the run is not lost.
    pub(super) fn reset(&self) {
        self.is_woken.swap(false, AcqRel);
    }
}

impl Wake for ConnectionWaker {
    fn wake(self: Arc<Self>) {
        if !self.is_woken.swap(true, AcqRel) {
            let mut woken = self.mailbox.woken.lock();
            woken.push(self.id);
            let first = woken.len() == 1;
            drop(woken);
            self.mailbox.wake_if(first);
        }
    }
}
