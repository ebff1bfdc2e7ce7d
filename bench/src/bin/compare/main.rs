//! Runs Handclasp and its peers side by side on loopback, and writes a table and a chart.

mod args;
mod backend;
mod chart;
mod configs;
mod floor;
mod measure;
mod results;
mod round_trips;
mod rows;
mod servers;
mod table;

use std::fs;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use handclasp_bench::machine::Machine;

use crate::args::Args;
use crate::results::Results;
use crate::rows::ROWS;
use crate::servers::SERVERS;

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
            "{}{}. {} rounds of {:?} for each server, {} connections at once; memory with {} held.",
            machine.description(),
            if args.no_avx512 { "; without AVX-512" } else { "" },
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
