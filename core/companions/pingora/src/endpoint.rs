//! A service's listening socket, which `--upgrade` hands from one process to the next.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{BorrowedFd, IntoRawFd};
use std::time::Duration;

use pingora_core::server::{Fds, ListenFds};
use socket2::{Domain, Type};

/// Where a [`TlsService`](crate::TlsService) listens: a `SocketAddr`, such an address as text, or a `TcpListener`.
///
/// Give it an address. The new process of an `--upgrade` then takes over the old one's socket, with the clients that wait
/// there. A socket that you bound is used as it is, so two processes can overlap only if you set `SO_REUSEPORT`.
#[derive(Debug)]
pub struct Endpoint(io::Result<Socket>);

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        Self(match bind(address) {
            // It may be the old process's. That is known only once the service starts.
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => Ok(Socket { address, bound: None }),
            result => result.and_then(Socket::of),
        })
    }
}

impl From<&str> for Endpoint {
    fn from(address: &str) -> Self {
        let invalid = |_| {
            let why = format!("{address:?} is no IP address and port: write one such as 0.0.0.0:443");
            Self(Err(io::Error::new(io::ErrorKind::InvalidInput, why)))
        };
        address.parse::<SocketAddr>().map_or_else(invalid, Self::from)
    }
}

impl From<TcpListener> for Endpoint {
    fn from(socket: TcpListener) -> Self {
        Self(Socket::of(socket))
    }
}

impl Endpoint {
    pub(crate) fn into_socket(self) -> io::Result<Socket> {
        self.0
    }
}

#[derive(Debug)]
pub(crate) struct Socket {
    pub(crate) address: SocketAddr,
    bound: Option<TcpListener>,
}

impl Socket {
    fn of(bound: TcpListener) -> io::Result<Self> {
        Ok(Self { address: bound.local_addr()?, bound: Some(bound) })
    }

    /// Its name in Pingora's table. Pingora's own listeners go by their address too, so an upgrade can replace one.
    pub(crate) fn key(&self) -> String {
        self.address.to_string()
    }

    /// Gives our own socket, or else the old process's, and leaves a copy in `table` for the next.
    pub(crate) async fn open(&mut self, table: Option<&ListenFds>) -> io::Result<tokio::net::TcpListener> {
        let inherited = || table.and_then(|table| copy(&table.lock(), &self.address.to_string()));
        let socket = match self.bound.take().map(Ok).or_else(inherited) {
            Some(socket) => socket?,
            None => bind_when_free(self.address).await?,
        };
        socket.set_nonblocking(true)?;
        if let Some(table) = table {
            self.withdraw(table);
            table.lock().add(self.key(), socket.try_clone()?.into_raw_fd());
        }
        tokio::net::TcpListener::from_std(socket)
    }

    /// Closes the copy in `table`, which would keep the port open with no one to accept.
    pub(crate) fn withdraw(&self, table: &ListenFds) {
        let (mut table, key) = (table.lock(), self.key());
        let others = table.serialize().0.into_iter().filter(|other| *other != key).collect();
        table.close_unclaimed(&others);
    }
}

#[expect(unsafe_code, reason = "Pingora's table holds bare descriptors")]
fn copy(table: &Fds, key: &str) -> Option<io::Result<TcpListener>> {
    // SAFETY: the table's descriptor for our address is closed only by the table, which is borrowed meanwhile.
    let descriptor = unsafe { BorrowedFd::borrow_raw(*table.get(key)?) };
    Some(descriptor.try_clone_to_owned().map(TcpListener::from))
}

async fn bind_when_free(address: SocketAddr) -> io::Result<TcpListener> {
    for _ in 0..BIND_TRIES {
        match bind(address) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                tracing::warn!(%address, "the address is in use, and will be tried again");
            }
            result => return result,
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    bind(address)
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

/// Both as Pingora has them for its own listeners.
const BIND_TRIES: usize = 30;
const BACKLOG: i32 = 65_535;
