//! Clients that post a body, and check that it comes back.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use handclasp_cli::pki::Identity;
use http_body_util::{BodyExt, Full};
use hyper::Request;
use hyper::body::Bytes;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::{cipher_suite, default_provider, kx_group};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio_rustls::TlsConnector;

use crate::servers::PATH;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Work {
    Connection,
    Request,
    Megabyte,
}

impl Work {
    pub(crate) const ALL: [Self; 3] = [Self::Connection, Self::Request, Self::Megabyte];

    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::Connection => "a connection with one request, 32 at once",
            Self::Request => "a request of 100 bytes, on 8 open connections",
            Self::Megabyte => "a megabyte each way, on 2 open connections",
        }
    }

    fn clients_and_bytes(self) -> (usize, usize) {
        match self {
            Self::Connection => (32, 100),
            Self::Request => (8, 100),
            Self::Megabyte => (2, 1_000_000),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Client {
    address: SocketAddr,
    tls: TlsConnector,
    is_grpc: bool,
}

enum Sender {
    Http1(http1::SendRequest<Full<Bytes>>),
    Http2(http2::SendRequest<Full<Bytes>>),
}

impl Client {
    /// One group and one suite, and no resumption, so that both servers do the same work.
    pub(crate) fn new(address: SocketAddr, ca: &Identity, is_grpc: bool) -> Result<Self> {
        let (kx_groups, cipher_suites) =
            (vec![kx_group::X25519MLKEM768], vec![cipher_suite::TLS13_AES_128_GCM_SHA256]);
        let mut roots = RootCertStore::empty();
        roots.add(ca.cert.clone())?;
        let provider = CryptoProvider { kx_groups, cipher_suites, ..default_provider() };
        let mut config = ClientConfig::builder_with_provider(provider.into())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_root_certificates(roots)
            .with_no_client_auth();
        config.resumption = Resumption::disabled();
        config.alpn_protocols = vec![if is_grpc { "h2" } else { "http/1.1" }.into()];
        Ok(Self { address, tls: Arc::new(config).into(), is_grpc })
    }

    /// Gives how many requests were answered in that `time`.
    pub(crate) fn run(&self, work: Work, time: Duration) -> Result<u64> {
        let ((clients, bytes), end) = (work.clients_and_bytes(), Instant::now() + time);
        let body = Bytes::from(vec![b'x'; bytes]);
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let all = JoinSet::from_iter((0..clients).map(|_| self.clone().repeat(work, body.clone(), end)));
            tokio::time::timeout(time + Duration::from_secs(30), all.join_all()).await?.into_iter().sum()
        })
    }

    async fn repeat(self, work: Work, body: Bytes, end: Instant) -> Result<u64> {
        let (mut sender, mut count) = (self.connect().await?, 0);
        loop {
            let request = match self.is_grpc {
                true => Request::post(format!("https://localhost{PATH}"))
                    .header("content-type", "application/grpc"),
                false => Request::post(PATH).header("host", "localhost"),
            };
            let request = request.body(Full::new(body.clone()))?;
            let response = match &mut sender {
                Sender::Http1(sender) => {
                    sender.ready().await?;
                    sender.send_request(request).await?
                }
                Sender::Http2(sender) => sender.send_request(request).await?,
            };
            ensure!(response.status().is_success(), "the server answered {}", response.status());
            ensure!(
                response.into_body().collect().await?.to_bytes() == body,
                "the echo differs from the request"
            );
            count += 1;
            if Instant::now() >= end {
                return Ok(count);
            } else if work == Work::Connection {
                drop(sender);
                sender = self.connect().await?;
            }
        }
    }

    async fn connect(&self) -> Result<Sender> {
        let socket = TcpStream::connect(self.address).await?;
        socket.set_nodelay(true)?;
        let stream = TokioIo::new(self.tls.connect("localhost".try_into()?, socket).await?);
        Ok(if self.is_grpc {
            let (sender, connection) = http2::handshake(TokioExecutor::new(), stream).await?;
            tokio::spawn(connection);
            Sender::Http2(sender)
        } else {
            let (sender, connection) = http1::handshake(stream).await?;
            tokio::spawn(connection);
            Sender::Http1(sender)
        })
    }
}
