//! An RSA key whose signatures wait for lanes. Each result is verified by aws-lc before it leaves.

use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use aws_lc_rs::digest::{self, Algorithm, Context, Digest};
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{self as lc, KeyPair, ParsedPublicKey, RsaEncoding, RsaKeyPair, RsaParameters};
use rustls::pki_types::{PrivateKeyDer, SubjectPublicKeyInfoDer, alg_id};
use rustls::sign::{Signer, SigningKey, public_key_to_spki};
use rustls::{Error, SignatureAlgorithm, SignatureScheme};

use super::step::{Operation, aside, suspend};
use crate::arithmetic::rsa::{RsaKey, RsaSigning};

#[derive(Clone)]
pub(super) struct Rsa(Arc<Shared>);

struct Shared {
    pair: RsaKeyPair,
    /// Made by the first batch that needs it, so a key that none does takes no more memory. `None` if it has no lanes.
    numbers: OnceLock<Option<Arc<RsaKey>>>,
    /// For each scheme.
    verifiers: [OnceLock<Option<Box<ParsedPublicKey>>>; SCHEMES.len()],
    has_failed: AtomicBool,
}

impl Rsa {
    pub(super) fn load(der: &PrivateKeyDer<'_>) -> Option<Self> {
        let pair = match der {
            PrivateKeyDer::Pkcs1(_) => RsaKeyPair::from_der(der.secret_der()),
            _ => RsaKeyPair::from_pkcs8(der.secret_der()),
        };
        let (numbers, verifiers, has_failed) = Default::default();
        Some(Self(Arc::new(Shared { pair: pair.ok()?, numbers, verifiers, has_failed })))
    }
}

impl SigningKey for Rsa {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        let scheme = SCHEMES.iter().position(|scheme| offered.contains(&scheme.name))?;
        Some(Box::new(RsaSigner { key: self.0.clone(), scheme }))
    }

    fn public_key(&self) -> Option<SubjectPublicKeyInfoDer<'_>> {
        Some(public_key_to_spki(&alg_id::RSA_ENCRYPTION, self.0.pair.public_key()))
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::RSA
    }
}

struct RsaSigner {
    key: Arc<Shared>,
    /// Its place in [`SCHEMES`].
    scheme: usize,
}

impl RsaSigner {
    fn job(&self, message: &[u8]) -> Option<Operation> {
        let Scheme { hash, encode, .. } =
            Some(&SCHEMES[self.scheme]).filter(|_| !self.key.has_failed.load(Relaxed))?;
        let key = self.key.numbers.get_or_init(|| RsaKey::of(&self.key.pair).map(Arc::new)).clone()?;
        let number = encode(&digest::digest(hash, message), key.size()).into();
        let blinding = vec![0; key.size()].into();
        Some(Operation::SignRsa(Box::new(RsaSigning { key, number, blinding })))
    }

    fn verifies(&self, message: &[u8], signature: &[u8]) -> bool {
        let parse = || {
            ParsedPublicKey::new(SCHEMES[self.scheme].verifying, self.key.pair.public_key())
                .ok()
                .map(Box::new)
        };
        let verifier = self.key.verifiers[self.scheme].get_or_init(parse);
        let holds = verifier.as_ref().is_some_and(|key| key.verify_sig(message, signature).is_ok());
        if !holds && !self.key.has_failed.swap(true, Relaxed) {
            tracing::error!(
                "an RSA signature from the vector arithmetic was wrong and was not sent, so aws-lc signs with that key; \
                 suspect the CPU or the compiler"
            );
        }
        holds
    }
}

impl Signer for RsaSigner {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        if let Some(Operation::SignRsa(job)) = suspend(|| self.job(message).or(Some(Operation::Slow)))
            && aside(|| self.verifies(message, &job.number))
        {
            return Ok(job.number.to_vec());
        }
        let mut signature = vec![0; self.key.pair.public_modulus_len()];
        aside(|| {
            self.key.pair.sign(SCHEMES[self.scheme].signing, &SystemRandom::new(), message, &mut signature)
        })
        .map_err(|_| Error::General("signing failed".into()))?;
        Ok(signature)
    }

    fn scheme(&self) -> SignatureScheme {
        SCHEMES[self.scheme].name
    }
}

/// EMSA-PSS (RFC 8017 section 9.1.1) for a modulus that fills `size` bytes, with a salt as long as the hash.
fn pss(hash: &Digest, size: usize) -> Vec<u8> {
    let of = |parts: &[&[u8]]| {
        let mut context = Context::new(hash.algorithm());
        parts.iter().for_each(|part| context.update(part));
        context.finish()
    };
    let (mut encoded, length) = (vec![0; size - hash.as_ref().len() - 1], hash.as_ref().len());
    let (padding, salt) = encoded.split_at_mut(size - 2 * length - 1);
    padding[padding.len() - 1] = 1;
    crate::fill_random(salt);
    let seed = of(&[&[0; 8], hash.as_ref(), salt]);
    for (chunk, counter) in encoded.chunks_mut(length).zip(0u32..) {
        let mask = of(&[seed.as_ref(), &counter.to_be_bytes()]);
        chunk.iter_mut().zip(mask.as_ref()).for_each(|(byte, mask)| *byte ^= mask);
    }
    encoded[0] &= 0x7f;
    [&encoded, seed.as_ref(), &[0xbc]].concat()
}

/// EMSA-PKCS1-v1_5 (RFC 8017 section 9.2), for a hash of the SHA-2 family.
fn pkcs1(hash: &Digest, size: usize) -> Vec<u8> {
    // Their identifiers end in 1, 2 and 3.
    let length = hash.as_ref().len() as u8;
    let info = [
        0x30,
        17 + length,
        0x30,
        13,
        6,
        9,
        0x60,
        0x86,
        0x48,
        1,
        0x65,
        3,
        4,
        2,
        length / 16 - 1,
        5,
        0,
        4,
        length,
    ];
    let padding = vec![0xff; size - 3 - info.len() - hash.as_ref().len()];
    [&[0, 1], &padding[..], &[0], &info, hash.as_ref()].concat()
}

impl fmt::Debug for Rsa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rsa").finish_non_exhaustive()
    }
}

impl fmt::Debug for RsaSigner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RsaSigner").finish_non_exhaustive()
    }
}

struct Scheme {
    name: SignatureScheme,
    hash: &'static Algorithm,
    encode: fn(&Digest, usize) -> Vec<u8>,
    signing: &'static dyn RsaEncoding,
    verifying: &'static RsaParameters,
}

macro_rules! scheme {
    ($name:ident, $hash:ident, $encode:ident, $verifying:ident) => {
        Scheme {
            name: SignatureScheme::$name,
            hash: &digest::$hash,
            encode: $encode,
            signing: &lc::$name,
            verifying: &lc::$verifying,
        }
    };
}

/// In rustls's order of preference.
static SCHEMES: [Scheme; 6] = [
    scheme!(RSA_PSS_SHA512, SHA512, pss, RSA_PSS_2048_8192_SHA512),
    scheme!(RSA_PSS_SHA384, SHA384, pss, RSA_PSS_2048_8192_SHA384),
    scheme!(RSA_PSS_SHA256, SHA256, pss, RSA_PSS_2048_8192_SHA256),
    scheme!(RSA_PKCS1_SHA512, SHA512, pkcs1, RSA_PKCS1_2048_8192_SHA512),
    scheme!(RSA_PKCS1_SHA384, SHA384, pkcs1, RSA_PKCS1_2048_8192_SHA384),
    scheme!(RSA_PKCS1_SHA256, SHA256, pkcs1, RSA_PKCS1_2048_8192_SHA256),
];
