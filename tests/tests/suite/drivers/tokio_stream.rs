//! What only tokio has: wakers, cancellation, the lapse future and the move from the event loop.

use std::io::{self, IoSlice, Read, Write};
use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Waker};
use std::time::{Duration, SystemTime};

use handclasp::config::{ClientValidation, ListenerConfig, ListenerMode};
use handclasp::server::{Conn, Handler, Server};
use handclasp::tokio::{Accepted, TlsListener, TlsStream, accept, lapsed};
use handclasp::{Decision, Engine, FailureKind, RejectionReason, Version};
use handclasp_tests::client::Client;
use handclasp_tests::mtls::{self, Gate, client, crl, expiring};
use handclasp_tests::pair::{connect, take_output};
use handclasp_tests::pki::Ca;
use handclasp_tests::wire::{self, PATIENCE};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufStream, DuplexStream, duplex, split};
use tokio::task::yield_now;
use tokio_rustls::TlsConnector;

use super::{Job, Plan, on_tokio, pattern, port};

type ClientStream = tokio_rustls::client::TlsStream<DuplexStream>;

/// On one thread, so that tasks take turns in a known order. A lost wake-up fails it.
pub(super) fn run(test: impl Future<Output = ()>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        tokio::select! {
            biased;
            () = tokio::time::sleep(PATIENCE) => panic!("it hung"),
            () = test => {}
        }
    });
}

async fn pair<T: AsyncRead + AsyncWrite + Unpin>(
    version: Version,
    room: usize,
    wrap: impl FnOnce(DuplexStream) -> T,
) -> (TlsStream<T>, ClientStream) {
    let (near, far) = duplex(room);
    let connector = TlsConnector::from(Arc::new(client(version, None).config));
    let (server, client) = tokio::join!(
        accept(&handclasp_tests::port(port()), wrap(near), None),
        connector.connect("a.test".try_into().unwrap(), far),
    );
    (server.unwrap(), client.unwrap())
}

async fn expect(stream: &mut (impl AsyncRead + Unpin), expected: &[u8]) {
    let mut data = vec![0; expected.len()];
    stream.read_exact(&mut data).await.unwrap();
    assert!(data == expected);
}

#[test]
fn a_tiny_or_buffering_transport_carries_both_versions() {
    run(async {
        for (&version, room) in Version::ALL.iter().flat_map(|version| [(version, 7), (version, 4096)]) {
            let (mut server, mut client) = pair(version, room, BufStream::new).await;
            let serve = async {
                server.write_all(b"unflushed").await.unwrap();
                expect(&mut server, b"answer").await;
            };
            let ask = async {
                expect(&mut client, b"unflushed").await;
                client.write_all(b"answer").await.unwrap();
                client.flush().await.unwrap();
            };
            tokio::join!(serve, ask);
        }
    });
}

#[test]
fn a_waiting_reader_sends_what_a_departed_writer_left() {
    run(async {
        let (server, mut client) = pair(Version::Tls13, 1000, |near| near).await;
        let (mut reader, mut writer) = split(server);
        tokio::spawn(async move { reader.read_u8().await });
        yield_now().await;
        tokio::spawn(async move { writer.write_all(&pattern(30_000)).await }).await.unwrap().unwrap();
        expect(&mut client, &pattern(30_000)).await;
    });
}

#[test]
fn a_reader_that_comes_and_goes_does_not_take_the_writer_s_wake_up() {
    run(async {
        let (server, mut client) = pair(Version::Tls13, 1000, |near| near).await;
        let (mut reader, mut writer) = split(server);
        tokio::spawn(async move {
            writer.write_all(&pattern(300_000)).await?;
            writer.shutdown().await
        });
        yield_now().await;
        assert!(pin!(reader.read_u8()).poll(&mut Context::from_waker(Waker::noop())).is_pending());
        expect(&mut client, &pattern(300_000)).await;
        assert_eq!(client.read(&mut [0]).await.unwrap(), 0);
    });
}

#[test]
fn both_halves_carry_bulk_at_once_on_several_threads() {
    async fn exchange(stream: impl AsyncRead + AsyncWrite + Send + 'static) {
        let ((mut reader, mut writer), data) = (split(stream), pattern(3 << 20));
        let writing = tokio::spawn(async move {
            writer.write_all(&pattern(3 << 20)).await?;
            writer.shutdown().await
        });
        let mut received = Vec::new();
        reader.read_to_end(&mut received).await.unwrap();
        writing.await.unwrap().unwrap();
        assert!(received == data);
    }
    on_tokio::runtime().block_on(async {
        let (server, client) = pair(Version::Tls13, 3000, |near| near).await;
        let both = async { tokio::try_join!(tokio::spawn(exchange(server)), tokio::spawn(exchange(client))) };
        tokio::time::timeout(PATIENCE, both).await.unwrap().unwrap();
    });
}

