//! Flags, the built-in backends, signals and reloads.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use handclasp_tests::client::Offer;
use handclasp_tests::serve::{Signal, inspect};
use handclasp_tests::tools;
use serde_json::{Value, json};

use super::*;

#[test]
fn the_printed_curl_command_gets_a_post_quantum_handshake() {
    let Some(curl) = tools::curl_with_ml_kem() else { return };
    let site = Site::new();
    let mut server = site.serve(&["--listen", "127.0.0.1:0"]);
    let stdout = server.stdout();
    let words = Vec::from_iter(stdout.split_once("  curl ").unwrap().1.split_whitespace());
    let output = Command::new(curl).args(["--noproxy", "*"]).args(&words).output().unwrap();
    let answer: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!((&answer["group"], &answer["sni"]), (&json!("X25519MLKEM768"), &json!("localhost")));

    server.signal(Signal::INT);
    assert!(server.wait().success());
    assert!(!fs::exists(words[1]).unwrap(), "the throwaway CA is left behind");
}

#[test]
fn openssl_gets_a_post_quantum_handshake() {
    let Some(openssl) = tools::openssl_with_ml_kem() else { return };
    let (site, _) = site();
    let server = site.write("request", "GET / HTTP/1.0\r\n\r\n").serve_yaml(&yaml("", "", ""), &[]);
    let output = Command::new(openssl)
        .args(["s_client", "-quiet", "-verify_return_error", "-servername", NAME, "-CAfile"])
        .arg(site.path("ca.crt"))
        .args(["-connect", &server.address().to_string()])
        .stdin(fs::File::open(site.path("request")).unwrap())
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stdout).contains(r#""group": "X25519MLKEM768""#), "{output:?}");
}

#[test]
fn inspect_reports_the_connection_and_only_a_verified_identity() {
    let (site, ca) = site();
    let config = yaml("client_validation: {mode: insecure-fallback, ca_files: [ca.crt]}", "", "name: web");
    let server = site.serve_yaml(&config, &["--alpn", "http/1.1"]);
    let leaf = ca.client("deck");
    let client = Offer { alpn: vec!["h2", "http/1.1"], ..Offer::default() }.client().presenting(&leaf);
    let mut tls = connect(&client, server.address(), NAME).unwrap();
    let answer: Value = serde_json::from_str(&get(&mut tls, "/").unwrap().1).unwrap();
    let digest = rustls::crypto::aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256.tls13().unwrap();
    let digest = digest.common.hash_provider.hash(&leaf.chain[0]);
    let fingerprint = String::from_iter(digest.as_ref().iter().map(|byte| format!("{byte:02x}")));
    let expected = json!({
        "sni": NAME, "listener": "web", "version": "TLSv1.3", "cipher": "TLS_AES_128_GCM_SHA256",
        "group": "X25519MLKEM768", "alpn": "http/1.1", "resumed": false, "hello_retry": false,
        "peer": tls.sock.local_addr().unwrap().to_string(),
        "client": {"status": "verified", "subject": "CN=deck", "uris": [], "dns_names": [],
                   "emails": [], "upns": [], "ip_addresses": [], "fingerprint": fingerprint},
    });
    assert_eq!(answer, expected);

    let stranger = Client::default().presenting(&Ca::new("other").client("deck"));
    let client = &inspect(&stranger, server.address(), NAME).unwrap()["client"];
    assert_eq!(client, &json!({"status": "unverified", "reason": "unknown_issuer"}));
}

#[test]
fn a_built_in_answer_survives_a_body_and_the_head_is_bounded() {
    let (site, _) = site();
    let server =
        site.serve(&["--listen", "127.0.0.1:0", "--cert-file", "server.pem", "--backend", "builtin:ok"]);
    let body = "x".repeat(8 << 20);
    for (request, start, end) in [
        ("GET / HTTP/1.1\r\n\r\n".to_owned(), "HTTP/1.1 200", "\r\n\r\nok"),
        ("HEAD / HTTP/1.1\r\n\r\n".to_owned(), "HTTP/1.1 200", "\r\n\r\n"),
        (
            format!("PUT / HTTP/1.1\r\nContent-Length: {}\r\n\r\n{body}", body.len()),
            "HTTP/1.1 405",
            "\r\n\r\n",
        ),
        (format!("GET / HTTP/1.1\r\nCookie: {body}"), "HTTP/1.1 431", "\r\n\r\n"),
    ] {
        let mut tls = open(&server);
        tls.write_all(request.as_bytes()).unwrap();
        let (response, how) = rest(&mut tls);
        let response = String::from_utf8(response).unwrap();
        assert!(how.is_ok() && response.starts_with(start) && response.ends_with(end), "{how:?} {response}");
    }
}

