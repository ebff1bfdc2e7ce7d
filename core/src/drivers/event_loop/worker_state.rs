use std::io;
use std::sync::Arc;
use std::time::Instant;

use mio::{Poll, Registry};

use super::control::Control;
use super::id::Id;
use super::mailbox::Mailbox;
use crate::admission::{Queue, Stage};
use crate::config::Limits;

/// What a connection's run may see and use of its worker.
pub(super) struct WorkerState {
    pub(super) control: Arc<Control>,
    pub(super) mailbox: Arc<Mailbox>,
    pub(super) registry: Registry,
    pub(super) limits: Arc<Limits>,
    pub(super) now: Instant,
    /// How far this worker has followed a shutdown.
    pub(super) stage: Stage,
    pub(super) key_work: Queue<Id>,
    /// Connections to run in the next turn, without waiting for an event.
    pub(super) again: Vec<Id>,
}

impl WorkerState {
    /// Made before the thread starts, so that a want of descriptors is the starter's error.
    pub(super) fn new(poll: &Poll, control: Arc<Control>, number: usize) -> io::Result<Self> {
        Ok(Self {
            mailbox: control.mailboxes[number].clone(),
            registry: poll.registry().try_clone()?,
            limits: control.engine.admission().limits().clone(),
            control,
            now: Instant::now(),
            stage: Stage::Accepting,
            key_work: Queue::default(),
            again: Vec::new(),
        })
    }
}
