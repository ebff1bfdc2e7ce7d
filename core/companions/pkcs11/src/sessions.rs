//! The sessions of a module that no one is using, and those who wait for one.

use std::collections::VecDeque;
use std::sync::mpsc::{self, Receiver, SendError, Sender};
use std::sync::{Arc, Weak};
use std::time::Instant;

use cryptoki::object::{Attribute, AttributeType, ObjectClass, ObjectHandle};
use cryptoki::session::Session;
use cryptoki::slot::Slot;
use handclasp::Diagnostic;

use crate::faults::{NO_KEY, failed};
use crate::uri::{KeyName, TokenName};

#[derive(Default)]
pub(crate) struct Sessions {
    /// Each under the name by which its token was last found.
    idle: Vec<(TokenName, Login)>,
    /// First come, first served. Otherwise a thread that has just signed would keep its session for ever.
    waiting: VecDeque<(Slot, Instant, Sender<Login>)>,
}

impl Sessions {
    pub(crate) fn take(&mut self, token: &TokenName) -> Option<Login> {
        let at = self.idle.iter().rposition(|(name, _)| name == token)?;
        Some(self.idle.remove(at).1)
    }

    /// Where the next free session in `slot` will arrive, if that is before `deadline`.
    pub(crate) fn wait(&mut self, slot: Slot, deadline: Instant) -> Receiver<Login> {
        let ((sender, receiver), now) = (mpsc::channel(), Instant::now());
        self.waiting.retain(|(_, until, _)| now < *until);
        // Another URI may name the same token in other words.
        match self.idle.iter().position(|(_, login)| login.slot == slot) {
            Some(at) => drop(sender.send(self.idle.remove(at).1)),
            None => self.waiting.push_back((slot, deadline, sender)),
        }
        receiver
    }

    pub(crate) fn give_back(&mut self, token: &TokenName, mut login: Login) {
        while let Some(at) = self.waiting.iter().position(|(slot, ..)| *slot == login.slot) {
            let (.., waiter) = self.waiting.remove(at).expect("it was just found");
            let Err(SendError(unwanted)) = waiter.send(login) else { return };
            login = unwanted;
        }
        self.idle.push((token.clone(), login));
    }

    /// They close when they are dropped.
    pub(crate) fn take_all(&mut self, token: &TokenName) -> Vec<Login> {
        self.idle.extract_if(.., |(name, _)| name == token).map(|(_, login)| login).collect()
    }
}

/// A session that sees the token's private keys.
pub(crate) struct Login {
    pub(crate) session: Session,
    pub(crate) slot: Slot,
    /// By the identity of each name, so that a key which is opened again is looked for again.
    keys: Vec<(Weak<KeyName>, Found)>,
}

#[derive(Clone, Copy)]
pub(crate) struct Found {
    pub(crate) handle: ObjectHandle,
    /// Whether each signature needs the PIN again.
    pub(crate) always_authenticate: bool,
}

impl Login {
    pub(crate) fn new(session: Session, slot: Slot) -> Self {
        Self { session, slot, keys: Vec::new() }
    }

    pub(crate) fn key(&mut self, name: &Arc<KeyName>) -> Result<Found, Diagnostic> {
        if let Some((_, key)) = self.keys.iter().find(|(known, _)| known.as_ptr() == Arc::as_ptr(name)) {
            return Ok(*key);
        }
        let mut template = vec![Attribute::Class(ObjectClass::PRIVATE_KEY)];
        template.extend(name.label.clone().map(Attribute::Label));
        template.extend(name.id.clone().map(Attribute::Id));
        let found = self.session.find_objects(&template).map_err(failed)?;
        let [handle] = found[..] else {
            let message = format!("{} private keys on the token match the key URI", found.len());
            return Err(Diagnostic::error(NO_KEY, message, "name exactly one, by `object` or `id`"));
        };
        // A module from before version 2.20 does not know the attribute.
        let asked = self.session.get_attributes(handle, &[AttributeType::AlwaysAuthenticate]);
        let always_authenticate = matches!(asked.as_deref(), Ok([Attribute::AlwaysAuthenticate(true)]));
        let key = Found { handle, always_authenticate };
        self.keys.retain(|(known, _)| known.strong_count() > 0);
        self.keys.push((Arc::downgrade(name), key));
        Ok(key)
    }
}
