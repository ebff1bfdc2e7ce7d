//! What only tokio has: its workers, its clock, futures that are left alone, and transports that are no sockets.

use std::io::{ErrorKind, Write};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use handclasp::config::{ClientValidation, Config, Limits, PortConfig};
use handclasp::tokio::{Accepted, TlsAcceptor, TlsListener, TlsStream};
use handclasp::{Engine, Event, FailureKind};
use handclasp_tests::client::Client;
use handclasp_tests::pki::Ca;
use handclasp_tests::wire::{self, ping, wait_until};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, duplex, split};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, timeout};
use tokio_rustls::TlsConnector;

use super::tokio_stream::run;
use super::{Driver, hello, limits, pattern, port};

fn engine(change: impl FnOnce(&mut Limits)) -> Engine {
    Engine::new(Config::builder().port(port()).limits(limits(change)).build().unwrap()).unwrap()
}

async fn connect<T: AsyncRead + AsyncWrite + Unpin>(transport: T) -> tokio_rustls::client::TlsStream<T> {
    TlsConnector::from(Arc::new(Client::default().config))
        .connect("a.test".try_into().unwrap(), transport)
        .await
        .unwrap()
}

async fn pair(acceptor: &TlsAcceptor) -> (TlsStream<DuplexStream>, impl AsyncRead + AsyncWrite + use<>) {
    let (near, far) = duplex(4096);
    let (server, client) = tokio::join!(acceptor.accept(near, None), connect(far));
    (server.unwrap(), client)
}

