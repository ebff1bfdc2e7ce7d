//! Certificates, keys and CRLs: reading them, and judging a chain.

pub(crate) mod key_files;
pub(crate) mod validation;
pub(crate) mod x509;
