//! One non-blocking client connection: connect, handshake, request, reply, close.

use std::io::{self, BufRead, ErrorKind, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mio::net::TcpStream;
use mio::{Interest, Registry, Token};
use rustls::pki_types::ServerName;
use rustls::{ClientConnection, HandshakeKind, ProtocolVersion};

use super::client::{Client, Visitor};
use super::failure::{Failure, Stage};
use super::http_reply::HttpReply;
use super::plan::Request;

/// What was negotiated, in a form that is cheap to count.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Agreement {
    pub(super) tls13: bool,
    pub(super) cipher: u16,
    pub(super) group: Option<u16>,
    pub(super) alpn: Option<Vec<u8>>,
    pub(super) resumed: bool,
    pub(super) hello_retry: bool,
    pub(super) client_certificate: bool,
}

pub(super) struct Exchange {
    socket: Socket,
    tls: ClientConnection,
    visitor: Arc<Visitor>,
    goal: Goal,
    /// How much of the request rustls has taken.
    offered: usize,
    http_reply: HttpReply,
    connected: bool,
    peer_finished: bool,
    said_goodbye: bool,
    pub(super) reply_bytes: u64,
    pub(super) handshake_done: Option<Instant>,
    /// When the goal was reached. What happens later no longer makes the connection a failure.
    pub(super) succeeded: Option<Instant>,
}

impl Exchange {
    /// With no request, the connection closes after its handshake.
    pub(super) fn start(
        address: SocketAddr,
        client: &Client,
        request: Option<&Request>,
        registry: &Registry,
        token: Token,
    ) -> Result<Self, Failure> {
        // The hello comes first, so that the server is not woken for a socket with nothing to read.
        let (tls, visitor) = client.connect()?;
        let goal = match request {
            None => Goal::Handshake,
            Some(Request::Get(path)) => Goal::Http(http_get(path, &visitor.name).into_bytes().into()),
            Some(Request::Raw { bytes, reply_bytes }) => Goal::Raw(bytes.clone(), *reply_bytes),
        };
        Ok(Self {
            socket: Socket::connect(address, registry, token)?,
            tls,
            visitor,
            goal,
            offered: 0,
            http_reply: HttpReply::default(),
            connected: false,
            peer_finished: false,
            said_goodbye: false,
            reply_bytes: 0,
            handshake_done: None,
            succeeded: None,
        })
    }

    /// Stays open and quiet after the handshake.
    pub(super) fn held(self) -> Self {
        Self { goal: Goal::Hold, ..self }
    }

    /// Does what can be done without waiting.
    pub(super) fn advance(&mut self) -> Result<Step, Failure> {
        match self.pump() {
            Err(_) if self.succeeded.is_some() => Ok(Step::Finished),
            outcome => outcome,
        }
    }

    fn pump(&mut self) -> Result<Step, Failure> {
        for _ in 0..ROUNDS_PER_TURN {
            self.queue_output();
            // A server that refuses us may reset at once; its alert, still unread, says more than the reset.
            let wrote = self.flush();
            self.count_reply();
            let read = self.receive()?;
            match (read, wrote) {
                (Input::Bytes, _) | (Input::Nothing, Ok(true)) => {}
                (Input::Nothing, Ok(false)) if self.succeeded.is_some() && !self.said_goodbye => {}
                (Input::Nothing, Ok(false)) => return Ok(Step::Waiting),
                (_, Err(error)) if !self.connected => return Err(Failure::from_io(&error, Stage::Connect)),
                (Input::Broken(error), _) | (Input::Nothing, Err(error)) => return self.broken(&error),
                (Input::End, _) => {
                    self.socket.ended_by_peer = true;
                    self.end_of_reply()?;
                    self.queue_output();
                    let _ = self.flush();
                    return Ok(Step::Finished);
                }
            }
        }
        Ok(Step::Busy)
    }

