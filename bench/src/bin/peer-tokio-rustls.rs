//! tokio-rustls as it comes: the system allocator and two tickets a handshake.

use clap::Parser;
use handclasp_bench::peer::{Args, serve_tokio_rustls};
use rustls::crypto::aws_lc_rs::default_provider;

fn main() -> anyhow::Result<()> {
    serve_tokio_rustls(&Args::parse(), default_provider(), |_| {})
}
