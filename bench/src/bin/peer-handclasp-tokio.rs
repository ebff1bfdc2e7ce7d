//! A `TlsListener` in the place of tokio-rustls, on the system allocator like the stock peer.

use clap::Parser;
use handclasp::Engine;
use handclasp::config::Config;
use handclasp::watch::Watcher;
use handclasp_bench::peer::{Args, serve_handclasp};

fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let engine = Engine::new(Config::builder().port(args.port()).build()?)?;
    let _watcher = Watcher::builder(&engine).start()?;
    serve_handclasp(&args, &engine)
}
