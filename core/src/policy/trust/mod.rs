//! A port's client validation: its mode, its CAs and CRLs as loaded, and whom it allows.

mod allow;
mod cache;
mod lapse;
mod policy;
mod summary;

pub(crate) use allow::AllowList;
pub(crate) use cache::Chains;
pub(crate) use policy::{ClientPolicy, Judgement, whole_seconds};
pub(crate) use summary::{Cas, Trust};
pub use summary::{CrlSummary, TrustSummary, TrustedCertificate};
