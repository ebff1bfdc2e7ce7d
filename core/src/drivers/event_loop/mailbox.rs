//! How other threads reach a worker.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::Wake;
use std::time::{Duration, Instant};

use mio::{Registry, Token};

use super::queue::Id;
use crate::base::sync::Mutex;
use crate::handshake::Decision;

#[derive(Debug)]
pub(super) struct Mailbox {
    messages: Mutex<Vec<Message>>,
    waker: mio::Waker,
    pub(super) accepted: AtomicU64,
    /// When the worker's longest-stalled handshake last moved, for others to compare with theirs.
    /// In nanoseconds from `epoch`, and `u64::MAX` for none.
    stalest: AtomicU64,
    epoch: Instant,
}

#[derive(Debug)]
pub(super) enum Message {
    /// The listeners, the limits, a policy or the shutdown schedule.
    Changed,
    /// A cap is exceeded, and this worker has the handshake that has stalled longest.
    Shed,
    /// The same, but what ran out is descriptors.
    FreeDescriptor,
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
            stalest: u64::MAX.into(),
            epoch: Instant::now(),
        }))
    }

    pub(super) fn send(&self, message: Message) {
        let mut messages = self.messages.lock();
        if matches!(
            (messages.last(), &message),
            (Some(Message::Shed), Message::Shed)
                | (Some(Message::FreeDescriptor), Message::FreeDescriptor)
                | (Some(Message::Changed), Message::Changed)
        ) {
            return;
        }
        messages.push(message);
        let first = messages.len() == 1;
        drop(messages);
        if first && let Err(error) = self.waker.wake() {
            tracing::error!(%error, "cannot wake a worker");
        }
    }

    pub(super) fn take(&self) -> Vec<Message> {
        std::mem::take(&mut self.messages.lock())
    }

    pub(super) fn set_stalest(&self, since: Option<Instant>) {
        let nanos = |since: Instant| since.saturating_duration_since(self.epoch).as_nanos().try_into().ok();
        self.stalest.store(since.and_then(nanos).unwrap_or(u64::MAX), Release);
    }

    pub(super) fn stalest(&self) -> Option<Instant> {
        let nanos = self.stalest.load(Acquire);
        (nanos != u64::MAX).then(|| self.epoch + Duration::from_nanos(nanos))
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
