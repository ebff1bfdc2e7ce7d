//! Floods, forgeries and the caps.

use std::net::{SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use handclasp::FailureKind;
use handclasp_tests::mtls::NAME;
use handclasp_tests::pair::connect;
use handclasp_tests::wire::loopback;

use super::{Mutual, Rig, quic_config, soon, stranger, until};

/// The datagrams of a first flight, from a client that will read no answer.
fn first_flight(to: SocketAddr) -> Vec<Vec<u8>> {
    let mut endpoint = quinn_proto::Endpoint::new(Default::default(), None, false, None);
    let (_, mut connection) = endpoint.connect(Instant::now(), quic_config(&stranger()), to, NAME).unwrap();
    let next = || {
        let mut datagram = Vec::new();
        connection.poll_transmit(Instant::now(), 1, &mut datagram).map(|_| datagram)
    };
    std::iter::from_fn(next).collect()
}

impl Rig {
    /// Sends them, and waits until the server has made something of them.
    async fn forge(&self, socket: &UdpSocket, datagrams: &[Vec<u8>]) {
        let seen = || Some(self.engine.stats()).map(|stats| stats.address_retries + stats.accepted[0]);
        let before = seen();
        datagrams.iter().for_each(|datagram| _ = socket.send_to(datagram, self.address()).unwrap());
        until(|| seen() > before).await;
    }
}

#[tokio::test]
async fn a_flood_gets_a_few_handshakes_and_then_retries_while_real_clients_get_in() {
    let (mutual, socket) = (Mutual::new(), UdpSocket::bind(loopback()).unwrap());
    let mut rig = Rig::new(mutual.config(|limits| {
        (limits.max_pending_handshakes, limits.handshake_timeout) = (16, Duration::from_secs(600));
        limits.max_connections_per_source = Some(1);
    }));
    for _ in 0..50 {
        rig.forge(&socket, &first_flight(rig.address())).await;
    }
    let stats = rig.engine.stats();
    assert!(stats.connections == 4 && stats.accepted[0] == 4 && stats.address_retries >= 46, "{stats:?}");
    // From the address that the flood has named, which has room for one.
    let _pair = rig.pair(&mutual.client(), NAME).await;
    assert!(rig.engine.stats().address_retries > stats.address_retries);
    assert_eq!(rig.says(&mutual.client(), NAME).await, "refused too_many_from_source");
}

#[tokio::test]
async fn garbled_packets_are_counted_and_keep_their_turn() {
    let (mutual, socket) = (Mutual::new(), UdpSocket::bind(loopback()).unwrap());
    let rig = Rig::new(mutual.config(|limits| {
        (limits.max_pending_handshakes, limits.handshake_timeout) = (16, Duration::from_secs(600));
    }));
    for _ in 0..10 {
        let mut datagram = first_flight(rig.address()).remove(0);
        datagram[600] ^= 1;
        rig.forge(&socket, &[datagram]).await;
    }
    let (stats, port) = (rig.engine.stats(), rig.engine.ports()[0].stats());
    assert_eq!((port.failed(FailureKind::Transport), stats.address_retries, stats.connections), (4, 6, 0));
}

#[tokio::test]
async fn honest_clients_give_their_turns_back() {
    let mutual = Mutual::new();
    let mut rig = Rig::new(mutual.config(|limits| limits.max_pending_handshakes = 8));
    for _ in 0..6 {
        rig.pair(&mutual.client(), NAME).await;
    }
    assert_eq!(rig.engine.stats().address_retries, 0);
}

#[tokio::test]
async fn a_source_is_counted_once_it_is_proved_and_on_both_transports_a_cap_is_one() {
    let mutual = Mutual::new();
    let mut rig = Rig::new(mutual.config(|limits| limits.max_connections_per_source = Some(1)));
    let pair = rig.pair(&mutual.client(), NAME).await;
    assert_eq!(rig.says(&mutual.client(), NAME).await, "refused too_many_from_source");

    let (socket, acceptor) =
        (tokio::io::duplex(1).0, handclasp::tokio::TlsAcceptor::new(&rig.engine, super::PORT).unwrap());
    let refusal = soon(acceptor.accept(socket, pair.server.session().peer())).await.unwrap_err();
    assert_eq!(refusal.failure().kind(), FailureKind::TooManyFromSource);
    assert_eq!(rig.engine.stats().address_retries, 0);
}

#[tokio::test]
async fn a_source_at_its_cap_soon_gets_no_more_key_work() {
    let mutual = Mutual::new();
    let mut rig = Rig::new(mutual.config(|limits| {
        (limits.max_pending_handshakes, limits.handshake_timeout) = (8, Duration::from_secs(600));
        limits.max_connections_per_source = Some(1);
    }));
    let _pair = rig.pair(&mutual.client(), NAME).await;
    for _ in 0..3 {
        assert_eq!(rig.says(&mutual.client(), NAME).await, "refused too_many_from_source");
    }
    assert!(rig.engine.stats().address_retries > 0);
}

#[tokio::test]
async fn half_a_hello_ends_at_the_deadline_and_so_does_an_unanswered_flight() {
    let (mutual, socket) = (Mutual::new(), UdpSocket::bind(loopback()).unwrap());
    let mut rig = Rig::new(mutual.config(|limits| limits.handshake_timeout = Duration::from_millis(200)));
    for count in [1, 2] {
        rig.forge(&socket, &first_flight(rig.address())[..count]).await;
        assert_eq!(rig.outcome().await, "refused timeout");
    }
    until(|| rig.engine.stats().connections == 0).await;
    assert!(connect(&rig.engine.ports()[0], &mutual.client(), NAME).is_ok());
}

#[tokio::test]
async fn at_the_cap_a_newcomer_is_refused_until_a_silent_connection_makes_way() {
    let mutual = Mutual::new();
    let config = |idle| {
        mutual.config(|limits| {
            (limits.max_connections, limits.idle_timeout) = (Some(1), Duration::from_secs(idle))
        })
    };
    let mut rig = Rig::new(config(600));
    let silent = rig.pair(&mutual.client(), NAME).await;
    assert_eq!(rig.says(&mutual.client(), NAME).await, "refused too_many_connections");
    assert!(!rig.engine.reload(config(1)).has_errors());
    let mut tries = tokio::time::interval(Duration::from_millis(100));
    soon(async {
        while rig.dial(&mutual.client(), NAME).await.is_err() {
            tries.tick().await;
        }
    })
    .await;
    soon(silent.client.closed()).await;
    assert_eq!(rig.engine.stats().closed_idle, 1);
}
