//! What an acceptor and its connections share.

use std::sync::atomic::AtomicUsize;

use super::unproven::Unproven;
use crate::admission::Accepts;
use crate::handshake::Subscription;

#[derive(Debug)]
pub(super) struct Shared {
    pub(super) unproven: Unproven,
    /// The connections that have lost their place under the caps, and that their transport still holds.
    pub(super) unclosed: AtomicUsize,
    pub(super) accepted: Accepts,
    pub(super) _reloads: Subscription,
}
