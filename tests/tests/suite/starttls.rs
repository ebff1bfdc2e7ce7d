//! A PROXY header, then words in the clear, then TLS.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::ops::ControlFlow::{Break, Continue};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use handclasp::config::{Config, Limits, PortConfig, ProxyProtocol};
use handclasp::stream::ReadProxyHeader;
use handclasp::tokio::TlsAcceptor;
use handclasp::{Engine, FailureKind, Moment, Port, Session};
use handclasp_tests::client::Client;
use handclasp_tests::pki::Ca;
use handclasp_tests::wire::{PATIENCE, loopback, tcp};
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

fn engine(allow_direct: bool, change: impl FnOnce(&mut Limits)) -> Engine {
    let balancers = ProxyProtocol::from_networks(["127.0.0.1/32"]).unwrap().allow_direct(allow_direct);
    let port = PortConfig::named("p").certificate(Ca::new("ca").server(&["a.test"]).certificate());
    let mut limits = Limits::default();
    limits.handshake_timeout = PATIENCE;
    change(&mut limits);
    Engine::new(Config::builder().limits(limits).port(port.accept_proxy_protocol(balancers)).build().unwrap())
        .unwrap()
}

/// It sends its first word together with the header, and gives the socket that the server accepted.
fn client() -> (TcpStream, SocketAddr, JoinHandle<()>) {
    let listener = TcpListener::bind(loopback()).unwrap();
    let mut socket = tcp(listener.local_addr().unwrap());
    let client = thread::spawn(move || {
        socket.write_all(&[V1, b"STARTTLS"].concat()).unwrap();
        socket.read_exact(&mut [0; 2]).unwrap();
        let mut tls = rustls::StreamOwned::new(Client::default().start("a.test"), socket);
        tls.read_to_end(&mut Vec::new()).unwrap();
    });
    let (socket, peer) = listener.accept().unwrap();
    (socket, peer, client)
}

/// The outcomes that a port has counted, and the handshakes that it has under way.
fn counts(port: &Port) -> (u64, Vec<(FailureKind, u64)>, u64) {
    let stats = port.stats();
    let failed =
        FailureKind::ALL.iter().map(|kind| (*kind, stats.failed(*kind))).filter(|(_, count)| *count > 0);
    (stats.established().map(|each| each.count).sum(), failed.collect(), stats.pending())
}

fn assert_is_the_proxied_client(session: &Session) {
    let addresses = [session.peer(), session.arrival().proxied_destination()];
    assert_eq!(addresses, ["192.0.2.7:50312", "10.0.0.2:25"].map(|each| each.parse().ok()));
    assert_eq!(counts(session.port()), (1, vec![], 0));
}

#[tokio::test]
async fn on_tokio_the_header_is_read_first_and_its_client_is_handed_on() {
    let (acceptor, (socket, peer, client)) =
        (TlsAcceptor::new(&engine(false, |_| ()), "p").unwrap(), client());
    socket.set_nonblocking(true).unwrap();
    let mut socket = tokio::net::TcpStream::from_std(socket).unwrap();
    let remote = acceptor.read_proxy_header(&mut socket, peer).await.unwrap();
    assert_eq!(&socket.read_u64().await.unwrap().to_be_bytes(), b"STARTTLS");
    socket.write_all(b"OK").await.unwrap();
    let stream = acceptor.accept_tcp_from(socket, remote).await.unwrap();
    assert_is_the_proxied_client(stream.session());
    stream.close().await.unwrap();
    client.join().unwrap();
}

#[test]
fn so_it_is_on_a_blocking_socket() {
    let (port, (mut socket, peer, client), mut word) =
        (engine(false, |_| ()).ports().remove(0), client(), [0; 8]);
    let remote = handclasp::stream::read_proxy_header(&port, &mut socket, peer).unwrap();
    socket.read_exact(&mut word).unwrap();
    assert_eq!(&word, b"STARTTLS");
    socket.write_all(b"OK").unwrap();
    let mut stream = handclasp::stream::accept(&port, socket, remote).unwrap();
    assert_is_the_proxied_client(stream.session());
    stream.close_write().unwrap();
    client.join().unwrap();
}

