//! The shell of a server on tokio: flags, runtime, listener and backends.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context, Result};
use handclasp::Engine;
use handclasp::config::{CertificateConfig, ClientValidation, PortConfig};
use handclasp::tokio::{Accepted, TlsListener};
use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::Ticketer;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::runtime::{Builder, Runtime};

/// A server for `compare` to measure
#[derive(Debug, clap::Parser)]
pub struct Args {
    #[arg(long)]
    pub listen: SocketAddr,
    #[arg(long)]
    pub cert_file: PathBuf,
    #[arg(long)]
    pub key_file: PathBuf,
    /// Require a client certificate from this CA
    #[arg(long)]
    pub client_ca_file: Option<PathBuf>,
    /// Refuse the clients in this CRL (tokio-rustls only)
    #[arg(long)]
    pub crl_file: Option<PathBuf>,
    /// `builtin:ok`, `builtin:greet`, `builtin:echo` or IP:PORT
    #[arg(long)]
    pub backend: Backend,
    /// Use the runtime of `#[tokio::main]`, and not the current-thread one
    #[arg(long)]
    pub multi_thread: bool,
}

impl Args {
    /// The same port for Handclasp.
    pub fn port(&self) -> PortConfig {
        let port = PortConfig::new(self.listen)
            .certificate(CertificateConfig::pair(&self.cert_file, &self.key_file));
        self.client_ca_file
            .iter()
            .fold(port, |port, ca| port.client_validation(ClientValidation::require(ca)))
    }

    fn runtime(&self) -> io::Result<Runtime> {
        if self.multi_thread { Builder::new_multi_thread() } else { Builder::new_current_thread() }
            .enable_all()
            .build()
    }
}

/// Serves for ever, with the accept loop of the README's program.
pub fn serve_handclasp(args: &Args, engine: &Engine) -> Result<()> {
    args.runtime()?.block_on(async {
        let mut listener = TlsListener::new(engine, engine.ports()[0].name(), listen(args.listen)?)?;
        loop {
            let Accepted::Tls(mut stream) = listener.accept().await else { continue };
            let backend = args.backend;
            tokio::spawn(async move { backend.answer(&mut stream).await });
        }
    })
}

/// Serves for ever. `handshake` turns an accepted socket into a TLS stream.
pub fn serve<F, S, E>(args: &Args, handshake: impl Fn(TcpStream) -> F) -> Result<()>
where
    F: Future<Output = Result<S, E>> + Send + 'static,
    S: AsyncRead + AsyncWrite + Unpin + Send,
{
    args.runtime()?.block_on(async {
        let listener = listen(args.listen)?;
        loop {
            let (stream, _) = listener.accept().await?;
            stream.set_nodelay(true)?;
            // Boxed, so that an idle task does not keep the handshake's room.
            let (accepting, backend) = (Box::pin(handshake(stream)), args.backend);
            tokio::spawn(async move {
                let mut stream = accepting.await.ok()?;
                backend.answer(&mut stream).await.ok()
            });
        }
    })
}

/// A listener with the backlog that every server is given.
pub fn listen(address: SocketAddr) -> Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(address).with_context(|| format!("cannot bind {address}"))?;
    Ok(socket.listen(BACKLOG)?)
}

/// Serves with tokio-rustls, configured by [`rustls_config`] and then by `tune`.
pub fn serve_tokio_rustls(
    args: &Args,
    provider: CryptoProvider,
    tune: impl FnOnce(&mut ServerConfig),
) -> Result<()> {
    let (ca, crl) = (args.client_ca_file.as_deref(), args.crl_file.as_deref());
    let mut config = rustls_config(provider, &args.cert_file, &args.key_file, ca, crl)?;
    tune(&mut config);
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config));
    serve(args, |stream| acceptor.accept(stream))
}

/// rustls's defaults, with a ticketer.
pub fn rustls_config(
    provider: CryptoProvider,
    cert_file: &Path,
    key_file: &Path,
    client_ca_file: Option<&Path>,
    crl_file: Option<&Path>,
) -> Result<ServerConfig> {
    let read = |path: &Path| {
        CertificateDer::from_pem_file(path).with_context(|| format!("cannot read {}", path.display()))
    };
    let provider = Arc::new(provider);
    let verifier = match client_ca_file {
        Some(path) => {
            let mut roots = RootCertStore::empty();
            roots.add(read(path)?)?;
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
                .with_crls(crl_file.map(CertificateRevocationListDer::from_pem_file).transpose()?)
                .build()?
        }
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let key = PrivateKeyDer::from_pem_file(key_file)
        .with_context(|| format!("cannot read {}", key_file.display()))?;
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_single_cert(vec![read(cert_file)?], key)?;
    config.ticketer = Ticketer::new()?;
    Ok(config)
}

/// What a server does with a connection, named as `handclasp serve` names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Ok,
    /// What the README's program does, but for finding the client's name, which rustls has no call for.
    Greet,
    Echo,
    Proxy(SocketAddr),
}

impl Backend {
    pub async fn answer(self, stream: &mut (impl AsyncRead + AsyncWrite + Unpin)) -> io::Result<()> {
        match self {
            Self::Ok => {
                let mut head = Vec::new();
                while !head.ends_with(b"\r\n\r\n") {
                    if stream.read_buf(&mut head).await? == 0 || head.len() > MAX_HEAD {
                        return stream.shutdown().await;
                    }
                }
                stream.write_all(OK.as_bytes()).await?;
            }
            Self::Greet => stream.write_all(b"hello, CN=client-0\n").await?,
            Self::Echo => {
                let mut buffer = vec![0; COPY_BUFFER];
                while let length @ 1.. = stream.read(&mut buffer).await? {
                    stream.write_all(&buffer[..length]).await?;
                    stream.flush().await?;
                }
            }
            Self::Proxy(address) => return Box::pin(proxy(stream, address)).await,
        }
        stream.shutdown().await
    }
}

impl FromStr for Backend {
    type Err = std::net::AddrParseError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "builtin:ok" => Ok(Self::Ok),
            "builtin:greet" => Ok(Self::Greet),
            "builtin:echo" => Ok(Self::Echo),
            address => address.parse().map(Self::Proxy),
        }
    }
}

impl std::fmt::Display for Backend {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Ok => f.write_str("builtin:ok"),
            Self::Greet => f.write_str("builtin:greet"),
            Self::Echo => f.write_str("builtin:echo"),
            Self::Proxy(address) => address.fmt(f),
        }
    }
}

async fn proxy(stream: &mut (impl AsyncRead + AsyncWrite + Unpin), address: SocketAddr) -> io::Result<()> {
    let mut backend = TcpStream::connect(address).await?;
    backend.set_nodelay(true)?;
    tokio::io::copy_bidirectional_with_sizes(stream, &mut backend, COPY_BUFFER, COPY_BUFFER).await.map(drop)
}

/// The listen backlog that every server is given.
pub const BACKLOG: u32 = 4096;
/// The buffer that every peer is given for bulk data.
pub const COPY_BUFFER: usize = 64 * 1024;
/// The name that a scenario's server echoes.
pub const ECHO_NAME: &str = "echo.test";
const MAX_HEAD: usize = 16 * 1024;
/// The answer of [`Backend::Ok`].
pub const OK: &str =
    "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 2\r\nConnection: close\r\n\r\nok";
