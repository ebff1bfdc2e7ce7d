//! The statuses of TLSRoutes and of backend TLS.

use handclasp_tests::manifest::*;
use serde_json::json;

use super::*;

const APP: &str = "{name: app, port: 443}";

#[test]
fn both_modes_of_a_tls_listener_take_tls_routes_on_one_port() {
    let kinds = "tls: {mode: Passthrough}, allowedRoutes: {kinds: [{kind: TCPRoute}, {kind: TLSRoute}]}";
    let listeners = [
        passthrough("through", 443, "a.test"),
        terminate("ends", 443, "b.test", "cert"),
        listener("kinds", "TLS", 444, "", kinds),
    ];
    let applied =
        apply(&[gateway(&listeners, ""), tls_route("route", "", &["*.test"], APP), service("app"), cert()]);
    for name in ["through", "ends", "kinds"] {
        let listener = applied.listener(name);
        assert_eq!(
            listener["supportedKinds"],
            json!([{"group": "gateway.networking.k8s.io", "kind": "TLSRoute"}])
        );
        assert_eq!(listener["attachedRoutes"], 1);
        assert_conditions(
            listener,
            if name == "kinds" { "ResolvedRefs=False/InvalidRouteKinds" } else { HEALTHY },
        );
    }
    let parent = &applied.status("route")["parents"][0];
    assert_conditions(parent, "Accepted=True/Accepted ResolvedRefs=True/ResolvedRefs");
    assert_eq!(parent["parentRef"]["name"], "edge");
}

#[test]
fn a_route_that_fits_no_listener_says_why() {
    let listeners = [
        passthrough("tls", 443, "*.a.test"),
        https("web", 444, "", "cert"),
        listener("plain", "HTTP", 80, "", ""),
    ];
    let cases = [
        (tls_route("route", "absent", &["x.a.test"], APP), "NoMatchingParent"),
        (tls_route("route", "tls, port: 444", &["x.a.test"], APP), "NoMatchingParent"),
        (tls_route("route", "web", &["x.a.test"], APP), "NotAllowedByListeners"),
        (tls_route("route", "plain", &["x.a.test"], APP), "NotAllowedByListeners"),
        (tls_route("team/route", "tls", &["x.a.test"], APP), "NotAllowedByListeners"),
        (tls_route("route", "tls", &["a.test", "x.b.test"], APP), "NoMatchingListenerHostname"),
        (tls_route("route", "tls", &[], APP), "UnsupportedValue"),
        (tls_route("route", "tls", &["x.a.test", "10.0.0.1"], APP), "UnsupportedValue"),
        (tls_route("route", "tls", &["x.a.test"], ""), "UnsupportedValue"),
    ];
    for (route, reason) in cases {
        let applied = apply(&[gateway(&listeners, ""), route, service("app"), cert()]);
        assert_conditions(&applied.status("route")["parents"][0], &format!("Accepted=False/{reason}"));
        assert_eq!(applied.listener("tls")["attachedRoutes"], 0);
        applied.assert_closes(443, "x.a.test");
    }
}

#[test]
fn a_route_with_no_usable_backend_is_accepted_and_refuses_before_the_handshake() {
    let services = service("app")
        + &service("team/app")
        + &object("v1", "Service", "alias", "spec: {type: ExternalName}");
    let with = |backend: &str, more: String| {
        apply(&[
            gateway(&[terminate("tls", 443, "", "cert")], ""),
            tls_route("route", "", &["a.test"], backend),
            services.clone(),
            cert(),
            more,
        ])
    };
    let foreign = "{name: app, namespace: team, port: 443}";
    for (backend, condition) in [
        ("{name: missing, port: 443}", "False/BackendNotFound"),
        ("{name: app, port: 444}", "False/BackendNotFound"),
        ("{name: alias, port: 443}", "False/BackendNotFound"),
        ("{name: app, port: 443, group: other.test, kind: Bucket}", "False/InvalidKind"),
        (foreign, "False/RefNotPermitted"),
        ("{name: app, port: 443, weight: 0}", "True/ResolvedRefs"),
    ] {
        let applied = with(backend, String::new());
        assert_conditions(
            &applied.status("route")["parents"][0],
            &format!("Accepted=True/Accepted ResolvedRefs={condition}"),
        );
        applied.assert_closes(443, "a.test");
    }
    let granted = with(foreign, grant("team/g", "TLSRoute", "default", "kind: Service"));
    assert_conditions(&granted.status("route")["parents"][0], "ResolvedRefs=True/ResolvedRefs");
}

