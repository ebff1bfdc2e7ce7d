use std::io::{Read, Write};
use std::net::Shutdown;
use std::sync::{Arc, Barrier, mpsc};

use handclasp::config::{ClientValidation, ListenerConfig, ListenerMode, PortConfig};
use handclasp::{Group, Version};
use handclasp_tests::client::{Client, Offer};
use handclasp_tests::mtls::client;
use handclasp_tests::pair::take_output;
use handclasp_tests::pki::Ca;
use handclasp_tests::wire::{PATIENCE, ping, tcp};
use rustls::AlertDescription;

use super::{Driver, Plan, Rig, assert_closed, impatient, limits, port};

on_every_driver!(
    it_shows_the_hello_and_the_listener_s_tag,
    it_can_set_alpn_and_refuse,
    passthrough_replays_every_byte,
    a_certificate_may_come_later_while_others_are_served,
    the_deadline_runs_during_the_pause,
    nothing_in_it_weakens_validation,
);

fn it_shows_the_hello_and_the_listener_s_tag(driver: Driver) {
    let listener =
        ListenerConfig::new().certificate(Ca::new("ca").server(&["a.test"]).certificate()).tag(7u32);
    let (shown, seen) = mpsc::channel();
    let rig = driver.serve_with(PortConfig::named("test").listener(listener), limits(|_| {}), move |hello| {
        let names = (hello.sni().unwrap().to_string(), Vec::from_iter(hello.alpn().map(<[u8]>::to_vec)));
        let groups = (Vec::from_iter(hello.groups()), Vec::from_iter(hello.key_shares()));
        let tag = hello.listener().tag::<u32>().copied();
        shown.send((names, groups, hello.raw().to_vec(), hello.ja4(), tag, hello.peer())).unwrap();
        Plan::ByListener
    });
    let offer = Offer { alpn: vec!["h2", "http/1.1"], ..Offer::groups(&[Group::X25519, Group::Secp384r1]) };
    let mut tls = rig.dial(&offer.client(), "A.test");
    let sent = take_output(&mut tls.conn);
    tls.sock.write_all(&sent).unwrap();
    ping(&mut tls).unwrap();

    let (names, groups, raw, ja4, tag, peer) = seen.recv_timeout(PATIENCE).unwrap();
    assert_eq!(names, ("a.test".to_owned(), vec![b"h2".to_vec(), b"http/1.1".to_vec()]));
    assert_eq!(groups, (vec![29, 24], vec![29]));
    assert_eq!((raw, tag, peer), (sent, Some(7), tls.sock.local_addr().ok()));
    assert_eq!((&ja4[..4], &ja4[8..11], ja4.len()), ("t13d", "h2_", 36));
}

fn it_can_set_alpn_and_refuse(driver: Driver) {
    let rig = driver.serve_with(port().alpn(["h2"]), limits(|_| {}), |hello| {
        hello.set_alpn(["acme-tls/1"]);
        if hello.sni().is_some() { Plan::ByListener } else { Plan::Refuse }
    });
    let client = Offer { alpn: vec!["h2", "acme-tls/1"], ..Offer::default() }.client();
    assert_eq!(rig.alert(&client, "127.0.0.1"), AlertDescription::AccessDenied);
    assert_eq!(rig.event(), "refused refused");
    assert_eq!(rig.open(&client, "a.test").conn.alpn_protocol(), Some(&b"acme-tls/1"[..]));
}

fn passthrough_replays_every_byte(driver: Driver) {
    let raw = ListenerConfig::new().hostname("raw.test".parse().unwrap()).mode(ListenerMode::Passthrough);
    let rig = driver.serve_with(port().listener(raw), limits(|_| {}), |hello| {
        if hello.sni().unwrap().as_str() == "chosen.test" { Plan::Passthrough } else { Plan::ByListener }
    });
    for name in ["raw.test", "chosen.test"] {
        let mut sent = take_output(&mut Client::default().start(name));
        sent.extend(b"bytes behind the hello");
        let (mut socket, mut echoed) = (tcp(rig.address), Vec::new());
        sent.chunks(600).for_each(|piece| socket.write_all(piece).unwrap());
        socket.shutdown(Shutdown::Write).unwrap();
        socket.read_to_end(&mut echoed).unwrap();
        assert_eq!((echoed, rig.event()), ([&sent, &b"bye"[..]].concat(), format!("passed {name}")));
    }
    rig.open(&Client::default(), "a.test");
}

fn a_certificate_may_come_later_while_others_are_served(driver: Driver) {
    let (late, gate) = (Ca::new("ca").server(&["late.test"]), Arc::new(Barrier::new(2)));
    let (found, held) = (late.key_pair(), gate.clone());
    let rig = driver.serve_with(port(), limits(|_| {}), move |hello| {
        let (found, held) = (found.clone(), held.clone());
        match hello.sni().unwrap().as_str() {
            "late.test" => Plan::Later(Box::new(move || {
                held.wait();
                held.wait();
                Some(found)
            })),
            "missing.test" => Plan::Later(Box::new(|| None)),
            _ => Plan::ByListener,
        }
    });
    let mut tls = greet(&rig, "late.test");
    gate.wait();
    rig.open(&Client::default(), "a.test");
    assert_eq!(rig.alert(&Client::default(), "missing.test"), AlertDescription::AccessDenied);
    gate.wait();
    ping(&mut tls).unwrap();
    assert_eq!(tls.conn.peer_certificates().unwrap(), late.chain);
}

fn the_deadline_runs_during_the_pause(driver: Driver) {
    let (searches, _never_answered) = mpsc::channel();
    let rig = driver.serve_with(port(), impatient(), move |_| {
        let (answer, answered) = mpsc::channel();
        searches.send(answer).unwrap();
        Plan::Later(Box::new(move || answered.recv().ok()))
    });
    assert_closed(&mut greet(&rig, "a.test").sock);
    assert_eq!(rig.event(), "refused timeout");
}

fn nothing_in_it_weakens_validation(driver: Driver) {
    let ca = Ca::new("clients");
    let (own, port) =
        (ca.server(&["b.test"]).key_pair(), port().client_validation(ClientValidation::require(ca.source())));
    let rig = driver.serve_with(port, limits(|_| {}), move |hello| {
        let own = own.clone();
        hello.set_alpn([""; 0]);
        match hello.sni().unwrap().as_str() {
            "raw.test" => Plan::Passthrough,
            _ => Plan::Later(Box::new(move || Some(own))),
        }
    });
    assert_closed(&mut greet(&rig, "raw.test").sock);
    assert_eq!(rig.event(), "refused wrong_mode");
    for &version in Version::ALL {
        assert_eq!(rig.alert(&client(version, None), "b.test"), AlertDescription::CertificateRequired);
        assert!(rig.event().starts_with("refused"));
        rig.open(&client(version, &ca.client("good")), "b.test");
        assert_eq!(rig.event(), "verified");
    }
}

/// A connection that has sent its hello and no more.
pub(super) fn greet(rig: &Rig, name: &str) -> handclasp_tests::wire::Tls {
    let mut tls = rig.dial(&Client::default(), name);
    tls.sock.write_all(&take_output(&mut tls.conn)).unwrap();
    tls
}
