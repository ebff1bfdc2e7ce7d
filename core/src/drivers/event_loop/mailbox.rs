//! How other threads reach a worker.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::AcqRel;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::{Wake, Waker};

use mio::{Registry, Token};

use super::id::Id;
use crate::base::sync::Mutex;
use crate::handshake::Decision;

#[derive(Debug)]
pub(super) struct Mailbox {
    messages: Mutex<Vec<Message>>,
    waker: mio::Waker,
    /// Apart from the messages, so that a worker can close these between any two accepts.
    shed: Mutex<Vec<Id>>,
    pub(super) accepted: AtomicU64,
}

#[derive(Debug)]
pub(super) enum Message {
    /// The listeners, the limits, a policy or the shutdown schedule.
    Changed,
    Wake(Id),
    Decided(Id, Decision),
}

impl Mailbox {
    pub(super) const TOKEN: Token = Token(usize::MAX);

    pub(super) fn new(registry: &Registry) -> io::Result<Arc<Self>> {
        let waker = mio::Waker::new(registry, Self::TOKEN)?;
        Ok(Arc::new(Self {
            messages: Mutex::default(),
            waker,
            accepted: AtomicU64::new(0),
            shed: Mutex::default(),
        }))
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

    /// The waker by which the caps say that they have shed a connection.
    pub(super) fn shed_waker(self: &Arc<Self>, id: Id) -> Waker {
        Arc::new(OnShed(self.clone(), id)).into()
    }

    pub(super) fn take(&self) -> Vec<Message> {
        std::mem::take(&mut self.messages.lock())
    }

    pub(super) fn take_shed(&self) -> Vec<Id> {
        std::mem::take(&mut self.shed.lock())
    }

    fn wake_if(&self, first: bool) {
        if first && let Err(error) = self.waker.wake() {
            tracing::error!(%error, "cannot wake a worker");
        }
    }
}

struct OnShed(Arc<Mailbox>, Id);

impl Wake for OnShed {
    fn wake(self: Arc<Self>) {
        let mut shed = self.0.shed.lock();
        shed.push(self.1);
        let first = shed.len() == 1;
        drop(shed);
        self.0.wake_if(first);
    }
}

/// Wakes one connection. However often it is used, at most one message waits.
#[derive(Debug)]
pub(super) struct Bell {
    mailbox: Arc<Mailbox>,
    id: Id,
    rung: AtomicBool,
}

impl Bell {
    pub(super) fn new(mailbox: Arc<Mailbox>, id: Id) -> Arc<Self> {
        Arc::new(Self { mailbox, id, rung: AtomicBool::new(false) })
    }

    /// Call before running the connection, so that a ring during the run is not lost.
    pub(super) fn reset(&self) {
        self.rung.swap(false, AcqRel);
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        if !self.rung.swap(true, AcqRel) {
            self.mailbox.send(Message::Wake(self.id));
        }
    }
}
