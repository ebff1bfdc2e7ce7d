//! Measures one row. All its servers stay up and take turns, so that the machine's drift reaches them alike.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use handclasp_bench::machine::Machine;
use handclasp_bench::peer::Backend;
use handclasp_bench::process::{Running, cpu_of};
use handclasp_cli::load::{
    Client, Credential, Crowd, CrowdPlan, Negotiated, Offer, Pace, Plan, Process, Report, Request, Trust,
    Version,
};
use handclasp_cli::pki::{Authority, Identity};

use crate::args::Args;
use crate::backend::{self, UPGRADE, UPGRADED};
use crate::configs::Setup;
use crate::results::{Cell, Cells, Unable};
use crate::rows::{CROWD, Clients, Load, Metric, Row, Service};
use crate::servers::{FLOOR, Program, TOKIO_RUSTLS};
use crate::{floor, round_trips};

/// A server that cannot do exactly the row's work gets the reason in place of a figure.
pub(crate) fn row(row: &Row, programs: &[Program], machine: &Machine, args: &Args) -> Result<Cells> {
    let dir = tempfile::tempdir()?;
    let mut trial = Trial::new(row, machine, args)?;
    let backend = match row.service {
        Service::Ok => Backend::Ok,
        Service::Greet => Backend::Greet,
        Service::Echo => Backend::Echo,
        Service::Proxy => Backend::Proxy(backend::start(None)?),
        Service::Passthrough | Service::BackendTls => Backend::Proxy(backend::start(Some(&trial.server))?),
    };
    let client_ca = row
        .clients
        .have_certificates()
        .then(|| trial.client_root.as_ref().unwrap_or(trial.client_ca.identity()));
    let held = if row.metric == Metric::IdleMemory { usize::from(args.idle) } else { 0 };
    let (service, connections) = (row.service, held + MAX_IN_FLIGHT + 64);
    let setup =
        Setup { dir: dir.path(), client_ca, service, backend, connections, no_avx512: args.no_avx512 };
    setup.write(&trial.server, trial.server_ca.identity(), &trial.client_ca.empty_crl()?)?;

    let mut cells = Cells::new();
    let mut runners = Vec::new();
    for program in programs.iter().filter(|program| program.server.takes_part_in(row)) {
        machine.check_interrupt()?;
        match setup.start(program, machine).and_then(|running| trial.warm_up(program, running)) {
            Ok(runner) => runners.push(runner),
            Err(why) => drop(cells.insert(program.server.id, Err(why))),
        }
    }
    let reference = runners.iter().find(|runner| runner.id == TOKIO_RUSTLS).or(runners.first());
    trial.capacity = reference.map_or(0.0, |runner| runner.capacity);

    // Memory that a server has once taken is reused, so only the first crowd shows what it needs.
    let rounds = if row.metric == Metric::IdleMemory { 1 } else { args.rounds };
    for _ in 0..rounds {
        if row.clients == Clients::NeverSeen {
            trial.issue_credentials()?;
        }
        runners.retain_mut(|runner| match machine.check_interrupt().and_then(|()| trial.turn(runner)) {
            Ok(sample) => {
                runner.cell.samples.push(sample);
                true
            }
            Err(why) => {
                cells.insert(runner.id, Err(why));
                false
            }
        });
        machine.check_interrupt()?;
        // So that no server always follows the same one.
        runners.reverse();
    }
    cells.extend(runners.into_iter().map(|runner| (runner.id, Ok(runner.cell))));
    Ok(cells)
}

/// What the servers of one row share.
struct Trial<'a> {
    row: &'a Row,
    machine: &'a Machine,
    args: &'a Args,
    /// It issues this row's one server certificate, so a server that verifies has presented that one.
    server_ca: Authority,
    server: Identity,
    client_ca: Authority,
    /// What the servers trust, if that is not `client_ca` itself.
    client_root: Option<Identity>,
    credentials: Vec<Credential>,
    request: Request,
    /// The connections a second that one core of the reference server can take.
    capacity: f64,
}

impl<'a> Trial<'a> {
    fn new(row: &'a Row, machine: &'a Machine, args: &'a Args) -> Result<Self> {
        let server_ca = Authority::new()?;
        let (client_root, client_ca) = match row.intermediate {
            true => Authority::under_a_root().map(|(root, ca)| (Some(root), ca))?,
            false => (None, Authority::new()?),
        };
        let mut trial = Self {
            row,
            machine,
            args,
            server: server_ca.server(&[], row.key)?,
            server_ca,
            client_ca,
            client_root,
            credentials: Vec::new(),
            request: match (row.service, row.metric) {
                (Service::Ok, _) => Request::Get("/".to_owned()),
                (Service::Greet, _) => {
                    Request::Raw { bytes: [].into(), reply_bytes: Some("hello, ".len() as u64) }
                }
                (_, Metric::Bulk) => Request::Raw {
                    bytes: [UPGRADE, &vec![b'x'; BULK_BYTES]].concat().into(),
                    reply_bytes: Some(BULK_BYTES as u64),
                },
                // Less than the whole, since an HTTP proxy writes its own head.
                _ => Request::Raw { bytes: UPGRADE.into(), reply_bytes: Some(UPGRADED.len() as u64 / 2) },
            },
            capacity: 0.0,
        };
        trial.issue_credentials()?;
        Ok(trial)
    }

