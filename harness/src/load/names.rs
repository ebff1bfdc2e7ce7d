//! The names by which people know groups and cipher suites.

use anyhow::{Context, Result};
use handclasp::{Cipher, Group};
use rustls::SupportedCipherSuite;
use rustls::crypto::SupportedKxGroup;
use rustls::crypto::aws_lc_rs::{ALL_CIPHER_SUITES, ALL_KX_GROUPS};

pub(super) fn find_group(name: &str) -> Result<&'static dyn SupportedKxGroup> {
    // rustls has pure ML-KEM groups too, which the engine does not name.
    let wanted = name.parse().map_or(name, |group: Group| group.name());
    find("group", wanted, ALL_KX_GROUPS, |group| group_name(group.name()))
}

pub(super) fn find_cipher(name: &str) -> Result<SupportedCipherSuite> {
    let wanted = name.parse().map_or(name, |cipher: Cipher| cipher.name());
    find("cipher suite", wanted, ALL_CIPHER_SUITES, |suite| cipher_name(suite.suite()))
}

/// The name in the IANA registry, which capitalises the hybrids of NIST curves.
pub(super) fn group_name(group: rustls::NamedGroup) -> String {
    let name = format!("{group:?}");
    if name.contains("MLKEM") { name.replace("secp", "SecP") } else { name }
}

/// The name that `serve` and `check` use.
pub(super) fn cipher_name(suite: rustls::CipherSuite) -> String {
    let known = Cipher::ALL.iter().find(|cipher| cipher.code() == u16::from(suite));
    known.map_or_else(|| format!("{suite:?}"), Cipher::to_string)
}

fn find<T: Copy>(what: &str, wanted: &str, all: &[T], name: impl Fn(&T) -> String) -> Result<T> {
    all.iter().find(|item| name(item).eq_ignore_ascii_case(wanted)).copied().with_context(|| {
        let known: Vec<_> = all.iter().map(&name).collect();
        format!("unknown {what} {wanted:?}; choose from {}", known.join(", "))
    })
}
