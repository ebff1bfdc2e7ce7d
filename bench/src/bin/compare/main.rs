//! Runs Handclasp and its peers side by side on loopback, and writes a table and a chart.

mod backend;
mod chart;
mod configs;
mod floor;
mod measure;
mod results;
mod rows;
mod servers;
mod table;

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use clap::builder::PossibleValuesParser;
use handclasp_bench::machine::Machine;

use crate::results::Results;
use crate::rows::ROWS;
use crate::servers::SERVERS;

/// Measure Handclasp and its peers side by side (Linux, two cores, about fifteen minutes)
#[derive(Debug, Parser)]
#[command(after_help = EXAMPLES)]
struct Args {
    /// The rows to measure [default: all]
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(ROWS.iter().map(|row| row.id)))]
    rows: Vec<String>,
    /// The servers to run [default: all that are installed]
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(SERVERS.iter().map(|s| s.id)))]
    servers: Vec<String>,
    /// How many turns each server takes in each row
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// The length of a turn
    #[arg(long, value_name = "TIME", default_value = "200ms", value_parser = humantime::parse_duration)]
    slice: Duration,
    /// Connections under way at once, in the rows that do not say
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..=1000))]
    concurrency: u16,
    /// Connections to hold for the memory row
    #[arg(long, value_name = "N", default_value_t = 5000, value_parser = clap::value_parser!(u16).range(1..))]
    idle: u16,
    /// Measure this `handclasp` binary instead of building one
    #[arg(long, value_name = "PATH")]
    handclasp: Option<PathBuf>,
    /// Also write compare.md and compare.svg to this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

fn main() -> ExitCode {
    match compare(Args::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn compare(args: Args) -> Result<()> {
    if let Some(out) = &args.out {
        fs::create_dir_all(out).with_context(|| format!("cannot create {}", out.display()))?;
    }
    let scratch = tempfile::tempdir()?;
    let mut machine = Machine::new()?;
    let chosen = |list: &[String], id| list.is_empty() || list.iter().any(|item| item == id);

    let mut programs = Vec::new();
    let mut missing = Vec::new();
    for server in SERVERS.iter().filter(|server| chosen(&args.servers, server.id)) {
        match server.prepare(args.handclasp.as_deref(), scratch.path())? {
            Some(program) => programs.push(program),
            None => missing.push(server.label),
        }
    }
    ensure!(
        args.servers.is_empty() || missing.is_empty(),
        "not installed: {}; put it on PATH, or in the folder that HANDCLASP_TOOLS names",
        missing.join(", ")
    );

    machine.take_over()?;
    let mut results = Results {
        servers: programs.iter().map(|program| (program.server, program.version.clone())).collect(),
        missing,
        setting: format!(
            "{}. {} rounds of {:?} for each server, {} connections at once; memory with {} held.",
            machine.description(),
            args.rounds,
            args.slice,
            args.concurrency,
            args.idle,
        ),
        rows: Vec::new(),
    };
    for row in ROWS.iter().filter(|row| chosen(&args.rows, row.id)) {
        eprintln!("measuring: {}", row.title);
        results.rows.push((row, measure::row(row, &programs, &machine, &args)?));
    }

    let markdown = table::Markdown(&results).to_string();
    if let Some(out) = &args.out {
        for (name, content) in [("compare.md", &markdown), ("compare.svg", &chart::Svg(&results).to_string())]
        {
            let path = out.join(name);
            fs::write(&path, content).with_context(|| format!("cannot write {}", path.display()))?;
        }
    }
    print!("{markdown}");
    let faults = results.faults();
    ensure!(faults.is_empty(), "some servers failed:\n{}", faults.join("\n"));
    Ok(())
}

const EXAMPLES: &str = "Examples:
  cargo run --release -p handclasp-bench --bin compare -- --out results
  cargo run --release -p handclasp-bench --bin compare -- --rows full,resumed --servers handclasp,tokio-rustls

nginx, go and haproxy are looked for in the folder that HANDCLASP_TOOLS names, then on PATH.";
