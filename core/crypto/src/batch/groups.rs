//! The server's side of X25519, alone and with ML-KEM-768. A bad share gets the error that rustls's own groups give.

use graviola::key_agreement::mlkem768::EncapKey;
use rustls::crypto::aws_lc_rs::kx_group;
use rustls::crypto::{ActiveKeyExchange, CompletedKeyExchange, SupportedKxGroup};
use rustls::ffdhe_groups::FfdheGroup;
use rustls::{Error, NamedGroup, PeerMisbehaved, ProtocolVersion};

use super::step::{Operation, aside, suspend};
use crate::arithmetic::x25519::Exchange;

pub(crate) static GROUPS: [&dyn SupportedKxGroup; 2] =
    [&Group { stock: &kx_group::X25519, answer: x25519 }, &Group { stock: &kx_group::X25519MLKEM768, answer: hybrid }];

#[derive(Debug)]
struct Group {
    stock: &'static &'static dyn SupportedKxGroup,
    answer: fn(&[u8]) -> Result<CompletedKeyExchange, Error>,
}

impl SupportedKxGroup for Group {
    /// For TLS 1.2, where the server's share comes first.
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        aside(|| self.stock.start())
    }

    fn start_and_complete(&self, share: &[u8]) -> Result<CompletedKeyExchange, Error> {
        (self.answer)(share)
    }

    fn ffdhe_group(&self) -> Option<FfdheGroup<'static>> {
        None
    }

    fn name(&self) -> NamedGroup {
        self.stock.name()
    }

    fn usable_for_version(&self, version: ProtocolVersion) -> bool {
        self.stock.usable_for_version(version)
    }
}

fn x25519(share: &[u8]) -> Result<CompletedKeyExchange, Error> {
    let peer = share.try_into().map_err(|_| INVALID)?;
    let Some(Operation::Exchange(job)) = suspend(|| Some(Operation::Exchange(Box::new(Exchange::new([0; 32], peer)))))
    else {
        return aside(|| kx_group::X25519.start_and_complete(share));
    };
    // RFC 8446 section 7.4.2.
    if aws_lc_rs::constant_time::verify_slices_are_equal(&job.secret, &[0; 32]).is_ok() {
        return Err(INVALID);
    }
    Ok(CompletedKeyExchange { group: NamedGroup::X25519, pub_key: job.public.into(), secret: job.secret[..].into() })
}

/// ML-KEM's part comes first, in the shares and in the secret.
fn hybrid(share: &[u8]) -> Result<CompletedKeyExchange, Error> {
    // Only its AVX-512 code gains on aws-lc's.
    let is_faster = is_x86_feature_detected!("avx512vbmi2") && is_x86_feature_detected!("avx512vl");
    if is_faster && graviola::util::is_cpu_supported() { with_graviola(share) } else { with_aws_lc(share) }
}

pub(super) fn with_aws_lc(share: &[u8]) -> Result<CompletedKeyExchange, Error> {
    let (key, point) = split(share)?;
    let kem = aside(|| kx_group::MLKEM768.start_and_complete(key))?;
    Ok(join(&kem.pub_key, kem.secret.secret_bytes(), &x25519(point)?))
}

/// It panics on a CPU that graviola does not support.
pub(super) fn with_graviola(share: &[u8]) -> Result<CompletedKeyExchange, Error> {
    let (key, point) = split(share)?;
    let (secret, ciphertext) =
        aside(|| EncapKey::from_bytes(key).map_err(|_| INVALID)?.encaps().map_err(|_| Error::FailedToGetRandomBytes))?;
    Ok(join(ciphertext.as_ref(), secret.as_ref(), &x25519(point)?))
}

fn split(share: &[u8]) -> Result<(&[u8; 1184], &[u8]), Error> {
    share.split_first_chunk().filter(|(_, point)| point.len() == 32).ok_or(INVALID)
}

fn join(ciphertext: &[u8], secret: &[u8], classical: &CompletedKeyExchange) -> CompletedKeyExchange {
    CompletedKeyExchange {
        group: NamedGroup::X25519MLKEM768,
        pub_key: [ciphertext, &classical.pub_key].concat(),
        secret: [secret, classical.secret.secret_bytes()].concat().into(),
    }
}

const INVALID: Error = Error::PeerMisbehaved(PeerMisbehaved::InvalidKeyShare);
