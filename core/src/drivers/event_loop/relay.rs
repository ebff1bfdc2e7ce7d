//! The relay on the event loop.

use std::io::{self, Read, Write};

use super::{Conn, Upstream};
use crate::base::sys::Delivery;
use crate::connection::with_relay_buffer;
use crate::drivers::loss::log_losses;
use crate::handshake::Arrival;
use crate::relay::{self, Ending, Endpoint, Next, Relayed};

/// Forwards a connection to an upstream, with half-close and back-pressure. An abort is never passed on as a clean end.
///
/// ```
/// use std::{io, net::SocketAddr};
///
/// use handclasp::server::{Conn, Handler, Relay, Upstream};
///
/// struct Forward(SocketAddr);
///
/// impl Handler for Forward {
///     type State = Relay;
///
///     fn open(&mut self, conn: &mut Conn<'_>) -> io::Result<Relay> {
///         Upstream::connect(self.0, conn, 0).map(Relay::new)
///     }
///
///     fn ready(&mut self, relay: &mut Relay, conn: &mut Conn<'_>) -> io::Result<()> {
///         relay.advance(conn)
///     }
/// }
/// # let (engine, backend) = (handclasp_tests::engine(), std::net::TcpListener::bind("127.0.0.1:0")?);
/// # let to = backend.local_addr()?;
/// # let server = handclasp::server::Server::builder(&engine).workers(1).start(move |_| Forward(to))?;
/// # let client = handclasp_tests::wire::visit(server.bindings()[0].address());
/// # io::Write::write_all(&mut backend.accept()?.0, b"hello")?;
/// # assert_eq!(client.join().unwrap(), "hello");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Relay<U: UpstreamLayer = Upstream> {
    upstream: Far<U>,
    relay: relay::Relay,
    /// Known from the first call on.
    arrival: Option<Arrival>,
}

/// A byte stream over an [`Upstream`], such as a TLS client.
///
/// A read gives 0 at a clean end, and `UnexpectedEof` if TLS was cut short. It is given room for 64 KiB.
pub trait UpstreamLayer: Read + Write {
    /// The socket below.
    fn socket(&mut self) -> &mut Upstream;

    /// Sends all that it holds, and its own mark of a clean end. It is called again after `WouldBlock`.
    fn close_write(&mut self) -> io::Result<()>;
}

impl UpstreamLayer for Upstream {
    fn socket(&mut self) -> &mut Self {
        self
    }

    fn close_write(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<U: UpstreamLayer> Relay<U> {
    /// `upstream` may still be connecting. Only `idle_timeout` then limits how long that takes.
    pub fn new(upstream: U) -> Self {
        Self { upstream: Far(upstream), relay: relay::Relay::default(), arrival: None }
    }

    /// Call it from [`Handler::ready`](super::Handler::ready), and return its result. It uses the connection's timer,
    /// and ends the connection when it is over.
    pub fn advance(&mut self, conn: &mut Conn<'_>) -> io::Result<()> {
        self.upstream.0.socket().ready(conn)?;
        self.arrival.get_or_insert_with(|| conn.arrival().clone());
        let (now, uploaded) = (conn.now(), self.relayed().uploaded());
        let next = with_relay_buffer(|buffer| self.relay.advance(conn, &mut self.upstream, buffer, now));
        conn.note_upstream(|is_idle| match self.relay.relayed.uploaded() > uploaded {
            true => Some(now),
            false => is_idle.then(|| self.upstream.0.socket().delivery().progress)?,
        });
        if matches!(next, Next::End(_)) {
            self.upstream.0.socket().finish();
        }
        match next {
            Next::Wait(until) => conn.set_timer(until),
            Next::Yield => conn.yield_turn(),
            Next::End(Ending::Close) => conn.close(),
            Next::End(Ending::Truncate) => conn.close_truncated(),
            Next::End(Ending::Reset) => return Err(io::ErrorKind::ConnectionAborted.into()),
        }
        Ok(())
    }

    /// What has passed so far.
    pub fn relayed(&self) -> &Relayed {
        &self.relay.relayed
    }
}

impl<U: UpstreamLayer> Drop for Relay<U> {
    fn drop(&mut self) {
        if let Some(arrival) = &self.arrival {
            let socket = self.upstream.0.socket();
            log_losses(&self.relay, arrival, !socket.is_finished() && socket.delivery().pending);
        }
    }
}

#[derive(Debug)]
struct Far<U>(U);

impl<U: UpstreamLayer> Endpoint for Far<U> {
    fn close_write(&mut self) -> io::Result<()> {
        self.0.close_write().map(|()| self.0.socket().half_close())
    }

    fn delivery(&mut self) -> Delivery {
        self.0.socket().delivery()
    }
}

impl<U: Read> Read for Far<U> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl<U: Write> Write for Far<U> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.0.write(data)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
