//! A status says only what is so, and one replica says it.

use std::net::TcpListener;

use handclasp_tests::wire::loopback;
use serde_json::json;

use super::*;

const CLASS: &str = "/apis/gateway.networking.k8s.io/v1/gatewayclasses/handclasp";

#[test]
fn a_class_in_use_stays_and_what_is_no_longer_served_says_so() {
    let Some(cluster) = Cluster::new() else { return };
    let edge =
        ours("edge", &[https("web", 443, NAME, "site")], "allowedListeners: {namespaces: {from: All}}");
    cluster.apply(&[
        materials().2.concat(),
        edge.clone(),
        listener_set("set", &[https("own", 443, "b.test", "site")]),
    ]);
    let replica = cluster.replica(&[]);
    let status = await_conditions(
        &cluster,
        CLASS,
        "",
        "Accepted=True/Accepted SupportedVersion=True/SupportedVersion",
    );
    assert!(status["supportedFeatures"].as_array().unwrap().contains(&json!({"name": "TLSRoute"})));
    let both = |expected| {
        ["gateways/edge", "listenersets/set"].map(|path| await_conditions(&cluster, path, "", expected))
    };
    both("Programmed=True/Programmed");

    let crd = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/gateways.gateway.networking.k8s.io";
    cluster.send(
        "PATCH",
        crd,
        &json!({"metadata": {"annotations": {"gateway.networking.k8s.io/bundle-version": "v1.3.0"}}}),
    );
    await_conditions(&cluster, CLASS, "", "SupportedVersion=False/UnsupportedVersion");
    replica.wait_for_log("gateway_api_too_old");

    cluster.apply(&[edge.replace("gatewayClassName: handclasp", "gatewayClassName: absent")]);
    assert!(both("Programmed=False/Pending").iter().all(|status| status["listeners"] == json!([])));
    cluster.apply(&[edge]);
    both("Accepted=True/Accepted Programmed=True/Programmed");

    wait_until("the class is held", || cluster.get(CLASS)["metadata"]["finalizers"].is_array());
    cluster.send("DELETE", CLASS, &Value::Null);
    assert!(cluster.get(CLASS)["metadata"]["deletionTimestamp"].is_string());
    cluster.send("DELETE", &format!("{API}/gateways/edge"), &Value::Null);
    await_conditions(&cluster, "listenersets/set", "", "Programmed=False/Pending");
    wait_until("the class has gone", || cluster.request("GET", CLASS, "").unwrap().0 == 404);
}

#[test]
fn a_process_of_another_namespace_follows_the_leader_and_is_not_ready_without_its_port() {
    let Some(cluster) = Cluster::new() else { return };
    cluster.apply(&[materials().2.concat(), validating(&[])]);
    let leader = cluster.replica(&[]);
    await_conditions(&cluster, "gateways/edge", "", "Programmed=True/Programmed");

    let busy = TcpListener::bind(loopback()).unwrap();
    let map = format!("--port-map=443={}", busy.local_addr().unwrap().port());
    let flags = [
        "serve",
        "--kubernetes",
        "--kubeconfig=admin.kubeconfig",
        "--bind=127.0.0.1",
        "--admin=127.0.0.1:0",
        &map,
    ];
    let laptop = cluster.site.spawn(cluster.site.command(&flags));
    laptop.wait_for_log("cannot_bind");
    wait_until("it is not ready", || laptop.stdout().contains("admin on") && !is_ready(&laptop));
    drop(busy);
    wait_until("it is ready", || is_ready(&laptop));
    assert_eq!([&leader, &laptop].map(|each| each.metric("kubernetes_leader")), [Some(1.0), Some(0.0)]);
}

#[test]
fn another_writer_that_keeps_undoing_a_status_is_answered_ever_more_slowly() {
    let Some(cluster) = Cluster::new() else { return };
    cluster.apply(&[materials().2.concat(), validating(&[])]);
    let (_replica, started) = (cluster.replica(&[]), std::time::Instant::now());
    for _ in 0..5 {
        await_conditions(&cluster, "gateways/edge", "/listeners/0", "Programmed=True/Programmed");
        cluster.send("PATCH", &format!("{API}/gateways/edge/status"), &json!({"status": {"listeners": []}}));
    }
    assert!(started.elapsed().as_secs() >= 1 + 2 + 4);
}
