//! A TLS accept engine for proxies.

#![warn(missing_docs)]

pub mod config;
#[cfg(feature = "gateway")]
pub mod gateway;

mod algorithm;
mod diagnostic;
mod material;
mod name;
mod profile;
mod store;
mod trie;
mod trust;
mod x509;
#[cfg(feature = "yaml")]
mod yaml;

pub use algorithm::{Cipher, Group, Version};
pub use diagnostic::{Diagnostic, Diagnostics, Origin, Severity};
pub use material::{KeyPair, KeyType};
pub use name::{HostPattern, Hostname};
pub use profile::Profile;
pub use trust::{
    CrlSummary, Identity, Rejection, RejectionReason, TrustSummary, TrustedCertificate, Verdict,
};
pub use x509::Fingerprint;
