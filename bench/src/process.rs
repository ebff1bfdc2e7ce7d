//! Building, starting and stopping the programs that are measured.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use handclasp_cli::load::Process;
use rustix::process::{Pid, Signal, kill_process};
use socket2::{Domain, Socket, Type};

use crate::machine::Machine;

/// A server's process, which ends when this is dropped.
#[derive(Debug)]
pub struct Running {
    pub child: Child,
    pub address: SocketAddr,
    _reservation: Socket,
}

impl Running {
    /// Starts the command for a free loopback address on the server's core, and waits until it listens.
    pub fn start(
        machine: &Machine,
        log_path: &Path,
        command: impl FnOnce(SocketAddr) -> Result<Command>,
    ) -> Result<Self> {
        let (reservation, address) = reserve_port()?;
        let log = File::create(log_path)?;
        let mut command = command(address)?;
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let child = machine.on_server_core(|| command.spawn())?;
        let child = child.with_context(|| format!("cannot run {}", command.get_program().display()))?;
        let mut running = Self { child, address, _reservation: reservation };

        let mut exited = false;
        let settled = wait_until(START_LIMIT, || {
            exited = !matches!(running.child.try_wait(), Ok(None));
            exited || TcpStream::connect(address).is_ok()
        });
        if exited || !settled {
            let log = fs::read_to_string(log_path).unwrap_or_default();
            bail!("it did not start: {}", log.split_whitespace().collect::<Vec<_>>().join(" "));
        }
        Ok(running)
    }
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

/// A free loopback port, bound but not listening: a server may take it, and the kernel gives it to no one else.
pub fn reserve_port() -> Result<(Socket, SocketAddr)> {
    let reservation = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    reservation.set_reuse_address(true)?;
    reservation.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())?;
    let address = reservation.local_addr()?.as_socket().context("the port has no address")?;
    Ok((reservation, address))
}

/// In the folder that `HANDCLASP_TOOLS` names, or else on `PATH`.
pub fn find_tool(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders =
        env::var_os("HANDCLASP_TOOLS").map(PathBuf::from).into_iter().chain(env::split_paths(&path));
    folders.map(|folder| folder.join(name)).find(|path| path.is_file())
}

/// Runs a program to its end and returns all that it printed.
pub fn output(command: &mut Command) -> Result<String> {
    let program = Path::new(command.get_program()).display().to_string();
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    ensure!(output.status.success(), "{program} failed: {text}");
    Ok(text)
}

/// A binary beside this one. Under `cargo run` it is first brought up to date, with the same profile.
pub fn workspace_binary(package: &str, binary: &str, features: &str) -> Result<PathBuf> {
    let path = env::current_exe()?.with_file_name(binary);
    let profile = path.parent().and_then(Path::file_name).and_then(|name| name.to_str());
    if let (Some(cargo), Some(profile), Some(target)) =
        (env::var_os("CARGO"), profile, path.ancestors().nth(2))
    {
        eprintln!("building: {binary}");
        let mut build = Command::new(cargo);
        build.args(["build", "--quiet", "--package", package, "--bin", binary, "--target-dir"]).arg(target);
        build.args(["--features", features]);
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
    ensure!(
        path.is_file(),
        "{} is missing; start this program with `cargo run`, which builds it",
        path.display()
    );
    Ok(path)
}

/// Returns what `work` returns, and the µs of CPU that it cost `process`.
pub fn cpu_of<T>(process: &Process, work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    let before = process.cpu_time()?;
    let outcome = work()?;
    thread::sleep(CPU_SETTLE);
    Ok((outcome, process.cpu_time()?.saturating_sub(before).as_secs_f64() * 1e6))
}

/// Says whether `done` came true within `limit`.
pub fn wait_until(limit: Duration, mut done: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !done() {
        if start.elapsed() > limit {
            return false;
        }
        thread::sleep(Duration::from_millis(5));
    }
    true
}

/// The kernel brings a thread's CPU time up to date when it sleeps, so the server must be let finish.
const CPU_SETTLE: Duration = Duration::from_millis(5);
const START_LIMIT: Duration = Duration::from_secs(20);
const STOP_LIMIT: Duration = Duration::from_secs(5);
