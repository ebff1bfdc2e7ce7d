//! The kernels, and their comparison with aws-lc, which the tests and the fuzzer share.

use aws_lc_rs::agreement::{self, ECDH_P256, PrivateKey, UnparsedPublicKey, X25519};
use aws_lc_rs::digest::{Digest, SHA256};
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1, ParsedPublicKey};

pub use crate::arithmetic::p256::{Agreement, Signing, Verification};
pub use crate::arithmetic::rsa::{RsaKey, RsaSigning};
pub use crate::arithmetic::x25519::Exchange;
pub use crate::kernel::Kernel;
use crate::kernel::Named;
use crate::lanes::{WithLanes, plain};

/// Those for the instructions that this CPU has, whether or not they serve.
pub fn vector_kernels() -> Vec<Kernel> {
    cfg_select! {
        target_arch = "x86_64" => [Kernel::ifma(), Kernel::avx2()].into_iter().flatten().collect(),
        _ => Vec::new(),
    }
}

/// The same arithmetic as each of those, on any CPU.
pub fn plain_kernels() -> [Kernel; 2] {
    [Named("plain, like avx512ifma").with::<plain::Wide>(), Named("plain, like avx2").with::<plain::Narrow>()]
}

/// Whether a finished job has aws-lc's results. Where aws-lc refuses the peer, the secret must be zero.
pub fn exchange_agrees(job: &Exchange) -> bool {
    let key = PrivateKey::from_private_key(&X25519, &job.private).expect("any 32 bytes are a key");
    let public = key.compute_public_key().expect("any key has one");
    let secret =
        agreement::agree(&key, UnparsedPublicKey::new(&X25519, job.peer), (), |secret| Ok(secret.to_vec()));
    public.as_ref() == job.public && secret.unwrap_or(vec![0; 32]) == job.secret
}

/// Our point and the secret, by aws-lc. `None` if it refuses the key or the peer.
pub fn aws_lc_agreement(private: &[u8; 32], peer: &[u8]) -> Option<(Vec<u8>, [u8; 32])> {
    let key = PrivateKey::from_private_key(&ECDH_P256, private).ok()?;
    let secret = agreement::agree(&key, UnparsedPublicKey::new(&ECDH_P256, peer), (), |secret| {
        secret.try_into().map_err(drop)
    });
    p256_point(private).zip(secret.ok())
}

/// Whether aws-lc accepts the signature of a finished job. `None` if it has none, or aws-lc does not take its key.
pub fn signature_verifies(job: &Signing) -> Option<bool> {
    Some(aws_lc_accepts(&p256_point(&job.key)?, &job.digest, &job.to_der()?))
}

pub fn aws_lc_accepts(point: &[u8], digest: &[u8; 32], signature: &[u8]) -> bool {
    let digest = Digest::import_less_safe(digest, &SHA256).expect("it has the length of one");
    ParsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, point)
        .is_ok_and(|key| key.verify_digest_sig(&digest, signature).is_ok())
}

/// The generator times `scalar`, uncompressed, by aws-lc.
pub fn p256_point(scalar: &[u8; 32]) -> Option<Vec<u8>> {
    Some(PrivateKey::from_private_key(&ECDH_P256, scalar).ok()?.compute_public_key().ok()?.as_ref().to_vec())
}
