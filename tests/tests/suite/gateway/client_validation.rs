use handclasp::config::{ClientMode, ClientValidation, Config};
use handclasp_tests::manifest::*;

use super::*;

fn two_ports(tls: &str, more: String) -> Applied {
    apply(&[gateway(&[https("web", 443, "", "cert"), https("other", 8443, "", "cert")], tls), cert(), more])
}

/// As an embedder builds it who requires certificates wherever the Gateway says nothing.
fn requiring_by_default(objects: String) -> Config {
    let mut manifests = Manifests::new();
    manifests.add(objects, "test.yaml").unwrap();
    let require = ClientValidation::require(Ca::new("clients").source());
    manifests.translate(&Options::new()).unwrap().config.client_validation(require).build().unwrap()
}

fn admits(applied: &Applied, port: u16, leaf: Option<&Leaf>) -> bool {
    let client = Client::default();
    client.present(leaf);
    connect(&applied.port(port), &client, "a.test").is_ok()
}

#[test]
fn a_per_port_entry_replaces_the_default_even_when_it_is_empty() {
    let ca = Ca::new("clients");
    let applied = two_ports(&frontend(&validation(&["ca"], ""), &[(8443, "")]), config_map("ca", &ca));
    assert!(admits(&applied, 443, Some(&ca.client("a"))) && !admits(&applied, 443, None));
    assert!(admits(&applied, 8443, None));
    assert!(!has_condition(applied.status("edge"), "InsecureFrontendValidationMode"));
}

#[test]
fn an_intermediate_beside_a_root_is_an_anchor_only_if_its_config_map_says_so() {
    let (root, partner) = (Ca::new("root"), Ca::new("unlisted").intermediate("partner"));
    for (names, value, expected) in [
        (&["root", "partner"][..], "false", false),
        (&["root", "partner"], "True\n", true),
        (&["partner"], "true", true),
    ] {
        let data = serde_json::json!({"ca.crt": partner.pem(), "anchors": value});
        let objects =
            config_map("root", &root) + &object("v1", "ConfigMap", "partner", &format!("data: {data}"));
        let applied = two_ports(&frontend(&validation(names, ""), &[]), objects);
        let is_guessed = applied.engine.diagnostics().iter().any(|found| found.code() == "guessed_anchor");
        assert_eq!((admits(&applied, 443, Some(&partner.client("a"))), is_guessed), (expected, !expected));
    }
}

#[test]
fn with_no_usable_ca_a_port_serves_nothing_in_either_mode() {
    let ca = Ca::new("clients");
    let objects = [
        config_map("elsewhere/ca", &ca),
        config_map("no-key", &ca).replace("ca.crt", "ca.pem"),
        object("v1", "ConfigMap", "garbage", "data: {ca.crt: hello}"),
        secret("leaf", &ca.client("a")).replace("tls.crt", "ca.crt"),
    ];
    let cases = [
        ("kind: ConfigMap, name: missing", "InvalidCACertificateRef"),
        ("kind: ConfigMap, name: no-key", "InvalidCACertificateRef"),
        ("kind: ConfigMap, name: garbage", "InvalidCACertificateRef"),
        ("kind: Secret, name: leaf", "InvalidCACertificateRef"),
        ("kind: Service, name: ca", "InvalidCACertificateKind"),
        ("kind: ConfigMap, name: ca, namespace: elsewhere", "RefNotPermitted"),
    ];
    for ((reference, reason), mode) in
        cases.iter().flat_map(|case| [(case, "AllowValidOnly"), (case, "AllowInsecureFallback")])
    {
        let bad = format!("validation: {{mode: {mode}, caCertificateRefs: [{{group: '', {reference}}}]}}");
        let applied = two_ports(&frontend("", &[(443, &bad)]), objects.concat());
        let expected = format!(
            "ResolvedRefs=False/{reason} Accepted=False/NoValidCACertificate Programmed=False/Invalid"
        );
        assert_conditions(applied.listener("web"), &expected);
        applied.assert_closes(443, "a.test");
        assert_conditions(applied.listener("other"), HEALTHY);
        assert!(admits(&applied, 8443, None));
    }
}

