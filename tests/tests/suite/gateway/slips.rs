//! Objects that cannot be served as they ask, or not by this process: none is served more leniently instead.

use std::net::IpAddr;
use std::time::SystemTime;

use handclasp::config::ClusterProfile;
use handclasp_tests::manifest::*;

use super::*;

fn in_files(documents: &[String], options: Options) -> Applied {
    let mut manifests = Manifests::new();
    manifests.add(documents.concat(), "test.yaml").unwrap();
    load(manifests.translate(&options).unwrap())
}

fn names(applied: &Applied) -> Vec<String> {
    applied.engine.ports().iter().map(|port| port.name().to_owned()).collect()
}

fn in_namespace(namespace: &str, year: u16, listeners: &[String]) -> String {
    created_in(year, gateway(listeners, "").replace("namespace: default", &format!("namespace: {namespace}")))
}

#[test]
fn a_cluster_serves_only_the_gateways_that_were_named_or_those_at_home() {
    let documents = [
        in_namespace("tenant", 2020, &[passthrough("a", 443, ""), passthrough("b", 444, "")]),
        in_namespace("default", 2024, &[passthrough("own", 443, "")]),
    ];
    for options in [Options::new(), Options::new().gateway("edge")] {
        let applied = in_cluster(&documents, options);
        assert_eq!(names(&applied), ["443"]);
        assert_conditions(applied.listener("own"), "Programmed=True/Programmed");
    }
    assert_eq!(in_cluster(&documents, Options::new()).count("gateway_not_served"), 1);
    for options in [
        Options::new().gateway("tenant/edge"),
        Options::new().controller_namespace("tenant"),
        Options::new().controller_namespace("tenant").gateway("edge"),
        Options::new().gateway_namespaces(["tenant", "other"]),
        Options::new().gateway_namespaces(["*"]),
    ] {
        assert_eq!(names(&in_cluster(&documents, options)), ["443", "444"]);
    }
}

#[test]
fn the_target_of_a_port_mapping_is_reserved_for_the_port_that_is_mapped() {
    let (ca, mapped) = (Ca::new("clients"), || Options::new().map_port(443, 8443));
    let tls = frontend(&validation(&["ca"], ""), &[(8443, "")]);
    let (open, web) = (https("open", 8443, "", "cert"), https("web", 443, "", "cert"));
    let applied = in_cluster(&[gateway(&[open.clone(), web], &tls), cert(), config_map("ca", &ca)], mapped());
    assert_eq!(names(&applied), ["443"]);
    assert_conditions(applied.listener("open"), "Accepted=False/PortUnavailable");
    assert_conditions(applied.listener("web"), HEALTHY);
    let alone = [gateway(&[open], &tls), cert()];
    for applied in [in_cluster(&alone, mapped()), in_files(&alone, mapped())] {
        assert_eq!(names(&applied), [""; 0]);
    }
    assert_eq!(names(&in_files(&alone, mapped().map_port(8443, 9443))), ["8443"]);
}

#[test]
fn a_per_port_entry_validates_a_tls_listener_or_closes_it() {
    let ca = Ca::new("clients");
    let with = |entry: &str| {
        let listeners = [terminate("ends", 853, "a.test", "cert"), passthrough("passes", 853, "b.test")];
        apply(&[
            gateway(&listeners, &frontend("", &[(853, entry)])),
            tls_route("route", "", &["a.test", "b.test"], "{name: app, port: 443}"),
            service("app") + &cert() + &config_map("ca", &ca),
        ])
    };
    let (applied, member) =
        (with(&validation(&["ca"], "")), Client::default().presenting(&ca.client("deck")));
    assert!(connect(&applied.port(853), &Client::default(), "a.test").is_err());
    assert!(connect(&applied.port(853), &member, "a.test").unwrap().session().client().verified().is_some());
    assert_conditions(applied.listener("ends"), HEALTHY);
    assert_conditions(applied.listener("passes"), "Accepted=False/UnsupportedValue");
    applied.assert_closes(853, "b.test");
    assert_eq!(applied.count("validation_without_effect"), 0);
    for faulty in [validation(&["missing"], ""), "validaton: {}".into()] {
        ["a.test", "b.test"].iter().for_each(|name| with(&faulty).assert_closes(853, name));
    }
}

