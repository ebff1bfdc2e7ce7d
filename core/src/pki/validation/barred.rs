//! The CAs and pins that a port holds, and admits no one by.
//!
//! They are not simply left out, since that would turn the CAs below them into anchors, free of their CRLs.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use super::reason::RejectionReason;
use super::refusal::Refusal;
use super::trust_files::Trusted;
use crate::pki::x509::{Certificate, Fingerprint};

#[derive(Clone, Debug, Default)]
pub(crate) struct Barred {
    tops: HashMap<Fingerprint, Bar>,
    restrained: Vec<(Trusted, Restraint)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Bar {
    /// It has just gone from its file, which may be in the middle of being copied.
    Missing,
    /// It has stayed away.
    Withdrawn,
    /// It is an anchor only for want of its issuer, and something that the port lists may belong above it.
    Guessed,
}

/// Why a CA admits no one wherever it stands on a path, and whoever presents it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Restraint {
    Distrusted,
    /// It was both under this trust domain's bundle and trusted outside it. Under a bundle it still serves.
    Bundled(String),
}

/// Whose chain is judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Client {
    New,
    Connected,
}

impl Barred {
    pub(crate) fn new(
        tops: impl Iterator<Item = (Fingerprint, Bar)>,
        restrained: Vec<(Trusted, Restraint)>,
    ) -> Self {
        Self { tops: tops.collect(), restrained }
    }

    /// `is_bound` says whether a bundle holds the path to its trust domain.
    pub(crate) fn check_path(&self, path: &[Arc<Certificate>], is_bound: bool) -> Result<(), Refusal> {
        let mut applying =
            self.restrained.iter().filter(|(_, why)| !is_bound || *why == Restraint::Distrusted);
        applying.try_for_each(|(ca, why)| match path.iter().find(|each| each.same_entity(&ca.certificate)) {
            Some(ca) => Err(Refusal::new(RejectionReason::UnknownIssuer, ca, why.to_string())),
            None => Ok(()),
        })
    }

    /// `top` is the anchor of a path, or a pinned certificate.
    pub(crate) fn check(&self, top: &Certificate, client: Client) -> Result<(), Refusal> {
        if self.tops.is_empty() {
            return Ok(());
        }
        let fault = match self.tops.get(&top.fingerprint()) {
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

impl fmt::Display for Restraint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Distrusted => f.write_str("was marked as distrusted"),
            Self::Bundled(domain) => write!(f, "was held to `{domain}` by a bundle that no longer holds it"),
        }
    }
}
