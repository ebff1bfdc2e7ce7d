//! The client, in a process of its own that callgrind does not see.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::os::unix::process::parent_id;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use handclasp_bench::process::{output, wait_until};
use handclasp_cli::load::{Client, Credential, Offer, Pace, Plan, Request, Trust};
use handclasp_cli::pki::{Authority, KeyType};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

#[derive(Debug, clap::Parser)]
pub(crate) struct Args {
    address: SocketAddr,
    keys: PathBuf,
    work: String,
}

pub(crate) fn write_keys(folder: &Path) -> Result<()> {
    let ca = Authority::new()?;
    fs::write(folder.join("ca.crt"), &ca.identity().cert_pem)?;
    for (name, identity) in [("server", ca.server(&[], KeyType::P256)?), ("client", ca.client("meter")?)] {
        fs::write(folder.join(format!("{name}.crt")), &identity.cert_pem)?;
        fs::write(folder.join(format!("{name}.key")), &identity.key_pem)?;
    }
    Ok(())
}

/// Warms the server up, switches callgrind on, and makes the connections that count.
pub(crate) fn run(Args { address, keys, work }: &Args) -> Result<()> {
    let (resumed, returning) = (work == "resumed", work == "returning");
    let credential = || Credential::read(&keys.join("client.crt"), &keys.join("client.key"));
    let offer = Offer {
        ciphers: vec!["TLS_AES_128_GCM_SHA256".to_owned()],
        resume: if resumed { 1.0 } else { 0.0 },
        credentials: returning.then(credential).into_iter().collect::<Result<_>>()?,
        ..Offer::new("localhost", Trust::Roots(vec![CertificateDer::from_pem_file(keys.join("ca.crt"))?]))
    };
    let plan = Plan {
        pace: Pace::Closed { concurrency: 1 },
        duration: None,
        request: Some(Request::Get("/".to_owned())),
        timeout: PATIENCE,
        ..Plan::new(*address, Arc::new(Client::new(offer)?))
    };
    ensure!(wait_until(PATIENCE, || TcpStream::connect(address).is_ok()), "the server did not start");
    Plan { count: Some(WARM_UP), ..plan.clone() }.run()?;
    // Only now, since aws-lc's first gathering of entropy would take ten seconds under it.
    output(Command::new("vgdb").arg(format!("--pid={}", parent_id())).args(["instrumentation", "on"]))?;

    let report = Plan { count: Some(COUNTED), ..plan }.run()?;
    ensure!(report.succeeded == COUNTED, "only {} connections succeeded", report.succeeded);
    for seen in report.negotiated.iter().map(|counted| &counted.value) {
        let hybrid = seen.group.as_deref() == Some("X25519MLKEM768");
        ensure!(
            hybrid && (seen.resumed, seen.client_certificate) == (resumed, returning),
            "it negotiated {seen}"
        );
    }
    Ok(())
}

pub(crate) const COUNTED: u64 = 100;
const WARM_UP: u64 = 5;
const PATIENCE: Duration = Duration::from_secs(120);
