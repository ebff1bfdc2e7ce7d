//! Floods, forgeries and the caps.

use std::net::{SocketAddr, UdpSocket};
use std::task::Waker;
use std::time::{Duration, Instant};

use handclasp::quic::{Acceptor, Answer, Newcomer};
use handclasp::{Engine, FailureKind, Moment};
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

#[tokio::test]
async fn a_reload_sheds_under_its_own_limits_and_keeps_the_established() {
    let (mutual, socket) = (Mutual::new(), UdpSocket::bind(loopback()).unwrap());
    let config = |most| {
        mutual.config(|limits| {
            (limits.max_pending_handshakes, limits.handshake_timeout) = (most, Duration::from_secs(600))
        })
    };
    let mut rig = Rig::new(config(64));
    let pair = rig.pair(&mutual.client(), NAME).await;
    for _ in 0..3 {
        rig.forge(&socket, &first_flight(rig.address())[..1]).await;
    }
    assert!(!rig.engine.reload(config(1)).has_errors());
    assert_eq!([rig.outcome().await, rig.outcome().await], ["refused too_many_handshakes"; 2]);
    pair.ping().await;
}

#[test]
fn a_source_whose_shed_connections_have_yet_to_close_keeps_out_only_itself() {
    let engine = Engine::new(Mutual::new().config(|limits| limits.max_pending_handshakes = 4)).unwrap();
    let acceptor = Acceptor::new(&engine.ports()[0], ["h3"]).unwrap();
    let mut held = Vec::new();
    let mut admits = |host: u8| {
        let mut newcomer = Newcomer::new(([192, 0, 2, host], 1).into());
        newcomer.is_proven = true;
        let Answer::Accept(connection) = acceptor.answer(newcomer, Moment::now()) else { return false };
        held.push(connection);
        held.iter_mut().for_each(|each| drop(each.review(Waker::noop(), 0, Moment::now())));
        true
    };
    assert_eq!((0..100).filter(|_| admits(1)).count(), 8);
    // Memory is bounded all the same.
    assert_eq!((2..100).filter(|host| admits(*host)).count(), 4);
}
