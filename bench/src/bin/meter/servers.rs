//! The benchmarks that gungraun runs: each server in turn, all on the system allocator.

use std::io::{self, Read, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use gungraun::{
    Callgrind, EntryPoint, LibraryBenchmarkConfig, library_benchmark, library_benchmark_group, main,
};
use handclasp::Engine;
use handclasp::config::{Config, Limits};
use handclasp::server::{Conn, Handler, Server};
use handclasp_bench::machine::Machine;
use handclasp_bench::peer::{self, Args, Backend, OK};
use handclasp_bench::process::reserve_port;

macro_rules! benchmarks {
    ($($name:ident: $serve:expr,)*) => {
        $(
            #[library_benchmark]
            #[bench::full("full")]
            #[bench::resumed("resumed")]
            #[bench::returning("returning")]
            fn $name(work: &str) {
                measure(work, $serve).expect("the measurement failed");
            }
        )*
        library_benchmark_group!(name = all; benchmarks = $($name),*);
    };
}

benchmarks! {
    tokio_rustls: |args| peer::serve_tokio_rustls(args, rustls::crypto::aws_lc_rs::default_provider(), |_| {}),
    event_loop: |args| Ok(Server::builder(&engine(args)?).workers(1).start(|_| Answer)?.join()?),
    tokio: |args| peer::serve_handclasp(args, &engine(args)?),
    stream: serve_blocking,
}

main!(config = config(); library_benchmark_groups = all);

pub(crate) fn benchmark() {
    main();
}

fn config() -> LibraryBenchmarkConfig {
    let mut callgrind = Callgrind::with_args([
        "--collect-atstart=yes",
        "--collect-systime=yes",
        "--instr-atstart=no",
        "--vgdb=yes",
        "--separate-threads=no",
        "--trace-children=no",
    ]);
    let mut config = LibraryBenchmarkConfig::default();
    config.pass_through_envs([ROLE, KEYS, "PATH"]).tool(callgrind.entry_point(EntryPoint::None));
    config
}

fn measure(work: &str, serve: fn(&Args) -> Result<()>) -> Result<()> {
    let (keys, (_reservation, listen)) = (PathBuf::from(env::var_os(KEYS).context(KEYS)?), reserve_port()?);
    let args = Args {
        listen,
        cert_file: keys.join("server.crt"),
        key_file: keys.join("server.key"),
        client_ca_file: (work == "returning").then(|| keys.join("ca.crt")),
        backend: Backend::Ok,
        crl_file: None,
        multi_thread: false,
    };
    // On the server's core and at the lowest priority, the client runs only while the server waits. So the two take
    // the same turns in every run.
    let mut client = Command::new("chrt");
    client.args(["--idle", "0"]).arg(env::current_exe()?).arg(listen.to_string()).arg(keys).arg(work);
    client.env(ROLE, "client");
    let mut client = Machine::new()?.on_server_core(|| {
        thread::spawn(move || serve(&args).expect("the server failed"));
        client.spawn().context("cannot run chrt, which is in util-linux")
    })??;
    ensure!(client.wait()?.success(), "the client failed");
    Ok(())
}

fn engine(args: &Args) -> Result<Engine> {
    // Under callgrind every step would overrun the default, as no real one does.
    let mut limits = Limits::default();
    limits.handshake_budget = Duration::from_secs(10);
    Ok(Engine::new(Config::builder().limits(limits).port(args.port()).build()?)?)
}

struct Answer;

impl Handler for Answer {
    type State = Vec<u8>;

    fn open(&mut self, _: &mut Conn<'_>) -> io::Result<Vec<u8>> {
        Ok(Vec::new())
    }

    fn ready(&mut self, head: &mut Vec<u8>, conn: &mut Conn<'_>) -> io::Result<()> {
        answer(head, conn).map(|()| conn.close_without_linger())
    }
}

fn serve_blocking(args: &Args) -> Result<()> {
    let (port, listener) = (engine(args)?.ports().remove(0), TcpListener::bind(args.listen)?);
    loop {
        let (socket, peer) = listener.accept()?;
        socket.set_nodelay(true)?;
        if let Ok(mut stream) = handclasp::stream::accept(&port, socket, peer) {
            answer(&mut Vec::new(), &mut stream)?;
            stream.close_write()?;
        }
    }
}

fn answer(head: &mut Vec<u8>, stream: &mut (impl Read + Write)) -> io::Result<()> {
    let mut buffer = [0; 256];
    while !head.ends_with(b"\r\n\r\n") {
        match stream.read(&mut buffer)? {
            0 => return Ok(()),
            count => head.extend_from_slice(&buffer[..count]),
        }
    }
    stream.write_all(OK.as_bytes())
}

/// Which part the program plays, since it runs itself.
pub(crate) const ROLE: &str = "METER_ROLE";
/// The folder of certificates.
pub(crate) const KEYS: &str = "METER_KEYS";
