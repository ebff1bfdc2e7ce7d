//! The alert rules and the dashboard in `deploy`, against `promtool` and a real scrape.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use handclasp_tests::serve::inspect;
use handclasp_tests::tools::program;
use serde_json::{Value, json};

use super::*;

const ALERTS: &str = include_str!("../../../../deploy/prometheus/alerts.yaml");
const DASHBOARD: &str = include_str!("../../../../deploy/grafana/dashboard.json");

fn queries() -> Vec<String> {
    let dashboard: Value = DASHBOARD.parse().unwrap();
    let targets =
        dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    targets.map(|target| target["expr"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn promtool_accepts_every_query_and_the_alerts_fire_when_they_should() {
    let Some(promtool) = program("promtool") else { return };
    let (site, folder) = (Site::new(), Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy/prometheus"));
    let rule = |(number, query): (usize, &String)| json!({"record": format!("query{number}"), "expr": query.replace("$__rate_interval", "1m")});
    let rules = Value::from_iter(queries().iter().enumerate().map(rule));
    site.write("queries.yaml", json!({"groups": [{"name": "dashboard", "rules": rules}]}).to_string());
    for (verb, file) in [
        ("check", folder.join("alerts.yaml")),
        ("test", folder.join("alerts.test.yaml")),
        ("check", site.path("queries.yaml")),
    ] {
        let output = Command::new(&promtool).args([verb, "rules"]).arg(file).output().unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
        );
    }
    let tested = fs::read_to_string(folder.join("alerts.test.yaml")).unwrap();
    let mut alerts = ALERTS.lines().filter_map(|line| line.trim().strip_prefix("- alert: "));
    assert_eq!(alerts.find(|name| !tested.contains(name)), None);
}

#[test]
fn every_metric_and_result_that_they_name_is_served() {
    let ((site, ca), backend) = (site(), Backend::new());
    site.write("ca.crl", ca.crl(&[]));
    let clients = "client_validation: {ca_files: ca.crt, crl_files: ca.crl}";
    let server = site
        .serve_yaml(&yaml(clients, "", &backend.key()), &[&WITH_ADMIN[..], &["--access-log=log"]].concat());
    drop(backend);
    for client in [Client::default(), Client::default().presenting(&ca.client("deck"))] {
        assert!(inspect(&client, server.address(), NAME).is_err());
    }
    let words = |text: &str| {
        let all = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        BTreeSet::from_iter(
            all.filter(|word| word.starts_with("handclasp_") || word.starts_with("too_many_"))
                .map(str::to_owned),
        )
    };
    let mut named = words(&(queries().join(" ") + ALERTS));
    // The tests of a cluster wait for this one.
    assert!(named.remove("handclasp_kubernetes_connected"));
    assert!(named.len() > 20, "{named:?}");
    wait_until("each has a series", || {
        let page = server.admin_get("/metrics").1;
        let served = words(&Vec::from_iter(page.lines().filter(|line| !line.starts_with('#'))).join("\n"));
        println!("missing: {:?}", &named - &served);
        named.is_subset(&served)
    });
}
