//! Puts one driver through a crowd, a storm, an overload, a soak and faults on loopback, and judges each.

mod crowd;
mod echo;
mod faults;
mod overload;
mod pacing;
mod site;
mod soak;
mod storm;
mod vandal;
mod verdicts;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use handclasp_bench::machine::Machine;
use handclasp_bench::process::workspace_binary;

use crate::site::{Driver, Stage};
use crate::verdicts::Verdicts;

/// Check that Handclasp stays up under overload (Linux, two cores, about half an hour)
#[derive(Debug, Parser)]
#[command(after_help = EXAMPLES)]
struct Args {
    /// The scenarios to run [default: all]
    #[arg(value_enum)]
    scenarios: Vec<Scenario>,
    /// What serves
    #[arg(long, value_enum, default_value_t = Driver::EventLoop)]
    driver: Driver,
    /// Silent and dripping sockets in the crowd
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = clap::value_parser!(u16).range(2..))]
    sockets: u16,
    /// The length of each measured part of all but the soak and the faults
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = length)]
    duration: Duration,
    /// How often the storm and the overload measure each of their parts, in turn
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// The length of the soak, and of the faults
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = length)]
    soak: Duration,
    /// Run this `handclasp` binary instead of building one
    #[arg(long, value_name = "PATH")]
    handclasp: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Scenario {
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

fn main() -> ExitCode {
    match run(&Args::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(args: &Args) -> Result<()> {
    let mut machine = Machine::new()?;
    let program = match &args.handclasp {
        Some(path) => std::path::absolute(path)?,
        None => workspace_binary("handclasp-cli", "handclasp", "")?,
    };
    let tokio_server = workspace_binary("handclasp-bench", "scenario-server", "")?;
    machine.take_over()?;
    println!("{}; driver: {:?}", machine.description(), args.driver);

    let (stage, mut verdicts) =
        (Stage { machine, driver: args.driver, program, tokio_server }, Verdicts::default());
    for scenario in if args.scenarios.is_empty() { Scenario::value_variants() } else { &args.scenarios } {
        match scenario {
            Scenario::Crowd => crowd::run(&stage, args, &mut verdicts)?,
            Scenario::Storm => storm::run(&stage, args, &mut verdicts)?,
            Scenario::Overload => overload::run(&stage, args, &mut verdicts)?,
            Scenario::Faults if args.driver != Driver::EventLoop => println!("\nfaults: only for `serve`"),
            Scenario::Faults => faults::run(&stage, args.soak, &mut verdicts)?,
            Scenario::Soak => soak::run(&stage, args.soak, &mut verdicts)?,
        }
    }
    ensure!(verdicts.missed == 0, "{} of the checks missed", verdicts.missed);
    Ok(())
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
