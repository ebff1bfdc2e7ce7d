//! The sans-IO handshake: cuts, deadlines, bad input, ALPN, tickets between ports, and its events.

use std::io::Write;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use handclasp::config::{ClientValidation, Config, PortConfig, ProxyProtocol, Tickets};
use handclasp::{Cipher, Engine, Event, FailureKind, Moment, Port, Profile, RejectionReason, Step, Version};
use handclasp_tests::client::{Client, Offer};
use handclasp_tests::config;
use handclasp_tests::pair::{Meeting, connect, take_output};
use handclasp_tests::pki::Ca;
use rustls::AlertDescription;

fn open_port(name: &str) -> PortConfig {
    PortConfig::named(name).certificate(Ca::new("ca").server(&["a.test"]).certificate())
}

/// How the port ends a connection that starts with `bytes`, and what it sends.
fn answer(port: &Port, bytes: &[u8]) -> (FailureKind, Vec<u8>) {
    let (now, mut out) = (Moment::now(), Vec::new());
    let failure = port.handshake(None, now).receive(&mut bytes.to_vec(), now, &mut out).unwrap_err();
    (failure.kind(), out)
}

#[test]
fn cuts_make_no_difference_and_data_behind_the_handshake_is_kept() {
    let ca = Ca::new("clients");
    let port =
        handclasp_tests::port(open_port("p").client_validation(ClientValidation::require(ca.source())));
    for version in Version::ALL {
        for segment in [1, 2, 5, 40, 512, usize::MAX] {
            let client = Offer::only(*version).client().presenting(&ca.client("deck"));
            let mut meeting = Meeting::new(&port, &client, "a.test", Moment::now());
            meeting.segment = segment;
            meeting.client.writer().write_all(b"early").unwrap();
            let mut pair = meeting.finish().unwrap();
            assert_eq!(pair.session().client().verified().unwrap().subject(), "CN=deck");
            assert_eq!(pair.upload(b" late", segment), b"early late");
        }
    }
}

#[test]
fn garbage_and_plain_http_get_a_typed_reason() {
    let port = handclasp_tests::port(open_port("p"));
    assert_eq!(answer(&port, b"GET / HTTP/1.1\r\n\r\n"), (FailureKind::PlainHttp, vec![]));
    assert_eq!(answer(&port, &[0xff; 64]), (FailureKind::NotTls, vec![]));
    assert_eq!(
        answer(&port, &[22, 3, 1, 0, 5, 1, 0, 0, 1, 0]),
        (FailureKind::MalformedHello, vec![21, 3, 3, 0, 2, 2, 50])
    );
    assert_eq!(port.handshake(None, Moment::now()).peer_closed().kind(), FailureKind::EmptyProbe);
}

#[test]
fn the_deadline_is_absolute() {
    let (port, start) = (handclasp_tests::port(open_port("p")), Moment::now());
    let mut hello = take_output(&mut Client::default().start("a.test"));
    let mut handshake = port.handshake(None, start);
    for (second, byte) in (1..).zip(hello.chunks_mut(1)) {
        match handshake.receive(byte, start + Duration::from_secs(second), &mut Vec::new()) {
            Ok(Step::Pending(next)) => handshake = next,
            other => return assert_eq!((second, other.unwrap_err().kind()), (60, FailureKind::Timeout)),
        }
    }
    panic!("the hello ran out first");
}