#[test]
fn however_a_header_is_cut_what_follows_it_is_left() {
    let port = engine(false, |_| ()).ports().remove(0);
    let v2 = |command, body: &[u8]| {
        [b"\r\n\r\n\0\r\nQUIT\n", &[command, 0x11, 0, body.len() as u8][..], body].concat()
    };
    let (client, balancer) = ("192.0.2.7:50312".parse().unwrap(), loopback());
    for (header, peer) in [
        (V1.to_vec(), client),
        (b"PROXY TCP4 192.0.2.7 10.0.0.2 50312 587\r\n".to_vec(), client),
        (b"PROXY UNKNOWN\r\n".to_vec(), balancer),
        (v2(0x21, &[192, 0, 2, 7, 10, 0, 0, 2, 0xc4, 0x88, 0, 25, 4, 0, 1, 0]), client),
        (v2(0x20, &[]), balancer),
    ] {
        for cut in 0..header.len() {
            let rest = [&header[cut..], b"\r\nEHLO"].concat();
            let (mut first, mut rest, now) = (&header[..cut], &rest[..], Moment::now());
            let reader = port.read_proxy_header(balancer, now).unwrap().continue_value().unwrap();
            let reader = reader.receive(&mut first, now).unwrap().continue_value().unwrap();
            assert!(first.is_empty() && (1..=header.len() - cut).contains(&reader.wanted()));
            let remote = reader.receive(&mut rest, now).unwrap().break_value().unwrap();
            assert_eq!((remote.peer(), rest), (Some(peer), &b"\r\nEHLO"[..]));
        }
    }
    assert_eq!(counts(&port), (0, vec![], 0));
}

#[tokio::test]
async fn a_stranger_is_refused_or_served_directly_and_is_never_believed() {
    let stranger: SocketAddr = "192.0.2.9:1".parse().unwrap();
    let (mut near, mut far) = duplex(1024);
    let strict = engine(false, |_| ()).ports().remove(0);
    let failure = handclasp::tokio::read_proxy_header(&strict, &mut near, stranger).await.unwrap_err();
    assert_eq!(failure.kind(), FailureKind::UntrustedProxy);
    assert_eq!(counts(&strict), (0, vec![(FailureKind::UntrustedProxy, 1)], 0));

    far.write_all(V1).await.unwrap();
    let open = engine(true, |_| ()).ports().remove(0);
    let remote = handclasp::tokio::read_proxy_header(&open, &mut near, stranger).await.unwrap();
    assert_eq!((remote.peer(), near.read_u8().await.unwrap()), (Some(stranger), b'P'));
}

#[tokio::test(start_paused = true)]
async fn a_header_that_is_wrong_endless_or_late_is_a_counted_failure() {
    let endless = [&b"PROXY "[..], &[b'x'; 200]].concat();
    for (sent, kind, took) in [
        (&b"EHLO\r\n"[..], FailureKind::InvalidProxyHeader, Duration::ZERO),
        (&endless, FailureKind::InvalidProxyHeader, Duration::ZERO),
        (&V1[..20], FailureKind::Timeout, PATIENCE),
    ] {
        let (engine, (mut near, mut far)) = (engine(false, |_| ()), duplex(1024));
        far.write_all(sent).await.unwrap();
        let (acceptor, began) = (TlsAcceptor::new(&engine, "p").unwrap(), tokio::time::Instant::now());
        assert_eq!(acceptor.read_proxy_header(&mut near, loopback()).await.unwrap_err().kind(), kind);
        assert_eq!(began.elapsed().as_secs(), took.as_secs());
        assert_eq!(counts(&engine.ports()[0]), (0, vec![(kind, 1)], 0));
    }
}

#[test]
fn on_a_poll_of_ones_own_a_stalled_header_gives_way_at_the_cap() {
    let port = engine(false, |limits| limits.max_pending_handshakes = 1).ports().remove(0);
    let listener = TcpListener::bind(loopback()).unwrap();
    let [(_silent, mut first, stalled), (mut far, mut second, reading)] = [(); 2].map(|()| {
        let (far, (mut near, peer)) = (tcp(listener.local_addr().unwrap()), listener.accept().unwrap());
        near.set_nonblocking(true).unwrap();
        let Continue(reading) = ReadProxyHeader::start(&port, &mut near, peer).unwrap() else { panic!() };
        (far, near, reading)
    });
    assert_eq!(stalled.advance(&mut first).unwrap_err().kind(), FailureKind::TooManyHandshakes);

    far.write_all(V1).unwrap();
    second.set_nonblocking(false).unwrap();
    let Break(remote) = reading.advance(&mut second).unwrap() else { panic!() };
    assert_eq!(remote.peer(), "192.0.2.7:50312".parse().ok());
}

#[test]
fn a_second_header_after_starttls_is_not_believed() {
    let (port, now) = (engine(false, |_| ()).ports().remove(0), Moment::now());
    let reader = port.read_proxy_header(loopback(), now).unwrap().continue_value().unwrap();
    let remote = reader.receive(&mut &b"PROXY UNKNOWN\r\n"[..], now).unwrap().break_value().unwrap();
    let failure = port.handshake(remote, now).receive(&mut V1.to_vec(), now, &mut Vec::new()).unwrap_err();
    assert_eq!((failure.kind(), failure.peer()), (FailureKind::NotTls, Some(loopback())));
}

const V1: &[u8] = b"PROXY TCP4 192.0.2.7 10.0.0.2 50312 25\r\n";
