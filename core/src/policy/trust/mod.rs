//! A port's client validation: its mode, its CAs and CRLs as loaded, and whom it allows.

mod advice;
mod allow;
mod cache;
mod crl_history;
pub(crate) mod fetched;
mod guessed;
mod inputs;
mod lapse;
mod loader;
mod memory;
mod policy;
mod summary;
#[cfg(test)]
mod tests;
mod withdrawal;

pub(crate) use loader::TrustLoader;
pub(crate) use policy::{ClientPolicy, Judgement};
pub use summary::{CrlSummary, TrustSummary, TrustedCertificate};