#[test]
fn a_route_attaches_only_to_its_direct_parent() {
    let with = |route: String| {
        let gateway = gateway(&[passthrough("own", 443, "")], "allowedListeners: {namespaces: {from: Same}}");
        let applied =
            apply(&[gateway, listener_set("set", &[passthrough("tenant", 444, "")]), route, service("app")]);
        ["own", "set/tenant"].map(|name| applied.listener(name)["attachedRoutes"].clone())
    };
    let route = tls_route("route", "", &["a.test"], APP);
    assert_eq!(with(route.replace("name: edge", "kind: ListenerSet, name: set")), [0, 1]);
    assert_eq!(with(route.replace("name: edge", "name: elsewhere")), [0, 0]);
    assert_eq!(with(route), [1, 0]);
}

fn re_encrypting(tls: &str, more: String) -> Applied {
    let route = tls_route("route", "", &["a.test"], APP);
    apply(&[
        gateway(&[terminate("tls", 443, "", "cert")], tls),
        route,
        service("app"),
        config_map("ca", &Ca::new("ca")),
        cert(),
        more,
    ])
}

#[test]
fn a_policy_that_cannot_be_honoured_refuses_rather_than_sends_plaintext() {
    let name = "hostname: app.test";
    let good = validation(&["ca"], name);
    let cases = [
        (
            validation(&["missing"], name),
            "ResolvedRefs=False/InvalidCACertificateRef Accepted=False/NoValidCACertificate",
        ),
        (
            good.replace("ConfigMap", "Bucket"),
            "ResolvedRefs=False/InvalidKind Accepted=False/NoValidCACertificate",
        ),
        (
            validation(&["ca", "missing"], name),
            "ResolvedRefs=False/InvalidCACertificateRef Accepted=True/Accepted",
        ),
        (validation(&["other/ca"], name), "Accepted=False/Invalid"),
        (validation(&["ca"], ""), "Accepted=False/Invalid"),
        (validation(&["ca"], "hostname: a.test, subjectAltName: []"), "Accepted=False/Invalid"),
        (format!("{good}, subjectAltNames: []"), "Accepted=False/Invalid"),
        (validation(&["ca"], "hostname: a.test, wellKnownCACertificates: System"), "Accepted=False/Invalid"),
        (
            validation(&[], "hostname: a.test, wellKnownCACertificates: vendor.test/set"),
            "Accepted=False/Invalid",
        ),
        (String::new(), "Accepted=False/Invalid"),
    ];
    for (validation, expected) in cases {
        let applied = re_encrypting("", backend_policy("policy", "name: app", &validation));
        assert_conditions(&applied.status("policy")["ancestors"][0], expected);
        applied.assert_closes(443, "a.test");
    }
    let astray = re_encrypting("", backend_policy("policy", "name: app, sectionName: absent", &good));
    assert_conditions(&astray.status("policy")["ancestors"][0], "Accepted=False/TargetNotFound");
}

#[test]
fn the_oldest_policy_wins_a_target_and_one_for_a_port_beats_one_for_the_service() {
    let (good, bad) =
        (validation(&["ca"], "hostname: app.test"), validation(&["missing"], "hostname: app.test"));
    let policies = created_in(2021, backend_policy("newer", "name: app", &good))
        + &created_in(2020, backend_policy("older", "name: app", &bad));
    let applied = re_encrypting("", policies.clone());
    assert_conditions(&applied.status("newer")["ancestors"][0], "Accepted=False/Conflicted");
    applied.assert_closes(443, "a.test");
    let applied = re_encrypting("", policies + &backend_policy("port", "name: app, sectionName: tls", &good));
    assert_conditions(
        &applied.status("port")["ancestors"][0],
        "Accepted=True/Accepted ResolvedRefs=True/ResolvedRefs",
    );
    assert!(connect(&applied.port(443), &Client::default(), "a.test").is_ok());
}

#[test]
fn a_bad_client_certificate_shows_on_the_gateway_and_leaves_it_accepted() {
    let policy = backend_policy("policy", "name: app", &validation(&["ca"], "hostname: app.test"));
    for (reference, reason) in [
        ("name: missing", "InvalidClientCertificateRef"),
        ("name: cert, group: other.test", "InvalidClientCertificateRef"),
        ("name: ca, kind: ConfigMap", "InvalidClientCertificateRef"),
        ("name: malformed", "InvalidClientCertificateRef"),
        ("nmae: cert", "InvalidClientCertificateRef"),
        ("name: cert, namespace: other", "RefNotPermitted"),
    ] {
        let malformed = object("v1", "Secret", "malformed", "stringData: {tls.crt: x, tls.key: y}");
        let applied = re_encrypting(
            &format!("tls: {{backend: {{clientCertificateRef: {{{reference}}}}}}}"),
            malformed + &policy,
        );
        assert_conditions(
            applied.status("edge"),
            &format!("Accepted=True/Accepted ResolvedRefs=False/{reason}"),
        );
        applied.assert_closes(443, "a.test");
    }
}
