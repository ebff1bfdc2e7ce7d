//! Puts one driver through a crowd, a storm, an overload, a soak and faults on loopback, and judges each.

mod args;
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

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use handclasp_bench::machine::Machine;
use handclasp_bench::process::workspace_binary;

use crate::args::{Args, Scenario};
use crate::site::{Driver, Stage};
use crate::verdicts::Verdicts;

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
