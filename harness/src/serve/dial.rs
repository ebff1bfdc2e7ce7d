//! Reaches a backend within `connect_timeout`: its addresses, a connection, the PROXY header, then TLS.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use handclasp::Backend;
use handclasp::config::BackendAddress;
use handclasp::server::{Conn, Upstream};
use handclasp_upstream::poll_client_config;
use rustls::{ClientConfig, ClientConnection};

use super::flow::{Backlog, blocked};
use super::lookup::{Found, Lookups};
use super::own_sockets::OwnSockets;
use super::proxy_header;
use super::upstream::BackendStream;

/// What all workers have found out about backends.
pub(super) struct Directory {
    names: Lookups<BackendAddress>,
    pub(super) own: OwnSockets,
}

impl Directory {
    pub(super) fn new(own: OwnSockets) -> Self {
        Self { names: Lookups::new(), own }
    }
}

pub(super) struct Dial {
    backend: Backend,
    started: Instant,
    /// The addresses not yet tried, the next one last.
    untried: Vec<Address>,
    tls: Option<Arc<ClientConfig>>,
    stage: Stage,
}

enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

enum Stage {
    Resolving,
    SettingUpTls,
    NextAddress,
    /// Until when this address has.
    Connecting(Upstream, Instant),
    Greeting(BackendStream, Backlog),
}

impl Dial {
    pub(super) fn new(backend: Backend) -> Self {
        Self { backend, started: Instant::now(), untried: Vec::new(), tls: None, stage: Stage::Resolving }
    }

    /// Gives the stream once it is ready for the client's bytes.
    pub(super) fn advance(
        &mut self,
        conn: &mut Conn<'_>,
        directory: &Directory,
    ) -> io::Result<Option<BackendStream>> {
        let (now, deadline) = (Instant::now(), self.started + conn.limits().connect_timeout);
        conn.set_timer(Some(deadline));
        loop {
            match self.step(conn, directory, now, deadline) {
                Ok(None) => {}
                Ok(Some(upstream)) => {
                    conn.set_timer(None);
                    return Ok(Some(upstream));
                }
                Err(error) if !blocked(&error) => return Err(error),
                Err(_) if now < deadline => return Ok(None),
                Err(_) => {
                    return Err(io::Error::new(ErrorKind::TimedOut, "no answer within connect_timeout"));
                }
            }
        }
    }

    pub(super) fn backend(&self) -> &Backend {
        &self.backend
    }

