//! `handclasp ticket-keys`: makes and rotates the file that lets replicas resume each other's sessions.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::{Context, Result, bail};
use handclasp::files::TicketKeyFile;

use crate::replace::{Replacement, beside};

/// Make or rotate the ticket-key file that replicas share
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Write a new file that only its owner can read. An existing file is never overwritten
    Create {
        /// The file, for `tickets.key_file`
        file: PathBuf,
    },
    /// Start sealing with the `next` key and add a new one. Let every replica get the file before rotating again
    Rotate {
        /// A file made by `create`
        file: PathBuf,
    },
}

/// Runs the command.
pub(crate) fn run(args: Args) -> Result<ExitCode> {
    let message = match args.action {
        Action::Create { file } => {
            create(&file)?;
            format!(
                "Wrote {}. Name it in `tickets.key_file` on every replica, and keep it secret.\n",
                file.display()
            )
        }
        Action::Rotate { file } => {
            rotate(&file)?;
            format!("Rotated {}. Give it to every replica before you rotate again.\n", file.display())
        }
    };
    crate::print(&message)?;
    Ok(ExitCode::SUCCESS)
}

fn create(path: &Path) -> Result<()> {
    if path.symlink_metadata().is_ok() {
        bail!("{} already exists; use `handclasp ticket-keys rotate`, or remove it first", path.display());
    }
    let keys = TicketKeyFile::generate(SystemTime::now());
    let write = || anyhow::Ok(beside(path, |file| keys.write_to(file))?.persist_noclobber(path)?);
    write().map(drop).with_context(|| format!("cannot write {}", path.display()))
}

fn rotate(path: &Path) -> Result<()> {
    if matches!(path.try_exists(), Ok(false)) {
        bail!("{} does not exist; make it with `handclasp ticket-keys create`", path.display());
    }
    let mut keys = TicketKeyFile::read(path)?;
    keys.rotate(SystemTime::now());
    Replacement::stage(path, 0o660, |file| keys.write_to(file))
        .and_then(Replacement::commit)
        .with_context(|| format!("cannot replace {}", path.display()))
}

const EXAMPLES: &str = "Examples:
  handclasp ticket-keys create ticket.keys
  handclasp ticket-keys rotate ticket.keys";
