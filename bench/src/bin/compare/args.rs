//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;
use clap::builder::PossibleValuesParser;

use crate::rows::ROWS;
use crate::servers::SERVERS;

/// Measure Handclasp and its peers side by side (Linux, two cores, about fifteen minutes)
#[derive(Debug, Parser)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The rows to measure [default: all]
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(ROWS.iter().map(|row| row.id)))]
    pub(crate) rows: Vec<String>,
    /// The servers to run [default: all that are installed]
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(SERVERS.iter().map(|s| s.id)))]
    pub(crate) servers: Vec<String>,
    /// How many turns each server takes in each row
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u16).range(1..))]
    pub(crate) rounds: u16,
    /// The length of a turn
    #[arg(long, value_name = "TIME", default_value = "200ms", value_parser = humantime::parse_duration)]
    pub(crate) slice: Duration,
    /// Connections under way at once, in the rows that do not say
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..=1000))]
    pub(crate) concurrency: u16,
    /// Connections to hold for the memory row
    #[arg(long, value_name = "N", default_value_t = 5000, value_parser = clap::value_parser!(u16).range(1..))]
    pub(crate) idle: u16,
    /// Keep Handclasp, aws-lc, BoringSSL and OpenSSL from using AVX-512, as on a CPU that has only AVX2
    #[arg(long)]
    pub(crate) no_avx512: bool,
    /// Measure this `handclasp` binary instead of building one
    #[arg(long, value_name = "PATH")]
    pub(crate) handclasp: Option<PathBuf>,
    /// Also write compare.md and compare.svg to this folder
    #[arg(long, value_name = "DIR")]
    pub(crate) out: Option<PathBuf>,
}

const EXAMPLES: &str = "Examples:
  cargo run --release -p handclasp-bench --bin compare -- --out results
  cargo run --release -p handclasp-bench --bin compare -- --rows full,resumed --servers handclasp,tokio-rustls

nginx, go and haproxy are looked for in the folder that HANDCLASP_TOOLS names, then on PATH.";
