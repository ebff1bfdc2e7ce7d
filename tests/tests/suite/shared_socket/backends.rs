//! A proxy that relays bytes sees no Host, so ports on one socket must not meet behind it.

use handclasp::config::{
    BackendAddress, BackendConfig, CertificateConfig, Config, ListenerConfig, ListenerMode, PortConfig,
};
use handclasp::{CertificateSet, Engine};
use handclasp_tests::client::{Client, Offer};
use handclasp_tests::config;
use handclasp_tests::pair::connect;
use handclasp_tests::tenant::{Tenant, delegating, front};

use super::{EDGE, Edge, NONE, errors, says, start};

#[test]
fn a_backend_is_not_shared_however_it_is_spelt() {
    let edge = Edge::new();
    for (first, second, is_same) in [
        ("127.0.0.1:80", "127.0.0.1:80", true),
        ("127.0.0.1:80", "LOCALHOST.:80", true),
        ("127.0.0.1:80", "[::1]:80", true),
        ("10.0.0.1:80", "[::ffff:10.0.0.1]:80", true),
        ("unix:run/a.sock", "unix:./run//a.sock", true),
        ("127.0.0.1:80", "127.0.0.1:81", false),
        ("127.0.0.1:80", "127.0.0.2:80", false),
        ("builtin:ok", "builtin:ok", false),
    ] {
        edge.engine.remove_port("b");
        assert_eq!(edge.put(tenant(&edge.a, first, |it| it)), NONE);
        let found = edge.put(tenant(&edge.b, second, |it| it));
        assert_eq!(found, Vec::from_iter(is_same.then_some("b: shared_backend")), "{second}");
    }
}

#[test]
fn it_is_shared_only_by_those_who_all_have_it_check_or_all_pass_tls_through() {
    type Kind = fn(ListenerConfig) -> ListenerConfig;
    let checking: Kind = |it| it.backend_checks_host(true).send_proxy_protocol(true);
    let passing: Kind = |it| it.mode(ListenerMode::Passthrough);
    let kinds = [|it| it, checking, passing];
    let (a, b) = (Tenant::new("a"), Tenant::new("b"));
    let port = |tenant: &Tenant, kind: usize| {
        let listener = if kind == 2 {
            ListenerConfig::new().hostname(tenant.host.parse().unwrap())
        } else {
            tenant.listener()
        };
        tenant.bare(EDGE).listener(kinds[kind](listener.backend(to("10.0.0.1:80"))))
    };
    for (first, second) in (0..9).map(|each| (each / 3, each % 3)) {
        let found = errors(&start([port(&a, first), port(&b, second)]).diagnostics());
        let expected =
            if first == second && first > 0 { &[][..] } else { &["a: shared_backend", "b: shared_backend"] };
        assert_eq!(found, expected, "{first} {second}");
    }
    let uninformed = tenant(&a, "10.0.0.1:80", |it| it.backend_checks_host(true));
    assert_eq!(errors(&start([uninformed]).diagnostics()), ["a: invalid_backend"]);
}

#[test]
fn the_front_does_not_reach_a_tenant_s_backend_either() {
    let a = Tenant::new("a");
    let www = a.listener().hostname("www.saas.test".parse().unwrap()).backend(to("10.0.0.1:80"));
    let (own, of_a) = (front(EDGE).listener(www), tenant(&a, "10.0.0.1:80", |it| it));
    let backend = |engine: &Engine| {
        let pair = connect(&engine.ports()[0], &Client::default(), "www.saas.test").unwrap();
        pair.session().listener().backends()[0].address().clone()
    };
    let engine = Engine::new(config([own.clone(), of_a.clone()])).unwrap();
    assert_eq!(errors(&engine.diagnostics()), ["edge: shared_backend", "a: shared_backend"]);
    assert_eq!(backend(&engine), BackendAddress::Refuse);

    // Whoever had it first keeps it.
    let engine = start([of_a.clone()]);
    assert_eq!(errors(&engine.reload(config([own.clone(), of_a.clone()]))), ["edge: shared_backend"]);
    assert_eq!(
        (backend(&engine), says(&engine, &Client::default(), &a.host)),
        (BackendAddress::Refuse, "none".into())
    );
    let engine = Engine::new(config([own])).unwrap();
    assert_eq!(errors(&engine.put_port(of_a)), ["a: shared_backend"]);
    assert_ne!(backend(&engine), BackendAddress::Refuse);
}

