//! The library's relay, demanded alike of the event loop and of tokio.

use std::net::Shutdown;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use handclasp::config::{
    ClientMode, ClientValidation, Config, Limits, ListenerConfig, ListenerMode, PortConfig,
};
use handclasp::server::{Closed, Conn, Handler, Relay, Server, Upstream};
use handclasp::tokio::TlsListener;
use handclasp::{Engine, Peer, Relayed};
use handclasp_tests::mtls::crl;
use handclasp_tests::pair::take_output;
use handclasp_tests::pki::Leaf;
use handclasp_tests::wire::loopback;

use super::*;

macro_rules! on_each_driver {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test] fn event_loop() { super::$test(super::Driver::EventLoop) }
            #[test] fn tokio() { super::$test(super::Driver::Tokio) }
            #[test] fn tokio_over_a_layer() { super::$test(super::Driver::TokioLayered) }
        }
    )*};
}

on_each_driver!(
    each_direction_ends_on_its_own,
    an_abort_comes_behind_the_bytes_and_as_a_reset,
    a_slow_reader_on_either_side_is_not_idle,
    a_client_that_resets_is_freed_from_a_backend_that_hangs,
    a_slow_client_gets_all_that_was_read_before_a_reset,
    an_upload_to_a_backend_that_has_closed_ends_in_a_reset,
    a_revoked_client_is_cut_off_even_while_nothing_waits_on_it,
    a_passthrough_connection_is_relayed_from_its_hello,
);

#[cfg(target_os = "linux")]
on_each_driver!(a_finished_upload_outlives_its_client_s_reset);

fn each_direction_ends_on_its_own(driver: Driver) {
    let rig = Rig::new(driver, PATIENCE);
    let (mut tls, mut upstream) = rig.open();
    transfer(&mut tls, 3 << 20, &mut upstream);
    close(&mut tls);
    assert_eq!(rest(&mut upstream), (vec![], Ok(())));
    thread::spawn(move || upstream.write_all(&pattern(5 << 20)).unwrap());
    assert!(rest(&mut tls) == (pattern(5 << 20), Ok(())));
    assert_eq!(rig.ended(), (3 << 20, 5 << 20, Some(Peer::Client)));

    let (mut tls, mut upstream) = rig.open();
    upstream.shutdown(Shutdown::Write).unwrap();
    assert_eq!(rest(&mut tls), (vec![], Ok(())));
    tls.write_all(b"still talking").unwrap();
    close(&mut tls);
    assert_eq!(rest(&mut upstream), (b"still talking".into(), Ok(())));
    assert_eq!(rig.ended(), (13, 0, Some(Peer::Upstream)));
}

fn an_abort_comes_behind_the_bytes_and_as_a_reset(driver: Driver) {
    let rig = Rig::new(driver, PATIENCE);
    for by_reset in [false, true] {
        let (mut tls, mut upstream) = rig.open();
        tls.write_all(b"last words").unwrap();
        match by_reset {
            true => reset(tls.sock),
            false => tls.sock.shutdown(Shutdown::Write).unwrap(),
        }
        assert_eq!(rest(&mut upstream), (b"last words".into(), RESET));
    }
    let (mut tls, mut upstream) = rig.open();
    // Or the reset could fail the `connect` that comes before the relay.
    transfer(&mut tls, 1, &mut upstream);
    upstream.write_all(b"half a reply").unwrap();
    reset(upstream);
    assert_eq!(rest(&mut tls), (b"half a reply".into(), RESET));
}

fn a_slow_reader_on_either_side_is_not_idle(driver: Driver) {
    // Made beforehand and encrypted piece by piece, since a connection idles while its peer prepares.
    let (rig, data) = (Rig::new(driver, Duration::from_millis(1500)), &pattern(32 << 20));
    thread::scope(|scope| {
        let (mut tls, mut upstream) = rig.open();
        scope.spawn(move || upstream.write_all(data).unwrap());
        scope.spawn(move || read_slowly_at_first(&mut tls, 1_200_000, 32 << 20));
        let (mut tls, mut upstream) = rig.open();
        scope.spawn(move || {
            data.chunks(1 << 16).for_each(|piece| tls.write_all(piece).unwrap());
            rest(&mut tls)
        });
        scope.spawn(move || read_slowly_at_first(&mut upstream, 1_200_000, 32 << 20));
    });
    // One that reads nothing is idle, however much waits for it.
    let (_tls, mut upstream) = rig.open();
    assert_eq!(upstream.write_all(data).map_err(|error| error.kind()), RESET);
}

