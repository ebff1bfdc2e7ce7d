//! Tenants in the configuration file: `serve`, `check` and `explain`.

use handclasp_tests::client::Client;
use handclasp_tests::serve::{Site, inspect};
use handclasp_tests::tenant::Tenant;
use serde_json::{Value, json};

#[test]
fn serve_gives_each_tenant_its_own_clients_and_a_broken_one_fails_alone() {
    let (site, [a, b]) = site();
    let server = site.serve_yaml(&yaml(&["a", "b"]), &[]);
    let gets_in = |client: &Client, tenant: &Tenant| inspect(client, server.address(), &tenant.host).is_ok();
    assert_eq!(inspect(&a.client(), server.address(), &a.host).unwrap()["listener"], a.host);
    assert!(gets_in(&b.client(), &b) && !gets_in(&a.client(), &b) && !gets_in(&Client::default(), &a));

    site.write("a-ca.crt", &a.ca.pem()[..200]);
    server.reload();
    assert!(server.wait_for_log("a-ca.crt").contains("port=a"), "{}", server.stderr());
    assert!(!gets_in(&a.client(), &a) && gets_in(&b.client(), &b));

    // A slip in one entry keeps that tenant as it was, and holds up no other.
    site.write("a-ca.crt", a.ca.pem())
        .write("handclasp.yaml", yaml(&["b"]).replace("client_validation", "client_validaton"));
    server.reload();
    assert!(server.wait_for_log("client_validaton").contains("port=b"));
    assert!(!gets_in(&a.client(), &a) && gets_in(&b.client(), &b) && !gets_in(&Client::default(), &b));
}

#[test]
fn check_names_the_tenant_and_the_line_of_each_fault() {
    let (site, _) = site();
    let check = |yaml: &str| {
        let (code, out, _) =
            site.write("handclasp.yaml", yaml).run(&["check", "--config", "handclasp.yaml", "--json"]);
        let report: Value = serde_json::from_str(&out).unwrap();
        let errors =
            report["diagnostics"].as_array().unwrap().iter().filter(|each| each["severity"] == "error");
        let ports = report["ports"].as_array().unwrap().iter().map(|port| json!([port["name"], port["via"]]));
        (
            code,
            Value::from_iter(errors.map(|each| json!([each["port"], each["code"], each["line"]]))),
            Value::from_iter(ports),
        )
    };
    let (good, only_a) = (yaml(&["a", "b"]), json!([["edge", null], ["a", "edge"]]));
    assert_eq!(check(&good), (0, json!([]), json!([["edge", null], ["a", "edge"], ["b", "edge"]])));
    for (from, to, error) in [
        ("b.saas.test", "b saas", json!(["b", "invalid_hostname", 12])),
        ("b.saas.test", "b.other.test", json!(["b", "name_not_delegated", 12])),
        ("name: b\n    via: edge", "name: b\n    via: egde", json!(["b", "no_front", 9])),
        ("name: b\n    via: edge", "name: b\n    via: [edge]", json!(["b", "wrong_type", 10])),
        ("name: b\n", "name: b\n    listen: '127.0.0.1:1'\n", json!(["b", "invalid_tenant", 9])),
    ] {
        assert_eq!(check(&good.replace(from, to)), (1, json!([error]), only_a.clone()), "{to}");
    }
    // It may be one that is running, which must not count as removed.
    let (status, errors, ports) = check(&good.replace("name: b\n    via", "via"));
    assert_eq!((status, errors), (1, json!([[null, "missing_key", 9]])));
    assert_ne!(ports, only_a);
    site.write("handclasp.yaml", good);
    assert!(site.run(&["check", "--config", "handclasp.yaml"]).1.contains("\nport b via edge\n"));
}

#[test]
fn explain_follows_a_name_to_its_tenant() {
    let (site, [a, _]) = site();
    site.write("handclasp.yaml", yaml(&["a", "b"])).write("member.crt", &a.member.chain_pem);
    let explain = |sni: &str, more: &[&str]| {
        let args = [
            "explain",
            "--config",
            "handclasp.yaml",
            "--json",
            "--client-cert-file",
            "member.crt",
            "--host",
            "b.saas.test",
            "--sni",
            sni,
        ];
        let answer: Value = serde_json::from_str(&site.run(&[&args[..], more].concat()).1).unwrap();
        json!([
            answer["port"]["name"],
            answer["outcome"],
            answer["client"]["status"],
            answer["host"]["verdict"]
        ])
    };
    assert_eq!(explain("a.saas.test", &[]), json!(["a", "terminate", "verified", "misdirected"]));
    assert_eq!(explain("b.saas.test", &["--port", "edge"]), json!(["b", "terminate", "refused", "serve"]));
    assert_eq!(explain("c.saas.test", &[]), json!(["edge", "refuse", "none", "no_request"]));
}

fn site() -> (Site, [Tenant; 2]) {
    let (site, tenants) = (Site::new(), ["a", "b"].map(Tenant::new));
    for Tenant { name, ca, server, .. } in &tenants {
        site.write(&format!("{name}-ca.crt"), ca.pem()).write_leaf(&format!("{name}/site.pem"), server);
    }
    (site, tenants)
}

fn yaml(tenants: &[&str]) -> String {
    let front = "ports:\n  - name: edge\n    listen: 127.0.0.1:0\n    listeners: [{hostname: '*.saas.test', mode: delegate}]\n";
    let tenant = |name: &&str| {
        format!(
            "  - name: {name}\n    via: edge\n    client_validation: {{ca_files: [{name}-ca.crt]}}\n    \
             listeners: [{{hostname: {name}.saas.test, certificates: [{{dir: {name}}}]}}]\n"
        )
    };
    front.to_owned() + &String::from_iter(tenants.iter().map(tenant))
}