    fn queue_output(&mut self) {
        if self.tls.is_handshaking() || self.said_goodbye {
            return;
        }
        match &self.goal {
            Goal::Http(bytes) | Goal::Raw(bytes, _) if self.succeeded.is_none() => {
                self.offered += self.tls.writer().write(&bytes[self.offered..]).unwrap_or(0);
            }
            Goal::Hold => {}
            _ => {
                self.tls.send_close_notify();
                self.said_goodbye = true;
            }
        }
    }

    /// Returns whether there may be more to write at once.
    fn flush(&mut self) -> io::Result<bool> {
        if !self.tls.wants_write() {
            return Ok(false);
        }
        match self.tls.write_tls(&mut self.socket.stream) {
            Ok(_) => self.connected = true,
            Err(error) if is_not_ready(&error) => return Ok(false),
            Err(error) => return Err(error),
        }
        let unsent = match &self.goal {
            Goal::Http(bytes) | Goal::Raw(bytes, _) => self.offered < bytes.len(),
            Goal::Handshake | Goal::Hold => false,
        };
        Ok(self.tls.wants_write() || (unsent && !self.tls.is_handshaking() && !self.said_goodbye))
    }

    fn receive(&mut self) -> Result<Input, Failure> {
        let read = match self.peer_finished {
            // rustls reads nothing after close_notify, and we still want to see the FIN.
            true => io::Read::read(&mut self.socket.stream, &mut [0; 256]),
            false => self.tls.read_tls(&mut self.socket.stream),
        };
        match read {
            Ok(0) => return Ok(Input::End),
            Ok(_) if self.peer_finished => return Ok(Input::Bytes),
            Ok(_) => {}
            Err(error) if is_not_ready(&error) => return Ok(Input::Nothing),
            Err(error) => return Ok(Input::Broken(error)),
        }
        let state = self.tls.process_new_packets().inspect_err(|_| {
            let _ = self.tls.write_tls(&mut self.socket.stream);
        })?;
        if !self.tls.is_handshaking() {
            self.handshake_done.get_or_insert_with(Instant::now);
        }
        let mut reader = self.tls.reader();
        while let Ok(chunk @ [_, ..]) = reader.fill_buf() {
            let length = chunk.len();
            if matches!(self.goal, Goal::Http(_)) {
                self.http_reply.read(chunk);
            }
            self.reply_bytes += length as u64;
            reader.consume(length);
        }
        self.count_reply();
        if state.peer_has_closed() {
            self.peer_finished = true;
            self.end_of_reply()?;
        }
        Ok(Input::Bytes)
    }

    /// A reply of known length may be complete before the request is, when the server speaks first.
    fn count_reply(&mut self) {
        if let Goal::Raw(bytes, Some(wanted)) = &self.goal
            && self.handshake_done.is_some()
            && self.offered == bytes.len()
            && !self.tls.wants_write()
            && self.reply_bytes >= *wanted
        {
            self.succeeded.get_or_insert_with(Instant::now);
        }
    }

    fn broken(&mut self, error: &io::Error) -> Result<Step, Failure> {
        match Failure::from_io(error, self.stage()) {
            // A server that closes without reading our close_notify resets; it has refused nothing.
            Failure::Reset(Stage::Close) => self.end_of_reply().map(|()| Step::Finished),
            failure => Err(failure),
        }
    }

    /// Judges the connection now that the server will send no more.
    fn end_of_reply(&mut self) -> Result<(), Failure> {
        if self.succeeded.is_some() {
            return Ok(());
        }
        match (&self.goal, self.handshake_done, self.reply_bytes) {
            (Goal::Handshake | Goal::Hold, ..) if self.awaits_verdict() => {
                return Err(Failure::Closed(Stage::Handshake));
            }
            (Goal::Handshake, Some(_), _) | (Goal::Raw(_, None), Some(_), 1..) => {}
            (Goal::Http(_), Some(_), 1..) => self.http_reply.verdict(self.peer_finished)?,
            _ => return Err(Failure::Closed(self.stage())),
        }
        self.succeeded = Some(Instant::now());
        Ok(())
    }

