//! What is asked for and not served is refused in the status.

use handclasp::config::ConfigBuilder;
use handclasp_tests::manifest::*;
use serde_json::json;

use super::*;

#[test]
fn no_http_route_is_claimed_and_other_protocols_are_refused() {
    let asking = listener(
        "asks",
        "HTTPS",
        444,
        "",
        "tls: {certificateRefs: [{name: cert}]}, allowedRoutes: {kinds: [{kind: HTTPRoute}]}",
    );
    let others = [("http", "HTTP", 80), ("tcp", "TCP", 81), ("udp", "UDP", 82)]
        .map(|(name, protocol, port)| listener(name, protocol, port, "", ""));
    let applied =
        apply(&[gateway(&[&[https("web", 443, "", "cert"), asking][..], &others].concat(), ""), cert()]);
    for name in ["web", "asks", "http", "tcp", "udp"] {
        assert_eq!(applied.listener(name)["supportedKinds"], json!([]));
    }
    ["http", "tcp", "udp"]
        .iter()
        .for_each(|name| assert_conditions(applied.listener(name), "Accepted=False/UnsupportedProtocol"));
    assert_conditions(
        applied.listener("asks"),
        "ResolvedRefs=False/InvalidRouteKinds Programmed=True/Programmed",
    );
    assert_conditions(applied.status("edge"), "Accepted=True/ListenersNotValid Programmed=True/Programmed");
    assert!(!applied.diagnostics.has_errors() && applied.engine.ports().len() == 2);
}

#[test]
fn a_gateway_with_only_an_http_listener_still_has_its_sets_served() {
    let edge =
        gateway(&[listener("http", "HTTP", 80, "", "")], "allowedListeners: {namespaces: {from: All}}");
    let applied = apply(&[edge, listener_set("set", &[https("own", 443, "", "cert")]), cert()]);
    assert_conditions(applied.listener("set/own"), HEALTHY);
}

#[test]
fn parameters_refuse_a_gateway_be_they_its_own_or_its_class_s() {
    let parameters = "parametersRef: {group: example.com, kind: Strict, name: yes}";
    let own = in_cluster(
        &[gateway(&[https("web", 443, "", "cert")], &format!("infrastructure: {{{parameters}}}")), cert()],
        Options::new(),
    );
    let class = api("GatewayClass", "odd", &format!("controllerName: test/ours, {parameters}"));
    let of_class = in_cluster(
        &[gateway(&[https("web", 443, "", "cert")], "").replace("any", "odd"), class, cert()],
        Options::new(),
    );
    for (applied, programmed) in [(own, "Invalid"), (of_class, "InvalidParameters")] {
        assert_conditions(
            applied.status("edge"),
            &format!("Accepted=False/InvalidParameters Programmed=False/{programmed}"),
        );
        assert!(applied.engine.ports().is_empty());
    }
}

#[test]
fn only_what_the_published_service_leads_to_has_its_address() {
    let run = |ingress: &str| {
        let front = format!(
            "spec: {{type: LoadBalancer, ports: [{{port: 443}}]}}, status: {{loadBalancer: {{ingress: [{ingress}]}}}}"
        );
        let late = gateway(&[passthrough("db", 443, "")], "").replace("name: edge", "name: late");
        let route =
            tls_route("db", "", &["db.test"], "{name: db, port: 443}").replace("name: edge", "name: late");
        let edge =
            created_in(2020, gateway(&[https("web", 443, "", "cert"), passthrough("db", 5432, "")], ""));
        in_cluster(
            &[edge, late, route, service("db"), cert(), object("v1", "Service", "front", &front)],
            Options::new().publish_service("default", "front"),
        )
    };
    let waiting = run("");
    assert_conditions(waiting.status("edge"), "Programmed=False/AddressNotAssigned");
    let applied = run("{ip: 192.0.2.1}");
    assert_conditions(applied.status("edge"), "Programmed=True/Programmed");
    assert_conditions(applied.listener("db"), "Accepted=False/PortUnavailable");
    assert_eq!([&waiting, &applied].map(|each| each.engine.ports().len()), [1, 1]);
    assert_eq!(
        ["edge", "late"].map(|name| applied.status(name)["addresses"].as_array().unwrap().len()),
        [1, 0]
    );
    assert_conditions(&applied.status("db")["parents"][0], "Accepted=False/NoMatchingParent");
}

