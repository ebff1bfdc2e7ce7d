//! `--access-log`.

use std::fs;

use handclasp_tests::serve::{Signal, inspect};
use serde_json::{Value, json};

use super::*;

const VALIDATING: &str = "client_validation: {ca_files: ca.crt}";

fn line(site: &Site, file: &str, number: usize) -> Value {
    let read = || fs::read_to_string(site.path(file)).unwrap_or_default();
    wait_until("the line is written", || read().matches('\n').count() > number);
    read().lines().nth(number).unwrap().parse().unwrap()
}

#[track_caller]
fn assert_has(line: &Value, expected: Value) {
    expected
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(field, value)| assert_eq!(&line[field], value, "{field} in {line}"));
}

#[test]
fn a_line_says_who_came_what_passed_and_who_closed() {
    let ((site, ca), backend) = (site(), Backend::new());
    let server = site.serve_yaml(&yaml(VALIDATING, "", &backend.key()), &["--access-log", "log"]);
    let client = Client::default().presenting(&ca.client("deck"));
    let open = || (connect(&client, server.address(), NAME).unwrap(), backend.accept());

    let (mut tls, mut upstream) = open();
    tls.write_all(b"ask").unwrap();
    close(&mut tls);
    assert_eq!(rest(&mut upstream).1, Ok(()));
    upstream.write_all(b"answer").unwrap();
    drop(upstream);
    assert_eq!(rest(&mut tls).1, Ok(()));
    let first = line(&site, "log", 0);
    assert_has(
        &first,
        json!({
            "port": "p", "peer": tls.sock.local_addr().unwrap().to_string(), "sni": NAME, "listener": "default", "result": "ok",
            "version": "TLSv1.3", "group": "X25519MLKEM768", "resumed": false, "backend": backend.address().to_string(),
            "bytes_uploaded": 3, "bytes_downloaded": 6, "closed_by": "client", "error": null,
        }),
    );
    assert_has(&first["client"], json!({"status": "verified", "subject": "CN=deck"}));
    let [handshake, connect, whole] =
        ["handshake_us", "connect_us", "duration_us"].map(|name| first[name].as_u64().unwrap());
    assert!(handshake > 0 && handshake + connect <= whole, "{first}");

    let (mut tls, mut upstream) = open();
    upstream.write_all(b"x").unwrap();
    expect(&mut tls, "x");
    reset(upstream);
    let second = line(&site, "log", 1);
    assert_has(&second, json!({"resumed": true, "closed_by": "backend"}));
    assert!(second["error"].as_str().unwrap().contains("reset"), "{second}");

    let _open = open();
    [Signal::TERM, Signal::INT].into_iter().for_each(|signal| server.signal(signal));
    assert_has(&line(&site, "log", 2), json!({"closed_by": "proxy", "error": "the server stopped"}));
}

#[test]
fn a_refusal_has_its_reason_and_a_stranger_s_text_stays_text() {
    let (site, _) = site();
    let server = site.serve_yaml(&yaml(VALIDATING, "", ""), &["--access-log", "log"]);
    let stranger = Ca::new("other").client("x\"}\n{\"result\":\"ok\u{202e}\u{2028}é");
    assert!(inspect(&Client::default().presenting(&stranger), server.address(), NAME).is_err());
    let refused = line(&site, "log", 0);
    assert_has(
        &refused,
        json!({"result": "client_certificate", "sni": NAME, "backend": null, "closed_by": "proxy"}),
    );
    assert_has(&refused["client"], json!({"status": "refused", "reason": "unknown_issuer", "subject": null}));
    assert!(refused["client"]["claimed_subject"].as_str().unwrap().contains('é'), "{refused}");
    let raw = fs::read_to_string(site.path("log")).unwrap();
    assert!(raw.trim_end().chars().all(|c| c == 'é' || matches!(c, ' '..='~')), "{raw}");
}

#[test]
fn it_is_reopened_on_a_signal_and_kept_if_that_fails() {
    let (site, _) = site();
    site.write("logs/access", "{}\n");
    let server = site.serve_yaml(&yaml("", "", "backend: 'builtin:ok'"), &["--access-log", "logs/access"]);
    let visit = || assert_eq!(get(&mut open(&server), "/").unwrap().1, "ok");
    visit();
    assert_has(
        &line(&site, "logs/access", 1),
        json!({"backend": "builtin:ok", "bytes_uploaded": 49, "bytes_downloaded": 59}),
    );
    fs::rename(site.path("logs/access"), site.path("logs/access.1")).unwrap();
    server.reload();
    visit();
    line(&site, "logs/access", 0);

    fs::rename(site.path("logs"), site.path("moved")).unwrap();
    server.reload();
    server.wait_for_log("the access log stays where it was");
    visit();
    line(&site, "moved/access", 1);
    let (code, _, said) = site.run(&["serve", "--config", "handclasp.yaml", "--access-log", "logs/access"]);
    assert!(code == 1 && said.contains("cannot open --access-log logs/access"), "{said}");
}

#[test]
fn it_goes_to_standard_output_and_counts_what_is_lost() {
    let (site, _) = site();
    let mut server = site.serve_yaml(&yaml("", "", ""), &["--access-log", "-"]);
    get(&mut open(&server), "/").unwrap();
    server.signal(Signal::TERM);
    assert!(server.wait().success());
    assert_eq!(server.stdout().lines().last().unwrap().parse::<Value>().unwrap()["result"], "ok");

    let server =
        site.serve_yaml(&yaml("", "", ""), &[&WITH_ADMIN[..], &["--access-log", "/dev/full"]].concat());
    (0..3).for_each(|_| drop(get(&mut open(&server), "/").unwrap()));
    server.await_metric("access_log_lines_lost_total", 3);
}
