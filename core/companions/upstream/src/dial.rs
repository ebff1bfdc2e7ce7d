//! Reaches a backend on tokio, within `connect_timeout`: its addresses, a connection, then TLS.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use handclasp::config::BackendAddress;
use handclasp::{Arrival, Backend, BackendTls, Port};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_rustls::TlsConnector;

use crate::choice::{is_dialled, next_backend};
use crate::client::poll_client_config;
use crate::stream::{Socket, Stream};

/// Connects to one of the backends that the client's listener has now, and offers it the protocols `alpn`.
///
/// It draws one by weight, and another if that fails, until none is left or eight times `connect_timeout` has passed.
///
/// # Errors
///
/// That of the last backend tried. It is `NotFound` if a reload has removed the listener or it has no backend, and
/// `Unsupported` if the listener has `send_proxy_protocol`.
pub async fn connect(arrival: &Arrival, alpn: &[&str]) -> io::Result<Stream> {
    let fault = |kind, what: &str| {
        let (listener, port) = (arrival.listener().name(), arrival.port().name());
        io::Error::new(kind, format!("listener `{listener}` of port `{port}` {what}"))
    };
    let listener = arrival.current_listener().ok_or_else(|| {
        fault(ErrorKind::NotFound, "no longer serves this client's name; have the client connect again")
    })?;
    // Its backends would take the client's first bytes for the header, and believe them.
    if listener.sends_proxy_protocol() {
        let what =
            "has `send_proxy_protocol`; dial the backend yourself, write the header and call `handshake`";
        return Err(fault(ErrorKind::Unsupported, what));
    }
    let (all, mut tried, mut last_error) = (listener.backends(), Vec::new(), None);
    let end = Instant::now() + LONGEST_FAILOVER * arrival.port().limits().connect_timeout;
    while let Some(index) = next_backend(all, &tried).filter(|_| Instant::now() < end) {
        match connect_to(arrival.port(), &all[index], alpn).await {
            Err(error) if is_dialled(&all[index]) => last_error = Some(error),
            outcome => return outcome,
        }
        tried.push(index);
        // Some failures come without a wait.
        tokio::task::yield_now().await;
    }
    Err(last_error
        .unwrap_or_else(|| fault(ErrorKind::NotFound, "has no backend; give it one with a weight above 0")))
}

/// Connects to `backend` within the `connect_timeout` of `port`, with TLS if it has that.
///
/// A [`Backend`] stays as it was loaded. To follow reloads, take it from [`Arrival::current_listener`] each time.
///
/// # Errors
///
/// If it cannot be reached or verified in time, or is a `builtin:` one. The message names it.
pub async fn connect_to(port: &Port, backend: &Backend, alpn: &[&str]) -> io::Result<Stream> {
    let deadline = Instant::now() + port.limits().connect_timeout;
    let connecting = async {
        let socket = dial(backend.address(), deadline).await?;
        match backend.tls() {
            Some(tls) => secure(tls, socket, alpn).await,
            None => Ok(Stream::plain(socket)),
        }
    };
    let outcome = timeout_at(deadline, connecting).await.unwrap_or_else(|_| Err(timed_out()));
    outcome.map_err(|error| io::Error::new(error.kind(), format!("backend {}: {error}", backend.address())))
}

/// Speaks TLS to a backend over a socket that you have connected. The deadline is yours to set.
///
/// # Errors
///
/// If the handshake fails.
pub async fn handshake(
    tls: &BackendTls,
    socket: impl AsyncRead + AsyncWrite + Send + Sync + Unpin + 'static,
    alpn: &[&str],
) -> io::Result<Stream> {
    secure(tls, Box::new(socket), alpn).await
}

async fn secure(tls: &BackendTls, socket: Box<dyn Socket>, alpn: &[&str]) -> io::Result<Stream> {
    // rustls takes these bounds for granted.
    if alpn.iter().any(|protocol| !(1..=255).contains(&protocol.len())) {
        let message = "an ALPN protocol has 1 to 255 bytes; to offer none, give an empty list";
        return Err(io::Error::new(ErrorKind::InvalidInput, message));
    }
    let connector = TlsConnector::from(poll_fn(|cx| poll_client_config(tls, || cx.waker().clone())).await?);
    let alpn = alpn.iter().map(|protocol| protocol.as_bytes().to_vec()).collect();
    connector.with_alpn(alpn).connect(tls.server_name().clone(), socket).await.map(Stream::tls)
}

async fn dial(address: &BackendAddress, deadline: Instant) -> io::Result<Box<dyn Socket>> {
    let addresses = match address {
        BackendAddress::Ip(address) => vec![*address],
        BackendAddress::Dns(..) | BackendAddress::AbsoluteDns(..) => {
            lookup_host(address.to_string()).await?.collect()
        }
        #[cfg(unix)]
        BackendAddress::Unix(path) => return Ok(Box::new(tokio::net::UnixStream::connect(path).await?)),
        BackendAddress::Refuse => {
            let message = "it takes no connection; if it stands for one whose TLS files are broken, see the engine's diagnostics";
            return Err(io::Error::new(ErrorKind::ConnectionRefused, message));
        }
        _ => return Err(io::Error::new(ErrorKind::Unsupported, "it cannot be dialled; write HOST:PORT")),
    };
    Ok(Box::new(first_to_answer(&addresses, deadline).await?))
}

/// Each gets a share of the time that is left, so that a silent one does not keep the next from being tried.
async fn first_to_answer(addresses: &[SocketAddr], deadline: Instant) -> io::Result<TcpStream> {
    let mut last_error = io::Error::new(ErrorKind::NotFound, "it has no address");
    for (index, address) in addresses.iter().enumerate() {
        let shares = (addresses.len() - index).min(MOST_SHARES) as u32;
        let share = deadline.saturating_duration_since(Instant::now()) / shares;
        match timeout(share, TcpStream::connect(address)).await.unwrap_or_else(|_| Err(timed_out())) {
            Ok(socket) => return socket.set_nodelay(true).map(|()| socket),
            Err(error) => last_error = error,
        }
    }
    Err(last_error)
}

fn timed_out() -> io::Error {
    io::Error::new(ErrorKind::TimedOut, "no answer within connect_timeout")
}

/// However many addresses are left, one that does not answer gets at least this part of the time.
const MOST_SHARES: usize = 3;

/// In units of `connect_timeout`, since a thousand backends may each take that long to fail.
const LONGEST_FAILOVER: u32 = 8;
