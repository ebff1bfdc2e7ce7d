//! Tenants on one socket, on every driver.

use std::io::ErrorKind::PermissionDenied;
use std::io::Write;

use handclasp::config::{ClientValidation, ListenerConfig, ListenerMode, PortConfig, ProxyProtocol};
use handclasp::{FailureKind, Version};
use handclasp_tests::client::Client;
use handclasp_tests::mtls::{client, crl};
use handclasp_tests::tenant::{Tenant, front};
use handclasp_tests::wire::ping;
use rustls::AlertDescription;

use super::{Driver, Plan, Rig, assert_closed, hello, impatient, limits};

on_every_driver!(
    each_tenant_admits_its_own_clients_and_no_others,
    a_removed_tenant_serves_no_open_connection,
    the_front_reads_the_proxy_header_and_keeps_the_deadline,
    the_caps_count_a_tenant_s_client_once,
);

on_drivers!(
    [event_loop: EventLoop, tokio_accept: TokioAccept, tokio_acceptor: TokioAcceptor, tokio_listener: TokioListener,
     tokio_current_thread: TokioCurrentThread]
    a_change_to_one_tenant_ends_its_silent_clients_and_no_others,
    a_tenant_may_pass_tls_through,
);

fn each_tenant_admits_its_own_clients_and_no_others(driver: Driver) {
    let (rig, [a, b]) = with_tenants(driver.serve(front("test")));
    for version in Version::ALL {
        let client = client(*version, &a.member);
        for expected in ["verified", "resumed verified"] {
            rig.open(&client, &a.host);
            assert_eq!(rig.event(), expected);
        }
        assert_eq!(rig.alert(&client, &b.host), AlertDescription::UnknownCA);
        assert_eq!(rig.event(), "refused unknown_issuer");
        assert_eq!(rig.alert(&client, "c.saas.test"), AlertDescription::UnrecognisedName);
        assert_eq!(rig.event(), "refused unknown_name");
    }
}

fn a_removed_tenant_serves_no_open_connection(driver: Driver) {
    let (rig, [a, b]) = with_tenants(driver.serve(front("test")));
    let [mut of_a, mut of_b] = [&a, &b].map(|tenant| rig.open(&tenant.client(), &tenant.host));
    assert!(rig.engine.remove_port("a") && rig.engine.put_port(a.port("test")).is_empty());
    assert!(ping(&mut of_a).is_err() && ping(&mut of_b).is_ok());
    assert_eq!(rig.ending(), (4, Err(PermissionDenied)));
}

fn a_change_to_one_tenant_ends_its_silent_clients_and_no_others(driver: Driver) {
    let (rig, [a, b]) = with_tenants(driver.serve(front("test")));
    let [_of_a, mut of_b] = [&a, &b].map(|tenant| rig.open(&tenant.client(), &tenant.host));
    let revoking = ClientValidation::require(a.ca.source()).crl(crl(&a.ca, &[&a.member]));
    assert!(rig.engine.put_port(a.port("test").client_validation(revoking)).is_empty());
    assert_eq!(rig.ending(), (4, Err(PermissionDenied)));
    ping(&mut of_b).unwrap();
    rig.engine.remove_port("b");
    assert_eq!(rig.ending(), (8, Err(PermissionDenied)));
}

fn the_front_reads_the_proxy_header_and_keeps_the_deadline(driver: Driver) {
    let balancers = ProxyProtocol::from_networks(["127.0.0.1"]).unwrap();
    let (peers, seen) = std::sync::mpsc::channel();
    let (rig, [a, _]) = with_tenants(driver.serve_with(
        front("test").accept_proxy_protocol(balancers),
        impatient(),
        move |hello| {
            peers.send((hello.port().name().to_owned(), hello.peer())).unwrap();
            Plan::ByListener
        },
    ));
    let mut bare = rig.sending(&hello(&a.host));
    assert_eq!(rig.event(), "refused invalid_proxy_header");
    assert_closed(&mut bare);

    let _stalled =
        rig.sending(&[b"PROXY TCP4 192.0.2.1 192.0.2.2 1000 443\r\n", &hello(&a.host)[..]].concat());
    assert_eq!(rig.event(), "refused timeout");
    assert_eq!(seen.try_recv().unwrap(), ("a".into(), "192.0.2.1:1000".parse().ok()));
}

fn the_caps_count_a_tenant_s_client_once(driver: Driver) {
    let two = limits(|limits| limits.max_connections = Some(2));
    let (rig, [a, b]) = with_tenants(driver.serve_with(front("test"), two, |_| Plan::ByListener));
    let _open = [&a, &b].map(|tenant| rig.open(&tenant.client(), &tenant.host));
    rig.await_connections(2);
    assert!(ping(&mut rig.dial(&a.client(), &a.host)).is_err());
    rig.await_failures(FailureKind::TooManyConnections, 1);
}

fn a_tenant_may_pass_tls_through(driver: Driver) {
    let (rig, [a, _]) = with_tenants(driver.serve(front("test")));
    let raw =
        ListenerConfig::new().hostname("raw.saas.test".parse().unwrap()).mode(ListenerMode::Passthrough);
    assert!(rig.engine.put_port(PortConfig::named("raw").via("test").listener(raw)).is_empty());
    let mut passed = rig.sending(&hello("raw.saas.test"));
    assert_eq!(rig.event(), "passed raw.saas.test");
    assert_eq!(rig.alert(&Client::default(), &a.host), AlertDescription::CertificateRequired);

    rig.engine.remove_port("raw");
    let _ = passed.write_all(b"more");
    assert!(std::iter::repeat_with(|| rig.ending()).any(|(_, end)| end == Err(PermissionDenied)));
}

fn with_tenants(rig: Rig) -> (Rig, [Tenant; 2]) {
    let tenants = ["a", "b"].map(Tenant::new);
    assert!(tenants.iter().all(|tenant| rig.engine.put_port(tenant.port("test")).is_empty()));
    (rig, tenants)
}
