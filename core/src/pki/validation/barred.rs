//! The anchors and pins that a port holds, and admits no one by.
//!
//! They are not simply left out, since that would turn the CAs below them into anchors, free of their CRLs.

use std::collections::HashMap;

use super::reason::RejectionReason;
use super::refusal::Refusal;
use crate::pki::x509::{Certificate, Fingerprint};

#[derive(Clone, Debug, Default)]
pub(crate) struct Barred(HashMap<Fingerprint, Bar>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Bar {
    /// It has just gone from its file, which may be in the middle of being copied.
    Missing,
    /// It has stayed away.
    Withdrawn,
    /// It is an anchor only for want of its issuer, and something that the port lists may belong above it.
    Guessed,
}

/// Whose chain is judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Client {
    New,
    Connected,
}

impl Barred {
    /// `top` is the anchor of a path, or a pinned certificate.
    pub(crate) fn check(&self, top: &Certificate, client: Client) -> Result<(), Refusal> {
        if self.0.is_empty() {
            return Ok(());
        }
        let fault = match self.0.get(&top.fingerprint()) {
            None => return Ok(()),
            Some(Bar::Missing) if client == Client::Connected => return Ok(()),
            Some(Bar::Missing | Bar::Withdrawn) => "has gone from the file that listed it",
            Some(Bar::Guessed) => {
                "is not self-signed, and is neither in `anchor_files` nor under a listed root"
            }
        };
        Err(Refusal::new(RejectionReason::UnknownIssuer, top, fault))
    }
}

impl FromIterator<(Fingerprint, Bar)> for Barred {
    fn from_iter<I: IntoIterator<Item = (Fingerprint, Bar)>>(all: I) -> Self {
        Self(HashMap::from_iter(all))
    }
}
