//! Tenants' certificates, through ListenerSets and through v1alpha1 routes.

use handclasp_tests::manifest::*;

use super::*;

const OPEN: &str = "allowedListeners: {namespaces: {from: All}}";

fn lost(reason: &str) -> String {
    format!("Conflicted=True/{reason} Accepted=False/{reason} Programmed=False/{reason}")
}

#[test]
fn the_gateway_wins_a_hostname_and_then_the_oldest_set() {
    let [own, old, new] = ["own.test", "old.test", "new.test"].map(|name| leaf(&[name]));
    let listeners = [https("own", 443, "own.test", "own"), https("wild", 443, "*.test", "own")];
    let older = [https("taken", 443, "own.test", "c"), https("shared", 443, "shared.test", "c")];
    let mut documents = vec![
        gateway(&listeners, OPEN),
        created_in(2021, listener_set("a/newer", &[https("shared", 443, "shared.test", "c")])),
        listener_set("a/a-unapplied", &[https("shared", 443, "shared.test", "c")]),
        secret("own", &own) + &secret("z/c", &old) + &secret("a/c", &new),
        created_in(2020, listener_set("z/older", &older)),
    ];
    let applied = apply(&documents);
    applied.assert_serves(443, "own.test", &own);
    applied.assert_serves(443, "shared.test", &old);
    for winner in ["own", "older/shared"] {
        assert_conditions(applied.listener(winner), HEALTHY);
    }
    for loser in ["older/taken", "newer/shared", "a-unapplied/shared"] {
        assert_conditions(applied.listener(loser), &lost("HostnameConflict"));
    }
    assert_conditions(applied.status("older"), "Accepted=True/ListenersNotValid Programmed=True/Programmed");
    assert_conditions(
        applied.status("newer"),
        "Accepted=False/ListenersNotValid Programmed=False/ListenersNotValid",
    );
    assert!(!applied.status("newer").to_string().contains("older"), "one tenant is not told of another");
    assert_eq!(applied.status("edge")["attachedListenerSets"], 1);

    let reversed = Vec::from_iter(documents.iter().rev().cloned());
    assert_eq!(apply(&reversed).objects, applied.objects);
    documents.pop();
    apply(&documents).assert_serves(443, "shared.test", &new);
}

#[test]
fn a_set_cannot_change_the_protocol_or_the_validation_of_a_port() {
    let ca = Ca::new("clients");
    let tenant = [
        passthrough("through", 443, "p.test"),
        listener("tcp", "TCP", 443, "", ""),
        https("web", 443, "t.test", "cert"),
    ];
    let applied = apply(&[
        gateway(
            &[https("own", 443, "own.test", "cert")],
            &format!("{OPEN}, {}", frontend(&validation(&["ca"], ""), &[])),
        ),
        listener_set("set", &tenant),
        config_map("ca", &ca),
        cert(),
    ]);
    for loser in ["set/through", "set/tcp"] {
        assert_conditions(applied.listener(loser), &lost("ProtocolConflict"));
    }
    assert_conditions(applied.listener("own"), HEALTHY);
    assert!(connect(&applied.port(443), &Client::default(), "t.test").is_err());
    let pair = connect(&applied.port(443), &Client::default().presenting(&ca.client("a")), "t.test").unwrap();
    assert_eq!(pair.session().listener().name(), "default/set/web");
}

#[test]
fn grants_to_a_gateway_and_to_a_set_are_separate() {
    for (kind, own, tenant) in [
        ("Gateway", "True/ResolvedRefs", "False/RefNotPermitted"),
        ("ListenerSet", "False/RefNotPermitted", "True/ResolvedRefs"),
    ] {
        let applied = apply(&[
            gateway(&[https("own", 443, "a.test", "certs/c")], OPEN),
            listener_set("set", &[https("web", 443, "b.test", "certs/c")]),
            grant("certs/g", kind, "default", "kind: Secret"),
            secret("certs/c", &leaf(&["a.test"])),
        ]);
        assert_conditions(applied.listener("own"), &format!("ResolvedRefs={own}"));
        assert_conditions(applied.listener("set/web"), &format!("ResolvedRefs={tenant}"));
        let accepted =
            if kind == "Gateway" { "Accepted=False/ListenersNotValid" } else { "Accepted=True/Accepted" };
        assert_conditions(applied.status("set"), accepted);
    }
}