#[test]
fn the_last_write_of_a_task_s_turn_is_sent_without_a_flush() {
    run(async {
        for writes in 126..132 {
            let (mut server, mut client) = pair(Version::Tls13, 1 << 16, |near| near).await;
            let writing = tokio::spawn(async move {
                for _ in 0..writes {
                    server.write_all(b"x").await.unwrap();
                }
                server
            });
            let _untouched = writing.await.unwrap();
            expect(&mut client, &vec![b'x'; writes]).await;
        }
    });
}

#[test]
fn a_cancelled_write_has_taken_nothing() {
    run(async {
        let (mut server, mut client) = pair(Version::Tls13, 1000, |near| near).await;
        server.write_all(&pattern(5000)).await.unwrap();
        assert!(pin!(server.write(b"cancelled")).poll(&mut Context::from_waker(Waker::noop())).is_pending());
        tokio::spawn(async move { server.shutdown().await });
        let mut received = Vec::new();
        client.read_to_end(&mut received).await.unwrap();
        assert!(received == pattern(5000));
    });
}

#[test]
fn vectored_writes_fill_records_and_keep_their_order() {
    run(async {
        let shapes: [&[usize]; 6] = [
            &[10, 0, 20],
            &[0, 0],
            &[9, 16_384],
            &[100, 40_000, 5],
            &[16_384, 16_384, 1],
            &[16_383, 1, 70_000, 9],
        ];
        for lengths in shapes {
            let (mut server, mut client) = pair(Version::Tls12, 1 << 20, |near| near).await;
            let data = pattern(lengths.iter().sum());
            let mut rest = &data[..];
            let slices = Vec::from_iter(lengths.iter().map(|n| IoSlice::new(rest.split_off(..*n).unwrap())));
            let taken = server.write_vectored(&slices).await.unwrap();
            assert_eq!(taken, data.len().min(64 << 10));
            drop(server);

            let ((transport, tls), mut wire, mut received) = (client.get_mut(), Vec::new(), Vec::new());
            transport.read_to_end(&mut wire).await.unwrap();
            handclasp_tests::pair::deliver(tls, &wire, &mut received).unwrap();
            assert!(received == data[..taken]);
            assert_eq!(wire.len() - taken, 29 * taken.div_ceil(16_384), "overhead for {lengths:?}");
        }
    });
}

#[test]
fn a_cancelled_handshake_is_counted_as_abandoned() {
    run(async {
        let (port, (near, _far)) = (handclasp_tests::port(port()), duplex(100));
        assert!(pin!(accept(&port, near, None)).poll(&mut Context::from_waker(Waker::noop())).is_pending());
        assert_eq!((port.stats().pending(), port.stats().failed(FailureKind::Abandoned)), (0, 1));
    });
}

#[test]
fn only_the_revoked_client_lapses_at_a_reload() {
    let ca = Ca::new("clients");
    let (leaves, validation) =
        (["revoked", "kept"].map(|name| ca.client(name)), ClientValidation::require(ca.source()));
    let gate = Gate::new(validation.clone());
    let watch =
        |leaf| lapsed(connect(&gate.port(), &client(Version::Tls13, leaf), "a.test").unwrap().session());
    run(async {
        let [revoked, kept] = leaves.each_ref().map(|leaf| tokio::spawn(watch(leaf)));
        yield_now().await;
        assert!(!revoked.is_finished());
        gate.set(validation.crl(crl(&ca, &[&leaves[0]])));
        assert_eq!(revoked.await.unwrap().reason(), RejectionReason::Revoked);
        yield_now().await;
        assert!(!kept.is_finished());
    });
}

#[test]
fn a_client_lapses_when_its_certificate_expires() {
    let (ca, end) = (Ca::new("clients"), SystemTime::now() + Duration::from_secs(1));
    let mut gate = Gate::new(ClientValidation::require(ca.source()));
    // The handshake has its own clock, so that a slow machine cannot miss the certificate's life.
    gate.now = handclasp::Moment::new(std::time::Instant::now(), end - Duration::from_secs(60));
    let pair = gate.meet(&mtls::client(Version::Tls13, &expiring(&ca, "brief", end))).finish().unwrap();
    run(async { assert_eq!(lapsed(pair.session()).await.reason(), RejectionReason::Expired) });
    assert!(SystemTime::now() >= end);
}

