//! The relay on tokio.

use std::future::poll_fn;
use std::io::{self, Read, Write};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;

use super::bridge::{from_poll, poll_shutdown};
use super::open::OpenStream;
use super::timer::{Timer, now};
use super::transport::{known, read_socket};
use super::wakers::Side;
use super::{Accepted, Replay, TlsStream};
use crate::base::sys::{self, Delivery};
use crate::connection::{taken_by_write, with_relay_buffer};
use crate::drivers::loss::log_losses;
use crate::handshake::Arrival;
use crate::relay::{Ending, Endpoint, Next, Peer, Relay, Relayed};

impl Accepted {
    /// Forwards the connection to `upstream` until both directions have ended, with half-close and back-pressure.
    ///
    /// Unlike `copy_bidirectional`, it never passes an abort on as a clean end, and delivers what came before one. If
    /// the engine cuts the client off, which is then the client's [error](Relayed::error), or if the future is dropped,
    /// both sides are reset.
    ///
    /// ```no_run
    /// # async fn forward(mut listener: handclasp::tokio::TlsListener) {
    /// loop {
    ///     let client = listener.accept().await;
    ///     tokio::spawn(async move {
    ///         let upstream = tokio::net::TcpStream::connect("127.0.0.1:8080").await?;
    ///         upstream.set_nodelay(true)?;
    ///         println!("{} bytes of reply", client.relay(upstream).await.downloaded());
    ///         std::io::Result::Ok(())
    ///     });
    /// }
    /// # }
    /// ```
    pub fn relay(self, upstream: TcpStream) -> impl Future<Output = Relayed> + Send {
        run(self, Held::new(upstream, |socket| Some(socket), true))
    }

    /// [`Accepted::relay`] to any stream, such as TLS. `socket` gives the TCP socket below it, if there is one.
    /// Without one, an abort can only drop the stream.
    pub fn relay_over<U>(
        self,
        upstream: U,
        socket: fn(&U) -> Option<&TcpStream>,
    ) -> impl Future<Output = Relayed>
    where
        U: AsyncRead + AsyncWrite + Unpin,
    {
        run(self, Held::new(upstream, socket, false))
    }
}

/// Both sides are held before the first poll, which may never come.
fn run<U: AsyncRead + AsyncWrite + Unpin>(
    client: Accepted,
    upstream: Held<U>,
) -> impl Future<Output = Relayed> {
    let (Accepted::Tls(TlsStream(client)) | Accepted::Passthrough(Replay(client))) = client;
    let forwarding = Forwarding { relay: Relay::default(), arrival: client.open.arrival().clone(), upstream };
    forward(Held::new(client, |client| Some(&client.transport.io), false), forwarding)
}

async fn forward<U: AsyncRead + AsyncWrite + Unpin>(
    mut client: Held<OpenStream<TcpStream>>,
    mut forwarding: Forwarding<U>,
) -> Relayed {
    let has_tls = client.stream().open.session().is_some();
    let (Forwarding { relay, upstream, .. }, mut timer, mut uploaded_at) =
        (&mut forwarding, Timer::default(), None);
    let ending = poll_fn(|cx| {
        let (waker, now, uploaded) = (cx.waker(), now(), relay.relayed.uploaded());
        client.stream().wait(Side::Reader, waker, || uploaded_at.max(upstream.delivery().progress))?;
        let mut near = Polled { held: &mut client, waker, can_truncate: has_tls };
        let mut far = Polled { held: upstream, waker, can_truncate: false };
        let next = with_relay_buffer(|buffer| relay.advance(&mut near, &mut far, buffer, now));
        if relay.relayed.uploaded() > uploaded {
            uploaded_at = Some(now);
        }
        match next {
            Next::End(ending) => return Poll::Ready(Ok(ending)),
            Next::Yield => waker.wake_by_ref(),
            Next::Wait(until) => {
                // tokio has no way to wait for a socket's error alone while the socket is also read and written.
                let until = until.or_else(|| (!relay.hears_the_client()).then(|| now + LOOK_FOR_A_RESET));
                until.into_iter().for_each(|until| timer.wake_at(until, waker));
            }
        }
        Poll::Pending
    });
    let ending = ending.await;
    let mut relayed = forwarding.finish(ending.is_ok());
    let outcome = match ending {
        Ok(Ending::Close | Ending::Truncate) => client.release().close().await,
        abort => abort.map(drop),
    };
    outcome.unwrap_or_else(|error| relayed.cut_off(Peer::Client, error));
    relayed
}

