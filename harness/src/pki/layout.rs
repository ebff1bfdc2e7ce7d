//! The names and modes of the files in a folder.

pub(super) const CA_CERT: &str = "ca.crt";
pub(super) const CA_KEY: &str = "ca.key";
pub(super) const CRL: &str = "ca.crl";
pub(super) const RENEWED: &str = "renewed";
pub(super) const PUBLIC: u32 = 0o644;
pub(super) const SECRET: u32 = 0o600;
