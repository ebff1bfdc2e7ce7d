//! The operator's order of groups is the order.

use handclasp::Group::{self, *};
use handclasp::config::PortConfig;
use handclasp::{FailureKind, Port, Profile, Version};
use handclasp_tests::client::{Client, Offer};
use handclasp_tests::pair::{Meeting, connect, take_output};
use handclasp_tests::pki::Ca;
use rustls::AlertDescription;

fn port(profile: Profile) -> Port {
    let certificate = Ca::new("ca").server(&["a.test"]).certificate();
    handclasp_tests::port(PortConfig::named("p").profile(profile).certificate(certificate))
}

/// The group, as both sides see it, and whether it took a retry.
fn outcome(port: &Port, client: &Client) -> (Group, bool) {
    let pair = connect(port, client, "a.test").unwrap();
    let group = pair.session().group().unwrap();
    assert_eq!(u16::from(pair.client.negotiated_key_exchange_group().unwrap().name()), group.code());
    (group, pair.session().hello_retry())
}

fn offering(groups: &[Group]) -> Client {
    Offer::groups(groups).client()
}

#[test]
fn a_better_rank_is_worth_a_retry() {
    let port = port(Profile::default());
    assert_eq!(outcome(&port, &Client::default()), (X25519MlKem768, false));
    assert_eq!(outcome(&port, &offering(&[X25519, X25519MlKem768])), (X25519MlKem768, true));
    assert_eq!(port.stats().hello_retries(), 1);
}

#[test]
fn there_is_no_retry_within_a_rank() {
    let port = port(Profile::default());
    assert_eq!(outcome(&port, &offering(&[X25519, Secp256r1, Secp384r1])), (X25519, false));
    assert_eq!(outcome(&port, &offering(&[Secp256r1, X25519])), (Secp256r1, false));
}

#[test]
fn with_no_usable_share_the_retry_asks_for_the_operator_s_first() {
    let client = offering(&[Secp384r1MlKem1024, Secp256r1, X25519]);
    assert_eq!(outcome(&port(Profile::default()), &client), (X25519, true));
}

#[test]
fn reversing_the_order_reverses_the_result() {
    for first in Group::ALL {
        for second in Group::ALL.iter().filter(|second| *second != first) {
            let port = port(Profile::modern().with_groups([[*first], [*second]]));
            assert_eq!(outcome(&port, &offering(&[*second, *first])).0, *first);
            assert_eq!(outcome(&port, &offering(&[*first, *second])), (*first, false));
        }
    }
}

#[test]
fn the_ranking_holds_on_resumption() {
    let (port, client) = (port(Profile::default()), offering(&[X25519, X25519MlKem768]));
    connect(&port, &client, "a.test").unwrap();
    let pair = connect(&port, &client, "a.test").unwrap();
    let session = pair.session();
    assert_eq!(
        (session.resumed(), session.hello_retry(), session.group()),
        (true, true, Some(X25519MlKem768))
    );
}

#[test]
fn tls12_skips_hybrids_and_follows_the_operator() {
    let port = port(Profile::default().with_groups([vec![X25519MlKem768], vec![Secp256r1, X25519]]));
    assert_eq!(outcome(&port, &Offer::only(Version::Tls12).client()), (Secp256r1, false));
}

#[test]
fn narrowing_keeps_the_downgrade_sentinel() {
    let (port, now) = (port(Profile::default()), handclasp::Moment::now());
    let mut hello =
        take_output(&mut Meeting::new(&port, &Offer::only(Version::Tls12).client(), "a.test", now).client);
    let mut out = Vec::new();
    let Ok(handclasp::Step::Hello(hello)) = port.handshake(None, now).receive(&mut hello, now, &mut out)
    else {
        panic!()
    };
    drop(hello.accept(now, &mut out).unwrap());
    assert_eq!(&out[11 + 24..11 + 32], b"DOWNGRD\x01");
}

#[test]
fn a_post_quantum_port_refuses_the_rest_with_an_alert() {
    let port = port(Profile::post_quantum());
    let classical = connect(&port, &offering(&[X25519]), "a.test").unwrap_err();
    assert_eq!(
        (classical.failure.kind(), classical.alert()),
        (FailureKind::NoCommonGroup, Some(AlertDescription::HandshakeFailure))
    );
    let old = connect(&port, &Offer::only(Version::Tls12).client(), "a.test").unwrap_err();
    assert_eq!(
        (old.failure.kind(), old.alert()),
        (FailureKind::NoCommonVersion, Some(AlertDescription::ProtocolVersion))
    );
}
