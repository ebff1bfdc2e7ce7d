//! Parses the command line and hands it to a subcommand.

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Runs the command named by this process's arguments.
pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Serve(args) => crate::serve::run(*args),
        Command::Check(args) => crate::check::run(*args),
        Command::Explain(args) => crate::explain::run(*args),
        Command::Load(args) => crate::load::run(*args),
        Command::Pki(args) => crate::pki::run(args),
        Command::TicketKeys(args) => crate::ticket_keys::run(args),
    };
    outcome.unwrap_or_else(|error| {
        // A diagnostic names its own severity.
        let message = format!("{error:#}");
        eprintln!("error: {}", message.strip_prefix("error: ").unwrap_or(&message));
        ExitCode::FAILURE
    })
}

/// A TLS terminating proxy, config checker and load tester.
#[derive(Debug, Parser)]
#[command(name = "handclasp", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    Serve(Box<crate::serve::Args>),
    Check(Box<crate::check::Args>),
    Explain(Box<crate::explain::Args>),
    Load(Box<crate::load::Args>),
    Pki(crate::pki::Args),
    TicketKeys(crate::ticket_keys::Args),
}
