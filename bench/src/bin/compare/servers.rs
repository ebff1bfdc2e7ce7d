//! The servers that can be compared: finding or building each, starting it and stopping it.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use socket2::{Domain, Socket, Type};

use crate::configs::{self, Setup};
use crate::machine::Machine;

/// To add a server of our own, write a binary around `handclasp_bench::peer::serve` and list it as a `Peer`.
pub(crate) static SERVERS: &[Server] = &[
    Server { id: HANDCLASP, label: "Handclasp", kind: Kind::Handclasp },
    Server { id: "handclasp-tokio", label: "Handclasp on tokio", kind: Kind::Peer("peer-handclasp-tokio") },
    Server { id: TOKIO_RUSTLS, label: "tokio-rustls", kind: Kind::Peer("peer-tokio-rustls") },
    Server { id: TUNED, label: "tokio-rustls, tuned", kind: Kind::Peer("peer-tokio-rustls-tuned") },
    Server { id: NGINX, label: "nginx", kind: Kind::Nginx },
    Server { id: "go", label: "Go crypto/tls", kind: Kind::Go },
    Server { id: "haproxy", label: "HAProxy", kind: Kind::Haproxy },
    Server { id: FLOOR, label: "Floor", kind: Kind::Peer("peer-bare-tcp") },
];

pub(crate) struct Server {
    pub(crate) id: &'static str,
    pub(crate) label: &'static str,
    pub(crate) kind: Kind,
}

impl Server {
    /// Finds or builds the program. `None` means that it is not installed.
    pub(crate) fn prepare(
        &'static self,
        handclasp: Option<&Path>,
        scratch: &Path,
    ) -> Result<Option<Program>> {
        let (path, version) = match self.kind {
            Kind::Handclasp => {
                let path = match handclasp {
                    Some(path) => path.to_owned(),
                    None => workspace_binary("handclasp-cli", "handclasp")?,
                };
                let version = output(Command::new(&path).arg("--version"))?;
                (path, format!("{}, `serve --workers 1`", version.trim()))
            }
            Kind::Peer(binary) => (workspace_binary("handclasp-bench", binary)?, self.peer_version()),
            Kind::Nginx | Kind::Haproxy | Kind::Go => {
                let Some(tool) = find_tool(self.id) else { return Ok(None) };
                self.prepare_tool(tool, scratch)?
            }
        };
        Ok(Some(Program { server: self, path, version }))
    }

