//! What rustls is given: its own provider on aws-lc, with some parts exchanged.

#[cfg(not(feature = "fips"))]
mod aead;
#[cfg(not(feature = "fips"))]
mod key_schedule;
#[cfg(not(feature = "fips"))]
mod sha256;
#[cfg(not(feature = "fips"))]
mod suites;

use rustls::crypto::aws_lc_rs::default_provider;
use rustls::crypto::{CryptoProvider, SecureRandom};

#[cfg(not(feature = "fips"))]
use self::suites::suite;
use crate::{batch, random};

/// A server's provider of the cipher suites and the one group with these code points.
pub fn provider(suites: impl Iterator<Item = u16>, group: u16) -> CryptoProvider {
    CryptoProvider {
        cipher_suites: suites.filter_map(suite).collect(),
        kx_groups: batch::group(group.into()).into_iter().collect(),
        secure_random: &random::Generator,
        ..default_provider()
    }
}

/// The version of the AWS-LC FIPS module that does all the cryptography, or `None` without the `fips` feature.
pub fn fips_module() -> Option<&'static str> {
    random::Generator.fips().then(aws_lc_rs::awslc_version)
}

/// As rustls has it: our lighter parts work outside the module.
#[cfg(feature = "fips")]
fn suite(code: u16) -> Option<rustls::SupportedCipherSuite> {
    rustls::crypto::aws_lc_rs::ALL_CIPHER_SUITES
        .iter()
        .copied()
        .find(|suite| u16::from(suite.suite()) == code)
}