#[test]
fn a_flag_without_effect_or_a_missing_file_is_named() {
    let (site, _) = site();
    let taken = Backend::new();
    for (line, code, mention) in [
        ("--key-file server.pem", 2, "--cert-file"),
        ("--config c.yaml --key-file server.pem", 2, "--key-file"),
        ("--config c.yaml --cert-file server.pem", 2, "--cert-file"),
        ("--config c.yaml --listen 127.0.0.1:0", 2, "--listen"),
        ("--config c.yaml --backend builtin:ok", 2, "--backend"),
        ("--config c.yaml --client-ca-file ca.crt", 2, "--client-ca-file"),
        ("--client-crl-file ca.crl", 2, "--client-ca-file"),
        ("--config c.yaml --client-crl-file ca.crl", 2, "--client-crl-file"),
        ("--port-map 443=0", 2, "--gateway"),
        ("--listen 8443", 2, "127.0.0.1:8443"),
        ("--backend builtin:ech", 2, "builtin:echo"),
        ("--workers 0", 2, "--workers"),
        ("--config absent.yaml", 1, "absent.yaml"),
        ("--listen 127.0.0.1:0 --cert-file absent.crt", 1, "absent.crt"),
        ("--listen 127.0.0.1:0 --cert-file server.pem --key-file absent.key", 1, "absent.key"),
        ("--listen 127.0.0.1:0 --client-ca-file absent.crt", 1, "absent.crt"),
        ("--listen 127.0.0.1:0 --danger-key-log-file absent/keys", 1, "absent/keys"),
        (&format!("--listen {}", taken.address()), 1, &taken.address().to_string()),
        (&format!("--listen 127.0.0.1:0 --admin {}", taken.address()), 1, "--admin"),
    ] {
        let (status, stdout, stderr) =
            site.run(&Vec::from_iter(["serve"].into_iter().chain(line.split(' '))));
        assert!(status == code && stdout.is_empty() && stderr.contains(mention), "{line}: {status} {stderr}");
    }
}

#[test]
fn a_start_that_fails_keeps_to_the_log_format() {
    let (site, _) = site();
    let taken = Backend::new();
    for (flags, field, mention) in [
        ("--cert-file absent.crt".to_owned(), "remedy", site.path("absent.crt").display().to_string()),
        (format!("--admin {}", taken.address()), "error", "--admin".into()),
    ] {
        let line = format!("serve --listen 127.0.0.1:0 --log-format json {flags}");
        let (status, _, stderr) = site.run(&Vec::from_iter(line.split(' ')));
        let lines = Vec::from_iter(stderr.lines().map(|line| line.parse::<Value>().unwrap()));
        assert_eq!((status, &lines.last().unwrap()["message"]), (1, &json!("cannot serve")));
        let first_error = lines.iter().find(|line| line["level"] == "error").unwrap();
        assert!(first_error[field].as_str().unwrap().contains(&mention), "{stderr}");
    }
}

#[test]
fn the_command_that_pki_prints_refuses_its_revoked_client() {
    let site = Site::new();
    let advice = site.run(&["pki", "demo"]).1.replace("127.0.0.1:8443", "127.0.0.1:0");
    let flags = advice.lines().find_map(|line| line.strip_prefix("  handclasp serve ")).unwrap();
    let server = site.serve(&Vec::from_iter(flags.split(' ')));
    for (name, status) in [("client", 0), ("revoked", 1)] {
        let line = format!(
            "load {} -k -n 1 --cert-file demo/{name}.crt --key-file demo/{name}.key",
            server.address()
        );
        assert_eq!(site.run(&Vec::from_iter(line.split(' '))).0, status, "{name}");
    }
    server.wait_for_log("reason=revoked");
}

#[test]
fn an_alpn_flag_that_the_file_overrides_is_pointed_out() {
    let (site, _) = site();
    site.serve_yaml(&yaml("", "alpn: [h2]", ""), &["--alpn", "http/1.1"])
        .wait_for_log("--alpn has no effect");
}

#[test]
fn completions_know_the_flags() {
    let (status, script, _) = Site::new().run(&["completions", "bash"]);
    assert!(status == 0 && script.contains("--client-ca-file"));
}

