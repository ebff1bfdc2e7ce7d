//! The forms in which objects arrive.

use std::fs;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use handclasp_tests::manifest::*;
use serde_json::json;

use super::*;

fn error(documents: &str, options: &Options) -> &'static str {
    let mut manifests = Manifests::new();
    let found =
        manifests.add(documents, "test.yaml").and_then(|()| manifests.translate(options)).unwrap_err();
    found.iter().next().unwrap().code()
}

#[test]
fn a_list_from_kubectl_is_read_with_all_that_the_server_adds() {
    let (leaf, stale) = (leaf(&["a.test"]), leaf(&["a.test"]));
    let data =
        json!({"tls.crt": STANDARD.encode(&leaf.chain_pem), "tls.key": STANDARD.encode(&stale.key_pem)});
    let list = json!({"apiVersion": "v1", "kind": "List", "metadata": {"resourceVersion": ""}, "items": [
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "app"}},
        {"apiVersion": "networking.istio.io/v1", "kind": "Gateway", "metadata": {"name": "mesh"}},
        {"apiVersion": "v1", "kind": "SecretList", "items": [
            {"metadata": {"name": "cert"}, "data": data, "stringData": {"tls.key": leaf.key_pem}},
        ]},
        {"apiVersion": "gateway.networking.k8s.io/v1beta1", "kind": "Gateway",
         "metadata": {"name": "edge", "generation": 7, "creationTimestamp": null, "managedFields": [{"f:spec": {}}]},
         "spec": {"future": 1, "listeners": [{"name": "web", "protocol": "HTTPS", "port": 443, "hostname": null,
             "future": 1, "tls": {"certificateRefs": [{"group": "", "kind": "Secret", "name": "cert"}]}}]},
         "status": {"conditions": []}},
    ]});
    let applied = apply(&[format!("{list:#}")]);
    applied.assert_serves(443, "a.test", &leaf);
    assert_eq!(applied.listener("web")["conditions"][0]["observedGeneration"], 7);
    assert_eq!((applied.count("kinds_not_read"), applied.count("unknown_field")), (1, 2));
    assert!(!applied.diagnostics.has_errors());
}

#[test]
fn a_folder_is_read_with_its_subfolders_and_without_dot_names() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| {
        fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
        fs::write(folder.path().join(name), text).unwrap();
    };
    write("edge.yaml", &gateway(&[https("web", 443, "", "cert")], ""));
    write("secrets/cert.YML", &cert());
    write(".hidden/broken.yaml", "{");
    write("notes.txt", "{");
    #[cfg(unix)]
    std::os::unix::fs::symlink(folder.path(), folder.path().join("secrets/up")).unwrap();
    let mut manifests = Manifests::new();
    manifests.add_path(folder.path()).unwrap();
    manifests.add_path(folder.path().join("edge.yaml")).unwrap();
    assert!(
        !manifests.translate(&Options::new()).unwrap().config.build().unwrap().diagnostics().has_errors()
    );
    assert_eq!(format!("{manifests:?}"), r#"["Gateway default/edge", "Secret default/cert"]"#);
    write("broken.json", "{");
    assert!(manifests.add_path(folder.path()).unwrap_err().to_string().contains("broken.json"));
}

#[test]
fn there_must_be_one_gateway_or_a_choice() {
    let edge = gateway(&[passthrough("a", 443, "")], "");
    let both = edge.clone() + &edge.replace("namespace: default", "namespace: other");
    assert_eq!(error(&cert(), &Options::new()), "no_gateway");
    assert_eq!(error(&gateway(&[], ""), &Options::new()), "no_listeners");
    assert_eq!(error(&(edge.clone() + &edge.replace("443", "444")), &Options::new()), "duplicate_object");
    assert_eq!(error(&both, &Options::new()), "several_gateways");
    assert_eq!(error(&both, &Options::new().gateway("edge")), "several_gateways");
    assert_eq!(error(&both, &Options::new().gateway("other/egde")), "no_gateway");
    let mut manifests = Manifests::new();
    manifests.add(both, "test.yaml").unwrap();
    let statuses = manifests.translate(&Options::new().gateway("other/edge")).unwrap().statuses;
    assert!(
        statuses
            .iter()
            .map(|each| (each.kind(), each.namespace(), each.name()))
            .eq([("Gateway", "other", "edge")])
    );
}

#[test]
fn mapped_ports_keep_their_names_and_must_not_collide() {
    let mut manifests = Manifests::new();
    manifests
        .add(gateway(&[passthrough("a", 443, ""), passthrough("b", 8443, "")], ""), "test.yaml")
        .unwrap();
    let build = |options: Options| manifests.translate(&options).unwrap().config.build();
    let engine = Engine::new(build(Options::new().map_port(443, 9443)).unwrap()).unwrap();
    assert!(engine.ports().iter().map(Port::name).eq(["443", "8443"]));
    let clash = build(Options::new().map_port(443, 8443)).unwrap_err();
    assert!(clash.iter().any(|found| found.code() == "overlapping_addresses"));
}
