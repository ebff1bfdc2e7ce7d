//! `handclasp pki`: a throwaway CA with server and client certificates and a CRL.

mod authority;
mod folder;
mod layout;
mod renew;
mod revoke;
#[cfg(test)]
mod tests;

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};

pub use authority::{Authority, Identity, KeyType};
use layout::{CRL, PUBLIC, SECRET};

/// Make a CA, server and client certificates and a CRL, for trying things
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The folder to write to. It is created if missing. Only --revoke and --renew replace a file in it
    dir: PathBuf,
    /// A hostname, wildcard or IP address for the server, besides localhost, 127.0.0.1 and ::1
    #[arg(long = "name", value_name = "NAME", value_delimiter = ',')]
    names: Vec<String>,
    /// The algorithm of the server's key
    #[arg(long, value_enum, default_value_t)]
    key_type: KeyType,
    /// Also write this many client certificates to DIR/clients, for `load --cert-dir`
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(u32).range(..=1_000_000))]
    clients: u32,
    /// How long the certificates and the CRL last
    #[arg(long, default_value_t = 365, value_parser = clap::value_parser!(u32).range(1..=36_500))]
    days: u32,
    /// In a folder made earlier, add NAME.crt or clients/NAME.pem to the CRL
    #[arg(long, value_name = "NAME", conflicts_with_all = CREATING)]
    revoke: Option<String>,
    /// In a folder made earlier, replace that certificate and its key with new ones for the same names
    #[arg(long, value_name = "NAME", conflicts_with_all = CREATING, conflicts_with = "revoke")]
    renew: Option<String>,
}

/// Runs the command.
pub fn run(args: Args) -> Result<ExitCode> {
    let crl = args.dir.join(CRL);
    let message = match (&args.revoke, &args.renew) {
        (Some(name), _) => match revoke::revoke(&args.dir, name)? {
            Some(number) => format!("Revoked {name}: {} is now CRL number {number}.\n", crl.display()),
            None => format!("{name} is already revoked in {}.\n", crl.display()),
        },
        (_, Some(name)) => {
            let files =
                Vec::from_iter(renew::renew(&args.dir, name)?.iter().map(|path| path.display().to_string()));
            format!("Renewed {name}: replaced {}.\n", files.join(" and "))
        }
        (None, None) => {
            create(&args)?;
            next_steps(&args)
        }
    };
    crate::print(&message)?;
    Ok(ExitCode::SUCCESS)
}

fn create(args: &Args) -> Result<()> {
    let ca = Authority::lasting(Duration::from_secs(u64::from(args.days) * 24 * 3600))?;
    let mut files = vec![(CRL.to_owned(), ca.empty_crl()?, PUBLIC)];
    for (name, identity) in [
        ("ca", ca.identity().clone()),
        ("server", ca.server(&args.names, args.key_type)?),
        ("client", ca.client("client")?),
        ("revoked", ca.client("revoked")?),
    ] {
        files.push((format!("{name}.crt"), identity.cert_pem, PUBLIC));
        files.push((format!("{name}.key"), identity.key_pem, SECRET));
    }
    for number in 1..=args.clients {
        let name = format!("client-{number}");
        let client = ca.client(&name)?;
        files.push((format!("clients/{name}.pem"), client.cert_pem + &client.key_pem, SECRET));
    }

    // Checked first, so that a refusal leaves no files of two different CAs side by side.
    let mut paths = files.iter().map(|(name, ..)| args.dir.join(name));
    if let Some(taken) = paths.find(|path| path.symlink_metadata().is_ok()) {
        bail!("{} already exists, so nothing was written; choose another folder", taken.display());
    }
    let deepest = if args.clients > 0 { args.dir.join("clients") } else { args.dir.clone() };
    fs::create_dir_all(&deepest).with_context(|| format!("cannot create {}", deepest.display()))?;
    for (name, content, mode) in files {
        let path = args.dir.join(name);
        write_new(&path, &content, mode).with_context(|| format!("cannot write {}", path.display()))?;
    }
    revoke::revoke(&args.dir, "revoked")?;
    Ok(())
}

fn write_new(path: &Path, content: &str, mode: u32) -> std::io::Result<()> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, mode);
    options.write(true).create_new(true).open(path)?.write_all(content.as_bytes())
}

fn next_steps(args: &Args) -> String {
    let dir = shell_word(&args.dir.components().collect::<PathBuf>().to_string_lossy());
    let clients = match args.clients {
        0 => String::new(),
        count => format!("  clients/                  {count} more clients, each with its key\n"),
    };
    format!(
        "Wrote to {dir}:
  ca.crt, ca.key            the CA
  server.crt, server.key    the server
  client.crt, client.key    a client
  revoked.crt, revoked.key  a client that ca.crl revokes
  ca.crl                    the CRL
{clients}
Serve, requiring a client certificate:
  handclasp serve --listen 127.0.0.1:8443 --cert-file {dir}/server.crt --key-file {dir}/server.key --client-ca-file {dir}/ca.crt --client-crl-file {dir}/ca.crl
Connect:
  curl --cacert {dir}/ca.crt --cert {dir}/client.crt --key {dir}/client.key https://localhost:8443/
Measure:
  handclasp load localhost:8443 --ca-file {dir}/ca.crt --cert-file {dir}/client.crt --key-file {dir}/client.key
"
    )
}

/// Quotes `text` if a shell would not read it as one plain word.
pub(crate) fn shell_word(text: &str) -> String {
    match text.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c)) {
        true => text.to_owned(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}

const CREATING: [&str; 4] = ["names", "key_type", "clients", "days"];

const EXAMPLES: &str = "Examples:
  handclasp pki demo
  handclasp pki demo --name '*.example.test' --key-type rsa2048
  handclasp pki demo --clients 1000
  handclasp pki demo --revoke client
  handclasp pki demo --renew server";
