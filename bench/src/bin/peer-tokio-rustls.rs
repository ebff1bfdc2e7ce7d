//! tokio-rustls as it comes: the system allocator and two tickets a handshake.

use clap::Parser;
use handclasp_bench::peer::{Args, serve_tokio_rustls};

fn main() -> anyhow::Result<()> {
    serve_tokio_rustls(&Args::parse(), |_| {})
}