#[test]
fn the_good_references_keep_serving_beside_a_bad_one() {
    let ca = Ca::new("clients");
    let objects = config_map("trust/ca", &ca) + &grant("trust/g", "Gateway", "default", "kind: ConfigMap");
    let applied = two_ports(&frontend(&validation(&["missing", "trust/ca"], ""), &[]), objects);
    assert_conditions(
        applied.listener("web"),
        "ResolvedRefs=False/InvalidCACertificateRef Programmed=True/Programmed",
    );
    assert!(admits(&applied, 443, Some(&ca.client("a"))) && !admits(&applied, 443, None));
}

#[test]
fn the_default_targets_only_https_listeners() {
    let leaf = leaf(&["a.test"]);
    let listeners =
        [https("web", 443, "", "a"), listener("plain", "HTTP", 80, "", ""), terminate("tls", 853, "", "a")];
    let applied = apply(&[
        gateway(&listeners, &frontend(&validation(&["missing"], ""), &[(80, &validation(&["missing"], ""))])),
        tls_route("route", "tls", &["a.test"], "{name: app, port: 443}"),
        service("app"),
        secret("a", &leaf),
    ]);
    applied.assert_closes(443, "a.test");
    assert_conditions(
        applied.listener("plain"),
        "Accepted=False/UnsupportedProtocol ResolvedRefs=True/ResolvedRefs",
    );
    assert_conditions(applied.listener("tls"), HEALTHY);
    applied.assert_serves(853, "a.test", &leaf);
    assert_eq!(applied.count("validation_without_effect"), 2);
}

#[test]
fn a_misspelling_or_a_missing_block_never_opens_a_port() {
    let good = validation(&["ca"], "");
    let ca = config_map("ca", &Ca::new("clients"));
    let whole = frontend(&good, &[(443, &good)]);
    let closing_both = [
        whole.replace("frontend", "fronted"),
        whole.replace("perPort", "perPorts"),
        whole.replace("port: 443", "prot: 443"),
        whole.replace("port: 443", "port: https"),
        format!("frontend: {{default: {{{good}}}}}"),
        "tls: ".into(),
        "tls: {frontend: }".into(),
        "tls: {frontend: {}}".into(),
        "tls: {frontend: {default: }}".into(),
        "tls: {frontend: {default: {validation: }}}".into(),
        "tls: {frontend: {default: {validation: {}}}}".into(),
        "tls: {frontend: {default: {}, perPort: }}".into(),
    ];
    for tls in closing_both {
        let applied = two_ports(&tls, ca.clone());
        [443, 8443].into_iter().for_each(|port| applied.assert_closes(port, "a.test"));
        assert!(applied.diagnostics.has_errors(), "{tls}");
    }
    let closing_one = [
        frontend("", &[(443, &good.replace("validation", "validaton"))]),
        frontend("", &[(443, &good.replace("caCertificateRefs", "caCertificateRef"))]),
        frontend("", &[(443, &validation(&["ca"], "mode: Optional"))]),
        frontend("", &[(443, &good), (443, "")]),
        format!("tls: {{frontend: {{default: {{}}, perPort: [{{port: 443, {good}}}]}}}}"),
        frontend(&good.replace("name:", "nam:"), &[(8443, "")]),
    ];
    for tls in closing_one {
        let applied = two_ports(&tls, ca.clone());
        assert_conditions(applied.listener("web"), "Accepted=False/UnsupportedValue");
        applied.assert_closes(443, "a.test");
        assert!(admits(&applied, 8443, None), "{tls}");
    }
}

#[test]
fn the_withdrawn_frontend_validation_closes_its_listener_and_points_to_per_port() {
    let tls = "tls: {certificateRefs: [{name: cert}], frontendValidation: {caCertificateRefs: [{name: ca}]}}";
    let applied = apply(&[
        gateway(&[listener("old", "HTTPS", 443, "a.test", tls), https("rest", 443, "", "cert")], ""),
        cert(),
    ]);
    assert_conditions(applied.listener("old"), "Accepted=False/UnsupportedValue");
    applied.assert_closes(443, "a.test");
    assert!(applied.listener("old").to_string().contains("perPort"));
    assert!(applied.diagnostics.to_string().contains("perPort"));
}

