//! Kubernetes manifests, written compactly. Names are `namespace/name`, or `name` in `default`.

use serde_json::{Value, json};

use crate::pki::{Ca, Leaf};

/// One document. `rest` is flow-style YAML for its other top-level keys.
pub fn object(api_version: &str, kind: &str, name: &str, rest: &str) -> String {
    let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
    let metadata = format!("{{name: {name}, namespace: {namespace}}}");
    format!("---\n{{apiVersion: {api_version}, kind: {kind}, metadata: {metadata}, {rest}}}\n")
}

/// An object of the Gateway API with this `spec`.
pub fn api(kind: &str, name: &str, spec: &str) -> String {
    object("gateway.networking.k8s.io/v1", kind, name, &format!("spec: {{{spec}}}"))
}

pub fn v1alpha1(kind: &str, name: &str, spec: &str) -> String {
    object("networking.x-k8s.io/v1alpha1", kind, name, &format!("spec: {{{spec}}}"))
}

/// The Gateway `default/edge`, with `more` in its `spec`.
pub fn gateway(listeners: &[String], more: &str) -> String {
    api("Gateway", "edge", &format!("gatewayClassName: any, listeners: [{}], {more}", listeners.join(", ")))
}

/// A ListenerSet of `default/edge`.
pub fn listener_set(name: &str, listeners: &[String]) -> String {
    let parent = "parentRef: {name: edge, namespace: default}";
    api("ListenerSet", name, &format!("{parent}, listeners: [{}]", listeners.join(", ")))
}

/// An empty `hostname` means none.
pub fn listener(name: &str, protocol: &str, port: u16, hostname: &str, more: &str) -> String {
    let hostname = if hostname.is_empty() { String::new() } else { format!("hostname: '{hostname}', ") };
    format!("{{name: {name}, protocol: {protocol}, port: {port}, {hostname}{more}}}")
}

pub fn https(name: &str, port: u16, hostname: &str, secret: &str) -> String {
    listener(name, "HTTPS", port, hostname, &serving(secret))
}

pub fn terminate(name: &str, port: u16, hostname: &str, secret: &str) -> String {
    listener(name, "TLS", port, hostname, &serving(secret))
}

pub fn passthrough(name: &str, port: u16, hostname: &str) -> String {
    listener(name, "TLS", port, hostname, "tls: {mode: Passthrough}")
}

/// `listener` with these `tls.options`, which are given without their prefix.
pub fn with_options(listener: String, options: &[(&str, &str)]) -> String {
    let each = Vec::from_iter(options.iter().map(|(key, value)| format!("handclasp.rs/{key}: '{value}'")));
    listener.replacen("tls: {", &format!("tls: {{options: {{{}}}, ", each.join(", ")), 1)
}

fn serving(secret: &str) -> String {
    format!("tls: {{certificateRefs: [{{{}}}]}}", reference(secret))
}

fn reference(name: &str) -> String {
    match name.split_once('/') {
        Some((namespace, name)) => format!("name: {name}, namespace: {namespace}"),
        None => format!("name: {name}"),
    }
}

/// `validation` with these ConfigMaps as CAs, and `more` beside them.
pub fn validation(config_maps: &[&str], more: &str) -> String {
    let each = config_maps.iter().map(|name| format!("{{group: '', kind: ConfigMap, {}}}", reference(name)));
    format!("validation: {{caCertificateRefs: [{}], {more}}}", Vec::from_iter(each).join(", "))
}

/// `spec.tls.frontend`.
pub fn frontend(default: &str, per_port: &[(u16, &str)]) -> String {
    let each = Vec::from_iter(per_port.iter().map(|(port, tls)| format!("{{port: {port}, tls: {{{tls}}}}}")));
    format!("tls: {{frontend: {{default: {{{default}}}, perPort: [{}]}}}}", each.join(", "))
}

/// A TLSRoute of `default/edge`. An empty `section` means every listener.
pub fn tls_route(name: &str, section: &str, hostnames: &[&str], backends: &str) -> String {
    let section = if section.is_empty() { String::new() } else { format!("sectionName: {section}") };
    let parents = format!("parentRefs: [{{name: edge, namespace: default, {section}}}]");
    api(
        "TLSRoute",
        name,
        &format!("{parents}, hostnames: {}, rules: [{{backendRefs: [{backends}]}}]", json!(hostnames)),
    )
}

/// A Service with port 443, named `tls`.
pub fn service(name: &str) -> String {
    object("v1", "Service", name, "spec: {ports: [{name: tls, port: 443}]}")
}

/// A BackendTLSPolicy for a Service. `target` is flow-style YAML with its `name`.
pub fn backend_policy(name: &str, target: &str, validation: &str) -> String {
    api(
        "BackendTLSPolicy",
        name,
        &format!("targetRefs: [{{group: '', kind: Service, {target}}}], {validation}"),
    )
}

pub fn secret(name: &str, leaf: &Leaf) -> String {
    let data = json!({"tls.crt": leaf.chain_pem, "tls.key": leaf.key_pem});
    object("v1", "Secret", name, &format!("type: kubernetes.io/tls, stringData: {data}"))
}

pub fn config_map(name: &str, ca: &Ca) -> String {
    config_map_with(name, ca, &[])
}

pub fn config_map_with(name: &str, ca: &Ca, more: &[(&str, &str)]) -> String {
    let mut data = json!({"ca.crt": ca.pem()});
    more.iter().for_each(|(key, value)| data[key] = (*value).into());
    object("v1", "ConfigMap", name, &format!("data: {data}"))
}

/// A ReferenceGrant from `kind` in `namespace`. `to` is flow-style YAML with a `kind` of the core group.
pub fn grant(name: &str, kind: &str, namespace: &str, to: &str) -> String {
    let from = format!("{{group: gateway.networking.k8s.io, kind: {kind}, namespace: {namespace}}}");
    api("ReferenceGrant", name, &format!("from: [{from}], to: [{{group: '', {to}}}]"))
}

/// `object` with one more entry in its `metadata`.
pub fn with_metadata(object: String, entry: &str) -> String {
    object.replacen("metadata: {", &format!("metadata: {{{entry}, "), 1)
}

pub fn created_in(year: u16, object: String) -> String {
    with_metadata(object, &format!("creationTimestamp: '{year}-01-01T00:00:00Z'"))
}

/// An OpenShift APIServer. An empty `adherence` is the legacy one.
pub fn api_server(profile: &str, adherence: &str) -> String {
    let spec = format!("spec: {{tlsAdherence: '{adherence}', tlsSecurityProfile: {{{profile}}}}}");
    object("config.openshift.io/v1", "APIServer", "cluster", &spec)
}

/// Asserts that the `conditions` of `holder` include each `Type=Status/Reason` of `expected`.
#[track_caller]
pub fn assert_conditions(holder: &Value, expected: &str) {
    let found = conditions(holder);
    for wanted in expected.split_whitespace() {
        assert!(found.iter().any(|each| each == wanted), "no {wanted} in {holder:#}");
    }
}

pub fn has_condition(holder: &Value, kind: &str) -> bool {
    holder["conditions"].as_array().unwrap().iter().any(|each| each["type"] == kind)
}

/// Each as `Type=Status/Reason`.
pub fn conditions(holder: &Value) -> Vec<String> {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let show =
        |each: &Value| format!("{}={}/{}", text(&each["type"]), text(&each["status"]), text(&each["reason"]));
    holder["conditions"].as_array().unwrap().iter().map(show).collect()
}
