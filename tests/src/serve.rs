//! The real `handclasp` process, in a folder of its own.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, thread};

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::client::Client;
use crate::pki::Leaf;
pub use crate::wire::{PATIENCE, Tls, wait_until};
use crate::wire::{tcp, try_tcp};

/// A temporary folder, which is the working directory of the processes started from it. Clones share it.
#[derive(Clone, Debug)]
pub struct Site(Arc<TempDir>);

impl Site {
    pub fn new() -> Self {
        Self(Arc::new(TempDir::new().unwrap()))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Replaces a file by a rename, making its folder if need be.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        // Clones write from several threads at once.
        let (path, draft) = (self.path(name), self.path(&format!(".draft-{:?}", thread::current().id())));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&draft, content).unwrap();
        fs::rename(draft, path).unwrap();
        self
    }

    /// Writes a chain and its key to one file.
    pub fn write_leaf(&self, name: &str, leaf: &Leaf) -> &Self {
        self.write(name, format!("{}{}", leaf.chain_pem, leaf.key_pem))
    }

    /// `handclasp` with these arguments, not yet started.
    pub fn command(&self, args: &[&str]) -> Command {
        // Cargo puts test executables in `deps`, one folder below the package's binaries.
        let beside = || env::current_exe().unwrap().parent().and_then(Path::parent).unwrap().join(BINARY);
        let program = env::var_os(format!("CARGO_BIN_EXE_{BINARY}")).map_or_else(beside, PathBuf::from);
        let mut command = Command::new(program);
        command.args(args).current_dir(self.0.path()).env("TMPDIR", self.0.path());
        command
    }

    /// Runs `handclasp` to its end, and gives its exit code, standard output and standard error.
    pub fn run(&self, args: &[&str]) -> (i32, String, String) {
        let mut process = self.spawn(self.command(args));
        (process.wait().code().expect("an exit code"), process.stdout(), process.stderr())
    }

    /// Starts `handclasp serve` with these arguments, and waits until it listens.
    pub fn serve(&self, args: &[&str]) -> Process {
        self.spawn(self.command(&[&["serve"], args].concat())).listening()
    }

    /// Writes `handclasp.yaml` and serves it, with further arguments.
    pub fn serve_yaml(&self, yaml: &str, args: &[&str]) -> Process {
        self.write("handclasp.yaml", yaml).serve(&[&["--config", "handclasp.yaml"], args].concat())
    }

    /// Starts any program with its output captured.
    pub fn spawn(&self, command: Command) -> Process {
        self.spawn_reading(command, Stdio::null())
    }

    pub fn spawn_reading(&self, command: Command, input: impl Into<Stdio>) -> Process {
        self.spawn_with(command, input.into(), None)
    }

    /// Sends standard error to `log`, if there is one, instead of capturing it.
    pub fn spawn_with(&self, mut command: Command, input: Stdio, log: Option<Stdio>) -> Process {
        let output = TempDir::new().unwrap();
        let file = |name| File::create(output.path().join(name)).unwrap();
        let log = log.unwrap_or(file("err").into());
        let child = command.stdin(input).stdout(file("out")).stderr(log).spawn().unwrap();
        Process { child, output, is_quiet: false, _site: self.clone() }
    }
}

impl Default for Site {
    fn default() -> Self {
        Self::new()
    }
}

/// A running program, which is killed when this is dropped. If the test is failing, its log is then shown.
#[derive(Debug)]
pub struct Process {
    child: Child,
    output: TempDir,
    is_quiet: bool,
    _site: Site,
}

impl Process {
    /// Waits for the `listening on` lines, which come in one write.
    pub fn listening(mut self) -> Self {
        wait_until("the server listens", || {
            self.assert_running();
            !self.addresses().is_empty()
        });
        self
    }

    pub fn assert_running(&mut self) {
        assert_eq!(self.child.try_wait().unwrap(), None, "the server has exited");
    }

    /// Keeps a long log out of a failing test's output.
    pub fn quiet(mut self) -> Self {
        self.is_quiet = true;
        self
    }

