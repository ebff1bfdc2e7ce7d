//! Wildcards, by DNS-01 and a hook.

use std::os::unix::fs::PermissionsExt;

use handclasp_tests::tools::program;
use handclasp_tests::wire::Reserved;
use serde_json::json;

use super::*;

/// Notes its arguments, fails while there is a file `broken`, and otherwise changes the CA's DNS server.
fn dns_config(pebble: &Pebble) -> Option<String> {
    let (curl, server, management) = (program("curl")?, pebble.dns_server, pebble.dns_management());
    let script = format!(
        r#"#!/bin/sh
echo "$1 $2 $3" >> calls
[ ! -e broken ] || {{ echo "the token has expired" >&2; exit 1; }}
[ "$2" = add ] && verb=set || verb=clear
exec {} -sS --noproxy '*' -d "{{\"host\": \"$3\", \"value\": \"$4\"}}" http://{management}/$verb-txt"#,
        curl.display()
    );
    write_hook(&pebble.site, &script);
    Some(config(
        pebble,
        &format!(", challenge: dns-01, dns_hook: [bin/hook, '$HOME;'], dns_servers: ['{server}']"),
        "",
    ))
}

fn write_hook(site: &Site, script: &str) {
    fs::set_permissions(site.write("bin/hook", script).path("bin/hook"), PermissionsExt::from_mode(0o755))
        .unwrap();
}

fn calls(pebble: &Pebble) -> Vec<String> {
    fs::read_to_string(pebble.site.path("calls")).unwrap().lines().map(String::from).collect()
}

#[test]
fn a_wildcard_and_its_base_are_issued_and_their_records_removed() {
    let Some(pebble) = Pebble::start(&json!({})) else { return };
    let Some(config) = dns_config(&pebble) else { return };
    let config = config.replace(NAME, "'*.example.test', example.test");
    let server = pebble.site.serve_yaml(&config, &ADMIN);
    let leaf = await_certificate(&pebble, "any.example.test", None);
    assert_eq!(served(&pebble, "example.test"), Some(leaf.clone()));
    assert_eq!(
        calls(&pebble),
        ["add", "add", "remove", "remove"].map(|verb| format!("$HOME; {verb} _acme-challenge.example.test."))
    );
    server.await_metric("diagnostics{severity=\"warning\"}", 0);

    drop(server);
    let _server = pebble.site.serve_yaml(&config, &ADMIN);
    assert_eq!((served(&pebble, "other.example.test"), pebble.orders()), (Some(leaf), 1));
}

#[test]
fn the_how_to_s_hook_gets_a_wildcard_by_signed_updates_to_bind() {
    let (Some(mut pebble), Some(named), Some(_)) =
        (Pebble::start(&json!({})), program("named"), program("nsupdate"))
    else {
        return;
    };
    let (site, port) = (pebble.site.clone(), Reserved::new());
    let key = format!("key acme {{ algorithm hmac-sha256; secret \"{}=\"; }};", "A".repeat(43));
    let settings = format!(
        "{key} controls {{}}; options {{ directory \"{}\"; pid-file none; session-keyfile none; recursion no; dnssec-validation no; notify no; \
         listen-on port {} {{ 127.0.0.1; }}; listen-on-v6 {{ none; }}; }}; \
         zone example.test {{ type primary; file \"zone\"; update-policy {{ grant acme name _acme-challenge.example.test. TXT; }}; }};",
        site.path("").display(),
        port.address.port()
    );
    site.write("acme.key", key).write("named.conf", settings);
    site.write("zone", "$TTL 60\n@ SOA ns root 1 60 60 60 60\n@ NS ns\nns A 127.0.0.1\n* CNAME ns\n");
    let mut command = std::process::Command::new(named);
    command.args(["-g", "-n1", "-c"]).arg(site.path("named.conf"));
    let bind = site.spawn(command);
    bind.wait_for_log("all zones loaded");
    pebble.dns_server = port.address;
    pebble.restart();

    let page = include_str!("../../../../docs/how-to/acme.md");
    let shown = page.split("```bash\n").nth(1).unwrap().split("```").next().unwrap();
    let server = format!("127.0.0.1 {}", port.address.port());
    write_hook(&site, &shown.replace("ns1.example.org", &server).replace("/etc/handclasp/", ""));
    let settings = format!(", challenge: dns-01, dns_hook: [bin/hook], dns_servers: ['{}']", port.address);
    let _server = site
        .serve_yaml(&config(&pebble, &settings, "").replace(NAME, "'*.example.test', example.test"), &ADMIN);
    await_certificate(&pebble, "any.example.test", None);
    assert_eq!(
        ["adding an RR", "deleting an RR"].map(|change| bind.stderr().matches(change).count()),
        [2, 2]
    );
}

