//! How an open connection ends.

use std::time::{Duration, SystemTime};

use handclasp::config::{ClientMode, ClientValidation};
use handclasp_tests::config;
use handclasp_tests::mtls::{NAME, expiring, port_config};
use handclasp_tests::pki::Ca;
use handclasp_tests::tenant::{Tenant, front};
use quinn::ConnectionError;

use super::{Mutual, PORT, Pair, Rig, offer, soon, stranger, until};

#[tokio::test]
async fn a_revocation_closes_only_that_client() {
    let mutual = Mutual::new();
    let (mut rig, other) = (mutual.rig(), stranger().presenting(&mutual.ca.client("other")));
    let (revoked, spared) = (rig.pair(&mutual.client(), NAME).await, rig.pair(&other, NAME).await);
    assert!(!rig.engine.reload(config([mutual.port(&[&mutual.member])])).has_errors());
    assert_eq!(told(&revoked).await, "not admitted");
    assert!(revoked.server.accept_bi().await.is_err());
    spared.ping().await;
    assert_eq!((rig.engine.stats().closed_lapsed, rig.engine.ports()[0].stats().open()), (1, 1));
}

#[tokio::test]
async fn so_does_the_loss_of_its_ca() {
    let mutual = Mutual::new();
    let mut rig = mutual.rig();
    let pair = rig.pair(&mutual.client(), NAME).await;
    let validation = ClientValidation::require(Ca::new("other").source()).no_crls();
    assert!(!rig.engine.reload(config([port_config(PORT, &mutual.server, validation)])).has_errors());
    assert_eq!(told(&pair).await, "not admitted");
}

#[tokio::test]
async fn so_does_an_expiry_if_the_port_says_so() {
    let mutual = Mutual::new();
    let validation = ClientValidation::require(mutual.ca.source()).close_lapsed(true);
    let mut rig = Rig::new(config([port_config(PORT, &mutual.server, validation)]));
    let leaf = expiring(&mutual.ca, "brief", SystemTime::now() + Duration::from_secs(4));
    let pair = rig.meet(&stranger().presenting(&leaf), NAME).await.1.unwrap();
    assert_eq!(told(&pair).await, "not admitted");
}

#[tokio::test]
async fn an_expiry_is_borne_until_the_port_says_otherwise() {
    let (mutual, end) = (Mutual::new(), SystemTime::now() + Duration::from_secs(4));
    let validation = || ClientValidation::require(mutual.ca.source());
    let ports = |validation| config([port_config(PORT, &mutual.server, validation)]);
    let mut rig = Rig::new(ports(validation()));
    let pair = rig.pair(&stranger().presenting(&expiring(&mutual.ca, "brief", end)), NAME).await;
    until(|| SystemTime::now() > end + Duration::from_secs(1)).await;
    assert!(!rig.engine.reload(ports(validation())).has_errors());
    pair.ping().await;
    assert!(!rig.engine.reload(ports(validation().close_lapsed(true))).has_errors());
    assert_eq!(told(&pair).await, "not admitted");
}

#[tokio::test]
async fn a_stricter_mode_ends_the_clients_that_it_would_refuse() {
    let mutual = Mutual::new();
    let in_mode = |mode| {
        config([port_config(PORT, &mutual.server, ClientValidation::new(mode).ca(mutual.ca.source()))])
    };
    let mut rig = Rig::new(in_mode(ClientMode::InsecureFallback));
    let unverified = rig.pair(&stranger().presenting(&Ca::new("other").client("deck")), NAME).await;
    let (anonymous, verified) = (rig.pair(&stranger(), NAME).await, rig.pair(&mutual.client(), NAME).await);
    assert!(!rig.engine.reload(in_mode(ClientMode::Optional)).has_errors());
    assert_eq!(told(&unverified).await, "not admitted");
    anonymous.ping().await;
    assert!(!rig.engine.reload(in_mode(ClientMode::Require)).has_errors());
    assert_eq!(told(&anonymous).await, "not admitted");
    verified.ping().await;
}

