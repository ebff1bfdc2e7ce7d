//! What clients meet as objects come, change and go.

use std::net::TcpListener;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use handclasp::Version;
use handclasp_tests::client::Offer;
use handclasp_tests::crds;
use handclasp_tests::serve::{Site, inspect, under_load};
use handclasp_tests::tools::program;
use handclasp_tests::wire::{loopback, ping};
use serde_json::json;

use super::*;
use crate::example_runner::Example;

#[test]
fn what_kubectl_applies_is_served_and_a_rotation_or_a_rolling_update_fails_no_one() {
    let (Some(cluster), Some(curl)) = (Cluster::bare(), program("curl")) else { return };
    let replica = cluster.replica(&["--publish-service=handclasp/handclasp"]);
    wait_until("it is ready, with nothing to serve", || is_ready(&replica));
    assert!(replica.wait_for_log("kinds_not_served").contains("tlsroutes.gateway.networking.k8s.io"));

    cluster.install_gateway_api();
    let ports = json!({"spec": {"ports": [{"name": "web", "port": 443}, {"name": "db", "port": 444}]}});
    cluster.send("PATCH", "/api/v1/namespaces/handclasp/services/handclasp", &ports);
    let (ca, first, objects) = materials();
    let (second, third, member) = (ca.server(&[NAME]), ca.server(&[NAME]), ca.client("member"));
    cluster.apply(&objects);
    cluster.apply(&[
        secret("unrelated", &first),
        secret("next", &third),
        service("db"),
        tls_route("db", "db", &["db.test"], "{name: db, port: 443}"),
        validating(&[terminate("db", 444, "", "site")]),
    ]);
    await_conditions(
        &cluster,
        "tlsroutes/db",
        "/parents/0",
        "Accepted=True/Accepted ResolvedRefs=True/ResolvedRefs",
    );
    let status = await_conditions(
        &cluster,
        "gateways/edge",
        "",
        "Accepted=True/Accepted Programmed=False/AddressNotAssigned",
    );
    assert_conditions(&status["listeners"][1], "handclasp.rs/ClientsValidated=False/NotHTTPS");
    let balancer = json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}});
    cluster.send("PATCH", "/api/v1/namespaces/handclasp/services/handclasp/status", &balancer);
    wait_until("it has an address", || {
        cluster.get(&format!("{API}/gateways/edge"))["status"]["addresses"][0]["value"] == "192.0.2.1"
    });
    let table = cluster.kubectl(&["get", "gateway"]);
    assert!(table.contains("PROGRAMMED") && table.contains("True"), "{table}");

    let (web, db) = (address(&replica, 443), address(&replica, 444));
    assert!(replica.addresses().contains(&web));
    cluster.site.write("ca.crt", ca.pem()).write_leaf("member.pem", &member);
    let fetch = |identity: &[&str]| {
        let mut command = Command::new(&curl);
        command
            .current_dir(cluster.site.path(""))
            .args(["--silent", "--noproxy", "*", "--cacert", "ca.crt"])
            .args(identity);
        command.args(["--connect-to", &format!("::{web}"), "https://a.test/"]).output().unwrap()
    };
    assert!(String::from_utf8(fetch(&["--cert", "member.pem"]).stdout).unwrap().contains("CN=member"));
    assert!(!fetch(&[]).status.success());

    under_load(
        || inspect(&Client::default().presenting(&member), web, NAME).map(drop),
        || {
            cluster.apply(&[secret("site", &second)]);
            wait_until("the rotated Secret is served", || serves(web, NAME, &second));
            cluster.apply(&[validating(&[terminate("db", 444, "", "site")]).replacen(
                "name: site",
                "name: next",
                1,
            )]);
            wait_until("the other Secret is served", || serves(web, NAME, &third));
        },
    );

    let echo = || ping(&mut connect(&Client::default(), db, "db.test")?);
    assert!(echo().is_err(), "a Service without endpoints");
    let (old, new) = (Pod::start(), Pod::start());
    let (ready, starting) = (json!({"ready": true}), json!({"ready": false}));
    cluster.set_endpoints("db", &[(old.address, ready.clone()), (new.address, starting)]);
    wait_until("the endpoint is used", || echo().is_ok());
    under_load(echo, || {
        // The worst order: the old Pod is told to go before the new one is ready.
        cluster.set_endpoints(
            "db",
            &[(old.address, json!({"ready": false, "serving": true, "terminating": true}))],
        );
        assert_eq!(new.connections(), 0);
        cluster.set_endpoints(
            "db",
            &[
                (old.address, json!({"ready": false, "serving": true, "terminating": true})),
                (new.address, ready),
            ],
        );
        wait_until("the new Pod is used", || new.connections() > 0);
        let (before, so_far) = (old.connections(), new.connections());
        wait_until("more clients have come", || new.connections() > so_far + 20);
        assert!(old.connections() <= before + 2, "only those that were under way");
    });

    let requests = cluster.requests();
    assert!(requests.iter().any(|each| each == "get secrets site 200"), "{requests:#?}");
    assert!(
        !requests.iter().any(|each| each.contains("unrelated") || each.ends_with("403")),
        "{requests:#?}"
    );

    let kubeconfig = cluster.site.path("kubeconfig");
    let on_tokio = Example::start("cluster_greeter", &cluster.site.path(""), &[kubeconfig.to_str().unwrap()]);
    let greeting = |client: Client| std::io::read_to_string(connect(&client, on_tokio.address, NAME)?);
    assert_eq!(greeting(Client::default().presenting(&member)).unwrap(), "hello, CN=member\n");
    assert!(greeting(Client::default()).is_err());
}

