//! Server CPU for a QUIC connection: `handclasp-quinn` against quinn on its own rustls, taking turns in one run.

mod servers;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;
use handclasp::testing::{Issued, Pki};
use handclasp_bench::machine::Machine;
use handclasp_bench::spread::Spread;
use quinn::crypto::rustls::QuicClientConfig;
use quinn::{ClientConfig, Endpoint};
use rustls::RootCertStore;
use rustls::client::Resumption;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use servers::{ALPN, Kind, Server};
use tokio::task::JoinSet;

#[derive(Parser)]
struct Args {
    /// How many turns each server takes at each row.
    #[arg(long, default_value_t = 21, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// How many connections each client makes in a turn.
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u16).range(1..))]
    connections: u16,
    /// How many clients there are at once.
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u16).range(1..=200))]
    clients: u16,
}

#[derive(Clone, Copy)]
struct Row {
    name: &'static str,
    resumes: bool,
    is_mutual: bool,
}

const ROWS: [Row; 3] = [
    Row { name: "full", resumes: false, is_mutual: false },
    Row { name: "resumed", resumes: true, is_mutual: false },
    Row { name: "full, returning client", resumes: false, is_mutual: true },
];

fn main() -> Result<()> {
    let (args, mut machine, pki) = (Args::parse(), Machine::new()?, Pki::new());
    machine.take_over()?;
    let (own, member) = (pki.issue("server", &["localhost"]), pki.issue("member", &[]));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    println!(
        "{}\n\n| Handshake | quinn, µs | handclasp-quinn, µs | Ratio |\n|---|---|---|---|",
        machine.description()
    );
    for row in ROWS {
        let start =
            |kind| machine.on_server_core(|| Server::start(kind, &own, row.is_mutual.then_some(&pki)))?;
        let (servers, mut costs) = ([start(Kind::Stock)?, start(Kind::Handclasp)?], [Vec::new(), Vec::new()]);
        for round in 0..=usize::from(args.rounds) {
            for at in [round % 2, 1 - round % 2] {
                machine.check_interrupt()?;
                let clients =
                    (0..args.clients).map(|_| client(&pki, &member, row)).collect::<Result<Vec<_>>>()?;
                let cost = runtime.block_on(turn(&servers[at], clients, args.connections, row))?;
                // The first warms it up.
                costs[at].extend((round > 0).then_some(cost));
            }
        }
        let ratio = Spread::of(costs[1].iter().zip(&costs[0]).map(|(ours, theirs)| ours / theirs).collect());
        let [theirs, ours] = costs.map(|costs| Spread::of(costs).median);
        println!("| {} | {theirs:.0} | {ours:.0} | {ratio} |", row.name);
    }
    Ok(())
}

/// The server's CPU for each connection, up to when it has let go of them all.
async fn turn(server: &Server, clients: Vec<ClientConfig>, each: u16, row: Row) -> Result<f64> {
    let endpoint = Endpoint::client(([127, 0, 0, 1], 0).into())?;
    let run = async |count: u16| {
        let visits =
            clients.iter().map(|config| visit(endpoint.clone(), config.clone(), server.address, count));
        let outcome = JoinSet::from_iter(visits).join_all().await.into_iter().collect::<Result<()>>();
        endpoint.wait_idle().await;
        tokio::time::sleep(SETTLE).await;
        outcome
    };
    if row.resumes {
        run(1).await?;
    }
    let (before, count) = (server.usage().await?, clients.len() * usize::from(each));
    run(each).await?;
    let after = server.usage().await?;
    let resumed = after.resumed - before.resumed;
    ensure!(resumed == if row.resumes { count } else { 0 }, "{resumed} of {count} were resumed");
    Ok((after.cpu - before.cpu).as_secs_f64() * 1e6 / count as f64)
}

async fn visit(endpoint: Endpoint, config: ClientConfig, address: SocketAddr, count: u16) -> Result<()> {
    for _ in 0..count {
        let connection = endpoint.connect_with(config.clone(), address, "localhost")?.await?;
        let (mut request, mut answer) = connection.open_bi().await?;
        request.write_all(b"ping").await?;
        request.finish()?;
        ensure!(answer.read_to_end(2).await? == b"ok", "the answer is wrong");
    }
    Ok(())
}

fn client(pki: &Pki, member: &Issued, row: Row) -> Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(pki.ca_pem().as_bytes())?)?;
    let mut provider = aws_lc_rs::default_provider();
    provider.kx_groups = vec![aws_lc_rs::kx_group::X25519MLKEM768];
    provider.cipher_suites = vec![aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256];
    let builder = rustls::ClientConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&[&rustls::version::TLS13])?;
    let (chain, key) = (
        CertificateDer::from_pem_slice(member.cert_pem().as_bytes())?,
        PrivateKeyDer::from_pem_slice(member.key_pem().as_bytes())?,
    );
    let mut config = builder.with_root_certificates(roots).with_client_auth_cert(vec![chain], key)?;
    config.alpn_protocols = vec![ALPN.into()];
    if !row.resumes {
        config.resumption = Resumption::disabled();
    }
    Ok(ClientConfig::new(Arc::new(QuicClientConfig::try_from(config)?)))
}

/// Longer than a server takes to close on loopback.
const SETTLE: Duration = Duration::from_millis(100);
