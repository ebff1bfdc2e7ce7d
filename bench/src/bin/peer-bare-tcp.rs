//! The server of the floor's TCP exchange.

use clap::Parser;

fn main() -> std::io::Result<()> {
    handclasp_bench::bare_tcp::serve(handclasp_bench::peer::Args::parse().listen)
}
