//! A listener for an HTTP library.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::task::{Context, Poll, ready};

use tokio::sync::watch;

use super::http_stream::wind_down;
use super::{Accepted, HttpStream, TlsAcceptor, TlsListener};

/// A [`TlsListener`] that yields [`HttpStream`]s, and closes passthrough connections. The companion crates are built on it.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let engine = handclasp_tests::engine();
/// use handclasp::tokio::{HttpListener, TlsListener};
/// use tokio::io::AsyncWriteExt;
///
/// let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
/// # let tls = handclasp_tests::wire::dial(socket.local_addr()?, &Default::default(), "localhost");
/// # let client = std::thread::spawn(|| std::io::read_to_string(tls).unwrap());
/// let mut listener = HttpListener::new(TlsListener::new(&engine, "https", socket)?);
/// # engine.shutdown();
/// while let Some(mut stream) = listener.next().await {
///     tokio::spawn(async move {
///         stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await?;
///         stream.shutdown().await
///     });
/// }
/// listener.acceptor().drained().await;
/// # assert!(client.join().unwrap().starts_with("HTTP/1.1 204"));
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct HttpListener {
    listener: TlsListener,
    expects_http: bool,
    /// Closed once the last handshake has ended, and each stream has been written to or dropped.
    newcomers: watch::Sender<()>,
    /// None once the last handshake has ended.
    to_come: Option<watch::Receiver<()>>,
}

impl HttpListener {
    /// Its streams speak HTTP, unless ALPN chose something else.
    pub fn new(listener: TlsListener) -> Self {
        let (newcomers, to_come) = watch::channel(());
        Self { listener, expects_http: true, newcomers, to_come: Some(to_come) }
    }

    /// For a framework whose application may speak anything. Heads then have no deadline but HTTP/2's first.
    pub fn for_any_protocol(listener: TlsListener) -> Self {
        Self { expects_http: false, ..Self::new(listener) }
    }

    /// See [`TlsListener::next`].
    pub async fn next(&mut self) -> Option<HttpStream> {
        poll_fn(|cx| self.poll_next(cx)).await
    }

    /// See [`TlsListener::poll_next`].
    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<HttpStream>> {
        while let Some(accepted) = ready!(self.listener.poll_next(cx)) {
            if let Accepted::Tls(stream) = accepted {
                return Poll::Ready(Some(HttpStream::new(stream, self.expects_http, self.to_come.clone())));
            }
        }
        self.to_come = None;
        Poll::Ready(None)
    }

    /// Resolves when it is time to tell every client to go, for a library that has one signal for all of them.
    ///
    /// That is once a shutdown has closed the socket, and the clients who had only just come have had their first
    /// answer, or three seconds for it. An HTTP library that is told sooner closes their connections unread.
    pub fn winding_down(&self) -> impl Future<Output = ()> + Send + Sync + use<> {
        wind_down(self.acceptor().clone(), self.newcomers.clone())
    }

    /// See [`TlsListener::acceptor`].
    pub fn acceptor(&self) -> &TlsAcceptor {
        self.listener.acceptor()
    }

    /// The address of its socket.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}