#[test]
fn queued_handshakes_run_on_all_workers_at_once() {
    let rig = Driver::TokioListener.limited(|limits| limits.handshake_budget = Duration::from_nanos(1));
    let (inside, met) = (AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
    let meetings = met.clone();
    // This runs within a step of key work.
    rig.engine.set_observer(move |event| {
        if matches!(event, Event::Failed(_)) {
            meetings.fetch_add(inside.fetch_add(1, SeqCst), SeqCst);
            std::hint::black_box(pattern(1 << 20));
            inside.fetch_sub(1, SeqCst);
        }
    });
    let mut client = Client::default();
    client.config.alpn_protocols = vec![b"unknown".into()];
    rig.reload(port().alpn(["h2"]), |limits| limits.handshake_budget = Duration::from_nanos(1));
    wait_until("two steps overlap while others wait", || {
        let (before, spent) = (met.load(SeqCst), rig.stats().budget_spent);
        let mut clients = [(); 40].map(|()| rig.dial(&client, "a.test"));
        clients.iter_mut().for_each(|tls| drop(tls.conn.write_tls(&mut tls.sock)));
        clients.iter_mut().for_each(|tls| assert!(ping(tls).is_err()));
        met.load(SeqCst) >= before + 10 && rig.stats().budget_spent >= spent + 10
    });
}

#[test]
fn a_handshake_that_is_never_polled_again_holds_up_no_other() {
    run(async {
        let engine = engine(|limits| limits.handshake_budget = Duration::from_nanos(1));
        let (acceptor, mut forgotten) = (TlsAcceptor::new(&engine, "test").unwrap(), Vec::new());
        for _ in 0..20 {
            let (near, mut far) = duplex(4096);
            far.write_all(&hello("a.test")).await.unwrap();
            forgotten.push((Box::pin(acceptor.accept(near, None)), far));
        }
        for (accepting, _) in &mut forgotten {
            assert!(accepting.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        }
        pair(&acceptor).await;
        assert!(acceptor.stats().budget_spent > 0);
    });
}

#[test]
fn a_borrowed_socket_is_upgraded_under_the_caps() {
    run(async {
        let acceptor = TlsAcceptor::new(&engine(|limits| limits.max_connections = Some(1)), "test").unwrap();
        let (mut near, mut far) = duplex(4096);
        far.write_all(b"STARTTLS").await.unwrap();
        near.read_exact(&mut [0; 8]).await.unwrap();
        let (server, _client) = tokio::join!(acceptor.clone().accept(&mut near, None), connect(far));
        let refused = acceptor.accept(duplex(1).0, None).await.unwrap_err();
        assert_eq!(refused.failure().kind(), FailureKind::TooManyConnections);
        drop(server.unwrap());
        pair(&acceptor).await;
    });
}

#[test]
fn plain_http_leaves_a_borrowed_transport_open_and_stays_out_of_debug() {
    run(async {
        let (mut near, mut far) = duplex(100);
        far.write_all(b"GET /secret").await.unwrap();
        let failure =
            handclasp::tokio::accept(&handclasp_tests::port(port()), &mut near, None).await.unwrap_err();
        assert_eq!(failure.plain_http(), Some(&b"GET /secret"[..]));
        assert!(format!("{failure:?}").contains("<11 bytes>"));
        near.write_all(b"4").await.unwrap();
        assert_eq!(far.read_u8().await.unwrap(), b'4');
    });
}

#[test]
fn an_answer_to_plain_http_is_under_the_deadline_and_the_caps() {
    for (deadline, others) in [(Duration::from_millis(100), 0), (wire::PATIENCE * 2, 1)] {
        run(async {
            let engine =
                engine(|limits| (limits.handshake_timeout, limits.max_pending_handshakes) = (deadline, 1));
            let listener =
                TlsListener::new(&engine, "test", TcpListener::bind(wire::loopback()).await.unwrap())
                    .unwrap();
            let mut listener = listener.on_plain_http(async |_, mut socket| {
                socket.write_all(b"4").await.unwrap();
                std::future::pending().await
            });
            let address = listener.local_addr().unwrap();
            tokio::spawn(async move { listener.accept().await });
            let mut socket = TcpStream::connect(address).await.unwrap();
            socket.write_all(b"GET /").await.unwrap();
            socket.read_u8().await.unwrap();
            let _others = Vec::from_iter((0..others).map(|_| wire::tcp(address)));
            assert_eq!(socket.read(&mut [0]).await.unwrap(), 0);
        });
    }
}

#[tokio::test(start_paused = true)]
async fn idling_can_be_turned_off_and_otherwise_wakes_both_halves() {
    let engine = engine(|_| {});
    let (acceptor, idle_timeout) = (TlsAcceptor::new(&engine, "test").unwrap(), engine.limits().idle_timeout);
    let ((mut kept, _client), (closed, _other)) =
        (pair(&acceptor.clone().close_idle(false)).await, pair(&acceptor).await);
    let ((mut reader, mut writer), began) = (split(closed), Instant::now());
    let reading = tokio::spawn(async move { reader.read_u8().await.map(drop) });
    let writing = tokio::spawn(async move { writer.write_all(&pattern(1 << 20)).await });
    for half in [reading, writing] {
        assert_eq!(half.await.unwrap().unwrap_err().kind(), ErrorKind::TimedOut);
    }
    assert_eq!((began.elapsed().as_secs(), acceptor.stats().closed_idle), (idle_timeout.as_secs(), 1));
    assert!(timeout(idle_timeout * 100, kept.read_u8()).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_draining_acceptor_takes_no_one_new() {
    let acceptor =
        TlsAcceptor::new(&engine(|limits| limits.shutdown_delay = Duration::from_secs(5)), "test").unwrap();
    let began = Instant::now();
    acceptor.shutdown();
    let (mut late, _client) = pair(&acceptor).await;
    acceptor.draining().await;
    assert_eq!((acceptor.is_ready(), began.elapsed().as_secs()), (false, 5));
    assert_eq!(
        acceptor.accept(duplex(1).0, None).await.unwrap_err().failure().kind(),
        FailureKind::ShuttingDown
    );
    acceptor.drained().await;
    assert_eq!(
        (began.elapsed().as_secs(), late.write(b"x").await.unwrap_err().kind()),
        (30, ErrorKind::ConnectionAborted)
    );
}

#[test]
fn a_reply_survives_a_close_while_the_client_still_sends_and_the_wait_makes_way() {
    let (runtime, engine) = (super::on_tokio::runtime(), engine(|limits| limits.max_connections = Some(1)));
    let socket = runtime.block_on(TcpListener::bind(wire::loopback())).unwrap();
    let mut listener = TlsListener::new(&engine, "test", socket).unwrap();
    let (address, acceptor) = (listener.local_addr().unwrap(), listener.acceptor().clone());
    runtime.spawn(async move {
        while let Accepted::Tls(mut stream) = listener.accept().await {
            tokio::spawn(async {
                stream.write_all(b"enough").await?;
                stream.close().await
            });
        }
    });
    let mut client = wire::dial(address, &Client::default(), "a.test");
    (0..256).for_each(|_| client.write_all(&[0; 16_384]).unwrap());
    assert_eq!(std::io::read_to_string(&mut client).unwrap(), "enough");
    wait_until("another gets in", || {
        std::io::read_to_string(wire::dial(address, &Client::default(), "a.test")).is_ok()
    });
    wait_until("that is counted", || acceptor.stats().closed_lingering == 1);
}

#[test]
#[cfg(target_os = "linux")]
fn a_listener_that_breaks_rests_and_sheds_no_one() {
    let (runtime, engine) = (super::on_tokio::runtime(), engine(|_| {}));
    let socket = runtime.block_on(TcpListener::bind(wire::loopback())).unwrap();
    let twin = socket2::SockRef::from(&socket).try_clone().unwrap();
    let mut listener = TlsListener::new(&engine, "test", socket).unwrap();
    let (_silent, acceptor) = (wire::tcp(listener.local_addr().unwrap()), listener.acceptor().clone());
    runtime.spawn(async move { listener.accept().await });
    wait_until("it is accepted", || acceptor.stats().connections == 1);
    twin.shutdown(std::net::Shutdown::Read).unwrap();
    let began = Instant::now();
    // By then the handshake has stalled for long enough to give up its descriptor.
    wait_until("it has been tried many times", || acceptor.stats().accept_errors > 15);
    assert!(began.elapsed() >= Duration::from_millis(700) && acceptor.stats().connections == 1);
}

#[test]
fn stalled_handshakes_that_share_a_task_come_to_rest() {
    run(async {
        let engine = engine(|limits| limits.handshake_budget = Duration::from_nanos(1));
        let (acceptor, mut stalled) = (TlsAcceptor::new(&engine, "test").unwrap(), Vec::new());
        for _ in 0..60 {
            let (near, mut far) = duplex(8192);
            far.write_all(&hello("a.test")).await.unwrap();
            stalled.push((Box::pin(acceptor.accept(near, None)), far));
        }
        let polls = Arc::new(AtomicUsize::new(0));
        let counted = polls.clone();
        tokio::spawn(std::future::poll_fn(move |cx| {
            counted.fetch_add(1, SeqCst);
            stalled.iter_mut().for_each(|(accepting, _)| assert!(accepting.as_mut().poll(cx).is_pending()));
            std::task::Poll::<()>::Pending
        }));
        for _ in 0..1000 {
            tokio::task::yield_now().await;
        }
        assert!(polls.load(SeqCst) < 200, "{polls:?}");
    });
}

#[tokio::test(start_paused = true)]
async fn closing_discards_input_while_it_sends_and_gives_up_on_a_client_that_never_reads() {
    let acceptor = TlsAcceptor::new(&engine(|_| {}), "test").unwrap();
    for reads in [true, false] {
        let ((mut server, mut client), began) = (pair(&acceptor).await, Instant::now());
        server.write_all(&pattern(50_000)).await.unwrap();
        let closing = tokio::spawn(server.close());
        client.write_all(&pattern(200_000)).await.unwrap();
        if reads {
            assert_eq!(client.read_to_end(&mut Vec::new()).await.unwrap(), 50_000);
        }
        let outcome = (closing.await.unwrap().map_err(|error| error.kind()), began.elapsed().as_secs());
        assert_eq!(outcome, if reads { (Ok(()), 30) } else { (Err(ErrorKind::TimedOut), 300) });
    }
    assert_eq!(acceptor.stats().closed_idle, 1);
}

#[tokio::test(start_paused = true)]
async fn a_drain_waits_for_no_kept_refusal_and_takes_nothing_from_one_that_only_lingers() {
    let acceptor = TlsAcceptor::new(&engine(|_| {}), "test").unwrap();
    let (near, mut far) = duplex(100);
    far.write_all(b"GET /").await.unwrap();
    let _kept = acceptor.accept(near, None).await.unwrap_err();
    assert_eq!(acceptor.stats().connections, 0);
    let (server, _client) = pair(&acceptor).await;
    acceptor.shutdown();
    let began = Instant::now();
    server.close().await.unwrap();
    assert_eq!((began.elapsed().as_secs(), acceptor.stats().closed_at_shutdown), (25, 0));
}

#[test]
fn a_stream_that_could_lapse_is_still_read_outside_the_runtime() {
    let ca = Ca::new("clients");
    let port = handclasp_tests::port(
        port().client_validation(ClientValidation::require(ca.source()).close_lapsed(true)),
    );
    let connector = TlsConnector::from(Arc::new(Client::default().presenting(&ca.client("deck")).config));
    let (server, _client) = super::on_tokio::runtime().block_on(async {
        let (near, far) = duplex(8192);
        tokio::join!(
            handclasp::tokio::accept(&port, near, None),
            connector.connect("a.test".try_into().unwrap(), far)
        )
    });
    assert!(pin!(server.unwrap().read_u8()).poll(&mut Context::from_waker(Waker::noop())).is_pending());
}

#[tokio::test(start_paused = true)]
async fn a_silent_stream_ends_at_once_when_its_address_goes_to_another_port() {
    let at = |name: &str, number| {
        let certificate = Ca::new("ca").server(&["a.test"]).certificate();
        PortConfig::new(([127, 0, 0, 1], number).into()).name(name).certificate(certificate)
    };
    let engine = Engine::new(handclasp_tests::config([at("test", 1)])).unwrap();
    let (mut server, _client) = pair(&TlsAcceptor::new(&engine, "test").unwrap()).await;
    let (reading, began) = (tokio::spawn(async move { server.read_u8().await }), Instant::now());
    tokio::task::yield_now().await;
    engine.try_reload(handclasp_tests::config([at("test", 2), at("other", 1)])).unwrap();
    assert_eq!(
        (reading.await.unwrap().unwrap_err().kind(), began.elapsed()),
        (ErrorKind::PermissionDenied, Duration::ZERO)
    );
}

#[test]
fn stopping_an_acceptor_wakes_no_connection_of_another_driver() {
    struct Count(AtomicUsize);
    impl Wake for Count {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, SeqCst);
        }
    }
    let (engine, wakes) = (engine(|limits| limits.max_pending_handshakes = 1), Arc::new(Count(0.into())));
    let arrive = || handclasp::stream::Accept::new(&engine.ports()[0], std::io::empty(), None);
    let mut waiting = arrive();
    waiting.set_waker(wakes.clone().into());
    TlsAcceptor::new(&engine, "test").unwrap().stop();
    assert_eq!(wakes.0.load(SeqCst), 0);
    let _newcomer = arrive();
    assert_eq!(wakes.0.load(SeqCst), 1);
}

#[test]
fn nothing_is_read_from_a_newcomer_that_is_shed() {
    run(async {
        let acceptor = TlsAcceptor::new(&engine(|limits| limits.max_connections = Some(1)), "test").unwrap();
        let (_inside, (near, mut far)) = (pair(&acceptor).await, duplex(100));
        far.write_all(b"GET /").await.unwrap();
        let (failure, transport) = acceptor.accept(near, None).await.unwrap_err().into_parts();
        assert_eq!((failure.kind(), transport.is_none()), (FailureKind::TooManyConnections, true));
    });
}

#[test]
fn no_hello_is_passed_through_after_a_stop() {
    run(async {
        let (acceptor, (near, mut far)) = (TlsAcceptor::new(&engine(|_| {}), "test").unwrap(), duplex(4096));
        far.write_all(&hello("a.test")).await.unwrap();
        let paused = acceptor.pause(near, None).await.unwrap();
        acceptor.stop();
        assert_eq!(paused.passthrough().unwrap_err().kind(), FailureKind::ShuttingDown);
    });
}
