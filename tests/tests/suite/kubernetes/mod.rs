//! `serve --kubernetes` against a real API server, with the RBAC that is shipped.

mod identity;
mod outages;
mod serving;
mod status;
mod truth;

use std::net::SocketAddr;

use handclasp_tests::client::Client;
use handclasp_tests::cluster::Cluster;
use handclasp_tests::manifest::*;
use handclasp_tests::pki::{Ca, Leaf};
use handclasp_tests::serve::{Process, connect, wait_until};
use serde_json::Value;

const NAME: &str = "a.test";
const API: &str = "/apis/gateway.networking.k8s.io/v1/namespaces/default";

/// A Gateway of the shipped class.
fn ours(name: &str, listeners: &[String], more: &str) -> String {
    api(
        "Gateway",
        name,
        &format!("gatewayClassName: handclasp, listeners: [{}], {more}", listeners.join(", ")),
    )
}

/// `edge`, which requires clients of the ConfigMap `cas` on 443 and serves the Secret `site`.
fn validating(more: &[String]) -> String {
    ours(
        "edge",
        &[&[https("web", 443, NAME, "site")], more].concat(),
        &frontend(&validation(&["cas"], ""), &[]),
    )
}

fn namespace(name: &str) -> String {
    format!("---\n{{apiVersion: v1, kind: Namespace, metadata: {{name: {name}}}}}\n")
}

/// Waits until the replica has bound the Gateway's port of that number.
#[track_caller]
fn address(replica: &Process, port: u16) -> SocketAddr {
    let mut found = None;
    wait_until(&format!("port {port} is bound"), || {
        let status: Value = replica.admin_get("/status").1.parse().unwrap();
        let own = status["ports"].as_array().unwrap().iter().find(|each| each["name"] == *port.to_string());
        found = own.and_then(|own| own["bound"][0].as_str()?.parse().ok());
        found.is_some()
    });
    found.unwrap()
}

fn serves(address: SocketAddr, name: &str, leaf: &Leaf) -> bool {
    connect(&Client::default(), address, name)
        .is_ok_and(|tls| tls.conn.peer_certificates().unwrap()[0] == leaf.chain[0])
}

/// Waits until `holder`, a JSON pointer into the status at `path`, has each `Type=Status/Reason`. It gives the status.
#[track_caller]
fn await_conditions(cluster: &Cluster, path: &str, holder: &str, expected: &str) -> Value {
    let (path, mut object) =
        (if path.starts_with('/') { path.into() } else { format!("{API}/{path}") }, Value::Null);
    wait_until(&format!("{path}{holder} has {expected}"), || {
        object = cluster.get(&path);
        let Some(holder) = object["status"].pointer(holder) else { return false };
        let is_current = |each: &Value| each["observedGeneration"] == object["metadata"]["generation"];
        holder["conditions"].as_array().is_some_and(|all| all.iter().any(is_current))
            && expected.split(' ').all(|wanted| conditions(holder).iter().any(|each| each == wanted))
    });
    object["status"].take()
}

#[track_caller]
fn await_findings(replica: &Process, text: &str, is_wanted: bool) {
    wait_until(&format!("the finding {text:?} is there: {is_wanted}"), || {
        replica.admin_get("/status").1.contains(text) == is_wanted
    });
}

fn is_ready(replica: &Process) -> bool {
    replica.admin_get("/readyz").0 == 200
}

/// The CA, and the objects that [`validating`] refers to.
fn materials() -> (Ca, Leaf, [String; 2]) {
    let ca = Ca::new("ca");
    let leaf = ca.server(&[NAME]);
    let objects = [secret("site", &leaf), config_map("cas", &ca)];
    (ca, leaf, objects)
}
