//! rustls's cipher suites, with lighter parts in TLS 1.3.

use std::sync::LazyLock;

use rustls::crypto::aws_lc_rs::ALL_CIPHER_SUITES;
use rustls::crypto::hash::HashAlgorithm;
use rustls::{CipherSuite, CipherSuiteCommon, SupportedCipherSuite, Tls13CipherSuite};

use super::aead::Algorithm;
use super::key_schedule;

/// The suite with this code point.
pub(super) fn suite(code: u16) -> Option<SupportedCipherSuite> {
    static TLS13: LazyLock<Vec<Tls13CipherSuite>> =
        LazyLock::new(|| ALL_CIPHER_SUITES.iter().filter_map(|suite| suite.tls13().map(lighter)).collect());
    // It looks at the processor, which aws-lc's bare hash does not.
    aws_lc_rs::init();
    let mut all = TLS13.iter().map(SupportedCipherSuite::Tls13).chain(ALL_CIPHER_SUITES.iter().copied());
    all.find(|suite| u16::from(suite.suite()) == code)
}

fn lighter(stock: &Tls13CipherSuite) -> Tls13CipherSuite {
    let mut suite = Tls13CipherSuite { common: CipherSuiteCommon { ..stock.common }, ..*stock };
    if stock.common.hash_provider.algorithm() == HashAlgorithm::SHA256 {
        (suite.common.hash_provider, suite.hkdf_provider) =
            (&key_schedule::Provider, &key_schedule::Provider);
    }
    suite.aead_alg = match stock.common.suite {
        CipherSuite::TLS13_AES_128_GCM_SHA256 => &Algorithm::Aes128Gcm,
        CipherSuite::TLS13_AES_256_GCM_SHA384 => &Algorithm::Aes256Gcm,
        CipherSuite::TLS13_CHACHA20_POLY1305_SHA256 => &Algorithm::ChaCha20Poly1305,
        _ => stock.aead_alg,
    };
    suite
}
