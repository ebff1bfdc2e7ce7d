//! The two servers, each on a thread of its own. They answer one request on each connection, and wait for its close.

use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use handclasp::Engine;
use handclasp::config::{ClientValidation, Config, PortConfig};
use handclasp::testing::{Issued, Pki};
use handclasp_bench::peer::rustls_config;
use handclasp_bench::usage::cpu_of_thread;
use handclasp_quinn::QuicListener;
use quinn::crypto::rustls::QuicServerConfig;
use quinn::{Connection, Endpoint, ServerConfig, TokioRuntime};
use rustls::crypto::aws_lc_rs;
use rustls::server::ProducesTickets;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

pub(crate) const ALPN: &[u8] = b"bench";

pub(crate) enum Kind {
    Stock,
    Handclasp,
}

pub(crate) struct Server {
    pub(crate) address: SocketAddr,
    runtime: Handle,
    resumed: Arc<AtomicUsize>,
    _running: oneshot::Sender<()>,
}

pub(crate) struct Usage {
    pub(crate) cpu: Duration,
    pub(crate) resumed: usize,
}

impl Server {
    /// It wants a certificate of the `clients`' CA, if there is one.
    pub(crate) fn start(kind: Kind, own: &Issued, clients: Option<&Pki>) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (socket, resumed) = (UdpSocket::bind("127.0.0.1:0")?, Arc::default());
        let (address, handle, (_running, stopped)) =
            (socket.local_addr()?, runtime.handle().clone(), oneshot::channel());
        let entered = handle.enter();
        match kind {
            Kind::Stock => stock(socket, own, clients, Arc::clone(&resumed))?,
            Kind::Handclasp => handclasp(socket, own, clients, Arc::clone(&resumed))?,
        }
        drop(entered);
        thread::spawn(move || runtime.block_on(stopped));
        Ok(Self { address, runtime: handle, resumed, _running })
    }

    pub(crate) async fn usage(&self) -> Result<Usage> {
        let cpu = self.runtime.spawn(async { cpu_of_thread() }).await?;
        Ok(Usage { cpu, resumed: self.resumed.load(Relaxed) })
    }
}

fn handclasp(
    socket: UdpSocket,
    own: &Issued,
    clients: Option<&Pki>,
    resumed: Arc<AtomicUsize>,
) -> Result<()> {
    let validation = clients.map(|pki| ClientValidation::require(pki.ca())).unwrap_or_default();
    let port = PortConfig::named("quic").certificate(own.certificate()).client_validation(validation);
    let engine = Engine::new(Config::builder().port(port).build()?)?;
    let mut listener = QuicListener::builder(&engine, "quic", [ALPN])?.listen(socket)?;
    tokio::spawn(async move {
        let _engine = engine;
        while let Some(connection) = listener.next().await {
            resumed.fetch_add(usize::from(connection.session().resumed()), Relaxed);
            tokio::spawn(async move { answer(&connection).await });
        }
    });
    Ok(())
}

fn stock(socket: UdpSocket, own: &Issued, clients: Option<&Pki>, resumed: Arc<AtomicUsize>) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let write =
        |name, text| std::fs::write(folder.path().join(name), text).map(|()| folder.path().join(name));
    let (chain, key) = (write("chain", own.cert_pem())?, write("key", own.key_pem())?);
    let ca = clients.map(|pki| write("ca", pki.ca_pem())).transpose()?;
    let mut tls = rustls_config(aws_lc_rs::default_provider(), &chain, &key, ca.as_deref(), None)?;
    tls.alpn_protocols = vec![ALPN.into()];
    tls.ticketer = Arc::new(Counting(tls.ticketer.clone(), resumed));
    let config = ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(tls)?));
    let endpoint = Endpoint::new(Default::default(), Some(config), socket, Arc::new(TokioRuntime))?;
    tokio::spawn(async move {
        while let Some(incoming) = endpoint.accept().await {
            tokio::spawn(async move { answer(&incoming.await?).await });
        }
    });
    Ok(())
}

async fn answer(connection: &Connection) -> Result<()> {
    let (mut answer, mut request) = connection.accept_bi().await?;
    request.read_to_end(4).await?;
    answer.write_all(b"ok").await?;
    answer.finish()?;
    connection.closed().await;
    Ok(())
}

/// quinn does not say whether a handshake was resumed, so this counts the tickets that open.
#[derive(Debug)]
struct Counting(Arc<dyn ProducesTickets>, Arc<AtomicUsize>);

impl ProducesTickets for Counting {
    fn enabled(&self) -> bool {
        self.0.enabled()
    }

    fn lifetime(&self) -> u32 {
        self.0.lifetime()
    }

    fn encrypt(&self, state: &[u8]) -> Option<Vec<u8>> {
        self.0.encrypt(state)
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        self.0.decrypt(ticket).inspect(|_| _ = self.1.fetch_add(1, Relaxed))
    }
}
