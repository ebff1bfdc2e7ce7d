//! Nothing that one tenant's client has, or that one tenant is given, is of any use at another.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use handclasp::config::{
    ClientMode, ClientValidation, Config, ListenerConfig, ListenerMode, PortConfig, Source,
};
use handclasp::{Engine, FailureKind, HostCheck, Moment, Version};
use handclasp_tests::client::Client;
use handclasp_tests::mtls::{client, crl, outcome};
use handclasp_tests::pair::{Meeting, connect};
use handclasp_tests::pki::Ca;
use handclasp_tests::tenant::{Tenant, front};
use rustls::SignatureScheme;
use rustls::client::ResolvesClientCert;
use rustls::sign::CertifiedKey;

use super::{EDGE, Edge, NONE, errors, says};

#[test]
fn another_port_s_host_is_misdirected_whatever_the_certificate_covers() {
    let edge = Edge::new();
    let (of_a, of_front) =
        (edge.session(&edge.a.client(), &edge.a.host), edge.session(&Client::default(), "www.test"));
    assert_eq!((of_a.port().name(), of_a.port().via(), of_front.port().via()), ("a", Some(EDGE), None));
    let vouch =
        |session: &handclasp::Session, host: &str| session.vouch(None, [("host", host.as_bytes())]).map(drop);
    for own in ["a.saas.test", "A.Saas.Test.:443"] {
        assert_eq!([vouch(&of_a, own), vouch(&of_front, own)], [Ok(()), Err(421)]);
    }
    for foreign in ["b.saas.test", "B.SAAS.TEST.", "b.saas.test:1", "nobody.saas.test"] {
        assert_eq!([vouch(&of_a, foreign), vouch(&of_front, foreign)], [Err(421); 2], "{foreign}");
    }
    for fronts in ["www.test", "127.0.0.1"] {
        assert_eq!([vouch(&of_a, fronts), vouch(&of_front, fronts)], [Err(421), Ok(())], "{fronts}");
    }
    assert_eq!(of_a.vouch(Some("b.saas.test"), [("host", &b"a.saas.test"[..])]).map(drop), Err(421));
    for session in [&of_a, &of_front] {
        assert!(session.shares_socket());
        assert_eq!(session.vouch_for_any_host([("host", &b"b.saas.test"[..])]).map(drop), Err(421));
    }
}

#[test]
fn the_host_check_follows_a_name_from_port_to_port() {
    let edge = Edge::new();
    let Edge { a, b, .. } = &edge;
    let shop = a.listener().hostname("shop.saas.test".parse().unwrap());
    assert_eq!(edge.put(a.port(EDGE).listener(shop.clone())), NONE);
    let of_a = edge.session(&a.client(), "shop.saas.test");
    assert_eq!(of_a.check_host("shop.saas.test"), HostCheck::Serve);
    assert_eq!([edge.put(a.port(EDGE)), edge.put(b.port(EDGE).listener(shop))], [NONE; 2]);
    assert_eq!(of_a.check_host("shop.saas.test"), HostCheck::Misdirected);
}

#[test]
fn a_connection_from_before_there_were_tenants_cannot_ask_for_one() {
    let a = Tenant::new("a");
    let engine =
        Engine::new(handclasp_tests::config([PortConfig::named(EDGE).certificate(a.server.certificate())]))
            .unwrap();
    let early = connect(&engine.ports()[0], &Client::default(), &a.host).unwrap().session().clone();
    assert_eq!((early.shares_socket(), early.check_host(&a.host)), (false, HostCheck::Serve));
    assert!(engine.reload(handclasp_tests::config([front(EDGE), a.port(EDGE)])).is_empty());
    assert_eq!((early.shares_socket(), early.check_host(&a.host)), (true, HostCheck::Misdirected));
}

#[test]
fn a_ticket_is_good_only_at_its_own_tenant_even_under_one_ca() {
    let edge = Edge::new();
    let Edge { a, b, .. } = &edge;
    assert_eq!(edge.put(b.port(EDGE).client_validation(ClientValidation::require(a.ca.source()))), NONE);
    for version in Version::ALL {
        let client = client(*version, &a.member).filing_tickets_under(|_| "any.test");
        assert_eq!(edge.says(&client, &a.host), "verified");
        // Only a ticket can get it in now.
        client.present(None);
        assert_eq!(edge.says(&client, &a.host), "resumed verified");
        assert_eq!(edge.says(&client, &b.host), "refused no_certificate");

        assert_eq!(edge.says(&client, "www.test"), "none");
        assert_eq!(edge.says(&client, &a.host), "refused no_certificate");
    }
}