    /// Replaces the client certificates with new ones, each with a new key.
    fn issue_credentials(&mut self) -> Result<()> {
        let count = match self.row.clients {
            Clients::Anonymous | Clients::Resuming => 0,
            // The first connections of the warm-up show each of these to the server.
            Clients::Returning => self.concurrency() as u128,
            Clients::NeverSeen => (self.args.slice.as_micros() / FASTEST_CLIENT_US).max(CROWD as u128),
        };
        let sent = self.client_root.as_ref().map(|_| self.client_ca.identity());
        let issue =
            |number| Credential::issued_under(&self.client_ca.client(&format!("client-{number}"))?, sent);
        self.credentials = (0..count).map(issue).collect::<Result<_>>()?;
        Ok(())
    }

    /// Runs one turn that does not count. It fills caches, fetches tickets and shows what is negotiated.
    fn warm_up(&self, program: &Program, running: Running) -> Result<Runner> {
        let id = program.server.id;
        let client = self.client()?;
        let plan = self.plan(running.address, client.clone());
        let (mut capacity, mut choice) = (0.0, None);
        if id != FLOOR {
            // After a first reply, every process of the server is there to be found.
            self.check(&Plan { count: Some(1), ..plan.clone() }.run()?, None)?;
        }
        let process = Process::find(running.child.id())?;
        if id != FLOOR {
            let (report, micros) = cpu_of(&process, || plan.run())?;
            choice = self.check(&report, None)?;
            capacity = report.succeeded as f64 * 1e6 / micros;
        }
        Ok(Runner { id, running, process, client, capacity, cell: Cell { samples: Vec::new(), choice } })
    }

    fn turn(&self, runner: &Runner) -> Result<f64> {
        let Runner { running: Running { address, .. }, process, .. } = runner;
        if runner.id == FLOOR {
            let (concurrency, half) = (self.concurrency(), self.args.slice / 2);
            let (count, micros) = cpu_of(process, || floor::exchanges(*address, concurrency, half))?;
            let keys =
                self.machine.on_server_core(|| floor::public_key_cost(self.row, &self.server, half))??;
            return Ok(micros / count as f64 + keys);
        }
        let client =
            if self.row.clients == Clients::NeverSeen { self.client()? } else { runner.client.clone() };
        let mut plan = self.plan(*address, client);
        match self.row.metric {
            Metric::RoundTrip => {
                let run = || round_trips::run(*address, self.server_ca.identity(), self.args.slice);
                return cpu_of(process, run).map(|(count, micros)| micros / count as f64);
            }
            Metric::IdleMemory => return self.idle_memory(plan, process),
            Metric::Latency => {
                plan.pace = Pace::Open { rate: self.capacity / 10.0, max_in_flight: MAX_IN_FLIGHT }
            }
            _ => {}
        }
        let (report, micros) = cpu_of(process, || match self.row.load {
            Load::Waiting(2..) => plan.run_in_waves(process),
            // A lone client needs no stopping, which wakes each of the server's threads.
            Load::Waiting(_) | Load::Light | Load::Crowd => plan.run(),
        })?;
        let choice = self.check(&report, Some(self.row.clients == Clients::Resuming))?;
        ensure!(choice == runner.cell.choice, "its choice of group changed during the run");
        Ok(match self.row.metric {
            Metric::Latency => report.total_latency.context("there were no replies")?.p50_us as f64,
            Metric::Interval => 1e6 / report.rate,
            Metric::Bulk => micros / (report.reply_bytes as f64 / 1e6),
            Metric::Cpu | Metric::IdleMemory | Metric::RoundTrip => micros / report.succeeded as f64,
        })
    }

    fn idle_memory(&self, plan: Plan, process: &Process) -> Result<f64> {
        let plan = Plan { crowd: CrowdPlan { idle: self.args.idle.into(), ..CrowdPlan::default() }, ..plan };
        let before = process.memory()?;
        let crowd = Crowd::gather(&plan, &AtomicBool::new(false))?;
        thread::sleep(MEMORY_SETTLE);
        let growth = process.memory()?.saturating_sub(before);
        let idle = crowd.disperse()?.idle;
        let held = idle.opened - idle.dropped;
        ensure!(held == u64::from(self.args.idle), "it held {held} of {} connections", self.args.idle);
        ensure!(growth > 0, "it did not grow; raise --idle");
        Ok(growth as f64 / held as f64)
    }

