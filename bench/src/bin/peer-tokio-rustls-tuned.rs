//! tokio-rustls given the allocator and ticket count of `handclasp serve`.

use clap::Parser;
use handclasp_bench::peer::{Args, serve_tokio_rustls};
use rustls::crypto::aws_lc_rs::default_provider;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> anyhow::Result<()> {
    serve_tokio_rustls(&Args::parse(), default_provider(), |config| config.send_tls13_tickets = 1)
}
