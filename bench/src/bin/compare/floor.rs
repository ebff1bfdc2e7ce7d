//! The least that any server could spend: a bare TCP exchange and the public-key operations.

use std::hint::black_box;
use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use handclasp_cli::pki::{Authority, Identity};
use rustix::time::{ClockId, clock_gettime};
use rustls::SignatureScheme::{ECDSA_NISTP256_SHA256, RSA_PSS_SHA256};
use rustls::crypto::aws_lc_rs::default_provider;

use crate::rows::{Clients, Row};

/// Makes bare exchanges for `duration`, and returns how many.
pub(crate) fn exchanges(address: SocketAddr, concurrency: usize, duration: Duration) -> Result<u64> {
    let end = Instant::now() + duration;
    let client = || {
        let mut count = 0;
        while count == 0 || Instant::now() < end {
            handclasp_bench::bare_tcp::exchange(address)?;
            count += 1;
        }
        Ok(count)
    };
    thread::scope(|scope| {
        let clients: Vec<_> = (0..concurrency).map(|_| scope.spawn(client)).collect();
        clients.into_iter().map(|client| client.join().map_err(|_| anyhow!("a client panicked"))?).sum()
    })
}

/// The µs of CPU that one handshake's key exchange, signature and verifications take, in a loop of `duration`.
pub(crate) fn public_key_cost(row: &Row, server: &Identity, duration: Duration) -> Result<f64> {
    let provider = default_provider();
    let group = provider.kx_groups.iter().find(|group| format!("{:?}", group.name()) == row.groups[0]);
    let group = group.context("the row's group is unknown")?;
    let client_share = group.start()?;
    let load = |identity: &Identity| provider.key_provider.load_private_key(identity.key());
    let schemes = [ECDSA_NISTP256_SHA256, RSA_PSS_SHA256];
    let signer = load(server)?.choose_scheme(&schemes).context("the server's key cannot sign")?;

    let client_key = load(&Authority::new()?.client("floor")?)?;
    let signature =
        client_key.choose_scheme(&schemes).context("the client's key cannot sign")?.sign(&SIGNED)?;
    let info = client_key.public_key().context("the client's key has no public half")?;
    let point = &info[info.len() - P256_POINT..];
    let mut algorithms = provider.signature_verification_algorithms.mapping.iter();
    let verifier = algorithms.find(|(scheme, _)| *scheme == ECDSA_NISTP256_SHA256).context("no ECDSA")?.1[0];

    // A client proves that it holds its key every time; its certificate needs checking only once.
    let (signatures, verifications) = match row.clients {
        Clients::Resuming => (0, 0),
        Clients::Anonymous => (1, 0),
        Clients::Returning => (1, 1),
        Clients::NeverSeen => (1, 2),
    };
    let cpu_time = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime));
    let (end, before) = (Instant::now() + duration, cpu_time()?);
    let mut count = 0;
    while count == 0 || Instant::now() < end {
        black_box(group.start_and_complete(client_share.pub_key())?);
        for _ in 0..signatures {
            black_box(signer.sign(&SIGNED)?);
        }
        for _ in 0..verifications {
            verifier
                .verify_signature(point, &SIGNED, &signature)
                .map_err(|_| anyhow!("a signature is bad"))?;
        }
        count += 1;
    }
    Ok((cpu_time()? - before).as_secs_f64() * 1e6 / f64::from(count))
}

/// As long as what CertificateVerify signs with SHA-256 (RFC 8446, section 4.4.3).
const SIGNED: [u8; 130] = [0x20; 130];
/// An uncompressed point, which ends the key's SubjectPublicKeyInfo.
const P256_POINT: usize = 65;
