//! Who gets in, with what, and what the others are told.

use std::sync::{Arc, Mutex};

use handclasp::config::{ClientMode, ClientValidation, ListenerConfig, PortConfig};
use handclasp::{Decision, Group, HostCheck, Session};
use handclasp_tests::client::Offer;
use handclasp_tests::config;
use handclasp_tests::mtls::{NAME, outcome, port_config};
use handclasp_tests::pair::connect;
use handclasp_tests::pki::Ca;
use handclasp_tests::tenant::{Tenant, front};
use tokio::sync::{mpsc, oneshot};

use super::{Mutual, PORT, Rig, alert, offer, soon, stranger};

#[tokio::test]
async fn a_client_has_a_session_as_on_tcp() {
    let mutual = Mutual::new();
    let mut rig = mutual.rig();
    let pair = rig.pair(&mutual.client(), NAME).await;
    let session = pair.server.session();
    assert_eq!(session.client().verified().unwrap().subject(), "CN=member");
    assert_eq!((session.group(), session.alpn()), (Some(Group::X25519MlKem768), Some(&b"h3"[..])));
    assert_eq!(session.peer(), rig.clients.local_addr().ok());
    assert!(session.is_quic() && session.vouch(Some(NAME), []).is_ok());
    assert!(pair.server.peer_identity().unwrap().downcast::<Session>().is_ok());
    assert_eq!((session.port().stats().open(), rig.listener.acceptor().stats().connections), (1, 1));
}

#[tokio::test]
async fn those_without_a_good_certificate_are_told_why() {
    let (mutual, other) = (Mutual::new(), Ca::new("other").client("other"));
    let revoked = mutual.ca.client("revoked");
    let mut rig = Rig::new(config([mutual.port(&[&revoked])]));
    for (leaf, why, code) in
        [(None, "no_certificate", 116), (Some(&other), "unknown_issuer", 48), (Some(&revoked), "revoked", 44)]
    {
        let client = stranger();
        client.present(leaf);
        let (outcome, told) = rig.meet(&client, NAME).await;
        assert_eq!((outcome, alert(&told.err().unwrap())), (format!("refused {why}"), Some(code)));
    }
}

#[tokio::test]
async fn each_mode_gives_the_verdict_of_tcp_in_full_and_resumed() {
    let (mutual, other) = (Mutual::new(), Ca::new("other").client("other"));
    for mode in [ClientMode::Require, ClientMode::Optional, ClientMode::InsecureFallback] {
        let validation = ClientValidation::new(mode).ca(mutual.ca.source());
        let mut rig = Rig::new(config([port_config(PORT, &mutual.server, validation)]));
        for leaf in [None, Some(&other), Some(&mutual.member)] {
            let [over_tcp, over_quic] = [stranger(), stranger()];
            [&over_tcp, &over_quic].iter().for_each(|client| client.present(leaf));
            for _ in 0..2 {
                let expected = outcome(&connect(&rig.engine.ports()[0], &over_tcp, NAME));
                assert_eq!([rig.outcome().await, rig.says(&over_quic, NAME).await], [&*expected; 2]);
            }
        }
    }
}

#[tokio::test]
async fn a_resumed_client_is_judged_again_and_gets_no_early_data() {
    let mutual = Mutual::new();
    let (mut rig, mut client) = (mutual.rig(), mutual.client());
    client.config.enable_early_data = true;
    assert_eq!(rig.says(&client, NAME).await, "verified");
    let Err(connecting) = rig.dial(&client, NAME).into_0rtt() else { panic!("its ticket allows early data") };
    let (connection, server) = (soon(connecting).await.unwrap(), soon(rig.listener.next()).await.unwrap());
    assert_eq!(rig.outcome().await, "resumed verified");
    super::Pair { client: connection, server }.ping().await;

    assert!(!rig.engine.reload(config([mutual.port(&[&mutual.member])])).has_errors());
    assert_eq!(rig.says(&client, NAME).await, "refused revoked");
}

#[tokio::test]
async fn no_ticket_crosses_between_tcp_and_quic() {
    let mutual = Mutual::new();
    let mut rig = mutual.rig();
    let port = rig.engine.ports().remove(0);
    let over_tcp = |client| outcome(&connect(&port, client, NAME));
    // Each has only its ticket to show the second time.
    let (first, second) = (mutual.client(), mutual.client());
    assert_eq!([over_tcp(&first), rig.outcome().await, rig.says(&second, NAME).await], ["verified"; 3]);
    [&first, &second].iter().for_each(|client| client.present(None));
    assert_eq!([rig.says(&first, NAME).await, over_tcp(&second)], ["refused no_certificate"; 2]);
}

#[tokio::test]
async fn the_operator_s_group_is_had_by_a_second_hello() {
    let mutual = Mutual::new();
    let client = Offer { groups: vec![Group::X25519, Group::X25519MlKem768], ..offer() }.client();
    let pair = mutual.rig().pair(&client.presenting(&mutual.member), NAME).await;
    let session = pair.server.session();
    assert_eq!((session.group(), session.hello_retry()), (Some(Group::X25519MlKem768), true));
}

#[tokio::test]
async fn a_name_or_a_protocol_that_is_not_served_is_refused() {
    let server = Ca::new("ca").server(&[NAME]);
    let listener = ListenerConfig::new().hostname(NAME.parse().unwrap()).certificate(server.certificate());
    let mut rig = Rig::new(config([PortConfig::named(PORT).alpn(["h2"]).listener(listener)]));
    for (alpn, name, why, code) in [
        (vec!["h3"], "other.test", "unknown_name", 112),
        (vec!["h2"], NAME, "no_common_alpn", 120),
        (vec![], NAME, "no_common_alpn", 120),
    ] {
        let (outcome, told) = rig.meet(&Offer { alpn, ..offer() }.client(), name).await;
        assert_eq!((outcome, alert(&told.err().unwrap())), (format!("refused {why}"), Some(code)));
    }
}

