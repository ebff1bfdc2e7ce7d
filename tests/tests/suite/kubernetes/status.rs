//! What is written back, when, and by whom.

use std::collections::BTreeSet;

use handclasp_tests::serve::{Signal, inspect};
use serde_json::json;

use super::*;

#[test]
fn status_is_written_only_when_it_changes_and_spares_what_others_wrote() {
    let Some(cluster) = Cluster::new() else { return };
    let (_, _, objects) = materials();
    let edge = |more: &[String]| {
        ours(
            "edge",
            &[&[terminate("db", 443, "", "site")], more].concat(),
            "allowedListeners: {namespaces: {from: All}}",
        )
    };
    let policy = |name: &str| {
        backend_policy(
            name,
            &format!("name: {name}"),
            "validation: {hostname: db.test, caCertificateRefs: [{group: '', kind: ConfigMap, name: cas}]}",
        )
    };
    let route = |parents: &str| {
        api(
            "TLSRoute",
            "db",
            &format!(
                "parentRefs: [{parents}], hostnames: [db.test], rules: [{{backendRefs: [{{name: db, port: 443}}]}}]"
            ),
        )
    };
    cluster.apply(&[
        objects.concat(),
        edge(&[]),
        api("GatewayClass", "other", "controllerName: example.com/other"),
        ours("foreign", &[terminate("db", 444, "", "site")], "").replace("handclasp", "other"),
        listener_set("tenant", &[terminate("own", 443, "b.test", "site")]),
        route("{name: edge}, {name: foreign}"),
        [service("db"), service("elsewhere"), policy("db"), policy("elsewhere")].concat(),
    ]);
    let condition = |kind, status| json!({"type": kind, "status": status, "reason": "Theirs", "message": "", "lastTransitionTime": LONG_AGO});
    let parent = json!({"group": "gateway.networking.k8s.io", "kind": "Gateway", "name": "foreign"});
    let theirs = json!({"parentRef": parent, "controllerName": "example.com/other", "conditions": [condition("Accepted", "True")]});
    cluster.send("PATCH", &format!("{API}/tlsroutes/db/status"), &json!({"status": {"parents": [theirs]}}));
    let earlier = [
        condition("example.com/Audited", "True"),
        condition("Accepted", "True"),
        condition("Programmed", "False"),
    ];
    cluster.send(
        "PATCH",
        &format!("{API}/gateways/edge/status"),
        &json!({"status": {"conditions": earlier}}),
    );

    let mut first = cluster.replica(&[]);
    let status =
        await_conditions(&cluster, "gateways/edge", "", "Accepted=True/Accepted Programmed=True/Programmed");
    let times = [0, 1, 2].map(|index| status["conditions"][index]["lastTransitionTime"] == LONG_AGO);
    assert_eq!((&status["conditions"][0], times), (&earlier[0], [true, true, false]), "{status:#}");
    assert_eq!(
        (&status["attachedListenerSets"], &status["listeners"][0]["attachedRoutes"]),
        (&json!(1), &json!(1))
    );
    assert_eq!(
        await_conditions(&cluster, "tlsroutes/db", "/parents/1", "Accepted=True/Accepted")["parents"][0],
        theirs
    );
    await_conditions(&cluster, "listenersets/tenant", "/listeners/0", "Programmed=True/Programmed");
    await_conditions(&cluster, "backendtlspolicies/db", "/ancestors/0", "Accepted=True/Accepted");
    await_conditions(
        &cluster,
        "/apis/gateway.networking.k8s.io/v1/gatewayclasses/handclasp",
        "",
        "Accepted=True/Accepted",
    );

    // A new leader finds nothing to write but what then changes.
    first.signal(Signal::TERM);
    assert!(first.wait().success());
    let lease = cluster.get("/apis/coordination.k8s.io/v1/namespaces/handclasp/leases/handclasp-rs-gateway");
    assert_eq!(lease["spec"]["holderIdentity"], Value::Null, "it has resigned");
    let second = cluster.replica(&[]);
    second.await_metric("kubernetes_leader", 1);
    cluster.apply(&[route("{name: foreign}")]);
    wait_until("our entry is taken out", || {
        cluster.get(&format!("{API}/tlsroutes/db"))["status"]["parents"] == json!([theirs])
    });
    wait_until("the policy's too", || {
        cluster.get(&format!("{API}/backendtlspolicies/db"))["status"]["ancestors"] == json!([])
    });
    let writes = || {
        Vec::from_iter(
            cluster.requests().into_iter().filter(|each| each.starts_with("patch") && each.ends_with("200")),
        )
    };
    wait_until("the route is no longer counted", || writes().len() >= 9);
    let count = |object: &str| writes().iter().filter(|each| each.contains(object)).count();
    let objects = [
        "gatewayclasses/status",
        "listenersets",
        "status edge",
        "tlsroutes",
        "policies/status db",
        "foreign",
        "elsewhere",
    ];
    assert_eq!(objects.map(count), [1, 1, 2, 2, 2, 0, 0], "{:#?}", writes());

    cluster.send("PATCH", &format!("{API}/gateways/edge/status"), &json!({"status": {"listeners": []}}));
    await_conditions(&cluster, "gateways/edge", "/listeners/0", "Programmed=True/Programmed");
    cluster.apply(&[edge(&[terminate("new", 443, "c.test", "absent")])]);
    await_conditions(&cluster, "gateways/edge", "/listeners/1", "ResolvedRefs=False/InvalidCertificateRef");

    // Every verb that the roles grant for these kinds has been needed.
    let used = BTreeSet::from_iter(
        cluster.requests().iter().map(|each| Vec::from_iter(each.split(' ').take(2)).join(" ")),
    );
    for role in
        ["clusterroles/handclasp", "clusterroles/handclasp-classes", "namespaces/handclasp/roles/handclasp"]
    {
        let role = cluster.get(&format!("/apis/rbac.authorization.k8s.io/v1/{role}"));
        for rule in role["rules"].as_array().unwrap() {
            let words = |key: &str| rule[key].as_array().unwrap().iter().map(|each| each.as_str().unwrap());
            let is_optional =
                words("apiGroups").any(|group| group.contains("x-k8s") || group.contains("openshift"));
            for granted in
                words("verbs").flat_map(|verb| words("resources").map(move |each| format!("{verb} {each}")))
            {
                assert!(is_optional || used.contains(&granted), "{granted} is not among {used:#?}");
            }
        }
    }
}

