//! The flags of `handclasp load`, and the plan that they describe.

use std::fs;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::RangedU64ValueParser;
use humantime::parse_duration;

use super::client::{Client, Credential, Offer, Trust, Version};
use super::plan::{CrowdPlan, Pace, Plan, Request};
use super::process::Process;
use super::thresholds::{Thresholds, parse_share};
use crate::Usage;

/// Measure the handshakes of any TLS server
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The server, as HOST:PORT
    #[arg(value_name = "ADDR")]
    pub(super) address: String,
    /// Also measure the CPU and memory of this local process and its children (Linux)
    #[arg(long, value_name = "PID")]
    server_pid: Option<u32>,
    /// Print the report as JSON
    #[arg(long)]
    pub(super) json: bool,
    #[command(flatten)]
    pace: PaceArgs,
    #[command(flatten)]
    tls: TlsArgs,
    #[command(flatten)]
    request: RequestArgs,
    #[command(flatten)]
    crowd: CrowdArgs,
    #[command(flatten)]
    pub(super) thresholds: Thresholds,
}

impl Args {
    /// The plan, and every address that ADDR resolves to.
    pub(super) fn plan(&self) -> Result<(Plan, Vec<SocketAddr>)> {
        let malformed =
            || format!("{:?} is not an address; give HOST:PORT, such as localhost:8443", self.address);
        let parts = self.address.rsplit_once(':');
        let parts = parts.filter(|(host, port)| port.parse::<u16>().is_ok() && !host.contains('/'));
        let host = parts.ok_or_else(|| Usage::new(malformed()))?.0.trim_matches(['[', ']']);
        let client = Arc::new(Client::new(self.tls.offer(host)?)?);
        let addresses = self.address.to_socket_addrs().with_context(|| format!("cannot resolve {host:?}"))?;
        let addresses: Vec<_> = addresses.collect();

        let PaceArgs { concurrency, rate, duration, count, threads, timeout } = self.pace;
        let CrowdArgs { idle, silent, dripping, drip_interval, reopen } = self.crowd;
        let defaults = Plan::new(*addresses.first().with_context(malformed)?, client);
        let plan = Plan {
            pace: match (rate, concurrency) {
                (Some(rate), limit) => Pace::Open { rate, max_in_flight: limit.unwrap_or(1000) },
                (None, Some(concurrency)) => Pace::Closed { concurrency },
                (None, None) => defaults.pace,
            },
            duration: if count.is_some() { duration } else { duration.or(defaults.duration) },
            count,
            threads,
            request: self.request.request()?,
            timeout,
            crowd: CrowdPlan { idle, silent, dripping, drip_interval, reopen },
            server: self.server_pid.map(Process::find).transpose()?,
            ..defaults
        };
        plan.check()?;
        Ok((plan, addresses))
    }
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Pace")]
struct PaceArgs {
    /// Connections under way at once [default: 32; with --rate it is a limit, 1000]
    #[arg(short, long, value_name = "N", value_parser = from_one_to(1_000_000))]
    concurrency: Option<usize>,
    /// Start this many connections a second however slow the server is, timing each from its intended start
    #[arg(short, long, value_name = "N")]
    rate: Option<f64>,
    /// Stop starting connections after this long [default: 10s, unless --count is given]
    #[arg(short, long, value_name = "TIME", value_parser = parse_duration)]
    duration: Option<Duration>,
    /// Stop after this many connections
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Threads that make connections
    #[arg(short, long, value_name = "N", default_value_t = 1, value_parser = from_one_to(1024))]
    threads: usize,
    /// How long a client waits for its whole exchange before it leaves
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = parse_duration)]
    timeout: Duration,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Handshake")]
struct TlsArgs {
    /// Verify the server against these CAs instead of the system's
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Accept any server certificate
    #[arg(short = 'k', long, conflicts_with = "ca_file")]
    insecure: bool,
    /// Server names to ask for and verify, in turn [default: the host of ADDR]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    sni: Vec<String>,
    /// Send no server name
    #[arg(long, conflicts_with = "sni")]
    no_sni: bool,
    /// Offer only this version [default: both]
    #[arg(long, value_name = "VERSION")]
    tls_version: Option<Version>,
    /// Groups to list as supported, in order [default: X25519MLKEM768,X25519,secp256r1,secp384r1]
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_values = Offer::DEFAULT_GROUPS, hide_default_value = true)]
    groups: Vec<String>,
    /// Groups to send a key share for, or `none` [default: the first post-quantum and the first classical]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    shares: Option<Vec<String>>,
    /// Cipher suites to offer, by OpenSSL or IANA name [default: all]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    ciphers: Vec<String>,
    /// ALPN protocols to offer
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    alpn: Vec<String>,
    /// The share of connections that present a ticket, as 0.8 or 80%
    #[arg(long, value_name = "SHARE", default_value = "0", value_parser = parse_share)]
    resume: f64,
    /// A client certificate chain in PEM, with its key unless --key-file is given
    #[arg(long, value_name = "FILE")]
    cert_file: Option<PathBuf>,
    /// The key of --cert-file
    #[arg(long, value_name = "FILE", requires = "cert_file", conflicts_with = "cert_dir")]
    key_file: Option<PathBuf>,
    /// A folder of client certificates to use in turn: X.pem with its key inside, or X.crt with X.key
    #[arg(long, value_name = "DIR", conflicts_with = "cert_file")]
    cert_dir: Option<PathBuf>,
}