#[test]
fn a_ticket_is_judged_again_by_its_tenant_s_policy() {
    let edge = Edge::new();
    let (a, client) = (&edge.a, edge.a.client());
    assert_eq!([(); 2].map(|()| edge.says(&client, &a.host)), ["verified", "resumed verified"]);
    let revoking = ClientValidation::require(a.ca.source()).crl(crl(&a.ca, &[&a.member]));
    assert_eq!(edge.put(a.port(EDGE).client_validation(revoking)), NONE);
    assert_eq!(edge.says(&client, &a.host), "refused revoked");
}

#[test]
fn a_visitor_is_told_of_one_tenant_s_cas_only() {
    let (edge, hints) = (Edge::new(), Arc::new(Hints::default()));
    let mut visitor = Client::default();
    visitor.config.client_auth_cert_resolver = hints.clone();
    assert_eq!(
        [&edge.b.host, "www.test"].map(|host| edge.says(&visitor, host)),
        ["refused no_certificate", "none"]
    );
    let [hint] = &hints.0.lock().unwrap()[..] else { panic!("not one hint") };
    assert!(hint.ends_with(b"b CA"));
}

#[test]
fn a_tenant_inherits_no_ca_and_is_not_open_for_want_of_one() {
    let (operator, a) = (Ca::new("operator"), Tenant::new("a"));
    let (staff, validation) = (
        Client::default().presenting(&operator.client("staff")),
        ClientValidation::require(operator.source()),
    );
    let on_the_front = Config::builder().port(front(EDGE).client_validation(validation.clone()));
    for config in [on_the_front, Config::builder().client_validation(validation).port(front(EDGE))] {
        let engine = Engine::new(config.build().unwrap()).unwrap();
        let silent = a.bare(EDGE).listener(a.listener());
        assert_eq!(errors(&engine.put_port(silent.clone())), ["a: no_trust"]);
        assert!(engine.put_port(a.port(EDGE)).is_empty());
        assert_eq!(says(&engine, &staff, &a.host), "refused unknown_issuer");
        assert_eq!(says(&engine, &a.client(), "www.test"), "refused unknown_issuer");
        assert!(
            engine.put_port(silent.client_validation(ClientValidation::new(ClientMode::None))).is_empty()
        );
        assert_eq!(says(&engine, &Client::default(), &a.host), "none");
    }
}

#[test]
fn a_restriction_at_the_top_level_holds_for_tenants_too() {
    let a = Tenant::new("a");
    let brief =
        ClientValidation::require(Ca::new("operator").source()).max_lifetime(Duration::from_secs(3600));
    let engine = Engine::new(
        Config::builder().client_validation(brief).port(front(EDGE)).port(a.port(EDGE)).build().unwrap(),
    );
    assert_eq!(says(&engine.unwrap(), &a.client(), &a.host), "refused lifetime_too_long");
}

#[test]
fn a_label_means_something_else_on_each_tenant() {
    let edge = Edge::new();
    let Edge { a, b, .. } = &edge;
    let with = |tenant: &Tenant, ca: Source, crl: Source| {
        tenant.port(EDGE).client_validation(ClientValidation::require(ca).crl(crl))
    };
    let (older, newer) = (crl(&a.ca, &[]), crl(&a.ca, &[&a.member]));
    assert_eq!(edge.put(with(a, a.ca.source(), newer.clone())), NONE);
    // The same CA and the same label, with none of the other's history.
    assert_eq!(edge.put(with(b, a.ca.source(), older.clone())), NONE);
    assert_eq!(edge.says(&a.client(), &b.host), "verified");
    assert_eq!(edge.put(with(a, a.ca.source(), older.clone())), ["a: crl_rolled_back"]);
    assert_eq!(edge.says(&a.client(), &a.host), "refused revoked");

    // Bytes that are broken alike fall back on nothing of the other's.
    let (c, cut) = (Tenant::new("c"), || Source::bytes("ca", &a.ca.pem()[..200]));
    assert!(!edge.put(with(a, cut(), newer)).is_empty() && !edge.put(with(&c, cut(), older)).is_empty());
    assert_eq!(edge.says(&a.client(), &c.host), "refused trust_unavailable");
    assert_eq!(edge.says(&a.client(), &b.host), "verified");
}

