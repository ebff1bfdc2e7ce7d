//! Parses the command line and hands it to a subcommand.

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::Usage;

/// Runs the command named by this process's arguments.
pub fn main() -> ExitCode {
    // Before clap or a command quotes it in an error: it may be a private key.
    if let Some(at) = std::env::args_os().position(|argument| is_pem_text(&argument.to_string_lossy())) {
        crate::complain(&format!(
            "error: argument {at} is the content of a PEM file; put it in a file and name that\n"
        ));
        return Usage::EXIT_CODE.into();
    }
    let outcome = match Cli::parse().command {
        Command::Serve(args) => crate::serve::run(*args),
        Command::Check(args) => crate::check::run(*args),
        Command::Explain(args) => crate::explain::run(*args),
        Command::Load(args) => crate::load::run(*args),
        Command::Pki(args) => crate::pki::run(args),
        Command::TicketKeys(args) => crate::ticket_keys::run(args),
        Command::Completions { shell } => completions(shell),
    };
    outcome.unwrap_or_else(|error| {
        crate::complain(&crate::error_line(&error));
        if error.is::<Usage>() { Usage::EXIT_CODE.into() } else { ExitCode::FAILURE }
    })
}

/// Plain, or in base64 as a Kubernetes Secret holds it.
fn is_pem_text(argument: &str) -> bool {
    argument.contains("-----BEGIN") || argument.contains("LS0tLS1CRUdJTi")
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "handclasp", &mut script);
    crate::print(&String::from_utf8(script)?)?;
    Ok(ExitCode::SUCCESS)
}

/// A TLS terminating proxy, config checker and load tester.
#[derive(Debug, Parser)]
#[command(name = "handclasp", bin_name = "handclasp", version, after_help = EXAMPLES)]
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
    /// Print a script that completes commands and flags in a shell
    #[command(after_help = "Example:\n  source <(handclasp completions bash)")]
    Completions {
        shell: clap_complete::Shell,
    },
}

const EXAMPLES: &str = "Examples:
  handclasp serve                           try it, with a throwaway certificate
  handclasp check --config handclasp.yaml   find every fault before serving
  handclasp serve --config handclasp.yaml
  handclasp help serve";
