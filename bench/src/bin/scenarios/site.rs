//! One server with its keys and configuration, and the clients that trust it.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use handclasp_bench::machine::Machine;
use handclasp_bench::peer::ECHO_NAME;
use handclasp_bench::process::{Running, output};
use handclasp_cli::load::{Client, Credential, Offer, Pace, Plan, Process, Progress, Report, Request, Trust};
use rustix::process::{Pid, Signal, kill_process};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tempfile::TempDir;

/// What every scenario runs on.
pub(crate) struct Stage {
    pub(crate) machine: Machine,
    pub(crate) driver: Driver,
    pub(crate) program: PathBuf,
    pub(crate) tokio_server: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Driver {
    /// `handclasp serve`
    EventLoop,
    /// A `TlsListener` on tokio's multi-thread runtime
    Tokio,
    /// The same on the current-thread runtime
    TokioCurrentThread,
}

pub(crate) struct Site<'a> {
    pub(crate) stage: &'a Stage,
    pub(crate) process: Process,
    pub(crate) ca: CertificateDer<'static>,
    running: Running,
    dir: TempDir,
}

impl<'a> Site<'a> {
    /// `pki` holds flags for `handclasp pki`, and `settings` the top-level keys of the configuration.
    pub(crate) fn start(stage: &'a Stage, pki: &[&str], settings: &str) -> Result<Self> {
        Self::launch(stage, pki, settings, false)
    }

    /// Stock tokio-rustls in its place, on the same kind of runtime.
    pub(crate) fn start_tokio_rustls(stage: &'a Stage, pki: &[&str]) -> Result<Self> {
        Self::launch(stage, pki, "", true)
    }

    fn launch(stage: &'a Stage, pki: &[&str], settings: &str, tokio_rustls: bool) -> Result<Self> {
        let dir = tempfile::tempdir()?;
        output(command(stage, &dir, &["pki", ".", "--name", ECHO_NAME]).args(pki))?;
        let running = Running::start(&stage.machine, &dir.path().join("log"), |address| {
            configure(&dir, address, settings)?;
            if stage.driver == Driver::EventLoop && !tokio_rustls {
                return Ok(command(stage, &dir, &["serve", "--config", "handclasp.yaml", "--workers", "1"]));
            }
            let mut server = Command::new(&stage.tokio_server);
            server.current_dir(&dir).args(["--listen", &address.to_string()]);
            server.args((stage.driver != Driver::Tokio).then_some("--current-thread"));
            server.args(tokio_rustls.then_some("--tokio-rustls"));
            Ok(server)
        })?;
        let ca = CertificateDer::from_pem_file(dir.path().join("ca.crt"))?;
        Ok(Self { stage, process: Process::find(running.child.id())?, ca, running, dir })
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.running.address
    }

    /// Adds a client to the CRL, rewrites the configuration, and sends SIGHUP.
    pub(crate) fn revoke_and_reload(&self, client: usize, settings: &str) -> Result<()> {
        output(&mut command(self.stage, &self.dir, &["pki", ".", "--revoke", &format!("client-{client}")]))?;
        configure(&self.dir, self.address(), settings)?;
        Ok(kill_process(Pid::from_child(&self.running.child), Signal::HUP)?)
    }

    /// The certificate of a client that `pki --clients` made, counting from 1.
    pub(crate) fn credential(&self, client: usize) -> Result<Credential> {
        let file = self.dir.path().join(format!("clients/client-{client}.pem"));
        Credential::read(&file, &file)
    }

    /// Clients that each make one request, `rate` a second, and otherwise offer what a browser does.
    pub(crate) fn plan(&self, rate: f64, duration: Duration, offer: impl FnOnce(&mut Offer)) -> Result<Plan> {
        let mut chosen = Offer::new("localhost", Trust::Roots(vec![self.ca.clone()]));
        offer(&mut chosen);
        Ok(Plan {
            pace: Pace::Open { rate, max_in_flight: 1000 },
            duration: Some(duration),
            request: Some(Request::Get("/".to_owned())),
            server: Some(self.process.clone()),
            ..Plan::new(self.address(), Arc::new(Client::new(chosen)?))
        })
    }

    /// Runs a plan to its end, or until this program is interrupted.
    pub(crate) fn run(&self, plan: &Plan) -> Result<Report> {
        let progress = Progress::default();
        let report = thread::scope(|scope| {
            let run = scope.spawn(|| plan.run_watched(&progress));
            while !run.is_finished() {
                progress.stop.store(self.stage.machine.check_interrupt().is_err(), Relaxed);
                thread::sleep(Duration::from_millis(50));
            }
            joined(run.join())
        });
        self.stage.machine.check_interrupt().and(report)
    }

    pub(crate) fn descriptors(&self) -> Result<usize> {
        let open = fs::read_dir(format!("/proc/{}/fd", self.running.child.id()));
        Ok(open.context("cannot count the server's descriptors; has it ended?")?.count())
    }

    pub(crate) fn log(&self) -> Result<String> {
        Ok(fs::read_to_string(self.dir.path().join("log"))?)
    }
}

pub(crate) fn joined<T>(outcome: thread::Result<T>) -> T {
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn command(stage: &Stage, dir: &TempDir, args: &[&str]) -> Command {
    let mut command = Command::new(&stage.program);
    command.current_dir(dir).args(args);
    command
}

fn configure(dir: &TempDir, address: SocketAddr, settings: &str) -> Result<()> {
    let certificates = "certificates: [{cert_file: server.crt, key_file: server.key}]";
    let yaml = format!(
        "{settings}
ports:
  - listen: {address}
    listeners:
      - {{name: ok, {certificates}, backend: \"builtin:ok\"}}
      - {{name: echo, hostname: {ECHO_NAME}, {certificates}, backend: \"builtin:echo\"}}
"
    );
    let draft = dir.path().join(".draft");
    fs::write(&draft, yaml)?;
    Ok(fs::rename(draft, dir.path().join("handclasp.yaml"))?)
}
