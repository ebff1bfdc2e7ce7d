//! `handclasp serve`: a terminating proxy on the library's event loop.

mod access_log;
mod banner;
mod builtin;
mod challenge_port;
mod dial;
mod events;
mod flow;
mod kubernetes;
mod lookup;
mod own_sockets;
mod proxy;
mod proxy_header;
mod reloads;
mod systemd;
mod throwaway;
mod upstream;

use std::fs::OpenOptions;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result};
use handclasp::Engine;
use handclasp::config::Config;
use handclasp::server::{Binding, Server, ServerBuilder};
use handclasp::watch::{Detection, Watcher};
use handclasp_acme::Fetcher;
use handclasp_prometheus::Metrics;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use self::access_log::AccessLog;
use self::challenge_port::ChallengePort;
use self::dial::Directory;
use self::events::Record;
use self::own_sockets::OwnSockets;
use self::proxy::Proxy;
use self::reloads::ReloadLog;
use self::throwaway::Throwaway;
use crate::admin::{self, Readers, View};
use crate::input::{self, Input};
use crate::logging::{self, Console};
use crate::state::State;

/// Terminate TLS and pass the plaintext to a backend
#[derive(Debug, clap::Args)]
#[command(after_help = AFTER_HELP, mut_group(input::flags::SOURCE, |group| group.required(false)))]
#[command(group(kubernetes::Flags::adjustments()))]
pub(crate) struct Args {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    cluster: kubernetes::Flags,
    /// The number of worker threads [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    workers: Option<u16>,
    /// Serve /metrics, /healthz and /readyz here, in plain HTTP and to anyone who can connect, and /status to loopback
    #[arg(long, value_name = "ADDR", value_parser = input::socket_address)]
    admin: Option<SocketAddr>,
    /// Serve /status too to anyone who can connect. It shows hostnames, allowed clients and paths
    #[arg(long, requires = "admin")]
    public_status: bool,
    /// Reload only on SIGHUP, and not whenever a file changes
    #[arg(long)]
    no_watch: bool,
    #[command(flatten)]
    log: logging::Options,
    /// Append a JSON line for each connection to this file, or to standard output for -. SIGHUP reopens it
    #[arg(long, value_name = "FILE")]
    access_log: Option<PathBuf>,
    /// Append every connection's secrets to this file, for Wireshark. Whoever reads it can decrypt them
    #[arg(long, value_name = "FILE")]
    danger_key_log_file: Option<PathBuf>,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    args.input.check_flags(args.cluster.kubernetes)?;
    let inherited = systemd::inherited_sockets();
    // Early, so that a signal during a long load is neither lost nor fatal.
    let signals = Signals::new([SIGHUP, SIGINT, SIGTERM]).context("cannot handle signals")?;
    let (console, is_json) = (logging::start(&args.log)?, args.log.is_json());
    match inherited.and_then(|inherited| serve(args, inherited, signals, &console)) {
        Ok(()) => return Ok(ExitCode::SUCCESS),
        // Whatever collects JSON lines must be able to read why the process keeps dying.
        Err(error) if is_json => reloads::log_fatal(&error),
        Err(error) => console.errors.push(crate::error_line(&error).as_bytes()),
    }
    Ok(ExitCode::FAILURE)
}

