//! Each profile on the wire, as OpenSSL sees it.

use std::net::SocketAddr;
use std::path::Path;
use std::process::{Command, Stdio};

use handclasp::{Cipher, Group, Version};
use handclasp_tests::client::{Client, Offer};
use handclasp_tests::manifest::{api_server, gateway, https, secret};
use handclasp_tests::pki::Ca;
use handclasp_tests::serve::{Process, Site, inspect, wait_until};
use handclasp_tests::tools;
use serde_json::Value;

const STRICT: &str = "StrictAllComponents";
const LISTENERS: &str = "listeners: [{certificates: [{cert_file: ecdsa.pem}, {cert_file: rsa.pem}]}]";
const NAMED_GROUPS: [&str; 4] = ["X25519MLKEM768", "X25519", "secp256r1", "secp384r1"];

fn site() -> Site {
    let (site, ca) = (Site::new(), Ca::new("ca"));
    site.write_leaf("ecdsa.pem", &ca.server(&["a.test"]));
    site.write_leaf("rsa.pem", &ca.server_with(&["a.test"], &rcgen::PKCS_RSA_SHA256));
    site
}

/// Serves under a cluster profile, with a top-level `tls` of our own.
fn serve(site: &Site, cluster: &str, tls: &str) -> Process {
    let yaml = format!("tls: {{{tls}}}\nports: [{{listen: '127.0.0.1:0', {LISTENERS}}}]");
    site.write("cluster.yaml", cluster)
        .serve_yaml(&yaml, &["--cluster-profile", "cluster.yaml", "--workers", "1"])
}

/// OpenSSL's summary of a handshake, if it finishes. A failure must be the server's alert.
fn handshake(openssl: &Path, address: SocketAddr, flags: &str) -> Option<String> {
    let output = Command::new(openssl)
        .args(["s_client", "-brief", "-connect", &address.to_string()])
        .args(flags.split(' '))
        .stdin(Stdio::null())
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(said.contains("CONNECTION ESTABLISHED") || said.contains("SSL alert number"), "{flags}: {said}");
    said.contains("CONNECTION ESTABLISHED").then_some(said)
}

/// Offers each version, suite and group alone, and gives those that are taken.
fn scan(openssl: &Path, address: SocketAddr) -> Vec<&'static str> {
    let unavailable = [
        "ECDHE-RSA-AES128-SHA",
        "ECDHE-ECDSA-AES256-SHA384",
        "DHE-RSA-AES128-GCM-SHA256",
        "AES128-GCM-SHA256",
    ];
    let versions = ["-tls1", "-tls1_1"].map(|flag| (flag, format!("{flag} -cipher DEFAULT@SECLEVEL=0")));
    let suites = Cipher::ALL.iter().map(|cipher| cipher.name()).chain(unavailable).map(|name| {
        match name.starts_with("TLS_") {
            true => (name, format!("-tls1_3 -ciphersuites {name} -groups X25519MLKEM768")),
            false => (name, format!("-tls1_2 -cipher {name}")),
        }
    });
    let groups = Group::ALL
        .iter()
        .map(|group| group.name())
        .chain(["secp521r1"])
        .map(|name| (name, format!("-tls1_3 -groups {name}")));
    let offers = versions.into_iter().chain(suites).chain(groups);
    offers.filter(|(_, flags)| handshake(openssl, address, flags).is_some()).map(|(name, _)| name).collect()
}

fn suites(oldest: Version) -> Vec<&'static str> {
    Cipher::ALL.iter().filter(|cipher| cipher.version() >= oldest).map(|cipher| cipher.name()).collect()
}

#[test]
fn each_named_profile_takes_exactly_its_own_versions_suites_and_groups() {
    let Some(openssl) = tools::openssl_with_ml_kem() else { return };
    let site = site();
    let hybrids = ["X25519MLKEM768", "SecP256r1MLKEM768", "SecP384r1MLKEM1024"];
    let cases: [(_, _, _, _, &[&str]); 5] = [
        ("type: Old", STRICT, "modern", Version::Tls12, &NAMED_GROUPS),
        ("type: Intermediate", STRICT, "modern", Version::Tls12, &NAMED_GROUPS),
        ("type: Modern", STRICT, "intermediate", Version::Tls13, &NAMED_GROUPS),
        ("type: Modern", "", "intermediate", Version::Tls12, &NAMED_GROUPS),
        ("type: Old", "", "post-quantum", Version::Tls13, &hybrids),
    ];
    for (cluster, adherence, own, oldest, groups) in cases {
        let server = serve(&site, &api_server(cluster, adherence), &format!("profile: {own}"));
        assert_eq!(
            scan(&openssl, server.address()),
            [&suites(oldest), groups].concat(),
            "{cluster} {adherence} {own}"
        );
    }
}

