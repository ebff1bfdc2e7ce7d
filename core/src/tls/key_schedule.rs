//! rustls's suites, with SHA-256 and its HKDF from the RustCrypto crates in TLS 1.3.
//!
//! A handshake makes some forty short hashes. Through aws-lc each allocates, copies and wipes a context of up to
//! 1.2 KB, which costs more than the hashing. Nothing here is cryptography of ours: it only joins the libraries.

use std::sync::LazyLock;

use hmac::{Hmac, KeyInit, Mac};
use rustls::crypto::aws_lc_rs::ALL_CIPHER_SUITES;
use rustls::crypto::hash::{self, HashAlgorithm};
use rustls::crypto::hmac::Tag;
use rustls::crypto::tls13::{Hkdf, HkdfExpander, OkmBlock, OutputLengthError};
use rustls::{CipherSuiteCommon, SupportedCipherSuite, Tls13CipherSuite};
use sha2::{Digest, Sha256};
use zeroize::{Zeroize, Zeroizing};

/// The suite with this code point.
pub(super) fn suite(code: u16) -> Option<SupportedCipherSuite> {
    static TLS13: LazyLock<Vec<Tls13CipherSuite>> =
        LazyLock::new(|| ALL_CIPHER_SUITES.iter().filter_map(|suite| lighter(suite.tls13()?)).collect());
    let mut all = TLS13.iter().map(SupportedCipherSuite::Tls13).chain(ALL_CIPHER_SUITES.iter().copied());
    all.find(|suite| u16::from(suite.suite()) == code)
}

fn lighter(stock: &Tls13CipherSuite) -> Option<Tls13CipherSuite> {
    (stock.common.hash_provider.algorithm() == HashAlgorithm::SHA256).then_some(Tls13CipherSuite {
        common: CipherSuiteCommon { hash_provider: &Provider, ..stock.common },
        hkdf_provider: &Provider,
        ..*stock
    })
}

struct Provider;

impl hash::Hash for Provider {
    fn start(&self) -> Box<dyn hash::Context> {
        Box::new(Transcript(Sha256::new()))
    }

    fn hash(&self, data: &[u8]) -> hash::Output {
        hash::Output::new(&Sha256::digest(data))
    }

    fn output_len(&self) -> usize {
        LENGTH
    }

    fn algorithm(&self) -> HashAlgorithm {
        HashAlgorithm::SHA256
    }
}

impl Hkdf for Provider {
    fn extract_from_zero_ikm(&self, salt: Option<&[u8]>) -> Box<dyn HkdfExpander> {
        self.extract_from_secret(salt, &[0; LENGTH])
    }

    fn extract_from_secret(&self, salt: Option<&[u8]>, secret: &[u8]) -> Box<dyn HkdfExpander> {
        let (mut key, hkdf) = hkdf::Hkdf::extract(salt, secret);
        key[..].zeroize();
        Box::new(Expander(hkdf))
    }

    fn expander_for_okm(&self, okm: &OkmBlock) -> Box<dyn HkdfExpander> {
        Box::new(Expander(hkdf::Hkdf::from_prk(okm.as_ref()).expect("it is a block of this same hash")))
    }

    fn hmac_sign(&self, key: &OkmBlock, message: &[u8]) -> Tag {
        let mac = Hmac::<Sha256>::new_from_slice(key.as_ref()).expect("HMAC takes a key of any length");
        Tag::new(&mac.chain_update(message).finalize().into_bytes())
    }
}

struct Transcript(Sha256);

impl hash::Context for Transcript {
    fn fork_finish(&self) -> hash::Output {
        hash::Output::new(&self.0.clone().finalize())
    }

    fn fork(&self) -> Box<dyn hash::Context> {
        Box::new(Self(self.0.clone()))
    }

    fn finish(self: Box<Self>) -> hash::Output {
        hash::Output::new(&self.0.finalize())
    }

    fn update(&mut self, data: &[u8]) {
        self.0.update(data);
    }
}

/// Its key lives in the hash's state, which `sha2` wipes on drop.
struct Expander(hkdf::Hkdf<Sha256>);

impl HkdfExpander for Expander {
    fn expand_slice(&self, info: &[&[u8]], output: &mut [u8]) -> Result<(), OutputLengthError> {
        self.0.expand_multi_info(info, output).map_err(|_| OutputLengthError)
    }

    fn expand_block(&self, info: &[&[u8]]) -> OkmBlock {
        let mut block = Zeroizing::new([0; LENGTH]);
        self.expand_slice(info, &mut *block).expect("one block is within HKDF's limit");
        OkmBlock::new(&*block)
    }

    fn hash_len(&self) -> usize {
        LENGTH
    }
}

const LENGTH: usize = 32;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::algorithm::Cipher;

    #[test]
    fn it_derives_what_the_stock_suites_derive() {
        for code in [Cipher::Aes128Gcm, Cipher::ChaCha20Poly1305].map(Cipher::code) {
            let stock = ALL_CIPHER_SUITES.iter().find(|suite| u16::from(suite.suite()) == code);
            let suites = [suite(code), stock.copied()].map(|suite| suite.unwrap().tls13().unwrap());
            assert!(!std::ptr::eq(suites[0], suites[1]));
            for length in [0, 1, 32, 55, 56, 64, 65, 400] {
                let (input, info) = (vec![7; length + 1], vec![9; length]);
                let [ours, stock] = suites.map(|suite| {
                    let (hash, hkdf, mut long) = (suite.common.hash_provider, suite.hkdf_provider, [0; 100]);
                    let block = hkdf.extract_from_secret(Some(b"salt"), &input).expand_block(&[&info]);
                    hkdf.expander_for_okm(&block).expand_slice(&[&info, b"more"], &mut long).unwrap();
                    let early = hkdf.extract_from_zero_ikm(None).expand_block(&[&info]);
                    let mut transcript = hash.start();
                    transcript.update(&input);
                    let (so_far, mut fork) = (transcript.fork_finish(), transcript.fork());
                    fork.update(&info);
                    let hashes = [so_far, fork.finish(), hash.hash(&info)].map(|each| each.as_ref().to_vec());
                    [&long, early.as_ref(), hkdf.hmac_sign(&block, &input).as_ref(), &hashes.concat()]
                        .concat()
                });
                assert_eq!(ours, stock);
            }
        }
    }
}
