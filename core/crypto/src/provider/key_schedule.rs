//! SHA-256 and its HKDF for TLS 1.3. Nothing here is cryptography of ours: it only joins the libraries.
//!
//! rustls's own HKDF sets its key up again for every output, and so hashes nearly twice as much.

use std::sync::LazyLock;

use hmac::{Hmac, KeyInit, Mac};
use rustls::crypto::hash::{self, HashAlgorithm};
use rustls::crypto::hmac::Tag;
use rustls::crypto::tls13::{Hkdf, HkdfExpander, OkmBlock, OutputLengthError};
use zeroize::{Zeroize, Zeroizing};

use super::sha256::{Context, Sha256};

pub(super) struct Provider;

impl hash::Hash for Provider {
    fn start(&self) -> Box<dyn hash::Context> {
        Box::new(Transcript(Context::default()))
    }

    fn hash(&self, data: &[u8]) -> hash::Output {
        let mut context = Context::default();
        context.update(data);
        hash::Output::new(&context.finish())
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
        // Every handshake without a ticket starts from this one.
        static EARLY: LazyLock<Expander> = LazyLock::new(|| Expander::extract(None, &[0; LENGTH]));
        Box::new(salt.map_or_else(|| EARLY.clone(), |salt| Expander::extract(Some(salt), &[0; LENGTH])))
    }

    fn extract_from_secret(&self, salt: Option<&[u8]>, secret: &[u8]) -> Box<dyn HkdfExpander> {
        Box::new(Expander::extract(salt, secret))
    }

    fn expander_for_okm(&self, okm: &OkmBlock) -> Box<dyn HkdfExpander> {
        Box::new(Expander(hkdf::Hkdf::from_prk(okm.as_ref()).expect("it is a block of this same hash")))
    }

    fn hmac_sign(&self, key: &OkmBlock, message: &[u8]) -> Tag {
        let mac = Hmac::<Sha256>::new_from_slice(key.as_ref()).expect("HMAC takes a key of any length");
        Tag::new(&mac.chain_update(message).finalize().into_bytes())
    }
}

struct Transcript(Context);

impl hash::Context for Transcript {
    fn fork_finish(&self) -> hash::Output {
        hash::Output::new(&self.0.clone().finish())
    }

    fn fork(&self) -> Box<dyn hash::Context> {
        Box::new(Self(self.0.clone()))
    }

    fn finish(mut self: Box<Self>) -> hash::Output {
        hash::Output::new(&self.0.finish())
    }

    fn update(&mut self, data: &[u8]) {
        self.0.update(data);
    }
}

/// Its key lives in the hash's state, which is wiped on drop.
#[derive(Clone)]
struct Expander(hkdf::Hkdf<Sha256>);

impl Expander {
    fn extract(salt: Option<&[u8]>, secret: &[u8]) -> Self {
        let (mut key, hkdf) = hkdf::Hkdf::extract(salt, secret);
        key[..].zeroize();
        Self(hkdf)
    }
}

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
    use rustls::CipherSuite::{TLS13_AES_128_GCM_SHA256, TLS13_CHACHA20_POLY1305_SHA256};
    use rustls::crypto::aws_lc_rs::ALL_CIPHER_SUITES;

    use crate::provider::suites::suite;

    #[test]
    fn it_derives_what_the_stock_suites_derive() {
        for code in [TLS13_AES_128_GCM_SHA256, TLS13_CHACHA20_POLY1305_SHA256].map(u16::from) {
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
