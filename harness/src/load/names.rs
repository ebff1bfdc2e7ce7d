//! The names by which people know groups and cipher suites.

use anyhow::{Context, Result};
use rustls::SupportedCipherSuite;
use rustls::crypto::SupportedKxGroup;
use rustls::crypto::aws_lc_rs::{ALL_CIPHER_SUITES, ALL_KX_GROUPS};

pub(super) fn find_group(name: &str) -> Result<&'static dyn SupportedKxGroup> {
    let wanted = match name.to_ascii_lowercase().as_str() {
        "p-256" | "prime256v1" => "secp256r1",
        "p-384" => "secp384r1",
        _ => name,
    };
    find("group", wanted, ALL_KX_GROUPS, |group| group_name(group.name()))
}

pub(super) fn find_cipher(name: &str) -> Result<SupportedCipherSuite> {
    find("cipher suite", name, ALL_CIPHER_SUITES, |suite| cipher_name(suite.suite()))
}

/// The name in the IANA registry, which capitalises the hybrids of NIST curves.
pub(super) fn group_name(group: rustls::NamedGroup) -> String {
    let name = format!("{group:?}");
    if name.contains("MLKEM") { name.replace("secp", "SecP") } else { name }
}

/// The name in the IANA registry, where rustls marks TLS 1.3 suites with a prefix of its own.
pub(super) fn cipher_name(suite: rustls::CipherSuite) -> String {
    format!("{suite:?}").replace("TLS13_", "TLS_")
}

fn find<T: Copy>(what: &str, wanted: &str, all: &[T], name: impl Fn(&T) -> String) -> Result<T> {
    all.iter().find(|item| name(item).eq_ignore_ascii_case(wanted)).copied().with_context(|| {
        let known: Vec<_> = all.iter().map(&name).collect();
        format!("unknown {what} {wanted:?}; choose from {}", known.join(", "))
    })
}