impl TlsArgs {
    fn offer(&self, host: &str) -> Result<Offer> {
        ensure!(
            self.shares.is_none() || self.tls_version != Some(Version::Tls12),
            Usage::new("--shares has no effect with --tls-version 1.2, which has no key shares")
        );
        let trust = match &self.ca_file {
            Some(path) => Trust::Roots(handclasp::files::read_server_cas(path)?),
            None if self.insecure => Trust::Anyone,
            None => {
                let roots = rustls_native_certs::load_native_certs().certs;
                ensure!(!roots.is_empty(), "this system has no trusted CAs; give --ca-file or --insecure");
                Trust::Roots(roots)
            }
        };
        let credentials = match (&self.cert_file, &self.cert_dir) {
            (Some(cert), _) => vec![Credential::read(cert, self.key_file.as_ref().unwrap_or(cert))?],
            (None, Some(dir)) => read_folder(dir)?,
            (None, None) => Vec::new(),
        };
        Ok(Offer {
            names: if self.sni.is_empty() { vec![host.to_owned()] } else { self.sni.clone() },
            send_sni: !self.no_sni,
            trust,
            version: self.tls_version,
            groups: self.groups.clone(),
            shares: self.shares.clone().map(|shares| if shares == ["none"] { Vec::new() } else { shares }),
            ciphers: self.ciphers.clone(),
            alpn: self.alpn.clone(),
            resume: self.resume,
            credentials,
        })
    }
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Request (by default none: close after the handshake)")]
struct RequestArgs {
    /// Send an HTTP/1.1 GET for this path; a status of 400 or above is a failure
    #[arg(long, value_name = "PATH", conflicts_with_all = ["raw", "reply_bytes"])]
    get: Option<String>,
    /// Send this text, exactly as given
    #[arg(long, value_name = "TEXT", group = "raw")]
    send: Option<String>,
    /// Send the content of this file
    #[arg(long, value_name = "FILE", group = "raw")]
    send_file: Option<PathBuf>,
    /// The reply is complete after this many bytes [default: when the server closes]
    #[arg(long, value_name = "N", requires = "raw")]
    reply_bytes: Option<u64>,
}

impl RequestArgs {
    fn request(&self) -> Result<Option<Request>> {
        let bytes = match (&self.send, &self.send_file) {
            (Some(text), _) => text.clone().into_bytes(),
            (None, Some(path)) => {
                fs::read(path).with_context(|| format!("cannot read {}", path.display()))?
            }
            (None, None) => return Ok(self.get.clone().map(Request::Get)),
        };
        Ok(Some(Request::Raw { bytes: bytes.into(), reply_bytes: self.reply_bytes }))
    }
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Connections held through the run")]
#[command(group(clap::ArgGroup::new("held").multiple(true)))]
struct CrowdArgs {
    /// Connections that finish a handshake and then send nothing
    #[arg(long, value_name = "N", default_value_t = 0, group = "held")]
    idle: usize,
    /// Sockets that never send a byte
    #[arg(long, value_name = "N", default_value_t = 0, group = "held")]
    silent: usize,
    /// Slow clients that send their hello one byte at a time
    #[arg(long, value_name = "N", default_value_t = 0, group = "held")]
    dripping: usize,
    /// The time between a dripping client's bytes
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = parse_duration, requires = "dripping")]
    drip_interval: Duration,
    /// Open a held connection again a second after the server drops it
    #[arg(long, requires = "held")]
    reopen: bool,
}

fn read_folder(dir: &Path) -> Result<Vec<Credential>> {
    let paths = fs::read_dir(dir).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = paths.with_context(|| format!("cannot read {}", dir.display()))?;
    paths.retain(|path| {
        path.extension().is_some_and(|extension| extension == "pem" || extension == "crt")
            && path.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b"."))
    });
    ensure!(!paths.is_empty(), "{} holds no X.pem or X.crt file", dir.display());
    paths.sort();
    let read = |cert: &PathBuf| {
        let key = cert.with_extension("key");
        Credential::read(cert, if key.exists() { &key } else { cert })
    };
    paths.iter().map(read).collect()
}

fn from_one_to(most: u64) -> RangedU64ValueParser<usize> {
    (1..=most).into()
}

const EXAMPLES: &str = "Examples:
  handclasp load localhost:8443 --ca-file demo/ca.crt --get /
  handclasp load localhost:8443 -k --rate 500 --duration 30s --resume 80% --max-p99 20ms
  handclasp load localhost:8443 -k --groups X25519MLKEM768,X25519 --shares X25519 --count 100
  handclasp load localhost:8443 -k --cert-dir demo/clients --server-pid 4242 --json
  handclasp load localhost:8443 -k --rate 100 --idle 1000 --silent 1000 --dripping 1000";