    /// The name for a failure at this stage.
    pub(super) fn stage(&self) -> &'static str {
        match self.stage {
            Stage::Resolving => "resolve",
            Stage::SettingUpTls | Stage::Greeting(..) if self.backend.tls().is_some() => "tls",
            _ => "connect",
        }
    }

    fn step(
        &mut self,
        conn: &mut Conn<'_>,
        directory: &Directory,
        now: Instant,
        deadline: Instant,
    ) -> io::Result<Option<BackendStream>> {
        let next = match &mut self.stage {
            Stage::Resolving => {
                self.untried = self.resolve(conn, directory, now, deadline)?;
                Stage::SettingUpTls
            }
            Stage::SettingUpTls => {
                self.tls = match self.backend.tls().map(|tls| poll_client_config(tls, || conn.waker())) {
                    Some(Poll::Pending) => return Err(ErrorKind::WouldBlock.into()),
                    Some(Poll::Ready(config)) => Some(config?),
                    None => None,
                };
                Stage::NextAddress
            }
            Stage::NextAddress => self.connect(conn, directory, now, deadline)?,
            Stage::Connecting(socket, until) => match socket.ready(conn) {
                Ok(()) => return self.greet(conn).map(|()| None),
                Err(error) if self.untried.is_empty() => return Err(error),
                Err(error) if blocked(&error) && now < *until => {
                    conn.set_timer(Some(*until));
                    return Err(error);
                }
                Err(_) => Stage::NextAddress,
            },
            Stage::Greeting(upstream, header) => {
                upstream.socket.ready(conn)?;
                header.flush(&mut upstream.socket)?;
                upstream.handshake()?;
                Stage::NextAddress
            }
        };
        Ok(match std::mem::replace(&mut self.stage, next) {
            Stage::Greeting(upstream, _) => Some(upstream),
            _ => None,
        })
    }

    fn resolve(
        &self,
        conn: &mut Conn<'_>,
        directory: &Directory,
        now: Instant,
        deadline: Instant,
    ) -> io::Result<Vec<Address>> {
        let name = match self.backend.address() {
            BackendAddress::Ip(address) => return Ok(vec![Address::Tcp(*address)]),
            BackendAddress::Unix(path) => return Ok(vec![Address::Unix(path.clone())]),
            name @ (BackendAddress::Dns(..) | BackendAddress::AbsoluteDns(..)) => name,
            _ => return Err(ErrorKind::Unsupported.into()),
        };
        let found = match directory.names.get(name, now, deadline - self.started, || conn.waker())? {
            Found::Now(found) => found,
            Found::Later(time) => {
                conn.set_timer(Some(time.map_or(deadline, |time| time.min(deadline))));
                return Err(ErrorKind::WouldBlock.into());
            }
        };
        // The resolver's preferred family comes first, and within a family the load is spread.
        let mut order = found.to_vec();
        fastrand::shuffle(&mut order);
        order.sort_by_key(|address| address.is_ipv4() == found[0].is_ipv4());
        Ok(order.into_iter().map(Address::Tcp).collect())
    }

    fn connect(
        &mut self,
        conn: &mut Conn<'_>,
        directory: &Directory,
        now: Instant,
        deadline: Instant,
    ) -> io::Result<Stage> {
        let left = u32::try_from(self.untried.len()).unwrap_or(u32::MAX);
        let address = self.untried.pop().ok_or_else(|| io::Error::other("it has no address"))?;
        let socket = match &address {
            Address::Tcp(address) => (directory.own.check(conn.arrival().port(), *address, now))
                .and_then(|()| Upstream::connect(*address, conn, KEY)),
            Address::Unix(path) => Upstream::connect_unix(path, conn, KEY),
        };
        match socket {
            Ok(socket) => {
                let share = deadline.saturating_duration_since(now) / left.min(MOST_SHARES);
                Ok(Stage::Connecting(socket, now + share))
            }
            Err(error) if blocked(&error) => {
                self.untried.push(address);
                conn.set_timer(Some(deadline.min(now + FULL_BACKLOG_RETRY)));
                Err(error)
            }
            Err(error) if self.untried.is_empty() => Err(error),
            Err(_) => Ok(Stage::NextAddress),
        }
    }

    fn greet(&mut self, conn: &Conn<'_>) -> io::Result<()> {
        let wants_header = conn.arrival().listener().sends_proxy_protocol();
        let header = wants_header.then(|| proxy_header::describe(conn)).transpose()?.unwrap_or_default();
        let tls = self.tls.take().zip(self.backend.tls()).map(|(config, settings)| {
            // The backend gets the bytes of the protocol that the client agreed to, so it must agree too.
            let alpn = conn.session().and_then(|session| session.alpn()).map(<[u8]>::to_vec);
            ClientConnection::new_with_alpn(
                config,
                settings.server_name().clone(),
                alpn.into_iter().collect(),
            )
        });
        let tls = tls.transpose().map_err(io::Error::other)?;
        if let Stage::Connecting(socket, _) = std::mem::replace(&mut self.stage, Stage::NextAddress) {
            self.stage = Stage::Greeting(BackendStream::new(socket, tls), header.into());
        }
        Ok(())
    }
}

/// However many addresses are left, one that does not answer gets at least this part of the time.
const MOST_SHARES: u32 = 3;
const FULL_BACKLOG_RETRY: Duration = Duration::from_millis(20);
/// A connection has one backend at a time.
const KEY: usize = 0;
