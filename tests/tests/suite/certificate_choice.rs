//! Which listener and certificate a name gets.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use handclasp::config::{Delegation, ListenerConfig, ListenerMode, PortConfig};
use handclasp::{Cipher, Engine, FailureKind, Port, Version};
use handclasp_tests::client::{Client, Offer};
use handclasp_tests::pair::connect;
use handclasp_tests::pki::{Ca, DAY, Leaf, server_params};
use rustls::{AlertDescription, SignatureScheme};

const NO_SNI: &str = "127.0.0.1";

fn listing(leaves: &[&Leaf]) -> ListenerConfig {
    leaves.iter().fold(ListenerConfig::new(), |listener, leaf| listener.certificate(leaf.certificate()))
}

fn port(listeners: impl IntoIterator<Item = ListenerConfig>) -> Port {
    handclasp_tests::port(listeners.into_iter().fold(PortConfig::named("p"), PortConfig::listener))
}

#[track_caller]
fn assert_serves(port: &Port, offer: &Offer, name: &str, leaf: &Leaf) {
    assert!(
        connect(port, &offer.client(), name).unwrap().served() == &leaf.chain[0],
        "{name} got another certificate"
    );
}

#[test]
fn listeners_go_from_exact_to_longest_wildcard_to_catch_all_in_any_order() {
    let leaf = Ca::new("ca").server(&["x.test"]);
    let named = |name: &str| listing(&[&leaf]).hostname(name.parse().unwrap());
    let mut listeners = vec![named("a.t.x.test"), named("*.t.x.test"), named("*.x.test"), listing(&[&leaf])];
    for _ in 0..2 {
        let port = port(listeners.clone());
        for (sni, expected) in [
            ("A.T.x.test", "a.t.x.test"),
            ("b.a.t.x.test", "*.t.x.test"),
            ("t.x.test", "*.x.test"),
            ("x.test", "default"),
            (NO_SNI, "default"),
        ] {
            assert_eq!(
                connect(&port, &Client::default(), sni).unwrap().session().listener().name(),
                expected
            );
        }
        listeners.reverse();
    }
}

#[test]
fn an_unknown_name_gets_unrecognized_name() {
    let port = port([listing(&[&Ca::new("ca").server(&["a.test"])]).hostname("a.test".parse().unwrap())]);
    for name in ["b.test", "b.a.test", NO_SNI] {
        let refused = connect(&port, &Client::default(), name).unwrap_err();
        assert_eq!(
            (refused.failure.kind(), refused.alert()),
            (FailureKind::UnknownName, Some(AlertDescription::UnrecognisedName))
        );
    }
}

#[test]
fn a_closed_listener_keeps_its_names_and_sends_nothing() {
    let closed = ListenerConfig::new().hostname("b.test".parse().unwrap()).mode(ListenerMode::Close);
    let port = port([listing(&[&Ca::new("ca").server(&["*.test"])]), closed]);
    let refused = connect(&port, &Client::default(), "b.test").unwrap_err();
    assert_eq!((refused.failure.kind(), refused.client_error), (FailureKind::ListenerClosed, None));
}

#[test]
fn a_certificate_s_wildcard_covers_one_label_and_the_first_listed_is_the_default() {
    let ca = Ca::new("ca");
    let (first, wild, exact) =
        (ca.server(&["first.test"]), ca.server(&["*.x.test"]), ca.server(&["A.X.TEST"]));
    let port = port([listing(&[&first, &wild, &exact])]);
    for (name, leaf) in [
        ("a.x.test", &exact),
        ("b.x.test", &wild),
        ("a.b.x.test", &first),
        ("x.test", &first),
        (NO_SNI, &first),
    ] {
        assert_serves(&port, &Offer::default(), name, leaf);
    }
}

#[test]
fn each_client_gets_the_key_type_that_it_can_use() {
    let ca = Ca::new("ca");
    let (rsa, ecdsa) = (ca.server_with(&["a.test"], &rcgen::PKCS_RSA_SHA256), ca.server(&["a.test"]));
    let port = port([listing(&[&rsa, &ecdsa])]);
    let tls12 = |cipher| Offer { ciphers: vec![cipher], ..Offer::only(Version::Tls12) };
    let rsa_only = Offer { schemes: vec![SignatureScheme::RSA_PSS_SHA256], ..Offer::default() };
    let without_p256 = Offer { groups: vec![handclasp::Group::X25519], ..Offer::only(Version::Tls12) };
    for name in ["a.test", NO_SNI] {
        assert_serves(&port, &Offer::default(), name, &ecdsa);
        assert_serves(&port, &rsa_only, name, &rsa);
        assert_serves(&port, &tls12(Cipher::RsaAes128Gcm), name, &rsa);
        assert_serves(&port, &tls12(Cipher::EcdsaAes128Gcm), name, &ecdsa);
        assert_serves(&port, &without_p256, name, &rsa);
    }
    let neither = Offer { schemes: vec![SignatureScheme::ED25519], ..Offer::default() };
    assert_eq!(
        connect(&port, &neither.client(), "a.test").unwrap_err().failure.kind(),
        FailureKind::NoUsableCertificate
    );
}