#[test]
fn what_is_deleted_is_withdrawn_and_a_bad_object_affects_only_itself() {
    let Some(cluster) = Cluster::new() else { return };
    let (ca, leaf, objects) = materials();
    let lent = grant("vault/lend", "Gateway", "default", "kind: Secret");
    cluster.apply(&objects);
    cluster.apply(&[
        namespace("vault"),
        secret("vault/lent", &leaf),
        secret("spare", &leaf),
        object("v1", "Secret", "garbled", "stringData: {tls.crt: junk, tls.key: junk}"),
        validating(&[
            https("lent", 443, "lent.test", "vault/lent"),
            https("spare", 443, "spare.test", "spare"),
            https("garbled", 443, "garbled.test", "garbled"),
        ]),
    ]);
    // Metadata that the API server stores, and that kube's own types cannot decode.
    let deep = (0..200).fold(json!({}), |inner, _| json!({"f:a": inner}));
    for (path, time, fields) in [
        ("/api/v1/namespaces/default/secrets/site", "2026-01-01T00:00:00Z", &deep),
        ("/api/v1/namespaces/default/secrets/spare", "9999-12-31T23:59:59Z", &json!({"f:type": {}})),
        (&format!("{API}/gateways/edge"), "9999-12-31T23:59:59Z", &json!({"f:spec": {}})),
    ] {
        let version = if path.starts_with(API) { "gateway.networking.k8s.io/v1" } else { "v1" };
        let entry = json!({"manager": "odd", "operation": "Update", "apiVersion": version, "time": time, "fieldsType": "FieldsV1", "fieldsV1": fields});
        let (_, stored) = cluster
            .request("PATCH", path, &json!({"metadata": {"managedFields": [entry]}}).to_string())
            .unwrap();
        assert!(stored.contains(time), "{stored}");
    }
    let replica = cluster.replica(&[]);
    wait_until("it is ready", || is_ready(&replica));
    let (web, member) = (address(&replica, 443), Client::default().presenting(&ca.client("member")));
    let admits = |name| inspect(&member, web, name).is_ok();
    assert_eq!([NAME, "spare.test", "lent.test", "garbled.test"].map(admits), [true, true, false, false]);
    assert!(!cluster.requests().iter().any(|each| each.contains("lent")), "it is not read without a grant");

    // Ports that are taken or cannot be bound, no listeners, and text that a YAML parser may dislike.
    let taken = TcpListener::bind(loopback()).unwrap();
    let busy = taken.local_addr().unwrap().port();
    let odd = json!({"k".repeat(5000): "\u{7f}\u{85}\u{2028}\u{feff}\u{ffff}\u{1f600}"});
    let odd = json!({
        "apiVersion": "gateway.networking.k8s.io/v1", "kind": "Gateway", "metadata": {"name": "odd"},
        "spec": {"gatewayClassName": "handclasp", "listeners": [], "infrastructure": {"labels": odd}},
    });
    // The API's own CRDs do not let it in.
    let is_stored = cluster.request("POST", &format!("{API}/gateways"), &odd.to_string()).unwrap().0 == 201;
    cluster.apply(&[
        lent,
        ours(
            "rival",
            &[
                https("web", 443, "b.test", "site"),
                https("busy", busy, NAME, "site"),
                https("own", 444, NAME, "site"),
            ],
            "",
        ),
    ]);
    if is_stored {
        await_conditions(&cluster, "gateways/odd", "", "Accepted=False/Invalid");
    }
    let status = await_conditions(
        &cluster,
        "gateways/rival",
        "/listeners/1",
        "Accepted=False/PortUnavailable Programmed=False/Invalid",
    );
    assert_conditions(&status["listeners"][0], "Accepted=False/PortUnavailable");
    assert!(inspect(&Client::default(), address(&replica, 444), NAME).is_ok());
    assert!(inspect(&Client::default(), web, "b.test").is_err());
    drop(taken);
    await_conditions(&cluster, "gateways/rival", "/listeners/1", "Programmed=True/Programmed");

    wait_until("the grant counts", || admits("lent.test"));
    cluster.kubectl(&["delete", "referencegrant", "lend", "--namespace=vault"]);
    wait_until("the grant is gone", || !admits("lent.test"));
    await_conditions(&cluster, "gateways/edge", "/listeners/1", "ResolvedRefs=False/RefNotPermitted");
    cluster.kubectl(&["delete", "secret", "spare"]);
    wait_until("the Secret is gone", || !admits("spare.test"));
    assert_eq!(inspect(&member, web, NAME).unwrap()["resumed"], true);
    cluster.kubectl(&["delete", "configmap", "cas"]);
    wait_until("the CA is gone, for tickets too", || !admits(NAME));
    assert!(inspect(&Client::default(), web, NAME).is_err());
    cluster.apply(&objects);
    wait_until("the CA is back", || admits(NAME));
    cluster.kubectl(&["delete", "gateway", "edge"]);
    wait_until("the Gateway is gone", || !admits(NAME));
}