    fn concurrency(&self) -> usize {
        match self.row.load {
            Load::Light => self.args.concurrency.into(),
            Load::Crowd => CROWD,
            Load::Waiting(count) => count,
        }
    }

    fn client(&self) -> Result<Arc<Client>> {
        let offer = Offer {
            groups: self.row.groups.iter().map(|group| (*group).to_owned()).collect(),
            ciphers: vec![cipher(self.row).to_owned()],
            version: Some(self.row.version),
            resume: if self.row.clients == Clients::Resuming { 1.0 } else { 0.0 },
            credentials: self.credentials.clone(),
            ..Offer::new("localhost", Trust::Roots(vec![self.server_ca.identity().cert.clone()]))
        };
        Ok(Arc::new(Client::new(offer)?))
    }

    fn plan(&self, address: SocketAddr, client: Arc<Client>) -> Plan {
        let bulk = self.row.metric == Metric::Bulk;
        Plan {
            pace: Pace::Closed { concurrency: if bulk { BULK_STREAMS } else { self.concurrency() } },
            duration: Some(self.args.slice),
            // Ending the turn with the batch is what keeps a certificate from being used twice.
            count: (self.row.clients == Clients::NeverSeen).then_some(self.credentials.len() as u64),
            request: Some(self.request.clone()),
            timeout: Duration::from_secs(30),
            ..Plan::new(address, client)
        }
    }

    /// Holds every connection of a turn to the row. Returns the server's choice where the row leaves one.
    fn check(&self, report: &Report, resumed: Option<bool>) -> Result<Option<String>> {
        if let Some(failure) = report.failures.first() {
            bail!("connections failed: {}", failure.value);
        }
        let first = &report.negotiated.first().context("no connection was made")?.value;
        // Resumed TLS 1.2 has no group.
        let is_keyless = (self.row.version, self.row.clients) == (Version::Tls12, Clients::Resuming);
        for negotiated in report.negotiated.iter().map(|counted| &counted.value) {
            ensure!(fits(self.row, negotiated, resumed), Unable(format!("it negotiated {negotiated}")));
            ensure!(negotiated.group == first.group || is_keyless, "it chose more than one group");
        }
        let retry = if first.hello_retry { " after a retry" } else { "" };
        Ok(first
            .group
            .as_ref()
            .filter(|_| self.row.any_group && !is_keyless)
            .map(|group| format!("{group}{retry}")))
    }
}

/// One server's part in a row.
struct Runner {
    id: &'static str,
    running: Running,
    process: Process,
    client: Arc<Client>,
    capacity: f64,
    cell: Cell,
}

fn fits(row: &Row, negotiated: &Negotiated, resumed: Option<bool>) -> bool {
    let right_group = negotiated.group.as_deref() == Some(row.groups[0]) && !negotiated.hello_retry;
    negotiated.cipher == cipher(row)
        && (row.any_group || right_group)
        && resumed.is_none_or(|resumed| negotiated.resumed == resumed)
        && negotiated.client_certificate == row.clients.have_certificates()
}

/// The only suite offered.
fn cipher(row: &Row) -> &'static str {
    match row.version {
        Version::Tls12 => "ECDHE-ECDSA-AES128-GCM-SHA256",
        Version::Tls13 => "TLS_AES_128_GCM_SHA256",
    }
}

/// Enough that the handshake is about a hundredth of the work.
const BULK_BYTES: usize = 32 << 20;
const BULK_STREAMS: usize = 2;
const MAX_IN_FLIGHT: usize = 1000;
/// Sizes a batch of client certificates. A faster client only ends its turn early.
const FASTEST_CLIENT_US: u128 = 400;
const MEMORY_SETTLE: Duration = Duration::from_millis(300);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rows::ROWS;

    #[test]
    fn a_handshake_that_differs_from_the_row_does_not_fit() {
        let row = |id| ROWS.iter().find(|row| row.id == id).unwrap();
        let hybrid = || Negotiated {
            version: "TLSv1.3",
            cipher: cipher(row("full")).to_owned(),
            group: Some("X25519MLKEM768".to_owned()),
            alpn: None,
            resumed: false,
            hello_retry: false,
            client_certificate: false,
        };
        let classical = Negotiated { group: Some("X25519".to_owned()), ..hybrid() };
        assert!(fits(row("full"), &hybrid(), Some(false)));
        assert!(!fits(row("full"), &classical, Some(false)));
        assert!(!fits(row("full"), &Negotiated { hello_retry: true, ..hybrid() }, Some(false)));
        assert!(!fits(row("resumed"), &hybrid(), Some(true)));
        assert!(!fits(row("returning"), &hybrid(), Some(false)));
        assert!(fits(row("classical"), &classical, Some(false)));
    }
}