fn a_client_that_resets_is_freed_from_a_backend_that_hangs(driver: Driver) {
    let rig = Rig::new(driver, PATIENCE * 2);
    let [(mut patient, mut answering), (mut done, _first), (mut queued, _second)] =
        [(); 3].map(|()| rig.open());
    [&mut patient, &mut done].into_iter().for_each(close);
    patient.sock.shutdown(Shutdown::Write).unwrap();
    queued.sock.set_write_timeout(Some(Duration::from_millis(200))).unwrap();
    while queued.write_all(&[0; 1 << 16]).and_then(|()| queued.flush()).is_ok() {}
    [done.sock, queued.sock].into_iter().for_each(reset);
    assert_eq!([rig.ended().2, rig.ended().2], [Some(Peer::Client); 2]);

    answering.write_all(b"at last").unwrap();
    expect(&mut patient, "at last");
}

#[cfg(target_os = "linux")]
fn a_finished_upload_outlives_its_client_s_reset(driver: Driver) {
    let rig = Rig::new(driver, PATIENCE);
    let (mut tls, mut upstream) = rig.open();
    // Once the proxy has stopped reading, its kernel still takes the close_notify.
    let (data, mut sent) = (pattern(64 << 20), 0);
    let (near, far) = (tls.sock.local_addr().unwrap(), rig.address);
    let is_read = |_| {
        thread::sleep(Duration::from_millis(2));
        queues(far, near).1 == 0
    };
    while (0..200).any(is_read) {
        tls.write_all(&data[sent..][..32_000]).and_then(|()| tls.flush()).unwrap();
        sent += 32_000;
    }
    close(&mut tls);
    wait_until("all is acknowledged", || queues(near, far).0 == 0);
    reset(tls.sock);

    // Uploads that are broken off later have been given up, so this one has had its time.
    for _ in 0..2 {
        let (mut later, _hanging) = rig.open();
        later.sock.set_write_timeout(Some(Duration::from_millis(200))).unwrap();
        while later.write_all(&[0; 1 << 16]).and_then(|()| later.flush()).is_ok() {}
        reset(later.sock);
        rig.ended();
    }
    let (received, end) = rest(&mut upstream);
    assert_eq!((received.len(), end), (sent, Ok(())));
    assert!(received == data[..sent]);
}

fn an_upload_to_a_backend_that_has_closed_ends_in_a_reset(driver: Driver) {
    let rig = Rig::new(driver, PATIENCE);
    let (mut tls, mut upstream) = rig.open();
    upstream.write_all(b"goodbye").unwrap();
    drop(upstream);
    assert_eq!(rest(&mut tls), (b"goodbye".into(), Ok(())));
    let began = std::time::Instant::now();
    wait_until("a write fails", || tls.write_all(b"more").and_then(|()| tls.flush()).is_err());
    // Waiting for a client's close ends in a reset too, after half a minute.
    assert!(began.elapsed() < Duration::from_secs(25));
}

/// How many bytes the kernel holds for a socket on loopback: unacknowledged, and unread.
#[cfg(target_os = "linux")]
fn queues(local: SocketAddr, remote: SocketAddr) -> (u32, u32) {
    let ends = format!("0100007F:{:04X} 0100007F:{:04X} 01 ", local.port(), remote.port());
    // The table is read in pieces, and may change between them.
    let read = || Some(std::fs::read_to_string("/proc/net/tcp").ok()?.split_once(&ends)?.1[..17].to_owned());
    let both = (0..10).find_map(|_| read()).unwrap();
    [&both[..8], &both[9..]].map(|hex| u32::from_str_radix(hex, 16).unwrap()).into()
}

fn a_slow_client_gets_all_that_was_read_before_a_reset(driver: Driver) {
    let rig = Rig::new(driver, PATIENCE);
    let (mut tls, mut upstream) = rig.open();
    upstream.write_all(&pattern(512 << 10)).unwrap();
    thread::spawn(move || {
        // With this mark, it is writable once nothing is unsent.
        SockRef::from(&upstream).set_tcp_notsent_lowat(1).unwrap();
        let mut socket = [rustix::event::PollFd::new(&upstream, rustix::event::PollFlags::OUT)];
        rustix::event::poll(&mut socket, None).unwrap();
        reset(upstream);
    });
    read_slowly_at_first(&mut tls, 512 << 10, 512 << 10);
    assert_eq!(rest(&mut tls), (vec![], RESET));
}