#[test]
fn a_custom_profile_takes_what_is_left_of_its_lists_in_their_order() {
    let Some(openssl) = tools::openssl_with_ml_kem() else { return };
    let profile = "type: Custom, custom: {minTLSVersion: VersionTLS10, \
        ciphers: [ECDHE-RSA-AES128-SHA, ECDHE-RSA-CHACHA20-POLY1305, TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256], \
        groups: [secp521r1, secp384r1, X25519MLKEM768, X25519]}";
    let server = serve(&site(), &api_server(profile, STRICT), "");
    let rest = [
        "ECDHE-RSA-AES128-GCM-SHA256",
        "ECDHE-RSA-CHACHA20-POLY1305",
        "X25519MLKEM768",
        "X25519",
        "secp384r1",
    ];
    assert_eq!(scan(&openssl, server.address()), [&suites(Version::Tls13), &rest[..]].concat());
    for (flags, expected) in [
        ("-tls1_2", "ECDHE-RSA-CHACHA20-POLY1305"),
        ("-groups X25519MLKEM768:X25519:secp384r1", "secp384r1"),
        ("-groups X25519:X25519MLKEM768", "X25519MLKEM768"),
    ] {
        let said = handshake(&openssl, server.address(), flags).unwrap();
        assert!(said.contains(expected), "{flags}: {said}");
    }
}

#[test]
fn a_changed_cluster_profile_is_served_and_a_broken_one_changes_nothing() {
    let site = site();
    let server = serve(&site, &api_server("type: Intermediate", STRICT), "");
    let takes_tls12 = || inspect(&Offer::only(Version::Tls12).client(), server.address(), "a.test").is_ok();
    assert!(takes_tls12());
    site.write("cluster.yaml", api_server("type: Modern", STRICT));
    wait_until("TLS 1.2 is refused", || !takes_tls12());
    site.write("cluster.yaml", api_server("type: Custom, custom: {groups: [secp521r1]}", STRICT));
    server.reload();
    assert!(!takes_tls12() && inspect(&Client::default(), server.address(), "a.test").is_ok());
}

#[test]
fn a_gateways_ports_follow_a_strict_cluster_profile() {
    let site = Site::new();
    let manifests =
        gateway(&[https("web", 443, "", "cert")], "") + &secret("cert", &Ca::new("ca").server(&["a.test"]));
    site.write("edge.yaml", manifests).write("cluster.yaml", api_server("type: Modern", STRICT));
    let flags = "--gateway edge.yaml --bind 127.0.0.1 --port-map 443=0 --cluster-profile cluster.yaml";
    let server = site.serve(&Vec::from_iter(flags.split(' ')));
    let takes = |version| inspect(&Offer::only(version).client(), server.address(), "a.test").is_ok();
    assert_eq!([Version::Tls12, Version::Tls13].map(takes), [false, true]);
}

#[test]
fn check_status_and_metrics_show_what_does_not_follow() {
    let yaml = format!(
        "ports:
  - {{name: plain, listen: '127.0.0.1:0', {LISTENERS}}}
  - {{name: own, listen: '127.0.0.1:0', tls: {{profile: intermediate}}, {LISTENERS}}}
  - {{name: through, listen: '127.0.0.1:0', listeners: [{{mode: passthrough, backend: 'unix:unused'}}]}}"
    );
    let site = site();
    site.write("cluster.yaml", api_server("type: Modern", STRICT));
    let server = site.serve_yaml(&yaml, &["--cluster-profile", "cluster.yaml", "--admin", "127.0.0.1:0"]);
    let fetch = |path| server.admin_get(path).1;
    let check = ["check", "--json", "--config", "handclasp.yaml", "--cluster-profile", "cluster.yaml"];
    let (code, checked, _) = site.run(&check);
    for report in [checked, fetch("/status")] {
        assert!(
            report.contains("passthrough_outside_cluster_profile") && report.contains("allows TLSv1.2"),
            "{report}"
        );
        let report: Value = serde_json::from_str(&report).unwrap();
        assert_eq!([0, 1].map(|port| &report["ports"][port]["cluster_profile"]), ["follows", "overridden"]);
    }
    let metrics = fetch("/metrics");
    for series in [
        r#"handclasp_port_follows_cluster_profile{port="plain"} 1"#,
        r#"handclasp_port_follows_cluster_profile{port="own"} 0"#,
        r#"handclasp_listeners_outside_cluster_profile{port="through"} 1"#,
    ] {
        assert!(metrics.lines().any(|line| line == series), "no {series} in {metrics}");
    }
    assert_eq!((code, site.run(&[&check[..], &["--refuse-weaker-tls"]].concat()).0), (0, 1));
}
