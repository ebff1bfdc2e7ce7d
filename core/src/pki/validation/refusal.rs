//! The step of validation that failed.

use std::fmt::Display;
use std::sync::Arc;

use super::reason::RejectionReason;
use crate::pki::x509::Certificate;

#[derive(Clone, Debug)]
pub(crate) struct Refusal {
    pub(crate) reason: RejectionReason,
    /// Which certificate broke which rule, where the reason does not say it all.
    pub(crate) detail: Option<String>,
    /// From the client's certificate up, as far as it was followed.
    pub(crate) path: Vec<Arc<Certificate>>,
}

impl Refusal {
    /// `fault` goes on from the certificate's name, as in "has expired".
    pub(crate) fn new(reason: RejectionReason, certificate: &Certificate, fault: impl Display) -> Self {
        let detail = format!("{} {fault}", quoted(certificate.subject_text()));
        Self { detail: Some(detail), ..reason.into() }
    }

    pub(crate) fn on(self, path: &[Arc<Certificate>]) -> Self {
        Self { path: path.to_vec(), ..self }
    }
}

impl From<RejectionReason> for Refusal {
    fn from(reason: RejectionReason) -> Self {
        Self { reason, detail: None, path: Vec::new() }
    }
}

/// Escaped text, for a message. The peer may have chosen its length.
pub(super) fn quoted(text: &str) -> String {
    format!("`{text:.256}`")
}
