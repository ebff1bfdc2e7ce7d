//! Reading CAs as an engine will, for a front end that must give its verdict before there is one.

use super::{BackendTlsConfig, ClientValidation};
use crate::base::diagnostic::{Diagnostic, Origin};
use crate::pki::key_files::{Purpose, distrusted_for, server_cas};
use crate::pki::validation::trust_files::CaFile;

impl ClientValidation {
    /// Whether an engine would take `bytes` as [CAs](Self::ca).
    pub fn check_cas(bytes: &[u8]) -> Result<(), CaError> {
        check(bytes, Purpose::Clients, CaFile::parse)
    }
}

impl BackendTlsConfig {
    /// Whether an engine would take `bytes` as [CAs](Self::ca).
    pub fn check_cas(bytes: &[u8]) -> Result<(), CaError> {
        check(bytes, Purpose::Servers, server_cas)
    }
}

/// Why some bytes cannot serve as CAs.
#[derive(Clone, Debug)]
#[allow(clippy::exhaustive_enums, reason = "a caller must not pass over a new way to distrust")]
pub enum CaError {
    /// The trust settings of one of them rule out this use.
    Distrusted(Diagnostic),
    /// Anything else.
    Invalid(Diagnostic),
}

fn check<T>(
    bytes: &[u8],
    purpose: Purpose,
    parse: fn(&[u8], &Origin) -> Result<T, Diagnostic>,
) -> Result<(), CaError> {
    let origin = Origin::default();
    match parse(bytes, &origin) {
        Ok(_) => Ok(()),
        Err(why) if distrusted_for(purpose, bytes, &origin).next().is_some() => Err(CaError::Distrusted(why)),
        Err(why) => Err(CaError::Invalid(why)),
    }
}
