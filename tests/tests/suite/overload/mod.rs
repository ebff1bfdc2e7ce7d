//! What only the event loop has under overload: several workers, listeners of its own, and closing for its handler.

mod closing;
#[cfg(target_os = "linux")]
mod descriptors;
mod faults;
mod workers;

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};

use handclasp::config::{Config, Limits, PortConfig};
use handclasp::report::PortStats;
use handclasp::server::{Conn, Deferred, Handler, Paused, Server};
use handclasp::{Arrival, Decision, Engine, FailureKind};
use handclasp_tests::client::Client;
use handclasp_tests::pair::take_output;
use handclasp_tests::pki::Ca;
use handclasp_tests::wire::{Echo, PATIENCE, Tls, dial, loopback, ping, tcp, wait_until};

/// A server whose handler does what the name that a client asks for says.
struct Rig {
    server: Server,
    engine: Engine,
    address: SocketAddr,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    deferred: Mutex<Vec<Deferred>>,
    /// A blocked worker waits for the sender that it puts here to be dropped.
    blocked: Mutex<Vec<mpsc::Sender<()>>>,
    most_pending: AtomicU64,
}

impl Rig {
    fn new(workers: usize, limits: impl FnOnce(&mut Limits)) -> Self {
        Self::with_port(port(), workers, limits)
    }

    fn with_port(port: PortConfig, workers: usize, limits: impl FnOnce(&mut Limits)) -> Self {
        let (engine, shared) = (Engine::new(config(port, limits)).unwrap(), Arc::<Shared>::default());
        // A socket of our own has no deferred accept, so the engine sees silent peers at once.
        let listener = TcpListener::bind(loopback()).unwrap();
        let (address, handlers) = (listener.local_addr().unwrap(), shared.clone());
        let builder = Server::builder(&engine).workers(workers).socket("p", listener);
        Self { server: builder.start(move |_| ByName(handlers.clone())).unwrap(), engine, address, shared }
    }

    /// A socket that has sent `bytes`, once a worker has accepted it.
    fn sending(&self, bytes: &[u8]) -> TcpStream {
        let (before, mut socket) = (self.accepted(), tcp(self.address));
        // It may be shed before all is written.
        let _ = socket.write_all(bytes);
        wait_until("it is accepted", || self.accepted() > before);
        socket
    }

    fn silent(&self, count: usize) -> Vec<TcpStream> {
        (0..count).map(|_| self.sending(b"")).collect()
    }

    /// A real client, after one round trip.
    fn client(&self) -> io::Result<Tls> {
        let mut client = dial(self.address, &Client::default(), "a.test");
        ping(&mut client).map(|()| client)
    }

    /// Keeps one worker in its handler, with one established connection, until the sender is dropped.
    fn block_a_worker(&self) -> (mpsc::Sender<()>, Tls) {
        let mut client = dial(self.address, &Client::default(), "block.test");
        client.write_all(b"-").unwrap();
        wait_until("a worker blocks", || !self.shared.blocked.lock().unwrap().is_empty());
        (self.shared.blocked.lock().unwrap().remove(0), client)
    }

    #[track_caller]
    fn await_failures(&self, kind: FailureKind, count: u64) {
        wait_until(kind.name(), || self.stats().failed(kind) >= count);
        assert_eq!(self.stats().failed(kind), count, "{}", kind.name());
    }

    fn stats(&self) -> PortStats {
        self.engine.ports()[0].stats()
    }

    fn accepted(&self) -> u64 {
        self.server.stats().accepted.iter().sum()
    }
}

struct ByName(Arc<Shared>);

impl Handler for ByName {
    type State = Vec<u8>;

    fn hello(&mut self, paused: Paused<'_>) {
        self.0.most_pending.fetch_max(paused.hello().port().stats().pending(), SeqCst);
        match name(paused.hello().arrival()).as_str() {
            "defer.test" => self.0.deferred.lock().unwrap().push(paused.defer()),
            "raw.test" => paused.decide(Decision::Passthrough),
            "forgotten.test" => drop(paused),
            _ => paused.decide(Decision::Accept),
        }
    }

    fn open(&mut self, conn: &mut Conn<'_>) -> io::Result<Vec<u8>> {
        if name(conn.arrival()) == "block.test" {
            let (release, released) = mpsc::channel();
            self.0.blocked.lock().unwrap().push(release);
            let _ = released.recv_timeout(PATIENCE);
        }
        Ok(Vec::new())
    }

    fn ready(&mut self, unsent: &mut Vec<u8>, conn: &mut Conn<'_>) -> io::Result<()> {
        match name(conn.arrival()).as_str() {
            "bye.test" => conn.write_all(b"bye").map(|()| conn.close()),
            // Closes with more written than the kernel will take.
            "flood.test" => loop {
                conn.write_all(&[0; 16_384])?;
                if conn.flush().is_err() {
                    conn.close();
                    break Ok(());
                }
            },
            _ => Echo.ready(unsent, conn),
        }
    }
}

fn name(arrival: &Arrival) -> String {
    arrival.sni().unwrap().as_str().to_owned()
}

fn port() -> PortConfig {
    PortConfig::new(loopback()).name("p").certificate(Ca::new("ca").server(&["a.test"]).certificate())
}

/// No handshake times out unless the test asks for that.
fn config(port: PortConfig, limits: impl FnOnce(&mut Limits)) -> Config {
    let mut changed = Limits::default();
    changed.handshake_timeout = PATIENCE * 10;
    limits(&mut changed);
    Config::builder().limits(changed).port(port).build().unwrap()
}

fn hello(name: &str) -> Vec<u8> {
    take_output(&mut Client::default().start(name))
}

/// Waits for the server's first byte or its close, and says whether it was the close.
fn is_dropped(mut socket: &TcpStream) -> bool {
    match socket.read(&mut [0]) {
        Ok(count) => count == 0,
        Err(error) => error.kind() == io::ErrorKind::ConnectionReset,
    }
}
