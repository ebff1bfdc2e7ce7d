//! CRDs for the test cluster, since no registry carries the Gateway API's own.
//!
//! A `spec` may hold anything, so that tests can store faulty objects. A `status` must have the fields that the API
//! requires, and loses any that the API does not define.

use serde_json::{Value, json};

pub fn gateway_api() -> Vec<String> {
    let (text, count) = (json!({"type": "string"}), json!({"type": "integer"}));
    let conditions = map_list(
        "type",
        object(
            &["type", "status", "reason", "message", "lastTransitionTime"],
            json!({
                "type": text, "message": {"type": "string", "maxLength": 32768}, "observedGeneration": count,
                "status": {"type": "string", "enum": ["True", "False", "Unknown"]},
                "reason": {"type": "string", "pattern": "^[A-Za-z][A-Za-z0-9]*$"},
                "lastTransitionTime": {"type": "string", "format": "date-time"},
            }),
        ),
    );
    let listeners = map_list(
        "name",
        object(
            &["name", "attachedRoutes", "conditions"],
            json!({
                "name": text, "attachedRoutes": count, "conditions": conditions,
                "supportedKinds": list(object(&["kind"], json!({"group": text, "kind": text}))),
            }),
        ),
    );
    let entries = |subject: &str| {
        let parent = json!({"group": text, "kind": text, "namespace": text, "name": text, "sectionName": text, "port": count});
        let fields =
            json!({subject: object(&["name"], parent), "controllerName": text, "conditions": conditions});
        list(object(&[subject, "controllerName", "conditions"], fields))
    };
    let mut ancestors = entries("ancestorRef");
    ancestors["maxItems"] = 16.into();
    let addresses = list(object(&["value"], json!({"type": text, "value": text})));
    let gateway = json!({"conditions": conditions, "listeners": listeners, "addresses": addresses, "attachedListenerSets": count});
    [
        ("GatewayClass", "gatewayclasses", object(&[], json!({"conditions": conditions, "supportedFeatures": list(object(&["name"], json!({"name": text})))}))),
        ("Gateway", "gateways", object(&[], gateway)),
        (
            "ListenerSet",
            "listenersets",
            object(&[], json!({"conditions": conditions, "listeners": listeners})),
        ),
        ("TLSRoute", "tlsroutes", object(&["parents"], json!({"parents": entries("parentRef")}))),
        (
            "BackendTLSPolicy",
            "backendtlspolicies",
            object(&["ancestors"], json!({"ancestors": ancestors})),
        ),
        ("ReferenceGrant", "referencegrants", anything()),
    ]
    .map(|(kind, plural, status)| crd("gateway.networking.k8s.io/v1", kind, plural, status))
    .into()
}

pub fn v1alpha1() -> Vec<String> {
    [("GatewayClass", "gatewayclasses"), ("Gateway", "gateways"), ("HTTPRoute", "httproutes")]
        .map(|(kind, plural)| crd("networking.x-k8s.io/v1alpha1", kind, plural, anything()))
        .into()
}

pub fn openshift() -> String {
    crd("config.openshift.io/v1", "APIServer", "apiservers", anything())
}

fn crd(api_version: &str, kind: &str, plural: &str, status: Value) -> String {
    let (group, version) = api_version.split_once('/').unwrap();
    let programmed = json!({"name": "Programmed", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Programmed\")].status"});
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}"), "annotations": {"api-approved.kubernetes.io": "unapproved, for tests", "gateway.networking.k8s.io/bundle-version": "v1.6.0"}},
        "spec": {
            "group": group, "names": {"kind": kind, "plural": plural},
            "scope": if ["GatewayClass", "APIServer"].contains(&kind) { "Cluster" } else { "Namespaced" },
            "versions": [{
                "name": version, "served": true, "storage": true, "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": object(&[], json!({"spec": anything(), "status": status}))},
                "additionalPrinterColumns": [programmed],
            }],
        },
    });
    format!("---\n{crd}\n")
}

fn object(required: &[&str], properties: Value) -> Value {
    json!({"type": "object", "required": required, "properties": properties})
}

fn list(items: Value) -> Value {
    json!({"type": "array", "items": items})
}

fn map_list(key: &str, items: Value) -> Value {
    json!({"type": "array", "items": items, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key]})
}

fn anything() -> Value {
    json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}
