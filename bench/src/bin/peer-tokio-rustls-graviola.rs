//! The tuned tokio-rustls, with graviola's cryptography in place of aws-lc's.

use clap::Parser;
use handclasp_bench::peer::{Args, serve_tokio_rustls};
use rustls_graviola::{Ticketer, default_provider};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> anyhow::Result<()> {
    let ticketer = Ticketer::new()?;
    serve_tokio_rustls(&Args::parse(), default_provider(), |config| {
        (config.ticketer, config.send_tls13_tickets) = (ticketer, 1);
    })
}
