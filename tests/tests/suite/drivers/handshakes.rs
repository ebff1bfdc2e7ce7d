use std::io::{Read, Write};
use std::time::Duration;

use handclasp::config::{ClientValidation, ProxyProtocol};
use handclasp::{FailureKind, Group, Profile, Version};
use handclasp_tests::client::{Client, Offer};
use handclasp_tests::mtls::{client, crl};
use handclasp_tests::pair::take_output;
use handclasp_tests::pki::Ca;
use handclasp_tests::wire::{ping, tcp, wait_until};
use rustls::{AlertDescription, HandshakeKind, StreamOwned};

use super::{Driver, Plan, alert_in, limits, pattern, port};

on_every_driver!(
    both_versions_finish_and_resume,
    a_better_group_takes_a_retry,
    clients_are_judged_and_told_why,
    a_refused_client_that_keeps_sending_gets_its_alert,
    a_refused_client_that_never_closes_is_let_go,
    a_handshake_may_come_a_byte_at_a_time,
    a_peer_that_leaves_is_one_event,
    an_old_client_is_told_that_its_version_is_the_fault,
    a_proxy_header_gives_the_peer,
);

fn both_versions_finish_and_resume(driver: Driver) {
    let rig = driver.serve(port());
    for &version in Version::ALL {
        let client = client(version, None);
        for (kind, event) in [(HandshakeKind::Full, "none"), (HandshakeKind::Resumed, "resumed none")] {
            let tls = rig.open(&client, "a.test");
            assert_eq!(tls.conn.protocol_version().map(u16::from), Some(version.code()));
            assert_eq!((tls.conn.handshake_kind(), &*rig.event()), (Some(kind), event));
        }
    }
    assert_eq!(rig.port().stats().established().map(|each| each.count).sum::<u64>(), 4);
    wait_until("none is open", || rig.port().stats().open() == 0);
    assert!(rig.events.try_recv().is_err());
}

fn a_better_group_takes_a_retry(driver: Driver) {
    let rig = driver.serve(port());
    let tls = rig.open(&Offer::groups(&[Group::X25519, Group::X25519MlKem768]).client(), "a.test");
    assert_eq!(tls.conn.handshake_kind(), Some(HandshakeKind::FullWithHelloRetryRequest));
    let group = tls.conn.negotiated_key_exchange_group().unwrap().name();
    assert_eq!((u16::from(group), rig.port().stats().hello_retries()), (Group::X25519MlKem768.code(), 1));
}

fn clients_are_judged_and_told_why(driver: Driver) {
    let ca = Ca::new("clients");
    let (good, revoked, stranger) = (ca.client("good"), ca.client("revoked"), Ca::new("other").client("x"));
    let validation = ClientValidation::require(ca.source()).crl(crl(&ca, &[&revoked]));
    let rig = driver.serve(port().client_validation(validation));
    for &version in Version::ALL {
        let returning = client(version, &good);
        for event in ["verified", "resumed verified"] {
            rig.open(&returning, "a.test");
            assert_eq!(rig.event(), event);
        }
        let refused = [
            (None, AlertDescription::CertificateRequired),
            (Some(&revoked), AlertDescription::CertificateRevoked),
            (Some(&stranger), AlertDescription::UnknownCA),
        ];
        for (leaf, alert) in refused {
            assert_eq!(rig.alert(&client(version, leaf), "a.test"), alert, "{version:?}");
            assert!(rig.event().starts_with("refused"));
        }
    }
    assert_eq!(rig.port().stats().failed(FailureKind::ClientCertificate), 6);
}

fn a_refused_client_that_keeps_sending_gets_its_alert(driver: Driver) {
    let rig = driver.serve(port().client_validation(ClientValidation::require(Ca::new("ca").source())));
    let mut tls = rig.dial(&client(Version::Tls13, None), "a.test");
    tls.conn.complete_io(&mut tls.sock).unwrap();
    assert!(rig.event().starts_with("refused"));
    // A closed socket would answer the first of these with a reset, and fail the rest.
    for _ in 0..20 {
        tls.conn.writer().write_all(&pattern(50_000)).unwrap();
        tls.sock.write_all(&take_output(&mut tls.conn)).unwrap();
    }
    assert_eq!(alert_in(&tls.read(&mut [0]).unwrap_err()), AlertDescription::CertificateRequired);
}

fn a_refused_client_that_never_closes_is_let_go(driver: Driver) {
    let rig = driver.serve_with(port(), limits(|_| {}), |_| Plan::Refuse);
    let mut tls = rig.dial(&Client::default(), "a.test");
    assert_eq!(alert_in(&ping(&mut tls).unwrap_err()), AlertDescription::AccessDenied);
    wait_until("the socket is closed", || tls.sock.write_all(b"more").is_err());
}

fn a_handshake_may_come_a_byte_at_a_time(driver: Driver) {
    struct Bytewise(std::net::TcpStream);
    impl Read for Bytewise {
        fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
            self.0.read(buffer)
        }
    }
    impl Write for Bytewise {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            std::thread::sleep(Duration::from_micros(20));
            self.0.write(&bytes[..bytes.len().min(1)])
        }
        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    let rig = driver.serve_with(port(), limits(|_| {}), |_| Plan::ByListener);
    for &version in Version::ALL {
        ping(&mut StreamOwned::new(client(version, None).start("a.test"), Bytewise(tcp(rig.address))))
            .unwrap();
    }
}

fn a_peer_that_leaves_is_one_event(driver: Driver) {
    let (rig, hello) = (driver.serve(port()), take_output(&mut Client::default().start("a.test")));
    let cases: [(&[u8], _); 5] = [
        (b"", "empty_probe"),
        (&hello[..3], "peer_closed"),
        (&hello[..hello.len() - 1], "peer_closed"),
        (&hello, "peer_closed"),
        (b"GET / HTTP/1.1\r\n\r\n", "plain_http"),
    ];
    for (bytes, kind) in cases {
        tcp(rig.address).write_all(bytes).unwrap();
        assert_eq!(rig.event(), format!("refused {kind}"));
    }
    assert!(rig.port().stats().pending() == 0 && rig.events.try_recv().is_err());
}

fn a_proxy_header_gives_the_peer(driver: Driver) {
    let port = port().accept_proxy_protocol(ProxyProtocol::from_networks(["127.0.0.0/8"]).unwrap());
    let rig = driver.serve_with(port, limits(|_| {}), |hello| match hello.peer() {
        Some(peer) if peer.to_string() == "192.0.2.1:5000" => Plan::ByListener,
        _ => Plan::Refuse,
    });
    let mut tls = rig.dial(&Client::default(), "a.test");
    tls.sock.write_all(b"PROXY TCP4 192.0.2.1 192.0.2.2 5000 443\r\n").unwrap();
    ping(&mut tls).unwrap();
}

fn an_old_client_is_told_that_its_version_is_the_fault(driver: Driver) {
    let rig = driver.serve(port().profile(Profile::modern()));
    assert_eq!(rig.alert(&client(Version::Tls12, None), "a.test"), AlertDescription::ProtocolVersion);
}