#[tokio::test]
async fn a_reload_brings_a_new_certificate() {
    let (mutual, client) = (Mutual::new(), stranger);
    let port = |leaf| config([port_config(PORT, leaf, ClientValidation::default())]);
    let (mut rig, renewed) = (Rig::new(port(&mutual.server)), mutual.ca.server(&[NAME]));
    let earlier = rig.pair(&client(), NAME).await;
    assert!(!rig.engine.reload(port(&renewed)).has_errors());
    let pair = rig.pair(&client(), NAME).await;
    assert_eq!(pair.server.session().server_certificate(), Some(renewed.key_pair().fingerprint()));
    earlier.ping().await;
}

#[tokio::test]
async fn no_client_crosses_between_tenants() {
    let (a, b) = (Tenant::new("a"), Tenant::new("b"));
    let mut rig = Rig::new(config([front(PORT), a.port(PORT), b.port(PORT)]));
    let client = a.client().filing_tickets_under(|_| "any.test").offering(&offer());
    let pair = rig.pair(&client, &a.host).await;
    assert_eq!(pair.server.session().port().name(), "a");
    assert_eq!(pair.server.session().check_host(&b.host), HostCheck::Misdirected);
    assert_eq!(rig.says(&client, &b.host).await, "refused unknown_issuer");
    rig.engine.remove_port("a");
    soon(pair.client.closed()).await;
    assert_eq!(rig.says(&client, &a.host).await, "refused unknown_name");
}

#[tokio::test]
async fn a_hook_sees_the_hello_and_decides() {
    let (mutual, seen) = (Mutual::new(), Arc::new(Mutex::new(String::new())));
    let (own, notes) = (mutual.ca.server(&["own.test"]).key_pair(), seen.clone());
    let fingerprint = own.fingerprint();
    let mut rig = Rig::with(mutual.config(|_| {}), |builder| {
        builder.on_hello(move |hello| {
            *notes.lock().unwrap() = hello.ja4();
            match hello.sni().unwrap().as_str() {
                "own.test" => Decision::AcceptWith(own.clone()),
                "pass.test" => Decision::Passthrough,
                "panic.test" => panic!("on purpose"),
                _ => Decision::Refuse,
            }
        })
    });
    for (name, why) in [(NAME, "refused"), ("pass.test", "wrong_mode"), ("panic.test", "abandoned")] {
        assert_eq!(rig.says(&mutual.client(), name).await, format!("refused {why}"));
    }
    let pair = rig.pair(&mutual.client(), "own.test").await;
    assert_eq!(
        (pair.server.session().server_certificate(), rig.engine.stats().panics),
        (Some(fingerprint), 1)
    );
    assert!(seen.lock().unwrap().starts_with("q13d"));
}

#[tokio::test]
async fn a_quick_hook_refuses_before_any_ticket_leaves() {
    let mutual = Mutual::new();
    let (mut rig, client) = (mutual.rig(), mutual.client());
    rig.engine.ports()[0].authorize(Session::resumed);
    for _ in 0..2 {
        let (outcome, told) = rig.meet(&client, NAME).await;
        assert_eq!((&*outcome, alert(&told.err().unwrap())), ("refused not_authorized", Some(49)));
    }
}

#[tokio::test]
async fn a_slow_hook_is_waited_for_and_the_port_then_judges_again() {
    let mutual = Mutual::new();
    let (mut rig, (ask, mut asked)) = (mutual.rig(), mpsc::unbounded_channel());
    rig.engine.ports()[0].authorize_async(move |_| {
        let (answer, answered) = oneshot::channel();
        ask.send(answer).unwrap();
        async { answered.await.unwrap_or(false) }
    });
    let client = mutual.client();
    for (agrees, revokes, expected) in
        [(true, false, "verified"), (false, false, "refused not_authorized"), (true, true, "refused revoked")]
    {
        let connection = soon(rig.dial(&client, NAME)).await.unwrap();
        let answer = soon(asked.recv()).await.unwrap();
        assert!(!revokes || !rig.engine.reload(config([mutual.port(&[&mutual.member])])).has_errors());
        assert!(rig.outcomes.is_empty());
        answer.send(agrees).unwrap();
        assert_eq!(rig.outcome().await, expected);
        match expected {
            "verified" => {
                super::Pair { client: connection, server: soon(rig.listener.next()).await.unwrap() }
                    .ping()
                    .await
            }
            _ => drop(soon(connection.closed()).await),
        }
    }
    rig.engine.shutdown();
    assert!(soon(rig.listener.next()).await.is_none());
}

#[tokio::test]
async fn keys_are_updated_and_exported() {
    let server = Ca::new("ca").server(&[NAME]);
    let listener = ListenerConfig::new().certificate(server.certificate()).export_keys(true);
    let pair = Rig::new(config([PortConfig::named(PORT).listener(listener)])).pair(&stranger(), NAME).await;
    for side in [&pair.client, &*pair.server] {
        side.force_key_update();
        pair.ping().await;
    }
    let [ours, theirs] = [&pair.client, &*pair.server].map(|side| {
        let mut material = [0; 32];
        side.export_keying_material(&mut material, b"label", b"context").unwrap();
        material
    });
    assert_eq!(ours, theirs);
}
