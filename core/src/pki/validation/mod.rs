//! Whether a client's chain is valid: CAs, paths, signatures and revocation, and the verdict that they lead to.

pub(crate) mod authority;
pub(crate) mod crl;
mod headers;
mod identity;
pub(crate) mod path;
pub(crate) mod rejection;
pub(crate) mod revocation;
pub(crate) mod signature;

pub use identity::{Identity, Verdict};
pub use rejection::{Rejection, RejectionReason};