    /// The addresses that it printed at start-up, in the order of the configuration.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        let stdout = self.stdout();
        stdout.lines().filter_map(|line| line.strip_prefix("listening on ")?.parse().ok()).collect()
    }

    pub fn address(&self) -> SocketAddr {
        self.addresses()[0]
    }

    pub fn admin_address(&self) -> SocketAddr {
        self.stdout().lines().find_map(|line| line.strip_prefix("admin on ")?.parse().ok()).unwrap()
    }

    /// The status and body of a page on its admin port.
    pub fn admin_get(&self, path: &str) -> (u16, String) {
        get(&mut tcp(self.admin_address()), path).unwrap()
    }

    /// The value of a series, named without the prefix.
    pub fn metric(&self, series: &str) -> Option<f64> {
        let (start, page) = (format!("handclasp_{series} "), self.admin_get("/metrics").1);
        page.lines().find_map(|line| line.strip_prefix(&start)?.parse().ok())
    }

    #[track_caller]
    pub fn await_metric(&self, series: &str, value: u32) {
        wait_until(&format!("{series} is {value}"), || self.metric(series) == Some(value.into()));
    }

    pub fn stdout(&self) -> String {
        self.read("out")
    }

    pub fn stderr(&self) -> String {
        self.read("err")
    }

    /// Waits for a line of the log that contains `text`, and gives the first.
    pub fn wait_for_log(&self, text: &str) -> String {
        let find = || self.stderr().lines().find(|line| line.contains(text)).map(str::to_owned);
        wait_until(&format!("the log says {text:?}"), || find().is_some());
        find().unwrap()
    }

    /// Sends SIGHUP, and waits until the log says what came of it.
    pub fn reload(&self) {
        let count = || self.stderr().matches("cause=signal").count();
        let before = count();
        self.signal(Signal::HUP);
        wait_until("the reload is logged", || count() > before);
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn wait(&mut self) -> ExitStatus {
        wait_until("the process exits", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path().join(name)).unwrap()).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() && !self.is_quiet {
            eprintln!("--- the log of process {} ---\n{}", self.pid(), self.stderr());
        }
    }
}

/// Makes `change` while two clients `visit` again and again, from before it until after it. Every visit must succeed.
pub fn under_load(visit: impl Fn() -> io::Result<()> + Sync, change: impl FnOnce()) {
    let (visits, failures) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
    let await_more = || {
        let before = visits.load(Relaxed);
        wait_until("more clients have come", || visits.load(Relaxed) > before + 10);
    };
    thread::scope(|scope| {
        // Dropping these stops the clients, also if `change` panics.
        let _running = [(); 2].map(|()| {
            let ((running, stop), visit, visits, failures) =
                (mpsc::channel::<()>(), &visit, &visits, &failures);
            scope.spawn(move || {
                while stop.recv_timeout(Duration::from_millis(5)) == Err(RecvTimeoutError::Timeout) {
                    let failure = visit().err();
                    failures.lock().unwrap().extend(failure);
                    visits.fetch_add(1, Relaxed);
                }
            });
            running
        });
        await_more();
        change();
        await_more();
    });
    let failures = failures.into_inner().unwrap();
    assert!(failures.is_empty(), "{} of {visits:?} failed, the first with {}", failures.len(), failures[0]);
}

/// Connects, and finishes the client's side of the handshake.
pub fn connect(client: &Client, address: SocketAddr, name: &str) -> io::Result<Tls> {
    let mut tls = Tls::new(client.start(name), try_tcp(address)?);
    while tls.conn.is_handshaking() {
        tls.conn.complete_io(&mut tls.sock)?;
    }
    Ok(tls)
}

/// What `builtin:inspect` says of a new connection.
pub fn inspect(client: &Client, address: SocketAddr, name: &str) -> io::Result<Value> {
    let (status, body) = get(&mut connect(client, address, name)?, "/")?;
    assert_eq!(status, 200);
    Ok(serde_json::from_str(&body)?)
}

/// The status and body of the answer to a request, read to its clean end.
pub fn get(stream: &mut (impl Read + Write), path: &str) -> io::Result<(u16, String)> {
    stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: test\r\nConnection: close\r\n\r\n").as_bytes())?;
    let mut response = String::new();
    stream.read_to_string(&mut response)?;
    let (head, body) = response.split_once("\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok((head["HTTP/1.1 ".len()..][..3].parse().unwrap(), body.to_owned()))
}

const BINARY: &str = "handclasp-under-test";
