//! What a cluster adds to the translation: classes, several Gateways and endpoints.

use handclasp_tests::manifest::*;

use super::*;

#[test]
fn a_headless_service_is_dialled_at_its_target_port() {
    let backends = |spec: &str| {
        backends_of(&apply(&routed(&[object("v1", "Service", "db", &format!("spec: {{{spec}}}"))], DB)))
    };
    assert_eq!(backends("clusterIP: None, ports: [{port: 443, targetPort: 8443}]"), "db.default.svc:8443*1");
    assert_eq!(backends("clusterIP: None, ports: [{port: 443}]"), "db.default.svc:443*1");
    assert_eq!(backends("clusterIP: 10.0.0.1, ports: [{port: 443, targetPort: 8443}]"), "10.0.0.1:443*1");
    assert_eq!(backends("ports: [{port: 443, targetPort: 8443}]"), "db.default.svc:443*1");
    let named = object(
        "v1",
        "Service",
        "db",
        "spec: {clusterIP: None, ports: [{name: tls, port: 443, targetPort: https}]}",
    );
    assert_conditions(
        &apply(&routed(std::slice::from_ref(&named), DB)).status("db")["parents"][0],
        "ResolvedRefs=False/BackendNotFound",
    );
    assert_eq!(
        backends_of(&apply(&routed(&[named, slice("db", "a", "IPv4", &["10.1.0.1"])], DB))),
        "10.1.0.1:8443*1"
    );
}

#[test]
fn backends_are_the_ready_endpoints_or_else_those_that_still_serve() {
    let (starting, draining) =
        ("10.1.0.2 ready: false", "10.1.0.3 ready: false, serving: true, terminating: true");
    let gone = "10.1.0.4 ready: false, serving: false, terminating: true";
    for (slices, expected) in [
        (vec![slice("db", "a", "IPv4", &["10.1.0.1", starting, draining, gone])], "10.1.0.1:8443*1"),
        (vec![slice("db", "a", "IPv4", &[starting, draining, gone])], "10.1.0.3:8443*1"),
        (vec![slice("db", "a", "IPv4", &[starting, gone])], ""),
        (
            vec![
                slice("db", "a", "IPv4", &["10.1.0.1"]),
                slice("db", "b", "IPv4", &["10.1.0.1", "10.1.0.5"]),
            ],
            "10.1.0.1:8443*1 10.1.0.5:8443*1",
        ),
        (
            vec![slice("db", "a", "IPv4", &["10.1.0.1"]), slice("db", "b", "IPv6", &["fd00::1"])],
            "10.1.0.1:8443*1",
        ),
        (vec![slice("db", "b", "IPv6", &["fd00::1"])], "[fd00::1]:8443*1"),
        (vec![slice("db", "a", "FQDN", &["metadata.internal"])], ""),
        (vec![slice("db", "a", "IPv4", &["10.1.0.1"]).replace("name: tls", "name: other")], ""),
        (
            vec![slice("db", "a", "IPv4", &["10.1.0.1"]).replace("namespace: default", "namespace: tenant")],
            "",
        ),
        (vec![], ""),
    ] {
        let applied = in_cluster(&routed(&[service("db"), slices.concat()], DB), Options::new());
        assert_eq!(backends_of(&applied), expected, "{slices:?}");
        assert_conditions(&applied.status("db")["parents"][0], "ResolvedRefs=True/ResolvedRefs");
    }
}

#[test]
fn a_services_weight_does_not_grow_with_its_endpoints() {
    let objects = [
        [service("db"), service("canary"), service("empty")].concat(),
        slice("db", "a", "IPv4", &["10.1.0.1", "10.1.0.2", "10.1.0.3"]),
        slice("canary", "b", "IPv4", &["10.2.0.1"]),
    ];
    let shares = "{name: db, port: 443, weight: 8}, {name: canary, port: 443}, {name: empty, port: 443}";
    let expected = "10.1.0.1:8443*8 10.1.0.2:8443*8 10.1.0.3:8443*8 10.2.0.1:8443*3 builtin:refuse*3";
    assert_eq!(backends_of(&in_cluster(&routed(&objects, shares), Options::new())), expected);
}