fn a_revoked_client_is_cut_off_even_while_nothing_waits_on_it(driver: Driver) {
    let rig = Rig::new(driver, PATIENCE * 2);
    let leaf = rig.ca.client("deck");
    SockRef::from(&rig.backend.0).set_recv_buffer_size(16 << 10).unwrap();
    let mut tls = connect(&Client::default().presenting(&leaf), rig.address, NAME).unwrap();
    // More than the backend's kernel takes, so that the rest and the FIN wait in ours.
    tls.write_all(&pattern(300_000)).unwrap();
    close(&mut tls);
    let mut upstream = rig.backend.accept();
    upstream.write_all(b"x").unwrap();
    expect(&mut tls, "x");
    assert!(!rig.engine.reload(config(&rig.ca, &[&leaf], PATIENCE * 2)).has_errors());
    assert_eq!(rest(&mut tls).1, RESET);
    rig.ended();
    assert_eq!(rest(&mut upstream).1, RESET);
}

fn a_passthrough_connection_is_relayed_from_its_hello(driver: Driver) {
    let rig = Rig::new(driver, PATIENCE);
    let port = PortConfig::named("p")
        .client_validation(ClientValidation::new(ClientMode::None))
        .listener(ListenerConfig::new().mode(ListenerMode::Passthrough));
    assert!(!rig.engine.reload(handclasp_tests::config([port])).has_errors());
    for is_clean in [true, false] {
        let (mut client, hello) = (tcp(rig.address), take_output(&mut Client::default().start(NAME)));
        client.write_all(&hello).unwrap();
        client.shutdown(Shutdown::Write).unwrap();
        let mut upstream = rig.backend.accept();
        assert_eq!(rest(&mut upstream), (hello, Ok(())));
        upstream.write_all(b"reply").unwrap();
        if is_clean {
            drop(upstream)
        } else {
            reset(upstream)
        }
        assert_eq!(rest(&mut client), (b"reply".into(), if is_clean { Ok(()) } else { RESET }));
    }
}

#[test]
fn on_tokio_a_client_that_waits_for_a_slow_backend_is_not_idle() {
    let rig = Rig::new(Driver::Tokio, Duration::from_millis(500));
    let (mut waiting, mut slow) = rig.open();
    transfer(&mut waiting, 1, &mut slow);
    for _ in 0..2 {
        let (mut silent, _upstream) = rig.open();
        assert_eq!(rest(&mut silent).1, RESET);
    }
    slow.write_all(b"at last").unwrap();
    assert_eq!(rest(&mut waiting), (b"at last".into(), RESET));
}

#[test]
fn dropping_the_future_resets_both_sides() {
    let rig = Rig::new(Driver::Tokio, PATIENCE);
    let (mut tls, mut upstream) = rig.open();
    transfer(&mut tls, 1, &mut upstream);
    drop(rig);
    assert_eq!((rest(&mut tls).1, rest(&mut upstream).1), (RESET, RESET));
}

#[tokio::test]
async fn a_tls_upstream_s_reset_is_no_mere_truncation_and_nor_is_a_future_that_is_never_polled() {
    use std::pin::Pin;
    use std::task::{Context, Poll};

    use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

    /// TLS on a socket whose reset a write has met. Before that, it has nothing to say.
    struct Crashed(bool);

    impl AsyncRead for Crashed {
        fn poll_read(self: Pin<&mut Self>, _: &mut Context<'_>, _: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
            if self.0 { Poll::Ready(Err(ErrorKind::UnexpectedEof.into())) } else { Poll::Pending }
        }
    }

    impl AsyncWrite for Crashed {
        fn poll_write(mut self: Pin<&mut Self>, _: &mut Context<'_>, _: &[u8]) -> Poll<io::Result<usize>> {
            self.0 = true;
            Poll::Ready(Err(ErrorKind::ConnectionReset.into()))
        }

        fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
            Poll::Ready(Ok(()))
        }

        fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
            Poll::Ready(Ok(()))
        }
    }

    let engine = Engine::new(config(&Ca::new("ca"), &[], PATIENCE)).unwrap();
    let mut listener =
        TlsListener::new(&engine, "p", tokio::net::TcpListener::bind(loopback()).await.unwrap()).unwrap();
    let (address, backend) = (listener.local_addr().unwrap(), Backend::new());
    let client = thread::spawn(move || {
        let mut tls = connect(&Client::default(), address, NAME).unwrap();
        tls.write_all(b"upload").unwrap();
        (
            rest(&mut tls).1,
            connect(&Client::default(), address, NAME).map_or(RESET, |mut tls| rest(&mut tls).1),
        )
    });
    listener.accept().await.relay_over(Crashed(false), |_| None).await;
    let upstream = tokio::net::TcpStream::connect(backend.address()).await.unwrap();
    drop(listener.accept().await.relay(upstream));
    assert_eq!((client.join().unwrap(), rest(&mut backend.accept()).1), ((RESET, RESET), RESET));
}