/// A relay with its upstream. However it ends, even with its future dropped, what it loses is logged.
struct Forwarding<U> {
    relay: Relay,
    arrival: Arrival,
    upstream: Held<U>,
}

impl<U> Forwarding<U> {
    fn finish(mut self, is_over: bool) -> Relayed {
        if is_over && self.upstream.is_finished {
            self.upstream.stream = None;
        }
        self.log_losses();
        self.upstream.reset();
        std::mem::take(&mut self.relay).relayed
    }

    fn log_losses(&self) {
        log_losses(&self.relay, &self.arrival, self.upstream.delivery().pending);
    }
}

impl<U> Drop for Forwarding<U> {
    fn drop(&mut self) {
        self.log_losses();
    }
}

/// A stream that is reset when it is dropped, unless it is released first.
struct Held<S> {
    stream: Option<S>,
    socket: fn(&S) -> Option<&TcpStream>,
    /// Whether it is nothing but that socket.
    is_bare: bool,
    /// See [`taken_by_write`].
    broken: Option<io::ErrorKind>,
    /// Whether our direction has ended cleanly.
    is_finished: bool,
}

impl<S> Held<S> {
    fn new(stream: S, socket: fn(&S) -> Option<&TcpStream>, is_bare: bool) -> Self {
        Self { stream: Some(stream), socket, is_bare, broken: None, is_finished: false }
    }

    fn stream(&mut self) -> &mut S {
        self.stream.as_mut().expect("releasing it consumes it")
    }

    fn release(mut self) -> S {
        self.stream.take().expect("releasing it consumes it")
    }

    fn socket(&self) -> Option<&TcpStream> {
        self.stream.as_ref().and_then(self.socket)
    }

    fn reset(&mut self) {
        self.socket().into_iter().for_each(|socket| sys::reset_on_close(socket.into()));
        self.stream = None;
    }

    fn delivery(&self) -> Delivery {
        self.socket().map(|socket| sys::delivery(socket.into())).unwrap_or_default()
    }
}

impl<S> Drop for Held<S> {
    fn drop(&mut self) {
        self.reset();
    }
}

/// A stream as an endpoint, for the length of one poll.
struct Polled<'a, S> {
    held: &'a mut Held<S>,
    waker: &'a Waker,
    can_truncate: bool,
}

impl<S: Unpin> Polled<'_, S> {
    fn send<R>(
        &mut self,
        poll: impl FnOnce(Pin<&mut S>, &mut Context<'_>) -> Poll<io::Result<R>>,
    ) -> io::Result<R> {
        from_poll(poll(Pin::new(self.held.stream()), &mut Context::from_waker(self.waker)))
            .inspect_err(|error| self.held.broken = self.held.broken.or(taken_by_write(error)))
    }
}

impl<S: AsyncRead + Unpin> Read for Polled<'_, S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let cx = &mut Context::from_waker(self.waker);
        let read = match self.held.socket().filter(|_| self.held.is_bare) {
            Some(socket) => read_socket(socket, cx, buffer),
            None => {
                let mut buffer = ReadBuf::new(buffer);
                Pin::new(self.held.stream()).poll_read(cx, &mut buffer).map_ok(|()| buffer.filled().len())
            }
        };
        match (from_poll(read), self.held.broken) {
            // Our own TLS has had a close_notify, which no later reset makes untrue. Of a layer we cannot know that.
            (Ok(0), Some(kind)) if !self.can_truncate => Err(kind.into()),
            (Err(error), Some(kind)) if error.kind() == io::ErrorKind::UnexpectedEof => Err(kind.into()),
            (result, _) => result,
        }
    }
}

impl<S: AsyncWrite + Unpin> Write for Polled<'_, S> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.send(|stream, cx| stream.poll_write(cx, data))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.send(AsyncWrite::poll_flush)
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Endpoint for Polled<'_, S> {
    fn close_write(&mut self) -> io::Result<()> {
        self.send(poll_shutdown)?;
        self.held.is_finished = true;
        Ok(())
    }

    fn delivery(&mut self) -> Delivery {
        self.held.delivery()
    }

    fn can_truncate(&self) -> bool {
        self.can_truncate
    }

    fn has_failed(&self) -> bool {
        self.held.socket().is_some_and(|socket| known(socket, Interest::ERROR).is_error())
    }
}

const LOOK_FOR_A_RESET: Duration = Duration::from_secs(1);