#[test]
fn removing_a_tenant_lapses_every_session_of_it_and_its_name_revives_none() {
    let by_itself: fn(&Edge) = |edge| assert!(edge.engine.remove_port("a"));
    for remove in [by_itself, |edge| assert_eq!(edge.reload([edge.b.port(EDGE)]), NONE)] {
        let edge = Edge::new();
        let Edge { a, b, .. } = &edge;
        let lenient = ClientValidation::new(ClientMode::Optional).ca(a.ca.source()).close_untrusted(false);
        let (port, member) = (a.port(EDGE).client_validation(lenient), a.client());
        assert_eq!(edge.reload([port.clone(), b.port(EDGE)]), NONE);
        let sessions = [&member, &Client::default()].map(|client| edge.session(client, &a.host));
        let other = edge.session(&b.client(), &b.host);

        remove(&edge);
        assert_eq!(edge.put(port), NONE);
        for session in sessions {
            assert_eq!(session.lapsed(SystemTime::now()).unwrap().reason().name(), "port_removed");
            assert!(session.recheck(SystemTime::now()).is_err());
            assert_eq!(session.check_host(&a.host), HostCheck::Misdirected);
        }
        assert!(other.lapsed(SystemTime::now()).is_none());
        let later = |client| {
            outcome(
                &Meeting::new(&edge.port(), client, &a.host, Moment::now() + Duration::from_secs(2)).finish(),
            )
        };
        assert_eq!([later(&member), later(&member)], ["verified", "resumed verified"]);
    }
}

#[test]
fn a_client_counts_once_on_its_socket_and_once_on_its_tenant() {
    let edge = Edge::new();
    let Edge { a, b, .. } = &edge;
    let open = [(&a.client(), &*a.host), (&Client::default(), "www.test")]
        .map(|(client, host)| connect(&edge.port(), client, host));
    edge.says(&a.client(), &b.host);
    let _pending = Meeting::new(&edge.port(), &b.client(), &b.host, Moment::now()).greet(|_| {});
    let counts = |name| {
        let stats = edge.engine.port(name).unwrap().stats();
        [
            stats.established().map(|each| each.count).sum(),
            stats.open(),
            stats.failed(FailureKind::ClientCertificate),
            stats.pending(),
        ]
    };
    assert_eq!([EDGE, "a", "b"].map(counts), [[2, 2, 1, 1], [1, 1, 0, 0], [0, 0, 1, 1]]);
    edge.engine.remove_port("a");
    drop(open);
    assert_eq!(counts(EDGE), [2, 0, 1, 1]);
}

#[test]
fn a_hook_on_the_front_is_asked_about_every_tenant_s_clients() {
    let edge = Edge::new();
    let Edge { a, b, .. } = &edge;
    edge.engine.port("b").unwrap().authorize(|_| false);
    assert_eq!(
        [edge.says(&a.client(), &a.host), edge.says(&b.client(), &b.host)],
        ["verified", "refused not_authorized"]
    );
    edge.port().authorize(|session| session.port().name() != "a");
    assert_eq!(edge.says(&a.client(), &a.host), "refused not_authorized");

    let raw =
        ListenerConfig::new().hostname("raw.saas.test".parse().unwrap()).mode(ListenerMode::Passthrough);
    assert_eq!(edge.put(PortConfig::named("raw").via(EDGE).listener(raw)), NONE);
    let (mut wire, now) =
        (handclasp_tests::pair::take_output(&mut Client::default().start("raw.saas.test")), Moment::now());
    let Ok(handclasp::Step::Hello(hello)) =
        edge.port().handshake(None, now).receive(&mut wire, now, &mut Vec::new())
    else {
        panic!()
    };
    assert_eq!(hello.passthrough().unwrap_err().kind(), FailureKind::WrongMode);
}

/// Notes the CAs that it is asked for, and has no certificate.
#[derive(Debug, Default)]
struct Hints(Mutex<Vec<Vec<u8>>>);

impl ResolvesClientCert for Hints {
    fn resolve(&self, hints: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.0.lock().unwrap().extend(hints.iter().map(|hint| hint.to_vec()));
        None
    }

    fn has_certs(&self) -> bool {
        true
    }
}