fn serve(args: Args, mut inherited: Vec<TcpListener>, signals: Signals, console: &Console) -> Result<()> {
    crate::descriptors::raise_descriptor_limit();

    let in_cluster = args.cluster.kubernetes;
    let throwaway = (!args.input.names_a_source() && !in_cluster).then(Throwaway::new).transpose()?;
    let input = match &throwaway {
        Some(throwaway) => args.input.with_stand_in(throwaway.certificate()),
        None => args.input,
    };
    let engine =
        if in_cluster { Engine::new(Config::builder().build()?)? } else { input.start(!args.no_watch)? };
    // The fetcher reports again whatever is wrong with the state folder.
    let _ = handclasp_acme::restore(&engine);
    if !in_cluster && input.alpn_is_unused(&engine) {
        tracing::warn!(
            "--alpn has no effect for now: no listener is without an `alpn` of its own or its port's"
        );
    }
    let access_log = args.access_log.as_deref().map(AccessLog::open).transpose()?;
    let (state, log) = (Arc::<State>::default(), Arc::new(ReloadLog::new(&engine)));
    let record = Arc::new(Record { state: state.clone(), access_log });
    let observer = record.clone();
    engine.set_observer(move |event| observer.handshake(event));
    if let Some(path) = &args.danger_key_log_file {
        log_keys(&engine, path)?;
    }

    // Before the ports, so that no tenant's listener can take its address.
    let endpoint = args.admin.map(|address| admin::bind(address, &mut inherited)).transpose()?;
    let for_challenges = challenge_port::bind(&engine, &mut inherited)?;
    let mut builder = inherited
        .into_iter()
        .fold(Server::builder(&engine), ServerBuilder::inherit)
        .tolerate_bind_errors(input.has_tenants());
    if let Some(workers) = args.workers {
        builder = builder.workers(workers.into());
    }
    let own = OwnSockets::new(&engine, endpoint.as_ref().map(|endpoint| endpoint.address()).transpose()?);
    let directory = Arc::new(Directory::new(own));
    let shared = (directory.clone(), record.clone());
    let server = Arc::new(builder.start(move |_| Proxy::new(shared.0.clone(), shared.1.clone()))?);
    directory.own.follow(&server);
    let fetch_log = log.clone();
    let fetcher = Fetcher::builder(&engine).on_update(move || fetch_log.review()).start();
    let fetcher = Arc::new(fetcher.context("cannot start fetching")?);
    let challenge_port = ChallengePort::start(&engine, &fetcher, for_challenges)?;
    let mut metrics = Metrics::new(&engine).fetcher(fetcher.stats());
    let follow =
        || args.cluster.start(&input, (&engine, &server, &state, &log), &mut metrics, console.output.clone());
    let _controller = in_cluster.then(follow).transpose()?;
    let status_readers = if args.public_status { Readers::Anyone } else { Readers::Loopback };
    let access_lines_lost = record.access_log.as_ref().map(|_| AccessLog::lost as fn() -> u64);
    let view =
        View { engine: engine.clone(), server: server.clone(), state: state.clone(), access_lines_lost };
    let admin = endpoint.map(|endpoint| admin::start(endpoint, view, metrics, status_readers)).transpose()?;
    let needs_client_certificate = input.requires_client_certificates();
    let watcher = watch(&engine, (!in_cluster).then_some(input), !args.no_watch, state, log, challenge_port)?;

    // A controller announces its own ports, and says when it is ready.
    let addresses = Vec::from_iter(server.bindings().iter().map(Binding::address).filter(|_| !in_cluster));
    let mut banner = banner::listening(addresses.iter().copied());
    banner.extend(admin.map(banner::admin));
    if let (Some(throwaway), Some(address)) = (&throwaway, addresses.first()) {
        banner += &throwaway.advice(*address, needs_client_certificate);
    }
    console.output.push(banner.as_bytes());
    if !in_cluster {
        systemd::notify(systemd::READY);
    }

    let outcome = obey(signals, &server, (&watcher, &fetcher), record.access_log.as_ref());
    record.access_log.iter().for_each(AccessLog::flush);
    outcome
}

/// Follows the files that the engine names, and those of `input`.
fn watch(
    engine: &Engine,
    input: Option<Input>,
    is_automatic: bool,
    state: Arc<State>,
    log: Arc<ReloadLog>,
    mut challenge_port: ChallengePort,
) -> Result<Watcher> {
    let mut builder = Watcher::builder(engine);
    if let Some(input) = input {
        builder = builder.config(input.paths(), move || input.load());
    }
    let engine = engine.clone();
    builder
        .detection(if is_automatic { Detection::default() } else { Detection::Manual })
        .on_reload(move |reload| {
            state.backends.retain(&engine.ports());
            if let Err(error) = challenge_port.follow() {
                tracing::error!("{error:#}");
            }
            log.reloaded(if reload.was_requested() { reloads::SIGNAL } else { "files" });
        })
        .start()
        .context("cannot start watching files")
}

/// Acts on signals until the server has stopped.
fn obey(
    mut signals: Signals,
    server: &Server,
    (watcher, fetcher): (&Watcher, &Fetcher),
    access_log: Option<&AccessLog>,
) -> Result<()> {
    let handle = signals.handle();
    thread::scope(|scope| {
        scope.spawn(|| {
            for signal in &mut signals {
                if signal == SIGHUP {
                    if let Some(Err(error)) = access_log.map(AccessLog::reopen) {
                        tracing::error!(error = format!("{error:#}"), "the access log stays where it was");
                    }
                    watcher.reload();
                    fetcher.refresh();
                } else if server.is_ready() {
                    server.shutdown();
                    systemd::notify(systemd::STOPPING);
                    let connections = server.stats().connections;
                    tracing::info!(connections, "shutting down; a second signal stops at once");
                } else {
                    server.stop();
                }
            }
        });
        let outcome = server.join().context("a worker failed");
        handle.close();
        tracing::info!(connections_cut = server.stats().closed_at_shutdown, "stopped");
        outcome
    })
}

fn log_keys(engine: &Engine, path: &Path) -> Result<()> {
    let mut options = OpenOptions::new();
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let file = options.create(true).append(true).open(path);
    engine.danger_log_keys(file.with_context(|| format!("cannot open the key log {}", path.display()))?);
    tracing::warn!(file = %path.display(), "logging secrets: whoever reads the file can decrypt every connection");
    Ok(())
}

const AFTER_HELP: &str =
    "With no certificate named, it makes a throwaway one and prints a curl command to try it.
Files are reloaded when they change, and on SIGHUP. SIGTERM and SIGINT let open connections finish.

Examples:
  handclasp serve
  handclasp serve --listen 0.0.0.0:443 --cert-file site.crt --key-file site.key --backend 127.0.0.1:8080
  handclasp serve --cert-file site.pem --client-ca-file ca.crt --client-crl-file ca.crl --backend unix:/run/app.sock
  handclasp serve --config handclasp.yaml --admin 127.0.0.1:9901 --log-format json
  handclasp serve --kubernetes --gateway-name default/edge --port-map 443=8443 --admin 0.0.0.0:9901";
