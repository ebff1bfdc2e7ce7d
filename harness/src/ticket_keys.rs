//! `handclasp ticket-keys`: makes and rotates the file that lets replicas resume each other's sessions.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::{Context, Result, bail};
use handclasp::files::TicketKeyFile;
use tempfile::NamedTempFile;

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
    let write =
        || anyhow::Ok(stage(&TicketKeyFile::generate(SystemTime::now()), path)?.persist_noclobber(path)?);
    write().map(drop).with_context(|| format!("cannot write {}", path.display()))
}

fn rotate(path: &Path) -> Result<()> {
    if matches!(path.try_exists(), Ok(false)) {
        bail!("{} does not exist; make it with `handclasp ticket-keys create`", path.display());
    }
    let mut keys = TicketKeyFile::read(path)?;
    keys.rotate(SystemTime::now());
    let write = || {
        // Through any link, and with the same owner and mode, so that whoever could read the file still can.
        let target = fs::canonicalize(path)?;
        let (staged, before) = (stage(&keys, &target)?, fs::metadata(&target)?);
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
            fchown(staged.as_file(), Some(before.uid()), Some(before.gid()))?;
            staged.as_file().set_permissions(fs::Permissions::from_mode(before.mode() & 0o660))?;
        }
        anyhow::Ok(staged.persist(target)?)
    };
    write().map(drop).with_context(|| format!("cannot replace {}", path.display()))
}

/// Writes a file of mode 0600 beside `path`, for a rename to put in place whole.
fn stage(keys: &TicketKeyFile, path: &Path) -> std::io::Result<NamedTempFile> {
    let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    // Only the kind of error, since its message would name the temporary file.
    let staged = NamedTempFile::new_in(folder).map_err(|error| error.kind())?;
    keys.write_to(staged.as_file())?;
    staged.as_file().sync_all()?;
    Ok(staged)
}

const EXAMPLES: &str = "Examples:
  handclasp ticket-keys create ticket.keys
  handclasp ticket-keys rotate ticket.keys";
