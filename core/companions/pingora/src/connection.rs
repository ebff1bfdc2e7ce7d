//! Our stream as Pingora's.

use std::io::{self, IoSlice};
use std::os::fd::AsRawFd;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use async_trait::async_trait;
use handclasp::tokio::HttpStream;
use handclasp::{Session, Version};
use pingora_core::protocols::raw_connect::ProxyDigest;
use pingora_core::protocols::tls::{CustomALPN, SslDigest};
use pingora_core::protocols::{
    ALPN, GetProxyDigest, GetSocketDigest, GetTimingDigest, Peek, Shutdown, SocketDigest, Ssl, TimingDigest,
    UniqueID, UniqueIDType,
};
use pingora_http::ResponseHeader;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufWriter, ReadBuf};

/// Pingora asks for the digests again at every HTTP/1.1 request, so they are made once.
#[derive(Debug)]
pub(crate) struct Connection {
    stream: BufWriter<HttpStream>,
    ssl: Arc<SslDigest>,
    proxy: Arc<ProxyDigest>,
    socket: Arc<SocketDigest>,
    timing: TimingDigest,
}

impl Connection {
    /// Writes wait for a flush while they fit in `write_buffer` bytes.
    pub(crate) fn new(stream: HttpStream, write_buffer: usize) -> Self {
        let (session, tcp) = (stream.session(), stream.get_ref());
        let version = if session.version() == Version::Tls12 { "TLSv1.2" } else { "TLSv1.3" };
        let client = session.client().verified();
        let serial = client.map(|client| client.serial().to_owned());
        let fingerprint = client.map(|client| client.fingerprint().as_bytes().to_vec()).unwrap_or_default();
        let ssl = SslDigest::new(session.cipher().name(), version, None, serial, fingerprint);
        // The one place in a digest that an outside crate can fill: `SslDigest::extension` has no public setter.
        let response = ResponseHeader::build_no_case(200, Some(0)).expect("200 is a status");
        let proxy = ProxyDigest::new(Box::new(response), Some(Box::new(session.clone())));
        // The peer may be from a PROXY header. Both are set now, since a digest can outlive its descriptor.
        let socket = SocketDigest::from_raw_fd(tcp.as_raw_fd());
        _ = socket.peer_addr.set(session.peer().map(Into::into));
        _ = socket.local_addr.set(tcp.local_addr().ok().map(Into::into));
        let timing = TimingDigest {
            established_ts: std::time::SystemTime::now(),
            establishment_duration: Some(session.handshake_time()),
            ..TimingDigest::default()
        };
        let stream = BufWriter::with_capacity(write_buffer, stream);
        Self { stream, ssl: ssl.into(), proxy: proxy.into(), socket: socket.into(), timing }
    }
}

/// As Pingora's own stream does, so that the start of a reply that was given up still arrives.
impl Drop for Connection {
    fn drop(&mut self) {
        if !self.stream.buffer().is_empty() {
            _ = Pin::new(&mut self.stream).poll_flush(&mut Context::from_waker(Waker::noop()));
        }
    }
}

impl Ssl for Connection {
    fn get_ssl_digest(&self) -> Option<Arc<SslDigest>> {
        Some(self.ssl.clone())
    }

    fn selected_alpn_proto(&self) -> Option<ALPN> {
        alpn(self.stream.get_ref().session())
    }
}

pub(crate) fn alpn(session: &Session) -> Option<ALPN> {
    Some(match session.alpn()? {
        b"h2" => ALPN::H2,
        b"http/1.1" | b"http/1.0" => ALPN::H1,
        // It takes 1 to 255 bytes, as ALPN itself does.
        other => ALPN::Custom(CustomALPN::new(other.to_vec())),
    })
}

impl GetProxyDigest for Connection {
    fn get_proxy_digest(&self) -> Option<Arc<ProxyDigest>> {
        Some(self.proxy.clone())
    }
}

impl GetSocketDigest for Connection {
    fn get_socket_digest(&self) -> Option<Arc<SocketDigest>> {
        Some(self.socket.clone())
    }
}

impl GetTimingDigest for Connection {
    fn get_timing_digest(&self) -> Vec<Option<TimingDigest>> {
        // One for each layer, and we have none for TCP.
        vec![None, Some(self.timing.clone())]
    }
}

impl UniqueID for Connection {
    fn id(&self) -> UniqueIDType {
        self.stream.get_ref().get_ref().as_raw_fd()
    }
}

impl Peek for Connection {}

#[async_trait]
impl Shutdown for Connection {
    async fn shutdown(&mut self) {
        _ = AsyncWriteExt::shutdown(&mut self.stream).await;
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buf)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
