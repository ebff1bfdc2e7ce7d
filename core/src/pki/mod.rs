//! Certificates, keys and CRLs: reading them, and judging a chain.

pub(crate) mod certificate_set;
pub(crate) mod key_files;
pub(crate) mod name_index;
pub(crate) mod responder;
pub(crate) mod trusted_server;
pub(crate) mod validation;
pub(crate) mod x509;
