//! The admin port and the log.

use std::process::Stdio;
use std::time::{SystemTime, UNIX_EPOCH};

use handclasp::{FailureKind, Version};
use handclasp_tests::client::Offer;
use handclasp_tests::manifest::api_server;
use handclasp_tests::pki::{DAY, server_params};
use handclasp_tests::serve::inspect;
use serde_json::Value;

use super::*;

const HOSTILE: &str = "x\"} 1\nhandclasp_forged 1\r\u{1b}[2J\u{9b}\\ level=error";

fn send_plain_http(server: &Process) {
    let mut socket = tcp(server.address());
    socket.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    let _ = rest(&mut socket);
}

#[test]
fn metrics_count_what_happened() {
    let (site, ca) = site();
    site.write("ca.crl", ca.crl(&[])).write("cluster.yaml", api_server("type: Old", "StrictAllComponents"));
    let config = yaml("client_validation: {ca_files: [ca.crt], crl_files: [ca.crl]}", "", "");
    let server =
        site.serve_yaml(&config, &[&WITH_ADMIN[..], &["--cluster-profile", "cluster.yaml"]].concat());
    let leaf = ca.client("deck");
    for version in [Version::Tls13, Version::Tls12] {
        let client = Offer::only(version).client().presenting(&leaf);
        (0..3).for_each(|_| drop(inspect(&client, server.address(), NAME).unwrap()));
    }
    inspect(&Client::default(), server.address(), NAME).unwrap_err();
    send_plain_http(&server);
    drop(try_tcp(server.address()));
    server.reload();

    for (series, value) in [
        (
            r#"handshakes_total{port="p",result="ok",version="TLSv1.3",group="X25519MLKEM768",resumed="false"}"#,
            1,
        ),
        (
            r#"handshakes_total{port="p",result="ok",version="TLSv1.3",group="X25519MLKEM768",resumed="true"}"#,
            2,
        ),
        (r#"handshakes_total{port="p",result="ok",version="TLSv1.2",group="none",resumed="true"}"#, 2),
        (r#"handshakes_total{port="p",result="plain_http"}"#, 1),
        (r#"handshakes_total{port="p",result="empty_probe"}"#, 1),
        (r#"client_rejections_total{port="p",reason="no_certificate"}"#, 1),
        (r#"handshake_duration_seconds_count{port="p"}"#, 6),
        (r#"handshake_duration_seconds_bucket{port="p",le="+Inf"}"#, 6),
        (r#"port_follows_cluster_profile{port="p"}"#, 1),
        (r#"certificates{port="p",expired="false"}"#, 1),
        (r#"reloads_total{result="ok"}"#, 1),
    ] {
        server.await_metric(series, value);
    }
    let page = server.admin_get("/metrics").1;
    assert!(FailureKind::ALL.iter().all(|kind| page.contains(&format!("result=\"{}\"", kind.name()))));
    assert!(server.metric(r#"ticket_key_age_seconds{port="p"}"#).is_some());
    let next_update = r#"crl_next_update_timestamp_seconds{port="p",issuer="CN=CA",file="ca.crl"}"#;
    let in_a_month = (SystemTime::now() + 30 * DAY).duration_since(UNIX_EPOCH).unwrap().as_secs_f64();
    assert!((server.metric(next_update).unwrap() - in_a_month).abs() < 3600.0);
    assert!(!server.stderr().contains("empty_probe") && !server.stderr().contains("established"));

    let manual = include_str!("../../../../docs/operations.md");
    let families = page.lines().filter_map(|line| line.strip_prefix("# TYPE handclasp_")?.split(' ').next());
    for name in families.chain(FailureKind::ALL.iter().map(|kind| kind.name())) {
        assert!(manual.contains(&format!("`{name}`")), "the manual lacks {name}");
    }
}

#[test]
fn expiry_series_are_few_escaped_and_follow_rotation() {
    let (site, ca) = site();
    let write = |name: &str, year: i32| {
        let mut params = server_params(&[&format!("n{year}.test")]);
        params.not_after = rcgen::date_time_ymd(year, 1, 1);
        site.write_leaf(&format!("many/{name}.pem"), &ca.issue(params, &rcgen::KeyPair::generate().unwrap()));
    };
    (2101..2150).for_each(|year| write(&year.to_string(), year));
    write("x\"} 1\nhandclasp_forged", 2100);
    let config = yaml("", "", "name: l").replace("{cert_file: server.pem}", "{dir: many}");
    let server = site.serve_yaml(&config, &WITH_ADMIN);
    let soonest = r#"certificate_expiry_timestamp_seconds{port="p",listener="l",file="many/x\"} 1\nhandclasp_forged.pem"}"#;
    assert_eq!(server.metric(soonest), Some(4_102_444_800.0));
    let page = server.admin_get("/metrics").1;
    assert_eq!(page.matches("\nhandclasp_certificate_expiry").count(), 20);
    assert!(!page.contains("\nhandclasp_forged"));

    write("x\"} 1\nhandclasp_forged", 2200);
    wait_until("the old date is gone", || server.metric(soonest).is_none());
}

#[test]
fn a_peers_text_stays_text() {
    let (site, ca) = site();
    let config = yaml("client_validation: {ca_files: [ca.crt]}", "", "");
    for format in ["text", "json"] {
        let args = [&WITH_ADMIN[..], &["--log-level", "debug", "--log-format", format]].concat();
        let server = site.serve_yaml(&config, &args);
        inspect(&Client::default().presenting(&ca.client(HOSTILE)), server.address(), NAME).unwrap();
        let stranger = Client::default().presenting(&Ca::new(HOSTILE).client(HOSTILE));
        inspect(&stranger, server.address(), "chosen-by-the-peer.test").unwrap_err();

        let lines = [server.wait_for_log("established"), server.wait_for_log("handshake failed")];
        assert!(lines.iter().all(|line| line.contains("handclasp_forged")), "{lines:?}");
        for line in server.stderr().split_terminator('\n') {
            assert!(line.starts_with(['2', '{']) && !line.contains(char::is_control), "{line:?}");
        }
        if format == "json" {
            let failure: Value = serde_json::from_str(&lines[1]).unwrap();
            let facts = ["level", "reason", "sni"].map(|key| failure[key].as_str().unwrap());
            assert_eq!(facts, ["info", "unknown_issuer", "chosen-by-the-peer.test"]);
        }
        let page = server.admin_get("/metrics").1;
        assert!(!page.contains("forged") && !page.contains("chosen-by"));
    }
}

#[test]
fn a_flood_of_failures_is_counted_whole_and_hides_no_other_kind() {
    let (site, _) = site();
    let server = site.serve_yaml(&yaml("client_validation: {ca_files: [ca.crt]}", "", ""), &WITH_ADMIN);
    (0..300).for_each(|_| send_plain_http(&server));
    inspect(&Client::default(), server.address(), NAME).unwrap_err();
    server.wait_for_log("kind=client_certificate");
    let logged = server.stderr().matches("kind=plain_http").count();
    assert!(logged < 300);
    server.await_metric("log_lines_skipped_total", 300 - logged as u32);
    server.await_metric(r#"handshakes_total{port="p",result="plain_http"}"#, 300);
}

#[test]
fn a_log_that_nobody_reads_stalls_no_connection() {
    let (site, _) = site();
    let config = yaml("", "", &format!("name: {}", "n".repeat(1500)));
    let command = site.write("c.yaml", config).command(&["serve", "--config=c.yaml", "--log-level=debug"]);
    let (_unread, pipe) = io::pipe().unwrap();
    let (server, client) =
        (site.spawn_with(command, Stdio::null(), Some(pipe.into())).listening(), Client::default());
    (0..100).for_each(|_| drop(inspect(&client, server.address(), NAME).unwrap()));
}

#[test]
fn silent_and_oversized_requests_keep_no_probe_out() {
    let (site, _) = site();
    let server = site.serve_yaml(&yaml("", "", ""), &WITH_ADMIN);
    let mut silent = Vec::from_iter((0..100).map(|_| tcp(server.admin_address())));
    assert_eq!(server.admin_get("/healthz?from=kubelet"), (200, "ok\n".into()));
    assert_eq!(rest(&mut silent[0]).0, b"");

    let long = format!("GET /{} HTTP/1.1\r\n\r\n", "a".repeat(20_000));
    for (request, status) in [
        (&*long, "1.1 431"),
        ("\x16\x03\x01", "1.1 400"),
        ("POST /status HTTP/1.1\r\n\r\n", "1.1 501"),
        ("GET / HTTP/1.0\n\n", "1.0 404"),
    ] {
        let mut socket = tcp(server.admin_address());
        socket.write_all(request.as_bytes()).unwrap();
        expect(&mut socket, &format!("HTTP/{status}"));
    }
    // With no body, and to a client that has closed its own side.
    let mut socket = tcp(server.admin_address());
    socket.write_all(b"HEAD /healthz HTTP/1.1\r\n\r\n").unwrap();
    socket.shutdown(std::net::Shutdown::Write).unwrap();
    let head = io::read_to_string(socket).unwrap();
    assert!(head.contains("Content-Length: 3\r\n") && head.ends_with("\r\n\r\n"), "{head}");
    // Nothing pushes the newest out, so its deadline ends it.
    assert_eq!(rest(&mut silent[99]), (Vec::new(), Ok(())));

    let status: Value = serde_json::from_str(&server.admin_get("/status").1).unwrap();
    assert_eq!(status["ports"][0]["bound"][0], server.address().to_string());
    assert_eq!(status["ports"][0]["listeners"][0]["certificates"][0]["hostnames"][0], NAME);
}
