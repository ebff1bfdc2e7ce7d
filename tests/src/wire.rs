//! Real loopback sockets: an echo server on the event loop, and a blocking client.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use handclasp::Engine;
use handclasp::server::Server;
use rustls::{ClientConnection, StreamOwned};
use socket2::{Domain, Socket, Type};

use crate::client::Client;
pub use crate::echo::Echo;

pub type Tls = StreamOwned<ClientConnection, TcpStream>;

/// Far longer than anything should take, even on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Whether this machine has a kernel that batches of key work can use.
pub fn can_batch() -> bool {
    cfg_select! {
        all(target_arch = "x86_64", unix) => is_x86_feature_detected!("avx2"),
        _ => false,
    }
}

/// Any free port.
pub fn loopback() -> SocketAddr {
    ([127, 0, 0, 1], 0).into()
}

/// A free port for a program that cannot bind port 0. It may take it, and the kernel gives it to no one else.
#[derive(Debug)]
pub struct Reserved {
    pub address: SocketAddr,
    /// Until something listens, the address refuses connections.
    pub socket: Socket,
}

impl Reserved {
    #[expect(clippy::new_without_default, reason = "each is another")]
    pub fn new() -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.set_reuse_address(true).unwrap();
        socket.bind(&loopback().into()).unwrap();
        Self { address: socket.local_addr().unwrap().as_socket().unwrap(), socket }
    }
}

pub fn tcp(address: SocketAddr) -> TcpStream {
    try_tcp(address).unwrap()
}

/// A blocking socket that gives up after [`PATIENCE`].
pub fn try_tcp(address: SocketAddr) -> io::Result<TcpStream> {
    let socket = TcpStream::connect(address)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.set_write_timeout(Some(PATIENCE))?;
    socket.set_nodelay(true)?;
    Ok(socket)
}

/// A connection whose handshake runs with its first read or write.
pub fn dial(address: SocketAddr, client: &Client, name: &str) -> Tls {
    StreamOwned::new(client.start(name), tcp(address))
}

/// A client on its own thread, for the examples in the API documentation. It gives all that the server sent.
pub fn visit(address: SocketAddr) -> JoinHandle<String> {
    thread::spawn(move || io::read_to_string(dial(address, &Client::default(), "localhost")).unwrap())
}

/// One round trip through an echo server.
pub fn ping(stream: &mut (impl Read + Write)) -> io::Result<()> {
    let mut answer = [0; 4];
    stream.write_all(b"ping")?;
    stream.read_exact(&mut answer)?;
    assert_eq!(&answer, b"ping");
    Ok(())
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// An [`Echo`] server, and the address of its first port.
pub fn echo_server(engine: &Engine, workers: usize) -> (Server, SocketAddr) {
    let server = Server::builder(engine).workers(workers).start(|_| Echo).unwrap();
    let address = server.bindings()[0].address();
    (server, address)
}
