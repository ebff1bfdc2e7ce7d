//! What an acceptor and its connections share.

use std::sync::Arc;

use super::unclosed::Unclosed;
use super::unproven::Unproven;
use crate::admission::Accepts;

#[derive(Debug)]
pub(super) struct Shared {
    pub(super) unproven: Unproven,
    pub(super) unclosed: Unclosed,
    pub(super) accepted: Accepts,
    /// While it lives, each load of the port is checked for QUIC.
    pub(super) _served: Arc<str>,
}
