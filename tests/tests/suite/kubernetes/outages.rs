//! An API server that goes away, or that refuses.

use handclasp_tests::cluster::DEPLOY;
use handclasp_tests::serve::{inspect, under_load};

use super::*;

#[test]
fn it_serves_while_the_api_server_is_away_and_then_catches_up() {
    let Some(mut cluster) = Cluster::new() else { return };
    let (ca, leaf, objects) = materials();
    // More than a page of them, and those that matter come last.
    for index in 0..260 {
        let filler = serde_json::json!({"metadata": {"name": format!("filler-{index}")}});
        cluster.send("POST", "/api/v1/namespaces/default/secrets", &filler);
    }
    cluster.apply(&[
        objects.concat(),
        secret("spare", &leaf),
        validating(&[https("spare", 443, "spare.test", "spare")]),
        ours("second", &[https("web", 444, NAME, "site")], ""),
    ]);
    let replica = cluster.replica(&[]);
    let (web, second, member) = (address(&replica, 443), address(&replica, 444), ca.client("member"));
    replica.await_metric("kubernetes_connected", 1);
    assert!(serves(web, "spare.test", &leaf) && serves(second, NAME, &leaf));

    under_load(
        || inspect(&Client::default().presenting(&member), web, NAME).map(drop),
        || {
            cluster.kill_server();
            replica.await_metric("kubernetes_connected", 0);
            await_findings(&replica, "kubernetes_unreachable", true);
            let late = cluster.replica(&[]);
            await_findings(&late, "kubernetes_unreachable", true);
            assert!(is_ready(&replica) && !is_ready(&late) && late.metric("ready") == Some(0.0));

            // With the history gone too, no watch could tell of these.
            assert_eq!(cluster.etcdctl(&["del", "/registry/secrets/default/spare"]).trim(), "1");
            let deleted = cluster.etcdctl(&[
                "del",
                "/registry/gateway.networking.k8s.io/gateways/default/second",
                "-w",
                "json",
            ]);
            cluster
                .etcdctl(&["compact", &deleted.parse::<Value>().unwrap()["header"]["revision"].to_string()]);
            cluster.start_server();
            wait_until("the deletions take effect", || {
                !serves(web, "spare.test", &leaf) && !serves(second, NAME, &leaf)
            });
            wait_until("the late replica is ready", || is_ready(&late));
            assert!(serves(address(&late, 443), NAME, &leaf));
            replica.await_metric("kubernetes_connected", 1);
            await_findings(&replica, "kubernetes_unreachable", false);
            await_conditions(
                &cluster,
                "gateways/edge",
                "/listeners/1",
                "ResolvedRefs=False/InvalidCertificateRef",
            );
        },
    );
}

#[test]
fn a_missing_permission_names_its_verb_and_resource() {
    let Some(cluster) = Cluster::new() else { return };
    let (_, leaf, objects) = materials();
    let shipped = std::fs::read_to_string(format!("{DEPLOY}/1-rbac.yaml")).unwrap();
    let short = shipped
        .replace("[get, list, watch]", "[list]")
        .replace("[patch]", "[get]")
        .replace("[create]", "[delete]");
    cluster.apply(&[short.replace("referencegrants, ", ""), objects.concat(), validating(&[])]);
    let replica = cluster.replica(&[]);
    for missing in [
        "`list` referencegrants.gateway.networking.k8s.io",
        "`watch` secrets",
        "`create` leases.coordination.k8s.io",
    ] {
        replica.wait_for_log(&format!("not allowed to {missing}"));
    }
    assert!(!is_ready(&replica) && replica.addresses().is_empty());

    cluster.apply(&[short.replace("[delete]", "[create]")]);
    replica.wait_for_log("not allowed to `get` secrets in namespace default");
    replica.wait_for_log("not allowed to `patch` gateways.gateway.networking.k8s.io/status");
    assert_eq!((is_ready(&replica), replica.metric("kubernetes_connected")), (true, Some(0.0)));

    cluster.apply(&[shipped]);
    await_conditions(&cluster, "gateways/edge", "", "Programmed=True/Programmed");
    assert!(serves(address(&replica, 443), NAME, &leaf));
    await_findings(&replica, "kubernetes_forbidden", false);
    replica.await_metric("kubernetes_connected", 1);
}

#[test]
fn an_api_server_is_trusted_by_its_own_self_signed_certificate() {
    let Some(mut cluster) = Cluster::new() else { return };
    // The same key, since it also signs the service account's token.
    let key =
        rcgen::KeyPair::from_pem(&std::fs::read_to_string(cluster.site.path("api.key")).unwrap()).unwrap();
    let mut params = handclasp_tests::pki::server_params(&["127.0.0.1"]);
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    let [own, twin] = [(); 2].map(|()| params.self_signed(&key).unwrap().pem());
    cluster.kill_server();
    cluster.site.write("api.crt", &own).write("api-ca.crt", twin);
    cluster.start_server();
    cluster.replica(&[]).wait_for_log("invalid peer certificate");
    cluster.site.write("api-ca.crt", own);
    cluster.replica(&[]).await_metric("kubernetes_connected", 1);
}
