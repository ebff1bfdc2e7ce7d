//! QUIC by quinn on loopback, held to what the drivers do on TCP.

mod admission;
mod caps;
mod endings;
mod example;
mod http3;
mod loading;
mod messages;

use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use handclasp::config::{ClientValidation, Config, Limits, PortConfig};
use handclasp::{Engine, Event};
use handclasp_quinn::{Builder, Connection, QuicListener};
use handclasp_tests::client::{Client, Offer};
use handclasp_tests::mtls::{NAME, describe, port_config};
use handclasp_tests::pki::{Ca, Leaf};
use handclasp_tests::serve::PATIENCE;
use handclasp_tests::wire::loopback;
use quinn::crypto::rustls::QuicClientConfig;
use quinn::{ClientConfig, ConnectionError, Endpoint};
use tokio::sync::mpsc;

const PORT: &str = "quic";

/// A listener, and the outcome of each handshake in a few words.
struct Rig {
    engine: Engine,
    listener: QuicListener,
    outcomes: mpsc::UnboundedReceiver<String>,
    clients: Endpoint,
}

/// Both ends of a connection.
struct Pair {
    client: quinn::Connection,
    server: Connection,
}

impl Rig {
    fn new(config: Config) -> Self {
        Self::with(config, |builder| builder)
    }

    fn with(config: Config, adjust: impl FnOnce(Builder) -> Builder) -> Self {
        let (engine, (tell, outcomes)) = (Engine::new(config).unwrap(), mpsc::unbounded_channel());
        engine.set_observer(move |event| match event {
            Event::Established(session) => _ = tell.send(describe(Ok(session))),
            Event::Failed(failure) => _ = tell.send(describe(Err(failure))),
            _ => {}
        });
        let builder = adjust(QuicListener::builder(&engine, PORT, ["h3", "other"]).unwrap());
        let listener = builder.listen(UdpSocket::bind(loopback()).unwrap()).unwrap();
        Self { engine, listener, outcomes, clients: Endpoint::client(loopback()).unwrap() }
    }

    fn address(&self) -> SocketAddr {
        self.listener.local_addr()
    }

    fn dial(&self, client: &Client, name: &str) -> quinn::Connecting {
        self.clients.connect_with(quic_config(client), self.address(), name).unwrap()
    }

    async fn outcome(&mut self) -> String {
        soon(self.outcomes.recv()).await.unwrap()
    }

    /// The outcome for `client`, which has its ticket by then if it is admitted.
    async fn says(&mut self, client: &Client, name: &str) -> String {
        let (outcome, connecting) = self.meet(client, name).await;
        if let Ok(pair) = connecting {
            pair.ping().await;
        }
        outcome
    }

    async fn pair(&mut self, client: &Client, name: &str) -> Pair {
        let pair = self.meet(client, name).await.1.unwrap();
        pair.ping().await;
        pair
    }

    /// Or else what the client was told.
    async fn meet(&mut self, client: &Client, name: &str) -> (String, Result<Pair, ConnectionError>) {
        let (connected, outcome) = (soon(self.dial(client, name)).await, self.outcome().await);
        let pair = match connected {
            Ok(client) if outcome.starts_with("refused") => Err(soon(client.closed()).await),
            Ok(client) => Ok(Pair { client, server: soon(self.listener.next()).await.unwrap() }),
            Err(error) => Err(error),
        };
        (outcome, pair)
    }
}

impl Pair {
    async fn ping(&self) {
        for (from, to) in [(&self.client, &*self.server), (&*self.server, &self.client)] {
            from.open_uni().await.unwrap().write_all(b"ping").await.unwrap();
            assert_eq!(soon(to.accept_uni()).await.unwrap().read_to_end(4).await.unwrap(), b"ping");
        }
    }
}

/// A port that wants a certificate of `ca`, and a client that has one.
struct Mutual {
    ca: Ca,
    server: Leaf,
    member: Leaf,
}

impl Mutual {
    fn new() -> Self {
        let ca = Ca::new("ca");
        Self { server: ca.server(&[NAME]), member: ca.client("member"), ca }
    }

    fn port(&self, revoked: &[&Leaf]) -> PortConfig {
        let crl = handclasp_tests::mtls::crl(&self.ca, revoked);
        port_config(PORT, &self.server, ClientValidation::require(self.ca.source()).crl(crl))
    }

    fn config(&self, change: impl FnOnce(&mut Limits)) -> Config {
        let mut limits = Limits::default();
        change(&mut limits);
        Config::builder().limits(limits).port(self.port(&[])).build().unwrap()
    }

    fn rig(&self) -> Rig {
        Rig::new(self.config(|_| {}))
    }

    fn client(&self) -> Client {
        stranger().presenting(&self.member)
    }
}

fn offer() -> Offer {
    Offer { alpn: vec!["h3"], ..Offer::default() }
}

fn stranger() -> Client {
    offer().client()
}

fn quic_config(client: &Client) -> ClientConfig {
    ClientConfig::new(Arc::new(QuicClientConfig::try_from(client.config.clone()).unwrap()))
}

/// The TLS alert that a client was closed with.
fn alert(error: &ConnectionError) -> Option<u64> {
    let ConnectionError::ConnectionClosed(close) = error else { return None };
    u64::from(close.error_code).checked_sub(0x100)
}

async fn soon<T>(future: impl IntoFuture<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("it took too long")
}

async fn until(mut condition: impl FnMut() -> bool) {
    let mut looks = tokio::time::interval(Duration::from_millis(5));
    soon(async {
        while !condition() {
            looks.tick().await;
        }
    })
    .await;
}
