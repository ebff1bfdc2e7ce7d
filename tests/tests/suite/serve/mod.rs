//! `handclasp serve`, as a process with real sockets on both sides.

mod access_log;
mod admin;
mod backend_tls;
mod command;
mod failover;
mod guards;
mod haproxy;
mod hardship;
mod monitoring;
#[cfg(target_os = "linux")]
mod names;
mod relay;
mod relay_drivers;
mod routing;
mod systemd;

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use handclasp_tests::client::Client;
use handclasp_tests::pki::Ca;
use handclasp_tests::serve::{PATIENCE, Process, Site, Tls, connect, get, wait_until};
use handclasp_tests::wire::{tcp, try_tcp};
use socket2::SockRef;

const NAME: &str = "a.test";
const RESET: Result<(), ErrorKind> = Err(ErrorKind::ConnectionReset);
const WITH_ADMIN: [&str; 4] = ["--admin", "127.0.0.1:0", "--workers", "2"];

/// A folder with `ca.crt` and, for [`NAME`], `server.pem`.
fn site() -> (Site, Ca) {
    let (site, ca) = (Site::new(), Ca::new("CA"));
    site.write("ca.crt", ca.pem()).write_leaf("server.pem", &ca.server(&[NAME, "localhost"]));
    (site, ca)
}

/// One port named `p`, with more keys at the top, on the port and on its listener.
fn yaml(top: &str, port: &str, listener: &str) -> String {
    let listener = format!("{{certificates: [{{cert_file: server.pem}}], {listener}}}");
    format!("{top}\nports: [{{name: p, listen: '127.0.0.1:0', listeners: [{listener}], {port}}}]\n")
}

fn open(server: &Process) -> Tls {
    connect(&Client::default(), server.address(), NAME).unwrap()
}

fn close(tls: &mut Tls) {
    tls.conn.send_close_notify();
    tls.flush().unwrap();
}

/// A backend whose part the test plays.
struct Backend(TcpListener);

impl Backend {
    fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self(listener)
    }

    fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }

    fn key(&self) -> String {
        format!("backend: '{}'", self.address())
    }

    fn accept(&self) -> TcpStream {
        let socket = accepted(|| self.0.accept());
        socket.set_nonblocking(false).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        socket
    }
}

fn accepted<S, A>(accept: impl Fn() -> io::Result<(S, A)>) -> S {
    let mut socket = None;
    wait_until("the proxy connects", || {
        socket = accept().ok();
        socket.is_some()
    });
    socket.unwrap().0
}

/// All that comes, and how it ends.
fn rest(stream: &mut impl Read) -> (Vec<u8>, Result<(), ErrorKind>) {
    let mut data = Vec::new();
    let end = stream.read_to_end(&mut data).map(drop).map_err(|error| error.kind());
    (data, end)
}

#[track_caller]
fn expect(stream: &mut impl Read, expected: &str) {
    let mut data = vec![0; expected.len()];
    stream.read_exact(&mut data).unwrap();
    assert_eq!(String::from_utf8_lossy(&data), expected);
}

fn reset(socket: TcpStream) {
    SockRef::from(&socket).set_linger(Some(Duration::ZERO)).unwrap();
}

/// Bytes whose period fits no record or buffer, so that a lost or repeated piece shows.
fn pattern(length: usize) -> Vec<u8> {
    let mut bytes = Vec::from_iter(0..251).repeat(length / 251 + 1);
    bytes.truncate(length);
    bytes
}

/// Only Linux tells.
fn peak_kilobytes(server: &Process) -> Option<u64> {
    cfg!(target_os = "linux").then(|| {
        let status = std::fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
        status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
    })
}
