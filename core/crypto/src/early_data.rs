//! Skipping the early data of a client that holds another server's ticket (RFC 8446 section 4.2.10).
//!
//! rustls skips a record that does not decrypt, but its unbuffered API does not say so. It would meet that record
//! again with every call, and count it against the limit each time. So we watch its decrypter.

use std::cell::Cell;
use std::sync::{Arc, LazyLock};

use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::ALL_CIPHER_SUITES;
use rustls::crypto::cipher::{
    AeadKey, InboundOpaqueMessage, InboundPlainMessage, Iv, MessageDecrypter, MessageEncrypter,
    Tls13AeadAlgorithm, UnsupportedOperationError,
};
use rustls::{CipherSuiteCommon, ConnectionTrafficSecrets, SupportedCipherSuite, Tls13CipherSuite};

/// `provider`, with suites whose decrypters report to [`watch_decryption`].
pub fn with_watched_decryption(provider: &CryptoProvider) -> Arc<CryptoProvider> {
    static SUITES: LazyLock<Vec<Tls13CipherSuite>> = LazyLock::new(|| {
        let watched = |stock: &Tls13CipherSuite| Tls13CipherSuite {
            common: CipherSuiteCommon { ..stock.common },
            aead_alg: Box::leak(Box::new(Watched(stock.aead_alg))),
            ..*stock
        };
        ALL_CIPHER_SUITES.iter().filter_map(|suite| suite.tls13().map(watched)).collect()
    });
    let swap = |suite: &SupportedCipherSuite| {
        SUITES
            .iter()
            .map(SupportedCipherSuite::Tls13)
            .find(|twin| twin.suite() == suite.suite())
            .unwrap_or(*suite)
    };
    Arc::new(CryptoProvider {
        cipher_suites: provider.cipher_suites.iter().map(swap).collect(),
        ..provider.clone()
    })
}

/// Runs `step`, and says whether the last record that rustls tried to decrypt in it did decrypt.
pub fn watch_decryption<T>(step: impl FnOnce() -> T) -> (T, Option<bool>) {
    DECRYPTED.set(None);
    (step(), DECRYPTED.get())
}

thread_local!(pub(crate) static DECRYPTED: Cell<Option<bool>> = const { Cell::new(None) });

struct Watched<T>(T);

impl Tls13AeadAlgorithm for Watched<&'static dyn Tls13AeadAlgorithm> {
    fn encrypter(&self, key: AeadKey, iv: Iv) -> Box<dyn MessageEncrypter> {
        self.0.encrypter(key, iv)
    }

    fn decrypter(&self, key: AeadKey, iv: Iv) -> Box<dyn MessageDecrypter> {
        Box::new(Watched(self.0.decrypter(key, iv)))
    }

    fn key_len(&self) -> usize {
        self.0.key_len()
    }

    fn extract_keys(
        &self,
        key: AeadKey,
        iv: Iv,
    ) -> Result<ConnectionTrafficSecrets, UnsupportedOperationError> {
        self.0.extract_keys(key, iv)
    }

    fn fips(&self) -> bool {
        self.0.fips()
    }
}

impl MessageDecrypter for Watched<Box<dyn MessageDecrypter>> {
    fn decrypt<'a>(
        &mut self,
        record: InboundOpaqueMessage<'a>,
        number: u64,
    ) -> Result<InboundPlainMessage<'a>, rustls::Error> {
        let result = self.0.decrypt(record, number);
        DECRYPTED.set(Some(result.is_ok()));
        result
    }
}
