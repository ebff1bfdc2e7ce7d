//! The pause, as a handler sees it.

use std::sync::Arc;

use super::id::Id;
use super::mailbox::{Mailbox, Message};
use crate::handshake::{Decision, Hello};

/// A [`Hello`] that waits for a handler's [`Decision`]. Dropping it refuses the client.
#[derive(Debug)]
#[must_use = "dropping it refuses the client"]
pub struct Paused<'a> {
    pub(super) hello: &'a mut Hello,
    /// Starts as a refusal. `None` once it is deferred.
    pub(super) decision: &'a mut Option<Decision>,
    pub(super) mailbox: &'a Arc<Mailbox>,
    pub(super) id: Id,
}

impl Paused<'_> {
    /// Ends the pause.
    pub fn decide(self, decision: Decision) {
        *self.decision = Some(decision);
    }

    /// Leaves the decision for later, on any thread. The handshake's deadline and the caps still apply.
    pub fn defer(self) -> Deferred {
        *self.decision = None;
        Deferred { mailbox: self.mailbox.clone(), id: self.id, decision: Decision::Refuse }
    }

    /// The hello.
    pub fn hello(&self) -> &Hello {
        self.hello
    }

    /// The hello, to set its certificate or ALPN protocols.
    pub fn hello_mut(&mut self) -> &mut Hello {
        self.hello
    }
}

/// A [`Decision`] still to be made. Dropping it refuses the client.
#[derive(Debug)]
#[must_use = "dropping it refuses the client"]
pub struct Deferred {
    mailbox: Arc<Mailbox>,
    id: Id,
    decision: Decision,
}

impl Deferred {
    /// Ends the pause. If the client has gone by now, it has no effect.
    pub fn decide(mut self, decision: Decision) {
        self.decision = decision;
    }
}

impl Drop for Deferred {
    fn drop(&mut self) {
        self.mailbox.send(Message::Decided(self.id, std::mem::replace(&mut self.decision, Decision::Refuse)));
    }
}
