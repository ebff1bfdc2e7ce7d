//! A PROXY header, read ahead of STARTTLS.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::task::Poll;
use std::time::SystemTime;

use tokio::io::{AsyncRead, AsyncWrite};

use super::TlsAcceptor;
use super::bridge::Bridge;
use super::timer::now;
use super::transport::AsyncTransport;
use super::wakers::Side;
use crate::admission::Service;
use crate::base::time::Moment;
use crate::connection::Preamble;
use crate::handshake::{Failure, Port, Remote};

impl TlsAcceptor {
    /// Reads the PROXY header that the port expects from `peer`, if any, and not a byte more. It is for protocols
    /// with STARTTLS, where the header comes long before the hello.
    ///
    /// The port's rules, `handshake_timeout` and the caps apply, and a failure is counted and observed as a handshake's is.
    ///
    /// ```no_run
    /// # use tokio::io::AsyncWriteExt;
    /// # async fn serve(acceptor: handclasp::tokio::TlsAcceptor, listener: tokio::net::TcpListener) -> std::io::Result<()> {
    /// let (mut socket, peer) = listener.accept().await?;
    /// let remote = acceptor.read_proxy_header(&mut socket, peer).await?;
    /// socket.write_all(b"220 go ahead\r\n").await?;
    /// let stream = acceptor.accept_tcp_from(socket, remote).await?;
    /// # Ok(()) }
    /// ```
    pub async fn read_proxy_header(
        &self,
        transport: &mut (impl AsyncRead + AsyncWrite + Unpin),
        peer: impl Into<Option<SocketAddr>>,
    ) -> Result<Remote, Failure> {
        read(&self.port, &self.service, transport, peer.into()).await
    }
}

/// [`TlsAcceptor::read_proxy_header`] with nothing but a port. Give the result to [`accept`](super::accept) as the peer.
pub async fn read_proxy_header(
    port: &Port,
    transport: &mut (impl AsyncRead + AsyncWrite + Unpin),
    peer: impl Into<Option<SocketAddr>>,
) -> Result<Remote, Failure> {
    read(port, port.service(), transport, peer.into()).await
}

async fn read(
    port: &Port,
    service: &Arc<Service>,
    transport: &mut (impl AsyncRead + AsyncWrite + Unpin),
    peer: Option<SocketAddr>,
) -> Result<Remote, Failure> {
    let (mut transport, now) = (AsyncTransport::new(transport), Moment::new(now(), SystemTime::now()));
    let mut waiting = match Preamble::start(port, service, peer, Some(transport.waker()), now)? {
        ControlFlow::Continue(preamble) => Some(preamble),
        ControlFlow::Break(remote) => return Ok(remote),
    };
    poll_fn(|cx| {
        transport.wakers.register(Side::Reader, cx.waker());
        let preamble = waiting.take().expect("it is put back until it is ready");
        match preamble.advance(&mut Bridge::new(&mut transport, cx.waker()))? {
            ControlFlow::Continue(preamble) => {
                transport.timer.wake_at(waiting.insert(preamble).deadline(), cx.waker());
                Poll::Pending
            }
            ControlFlow::Break(remote) => Poll::Ready(Ok(remote)),
        }
    })
    .await
}