#[test]
fn kinds_whose_crds_appear_later_are_picked_up() {
    let Some(cluster) = Cluster::new() else { return };
    let (_, leaf, objects) = materials();
    cluster.apply(&[objects.concat(), ours("edge", &[https("web", 443, NAME, "site")], "")]);
    let replica = cluster.replica(&[]);
    let web = address(&replica, 443);
    let takes_tls_1_2 = || inspect(&Offer::only(Version::Tls12).client(), web, NAME).is_ok();
    assert!(takes_tls_1_2());

    cluster.apply(&[crds::openshift(), crds::v1alpha1().concat()]);
    cluster.await_crds();
    let listener = "{protocol: HTTPS, port: 444, routes: {kind: HTTPRoute}, \
        tls: {certificateRef: {group: core, kind: Secret, name: site}}}";
    cluster.apply(&[
        api_server("type: Modern", "StrictAllComponents"),
        v1alpha1("GatewayClass", "old", "controller: handclasp.rs/gateway"),
        v1alpha1("Gateway", "old", &format!("gatewayClassName: old, listeners: [{listener}]")),
        v1alpha1("HTTPRoute", "old", "hostnames: [a.test]"),
    ]);
    wait_until("the cluster's profile applies", || !takes_tls_1_2());
    let alpha = "/apis/networking.x-k8s.io/v1alpha1";
    await_conditions(&cluster, &format!("{alpha}/gatewayclasses/old"), "", "Admitted=True/Admitted");
    await_conditions(
        &cluster,
        &format!("{alpha}/namespaces/default/gateways/old"),
        "/listeners/0",
        "Ready=True/Ready",
    );
    await_conditions(
        &cluster,
        &format!("{alpha}/namespaces/default/httproutes/old"),
        "/gateways/0",
        "Admitted=True/Admitted",
    );
    assert!(serves(address(&replica, 444), NAME, &leaf));

    // A profile that cannot be served leaves the last one in force, and keeps a new replica from serving a weaker one.
    let unservable = "type: Custom, custom: {groups: [secp521r1]}";
    cluster.apply(&[api_server(unservable, "StrictAllComponents")]);
    let late = cluster.replica(&[]);
    [&replica, &late].iter().for_each(|each| await_findings(each, "APIServer cluster", true));
    assert!(!takes_tls_1_2() && is_ready(&replica) && !is_ready(&late) && late.addresses().is_empty());
    cluster.apply(&[api_server(unservable, "LegacyAdheringComponentsOnly")]);
    wait_until("it binds no one", || takes_tls_1_2() && is_ready(&late));

    cluster.kubectl(&["delete", "crd", "gateways.networking.x-k8s.io"]);
    await_findings(&replica, "\"name\": \"444\"", false);
    await_findings(&replica, "gateways.networking.x-k8s.io", true);
}