#[test]
fn h2_is_not_offered_with_a_certificate_that_covers_another_port_s_names() {
    let a = Tenant::new("a");
    let edge = PortConfig::named(EDGE).alpn(["h2", "http/1.1"]).listener(delegating("*.saas.test"));
    let listener = |host: &str, certificate| {
        ListenerConfig::new()
            .hostname(host.parse().unwrap())
            .certificate(certificate)
            .backend(to("10.0.0.1:80"))
    };
    let having = |names: &[&str]| a.ca.server(names).certificate();
    let set = CertificateSet::new();
    set.insert("a", a.ca.server(&[&a.host]).key_pair()).unwrap();
    let cases = [
        (true, listener(&a.host, having(&[&a.host, "elsewhere.test"])), "h2"),
        (true, listener(&a.host, having(&["*.saas.test"])), "http/1.1"),
        (true, listener(&a.host, having(&[&a.host, "b.saas.test"])), "http/1.1"),
        (true, listener(&a.host, CertificateConfig::set(&set)), "http/1.1"),
        (
            true,
            listener(&a.host, having(&["*.saas.test"])).backend_checks_host(true).send_proxy_protocol(true),
            "h2",
        ),
        (true, a.listener(), "h2"),
        (false, listener(&a.host, having(&[&a.host, "www.test"])), "h2"),
        (false, listener(&a.host, having(&["*.saas.test"])), "http/1.1"),
    ];
    for (at, (is_tenant, listener, expected)) in cases.into_iter().enumerate() {
        let ports = if is_tenant {
            vec![edge.clone(), a.bare(EDGE).listener(listener)]
        } else {
            vec![edge.clone().listener(listener)]
        };
        let engine = Engine::new(config(ports)).unwrap();
        assert_eq!(alpn(&engine, &a.host), expected, "{at}");
        assert_eq!(
            errors(&engine.diagnostics()).iter().any(|each| each.ends_with("h2_across_ports")),
            expected != "h2",
            "{at}"
        );
    }
}

#[test]
fn a_proxy_that_checks_each_request_may_do_both() {
    let (a, b) = (Tenant::new("a"), Tenant::new("b"));
    let config = Config::builder().proxy_checks_hosts().alpn(["h2"]).port(front(EDGE));
    let config =
        [&a, &b].into_iter().fold(config, |config, each| config.port(tenant(each, "10.0.0.1:80", |it| it)));
    let engine = Engine::new(config.build().unwrap()).unwrap();
    assert!(engine.diagnostics().is_empty());
    assert_eq!([alpn(&engine, &a.host), alpn(&engine, &b.host)], ["h2"; 2]);
}

fn tenant(
    tenant: &Tenant,
    backend: &str,
    change: impl FnOnce(ListenerConfig) -> ListenerConfig,
) -> PortConfig {
    let open = handclasp::config::ClientValidation::default();
    tenant.bare(EDGE).client_validation(open).listener(change(tenant.listener().backend(to(backend))))
}

fn to(address: &str) -> BackendConfig {
    BackendConfig::new(address.parse().unwrap())
}

fn alpn(engine: &Engine, host: &str) -> String {
    let client = Offer { alpn: vec!["h2", "http/1.1"], ..Offer::default() }.client();
    String::from_utf8_lossy(connect(&engine.ports()[0], &client, host).unwrap().session().alpn().unwrap())
        .into()
}
