//! The round trips of a TLS 1.3 handshake and one request, with no TLS: the kernel's part of the floor.

use std::io::{self, ErrorKind, Read, Write};
use std::net::SocketAddr;

use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};
use slab::Slab;
use socket2::SockRef;

/// Makes one exchange with [`serve`].
pub fn exchange(address: SocketAddr) -> io::Result<()> {
    let mut stream = std::net::TcpStream::connect(address)?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(std::time::Duration::from_secs(10)))?;
    let mut buffer = [0; LONGEST];
    for (asked, answered) in ROUND_TRIPS {
        stream.write_all(&buffer[..asked])?;
        stream.read_exact(&mut buffer[..answered])?;
    }
    // Waiting for the server's FIN keeps this side's port out of TIME_WAIT.
    stream.read(&mut buffer).map(drop)
}

/// Serves for ever.
pub fn serve(address: SocketAddr) -> io::Result<()> {
    let mut listener = TcpListener::bind(address)?;
    // Accepted sockets inherit this.
    SockRef::from(&listener).set_tcp_nodelay(true)?;
    let mut poll = Poll::new()?;
    poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
    let mut events = Events::with_capacity(256);
    let mut connections: Slab<Connection> = Slab::new();
    loop {
        match poll.poll(&mut events, None) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            outcome => outcome?,
        }
        for event in &events {
            if event.token() == LISTENER {
                while let Ok((mut stream, _)) = listener.accept() {
                    poll.registry().register(
                        &mut stream,
                        Token(connections.vacant_key()),
                        Interest::READABLE,
                    )?;
                    connections.insert(Connection { stream, round: 0, received: 0 });
                }
            } else if connections.get_mut(event.token().0).is_some_and(|connection| !connection.advance()) {
                connections.remove(event.token().0);
            }
        }
    }
}

struct Connection {
    stream: TcpStream,
    round: usize,
    received: usize,
}

impl Connection {
    /// Returns whether the exchange goes on.
    fn advance(&mut self) -> bool {
        let (asked, answered) = ROUND_TRIPS[self.round];
        let mut buffer = [0; LONGEST];
        match self.stream.read(&mut buffer) {
            Ok(length @ 1..) => self.received += length,
            outcome => return outcome.is_err_and(|error| error.kind() == ErrorKind::WouldBlock),
        }
        if self.received < asked {
            return true;
        }
        (self.round, self.received) = (self.round + 1, 0);
        self.stream.write_all(&buffer[..answered]).is_ok() && self.round < ROUND_TRIPS.len()
    }
}

/// About the bytes of a hybrid hello and the server's flight, then of Finished with a request and of a
/// ticket with the reply.
const ROUND_TRIPS: [(usize, usize); 2] = [(1450, 1900), (150, 330)];
const LONGEST: usize = 2048;
const LISTENER: Token = Token(usize::MAX);
