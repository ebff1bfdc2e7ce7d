//! What `handclasp serve` does in the scenarios, on tokio: the name `echo.test` is echoed, and any other gets `ok`.
//!
//! It serves `handclasp.yaml` in the working directory and reloads on SIGHUP, as an embedder's program would.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::Result;
use clap::Parser;
use handclasp::Engine;
use handclasp::config::ConfigBuilder;
use handclasp::tokio::{Accepted, TlsListener};
use handclasp::watch::Watcher;
use handclasp_bench::peer::{Backend, ECHO_NAME, listen, rustls_config};
use signal_hook::consts::SIGHUP;
use signal_hook::iterator::Signals;
use tokio::runtime::Builder;

#[derive(Debug, Parser)]
struct Args {
    #[arg(long)]
    listen: SocketAddr,
    /// Use the current-thread runtime, and not the multi-thread one
    #[arg(long)]
    current_thread: bool,
    /// Serve server.crt and server.key with stock tokio-rustls instead
    #[arg(long)]
    tokio_rustls: bool,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let mut runtime =
        if args.current_thread { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    runtime.enable_all().build()?.block_on(async {
        if args.tokio_rustls { tokio_rustls(args.listen).await } else { handclasp(args.listen).await }
    })
}

async fn handclasp(address: SocketAddr) -> Result<()> {
    let load = || ConfigBuilder::from_yaml_file("handclasp.yaml")?.build();
    let (engine, mut signals) = (Engine::new(load()?)?, Signals::new([SIGHUP])?);
    let watcher = Watcher::builder(&engine).config(["handclasp.yaml"], load).start()?;
    std::thread::spawn(move || signals.forever().for_each(|_| watcher.reload()));

    let mut listener = TlsListener::new(&engine, engine.ports()[0].name(), listen(address)?)?;
    loop {
        let Accepted::Tls(mut stream) = listener.accept().await else { continue };
        let backend = backend(stream.session().sni().map(|name| name.as_str()));
        tokio::spawn(async move { backend.answer(&mut stream).await });
    }
}

async fn tokio_rustls(address: SocketAddr) -> Result<()> {
    let config = rustls_config(
        rustls::crypto::aws_lc_rs::default_provider(),
        Path::new("server.crt"),
        Path::new("server.key"),
        None,
        None,
    )?;
    let (acceptor, listener) =
        (tokio_rustls::TlsAcceptor::from(std::sync::Arc::new(config)), listen(address)?);
    loop {
        let (socket, _) = listener.accept().await?;
        socket.set_nodelay(true)?;
        let accepting = acceptor.accept(socket);
        tokio::spawn(async {
            let mut stream = accepting.await?;
            backend(stream.get_ref().1.server_name()).answer(&mut stream).await
        });
    }
}

fn backend(name: Option<&str>) -> Backend {
    if name == Some(ECHO_NAME) { Backend::Echo } else { Backend::Ok }
}
