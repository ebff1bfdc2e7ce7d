//! An RSA key whose PSS signatures wait for lanes. Each result is verified by aws-lc before it leaves.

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
    /// For each hash of PSS.
    verifiers: [OnceLock<Option<Box<ParsedPublicKey>>>; 3],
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
        let scheme = SCHEMES.iter().position(|(scheme, _)| offered.contains(scheme))?;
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
        let (hash, _) = PSS.get(self.scheme).filter(|_| !self.key.has_failed.load(Relaxed))?;
        let key = self.key.numbers.get_or_init(|| RsaKey::of(&self.key.pair).map(Arc::new)).clone()?;
        let number = encode(&digest::digest(hash, message), key.size()).into();
        let blinding = vec![0; key.size()].into();
        Some(Operation::SignRsa(Box::new(RsaSigning { key, number, blinding })))
    }

    fn verifies(&self, message: &[u8], signature: &[u8]) -> bool {
        let parse =
            || ParsedPublicKey::new(PSS[self.scheme].1, self.key.pair.public_key()).ok().map(Box::new);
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
        aside(|| self.key.pair.sign(SCHEMES[self.scheme].1, &SystemRandom::new(), message, &mut signature))
            .map_err(|_| Error::General("signing failed".into()))?;
        Ok(signature)
    }

    fn scheme(&self) -> SignatureScheme {
        SCHEMES[self.scheme].0
    }
}

/// EMSA-PSS (RFC 8017 section 9.1.1) for a modulus that fills `size` bytes, with a salt as long as the hash.
fn encode(hash: &Digest, size: usize) -> Vec<u8> {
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

/// In rustls's order of preference.
static SCHEMES: [(SignatureScheme, &dyn RsaEncoding); 6] = [
    (SignatureScheme::RSA_PSS_SHA512, &lc::RSA_PSS_SHA512),
    (SignatureScheme::RSA_PSS_SHA384, &lc::RSA_PSS_SHA384),
    (SignatureScheme::RSA_PSS_SHA256, &lc::RSA_PSS_SHA256),
    (SignatureScheme::RSA_PKCS1_SHA512, &lc::RSA_PKCS1_SHA512),
    (SignatureScheme::RSA_PKCS1_SHA384, &lc::RSA_PKCS1_SHA384),
    (SignatureScheme::RSA_PKCS1_SHA256, &lc::RSA_PKCS1_SHA256),
];

/// For the first of those.
static PSS: [(&Algorithm, &RsaParameters); 3] = [
    (&digest::SHA512, &lc::RSA_PSS_2048_8192_SHA512),
    (&digest::SHA384, &lc::RSA_PSS_2048_8192_SHA384),
    (&digest::SHA256, &lc::RSA_PSS_2048_8192_SHA256),
];