#[test]
fn a_route_says_which_names_it_has_lost() {
    let route =
        |year, name, hostnames| created_in(year, tls_route(name, "", hostnames, "{name: db, port: 443}"));
    let routes = [
        route(2020, "old", &["a.test"]),
        route(2021, "all", &["a.test"]),
        route(2022, "some", &["a.test", "b.test"]),
    ];
    let applied = apply(&[gateway(&[passthrough("db", 443, "")], ""), routes.concat(), service("db")]);
    let of = |name| &applied.status(name)["parents"][0];
    assert_eq!(conditions(of("old")), ["Accepted=True/Accepted", "ResolvedRefs=True/ResolvedRefs"]);
    assert_conditions(of("all"), "Accepted=False/HostnameConflict");
    assert_conditions(
        of("some"),
        "Accepted=True/Accepted handclasp.rs/AllHostnamesServed=False/HostnameConflict",
    );
}

#[test]
fn a_route_that_loses_its_name_on_the_narrower_listener_has_lost_it() {
    let listeners = [passthrough("wild", 443, "*.example.test"), passthrough("exact", 443, "a.example.test")];
    let route =
        |year, name| created_in(year, tls_route(name, "", &["a.example.test"], "{name: db, port: 443}"));
    let applied =
        apply(&[gateway(&listeners, ""), route(2020, "older"), route(2021, "newer"), service("db")]);
    assert_conditions(&applied.status("older")["parents"][0], "Accepted=True/Accepted");
    assert_conditions(&applied.status("newer")["parents"][0], "Accepted=False/HostnameConflict");
}

#[test]
fn a_route_that_an_api_server_gives_as_v1alpha3_may_have_no_hostnames() {
    let route = tls_route("db", "", &[], "{name: db, port: 443}").replace("/v1,", "/v1alpha3,");
    let applied = in_cluster(
        &[gateway(&[passthrough("db", 443, "db.test")], ""), route, service("db")],
        Options::new(),
    );
    assert_conditions(&applied.status("db")["parents"][0], "Accepted=True/Accepted");
}

#[test]
fn a_policy_serves_as_many_gateways_as_its_status_can_list() {
    for others in [0, 3] {
        let each = |number: u16| {
            let own = gateway(&[terminate("db", 1000 + number, "", "cert")], "")
                .replace("name: edge", &format!("name: g{number}"));
            (created_in(2000 + number, own), format!("{{name: g{number}}}"))
        };
        let (gateways, parents): (Vec<_>, Vec<_>) = (0..17).map(each).unzip();
        let route = api(
            "TLSRoute",
            "db",
            &format!(
                "parentRefs: [{}], hostnames: [db.test], rules: [{{backendRefs: [{{name: db, port: 443}}]}}]",
                parents.join(",")
            ),
        );
        let policy = backend_policy(
            "tls",
            "name: db",
            "validation: {hostname: db.test, wellKnownCACertificates: System}",
        )
        .replace(
            "spec:",
            &format!("status: {{ancestors: [{}]}}, spec:", "{controllerName: other},".repeat(others)),
        );
        let options = Options::new().resolve("default", "db", 443, "127.0.0.1:1".parse().unwrap());
        let (applied, room) = (in_cluster(&[gateways.concat(), route, policy, cert()], options), 16 - others);
        assert_eq!(applied.status("tls")["ancestors"].as_array().unwrap().len(), room);
        assert_conditions(&applied.status("db")["parents"][room - 1], "ResolvedRefs=True/ResolvedRefs");
        for holder in [&applied.status("db")["parents"][room], applied.status(&format!("g{room}"))] {
            assert_conditions(holder, "ResolvedRefs=False/RefNotPermitted");
        }
        applied.assert_closes(1000 + room as u16, "db.test");
    }
}

