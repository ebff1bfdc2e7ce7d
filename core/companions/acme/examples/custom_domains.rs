//! Gets a certificate for each customer's domain at its first handshake. `domains.txt` lists them, one to a line.
//!
//! `cargo run -p handclasp-acme --example custom_domains -- 0.0.0.0:443 DIRECTORY_URL [CA_FILE]`
//!
//! Running it accepts that CA's terms of service.

use std::error::Error;
use std::sync::Arc;

use handclasp::config::{AcmeConfig, Config, ListenerConfig, PortConfig};
use handclasp::{Engine, Hostname, Port};
use handclasp_acme::Fetcher;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut args = std::env::args().skip(1);
    let socket = TcpListener::bind(args.next().ok_or("give an address")?).await?;
    let mut acme = AcmeConfig::new(args.next().ok_or("give the URL of an ACME directory")?);
    (acme.accept_terms, acme.ca_file) = (true, args.next().map(Into::into));

    let port = PortConfig::named("https").listener(ListenerConfig::new().on_demand(true));
    let engine = Engine::new(Config::builder().acme(acme).state_dir("state").port(port).build()?)?;
    let fetcher = Arc::new(Fetcher::builder(&engine).on_demand(10, is_a_customer).start()?);
    println!("listening on {}", socket.local_addr()?);
    loop {
        let (client, _) = socket.accept().await?;
        tokio::spawn(greet(engine.ports().remove(0), client, fetcher.clone()));
    }
}

async fn is_a_customer(name: Hostname) -> bool {
    let list = tokio::fs::read_to_string("domains.txt").await.unwrap_or_default();
    list.lines().any(|line| line.trim().eq_ignore_ascii_case(name.as_str()))
}

/// The CA's validation arrives here too. The engine answers it, and `pause` then fails.
async fn greet(
    port: Port,
    client: TcpStream,
    fetcher: Arc<Fetcher>,
) -> Result<(), Box<dyn Error + Send + Sync>> {
    let peer = client.peer_addr()?;
    let paused = handclasp::tokio::pause(&port, client, peer).await?;
    let name = paused.hello().sni().ok_or("it sent no name")?.clone();
    let (mut paused, found) = paused.wait(fetcher.certificate(&name)).await?;
    let Ok(certificate) = found else { return Err(paused.refuse().await.into()) };
    paused.hello_mut().set_certificate(certificate);
    let mut stream = paused.accept().await?;
    stream.write_all(format!("hello, {name}\n").as_bytes()).await?;
    Ok(stream.close().await?)
}