#[test]
fn replicas_resume_each_others_tickets_and_one_takes_over_from_a_killed_leader() {
    let Some(cluster) = Cluster::new() else { return };
    let (ca, _, objects) = materials();
    cluster.apply(&[objects.concat(), validating(&[])]);
    assert_eq!(cluster.site.run(&["ticket-keys", "create", "ticket.keys"]).0, 0);
    // The shipped arguments, but for where it listens and where the Secret is mounted.
    let deployment = cluster.get("/apis/apps/v1/namespaces/handclasp/deployments/handclasp");
    let shipped = deployment["spec"]["template"]["spec"]["containers"][0]["args"].as_array().unwrap().iter();
    let shipped = Vec::from_iter(shipped.map(|each| each.as_str().unwrap().replace("/tickets/", "")));
    assert!(
        shipped.contains(&"--backend=builtin:refuse".into()) && !shipped.contains(&"--public-status".into())
    );
    let is_ours_to_set = |each: &&str| {
        ["serve", "--kubernetes", "--port-map", "--admin", "--backend"]
            .iter()
            .any(|own| each.starts_with(own))
    };
    let args = Vec::from_iter(shipped.iter().map(String::as_str).filter(|each| !is_ours_to_set(each)));

    let balancer = json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}});
    cluster.send("PATCH", "/api/v1/namespaces/handclasp/services/handclasp/status", &balancer);
    let leader = cluster.replica(&args);
    leader.await_metric("kubernetes_leader", 1);
    let follower = cluster.replica(&args);
    let member = Client::default().presenting(&ca.client("member"));
    let visits = [&leader, &follower, &leader]
        .map(|each| inspect(&member, address(each, 443), NAME).unwrap()["resumed"].take());
    assert_eq!(visits, [false, true, true]);
    await_conditions(&cluster, "gateways/edge", "", "Programmed=True/Programmed");
    assert_eq!(follower.metric("kubernetes_leader"), Some(0.0));

    drop(leader);
    cluster.apply(&[validating(&[https("new", 443, "b.test", "site")])]);
    await_conditions(&cluster, "gateways/edge", "/listeners/1", "Programmed=True/Programmed");
    assert_eq!(follower.metric("kubernetes_leader"), Some(1.0));

    follower.signal(Signal::TERM);
    wait_until("it is no longer ready", || !is_ready(&follower));
    assert!(inspect(&member, address(&follower, 443), NAME).is_ok(), "it accepts during the delay");
}

const LONG_AGO: &str = "2020-01-01T00:00:00Z";