    /// In TLS 1.3 a server judges our certificate after our side is done. Says whether nothing shows yet that it
    /// has admitted us: no ticket, no data and no clean close.
    pub(super) fn awaits_verdict(&self) -> bool {
        let has_shown = self.tls.tls13_tickets_received() > 0 || self.reply_bytes > 0 || self.peer_finished;
        self.visitor.was_asked()
            && self.tls.protocol_version() == Some(ProtocolVersion::TLSv1_3)
            && !has_shown
    }

    pub(super) fn stage(&self) -> Stage {
        match (self.connected, self.handshake_done, &self.goal) {
            (false, ..) => Stage::Connect,
            (true, None, _) => Stage::Handshake,
            (true, Some(_), Goal::Handshake) => Stage::Close,
            (true, Some(_), _) => Stage::Reply,
        }
    }

    /// What was negotiated, once the handshake is done.
    pub(super) fn agreement(&self, client: &Client) -> Option<Agreement> {
        let version = self.tls.protocol_version()?;
        let kind = self.tls.handshake_kind()?;
        let group = self.tls.negotiated_key_exchange_group().map(|group| group.name());
        // `Resumed` hides a retry, but a group that we did not share can only have come from one.
        let unshared = version == ProtocolVersion::TLSv1_3 && group.is_some_and(|g| !client.shares(g));
        Some(Agreement {
            tls13: version == ProtocolVersion::TLSv1_3,
            cipher: self.tls.negotiated_cipher_suite()?.suite().into(),
            group: group.map(u16::from),
            alpn: self.tls.alpn_protocol().map(Vec::from),
            resumed: kind == HandshakeKind::Resumed,
            hello_retry: kind == HandshakeKind::FullWithHelloRetryRequest || unshared,
            client_certificate: self.visitor.presented_certificate(),
        })
    }

    pub(super) fn visitor(&self) -> &Arc<Visitor> {
        &self.visitor
    }
}

pub(super) enum Step {
    /// Call again on the next readiness event.
    Waiting,
    /// Call again soon: no event will say so.
    Busy,
    Finished,
}

enum Goal {
    Handshake,
    Hold,
    Http(Arc<[u8]>),
    Raw(Arc<[u8]>, Option<u64>),
}

enum Input {
    Bytes,
    Nothing,
    End,
    Broken(io::Error),
}

/// A TCP connection that never leaves this side in TIME_WAIT, where it would hold an ephemeral port
/// for a minute: it closes second, or else resets.
pub(super) struct Socket {
    pub(super) stream: TcpStream,
    ended_by_peer: bool,
}

impl Socket {
    pub(super) fn connect(address: SocketAddr, registry: &Registry, token: Token) -> Result<Self, Failure> {
        let connect = || {
            let mut stream = TcpStream::connect(address)?;
            stream.set_nodelay(true)?;
            registry.register(&mut stream, token, Interest::READABLE | Interest::WRITABLE)?;
            Ok(Self { stream, ended_by_peer: false })
        };
        connect().map_err(|error| Failure::from_io(&error, Stage::Connect))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if !self.ended_by_peer {
            let _ = socket2::SockRef::from(&self.stream).set_linger(Some(Duration::ZERO));
        }
    }
}

/// Systems other than Linux say `NotConnected` while a connection is still being made.
pub(super) fn is_not_ready(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::NotConnected)
}

fn http_get(path: &str, name: &ServerName<'_>) -> String {
    let host = name.to_str();
    let host = if host.contains(':') { format!("[{host}]").into() } else { host };
    format!("GET {path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n")
}

/// Keeps one fast stream from starving the other connections and the deadlines.
const ROUNDS_PER_TURN: usize = 64;
