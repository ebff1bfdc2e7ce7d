//! What the tests of the HTTP companions share.

use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::time::Duration;

use handclasp::Engine;
use handclasp::config::{Config, Limits, ListenerConfig, PortConfig};
use handclasp::tokio::TlsListener;
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

use crate::client::Client;
use crate::pki::Ca;
use crate::wire::{self, PATIENCE, Tls};

pub const IDLE: Duration = Duration::from_secs(1);

/// Its port `https` serves `a.test` and `b.test`, each by its own listener.
pub fn engine(max_connections: usize) -> Engine {
    engine_with(|limits| (limits.max_connections, limits.idle_timeout) = (Some(max_connections), IDLE))
}

/// The same, but unless `change` says so, no timeout comes before a test gives up.
pub fn engine_with(change: impl FnOnce(&mut Limits)) -> Engine {
    let (ca, mut limits) = (Ca::new("ca"), Limits::default());
    (limits.handshake_timeout, limits.drain_timeout) = (PATIENCE * 2, PATIENCE * 2);
    change(&mut limits);
    let listener = |name: &str| {
        ListenerConfig::new().hostname(name.parse().unwrap()).certificate(ca.server(&[name]).certificate())
    };
    let port = PortConfig::named("https")
        .alpn(["h2", "http/1.1", "other"])
        .listener(listener("a.test"))
        .listener(listener("b.test"));
    Engine::new(Config::builder().port(port).limits(limits).build().unwrap()).unwrap()
}

/// A connection for `a.test` that offers only `protocol`.
pub fn dial(address: SocketAddr, protocol: &str) -> Tls {
    let mut client = Client::default();
    client.config.alpn_protocols = vec![protocol.into()];
    wire::dial(address, &client, "a.test")
}

/// The head of the answer to a request for `host`, which leaves the connection open.
pub fn ask(tls: &mut Tls, host: &str) -> io::Result<String> {
    tls.write_all(format!("GET / HTTP/1.1\r\nHost: {host}\r\n\r\n").as_bytes())?;
    head(tls)
}

/// That of the next answer, whose body it reads past.
pub fn head(tls: &mut Tls) -> io::Result<String> {
    let (mut head, mut byte) = (String::new(), [0]);
    while !head.ends_with("\r\n\r\n") {
        tls.read_exact(&mut byte)?;
        head.push(byte[0].into());
    }
    let length =
        head.lines().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
    tls.read_exact(&mut vec![0; length.unwrap_or(0)])?;
    Ok(head)
}

/// Reads until the server has ended the connection, in whatever way.
#[track_caller]
pub fn await_end(tls: &mut Tls) {
    let error = tls.read_to_end(&mut Vec::new()).err();
    assert!(error.is_none_or(|error| error.kind() != io::ErrorKind::WouldBlock), "it is still open");
}

/// A companion at work, until this is dropped.
pub struct Running {
    pub address: SocketAddr,
    pub task: JoinHandle<()>,
    pub shut_down: Box<dyn Fn()>,
    pub runtime: Runtime,
}

impl Running {
    /// Gives `serve` a listener for the port `https`.
    pub fn new<F>(engine: &Engine, serve: impl FnOnce(TlsListener) -> F) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let runtime = Runtime::new().unwrap();
        let socket = runtime.block_on(tokio::net::TcpListener::bind(wire::loopback())).unwrap();
        let listener = TlsListener::new(engine, "https", socket).unwrap();
        let (address, acceptor) = (listener.local_addr().unwrap(), listener.acceptor().clone());
        let task = runtime.spawn(serve(listener));
        Self { address, task, shut_down: Box::new(move || acceptor.shutdown()), runtime }
    }

    /// Shuts down, and waits until the socket is closed.
    pub fn drain(&self) {
        (self.shut_down)();
        wire::wait_until("it takes no more clients", || wire::try_tcp(self.address).is_err());
    }
}

impl std::fmt::Debug for Running {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Running").field(&self.address).finish()
    }
}
