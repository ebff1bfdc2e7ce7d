//! The reverse proxies on hyper, axum and Pingora, each before a backend that shows what it got.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::Command;
use std::{fs, thread};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use handclasp_tests::client::Client;
use handclasp_tests::pki::Ca;
use handclasp_tests::tools::program;
use handclasp_tests::wire::{dial, loopback};
use tempfile::TempDir;

use crate::example_runner::{Example, files, write_pem};

const PROXIES: [&str; 3] = ["hyper_proxy", "axum_proxy", "pingora_mtls"];

#[test]
fn each_checks_the_host_and_vouches_only_for_verified_clients() {
    let Some(curl) = program("curl") else { return };
    let ca = Ca::new("ca");
    let (files, leaf) = (files(&ca), ca.client("deck"));
    write_pem(&files.path().join("client.pem"), &leaf);
    let forged = ["Client-Cert", "client_cert", "Client-Cert-Chain", "X-Forwarded-Client-Cert"]
        .map(|name| format!("-H{name}: forged"));
    let forged = forged.each_ref().map(String::as_str);
    for name in PROXIES {
        let (_proxy, port) = proxy(name, &files);
        for (flag, version) in [("--http1.1", "1.1"), ("--http2", "2")] {
            let run = |extra: &[&str]| {
                let flags = format!(
                    "-q -sS -m60 --noproxy * --cacert ca.crt {flag} --resolve a.test:{port}:127.0.0.1 https://a.test:{port}/x?y"
                );
                let mut command = Command::new(&curl);
                command
                    .current_dir(&files)
                    .args(flags.split(' '))
                    .args(["-w", "%{http_version} %{http_code}"]);
                command.args(extra).output().unwrap()
            };
            let get = |extra: &[&str]| {
                let output = run(extra);
                assert!(output.status.success(), "{name}: {}", String::from_utf8_lossy(&output.stderr));
                lower_names(&output.stdout)
            };
            assert_eq!(get(&["-Eclient.pem", "-HHost: b.test"]), format!("{version} 421"), "{name}");
            assert_eq!(get(&["-Eclient.pem", "-HHost: c.test"]), format!("{version} 404"), "{name}");

            // Only on hyper's is a certificate optional.
            if name == "hyper_proxy" {
                let seen = get(&forged);
                assert!(
                    seen.starts_with("GET /x?y HTTP/1.1\r\n") && seen.ends_with(&format!("{version} 200")),
                    "{seen}"
                );
                assert!(
                    seen.contains(&format!("host: a.test:{port}\r\n")) && !seen.contains("cert"),
                    "{seen}"
                );
            } else {
                let output = run(&forged);
                assert!(!output.status.success() && output.stdout.ends_with(b" 000"), "{name}: {output:?}");
            }

            let seen = get(&[&forged[..], &["-Eclient.pem", "-HCookie: a=1", "-HCookie: b=2"]].concat());
            let certificate = STANDARD.encode(&leaf.chain[0]);
            for part in [
                "GET /x?y HTTP/1.1\r\n",
                &format!("host: a.test:{port}\r\n"),
                &format!("client-cert: :{certificate}:\r\n"),
                "x-forwarded-client-cert: Hash=",
                &format!("\r\n{version} 200"),
            ] {
                assert!(seen.contains(part), "{name} lacks {part}: {seen}");
            }
            assert!(!seen.contains("forged") && !seen.contains("chunked"), "{name}: {seen}");
            // Pingora passes split cookies on as they are.
            assert!(name == "pingora_mtls" || seen.contains("cookie: a=1; b=2\r\n"), "{name}: {seen}");
        }
    }
}

#[test]
fn none_is_misled_by_http_1_framing() {
    let ca = Ca::new("ca");
    let (files, client) = (files(&ca), Client::default().presenting(&ca.client("deck")));
    for name in PROXIES {
        let (proxy, _) = proxy(name, &files);
        let is_pingora = name == "pingora_mtls";
        let ask = |start: &str, rest: &str| {
            let (mut tls, mut answer) = (dial(proxy.address, &client, "a.test"), Vec::new());
            tls.write_all(format!("{start} HTTP/1.1\r\nConnection: close\r\n{rest}\r\n").as_bytes()).unwrap();
            // Pingora sends no close_notify after an error.
            let read = tls.read_to_end(&mut answer);
            assert!(is_pingora || read.is_ok(), "{name}: {read:?}");
            lower_names(&answer)
        };
        let is_refused = |seen: &str| seen.starts_with("HTTP/1.1 400");
        let naming = |options: &str| {
            ask("GET /", &format!("Host: a.test\r\nConnection: {options}\r\nX-Hop: 1\r\nKeep-Alive: 1\r\n"))
        };
        let is_clean = |seen: &str| {
            seen.contains("client-cert: :") && !seen.contains("x-hop") && !seen.contains("keep-alive")
        };
        let seen = naming("X-Hop");
        assert!(is_clean(&seen), "{name}: {seen}");
        // hyper's removes the hop-by-hop headers before it vouches. The others vouch first, which refuses.
        let seen = naming("Client-Cert, X-Hop");
        assert!(if name == "hyper_proxy" { is_clean(&seen) } else { is_refused(&seen) }, "{name}: {seen}");
        assert!(ask("GET https://b.test/", "Host: b.test\r\n").starts_with("HTTP/1.1 421"), "{name}");
        // Pingora itself refuses a target and a Host that differ.
        let seen = ask("GET https://b.test/", "Host: a.test\r\n");
        assert!(
            if is_pingora { is_refused(&seen) } else { seen.starts_with("HTTP/1.1 421") },
            "{name}: {seen}"
        );
        let seen = ask("GET https://a.test/", "Host: b.test\r\n");
        assert!(
            if is_pingora { is_refused(&seen) } else { seen.contains("host: a.test\r\n") },
            "{name}: {seen}"
        );
        assert!(is_refused(&ask("GET /", "Host: a.test\r\nHost: b.test\r\n")), "{name}");
        let chunked =
            "Host: a.test\r\nTrailer: Client-Cert\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nbody\r\n0\r\n";
        let seen = ask("POST /", &format!("{chunked}Client-Cert: forged\r\n"));
        assert!(seen.contains("\r\nbody\r\n") && !seen.contains("forged"), "{name}: {seen}");
    }
}

