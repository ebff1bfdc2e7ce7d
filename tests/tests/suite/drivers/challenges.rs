//! A CA's TLS-ALPN-01 validation, which must be answered and must open no way in.

use std::io::{Read, Write};

use handclasp::config::{AcmeConfig, ClientValidation, Config, ListenerConfig, ListenerMode};
use handclasp::supply::Supplier;
use handclasp::{Engine, Group, Version};
use handclasp_tests::client::Offer;
use handclasp_tests::pair::take_output;
use handclasp_tests::pki::Ca;
use handclasp_tests::wire::ping;
use rustls::{AlertDescription, HandshakeKind};

use super::{Driver, Plan, Rig, port};

on_every_driver!(it_gets_only_the_certificate_and_only_while_pending, a_backend_may_answer_its_own);

fn it_gets_only_the_certificate_and_only_while_pending(driver: Driver) {
    let ca = Ca::new("clients");
    let rig = serve(driver, port().client_validation(ClientValidation::require(ca.source())));
    let (proof, member) = (Ca::new("proof").server(&["a.test"]), ca.client("member"));
    // With a key share that costs a retry, and with neither.
    for offer in [
        Offer::default(),
        Offer::groups(&[Group::X25519, Group::X25519MlKem768]),
        Offer::only(Version::Tls12),
    ] {
        let ordinary = offer.client().presenting(&member);
        let validator = ordinary.offering(&Offer { alpn: vec![ACME], ..offer.clone() });
        let is_turned_away = |name| {
            assert_eq!(rig.alert(&validator, name), AlertDescription::NoApplicationProtocol);
            assert_eq!(rig.event(), "refused no_common_alpn");
        };
        is_turned_away("a.test");

        let challenge = Supplier::new(&rig.engine).challenge(&"a.test".parse().unwrap(), proof.key_pair());
        rig.open(&ordinary, "a.test");
        assert_eq!(rig.event(), "verified");
        let mut tls = rig.dial(&validator, "a.test");
        let mut answer = Vec::new();
        tls.write_all(b"ping").and_then(|()| tls.read_to_end(&mut answer)).unwrap();
        assert_eq!((answer.len(), tls.conn.alpn_protocol()), (0, Some(ACME.as_bytes())));
        assert!(
            tls.conn.peer_certificates().unwrap() == proof.chain && tls.conn.tls13_tickets_received() == 0
        );
        assert_ne!(tls.conn.handshake_kind(), Some(HandshakeKind::Resumed));
        assert_eq!(rig.event(), "refused acme_challenge");

        is_turned_away("b.test");
        let mut mixed = rig.dial(&Offer { alpn: vec![ACME, "h2"], ..offer }.client(), "a.test");
        assert!(
            ping(&mut mixed).is_err()
                && mixed.conn.peer_certificates().is_none_or(|chain| chain != proof.chain)
        );
        assert_eq!(rig.event(), "refused no_certificate");
        drop(challenge);
        is_turned_away("a.test");
    }
}

fn a_backend_may_answer_its_own(driver: Driver) {
    let rig = serve(
        driver,
        port().listener(
            ListenerConfig::new().hostname("b.test".parse().unwrap()).mode(ListenerMode::Passthrough),
        ),
    );
    let _socket = rig
        .sending(&take_output(&mut Offer { alpn: vec![ACME], ..Offer::default() }.client().start("b.test")));
    assert_eq!(rig.event(), "passed b.test");
}

fn serve(driver: Driver, port: handclasp::config::PortConfig) -> Rig {
    let mut acme = AcmeConfig::new("https://ca.invalid/");
    acme.accept_terms = true;
    let engine =
        Engine::new(Config::builder().acme(acme).state_dir("unused").port(port).build().unwrap()).unwrap();
    driver.join(&engine, |_| Plan::ByListener)
}

const ACME: &str = "acme-tls/1";
