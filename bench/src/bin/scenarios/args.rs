//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};

use crate::site::Driver;

/// Check that Handclasp stays up under overload (Linux, two cores, about half an hour)
#[derive(Debug, Parser)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The scenarios to run [default: all]
    #[arg(value_enum)]
    pub(crate) scenarios: Vec<Scenario>,
    /// What serves
    #[arg(long, value_enum, default_value_t = Driver::EventLoop)]
    pub(crate) driver: Driver,
    /// Silent and dripping sockets in the crowd
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = clap::value_parser!(u16).range(2..))]
    pub(crate) sockets: u16,
    /// The length of each measured part of all but the soak and the faults
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = length)]
    pub(crate) duration: Duration,
    /// How often the storm and the overload measure each of their parts, in turn
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    pub(crate) rounds: u16,
    /// The length of the soak, and of the faults
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = length)]
    pub(crate) soak: Duration,
    /// Run this `handclasp` binary instead of building one
    #[arg(long, value_name = "PATH")]
    pub(crate) handclasp: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Scenario {
    /// Real clients among silent and dripping sockets
    Crowd,
    /// Clients that reconnect in a loop, against stock tokio-rustls
    Storm,
    /// Twice as many handshakes as the server can do
    Overload,
    /// Good and bad clients, with reloads
    Soak,
    /// Backends and clients that misbehave, a blocked log and constant reloads (`serve` only)
    Faults,
}

fn length(text: &str) -> Result<Duration> {
    let length = humantime::parse_duration(text)?;
    ensure!((1..=86_400).contains(&length.as_secs()), "it must be from 1s to 24h");
    Ok(length)
}

const EXAMPLES: &str = "Examples:
  cargo run --release -p handclasp-bench --bin scenarios
  cargo run --release -p handclasp-bench --bin scenarios -- overload --duration 3s --rounds 1
  cargo run --release -p handclasp-bench --bin scenarios -- soak --soak 1m --driver tokio";