#[test]
fn the_gateway_says_which_namespaces_may_add_listeners() {
    let selector = |body: &str| format!("from: Selector, selector: {{{body}}}");
    let expression = |body: &str| selector(&format!("matchExpressions: [{{{body}}}]"));
    let cases = [
        (String::new(), [false, false]),
        ("from: None".into(), [false, false]),
        ("from: Same".into(), [true, false]),
        ("from: All".into(), [true, true]),
        ("from: Selector".into(), [false, false]),
        (selector("matchLabels: {tier: gold}"), [false, true]),
        (selector("matchLabel: {tier: gold}"), [false, false]),
        (selector("matchLabels: {kubernetes.io/metadata.name: default}"), [true, false]),
        (expression("key: tier, operator: In, values: [gold, silver]"), [false, true]),
        (expression("key: tier, operator: NotIn, values: [gold]"), [true, false]),
        (expression("key: tier, operator: Exists"), [false, true]),
        (expression("key: tier, operator: DoesNotExist"), [true, false]),
    ];
    for (namespaces, expected) in cases {
        let applied = apply(&[
            gateway(
                &[listener("plain", "HTTP", 80, "", "")],
                &format!("allowedListeners: {{namespaces: {{{namespaces}}}}}"),
            ),
            listener_set("same", &[passthrough("a", 1, "")]),
            listener_set("team/other", &[passthrough("a", 2, "")]),
            with_metadata(object("v1", "Namespace", "team", ""), "labels: {tier: gold}"),
        ]);
        for (set, allowed) in ["same", "other"].into_iter().zip(expected) {
            assert_conditions(
                applied.status(set),
                if allowed { "Accepted=True/Accepted" } else { "Accepted=False/NotAllowed" },
            );
        }
        assert_eq!(
            applied.engine.ports().len(),
            expected.into_iter().filter(|allowed| *allowed).count(),
            "{namespaces}"
        );
    }
}

#[test]
fn a_set_falls_with_its_parent_but_not_with_one_ports_ca() {
    let set = listener_set("set", &[passthrough("a", 853, "")]);
    let twins = [https("one", 443, "", "cert"), https("two", 443, "", "cert")];
    let applied = apply(&[gateway(&twins, OPEN), set.clone(), cert()]);
    assert_conditions(applied.status("set"), "Accepted=False/ParentNotAccepted");
    let no_ca = format!("{OPEN}, {}", frontend(&validation(&["missing"], ""), &[]));
    assert_conditions(apply(&[gateway(&twins[..1], &no_ca), set, cert()]).listener("set/a"), HEALTHY);
}

fn overridable(policy: &str, routes: &str) -> String {
    let tls = format!("tls: {{certificateRef: {{group: core, kind: Secret, name: own}}, {policy}}}");
    v1alpha1(
        "Gateway",
        "edge",
        &format!("listeners: [{{protocol: HTTPS, port: 443, {tls}, routes: {{kind: HTTPRoute, {routes}}}}}]"),
    )
}

/// An HTTPRoute whose Secret has the route's own name.
fn route(name: &str, hostname: &str, leaf: &Leaf, more: &str) -> String {
    let certificate = format!("{{group: core, kind: Secret, name: {}}}", name.rsplit('/').next().unwrap());
    v1alpha1(
        "HTTPRoute",
        name,
        &format!("hostnames: ['{hostname}'], tls: {{certificateRef: {certificate}}}, {more}"),
    ) + &secret(name, leaf)
}

const ALLOW: &str = "routeOverride: {certificate: Allow}";

