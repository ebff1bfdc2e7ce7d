//! Who counts as idle: silent clients lose their slots, and those who wait for an answer keep them.

use std::io::ErrorKind::TimedOut;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use handclasp::Engine;
use handclasp::config::Config;
use handclasp::tokio::{TlsAcceptor, TlsStream};
use handclasp_tests::client::Client;
use handclasp_tests::h2::{self, DATA, END_STREAM, HEADERS, RST_STREAM};
use handclasp_tests::wire::{loopback, wait_until};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex, split};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsConnector;

use super::{Driver, limits, port};

on_drivers!(
    [event_loop: EventLoop, tokio_accept: TokioAccept, tokio_acceptor: TokioAcceptor, tokio_listener: TokioListener]
    clients_that_fall_silent_lock_no_one_out,
);

fn clients_that_fall_silent_lock_no_one_out(driver: Driver) {
    let rig = driver
        .limited(|limits| (limits.max_connections, limits.idle_timeout) = (Some(4), Duration::from_secs(1)));
    let _silent = [(); 4].map(|()| rig.client().unwrap());
    wait_until("another gets in", || rig.client().is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_client_that_spoke_last_is_kept_until_its_slot_is_needed() {
    let acceptor = acceptor();
    let mut pair = Pair::new(&acceptor, "http/1.1").await.unwrap();
    pair.send(b"GET /").await;
    assert!(pair.survives(IDLE * 3).await);
    // It is safe again as soon as anything passes.
    pair.send(b" HTTP/1.1").await;
    assert!(Pair::new(&acceptor, "http/1.1").await.is_none());

    assert!(pair.survives(IDLE * 3).await);
    let _newcomer = Pair::new(&acceptor, "http/1.1").await.unwrap();
    assert!(!pair.survives(IDLE).await);
    drop(pair);
    assert_eq!((acceptor.stats().closed_idle, acceptor.stats().connections), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_late_answer_from_the_other_half_starts_idling_again() {
    let mut pair = Pair::new(&acceptor(), "http/1.1").await.unwrap();
    pair.send(b"GET /").await;
    let (mut reader, mut writer) = split(pair.server);
    let reading = tokio::spawn(async move { reader.read_u8().await });
    sleep(IDLE * 5 / 2).await;
    writer.write_all(b"at last").await.unwrap();
    let answered = Instant::now();
    assert_eq!(timeout(IDLE * 2, reading).await.unwrap().unwrap().unwrap_err().kind(), TimedOut);
    assert_eq!(answered.elapsed().as_secs(), IDLE.as_secs());
}

#[tokio::test(start_paused = true)]
async fn http_2_has_half_a_minute_for_its_first_request() {
    for greeting in [Vec::new(), h2::preface()[..10].to_vec(), h2::preface()] {
        let (mut pair, began) = (Pair::new(&acceptor(), "h2").await.unwrap(), Instant::now());
        pair.send(&greeting).await;
        assert!(!pair.survives(IDLE).await);
        assert_eq!(began.elapsed().as_secs(), 30);
    }
}

#[tokio::test(start_paused = true)]
async fn http_2_idles_by_its_requests_and_not_by_its_pings() {
    for acceptor in [acceptor().close_idle(true), acceptor()] {
        let mut pair = Pair::new(&acceptor, "h2").await.unwrap();
        // Cut at every byte, as a peer may.
        for byte in [h2::preface(), h2::get(1, "a.test"), h2::get(3, "a.test")].concat() {
            pair.send(&[byte]).await;
        }
        pair.send(&h2::frame(RST_STREAM, 0, 3, &[0; 4])).await;
        assert!(pair.survives(IDLE * 3).await);
        assert!(Pair::new(&acceptor, "h2").await.is_none(), "a slow handler's client keeps its slot");

        pair.answer(&h2::frame(HEADERS, 0, 1, &[0x88])).await;
        assert!(pair.survives(IDLE * 3).await, "a reply may pause");
        pair.answer(&h2::frame(DATA, END_STREAM, 1, b"done")).await;
        let began = Instant::now();
        while pair.survives(IDLE / 7).await {
            assert!(began.elapsed() < IDLE * 2, "its pings keep it open");
            pair.send(&h2::ping()).await;
            pair.answer(&h2::ping()).await;
        }
        assert_eq!(began.elapsed().as_secs(), IDLE.as_secs());
    }
}

#[tokio::test(start_paused = true)]
async fn an_http_2_request_that_is_never_finished_makes_way() {
    let acceptor = acceptor();
    let mut pair = Pair::new(&acceptor, "h2").await.unwrap();
    pair.send(&[h2::preface(), h2::frame(HEADERS, 0, 1, &[0x83])].concat()).await;
    assert!(pair.survives(IDLE * 3).await);
    let _newcomer = Pair::new(&acceptor, "h2").await.unwrap();
    assert!(!pair.survives(IDLE).await);
}

#[tokio::test]
async fn bytes_that_came_while_the_runtime_stood_still_are_read_before_idling_is_judged() {
    let listener = TcpListener::bind(loopback()).await.unwrap();
    let far = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    let (acceptor, (near, peer)) = (acceptor(), listener.accept().await.unwrap());
    let connecting =
        TlsConnector::from(Arc::new(Client::default().config)).connect("a.test".try_into().unwrap(), far);
    let (server, client) = tokio::join!(acceptor.accept(near, peer), connecting);
    let (mut server, mut client, cx) =
        (server.unwrap(), client.unwrap(), &mut Context::from_waker(Waker::noop()));
    let mut reading = pin!(server.read_u8());
    assert!(reading.as_mut().poll(cx).is_pending());

    // Nothing here yields, so the runtime hears of the time before it hears of the byte.
    assert!(pin!(client.write_all(b"!")).poll(cx).is_ready());
    tokio::time::pause();
    let _ = pin!(tokio::time::advance(IDLE * 2)).poll(cx);
    tokio::time::resume();
    assert!(reading.as_mut().poll(cx).is_pending());
    assert_eq!(reading.await.unwrap(), b'!');
}

/// With room for one connection.
fn acceptor() -> TlsAcceptor {
    let limits = limits(|limits| (limits.max_connections, limits.idle_timeout) = (Some(1), IDLE));
    let config = Config::builder().port(port().alpn(["h2", "http/1.1"])).limits(limits).build().unwrap();
    TlsAcceptor::new(&Engine::new(config).unwrap(), "test").unwrap()
}

struct Pair {
    server: TlsStream<DuplexStream>,
    client: tokio_rustls::client::TlsStream<DuplexStream>,
}

impl Pair {
    async fn new(acceptor: &TlsAcceptor, protocol: &str) -> Option<Self> {
        let ((near, far), mut config) = (duplex(1 << 16), Client::default().config);
        config.alpn_protocols = vec![protocol.into()];
        let connecting = TlsConnector::from(Arc::new(config)).connect("a.test".try_into().unwrap(), far);
        let (server, client) = tokio::join!(async { acceptor.accept(near, None).await.ok() }, connecting);
        Some(Self { server: server?, client: client.ok()? })
    }

    async fn send(&mut self, bytes: &[u8]) {
        self.client.write_all(bytes).await.unwrap();
        self.client.flush().await.unwrap();
        self.server.read_exact(&mut vec![0; bytes.len()]).await.unwrap();
    }

    async fn answer(&mut self, bytes: &[u8]) {
        self.server.write_all(bytes).await.unwrap();
    }

    /// Reads meanwhile, as an HTTP server does while its handler works.
    async fn survives(&mut self, time: Duration) -> bool {
        let read = timeout(time, self.server.read_u8()).await;
        read.map(|read| assert_eq!(read.unwrap_err().kind(), TimedOut)).is_err()
    }
}

const IDLE: Duration = Duration::from_secs(300);
