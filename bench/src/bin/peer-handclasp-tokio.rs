//! The README's program in the place of tokio-rustls, on the system allocator like the stock peer.

use clap::Parser;
use handclasp::Engine;
use handclasp::config::Config;
use handclasp_bench::peer::{Args, serve_handclasp};

fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    serve_handclasp(&args, &Engine::new(Config::builder().port(args.port()).build()?)?)
}