    fn prepare_tool(&self, tool: PathBuf, scratch: &Path) -> Result<(PathBuf, String)> {
        if self.kind == Kind::Go {
            let (source, binary) = (scratch.join("server.go"), scratch.join("go-server"));
            fs::write(&source, include_str!("../../../peers/server.go"))?;
            eprintln!("building: the Go server");
            let settings = [("CGO_ENABLED", "0"), ("GOTOOLCHAIN", "local")];
            output(Command::new(&tool).envs(settings).args(["build", "-o"]).args([&binary, &source]))?;
            let version = output(Command::new(&tool).envs(settings).args(["env", "GOVERSION"]))?;
            return Ok((binary, version.trim().to_owned()));
        }
        let (flag, marker) = if self.kind == Kind::Nginx { ("-V", "nginx/") } else { ("-vv", "version ") };
        let about = output(Command::new(&tool).arg(flag))?;
        let word = |text: &str| text.split([' ', '\n']).next().unwrap_or_default().to_owned();
        let own = about.split_once(marker).map(|(_, rest)| word(rest)).unwrap_or_default();
        // Both name the library that they were built with, and after it the one that they run with.
        let library = about.rsplit("OpenSSL ").find(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
        let library = library.map(|rest| format!(", OpenSSL {}", word(rest))).unwrap_or_default();
        let debug = if about.contains("--with-debug") { ", built `--with-debug`" } else { "" };
        Ok((tool, format!("{own}{library}{debug}")))
    }

    fn peer_version(&self) -> String {
        let locked = |name: &str| {
            let entry =
                include_str!("../../../../Cargo.lock").split_once(&format!("\"{name}\"\nversion = \""));
            entry.and_then(|(_, rest)| rest.split('"').next()).unwrap_or("unknown")
        };
        let rustls = format!("rustls {}", locked("rustls"));
        match self.id {
            TOKIO_RUSTLS => format!("{}, {rustls}, system allocator, two tickets", locked("tokio-rustls")),
            TUNED => format!("{}, {rustls}, mimalloc, one ticket", locked("tokio-rustls")),
            FLOOR => "the same round trips over bare TCP, plus the row's public-key operations".to_owned(),
            _ => rustls,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Handclasp,
    /// A binary of this package that takes the flags of `handclasp_bench::peer::Args`.
    Peer(&'static str),
    Nginx,
    Go,
    Haproxy,
}

/// A server that is ready to start.
pub(crate) struct Program {
    pub(crate) server: &'static Server,
    pub(crate) path: PathBuf,
    pub(crate) version: String,
}

impl Program {
    /// Starts it on the server's core and waits until it listens.
    pub(crate) fn start(&self, setup: &Setup, machine: &Machine) -> Result<Running> {
        // Bound but not listening: the server may take the port, and the kernel gives it to no one else.
        let reservation = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        reservation.set_reuse_address(true)?;
        reservation.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())?;
        let address = reservation.local_addr()?.as_socket().context("the port has no address")?;

        let log_path = setup.dir.join(format!("{}.log", self.server.id));
        let log = File::create(&log_path)?;
        let mut command = configs::command(self, setup, address)?;
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let child = machine.on_server_core(|| command.spawn())?;
        let child = child.with_context(|| format!("cannot run {}", self.path.display()))?;
        let mut running = Running { child, address, _reservation: reservation };

        let mut exited = false;
        let settled = wait_until(START_LIMIT, || {
            exited = !matches!(running.child.try_wait(), Ok(None));
            exited || TcpStream::connect(address).is_ok()
        });
        if exited || !settled {
            let log = fs::read_to_string(&log_path).unwrap_or_default();
            bail!("it did not start: {}", log.split_whitespace().collect::<Vec<_>>().join(" "));
        }
        Ok(running)
    }
}

/// A server's process, which ends when this is dropped.
pub(crate) struct Running {
    pub(crate) child: Child,
    pub(crate) address: SocketAddr,
    _reservation: Socket,
}

impl Drop for Running {
    fn drop(&mut self) {
        if !matches!(self.child.try_wait(), Ok(None)) {
            return;
        }
        // SIGKILL alone would leave nginx's worker behind.
        let _ = kill_process(Pid::from_child(&self.child), Signal::TERM);
        if !wait_until(STOP_LIMIT, || !matches!(self.child.try_wait(), Ok(None))) {
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}

/// Runs a program to its end and returns all that it printed.
fn output(command: &mut Command) -> Result<String> {
    let program = Path::new(command.get_program()).display().to_string();
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    ensure!(output.status.success(), "{program} failed: {text}");
    Ok(text)
}

/// A binary beside this one. Under `cargo run` it is first brought up to date, with the same profile.
fn workspace_binary(package: &str, binary: &str) -> Result<PathBuf> {
    let path = env::current_exe()?.with_file_name(binary);
    let profile = path.parent().and_then(Path::file_name).and_then(|name| name.to_str());
    if let (Some(cargo), Some(profile), Some(target)) =
        (env::var_os("CARGO"), profile, path.ancestors().nth(2))
    {
        eprintln!("building: {binary}");
        let mut build = Command::new(cargo);
        build.args(["build", "--quiet", "--package", package, "--bin", binary, "--target-dir"]).arg(target);
        build.args(["--profile", if profile == "debug" { "dev" } else { profile }]);
        build.args(["--manifest-path", concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml")]);
        // `cargo run` describes this package in these, and build scripts that watch them would run again.
        for (name, _) in env::vars_os() {
            if name.to_str().is_some_and(|n| n.starts_with("CARGO_PKG_") || n.starts_with("CARGO_MANIFEST_"))
            {
                build.env_remove(name);
            }
        }
        ensure!(build.status()?.success(), "cannot build {binary}");
    }
    ensure!(path.is_file(), "{} is missing; start compare with `cargo run`, which builds it", path.display());
    Ok(path)
}

fn find_tool(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders =
        env::var_os("HANDCLASP_TOOLS").map(PathBuf::from).into_iter().chain(env::split_paths(&path));
    folders.map(|folder| folder.join(name)).find(|path| path.is_file())
}

fn wait_until(limit: Duration, mut done: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !done() {
        if start.elapsed() > limit {
            return false;
        }
        thread::sleep(Duration::from_millis(5));
    }
    true
}

pub(crate) const HANDCLASP: &str = "handclasp";
pub(crate) const TOKIO_RUSTLS: &str = "tokio-rustls";
pub(crate) const TUNED: &str = "tokio-rustls-tuned";
pub(crate) const NGINX: &str = "nginx";
pub(crate) const FLOOR: &str = "floor";

const START_LIMIT: Duration = Duration::from_secs(20);
const STOP_LIMIT: Duration = Duration::from_secs(5);
