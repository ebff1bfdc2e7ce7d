//! What the tests of the HTTP companions share.

use std::net::SocketAddr;
use std::time::Duration;

use handclasp::Engine;
use handclasp::config::{Config, Limits, ListenerConfig, PortConfig};

use crate::client::Client;
use crate::pki::Ca;
use crate::wire::{self, Tls};

pub const IDLE: Duration = Duration::from_secs(1);

/// Its port `https` serves `a.test` and `b.test`, each by its own listener.
pub fn engine(max_connections: usize) -> Engine {
    let (ca, mut limits) = (Ca::new("ca"), Limits::default());
    (limits.max_connections, limits.idle_timeout) = (Some(max_connections), IDLE);
    let listener = |name: &str| {
        ListenerConfig::new().hostname(name.parse().unwrap()).certificate(ca.server(&[name]).certificate())
    };
    let port = PortConfig::named("https")
        .alpn(["h2", "http/1.1"])
        .listener(listener("a.test"))
        .listener(listener("b.test"));
    Engine::new(Config::builder().port(port).limits(limits).build().unwrap()).unwrap()
}

/// A connection for `a.test` that offers only `protocol`.
pub fn dial(address: SocketAddr, protocol: &str) -> Tls {
    let mut client = Client::default();
    client.config.alpn_protocols = vec![protocol.into()];
    wire::dial(address, &client, "a.test")
}
