//! The server's side of each group. X25519 waits for its batch, alone and with ML-KEM-768, and the rest is done aside.
//!
//! A bad share gets the error that rustls's own groups give.

use std::sync::LazyLock;

use graviola::key_agreement::mlkem768::EncapKey;
use rustls::crypto::aws_lc_rs::{ALL_KX_GROUPS, kx_group};
use rustls::crypto::{ActiveKeyExchange, CompletedKeyExchange, SharedSecret, SupportedKxGroup};
use rustls::ffdhe_groups::FfdheGroup;
use rustls::{Error, NamedGroup, PeerMisbehaved, ProtocolVersion};

use super::choice::allows_avx512;
use super::step::{Operation, aside, suspend};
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
        Ok(Box::new(Started(aside(|| self.0.start())?)))
    }

    fn start_and_complete(&self, share: &[u8]) -> Result<CompletedKeyExchange, Error> {
        match self.name() {
            NamedGroup::X25519 => x25519(share),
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

/// TLS 1.2's exchange, whose end may come in a batched flight. Its secrets stay off the coroutine's stack.
struct Started(Box<dyn ActiveKeyExchange>);

impl ActiveKeyExchange for Started {
    fn complete(self: Box<Self>, share: &[u8]) -> Result<SharedSecret, Error> {
        aside(|| self.0.complete(share))
    }

    fn pub_key(&self) -> &[u8] {
        self.0.pub_key()
    }

    fn ffdhe_group(&self) -> Option<FfdheGroup<'static>> {
        None
    }

    fn group(&self) -> NamedGroup {
        self.0.group()
    }
}

fn x25519(share: &[u8]) -> Result<CompletedKeyExchange, Error> {
    let peer = share.try_into().map_err(|_| INVALID)?;
    let Some(Operation::Exchange(job)) =
        suspend(|| Some(Operation::Exchange(Box::new(Exchange::new([0; 32], peer)))))
    else {
        return aside(|| kx_group::X25519.start_and_complete(share));
    };
    // RFC 8446 section 7.4.2.
    if aws_lc_rs::constant_time::verify_slices_are_equal(&job.secret, &[0; 32]).is_ok() {
        return Err(INVALID);
    }
    Ok(CompletedKeyExchange {
        group: NamedGroup::X25519,
        pub_key: job.public.into(),
        secret: job.secret[..].into(),
    })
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

const INVALID: Error = Error::PeerMisbehaved(PeerMisbehaved::InvalidKeyShare);
