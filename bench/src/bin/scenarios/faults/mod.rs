//! `serve` between clients and backends that misbehave, with a log that no one reads and constant reloads.

mod peers;
mod stream;

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use handclasp_bench::process::{Running, output, reserve_port, wait_until};
use handclasp_cli::load::Process;
use rustix::process::{Pid, Signal, kill_process};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tempfile::TempDir;

use self::peers::{Notes, Who};
use self::stream::{Act, Order, Seen};
use crate::pacing::{SAMPLES, check_memory, every};
use crate::site::{Stage, joined};
use crate::verdicts::Verdicts;

pub(crate) fn run(stage: &Stage, length: Duration, verdicts: &mut Verdicts) -> Result<()> {
    println!("\nfaults: {length:?}");
    let reserved = [reserve_port()?, reserve_port()?, reserve_port()?, reserve_port()?];
    let [first, second, black_hole, admin] = reserved.each_ref().map(|(_, address)| *address);
    // With its queue full, it drops every SYN.
    reserved[2].0.listen(0)?;
    let _in_the_queue = TcpStream::connect(black_hole)?;
    let proxy = Proxy::start(stage, [first, second, black_hole], admin)?;
    let descriptors = proxy.descriptors()?;

    let (notes, number, memory) = (&Notes::default(), &AtomicU32::new(0), &mut Vec::new());
    let (is_over, has_left, now) = (&AtomicBool::new(false), &AtomicBool::new(false), Instant::now());
    let (reloads, starts) = thread::scope(|scope| -> Result<_> {
        let backends = [(first, now), (second, now - Duration::from_secs(5))].map(|(address, phase)| {
            scope.spawn(move || peers::backend(scope, address, phase, || has_left.load(Relaxed), notes))
        });
        let visit = |act| proxy.visit(Order { act, number: number.fetch_add(1, Relaxed) }, notes);
        let acts = Act::ALL.repeat(CLIENTS_PER_ACT).into_iter();
        let clients = Vec::from_iter(acts.map(|act| {
            scope.spawn(move || -> Result<()> {
                while !is_over.load(Relaxed) {
                    thread::sleep(BETWEEN_VISITS);
                    visit(act)?;
                }
                Ok(())
            })
        }));
        let reloading = scope.spawn(|| every(stage, RELOAD_EVERY, length, |turn| proxy.reload(turn)));
        let sampled = every(stage, length / SAMPLES, length, |_| {
            proxy.process.memory().map(|bytes| memory.push(bytes))
        });
        is_over.store(true, Relaxed);
        let visited = Vec::from_iter(clients.into_iter().map(|client| joined(client.join())));
        has_left.store(true, Relaxed);
        sampled.and(visited.into_iter().collect::<Result<()>>())?;
        let [first, second] = backends.map(|backend| joined(backend.join()));
        Ok((joined(reloading.join())?, first? + second?))
    })?;

    println!("       {} connections, {starts} starts of a backend, {reloads} reloads", number.load(Relaxed));
    judge(notes, verdicts);
    wait_until(Duration::from_secs(15), || proxy.metric("connections").is_ok_and(|open| open == 0.0));
    let [slots, upstreams, failed_over, lines, access_lines] = [
        "connections",
        "backend_open_connections",
        "backend_failures_total",
        "log_lines_skipped_total",
        "access_log_lines_lost_total",
    ]
    .map(|name| proxy.metric(name));
    let (slots, upstreams, access_lines) = (slots?, upstreams?, access_lines?);
    verdicts.check(
        slots + upstreams == 0.0,
        format_args!("left open: {slots} clients, {upstreams} backend connections"),
    );
    println!(
        "       {} backend failures; lost: {} log lines, {access_lines} of the access log",
        failed_over?, lines?
    );
    check_memory(memory, verdicts);
    // The blocked log holds the file that a reload opened for it, beside the one that it is stuck on.
    wait_until(Duration::from_secs(5), || proxy.descriptors().is_ok_and(|open| open <= descriptors + 1));
    let left = proxy.descriptors()?;
    verdicts.check(
        left <= descriptors + 1,
        format_args!("descriptors: {descriptors} before, {left} after, of which one is the log's"),
    );
    Ok(())
}