#[test]
fn under_allow_the_most_specific_route_wins_and_then_the_oldest() {
    let [own, wild, old, new] = ["a.x.test"; 4].map(|name| leaf(&[name]));
    let routes = [
        created_in(2019, route("wild", "*.x.test", &wild, "")),
        created_in(2021, route("new", "a.x.test", &new, "")),
        created_in(2020, route("old", "a.x.test", &old, "")),
        created_in(2018, route("broken", "a.x.test", &new, "").replace("tls.key", "key")),
        secret("own", &own),
    ];
    let applied = apply(&[overridable(ALLOW, ""), routes.concat()]);
    for (name, leaf) in [("a.x.test", &old), ("b.x.test", &wild), ("y.test", &own), (NO_SNI, &own)] {
        applied.assert_serves(443, name, leaf);
    }
    assert_conditions(
        &applied.status("new")["gateways"][0],
        "Admitted=True/Admitted Conflicted=True/HostnameConflict",
    );
    assert_conditions(&applied.status("broken")["gateways"][0], "ResolvedRefs=False/InvalidCertificateRef");
    assert!(!has_condition(&applied.status("old")["gateways"][0], "Conflicted"));
    assert_conditions(&applied.status("edge")["listeners"][0], "Ready=True/Ready");

    for deny in ["", "routeOverride: {certificate: Deny}"] {
        let applied = apply(&[overridable(deny, ""), routes.concat()]);
        applied.assert_serves(443, "a.x.test", &own);
        assert_conditions(&applied.status("old")["gateways"][0], "Conflicted=True/RouteOverrideDenied");
    }
}

#[test]
fn only_a_route_that_the_listener_selects_supplies_a_certificate() {
    let [own, tenant] = ["a.test"; 2].map(|name| leaf(&[name]));
    let (all, anywhere) = ("namespaces: {from: All}", "gateways: {allow: All}");
    let listed = |name: &str| {
        format!("gateways: {{allow: FromList, gatewayRefs: [{{name: {name}, namespace: default}}]}}")
    };
    let cases = [
        ("r", "selector: {matchLabels: {app: shop}}", "", true),
        ("r", "selector: {matchLabels: {app: blog}}", "", false),
        ("team/r", "", anywhere, false),
        ("team/r", all, "", false),
        ("team/r", all, anywhere, true),
        ("team/r", all, &listed("edge"), true),
        ("team/r", all, &listed("other"), false),
    ];
    for (name, routes, gateways, wins) in cases {
        let route = with_metadata(route(name, "a.test", &tenant, gateways), "labels: {app: shop}");
        let applied = apply(&[overridable(ALLOW, routes), route, secret("own", &own)]);
        applied.assert_serves(443, "a.test", if wins { &tenant } else { &own });
    }
    let borrowing =
        route("r", "a.test", &tenant, "").replacen("kind: Secret,", "kind: Secret, namespace: team,", 1);
    let applied = apply(&[overridable(ALLOW, ""), borrowing, secret("team/r", &tenant), secret("own", &own)]);
    applied.assert_serves(443, "a.test", &own);
}

#[test]
fn the_listener_on_a_mappings_target_fails_alone_be_it_a_sets_or_the_gateways() {
    for (own, tenant, loser) in [(443, 8443, "set"), (8443, 443, "edge")] {
        let objects = gateway(&[passthrough("a", own, "")], OPEN)
            + &listener_set("team/set", &[passthrough("b", tenant, "")]);
        let mut manifests = Manifests::new();
        manifests.add(objects, "test.yaml").unwrap();
        let Translation { config, statuses, .. } =
            manifests.translate(&Options::new().map_port(443, 8443)).unwrap();
        let engine = Engine::new_despite_errors(config.build().unwrap());
        assert_eq!(Vec::from_iter(engine.ports().iter().map(Port::name)), ["443"]);
        let loser = statuses.iter().find(|status| status.name() == loser).unwrap();
        assert!(loser.to_json().contains("PortUnavailable"));
    }
}

#[test]
fn no_key_that_the_api_server_takes_makes_the_manifests_unreadable() {
    let options = serde_json::json!({"<<": "x", "a": "x", "\u{feff}a": "x"});
    let tls = format!("tls: {{mode: Passthrough, options: {options}}}");
    let applied = apply(&[
        gateway(&[passthrough("a", 443, "")], OPEN),
        listener_set("team/set", &[listener("b", "TLS", 853, "", &tls)]),
    ]);
    assert_eq!(applied.count("option_ignored"), 3);
}
