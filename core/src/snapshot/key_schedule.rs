//! rustls's TLS 1.3 suites, with its own generic HKDF over aws-lc's HMAC in place of aws-lc's one-shot HKDF.
//!
//! The one-shot form keeps no key: every expansion repeats the extraction and hashes the key's pads again. That
//! is a third of the key schedule's hashing. Nothing here is cryptography of ours; it only joins the two libraries.

use std::sync::LazyLock;

use aws_lc_rs::hmac;
use rustls::crypto::aws_lc_rs::ALL_CIPHER_SUITES;
use rustls::crypto::hash::HashAlgorithm;
use rustls::crypto::hmac::{Hmac, Key, Tag};
use rustls::crypto::tls13::{Hkdf, HkdfUsingHmac};
use rustls::{CipherSuiteCommon, SupportedCipherSuite, Tls13CipherSuite};
use zeroize::Zeroize;

/// The suite with this code point.
pub(super) fn suite(code: u16) -> Option<SupportedCipherSuite> {
    static TLS13: LazyLock<Vec<Tls13CipherSuite>> =
        LazyLock::new(|| ALL_CIPHER_SUITES.iter().filter_map(|suite| keyed(suite.tls13()?)).collect());
    let mut all = TLS13.iter().map(SupportedCipherSuite::Tls13).chain(ALL_CIPHER_SUITES.iter().copied());
    all.find(|suite| u16::from(suite.suite()) == code)
}

fn keyed(stock: &Tls13CipherSuite) -> Option<Tls13CipherSuite> {
    let hkdf_provider: &dyn Hkdf = match stock.common.hash_provider.algorithm() {
        HashAlgorithm::SHA256 => &HkdfUsingHmac(&Algorithm(hmac::HMAC_SHA256)),
        HashAlgorithm::SHA384 => &HkdfUsingHmac(&Algorithm(hmac::HMAC_SHA384)),
        _ => return None,
    };
    Some(Tls13CipherSuite { common: CipherSuiteCommon { ..stock.common }, hkdf_provider, ..*stock })
}

struct Algorithm(hmac::Algorithm);

impl Hmac for Algorithm {
    fn with_key(&self, key: &[u8]) -> Box<dyn Key> {
        Box::new(Keyed(hmac::Key::new(self.0, key)))
    }

    fn hash_output_len(&self) -> usize {
        self.0.tag_len()
    }
}

struct Keyed(hmac::Key);

impl Key for Keyed {
    fn sign_concat(&self, first: &[u8], middle: &[&[u8]], last: &[u8]) -> Tag {
        let parts = || [first].into_iter().chain(middle.iter().copied()).chain([last]);
        let mut room = [0; 128];
        // Labels are short. Joined on the stack they take the one call that allocates nothing.
        let Some(joined) = room.get_mut(..parts().map(<[u8]>::len).sum()) else {
            let mut context = hmac::Context::with_key(&self.0);
            parts().for_each(|part| context.update(part));
            return Tag::new(context.sign().as_ref());
        };
        parts().fold(0, |at, part| {
            joined[at..at + part.len()].copy_from_slice(part);
            at + part.len()
        });
        let tag = Tag::new(hmac::sign(&self.0, joined).as_ref());
        joined.zeroize();
        tag
    }

    fn tag_len(&self) -> usize {
        self.0.algorithm().tag_len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_derives_what_the_stock_suites_derive() {
        for stock in ALL_CIPHER_SUITES.iter().filter_map(|suite| suite.tls13()) {
            let ours = suite(stock.common.suite.into()).unwrap().tls13().unwrap();
            assert!(!std::ptr::eq(ours, stock));
            for length in [0, 1, 32, 79, 80, 95, 96, 127, 128, 129, 400] {
                let (input, info) = (vec![7; length + 1], vec![9; length]);
                let [ours, stock] = [ours, stock].map(|suite| {
                    let (hkdf, mut long) = (suite.hkdf_provider, [0; 100]);
                    let block = hkdf.extract_from_secret(Some(b"salt"), &input).expand_block(&[&info]);
                    hkdf.expander_for_okm(&block).expand_slice(&[&info, b"more"], &mut long).unwrap();
                    let early = hkdf.extract_from_zero_ikm(None).expand_block(&[&info]);
                    [&long, early.as_ref(), hkdf.hmac_sign(&block, &input).as_ref()].concat()
                });
                assert_eq!(ours, stock);
            }
        }
    }
}
