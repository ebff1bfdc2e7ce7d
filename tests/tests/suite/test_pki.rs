//! `handclasp::testing`, as an embedder's own tests use it.

use std::time::{Duration, SystemTime};

use handclasp::config::{ClientValidation, Config, PortConfig};
use handclasp::testing::{Issued, Pki};
use handclasp::{Engine, FailureKind, Port, RejectionReason};

fn config(pki: &Pki) -> Config {
    let port = PortConfig::named("p").certificate(pki.issue("a", &["a.test"]).certificate());
    handclasp_tests::config([port.client_validation(ClientValidation::require(pki.ca()).crl(pki.crl()))])
}

fn refusal(pki: &Pki, port: &Port, client: &Issued) -> Option<RejectionReason> {
    pki.connect(port, "a.test", Some(client)).err().map(|failure| failure.rejection().unwrap().reason())
}

#[test]
fn it_revokes_one_certificate_and_each_crl_follows_the_last() {
    let pki = Pki::new();
    let (engine, clients) = (Engine::new(config(&pki)).unwrap(), ["a", "b"].map(|name| pki.issue(name, &[])));
    let port = &engine.ports()[0];
    let open = pki.connect(port, "a.test", Some(&clients[0])).unwrap();
    let revoked = Some(RejectionReason::Revoked);
    for (client, expected) in clients.iter().zip([[revoked, None], [revoked, revoked]]) {
        pki.revoke(client);
        assert!(engine.try_reload(config(&pki)).unwrap().is_empty());
        assert_eq!(clients.each_ref().map(|client| refusal(&pki, port, client)), expected);
    }
    assert_eq!(open.lapsed(SystemTime::now()).map(|why| why.reason()), revoked);
}

#[test]
fn a_certificate_expires_when_it_is_told_to() {
    let (pki, now, hour) = (Pki::new(), SystemTime::now(), Duration::from_secs(3600));
    let port = &Engine::new(config(&pki)).unwrap().ports()[0];
    assert_eq!(
        refusal(&pki, port, &pki.issue_until("old", &[], now - 100 * hour)),
        Some(RejectionReason::Expired)
    );
    let session = pki.connect(port, "a.test", Some(&pki.issue_until("brief", &[], now + hour))).unwrap();
    let lapsed = [now, now + 2 * hour].map(|time| session.lapsed(time).map(|why| why.reason()));
    assert_eq!(lapsed, [None, Some(RejectionReason::Expired)]);
}

#[test]
fn an_intermediate_issues_whole_chains_and_can_be_revoked() {
    let root = Pki::new();
    let (team, direct) = (root.intermediate("team"), root.issue("direct", &[]));
    let (engine, member) = (Engine::new(config(&team)).unwrap(), team.issue("member", &[]));
    let port = &engine.ports()[0];
    assert_eq!((member.key_pair().chain().len(), refusal(&root, port, &member)), (2, None));
    assert!(team.session("a.test", Some(&member)).client().verified().is_some());

    root.revoke_intermediate(&team);
    engine.try_reload(config(&team)).unwrap();
    assert_eq!(
        [&member, &direct].map(|client| refusal(&root, port, client)),
        [Some(RejectionReason::Revoked), None]
    );
}

#[test]
#[should_panic = "only the `Pki` that issued"]
fn revoking_another_cas_certificate_is_a_panic() {
    Pki::new().revoke(&Pki::new().issue("stranger", &[]));
}

fn port_whose_hook_sleeps(pki: &Pki, time: Duration) -> Port {
    let port = Engine::new(config(pki)).unwrap().ports().remove(0);
    port.authorize_async(move |session| async move {
        tokio::time::sleep(time).await;
        session.client().verified().unwrap().subject() == "CN=friend"
    });
    port
}

#[test]
fn connect_drives_a_hooks_timer_with_no_runtime_or_on_its_only_thread() {
    let pki = Pki::new();
    let port = port_whose_hook_sleeps(&pki, Duration::from_millis(5));
    let outcomes = || {
        let connect = |name| pki.connect(&port, "a.test", Some(&pki.issue(name, &[])));
        ["friend", "foe"].map(|name| connect(name).err().map(|failure| failure.kind()))
    };
    assert_eq!(outcomes(), [None, Some(FailureKind::NotAuthorized)]);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    assert_eq!(runtime.block_on(async { outcomes() }), [None, Some(FailureKind::NotAuthorized)]);
}

#[tokio::test(start_paused = true)]
async fn connect_async_follows_the_tests_own_clock_up_to_the_deadline() {
    let pki = Pki::new();
    for (seconds, expected) in [(1, None), (3600, Some(FailureKind::Timeout))] {
        let port = port_whose_hook_sleeps(&pki, Duration::from_secs(seconds));
        let outcome = pki.connect_async(&port, "a.test", Some(&pki.issue("friend", &[]))).await;
        assert_eq!(outcome.err().map(|failure| failure.kind()), expected);
    }
}
