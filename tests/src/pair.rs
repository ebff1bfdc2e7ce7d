//! A client and the engine joined in memory, on a clock that the test moves.

use std::io::{Read, Write};

use handclasp::{Connection, Failure, Handshake, Hello, Moment, Port, Session, Step};
use rustls::pki_types::CertificateDer;
use rustls::{AlertDescription, ClientConnection};

use crate::client::Client;

/// A whole handshake, now.
pub fn connect(port: &Port, client: &Client, name: &str) -> Result<Pair, Refused> {
    Meeting::new(port, client, name, Moment::now()).finish()
}

/// A handshake that a test can stop between flights.
#[derive(Debug)]
pub struct Meeting {
    pub client: ClientConnection,
    pub now: Moment,
    /// The server gets the client's bytes in pieces of this size.
    pub segment: usize,
    server: Handshake,
}

#[derive(Debug)]
pub enum Flight {
    Pending(Box<Meeting>),
    Done(Box<Pair>),
}

impl Meeting {
    pub fn new(port: &Port, client: &Client, name: &str, now: Moment) -> Self {
        Self { client: client.start(name), now, segment: usize::MAX, server: port.handshake(None, now) }
    }

    pub fn finish(mut self) -> Result<Pair, Refused> {
        loop {
            match self.flight(|_| {})? {
                Flight::Pending(next) => self = *next,
                Flight::Done(pair) => return Ok(*pair),
            }
        }
    }

    /// The hello and our answer to it, calling `pause` in between.
    pub fn greet(self, pause: impl FnMut(&mut Hello)) -> Result<Self, Refused> {
        match self.flight(pause)? {
            Flight::Pending(next) => Ok(*next),
            Flight::Done(_) => panic!("a handshake finished in one flight"),
        }
    }

    /// Carries one flight of the client's to the server, and the answer back.
    pub fn flight(self, mut pause: impl FnMut(&mut Hello)) -> Result<Flight, Refused> {
        let Self { mut client, now, segment, server } = self;
        let (mut wire, mut out, mut plaintext) = (take_output(&mut client), Vec::new(), Vec::new());
        assert!(!wire.is_empty(), "both sides are waiting");
        let step = wire.chunks_mut(segment).try_fold(Step::Pending(server), |step, bytes| match step {
            Step::Pending(handshake) => match handshake.receive(bytes, now, &mut out)? {
                Step::Hello(mut hello) => {
                    pause(&mut hello);
                    hello.accept(now, &mut out).map(Step::Pending)
                }
                step => Ok(step),
            },
            Step::Done(mut connection) => {
                connection.decrypt(bytes, &mut plaintext, &mut out).unwrap();
                Ok(Step::Done(connection))
            }
            Step::Hello(_) => unreachable!("accepted above"),
        });
        let client_error = deliver(&mut client, &out, &mut Vec::new()).err();
        match step {
            Ok(Step::Pending(server)) => Ok(Flight::Pending(Box::new(Self { client, now, segment, server }))),
            Ok(Step::Done(server)) => {
                assert_eq!(client_error, None);
                Ok(Flight::Done(Box::new(Pair { client, server, plaintext })))
            }
            Ok(Step::Hello(_)) => unreachable!("accepted above"),
            Err(failure) => Err(Refused { failure, client_error }),
        }
    }
}

/// Both sides' views of a failed handshake.
#[derive(Debug)]
pub struct Refused {
    pub failure: Failure,
    pub client_error: Option<rustls::Error>,
}

impl Refused {
    /// The alert that reached the client.
    pub fn alert(&self) -> Option<AlertDescription> {
        match self.client_error {
            Some(rustls::Error::AlertReceived(alert)) => Some(alert),
            _ => None,
        }
    }
}

/// Both ends of an established connection.
#[derive(Debug)]
pub struct Pair {
    pub client: ClientConnection,
    pub server: Connection,
    plaintext: Vec<u8>,
}

impl Pair {
    pub fn session(&self) -> &Session {
        self.server.session()
    }

    /// The leaf that the client saw.
    pub fn served(&self) -> &CertificateDer<'static> {
        &self.client.peer_certificates().unwrap()[0]
    }

    /// Sends from the client in pieces of `segment` bytes, and gives all that the server has read.
    pub fn upload(&mut self, data: &[u8], segment: usize) -> Vec<u8> {
        self.client.writer().write_all(data).unwrap();
        let (mut wire, mut out) = (take_output(&mut self.client), Vec::new());
        for bytes in wire.chunks_mut(segment).chain([&mut [][..]]) {
            self.server.decrypt(bytes, &mut self.plaintext, &mut out).unwrap();
        }
        deliver(&mut self.client, &out, &mut Vec::new()).unwrap();
        std::mem::take(&mut self.plaintext)
    }

    /// Sends from the server, and gives what the client read.
    pub fn download(&mut self, data: &[u8]) -> Vec<u8> {
        let (mut out, mut received) = (Vec::new(), Vec::new());
        self.server.encrypt(data, &mut out).unwrap();
        deliver(&mut self.client, &out, &mut received).unwrap();
        received
    }
}

/// All that the client wants to send.
pub fn take_output(client: &mut ClientConnection) -> Vec<u8> {
    let mut wire = Vec::new();
    while client.wants_write() {
        client.write_tls(&mut wire).unwrap();
    }
    wire
}

/// Gives the client `wire`, and appends the data in it to `received`.
pub fn deliver(
    client: &mut ClientConnection,
    mut wire: &[u8],
    received: &mut Vec<u8>,
) -> Result<(), rustls::Error> {
    while !wire.is_empty() && client.read_tls(&mut wire).unwrap() > 0 {
        let available = client.process_new_packets()?.plaintext_bytes_to_read();
        client.reader().take(available as u64).read_to_end(received).unwrap();
    }
    Ok(())
}