fn transfer(from: &mut (impl Write + Send), length: usize, to: &mut impl Read) {
    thread::scope(|scope| {
        scope.spawn(|| from.write_all(&pattern(length)).and_then(|()| from.flush()).unwrap());
        read_slowly_at_first(to, 0, length);
    });
}

/// Reads `slowly` bytes at 300 KB/s, and then the rest of the pattern.
fn read_slowly_at_first(from: &mut impl Read, slowly: usize, length: usize) {
    let mut data = vec![0; length];
    for piece in data[..slowly].chunks_mut(15_000) {
        from.read_exact(piece).unwrap();
        thread::sleep(Duration::from_millis(50));
    }
    from.read_exact(&mut data[slowly..]).unwrap();
    assert!(data == pattern(length));
}

#[derive(Clone, Copy, PartialEq)]
enum Driver {
    EventLoop,
    Tokio,
    TokioLayered,
}

type Summary = (u64, u64, Option<Peer>);

fn summary(relayed: &Relayed) -> Summary {
    (relayed.uploaded(), relayed.downloaded(), relayed.ended_first())
}

struct Rig {
    ca: Ca,
    engine: Engine,
    address: SocketAddr,
    backend: Backend,
    summaries: Receiver<Summary>,
    _running: (Option<Server>, Option<tokio::runtime::Runtime>),
}

impl Rig {
    fn new(driver: Driver, idle_timeout: Duration) -> Self {
        let (ca, backend, (report, summaries)) = (Ca::new("ca"), Backend::new(), mpsc::channel());
        let (engine, socket) =
            (Engine::new(config(&ca, &[], idle_timeout)).unwrap(), TcpListener::bind(loopback()).unwrap());
        let (address, upstream) = (socket.local_addr().unwrap(), backend.address());
        let _running = if driver == Driver::EventLoop {
            let builder = Server::builder(&engine).workers(1).socket("p", socket);
            (Some(builder.start(move |_| Forward(upstream, report.clone())).unwrap()), None)
        } else {
            let runtime = tokio::runtime::Runtime::new().unwrap();
            let _inside = runtime.enter();
            socket.set_nonblocking(true).unwrap();
            let listener = TlsListener::new(&engine, "p", socket.try_into().unwrap()).unwrap();
            runtime.spawn(forward(listener, upstream, driver, report));
            (None, Some(runtime))
        };
        Self { ca, engine, address, backend, summaries, _running }
    }

    fn open(&self) -> (Tls, TcpStream) {
        let mut tls = connect(&Client::default(), self.address, NAME).unwrap();
        tls.sock.set_nodelay(true).unwrap();
        tls.flush().unwrap();
        let upstream = self.backend.accept();
        // A fixed size, so that the kernel does not take megabytes on a slow reader's behalf.
        [&tls.sock, &upstream]
            .iter()
            .for_each(|socket| SockRef::from(*socket).set_recv_buffer_size(128 << 10).unwrap());
        (tls, upstream)
    }

    fn ended(&self) -> Summary {
        self.summaries.recv_timeout(PATIENCE).unwrap()
    }
}

fn config(ca: &Ca, revoked: &[&Leaf], idle_timeout: Duration) -> Config {
    let clients = ClientValidation::new(ClientMode::Optional).ca(ca.source()).crl(crl(ca, revoked));
    let port =
        PortConfig::named("p").certificate(ca.server(&[NAME]).certificate()).client_validation(clients);
    let mut limits = Limits::default();
    limits.idle_timeout = idle_timeout;
    Config::builder().limits(limits).port(port).build().unwrap()
}

async fn forward(mut listener: TlsListener, upstream: SocketAddr, driver: Driver, report: Sender<Summary>) {
    loop {
        let (client, report) = (listener.accept().await, report.clone());
        let upstream = tokio::net::TcpStream::connect(upstream).await.unwrap();
        tokio::spawn(async move {
            let relayed = match driver {
                Driver::Tokio => client.relay(upstream).await,
                _ => {
                    client
                        .relay_over(tokio::io::BufWriter::new(upstream), |layer| Some(layer.get_ref()))
                        .await
                }
            };
            report.send(summary(&relayed))
        });
    }
}

struct Forward(SocketAddr, Sender<Summary>);

impl Handler for Forward {
    type State = Relay;

    fn open(&mut self, conn: &mut Conn<'_>) -> io::Result<Relay> {
        Upstream::connect(self.0, conn, 0).map(Relay::new)
    }

    fn ready(&mut self, relay: &mut Relay, conn: &mut Conn<'_>) -> io::Result<()> {
        relay.advance(conn)
    }

    fn closed(&mut self, relay: Relay, _: &Closed) {
        let _ = self.1.send(summary(relay.relayed()));
    }
}