#[test]
fn validation_in_the_wrong_place_never_opens_a_port() {
    let (tls, web) = (frontend(&validation(&["ca"], ""), &[]), https("web", 443, "", "cert"));
    let inner = format!("frontend: {{default: {{{}}}}}", validation(&["ca"], ""));
    let in_spec = |more: &str| gateway(&[https("web", 443, "", "cert")], more);
    let beside_spec = format!("spec: {{listeners: [{web}]}}, {tls}");
    let set =
        format!("parentRef: {{name: edge}}, listeners: [{}], {tls}", https("own", 443, "a.test", "cert"));
    let cases = [
        in_spec(&tls.replacen("tls", "tsl", 1)),
        in_spec(&format!("infrastructure: {{{tls}}}")),
        in_spec(&format!("tls: {{backend: {{{inner}}}}}")),
        object("gateway.networking.k8s.io/v1", "Gateway", "edge", &beside_spec),
        gateway(&[web.replacen("tls:", &format!("{inner}, tls:"), 1)], ""),
        gateway(&[web.clone(), listener("plain", "HTTP", 80, "", &tls)], ""),
        in_spec("allowedListeners: {namespaces: {from: Same}}") + &api("ListenerSet", "set", &set),
    ];
    for objects in cases {
        let applied = apply(&[objects.clone(), cert(), config_map("ca", &Ca::new("clients"))]);
        assert!(applied.diagnostics.to_string().contains("client validation is not read under"), "{objects}");
        applied.assert_closes(443, "a.test");
    }
}

#[test]
fn an_embedders_default_applies_where_the_gateway_says_nothing() {
    for (tls, mode, warnings) in
        [(String::new(), ClientMode::Require, 0), (frontend("", &[]), ClientMode::None, 1)]
    {
        let engine =
            Engine::new(requiring_by_default(gateway(&[https("web", 443, "", "cert")], &tls) + &cert()))
                .unwrap();
        let idle =
            engine.diagnostics().iter().filter(|found| found.code() == "validation_without_effect").count();
        assert_eq!((engine.ports()[0].client_mode(), idle), (mode, warnings));
    }
}

#[test]
fn only_an_empty_per_port_entry_exempts_a_tls_port_from_an_embedders_default() {
    let (ends, passes) = (terminate("tls", 853, "", "cert"), passthrough("tls", 853, ""));
    for (listener, per_port, mode) in [
        (&ends, &[(853, "")][..], ClientMode::None),
        (&passes, &[(853, "")], ClientMode::None),
        (&ends, &[], ClientMode::Require),
        (&ends, &[(853, "validaton: {}")], ClientMode::Require),
    ] {
        let route = tls_route("route", "tls", &["a.test"], "{name: app, port: 443}");
        let text = gateway(std::slice::from_ref(listener), &frontend("", per_port))
            + &cert()
            + &service("app")
            + &route;
        let engine = Engine::new_despite_errors(requiring_by_default(text));
        assert_eq!(engine.ports()[0].client_mode(), mode, "{per_port:?}");
    }
}

#[test]
fn a_distrusted_intermediate_closes_the_port_though_its_root_is_good() {
    let root = Ca::new("root");
    let middle = root.intermediate("middle");
    let data = format!("data: {}", serde_json::json!({"ca.crt": middle.distrusted_pem()}));
    let objects = config_map("root", &root) + &object("v1", "ConfigMap", "middle", &data);
    let applied = two_ports(&frontend(&validation(&["root", "middle"], ""), &[(8443, "")]), objects);
    assert!(!admits(&applied, 443, Some(&middle.client("a"))) && admits(&applied, 8443, None));
    assert_conditions(
        applied.listener("web"),
        "Accepted=False/NoValidCACertificate ResolvedRefs=False/InvalidCACertificateRef",
    );
}