fn judge(notes: &Notes, verdicts: &mut Verdicts) {
    let notes = notes.0.lock().expect("no holder panics");
    for act in Act::ALL {
        let own = Vec::from_iter(notes.iter().filter(|((each, ..), _)| *each == act));
        let is_right = |who, seen| match (act, who) {
            (Act::Whole | Act::SlowClient | Act::SlowBackend, _) | (Act::BackendResets, Who::Backend) => {
                seen == Seen::Complete
            }
            _ => seen == Seen::Aborted,
        };
        // No one is left to look.
        if act != Act::BackendHangsAndClientLeaves {
            let counts = own.iter().map(|((_, who, seen), count)| format!("{count} {seen:?} at the {who:?}"));
            verdicts.check(
                !own.is_empty() && own.iter().all(|((_, who, seen), _)| is_right(*who, *seen)),
                format_args!("{act:?}: {}", Vec::from_iter(counts).join(", ")),
            );
        }
    }
}

struct Proxy {
    running: Running,
    process: Process,
    backends: [SocketAddr; 3],
    admin: SocketAddr,
    client: Arc<ClientConfig>,
    _unread: File,
    dir: TempDir,
}

impl Proxy {
    fn start(stage: &Stage, backends: [SocketAddr; 3], admin: SocketAddr) -> Result<Self> {
        let dir = tempfile::tempdir()?;
        output(Command::new(&stage.program).current_dir(&dir).args(["pki", "."]))?;
        output(Command::new("mkfifo").current_dir(&dir).arg("unread"))?;
        let _unread = File::options().read(true).write(true).open(dir.path().join("unread"))?;
        let running = Running::start(&stage.machine, &dir.path().join("log"), |address| {
            configure(&dir, address, backends, 0)?;
            let flags = "--config handclasp.yaml --workers 2 --log-level debug --access-log unread";
            let mut command = Command::new("sh");
            command
                .current_dir(&dir)
                .args(["-c", &format!("exec \"$0\" serve {flags} --admin {admin} 2>unread")]);
            // With huge pages, memory moves in steps of 2 MiB, which is more than the check allows.
            command.arg(&stage.program).env("MIMALLOC_ALLOW_THP", "0");
            Ok(command)
        })?;
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(dir.path().join("ca.crt"))?)?;
        let builder =
            ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let client = builder
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let process = Process::find(running.child.id())?;
        // Until the watcher has started, and the connection that found it listening has gone.
        thread::sleep(Duration::from_secs(1));
        Ok(Self { running, process, backends, admin, client: client.into(), _unread, dir })
    }

    fn visit(&self, order: Order, notes: &Notes) -> Result<()> {
        peers::visit(self.running.address, &self.client, order, notes)
    }

    fn reload(&self, turn: usize) -> Result<()> {
        configure(&self.dir, self.running.address, self.backends, turn)?;
        Ok(kill_process(Pid::from_child(&self.running.child), Signal::HUP)?)
    }

    /// The sum of its series.
    fn metric(&self, name: &str) -> Result<f64> {
        let (mut socket, mut page) = (TcpStream::connect(self.admin)?, String::new());
        socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
        socket.read_to_string(&mut page)?;
        let name = format!("handclasp_{name}");
        let own = page.lines().filter(|line| line.split(['{', ' ']).next() == Some(&name));
        let values = own.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok());
        values.reduce(|sum, value| sum + value).with_context(|| format!("there is no metric {name}"))
    }

    fn descriptors(&self) -> Result<usize> {
        Ok(fs::read_dir(format!("/proc/{}/fd", self.running.child.id()))?.count())
    }
}

/// A weight changes each time, so that the configuration is new.
fn configure(
    dir: &TempDir,
    address: SocketAddr,
    [first, second, black_hole]: [SocketAddr; 3],
    turn: usize,
) -> Result<()> {
    let yaml = format!(
        "limits: {{idle_timeout: 2s, connect_timeout: 300ms}}
ports:
  - listen: {address}
    listeners:
      - certificates: [{{cert_file: server.crt, key_file: server.key}}]
        backends: [{{address: '{first}', weight: {}}}, '{second}', '{black_hole}']
",
        1 + turn % 3
    );
    fs::write(dir.path().join(".draft"), yaml)?;
    Ok(fs::rename(dir.path().join(".draft"), dir.path().join("handclasp.yaml"))?)
}

const CLIENTS_PER_ACT: usize = 8;
const BETWEEN_VISITS: Duration = Duration::from_millis(20);
const RELOAD_EVERY: Duration = Duration::from_millis(250);