#[cfg(unix)]
#[test]
fn axum_finishes_the_request_under_way_and_then_returns() {
    use rustix::process::{Pid, Signal, kill_process};

    let (ca, backend) = (Ca::new("ca"), TcpListener::bind(loopback()).unwrap());
    let (files, route) = (files(&ca), format!("a.test={}", backend.local_addr().unwrap()));
    let mut proxy =
        Example::start("axum_proxy", files.path(), &["server.pem", "server.pem", "ca.crt", &route]);
    let mut tls = dial(proxy.address, &Client::default().presenting(&ca.client("deck")), "a.test");
    tls.write_all(b"GET / HTTP/1.1\r\nHost: a.test\r\n\r\n").unwrap();
    let (mut upstream, mut answer) = (backend.accept().unwrap().0, String::new());
    BufReader::new(&upstream).lines().find(|line| line.as_ref().unwrap().is_empty());
    kill_process(Pid::from_child(&proxy.child), Signal::INT).unwrap();
    handclasp_tests::wire::wait_until("it stops listening", || {
        handclasp_tests::wire::try_tcp(proxy.address).is_err()
    });
    upstream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nlate").unwrap();
    tls.read_to_string(&mut answer).unwrap();
    assert!(answer.ends_with("late") && proxy.child.wait().unwrap().success(), "{answer}");
}

#[cfg(target_os = "linux")]
#[test]
fn out_of_descriptors_the_tokio_listener_sheds_the_stalled_and_keeps_the_open() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    let files = files(&Ca::new("ca"));
    let (proxy, _) = proxy("hyper_proxy", &files);
    let ask = |tls: &mut handclasp_tests::wire::Tls| {
        let mut head = Vec::new();
        tls.write_all(b"GET / HTTP/1.1\r\nHost: c.test\r\n\r\n").unwrap();
        while !head.ends_with(b"\r\n\r\n") {
            assert_ne!(tls.read_until(b'\n', &mut head).unwrap(), 0);
        }
        assert!(head.starts_with(b"HTTP/1.1 404"));
    };
    let mut open = dial(proxy.address, &Client::default(), "a.test");
    ask(&mut open);
    let in_use = fs::read_dir(format!("/proc/{}/fd", proxy.child.id())).unwrap().count() as u64;
    let limit = Rlimit { current: Some(in_use + 8), maximum: Some(in_use + 8) };
    prlimit(Some(Pid::from_child(&proxy.child)), Resource::Nofile, limit).unwrap();

    // At the deadline alone, seven rounds of these would outlast the client's patience.
    let _silent = [(); 60].map(|()| handclasp_tests::wire::tcp(proxy.address));
    ask(&mut dial(proxy.address, &Client::default(), "a.test"));
    ask(&mut open);
}

/// Pingora keeps the case of header names, and hyper does not.
fn lower_names(message: &[u8]) -> String {
    let lower = |line: &str| match line.split_once(": ") {
        Some((name, value)) => format!("{}: {value}", name.to_lowercase()),
        None => line.to_owned(),
    };
    str::from_utf8(message).unwrap().split_inclusive('\n').map(lower).collect()
}

/// The proxy for `a.test` and `b.test`, before a backend that answers with the request it got.
fn proxy(name: &str, files: &TempDir) -> (Example, u16) {
    let backend = TcpListener::bind(loopback()).unwrap();
    let [a, b] = ["a", "b"].map(|host| format!("{host}.test={}", backend.local_addr().unwrap()));
    thread::spawn(move || {
        for socket in backend.incoming().flatten() {
            let (mut reader, mut request) = (BufReader::new(&socket), String::new());
            let ends = |text: &str| if text.contains("chunked") { 2 } else { 1 };
            while request.matches("\r\n\r\n").count() < ends(&request)
                && reader.read_line(&mut request).unwrap() > 0
            {}
            write!(&socket, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{request}", request.len()).unwrap();
        }
    });
    let proxy = Example::start(name, files.path(), &["server.pem", "server.pem", "ca.crt", &a, &b]);
    let port = proxy.address.port();
    (proxy, port)
}
