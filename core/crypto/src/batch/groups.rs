//! The server's side of each group. secp256r1 and X25519 wait for their batch, as does X25519MLKEM768's half. The rest is done aside.
//!
//! A bad share gets the error that rustls's own groups give.

use std::sync::LazyLock;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use graviola::key_agreement::mlkem768::EncapKey;
use rustls::crypto::aws_lc_rs::{ALL_KX_GROUPS, kx_group};
use rustls::crypto::{ActiveKeyExchange, CompletedKeyExchange, SupportedKxGroup};
use rustls::ffdhe_groups::FfdheGroup;
use rustls::{Error, NamedGroup, PeerMisbehaved, ProtocolVersion};

use super::choice::allows_avx512;
use super::started::Started;
use super::step::{Operation, aside, suspend};
use crate::arithmetic::p256::Agreement;
use crate::arithmetic::x25519::Exchange;

pub(crate) fn group(name: NamedGroup) -> Option<&'static dyn SupportedKxGroup> {
    static GROUPS: LazyLock<Vec<Group>> =
        LazyLock::new(|| ALL_KX_GROUPS.iter().copied().map(Group).collect());
    GROUPS.iter().find(|group| group.name() == name).map(|group| group as _)
}

#[derive(Debug)]
struct Group(&'static dyn SupportedKxGroup);

impl SupportedKxGroup for Group {
    /// For TLS 1.2, where the server's share comes first.
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        Ok(Box::new(aside(|| Started::new(self.name()))?))
    }

    fn start_and_complete(&self, share: &[u8]) -> Result<CompletedKeyExchange, Error> {
        match self.name() {
            NamedGroup::X25519 => x25519(share),
            NamedGroup::secp256r1 => secp256r1(share),
            NamedGroup::X25519MLKEM768 if aside(|| *USES_GRAVIOLA) => with_graviola(share),
            NamedGroup::X25519MLKEM768 => with_aws_lc(share),
            _ => aside(|| self.0.start_and_complete(share)),
        }
    }

    fn ffdhe_group(&self) -> Option<FfdheGroup<'static>> {
        None
    }

    fn name(&self) -> NamedGroup {
        self.0.name()
    }

    fn usable_for_version(&self, version: ProtocolVersion) -> bool {
        self.0.usable_for_version(version)
    }
}

fn x25519(share: &[u8]) -> Result<CompletedKeyExchange, Error> {
    let job = || Some(Operation::Exchange(Box::new(Exchange::new([0; 32], share.try_into().ok()?))));
    in_lanes(job).unwrap_or_else(|| aside(|| kx_group::X25519.start_and_complete(share)))
}

fn secp256r1(share: &[u8]) -> Result<CompletedKeyExchange, Error> {
    let job = || Some(Operation::Agree(Box::new(Agreement::new([[0; 32]; 2], share)?)));
    in_lanes(job).unwrap_or_else(|| aside(|| kx_group::SECP256R1.start_and_complete(share)))
}

/// `None` leaves the exchange to aws-lc, and with it the judgment of a share that the lanes did not take.
pub(super) fn in_lanes(
    job: impl FnOnce() -> Option<Operation>,
) -> Option<Result<CompletedKeyExchange, Error>> {
    let completed =
        |group, pub_key, secret: &[u8]| Ok(CompletedKeyExchange { group, pub_key, secret: secret.into() });
    match suspend(job)? {
        // RFC 8446 section 7.4.2, and RFC 8422 section 5.11.
        Operation::Exchange(job) if verify_slices_are_equal(&job.secret, &[0; 32]).is_ok() => {
            Some(Err(INVALID))
        }
        Operation::Exchange(job) => Some(completed(NamedGroup::X25519, job.public.into(), &job.secret)),
        Operation::Agree(job) => {
            job.result().map(|(public, secret)| completed(NamedGroup::secp256r1, public, secret))
        }
        _ => None,
    }
}

/// Only its AVX-512 code gains on aws-lc's.
static USES_GRAVIOLA: LazyLock<bool> = LazyLock::new(|| {
    let is_faster = is_x86_feature_detected!("avx512vbmi2") && is_x86_feature_detected!("avx512vl");
    is_faster && allows_avx512() && graviola::util::is_cpu_supported() && agrees_with_aws_lc(with_graviola)
});

pub(super) fn agrees_with_aws_lc(answer: fn(&[u8]) -> Result<CompletedKeyExchange, Error>) -> bool {
    let agrees = kx_group::X25519MLKEM768.start().and_then(|client| {
        let server = answer(client.pub_key())?;
        Ok(client.complete(&server.pub_key)?.secret_bytes() == server.secret.secret_bytes())
    });
    if agrees != Ok(true) {
        tracing::error!(
            "graviola's ML-KEM failed its self-test, so aws-lc's is used; suspect the CPU or the compiler"
        );
    }
    agrees == Ok(true)
}

pub(super) fn with_aws_lc(share: &[u8]) -> Result<CompletedKeyExchange, Error> {
    let (key, point) = split(share)?;
    let kem = aside(|| kx_group::MLKEM768.start_and_complete(key))?;
    Ok(join(&kem.pub_key, kem.secret.secret_bytes(), &x25519(point)?))
}

/// It panics on a CPU that graviola does not support.
pub(super) fn with_graviola(share: &[u8]) -> Result<CompletedKeyExchange, Error> {
    let (key, point) = split(share)?;
    let (secret, ciphertext) = aside(|| {
        EncapKey::from_bytes(key).map_err(|_| INVALID)?.encaps().map_err(|_| Error::FailedToGetRandomBytes)
    })?;
    Ok(join(ciphertext.as_ref(), secret.as_ref(), &x25519(point)?))
}

/// ML-KEM's part comes first, in the shares and in the secret.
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

pub(super) const INVALID: Error = Error::PeerMisbehaved(PeerMisbehaved::InvalidKeyShare);
