//! Who gets in: CAs, revocation and scope, and the verdict that they lead to.

mod advice;
mod allow;
mod authority;
mod cache;
mod crl;
mod headers;
mod identity;
mod ledger;
mod loader;
mod path;
mod policy;
mod rejection;
mod revocation;
mod signature;
mod summary;
#[cfg(test)]
mod tests;

#[cfg(feature = "gateway")]
pub(crate) use authority::CaFile;
pub use identity::{Identity, Verdict};
pub(crate) use loader::TrustLoader;
pub(crate) use policy::{ClientPolicy, Judgement};
pub use rejection::{Rejection, RejectionReason};
pub(crate) use signature::{signature_schemes, verify_possession};
pub use summary::{CrlSummary, TrustSummary, TrustedCertificate};