#[tokio::test]
async fn a_change_to_one_tenant_ends_its_clients_and_no_others() {
    let (a, b) = (Tenant::new("a"), Tenant::new("b"));
    let mut rig = Rig::new(config([front(PORT), a.port(PORT), b.port(PORT)]));
    let goes = rig.pair(&a.client().offering(&offer()), &a.host).await;
    let stays = rig.pair(&b.client().offering(&offer()), &b.host).await;
    let other_ca = ClientValidation::require(Ca::new("other").source()).no_crls();
    assert!(!rig.engine.put_port(a.port(PORT).client_validation(other_ca)).has_errors());
    assert_eq!(told(&goes).await, "not admitted");
    stays.ping().await;
}

#[tokio::test]
async fn one_that_is_revoked_before_it_is_taken_is_never_given() {
    let mutual = Mutual::new();
    let mut rig = mutual.rig();
    let client = soon(rig.dial(&mutual.client(), NAME)).await.unwrap();
    // More than a client may send before it is admitted.
    soon(client.open_uni().await.unwrap().write_all(&[0; 100_000])).await.unwrap();
    assert!(!rig.engine.reload(config([mutual.port(&[&mutual.member])])).has_errors());
    soon(client.closed()).await;
    rig.engine.shutdown();
    assert!(soon(rig.listener.next()).await.is_none());
}

#[tokio::test]
async fn either_side_s_close_gives_all_back() {
    let mutual = Mutual::new();
    let mut rig = mutual.rig();
    let (first, second) = (rig.pair(&mutual.client(), NAME).await, rig.pair(&mutual.client(), NAME).await);
    drop((first.server, second.client));
    assert!(
        matches!(soon(first.client.closed()).await, ConnectionError::ApplicationClosed(close) if close.error_code == 0x100u32.into())
    );
    soon(second.server.closed()).await;
    drop(second.server);
    until(|| rig.engine.stats().connections == 0).await;
    assert_eq!(rig.engine.ports()[0].stats().open(), 0);
}

#[tokio::test]
async fn a_shutdown_refuses_newcomers_and_waits_for_the_rest() {
    let mutual = Mutual::new();
    let mut rig = mutual.rig();
    let pair = rig.pair(&mutual.client(), NAME).await;
    rig.engine.shutdown();
    assert!(soon(rig.listener.next()).await.is_none());
    assert_eq!(rig.says(&mutual.client(), NAME).await, "refused shutting_down");
    pair.ping().await;
    drop(pair);
    soon(rig.engine.drained()).await;
    assert_eq!(rig.engine.stats().closed_at_shutdown, 0);
}

#[tokio::test]
async fn the_end_of_a_shutdown_closes_those_that_stay() {
    let mutual = Mutual::new();
    let mut rig = Rig::new(mutual.config(|limits| limits.drain_timeout = Duration::from_millis(50)));
    let pair = rig.pair(&mutual.client(), NAME).await;
    rig.engine.shutdown();
    assert_eq!((&*told(&pair).await, rig.engine.stats().closed_at_shutdown), ("stopping", 1));
}

#[tokio::test]
async fn a_connection_outlives_its_listener_and_can_still_be_revoked() {
    let mutual = Mutual::new();
    let mut rig = mutual.rig();
    let pair = rig.pair(&mutual.client(), NAME).await;
    drop(rig.listener);
    pair.ping().await;
    assert!(!rig.engine.reload(config([mutual.port(&[&mutual.member])])).has_errors());
    assert_eq!(told(&pair).await, "not admitted");
}

async fn told(pair: &Pair) -> String {
    match soon(pair.client.closed()).await {
        ConnectionError::ApplicationClosed(close) => String::from_utf8_lossy(&close.reason).into(),
        other => other.to_string(),
    }
}