#[test]
fn a_client_that_lacks_the_hash_of_our_curve_is_refused_for_that_named_cause() {
    let leaf = Ca::new("ca").server_with(&["a.test"], &rcgen::PKCS_ECDSA_P384_SHA384);
    let offer =
        Offer { schemes: vec![SignatureScheme::ECDSA_NISTP256_SHA256], ..Offer::only(Version::Tls12) };
    let failure = connect(&port([listing(&[&leaf])]), &offer.client(), "a.test").unwrap_err().failure;
    assert!(failure.to_string().contains("our ECDSA-P384 key signs only by ECDSA with SHA-384"), "{failure}");
}

#[test]
fn specific_beats_ecdsa_and_unexpired_beats_specific() {
    let ca = Ca::new("ca");
    let mut params = server_params(&["old.x.test"]);
    params.not_after = (SystemTime::now() - DAY / 2).into();
    let expired = ca.issue(params, &rcgen::KeyPair::generate().unwrap());
    let (wild, rsa) = (ca.server(&["*.x.test"]), ca.server_with(&["a.x.test"], &rcgen::PKCS_RSA_SHA256));
    let port = port([listing(&[&expired, &wild, &rsa])]);
    assert_serves(&port, &Offer::default(), "a.x.test", &rsa);
    assert_serves(&port, &Offer::default(), "old.x.test", &wild);
}

#[test]
fn every_key_type_is_served_in_both_versions() {
    let ca = Ca::new("ca");
    for algorithm in [&rcgen::PKCS_ECDSA_P384_SHA384, &rcgen::PKCS_ECDSA_P521_SHA512, &rcgen::PKCS_ED25519] {
        let leaf = ca.server_with(&["a.test"], algorithm);
        for version in Version::ALL {
            assert_serves(&port([listing(&[&leaf])]), &Offer::only(*version), "a.test", &leaf);
        }
    }
}

#[test]
fn hostnames_replace_a_certificate_s_own() {
    let ca = Ca::new("ca");
    let (default, moved) = (ca.server(&["d.test"]), ca.server(&["own.test"]));
    let port =
        port(
            [listing(&[&default]).certificate(moved.certificate().hostnames(["new.test".parse().unwrap()]))],
        );
    assert_serves(&port, &Offer::default(), "new.test", &moved);
    assert_serves(&port, &Offer::default(), "own.test", &default);
}

#[test]
fn the_oldest_tenant_wins_its_names_only_where_delegation_is_allowed() {
    let ca = Ca::new("ca");
    let [own, older, newer] = [(); 3].map(|()| ca.server(&["a.x.test"]));
    let claim = |owner, second, leaf: &Leaf| {
        Delegation::new(
            owner,
            UNIX_EPOCH + Duration::from_secs(second),
            ["*.x.test".parse().unwrap()],
            leaf.certificate(),
        )
    };
    let listener = listing(&[&own]).delegate(claim("a", 2, &newer)).delegate(claim("b", 1, &older));
    let allowing = port([listener.clone().allow_delegation(true)]);
    assert_serves(&allowing, &Offer::default(), "a.x.test", &older);
    assert_serves(&allowing, &Offer::default(), "y.test", &own);
    assert_serves(&port([listener]), &Offer::default(), "a.x.test", &own);
}

#[test]
fn certificates_given_to_the_port_share_one_listener() {
    let leaves = ["a.test", "b.test"].map(|name| Ca::new("ca").server(&[name]));
    let port = leaves.iter().map(Leaf::certificate).fold(PortConfig::named("p"), PortConfig::certificate);
    let port = handclasp_tests::port(port);
    assert_serves(&port, &Offer::default(), "a.test", &leaves[0]);
    assert_serves(&port, &Offer::default(), "b.test", &leaves[1]);
}

#[test]
fn a_hostname_that_no_certificate_covers_draws_a_warning() {
    let leaf = Ca::new("ca").server(&["a.test", "*.w.test"]);
    for (hostname, warns) in [
        ("a.test", false),
        ("x.w.test", false),
        ("*.test", false),
        ("*.w.test", false),
        ("b.test", true),
        ("x.y.w.test", true),
        ("*.a.test", true),
    ] {
        let listener = listing(&[&leaf]).hostname(hostname.parse().unwrap());
        let engine =
            Engine::new(handclasp_tests::config([PortConfig::named("p").listener(listener)])).unwrap();
        let codes = Vec::from_iter(engine.diagnostics().iter().map(|found| found.code()));
        assert_eq!(codes, Vec::from_iter(warns.then_some("hostname_not_covered")), "{hostname}");
    }
}