#[test]
fn the_class_says_what_is_served_and_whether_the_crds_can_ask_for_validation() {
    for (release, channel, is_supported, features) in [
        ("v1.5.0", "standard", true, 11),
        ("v1.4.1", "experimental", true, 11),
        ("v1.10.0-rc.1", "standard", true, 11),
        ("v1.4.1", "standard", false, 8),
        ("v1.1.0", "experimental", false, 0),
    ] {
        let notes = format!(
            "annotations: {{gateway.networking.k8s.io/bundle-version: {release}, gateway.networking.k8s.io/channel: {channel}}}"
        );
        let crd = object(
            "apiextensions.k8s.io/v1",
            "CustomResourceDefinition",
            "gateways.gateway.networking.k8s.io",
            "",
        );
        let applied = in_cluster(&[with_metadata(crd, &notes)], Options::new());
        let expected = if is_supported { "True/SupportedVersion" } else { "False/UnsupportedVersion" };
        assert_conditions(
            applied.status("any"),
            &format!("Accepted=True/Accepted SupportedVersion={expected}"),
        );
        let names = Vec::from_iter(
            applied.status("any")["supportedFeatures"]
                .as_array()
                .into_iter()
                .flatten()
                .map(|each| each["name"].as_str().unwrap()),
        );
        assert!(
            names.len() == features && names.is_sorted() && !names.contains(&"HTTPRoute"),
            "{release}: {names:?}"
        );
        assert_eq!(applied.count("gateway_api_too_old"), usize::from(!is_supported));
    }
}

#[test]
fn a_default_validation_refuses_a_passthrough_listener_and_not_the_whole() {
    let defaults = ConfigBuilder::default()
        .client_validation(handclasp::config::ClientValidation::require(Ca::new("ca").source()));
    let listeners =
        [terminate("own", 443, "", "cert"), passthrough("raw", 444, ""), passthrough("exempt", 445, "")];
    let applied = in_cluster(
        &[gateway(&listeners, &frontend("", &[(445, "")])), cert()],
        Options::new().defaults(defaults),
    );
    assert_conditions(applied.listener("raw"), "Accepted=False/UnsupportedValue");
    assert_conditions(applied.listener("exempt"), HEALTHY);
    assert_eq!([443, 445].map(|port| applied.port(port).client_mode().name()), ["require", "none"]);
}

#[test]
fn a_file_gives_the_defaults_of_manifests_and_may_have_no_ports() {
    let site = handclasp_tests::serve::Site::new();
    site.write("edge.yaml", gateway(&[https("web", 443, "", "cert")], "") + &cert());
    let check = |defaults: &str| {
        site.write("own.yaml", defaults).run(&[
            "check",
            "--gateway=edge.yaml",
            "--config=own.yaml",
            "--backend=builtin:ok",
            "--json",
        ])
    };
    let (code, said, _) =
        check("tls: {profile: modern}\ntickets: {lifetime: 7m}\naccept_proxy_protocol: {from: [10.0.0.0/8]}");
    let port = &said.parse::<Value>().unwrap()["ports"][0];
    assert!(code == 0 && port["tls"]["profile"] == "modern" && port["tickets"]["lifetime"] == "7m", "{said}");
    for (defaults, expected) in [
        ("ports: []", "has no place here"),
        ("", "no settings"),
        ("accept_proxy_protocol: {from: []}", "trusts no one"),
    ] {
        let (code, said, _) = check(defaults);
        assert!(code == 1 && said.contains(expected), "{said}");
    }
}
