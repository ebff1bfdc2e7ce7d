//! Whether a client's chain is valid, by RFC 5280 section 6, and the verdict that this leads to.
//!
//! `search` finds paths whose signatures hold. `path` judges one, with `name_constraints` and `policies`, and then
//! `revocation` and `spiffe` do. `validator` is the way in.

pub(crate) mod authority;
pub(crate) mod barred;
mod budget;
pub(crate) mod crl;
mod headers;
mod identity;
mod name_constraints;
mod parents;
mod path;
mod policies;
mod reason;
mod refusal;
mod rejection;
pub(crate) mod revocation;
mod search;
pub(crate) mod spiffe;
pub(crate) mod trust_files;
mod validator;

pub use identity::{Identity, Verdict};
pub(crate) use path::{check_dates, check_extensions, check_purpose};
pub use reason::RejectionReason;
pub(crate) use refusal::Refusal;
pub use rejection::Rejection;
pub(crate) use rejection::{MAX_CHAIN_BYTES, MAX_PRESENTED};
pub(crate) use validator::{Validator, Verified};