#[test]
fn the_key_log_is_private_and_has_the_secrets() {
    let (site, _) = site();
    let server = site.serve_yaml(&yaml("", "", ""), &["--danger-key-log-file", "keys"]);
    get(&mut open(&server), "/").unwrap();
    assert!(fs::read_to_string(site.path("keys")).unwrap().contains("\nSERVER_TRAFFIC_SECRET_0 "));
    assert_eq!(fs::metadata(site.path("keys")).unwrap().permissions().mode() & 0o777, 0o600);
    server.wait_for_log("warn logging secrets");
}

#[test]
fn changed_files_are_served_and_a_broken_config_leaves_the_last_good_one() {
    let (site, ca) = site();
    let server = site.serve_yaml(&yaml("", "", "name: first"), &WITH_ADMIN);
    let listener = || inspect(&Client::default(), server.address(), NAME).unwrap()["listener"].clone();
    let mut older = open(&server);
    site.write("handclasp.yaml", yaml("", "", "name: second"));
    wait_until("the new configuration is served", || listener() == "second");

    site.write("handclasp.yaml", yaml("", "", "nmae: third"));
    assert!(server.wait_for_log("nmae").contains("line=2"));
    server.await_metric("config_rejected", 1);
    let renewed = ca.server(&[NAME]);
    site.write_leaf("server.pem", &renewed);
    wait_until("the new certificate is served", || {
        open(&server).conn.peer_certificates() == Some(&renewed.chain)
    });
    assert_eq!(listener(), "second");
    let status: Value = serde_json::from_str(&server.admin_get("/status").1).unwrap();
    assert_eq!((&status["ok"], &status["diagnostics"][0]["line"]), (&json!(false), &json!(2)));
    assert_eq!(server.admin_get("/readyz").0, 200);

    site.write("handclasp.yaml", yaml("", "", "name: third"));
    server.await_metric("config_rejected", 0);
    assert_eq!(listener(), "third");
    assert!(get(&mut older, "/").unwrap().1.contains("first"));
}

#[test]
fn sighup_reloads() {
    let (site, _) = site();
    let server = site.serve_yaml(&yaml("", "", "name: first"), &["--no-watch"]);
    site.write("handclasp.yaml", yaml("", "", "name: second"));
    server.reload();
    assert_eq!(inspect(&Client::default(), server.address(), NAME).unwrap()["listener"], "second");
}

#[test]
fn sigterm_stops_accepting_and_lets_open_connections_finish() {
    let (site, _) = site();
    let mut server = site.serve_yaml(&yaml("limits: {drain_timeout: 1h}", "", ""), &WITH_ADMIN);
    let mut tls = open(&server);
    server.signal(Signal::TERM);
    wait_until("it stops accepting", || try_tcp(server.address()).is_err());
    assert_eq!((server.admin_get("/readyz").0, server.admin_get("/healthz").0), (503, 200));
    assert_eq!(get(&mut tls, "/").unwrap().0, 200);
    drop(tls);
    assert_eq!(server.wait().code(), Some(0));
}

#[test]
fn the_delay_keeps_accepting_and_a_second_signal_resets_both_sides() {
    let ((site, _), backend) = (site(), Backend::new());
    let mut server = site.serve_yaml(&yaml("limits: {shutdown_delay: 1h}", "", &backend.key()), &WITH_ADMIN);
    server.signal(Signal::TERM);
    wait_until("it is not ready", || server.admin_get("/readyz").0 == 503);
    let (mut tls, mut upstream) = (open(&server), backend.accept());
    tls.write_all(b"half").unwrap();
    expect(&mut upstream, "half");

    server.signal(Signal::TERM);
    assert_eq!(server.wait().code(), Some(0));
    assert_eq!((rest(&mut tls).1, rest(&mut upstream).1), (RESET, RESET));
}

#[test]
fn draining_ends_at_its_timeout() {
    let (site, _) = site();
    let mut server =
        site.serve_yaml(&yaml("limits: {drain_timeout: 100ms}", "", "backend: 'builtin:echo'"), &[]);
    let mut tls = open(&server);
    tls.write_all(b"here").unwrap();
    expect(&mut tls, "here");
    server.signal(Signal::TERM);
    assert_eq!((server.wait().code(), rest(&mut tls).1), (Some(0), RESET));
    server.wait_for_log("connections_cut=1");
}