#[test]
fn a_port_belongs_to_the_oldest_gateway_and_never_to_anothers_set() {
    let named = |name: &str, year, listeners: &[String]| {
        created_in(
            year,
            gateway(listeners, "allowedListeners: {namespaces: {from: All}}")
                .replace("name: edge", &format!("name: {name}")),
        )
    };
    let documents = [
        named("edge", 2020, &[passthrough("a", 443, "a.test")]),
        named(
            "young",
            2024,
            &[passthrough("b", 443, "b.test"), passthrough("c", 444, ""), passthrough("mapped", 8443, "")],
        ),
        named("foreign", 2010, &[passthrough("d", 443, "")]).replace("any", "other"),
        named("tuned", 2010, &[passthrough("d", 443, "")]).replace("any", "parameters"),
        listener_set("tenant", &[passthrough("e", 444, "e.test")]),
        api("GatewayClass", "other", "controllerName: example.com/other"),
        api("GatewayClass", "parameters", "controllerName: test/ours, parametersRef: {name: strict}"),
        api(
            "TLSRoute",
            "both",
            "parentRefs: [{name: edge}, {name: young}], hostnames: [a.test], rules: [{backendRefs: [{name: db, port: 1}]}]",
        ),
    ];
    let applied = in_cluster(&documents, Options::new().map_port(443, 8443));
    assert_eq!(Vec::from_iter(applied.engine.ports().iter().map(Port::name)), ["443", "444"]);
    for listener in ["young/b", "young/mapped", "tenant/e"] {
        assert_conditions(applied.listener(listener), "Accepted=False/PortUnavailable");
    }
    ["a", "young/c"]
        .iter()
        .for_each(|name| assert_conditions(applied.listener(name), "Programmed=True/Programmed"));
    assert_conditions(applied.status("parameters"), "Accepted=False/InvalidParameters");
    assert_eq!(applied.status("both")["parents"].as_array().unwrap().len(), 2);
    let written =
        Vec::from_iter(applied.objects.iter().map(|each| each["metadata"]["name"].as_str().unwrap()));
    assert_eq!(written, ["any", "parameters", "edge", "tuned", "young", "tenant", "both"]);

    let only = in_cluster(&documents, Options::new().gateway("default/young"));
    assert_conditions(only.listener("young/b"), "Programmed=True/Programmed");
}

#[test]
fn a_new_gateway_does_not_take_the_port_of_an_older_set() {
    let edge = gateway(&[passthrough("a", 444, "")], "allowedListeners: {namespaces: {from: All}}");
    let documents = [
        created_in(2020, edge),
        created_in(2021, listener_set("tenant", &[passthrough("b", 443, "b.test")])),
        created_in(2022, gateway(&[passthrough("c", 443, "")], "").replace("name: edge", "name: young")),
    ];
    let applied = in_cluster(&documents, Options::new());
    assert_conditions(applied.listener("tenant/b"), "Programmed=True/Programmed");
    assert_conditions(applied.listener("young/c"), "Accepted=False/PortUnavailable");
}

#[test]
fn endpoints_share_their_tls_and_a_route_cannot_multiply_them_without_end() {
    let addresses = Vec::from_iter((0..1000).map(|index| format!("10.1.{}.{}", index / 250, index % 250)));
    let with_hostnames = |count: usize| {
        let hostnames = Vec::from_iter((0..count).map(|index| format!("h{index}.test")));
        let documents = [
            gateway(&[terminate("db", 443, "", "cert")], ""),
            tls_route("db", "", &Vec::from_iter(hostnames.iter().map(String::as_str)), DB),
            slice("db", "a", "IPv4", &Vec::from_iter(addresses.iter().map(String::as_str))),
            api(
                "BackendTLSPolicy",
                "policy",
                "targetRefs: [{group: '', kind: Service, name: db}], validation: {hostname: db.test, wellKnownCACertificates: System}",
            ),
            service("db") + &cert(),
        ];
        in_cluster(&documents, Options::new())
    };
    let listener = with_hostnames(20).port(443).listener_for(Some(&"h0.test".parse().unwrap())).unwrap();
    let [first, .., last] = listener.backends() else { panic!("{listener:?}") };
    assert!(
        first.address() != last.address()
            && std::sync::Arc::ptr_eq(first.tls().unwrap(), last.tls().unwrap())
    );
    assert_conditions(&with_hostnames(21).status("db")["parents"][0], "Accepted=False/UnsupportedValue");
}

