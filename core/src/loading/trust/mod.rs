//! From a port's CAs, pins and CRLs, as they are and as they were, to its client policy.

mod advice;
mod ca_history;
mod crl_history;
pub(crate) mod fetched;
mod guessed;
mod inputs;
mod loader;
mod preview;
#[cfg(test)]
mod tests;
mod withdrawal;

pub(crate) use loader::{TenantTrust, TrustLoader};