#[test]
fn alpn_follows_the_server_s_order() {
    let offering = |alpn: &[&'static str]| Offer { alpn: alpn.to_vec(), ..Offer::default() }.client();
    let port = handclasp_tests::port(open_port("p").alpn(["h2", "http/1.1"]));
    assert_eq!(
        connect(&port, &offering(&["http/1.1", "h2"]), "a.test").unwrap().session().alpn(),
        Some(&b"h2"[..])
    );
    assert_eq!(connect(&port, &offering(&[]), "a.test").unwrap().session().alpn(), None);
    let refused = connect(&port, &offering(&["smtp"]), "a.test").unwrap_err();
    assert_eq!(
        (refused.failure.kind(), refused.alert()),
        (FailureKind::NoCommonAlpn, Some(AlertDescription::NoApplicationProtocol))
    );
    let silent = handclasp_tests::port(open_port("p"));
    assert_eq!(connect(&silent, &offering(&["h2"]), "a.test").unwrap().session().alpn(), None);
}

#[test]
fn suites_follow_the_server_s_order_unless_a_tls13_client_leads_with_chacha() {
    use Cipher::*;
    let port = handclasp_tests::port(
        open_port("p").profile(Profile::default().with_ciphers([EcdsaAes256Gcm, EcdsaAes128Gcm])),
    );
    let agreed = |ciphers: &[Cipher]| {
        let client = Offer { ciphers: ciphers.to_vec(), ..Offer::only(ciphers[0].version()) }.client();
        connect(&port, &client, "a.test")
            .map(|pair| pair.session().cipher())
            .map_err(|refused| refused.failure.kind())
    };
    assert_eq!(agreed(&[Aes256Gcm, Aes128Gcm]), Ok(Aes128Gcm));
    assert_eq!(agreed(&[ChaCha20Poly1305, Aes128Gcm]), Ok(ChaCha20Poly1305));
    assert_eq!(agreed(&[EcdsaAes128Gcm, EcdsaAes256Gcm]), Ok(EcdsaAes256Gcm));
    assert_eq!(agreed(&[EcdsaChaCha20Poly1305]), Err(FailureKind::NoCommonCipher));
}

#[test]
fn a_ticket_from_an_open_port_gains_nothing_on_a_validating_one() {
    let strict =
        open_port("strict").client_validation(ClientValidation::require(Ca::new("clients").source()));
    let [open, strict] =
        Engine::new(config([open_port("open"), strict])).unwrap().ports().try_into().unwrap();
    for version in Version::ALL {
        let client = Offer::only(*version).client();
        assert!(!connect(&open, &client, "a.test").unwrap().session().resumed());
        assert!(connect(&open, &client, "a.test").unwrap().session().resumed());
        let refused = connect(&strict, &client, "a.test").unwrap_err();
        assert_eq!(refused.failure.rejection().unwrap().reason(), RejectionReason::NoCertificate);
    }
}

#[test]
fn with_tickets_off_nothing_resumes() {
    let config =
        Config::builder().tickets(Tickets::new().enabled(false)).port(open_port("p")).build().unwrap();
    let port = Engine::new(config).unwrap().port("p").unwrap();
    for version in Version::ALL {
        let client = Offer::only(*version).client();
        assert!((0..2).all(|_| !connect(&port, &client, "a.test").unwrap().session().resumed()));
    }
}

#[test]
fn a_proxy_header_is_read_only_from_a_listed_proxy() {
    let proxies = ProxyProtocol::from_networks(["10.0.0.0/8"]).unwrap();
    let (hello, now) = (take_output(&mut Client::default().start("a.test")), Moment::now());
    let proxied = [&b"PROXY TCP4 192.0.2.1 192.0.2.2 5 443\r\n"[..], &hello].concat();
    let seen = |allow_direct, peer: &str, bytes: &[u8]| {
        let port = handclasp_tests::port(
            open_port("p").accept_proxy_protocol(proxies.clone().allow_direct(allow_direct)),
        );
        match port.handshake(Some(peer.parse().unwrap()), now).receive(
            &mut bytes.to_vec(),
            now,
            &mut Vec::new(),
        ) {
            Ok(Step::Hello(paused)) if paused.raw() == hello => Ok(paused.peer().unwrap().to_string()),
            other => Err(other.unwrap_err().kind()),
        }
    };
    assert_eq!(seen(false, "10.0.0.1:1", &proxied), Ok("192.0.2.1:5".into()));
    assert_eq!(seen(false, "[::ffff:10.0.0.1]:1", &proxied), Ok("192.0.2.1:5".into()));
    assert_eq!(seen(true, "10.0.0.1:1", &hello), Err(FailureKind::InvalidProxyHeader));
    assert_eq!(seen(false, "11.0.0.1:1", &hello), Err(FailureKind::UntrustedProxy));
    assert_eq!(seen(true, "11.0.0.1:1", &hello), Ok("11.0.0.1:1".into()));
    assert_eq!(seen(true, "11.0.0.1:1", &proxied), Err(FailureKind::NotTls));
}

#[test]
fn every_handshake_gives_one_event_and_one_count() {
    let engine = Engine::new(config([open_port("p")])).unwrap();
    let (port, events) = (engine.port("p").unwrap(), Arc::new(Mutex::new(Vec::new())));
    let log = events.clone();
    engine.set_observer(move |event| {
        log.lock().unwrap().push(if let Event::Failed(failure) = event {
            failure.kind().name()
        } else {
            "ok"
        })
    });

    let pair = connect(&port, &Client::default(), "a.test").unwrap();
    answer(&port, b"GET /");
    let dropped = port.handshake(None, Moment::now());
    assert_eq!((port.stats().pending(), port.stats().open()), (1, 1));
    drop((dropped, pair));

    assert_eq!(*events.lock().unwrap(), ["ok", "plain_http", "abandoned"]);
    let stats = port.stats();
    assert_eq!(
        Vec::from_iter(stats.established().map(|each| (each.version, each.group, each.resumed, each.count))),
        [(Version::Tls13, Some(handclasp::Group::X25519MlKem768), false, 1)]
    );
    assert_eq!((stats.failed(FailureKind::PlainHttp), stats.pending(), stats.open()), (1, 0, 0));
    assert_eq!(stats.latency().last().map(|bucket| (bucket.at_most, bucket.count)), Some((Duration::MAX, 1)));
}

#[test]
fn a_removed_port_refuses_until_it_comes_back() {
    let engine = Engine::new(config([open_port("a")])).unwrap();
    let port = engine.port("a").unwrap();
    assert!(!engine.reload(config([open_port("b")])).has_errors());
    assert_eq!(
        connect(&port, &Client::default(), "a.test").unwrap_err().failure.kind(),
        FailureKind::PortRemoved
    );
    assert!(!engine.reload(config([open_port("a")])).has_errors());
    connect(&port, &Client::default(), "a.test").unwrap();
}

#[test]
fn the_key_log_holds_the_client_s_secrets() {
    #[derive(Debug, Default)]
    struct Lines(Mutex<Vec<String>>);
    impl rustls::KeyLog for Lines {
        fn log(&self, label: &str, random: &[u8], secret: &[u8]) {
            let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
            self.0.lock().unwrap().push(format!("{label} {} {}", hex(random), hex(secret)));
        }
    }
    let (engine, file) =
        (Engine::new(config([open_port("p")])).unwrap(), tempfile::NamedTempFile::new().unwrap());
    engine.danger_log_keys(file.reopen().unwrap());
    let (mut client, theirs) = (Client::default(), Arc::new(Lines::default()));
    client.config.key_log = theirs.clone();
    connect(&engine.ports()[0], &client, "a.test").unwrap();
    let (ours, theirs) = (std::fs::read_to_string(file.path()).unwrap(), theirs.0.lock().unwrap());
    assert!(theirs.len() >= 4 && theirs.iter().all(|line| ours.lines().any(|own| own == line)), "{ours}");
}
