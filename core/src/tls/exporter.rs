//! Keying material (RFC 8446 section 7.5). rustls's unbuffered connection exports none, but it logs the secret.

use std::fmt;
use std::sync::{Arc, OnceLock};

use rustls::SupportedCipherSuite;
use rustls::crypto::aws_lc_rs::ALL_CIPHER_SUITES;
use rustls::crypto::tls13::OkmBlock;
use zeroize::Zeroizing;

use super::KeyLog;

/// Stands in for the key log of one handshake, and keeps its exporter secret.
pub(crate) struct Exporter {
    secret: OnceLock<OkmBlock>,
    log: Option<Arc<KeyLog>>,
}

impl Exporter {
    pub(crate) fn new(log: Option<Arc<KeyLog>>) -> Arc<Self> {
        Arc::new(Self { secret: OnceLock::new(), log })
    }

    /// `None` in TLS 1.2, or if `label` or `length` is too long to be encoded.
    pub(crate) fn export(&self, suite: u16, label: &[u8], context: &[u8], length: usize) -> Option<Vec<u8>> {
        let is_it = |each: &&SupportedCipherSuite| u16::from(each.suite()) == suite;
        let suite = ALL_CIPHER_SUITES.iter().find(is_it)?.tls13()?;
        let hash = suite.common.hash_provider;
        let expand_label = |secret: &OkmBlock, label: &[u8], context: &[u8], length: usize| {
            let total = u16::try_from(length).ok()?.to_be_bytes();
            let (label_length, context) =
                (u8::try_from(PREFIX.len() + label.len()).ok()?, hash.hash(context));
            let context_length = u8::try_from(context.as_ref().len()).ok()?;
            let info = [&total[..], &[label_length], PREFIX, label, &[context_length], context.as_ref()];
            let mut output = vec![0; length];
            suite
                .hkdf_provider
                .expander_for_okm(secret)
                .expand_slice(&info, &mut output)
                .ok()
                .map(|()| output)
        };
        let for_label = Zeroizing::new(expand_label(self.secret.get()?, label, &[], hash.output_len())?);
        expand_label(&OkmBlock::new(&for_label), b"exporter", context, length)
    }
}

impl rustls::KeyLog for Exporter {
    fn log(&self, label: &str, client_random: &[u8], secret: &[u8]) {
        if label == "EXPORTER_SECRET" {
            self.secret.get_or_init(|| OkmBlock::new(secret));
        }
        self.log.iter().for_each(|log| log.log(label, client_random, secret));
    }
}

impl fmt::Debug for Exporter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Exporter")
    }
}

const PREFIX: &[u8] = b"tls13 ";
