//! Greets the clients of port 443 of the Gateway `default/edge`, on tokio:
//! `cargo run --example cluster_greeter -- ADDRESS KUBECONFIG`.

use handclasp::Engine;
use handclasp::config::Config;
use handclasp::gateway::Options;
use handclasp::tokio::{Accepted, TlsListener};
use handclasp_kube::Controller;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [address, kubeconfig] = &Vec::from_iter(std::env::args().skip(1))[..] else {
        return Err("give an address such as 127.0.0.1:8443, and a kubeconfig".into());
    };
    let engine = Engine::new(Config::builder().build()?)?;
    let (updated, mut updates) = tokio::sync::watch::channel(());
    let _controller = Controller::builder(&engine)
        .kubeconfig(kubeconfig)
        .options(Options::new().gateway("default/edge"))
        .on_update(move |update| {
            eprintln!("{}", update.diagnostics());
            updated.send_replace(());
        })
        .start()?;

    // A port follows the Gateway from here on, even if it goes and comes back.
    while engine.port("443").is_none() {
        updates.changed().await?;
    }
    let socket = TcpListener::bind(address).await?;
    println!("listening on {}", socket.local_addr()?);
    let mut listener = TlsListener::new(&engine, "443", socket)?;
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
