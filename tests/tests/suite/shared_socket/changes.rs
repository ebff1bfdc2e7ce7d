//! Tenants come, change and go, by themselves and with reloads.

use std::sync::Arc;

use handclasp::Profile;
use handclasp::config::{CertificateConfig, ClientValidation, Config, ListenerConfig, Source};
use handclasp_tests::client::Client;
use handclasp_tests::config;
use handclasp_tests::mtls::crl;
use handclasp_tests::pair::connect;
use handclasp_tests::serve::Site;
use handclasp_tests::tenant::{Tenant, front};

use super::{EDGE, Edge, NONE, errors, says, start};

#[test]
fn a_tenant_that_was_put_stays_through_reloads_and_follows_their_defaults() {
    let (edge, c) = (Edge::new(), Tenant::new("c"));
    assert_eq!(edge.put(c.port(EDGE)), NONE);
    let held = edge.engine.port("c").unwrap();
    assert!(
        edge.engine
            .reload(Config::builder().profile(Profile::modern()).port(front(EDGE)).build().unwrap())
            .is_empty()
    );
    assert_eq!(Vec::from_iter(edge.engine.ports().iter().map(|port| port.name().to_owned())), [EDGE, "c"]);
    assert_eq!((held.profile().name(), &*edge.says(&c.client(), &c.host)), ("modern", "verified"));

    // It waits out a configuration that has no place for it.
    let elsewhere = front("other").profile(Profile::modern());
    assert_eq!(errors(&edge.engine.reload(config([elsewhere]))), ["c: no_front"]);
    assert!(edge.engine.port("c").is_none());
    assert_eq!(errors(&edge.engine.reload(config([front(EDGE).profile(Profile::modern())]))), NONE);
    assert_eq!(edge.says(&c.client(), &c.host), "verified");
}

#[test]
fn a_change_that_is_refused_leaves_the_last_version_and_holds_up_no_other() {
    let edge = Edge::new();
    let Edge { a, b, .. } = &edge;
    let revoking = b
        .port(EDGE)
        .client_validation(ClientValidation::require(b.ca.source()).crl(crl(&b.ca, &[&b.member])));
    for (version, code) in [
        (a.bare(EDGE).listener(a.listener()), "a: weakened_by_omission"),
        (a.port(EDGE).listener(b.listener()), "a: overlapping_tenants"),
        (a.port(EDGE).alpn([""]), "a: invalid_alpn"),
    ] {
        assert_eq!(edge.put(version.clone()), [code]);
        assert_eq!(edge.reload([version, revoking.clone()]), [code]);
        assert_eq!(errors(&edge.engine.reload_files()), [code]);
        assert_eq!(
            [edge.says(&a.client(), &a.host), edge.says(&Client::default(), &a.host)],
            ["verified", "refused no_certificate"]
        );
        assert_eq!(edge.says(&b.client(), &b.host), "refused revoked");
    }
    assert_eq!(edge.reload([a.port(EDGE), a.port(EDGE), revoking]), ["a: duplicate_port_name"]);
}

#[test]
fn a_tenant_with_a_broken_ca_admits_no_one_and_stops_no_start() {
    let (a, b) = (Tenant::new("a"), Tenant::new("b"));
    let cut = ClientValidation::require(Source::bytes("ca", &a.ca.pem()[..200]));
    let engine = start([a.port(EDGE).client_validation(cut), b.port(EDGE)]);
    let found = errors(&engine.diagnostics());
    assert!(!found.is_empty() && found.iter().all(|each| each.starts_with("a: ")), "{found:?}");
    assert_eq!(
        [says(&engine, &a.client(), &a.host), says(&engine, &b.client(), &b.host)],
        ["refused trust_unavailable", "verified"]
    );
    assert!(engine.put_port(a.port(EDGE)).is_empty() && engine.diagnostics().is_empty());
}