#[test]
fn a_translation_names_what_it_needed_and_an_object_can_be_taken_out() {
    let (mut manifests, leaf) = (Manifests::new(), Ca::new("ca").server(&["a.test"]));
    let listeners = [
        https("a", 443, "a.test", "here"),
        https("b", 443, "b.test", "absent"),
        https("c", 443, "c.test", "vault/denied"),
    ];
    manifests
        .add([gateway(&listeners, ""), secret("here", &leaf), secret("idle", &leaf)].concat(), "test")
        .unwrap();
    let translation = manifests.translate(&Options::new()).unwrap();
    let mut needed = Vec::from_iter(translation.references("Secret"));
    needed.sort_unstable();
    assert_eq!(needed, [("default", "absent"), ("default", "here")]);
    assert_eq!([(); 2].map(|()| manifests.remove("v1", "Secret", "default", "here")), [true, false]);
    assert!(
        manifests.translate(&Options::new()).unwrap().statuses[0]
            .to_json()
            .contains("default/here does not exist")
    );
}

#[test]
fn a_renewal_is_taken_in_only_where_a_translation_would_differ_in_nothing_else() {
    let (old, new, other) = (leaf(&["a.test"]), leaf(&["a.test"]), leaf(&["b.test"]));
    let listeners =
        [https("a", 443, "a.test", "site"), https("b", 443, "b.test", "other"), https("c", 444, "", "site")];
    let as_client = "tls: {backend: {clientCertificateRef: {name: site}}}";
    let (good, broken) =
        (|leaf| secret("site", leaf), object("v1", "Secret", "site", "stringData: {tls.crt: x}"));
    for (more, before, after, is_taken) in [
        ("", good(&old), good(&new), true),
        (as_client, good(&old), good(&new), false),
        ("", good(&old), good(&other), false),
        ("", good(&old), broken.clone(), false),
        ("", good(&old), String::new(), false),
        ("", broken.clone(), good(&new), false),
    ] {
        let [before, after] = [before, after].map(|site| {
            let mut manifests = Manifests::new();
            manifests
                .add([gateway(&listeners, more), secret("other", &other), site].concat(), "test")
                .unwrap();
            manifests
        });
        let mut translation = before.translate(&Options::new()).unwrap();
        assert_eq!(translation.renew(&after, "default", "site"), is_taken, "{more}");
        if is_taken {
            assert_eq!(translation.statuses, after.translate(&Options::new()).unwrap().statuses);
            let applied = load(translation);
            for (port, name, leaf) in [(443, "a.test", &new), (443, "b.test", &other), (444, "a.test", &new)]
            {
                applied.assert_serves(port, name, leaf);
            }
        }
    }
}

fn routed(objects: &[String], backends: &str) -> Vec<String> {
    vec![
        gateway(&[passthrough("db", 443, "")], ""),
        tls_route("db", "", &["db.test"], backends),
        objects.concat(),
    ]
}

/// Each endpoint is an address and, after a space, its conditions.
fn slice(service: &str, name: &str, family: &str, endpoints: &[&str]) -> String {
    let endpoint = |text: &&str| {
        let (address, conditions) = text.split_once(' ').unwrap_or((text, ""));
        format!("{{addresses: ['{address}'], conditions: {{{conditions}}}}}")
    };
    let endpoints = Vec::from_iter(endpoints.iter().map(endpoint)).join(", ");
    let rest = format!("addressType: {family}, ports: [{{name: tls, port: 8443}}], endpoints: [{endpoints}]");
    with_metadata(
        object("discovery.k8s.io/v1", "EndpointSlice", name, &rest),
        &format!("labels: {{kubernetes.io/service-name: {service}}}"),
    )
}

fn backends_of(applied: &Applied) -> String {
    let listeners = applied.port(443).listeners();
    let all = listeners.iter().flat_map(|each| each.backends());
    Vec::from_iter(all.map(|each| format!("{}*{}", each.address(), each.weight()))).join(" ")
}

const DB: &str = "{name: db, port: 443}";