#[test]
fn a_bare_name_means_the_gateway_in_the_namespace_of_the_credentials() {
    let Some(cluster) = Cluster::new() else { return };
    let edge = |namespace: &str, port| ours(&format!("{namespace}/edge"), &[passthrough("a", port, "")], "");
    cluster.apply(&[namespace("tenant"), edge("tenant", 443), edge("default", 444), edge("handclasp", 445)]);
    let replica = cluster.replica(&["--gateway-name=edge"]);
    address(&replica, 445);
    let status: Value = replica.admin_get("/status").1.parse().unwrap();
    assert_eq!(status["ports"].as_array().unwrap().len(), 1);
}

#[test]
fn bad_flags_and_credentials_are_refused_with_the_remedy() {
    let site = Site::new();
    site.write("broken", "users: [{name: a, user: {token: hunter2\n  x: [");
    for (args, code, expected) in [
        ("--kubernetes --kubeconfig=absent", 1, "absent"),
        ("--kubernetes --kubeconfig=broken", 1, "a kubeconfig that `kubectl` accepts"),
        ("--kubernetes --kubeconfig=absent --controller-name=plain", 1, "a domain and a path"),
        ("--kubernetes --kubeconfig=absent --drain-timeout=400d", 1, "at most 365d"),
        (
            "--kubernetes --kubeconfig=absent --gateway-name=a/b --gateway-namespace=a",
            2,
            "cannot be used with",
        ),
        ("--kubeconfig=absent", 2, "--kubernetes"),
        ("--kubernetes --gateway=absent", 2, "cannot be used with"),
        ("--gateway=absent --controller-name=a/b", 2, "cannot be used with"),
    ] {
        let (actual, _, said) = site.run(&Vec::from_iter(["serve"].into_iter().chain(args.split(' '))));
        assert!(
            actual == code && said.contains(expected) && !said.contains("hunter2"),
            "{args}: {actual} {said}"
        );
    }
}

/// A plaintext echo server that counts its connections.
struct Pod {
    address: SocketAddr,
    connections: Arc<AtomicUsize>,
}

impl Pod {
    fn start() -> Self {
        let listener = TcpListener::bind(loopback()).unwrap();
        let this = Self { address: listener.local_addr().unwrap(), connections: Default::default() };
        let count = this.connections.clone();
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                count.fetch_add(1, Relaxed);
                std::thread::spawn(move || std::io::copy(&mut &socket, &mut &socket));
            }
        });
        this
    }

    fn connections(&self) -> usize {
        self.connections.load(Relaxed)
    }
}