#[test]
fn a_gateway_is_served_at_the_addresses_that_it_asks_for_or_not_at_all() {
    let bound = |ip: &str| Options::new().bind(ip.parse::<IpAddr>().unwrap());
    let published = || Options::new().publish_service("default", "front");
    let front = object("v1", "Service", "front", "spec: {clusterIPs: [10.0.0.1], ports: [{port: 443}]}");
    for (addresses, options, listens, condition) in [
        ("{type: IPAddress, value: 127.0.0.2}", bound("127.0.0.1"), "", "Programmed=False/AddressNotUsable"),
        ("{value: 127.0.0.2}", bound("127.0.0.2"), "127.0.0.2:443", "Programmed=True/Programmed"),
        (
            "{value: 127.0.0.2}, {value: '::1'}, {value: 127.0.0.2}",
            Options::new(),
            "127.0.0.2:443 [::1]:443",
            "",
        ),
        ("{type: IPAddress}", Options::new(), "0.0.0.0:443", "Programmed=True/Programmed"),
        ("{value: 127.0.0.2}, {value: '::'}", Options::new(), "", "Programmed=False/AddressNotUsable"),
        ("{value: localhost}", Options::new(), "", "Programmed=False/AddressNotUsable"),
        ("{vaule: 127.0.0.2}", Options::new(), "", "Accepted=False/UnsupportedAddress"),
        ("{type: example.test/pool, value: a}", Options::new(), "", "Accepted=False/UnsupportedAddress"),
        ("{value: 10.0.0.1}", published(), "0.0.0.0:443", "Programmed=True/Programmed"),
        ("{value: 10.0.0.2}", published(), "", "Programmed=False/AddressNotUsable"),
    ] {
        let edge = gateway(&[https("web", 443, "", "cert")], &format!("addresses: [{addresses}]"));
        let applied = in_files(&[edge, cert(), front.clone()], options);
        let all = applied.engine.ports().into_iter().flat_map(|port| port.addresses());
        assert_eq!(Vec::from_iter(all.map(|each| each.to_string())).join(" "), listens, "{addresses}");
        assert_conditions(applied.status("edge"), condition);
        assert_eq!(applied.diagnostics.has_errors(), listens.is_empty(), "{addresses}");
    }
}

#[test]
fn a_misspelt_key_does_not_widen_what_is_served() {
    let web = https("web", 443, "a.test", "cert");
    for slip in ["hostName", "hostnames", "hostnmae"] {
        let applied = apply(&[gateway(&[web.replace("hostname", slip)], ""), cert()]);
        applied.assert_closes(443, "b.test");
        assert!(applied.diagnostics.to_string().contains("did you mean `hostname`"));
    }
    let applied = apply(&[gateway(&[web], "adresses: [{value: 127.0.0.2}]"), cert()]);
    assert!(applied.diagnostics.has_errors() && applied.port(443).addresses()[0].ip().is_loopback());
    let lenient = api_server("type: Modern", "StrictAllComponents").replace("Adherence", "Adherance");
    assert!(ClusterProfile::from_openshift(lenient, "cluster.yaml").is_err());
}

#[test]
fn deleting_a_gateways_last_ca_shuts_out_its_connected_clients() {
    let ca = Ca::new("clients");
    let edge = gateway(&[https("web", 443, "", "cert")], &frontend(&validation(&["ca"], ""), &[])) + &cert();
    let applied = apply(&[edge.clone(), config_map("ca", &ca)]);
    let open =
        connect(&applied.port(443), &Client::default().presenting(&ca.client("deck")), "a.test").unwrap();
    let mut manifests = Manifests::new();
    manifests.add(edge, "test.yaml").unwrap();
    assert!(
        applied
            .engine
            .reload(manifests.translate(&Options::new()).unwrap().config.build().unwrap())
            .has_errors()
    );
    assert_eq!(
        open.session().lapsed(SystemTime::now()).map(|why| why.reason().name()),
        Some("unknown_issuer")
    );
}

#[test]
fn a_policy_whose_target_has_a_slip_closes_the_service_that_it_could_mean() {
    let good = backend_policy("policy", "name: app", POLICY);
    let with = |policy: String| {
        let route = tls_route("route", "", &["a.test"], "{name: app, port: 443}");
        [gateway(&[terminate("tls", 443, "", "cert")], ""), route, service("app"), cert(), policy]
    };
    for (from, to) in [
        ("name: app", "name: app, sectionName: http"),
        ("kind: Service", "kind: service"),
        ("kind: Service", "kind: Servcie"),
        ("group: ''", "group: v1"),
        ("targetRefs", "targetrefs"),
        ("name: app", "nmae: app"),
        ("name: app", "name: ap"),
        ("name: app", "name: App"),
        ("name: app", "name: app, namespace: other"),
        (
            "group: '', kind: Service, name: app",
            "group: gateway.networking.k8s.io, kind: TLSRoute, name: route",
        ),
        ("namespace: default", "namespace: defualt"),
    ] {
        apply(&with(good.replace(from, to))).assert_closes(443, "a.test");
    }
    for (from, to) in [
        ("group: '', kind: Service", "group: multicluster.x-k8s.io, kind: ServiceImport"),
        ("name: app", "name: other, sectionName: http"),
        ("namespace: default", "namespace: tenant"),
    ] {
        let others = service("other") + &service("app").replace("namespace: default", "namespace: tenant");
        let applied = apply(&with(good.replace(from, to) + &others));
        assert!(connect(&applied.port(443), &Client::default(), "a.test").is_ok(), "{to}");
    }
}

#[test]
fn a_policy_whose_own_type_has_a_slip_is_refused() {
    let good = backend_policy("policy", "name: app", POLICY);
    for (from, to) in [
        ("BackendTLSPolicy", "BackendTlsPolicy"),
        ("BackendTLSPolicy", "BackendTLSPolcy"),
        ("gateway.networking.k8s.io", "networking.k8s.io"),
        ("kind: BackendTLSPolicy,", ""),
    ] {
        let said = Manifests::new().add(good.replace(from, to), "policy.yaml").unwrap_err().to_string();
        assert!(said.contains("policy.yaml:2") && said.contains("kind: BackendTLSPolicy"), "{said}");
    }
    Manifests::new().add(api("BackendLBPolicy", "other", "targetRefs: [{name: app}]"), "other.yaml").unwrap();
}

const POLICY: &str = "validation: {hostname: app.test, wellKnownCACertificates: System}";