#[test]
fn a_record_goes_where_its_cname_leads() {
    let Some(pebble) = Pebble::start(&json!({})) else { return };
    let Some(config) = dns_config(&pebble) else { return };
    let alias =
        json!({"host": format!("_acme-challenge.{NAME}."), "target": "proofs.other.test."}).to_string();
    let url = format!("http://{}/set-cname", pebble.dns_management());
    let mut curl = std::process::Command::new(program("curl").unwrap());
    assert!(curl.args(["-sS", "--noproxy", "*", "-d", &alias, &url]).status().unwrap().success());
    let _server = pebble.site.serve_yaml(&config, &ADMIN);
    await_certificate(&pebble, NAME, None);
    assert_eq!(calls(&pebble)[0], "$HOME; add proofs.other.test.");
}

#[test]
fn a_hook_that_fails_costs_one_order_and_the_old_certificate_stays() {
    let Some(pebble) = Pebble::start(&json!({})) else { return };
    let Some(config) = dns_config(&pebble) else { return };
    let server = pebble.site.serve_yaml(&config, &ADMIN);
    let first = await_certificate(&pebble, NAME, None);
    pebble
        .site
        .write("broken", "")
        .write("handclasp.yaml", config.replace(NAME, &format!("{NAME}, '*.example.org'")));
    let said = server.wait_for_log("dns_hook_failed");
    assert!(said.contains("the token has expired") && said.contains("run the hook by hand"), "{said}");
    wait_until("it has tried again", || fetches(&server, "acme", "failed") >= 3.0);
    assert_eq!(served(&pebble, NAME), Some(first.clone()));
    fs::remove_file(pebble.site.path("broken")).unwrap();
    server.signal(Signal::HUP);
    await_certificate(&pebble, "shop.example.org", Some(&first));
    assert_eq!(pebble.orders(), 2);
}

#[test]
fn check_finds_what_an_order_would_fail_on() {
    let site = Site::new();
    for (settings, expected) in [
        ("challenge: dns-01", "set `dns_hook`"),
        ("challenge: dns-01, dns_hook: ./absent", "not a program that this user can run"),
        ("challenge: dns-01, dns_hook: [./bad.yaml]", "chmod +x"),
        ("challenge: dns-01, dns_hook: [sh], dns_servers: [ns.test]", "an IP address"),
        ("challenge: dns", "dns-01"),
        ("challenge: http-01, http_listen: '0.0.0.0:8443'", "overlaps"),
        ("ca_file: absent.crt", "absent.crt"),
        ("challenge: DNS-01, dns_hook: [sh], dns_servers: [192.0.2.1, '[2001:db8::1]:5353']", "ok: 0 errors"),
    ] {
        let config = format!(
            "acme: {{directory: 'https://ca.invalid/', accept_terms: true, {settings}}}\n\
             ports: [{{listen: '127.0.0.1:8443', listeners: [{{certificates: [{{acme: [a.test]}}]}}]}}]"
        );
        let (code, said, _) = site.write("bad.yaml", config).run(&["check", "--config=bad.yaml"]);
        assert!(said.contains(expected) && (code == 0) == expected.starts_with("ok"), "{settings}: {said}");
    }
}

#[test]
fn every_fault_in_a_listener_s_certificates_is_shown_at_once() {
    let config = "acme: {directory: 'https://ca.invalid/', accept_terms: true}\nports: [{listen: '127.0.0.1:0', listeners: [{certificates: \
                  [{acme: ['*.a.test']}, {acme: [192.0.2.1]}, {key_file: k}, {dir: d, ocsp_fetch: true}]}]}]";
    let said = Site::new().write("bad.yaml", config).run(&["check", "--config=bad.yaml"]).1;
    for expected in ["challenge: dns-01", "IP address", "needs either", "whole folder", "failed: 4 errors"] {
        assert!(said.contains(expected), "{expected}: {said}");
    }
}
