//! An embedder's transport, with all that its connection needs of the runtime: one waker and one timer.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::SystemTime;

use tokio::io::{Interest, Ready};
use tokio::net::TcpStream;

use super::timer::{Timer, now};
use super::wakers::Wakers;
use crate::admission::Service;
use crate::base::sys;
use crate::base::time::Moment;
use crate::connection::{Idling, Pending, unless_blocked};
use crate::handshake::{Port, Remote};

#[derive(Debug)]
pub(super) struct AsyncTransport<T> {
    pub(super) io: T,
    as_tcp: Option<fn(&T) -> &TcpStream>,
    /// Read only to learn that there is input.
    pub(super) peeked: Option<u8>,
    pub(super) wakers: Arc<Wakers>,
    pub(super) timer: Timer,
}

impl AsyncTransport<TcpStream> {
    pub(super) fn from_tcp(socket: TcpStream) -> Self {
        Self { as_tcp: Some(|socket| socket), ..Self::new(socket) }
    }
}

impl<T> AsyncTransport<T> {
    pub(super) fn new(io: T) -> Self {
        Self { io, as_tcp: None, peeked: None, wakers: Arc::default(), timer: Timer::default() }
    }

    pub(super) fn begin(&self, port: &Port, service: &Arc<Service>, peer: Remote, idling: Idling) -> Pending {
        Pending::new(port, service, peer, idling, Some(self.waker()), Moment::new(now(), SystemTime::now()))
    }

    pub(super) fn waker(&self) -> Waker {
        self.wakers.clone().into()
    }

    pub(super) fn tcp(&self) -> Option<&TcpStream> {
        self.as_tcp.map(|as_tcp| as_tcp(&self.io))
    }
}

/// tokio's own read takes a short one to have emptied the socket, but one also stops at an urgent byte.
pub(super) fn read_socket(
    socket: &TcpStream,
    cx: &mut Context<'_>,
    buffer: &mut [u8],
) -> Poll<io::Result<usize>> {
    loop {
        ready!(socket.poll_read_ready(cx))?;
        let mut count = None;
        unless_blocked(socket.try_io(Interest::READABLE, || {
            let (read, is_emptied) = sys::receive(socket.into(), buffer)?;
            count = Some(read);
            // This makes tokio wait for more, which spares the read that would find nothing.
            if is_emptied && read > 0 { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) }
        }))?;
        if let Some(count) = count {
            return Poll::Ready(Ok(count));
        }
    }
}

/// What the runtime has heard of a socket.
pub(super) fn known(socket: &TcpStream, interest: Interest) -> Ready {
    match pin!(socket.ready(interest)).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(Ok(ready)) => ready,
        _ => Ready::EMPTY,
    }
}

#[cfg(all(test, target_os = "linux", not(handclasp_portable)))]
mod tests {
    use std::future::poll_fn;
    use std::io::Write;

    use socket2::SockRef;
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_socket_stays_readable_past_an_urgent_byte_and_until_it_is_empty() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        sys::report_unread(SockRef::from(&listener)).unwrap();
        let mut client = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        client.set_nodelay(true).unwrap();
        client.write_all(b"before").unwrap();
        SockRef::from(&client).send_out_of_band(b"!").unwrap();
        client.write_all(b"after").unwrap();
        let (socket, _) = listener.accept().await.unwrap();
        while sys::delivery(SockRef::from(&client)).pending {
            tokio::task::yield_now().await;
        }
        for (expected, is_more) in [("before", true), ("after", false)] {
            let mut buffer = [0; 64];
            let count = poll_fn(|cx| read_socket(&socket, cx, &mut buffer)).await.unwrap();
            assert_eq!(&buffer[..count], expected.as_bytes());
            assert_eq!(known(&socket, Interest::READABLE).is_readable(), is_more);
        }
    }
}
