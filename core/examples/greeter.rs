//! The README's program, at an address of your choice. Run it in a folder that `handclasp pki` made.
//!
//! `cargo run -p handclasp --features tokio,watch --example greeter -- 127.0.0.1:8443`

use handclasp::Engine;
use handclasp::config::{CertificateConfig, ClientValidation, Config, PortConfig};
use handclasp::tokio::{Accepted, TlsListener};
use handclasp::watch::Watcher;
use tokio::io::AsyncWriteExt;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let port = PortConfig::named("greeter")
        .certificate(CertificateConfig::pair("server.crt", "server.key"))
        .client_validation(ClientValidation::require("ca.crt").crl("ca.crl"));
    let engine = Engine::new(Config::builder().port(port).build()?)?;
    let _watcher = Watcher::builder(&engine).start()?;
    let stopper = engine.clone();
    tokio::spawn(async move { tokio::signal::ctrl_c().await.map(|()| stopper.shutdown()) });

    let socket = tokio::net::TcpListener::bind(std::env::args().nth(1).ok_or("give an address")?).await?;
    println!("listening on {}", socket.local_addr()?);
    let mut listener = TlsListener::new(&engine, "greeter", socket)?;
    while let Some(accepted) = listener.next().await {
        let Accepted::Tls(mut stream) = accepted else { continue };
        tokio::spawn(async move {
            let name = stream.session().client().verified().map_or("stranger", |client| client.subject());
            stream.write_all(format!("hello, {name}\n").as_bytes()).await?;
            stream.close().await
        });
    }
    engine.drained().await;
    Ok(())
}
