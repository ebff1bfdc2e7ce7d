//! `ca.crl`, and what a running server remembers of it and of its Secrets.

use std::time::{Duration, SystemTime};

use handclasp::config::{ClientValidation, Config, Source};
use handclasp::gateway::History;
use handclasp_tests::manifest::*;

use super::*;

const CLOSED: &str =
    "Accepted=False/NoValidCACertificate ResolvedRefs=False/InvalidCACertificateRef Programmed=False/Invalid";

/// One engine, reloaded from files.
struct Server {
    history: History,
    engine: Option<Engine>,
}

impl Server {
    fn new() -> Self {
        Self { history: History::default(), engine: None }
    }

    fn load(&mut self, cas: &[&str], objects: &[String]) -> Applied {
        let (mut manifests, edge) = (
            Manifests::new(),
            gateway(&[https("web", 443, "", "cert")], &frontend(&validation(cas, ""), &[])),
        );
        manifests.add(edge + &objects.concat(), "test.yaml").unwrap();
        let translation = manifests.translate(&Options::new().history(&self.history)).unwrap();
        let (config, mut applied) = (translation.config.clone().build().unwrap(), load(translation));
        let engine = self.engine.get_or_insert(applied.engine.clone());
        assert!(engine.reload(config).iter().all(|each| each.code() != "weakened_by_omission"));
        applied.engine = engine.clone();
        applied
    }
}

fn admits(applied: &Applied, client: &Leaf) -> bool {
    connect(&applied.port(443), &Client::default().presenting(client), "cert.test").is_ok()
}

#[test]
fn a_crl_revokes_and_one_that_is_broken_or_gone_closes_the_port() {
    let (ca, mut server) = (Ca::new("clients"), Server::new());
    let (good, bad) = (ca.client("good"), ca.client("bad"));
    let (early, crl, forged) = (ca.crl(&[]), ca.crl(&[&bad]), Ca::new("clients").crl(&[]));
    for (content, expected, admitted) in [
        (None, HEALTHY, [true, true]),
        (Some(&*early), HEALTHY, [true, true]),
        (Some(&crl), HEALTHY, [true, false]),
        (Some("junk"), CLOSED, [false, false]),
        (Some(""), CLOSED, [false, false]),
        (Some(&forged), CLOSED, [false, false]),
        (None, CLOSED, [false, false]),
        (Some(&early), HEALTHY, [true, false]),
        (Some("none\n"), HEALTHY, [true, true]),
        (None, HEALTHY, [true, true]),
    ] {
        let entries = Vec::from_iter(content.map(|content| ("ca.crl", content)));
        let applied = server.load(&["cas"], &[cert(), config_map_with("cas", &ca, &entries)]);
        assert_conditions(applied.listener("web"), expected);
        assert_eq!([&good, &bad].map(|client| admits(&applied, client)), admitted, "{content:?}");
    }
}

#[test]
fn a_ca_without_a_current_crl_is_refused_and_said_to_be_unless_its_object_admits_that() {
    let (a, b) = (Ca::new("a"), Ca::new("b"));
    let (crl, stale) = (a.crl(&[]), a.crl_until(&[], SystemTime::now() - Duration::from_secs(60)));
    let unresolved = "ResolvedRefs=False/InvalidCACertificateRef Programmed=True/Programmed";
    for (entries, expected, admitted) in [
        (&[("ca.crl", &*crl)][..], unresolved, [true, false]),
        (&[("ca.crl", &crl), ("missing_crl", "admit")], HEALTHY, [true, true]),
        (&[("ca.crl", &stale), ("missing_crl", "admit")], unresolved, [false, true]),
        (&[("ca.crl", &stale), ("missing_crl", "admit"), ("stale_crl", "admit")], HEALTHY, [true, true]),
    ] {
        let applied = Server::new()
            .load(&["a", "b"], &[cert(), config_map_with("a", &a, entries), config_map("b", &b)]);
        assert_conditions(applied.listener("web"), expected);
        assert_eq!([&a, &b].map(|ca| admits(&applied, &ca.client("deck"))), admitted);
    }
}

#[test]
fn no_config_map_undoes_the_crls_of_the_defaults() {
    let (a, b) = (Ca::new("a"), Ca::new("b"));
    let (good, revoked, of_a) = (b.client("good"), b.client("revoked"), a.crl(&[]));
    let default = ClientValidation::require(b.source()).crl(Source::bytes("b.crl", b.crl(&[&revoked])));
    for entries in [&[("ca.crl", "none")][..], &[("ca.crl", &of_a), ("missing_crl", "admit")]] {
        let edge = gateway(&[https("web", 443, "", "cert")], &frontend(&validation(&["a", "b"], ""), &[]));
        let options = Options::new().defaults(Config::builder().client_validation(default.clone()));
        let applied =
            in_cluster(&[edge, cert(), config_map_with("a", &a, entries), config_map("b", &b)], options);
        assert_eq!([&good, &revoked].map(|client| admits(&applied, client)), [true, false], "{entries:?}");
        assert_conditions(applied.listener("web"), HEALTHY);
    }
}

#[test]
fn the_loss_of_an_object_that_had_a_crl_closes_the_port_though_another_ca_is_left() {
    let (a, b, mut server) = (Ca::new("a"), Ca::new("b"), Server::new());
    let both = a.crl(&[]) + &b.crl(&[]);
    assert!(admits(
        &server.load(
            &["a", "b"],
            &[cert(), config_map_with("a", &a, &[("ca.crl", &both)]), config_map("b", &b)]
        ),
        &b.client("deck")
    ));
    assert_conditions(server.load(&["a", "b"], &[cert(), config_map("b", &b)]).listener("web"), CLOSED);
}

#[test]
fn a_bad_renewal_keeps_the_last_pair_and_a_deletion_does_not() {
    let (ca, mut server) = (Ca::new("clients"), Server::new());
    let (first, member) = (leaf(&["cert.test"]), Client::default().presenting(&ca.client("deck")));
    let mismatched = Leaf { key_pem: leaf(&["cert.test"]).key_pem, ..leaf(&["cert.test"]) };
    let mut load = |pair: Option<&Leaf>| {
        server.load(
            &["cas"],
            &[config_map("cas", &ca), pair.map_or(String::new(), |pair| secret("cert", pair))],
        )
    };
    load(Some(&first));
    let applied = load(Some(&mismatched));
    assert_conditions(
        applied.listener("web"),
        "ResolvedRefs=False/InvalidCertificateRef Programmed=True/Programmed",
    );
    assert!(applied.listener("web").to_string().contains("last good pair"));
    assert!(connect(&applied.port(443), &member, "cert.test").unwrap().served() == &first.chain[0]);
    load(None).assert_closes(443, "cert.test");
    load(Some(&mismatched)).assert_closes(443, "cert.test");
}
