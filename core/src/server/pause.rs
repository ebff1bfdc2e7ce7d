//! The pause, as a handler sees it.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::mailbox::{Mailbox, Message};
use super::queue::Id;
use crate::handshake::Hello;
use crate::material::KeyPair;

/// A hello that waits for a decision. It derefs to the [`Hello`]. Dropping it lets the listener's mode decide.
#[derive(Debug)]
pub struct Pause<'a> {
    pub(super) hello: &'a mut Hello,
    pub(super) decision: &'a mut Decision,
    pub(super) mailbox: &'a Arc<Mailbox>,
    pub(super) id: Id,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Decision {
    ByListener,
    Refuse,
    Passthrough,
    Later,
}

impl Pause<'_> {
    /// Refuses the client with an `access_denied` alert.
    pub fn refuse(self) {
        *self.decision = Decision::Refuse;
    }

    /// Opens the connection with its TLS intact. On a port that validates clients, it is closed instead.
    pub fn passthrough(self) {
        *self.decision = Decision::Passthrough;
    }

    /// Leaves the decision for later, on any thread. The handshake's deadline and the caps still apply.
    pub fn defer(self) -> Deferred {
        *self.decision = Decision::Later;
        Deferred { mailbox: self.mailbox.clone(), id: self.id, decision: Decision::Refuse, certificate: None }
    }
}

impl Deref for Pause<'_> {
    type Target = Hello;

    fn deref(&self) -> &Hello {
        self.hello
    }
}

impl DerefMut for Pause<'_> {
    fn deref_mut(&mut self) -> &mut Hello {
        self.hello
    }
}

/// A decision still to be made about a hello. Dropping it refuses the client.
///
/// If the client has gone by then, the decision has no effect.
#[derive(Debug)]
#[must_use = "dropping it refuses the client"]
pub struct Deferred {
    mailbox: Arc<Mailbox>,
    id: Id,
    decision: Decision,
    certificate: Option<KeyPair>,
}

impl Deferred {
    /// Goes on as the listener says.
    pub fn accept(mut self) {
        self.decision = Decision::ByListener;
    }

    /// Goes on with this certificate instead of the listener's.
    pub fn accept_with(mut self, certificate: KeyPair) {
        self.certificate = Some(certificate);
        self.accept();
    }

    /// As [`Pause::passthrough`].
    pub fn passthrough(mut self) {
        self.decision = Decision::Passthrough;
    }

    /// Refuses the client with an `access_denied` alert.
    pub fn refuse(self) {}
}

impl Drop for Deferred {
    fn drop(&mut self) {
        self.mailbox.send(Message::Resume(self.id, self.decision, self.certificate.take()));
    }
}
