//! Just enough HTTP/1 for probes and scrapers: one request a connection, bounded in number, size and time.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io::{self, ErrorKind, Read};
use std::net::{IpAddr, Shutdown, SocketAddr};
use std::time::{Duration, Instant};

use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};

use crate::serve::{Backlog, blocked, response_head};

pub(crate) struct Endpoint {
    poll: Poll,
    listener: TcpListener,
    /// By the order of arrival, which is also the token.
    exchanges: BTreeMap<usize, Exchange>,
    arrivals: usize,
}

impl Endpoint {
    pub(super) fn bind(address: SocketAddr, inherited: Option<std::net::TcpListener>) -> io::Result<Self> {
        let mut listener = match inherited {
            Some(socket) => socket.set_nonblocking(true).map(|()| TcpListener::from_std(socket))?,
            None => TcpListener::bind(address)?,
        };
        let poll = Poll::new()?;
        poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
        Ok(Self { poll, listener, exchanges: BTreeMap::new(), arrivals: 0 })
    }

    pub(crate) fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Answers `GET` and `HEAD` with what `answer` makes of the path and the peer.
    pub(super) fn serve(mut self, answer: impl Fn(&str, IpAddr) -> Response) -> io::Result<Infallible> {
        let (mut events, mut retry) = (Events::with_capacity(MOST_EXCHANGES + 1), None);
        loop {
            let oldest = self.exchanges.values().next();
            let wait = oldest.map(|oldest| oldest.deadline.saturating_duration_since(Instant::now()));
            match self.poll.poll(&mut events, retry.or(wait)) {
                Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
            for Token(key) in events.iter().map(|event| event.token()) {
                let outcome = self.exchanges.get_mut(&key).map(|exchange| exchange.advance(&answer));
                if outcome.is_some_and(|outcome| !outcome.as_ref().is_err_and(blocked)) {
                    self.exchanges.remove(&key);
                }
                self.trim();
            }
            retry = self.accept();
            self.trim();
        }
    }

    /// Gives when to try again, if connections may be waiting and no event is sure to come.
    fn accept(&mut self) -> Option<Duration> {
        // Few enough that newcomers are heard before more of them push them out.
        for _ in 0..MOST_EXCHANGES / 4 {
            let (mut socket, peer) = match self.listener.accept() {
                Ok((socket, peer)) => (socket, peer.ip()),
                Err(error) => return (!blocked(&error)).then_some(ACCEPT_RETRY),
            };
            self.arrivals += 1;
            let interest = Interest::READABLE | Interest::WRITABLE;
            if self.poll.registry().register(&mut socket, Token(self.arrivals), interest).is_ok() {
                let deadline = Instant::now() + DEADLINE;
                self.exchanges.insert(
                    self.arrivals,
                    Exchange { socket, peer, deadline, request: Vec::new(), response: None },
                );
            }
        }
        Some(Duration::ZERO)
    }

    /// The oldest go first, so that silent sockets cannot keep a probe out.
    fn trim(&mut self) {
        while let Some(oldest) = self.exchanges.values().next() {
            let held: usize =
                self.exchanges.values().flat_map(|each| &each.response).map(Backlog::size).sum();
            let crowded = self.exchanges.len() > if held > MOST_BYTES_HELD { 1 } else { MOST_EXCHANGES };
            if !crowded && oldest.deadline > Instant::now() {
                return;
            }
            self.exchanges.pop_first();
        }
    }
}

struct Exchange {
    socket: TcpStream,
    peer: IpAddr,
    deadline: Instant,
    request: Vec<u8>,
    response: Option<Backlog>,
}

impl Exchange {
    /// Anything but `WouldBlock` ends it.
    fn advance(&mut self, answer: &impl Fn(&str, IpAddr) -> Response) -> io::Result<()> {
        let mut buffer = [0; LARGEST_REQUEST];
        loop {
            if let Some(response) = &mut self.response {
                response.flush(&mut self.socket)?;
                self.socket.shutdown(Shutdown::Write)?;
            }
            // After the response too: closing with input unread would reset it away.
            let count = self.socket.read(&mut buffer)?;
            if count == 0 || self.request.len() > 4 * LARGEST_REQUEST {
                return Ok(());
            }
            self.request.extend_from_slice(&buffer[..count]);
            if self.response.is_none() {
                self.response = respond(&self.request, &|path| answer(path, self.peer))
                    .map(|text| text.into_bytes().into());
            }
        }
    }
}

/// The whole response, once `request` is enough to give one.
fn respond(request: &[u8], answer: &impl Fn(&str) -> Response) -> Option<String> {
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut head = httparse::Request::new(&mut headers);
    let response = match (head.parse(request), head.method, head.path) {
        (Ok(httparse::Status::Complete(_)), Some("GET" | "HEAD"), Some(target)) => {
            answer(target.split_once('?').map_or(target, |(path, _)| path))
        }
        (Ok(httparse::Status::Complete(_)), ..) => Response::text("501 Not Implemented", "use GET"),
        (Ok(_), ..) if request.len() <= LARGEST_REQUEST => return None,
        (Ok(_), ..) => Response::text("431 Request Header Fields Too Large", "the request is too large"),
        (Err(_), ..) => Response::text("400 Bad Request", "this port speaks plain HTTP/1"),
    };
    let body = if head.method == Some("HEAD") { "" } else { &response.body };
    Some(response_head(response.status, response.content_type, response.body.len()) + body)
}

pub(super) struct Response {
    status: &'static str,
    content_type: &'static str,
    body: String,
}

impl Response {
    pub(super) fn ok(content_type: &'static str, body: String) -> Self {
        Self { status: "200 OK", content_type, body }
    }

    pub(super) fn text(status: &'static str, line: &str) -> Self {
        Self { status, content_type: "text/plain", body: format!("{line}\n") }
    }
}

const LISTENER: Token = Token(0);
/// Within the descriptors that the engine leaves free.
const MOST_EXCHANGES: usize = 32;
const MOST_BYTES_HELD: usize = 64 << 20;
const LARGEST_REQUEST: usize = 8 << 10;
const DEADLINE: Duration = Duration::from_secs(10);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