#[test]
fn a_broken_renewal_keeps_that_tenant_s_own_last_certificate() {
    let (edge, c) = (Edge::new(), Tenant::new("c"));
    let broken = |tenant: &Tenant| {
        let pair = CertificateConfig::pair(Source::bytes("chain", ""), Source::bytes("key", ""));
        let listener = ListenerConfig::new().hostname(tenant.host.parse().unwrap()).certificate(pair);
        tenant.bare(EDGE).client_validation(ClientValidation::require(tenant.ca.source())).listener(listener)
    };
    for tenant in [&edge.a, &edge.b, &c] {
        assert_eq!(edge.put(broken(tenant)).len(), 1);
    }
    assert_eq!(errors(&edge.engine.reload_files()).len(), 3);
    for tenant in [&edge.a, &edge.b] {
        assert_eq!(
            *connect(&edge.port(), &tenant.client(), &tenant.host).unwrap().served(),
            tenant.server.chain[0]
        );
    }
    assert_eq!(edge.says(&c.client(), &c.host), "refused unknown_name");
    edge.engine.remove_port("a");
    edge.put(broken(&edge.a));
    assert_eq!(edge.says(&edge.a.client(), &edge.a.host), "refused unknown_name");
}

#[test]
fn try_reload_is_all_or_nothing_but_for_what_was_put_broken() {
    let (edge, c) = (Edge::new(), Tenant::new("c"));
    let broken = |tenant: &Tenant| {
        tenant.port(EDGE).client_validation(ClientValidation::require(Source::bytes("ca", "")))
    };
    assert!(edge.engine.try_reload(config([front(EDGE), broken(&edge.a)])).is_err());
    assert_eq!([&edge.a, &edge.b].map(|tenant| edge.says(&tenant.client(), &tenant.host)), ["verified"; 2]);
    assert!(!edge.put(broken(&c)).is_empty());
    assert!(edge.engine.try_reload(config([front(EDGE), edge.a.port(EDGE)])).is_ok());
    assert!(edge.engine.port("b").is_none());
}

#[test]
fn a_change_reads_its_own_files_and_a_shared_one_that_has_changed_for_all() {
    let (site, a, b) = (Site::new(), Tenant::new("a"), Tenant::new("b"));
    let port = |tenant: &Tenant, file| {
        tenant.port(EDGE).client_validation(ClientValidation::require(a.ca.source()).crl(site.path(file)))
    };
    site.write("own.crl", a.ca.crl(&[])).write("shared.crl", a.ca.crl(&[]));
    let engine = start([port(&a, "own.crl")]);
    site.write("own.crl", a.ca.crl(&[&a.member]));
    assert!(engine.put_port(port(&a, "own.crl")).is_empty());
    assert_eq!(says(&engine, &a.client(), &a.host), "refused revoked");

    engine.remove_port("a");
    assert!([&a, &b].iter().all(|tenant| engine.put_port(port(tenant, "shared.crl")).is_empty()));
    site.write("shared.crl", a.ca.crl(&[&a.member]));
    assert!(engine.put_port(port(&a, "shared.crl")).is_empty());
    assert_eq!([&a, &b].map(|tenant| says(&engine, &a.client(), &tenant.host)), ["refused revoked"; 2]);
}

#[test]
fn a_change_touches_no_other_tenant_and_keeps_nothing_of_the_last_version() {
    let (edge, c, mark) = (Edge::new(), Tenant::new("c"), Arc::new(()));
    let certificate = |port: &str| {
        let (port, now) = (edge.engine.port(port).unwrap(), std::time::SystemTime::now());
        port.explain(Some(&edge.b.host.parse().unwrap()), now).unwrap().listener().backends().as_ptr()
    };
    let backend = handclasp::config::BackendConfig::new("builtin:ok".parse().unwrap());
    let b = edge.b.bare(EDGE).client_validation(ClientValidation::require(edge.b.ca.source()));
    assert_eq!(edge.put(b.listener(edge.b.listener().backend(backend))), NONE);
    let (before, generation) = (certificate("b"), edge.engine.generation());
    let marked = || c.bare(EDGE).listener(c.listener().tag(mark.clone()));
    assert_eq!([edge.put(marked()), edge.put(c.port(EDGE))], [NONE; 2]);
    assert_eq!(Arc::strong_count(&mark), 1);
    assert!(edge.engine.remove_port("c") && edge.put(marked()).is_empty() && edge.engine.remove_port("c"));
    assert_eq!(
        (Arc::strong_count(&mark), certificate("b"), edge.engine.generation()),
        (1, before, generation)
    );
}