#[test]
fn a_detached_connection_goes_on_under_tokio() {
    struct Mover(tokio::runtime::Handle, Job);
    impl Handler for Mover {
        type State = ();
        fn open(&mut self, _: &mut Conn<'_>) -> io::Result<()> {
            Ok(())
        }
        fn ready(&mut self, (): &mut (), conn: &mut Conn<'_>) -> io::Result<()> {
            // One byte is read and echoed here, which leaves some unread and some unsent.
            let mut first = [0];
            conn.read_exact(&mut first)?;
            conn.write_all(&first)?;
            let (runtime, job) = (self.0.clone(), self.1.clone());
            conn.detach(move |detached| {
                runtime
                    .spawn(async { on_tokio::serve(Accepted::from_detached(detached).unwrap(), job).await });
            });
            Ok(())
        }
    }
    let raw = ListenerConfig::new().hostname("raw.test".parse().unwrap()).mode(ListenerMode::Passthrough);
    let engine =
        Engine::new(handclasp_tests::config([port().listen(wire::loopback()).listener(raw)])).unwrap();
    let job = Job {
        engine: engine.clone(),
        plan: Arc::new(|_| Plan::ByListener),
        endings: mpsc::channel().0,
        accepted: Arc::default(),
    };
    let runtime = on_tokio::runtime();
    let handle = runtime.handle().clone();
    let server =
        Server::builder(&engine).workers(1).start(move |_| Mover(handle.clone(), job.clone())).unwrap();
    let address = server.bindings()[0].address();

    let mut tls = wire::dial(address, &Client::default(), "a.test");
    wire::ping(&mut tls).unwrap();
    let (hello, mut socket) = (take_output(&mut Client::default().start("raw.test")), wire::tcp(address));
    let mut echoed = vec![0; hello.len()];
    socket.write_all(&hello).and_then(|()| socket.read_exact(&mut echoed)).unwrap();
    assert_eq!(echoed, hello);
    drop(server);
    wire::ping(&mut tls).unwrap();
}

#[test]
fn no_later_hook_undoes_a_refusal_and_a_port_is_found_by_name() {
    run(async {
        let engine = Engine::new(handclasp_tests::config([port()])).unwrap();
        let bind = async || tokio::net::TcpListener::bind(wire::loopback()).await.unwrap();
        let unknown = TlsListener::new(&engine, "tset", bind().await).unwrap_err();
        assert!(unknown.to_string().contains("did you mean `test`"), "{unknown}");
        for (decisions, admitted) in [
            ([Decision::Refuse, Decision::Accept], false),
            ([Decision::Passthrough, Decision::Refuse], false),
            ([Decision::Accept, Decision::Accept], true),
        ] {
            let mut listener = TlsListener::new(&engine, "test", bind().await).unwrap();
            for decision in decisions {
                listener = listener.on_hello(move |_| std::future::ready(decision.clone()));
            }
            let socket = tokio::net::TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
            let serving = tokio::spawn(async move { listener.accept().await });
            let connector = TlsConnector::from(Arc::new(Client::default().config));
            assert_eq!(connector.connect("a.test".try_into().unwrap(), socket).await.is_ok(), admitted);
            serving.abort();
        }
    });
}

#[test]
fn a_backlog_is_not_flushed_to_a_lapsed_client() {
    run(async {
        let ca = Ca::new("ca");
        let (leaf, strict) = (ca.client("deck"), ClientValidation::require(ca.source()).close_lapsed(true));
        let (gate, (near, far)) = (Gate::new(strict.clone()), duplex(8192));
        let connector = TlsConnector::from(Arc::new(client(Version::Tls13, &leaf).config));
        let (server, _client) = tokio::join!(
            accept(&gate.port(), near, None),
            connector.connect(mtls::NAME.try_into().unwrap(), far)
        );
        let mut server = server.unwrap();
        server.write_all(&pattern(1 << 16)).await.unwrap();
        gate.set(strict.crl(crl(&ca, &[&leaf])));
        let outcomes = [server.flush().await, server.shutdown().await];
        assert_eq!(outcomes.map(|each| each.unwrap_err().kind()), [io::ErrorKind::PermissionDenied; 2]);
    });
}

#[test]
fn a_passed_through_reset_that_a_write_meets_first_is_no_clean_end() {
    run(async {
        let listener = tokio::net::TcpListener::bind(wire::loopback()).await.unwrap();
        let mut socket = wire::tcp(listener.local_addr().unwrap());
        socket.write_all(&take_output(&mut Client::default().start("a.test"))).unwrap();
        let pausing =
            handclasp::tokio::pause(&handclasp_tests::port(port()), listener.accept().await.unwrap().0, None);
        let mut replay = pausing.await.unwrap().passthrough().unwrap();
        socket2::SockRef::from(&socket).set_linger(Some(Duration::ZERO)).unwrap();
        drop(socket);
        while replay.write(b"x").await.is_ok() {}
        let end = replay.read_to_end(&mut Vec::new()).await;
        assert_eq!(end.unwrap_err().kind(), io::ErrorKind::ConnectionReset);
    });
}
