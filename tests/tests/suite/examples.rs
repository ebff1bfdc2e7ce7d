//! Each example that is no HTTP proxy, run as a process.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::{fs, thread};

use handclasp::Version;
use handclasp_tests::client::Client;
use handclasp_tests::grpc::Grpc;
use handclasp_tests::mtls::client;
use handclasp_tests::pki::Ca;
use handclasp_tests::serve::wait_until;
use handclasp_tests::tools::{curl_with_ml_kem, openssl_with_ml_kem};
use handclasp_tests::wire::{dial, loopback, ping};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::tempdir;

use crate::example_runner::{Example, files, write_pem};

#[test]
fn the_echo_servers_echo_and_close_cleanly() {
    let files = files(&Ca::new("ca"));
    for name in ["echo", "sans_io"] {
        let example = Example::start(name, files.path(), &["server.pem", "server.pem"]);
        for &version in Version::ALL {
            let mut tls = dial(example.address, &client(version, None), "a.test");
            let (data, mut echoed) = (Vec::from_iter((0..50_000u32).map(|n| (n % 251) as u8)), Vec::new());
            ping(&mut tls).unwrap();
            tls.write_all(&data).unwrap();
            tls.conn.send_close_notify();
            tls.read_to_end(&mut echoed).unwrap();
            assert!(echoed == data, "{name}");
        }
    }
}

#[test]
fn the_readme_s_program_greets_curl_and_openssl_over_ml_kem() {
    let shown = include_str!("../../../README.md")
        .split("```rust,no_run")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    let differing =
        shown.lines().filter(|line| !include_str!("../../../core/examples/greeter.rs").contains(line));
    assert!(
        differing.map(|line| line.contains("bind(")).eq([true]),
        "the example is no longer the README's program"
    );

    let (Some(curl), Some(openssl)) = (curl_with_ml_kem(), openssl_with_ml_kem()) else { return };
    let (ca, folder) = (Ca::new("ca"), tempdir().unwrap());
    let server = ca.server(&["a.test"]);
    let files = [
        ("server.crt", &*server.chain_pem),
        ("server.key", &server.key_pem),
        ("ca.crt", ca.pem()),
        ("ca.crl", &ca.crl(&[])),
    ];
    files.iter().for_each(|(name, content)| fs::write(folder.path().join(name), content).unwrap());
    write_pem(&folder.path().join("deck.pem"), &ca.client("deck"));
    let mut example = Example::start("greeter", folder.path(), &[]);
    let port = example.address.port();
    let by_curl = format!(
        "-q -sS --http0.9 --noproxy * --curves X25519MLKEM768 --cacert ca.crt --resolve a.test:{port}:127.0.0.1 https://a.test:{port}/"
    );
    let by_openssl = format!(
        "s_client -quiet -groups X25519MLKEM768 -CAfile ca.crt -verify_return_error -connect 127.0.0.1:{port}"
    );
    for (client, arguments, flag) in [(curl, by_curl, "--cert"), (openssl, by_openssl, "-cert")] {
        let run = |more: &[&str]| {
            Command::new(&client).current_dir(&folder).args(arguments.split(' ')).args(more).output().unwrap()
        };
        let (verified, stranger) = (run(&[flag, "deck.pem"]), run(&[]));
        assert_eq!(
            (&*verified.stdout, &*stranger.stdout),
            (&b"hello, CN=deck\n"[..], &b""[..]),
            "{verified:?} {stranger:?}"
        );
    }
    kill_process(Pid::from_child(&example.child), Signal::INT).unwrap();
    wait_until("Ctrl-C ends it", || example.child.try_wait().unwrap().is_some());
    assert!(example.child.wait().unwrap().success());
}

#[test]
fn the_readme_s_program_follows_its_crl_and_so_does_every_other_that_is_shown() {
    let (ca, folder) = (Ca::new("ca"), tempdir().unwrap());
    let (server, leaf) = (ca.server(&["a.test"]), ca.client("deck"));
    let write = |name: &str, content: &str| fs::write(folder.path().join(name), content).unwrap();
    [
        ("server.crt", &*server.chain_pem),
        ("server.key", &server.key_pem),
        ("ca.crt", ca.pem()),
        ("ca.crl", &ca.crl(&[])),
    ]
    .into_iter()
    .for_each(|(name, content)| write(name, content));
    let example = Example::start("greeter", folder.path(), &[]);
    let greeting =
        || std::io::read_to_string(dial(example.address, &Client::default().presenting(&leaf), "a.test"));
    assert_eq!(greeting().unwrap(), "hello, CN=deck\n");
    write("ca.crl", &ca.crl(&[&leaf]));
    handclasp_tests::wire::wait_until("it is refused", || greeting().is_err());

    for page in [
        include_str!("../../../core/companions/axum/README.md"),
        include_str!("../../../core/companions/pingora/README.md"),
        include_str!("../../../core/companions/tonic/README.md"),
    ] {
        let program = page.split("```rust,no_run").nth(1).unwrap().split("```").next().unwrap();
        assert!(program.contains("let _watcher = Watcher::builder(&engine).start()?;"), "{program}");
    }
}

#[test]
fn a_certificate_is_served_from_the_moment_that_it_exists() {
    let (folder, leaf) = (tempdir().unwrap(), Ca::new("ca").server(&["new.test"]));
    let example = Example::start("on_demand", folder.path(), &["."]);
    let visit = || {
        let (mut tls, mut text) = (dial(example.address, &Client::default(), "new.test"), String::new());
        tls.read_to_string(&mut text).map(|_| (text, tls.conn.peer_certificates().unwrap().to_vec()))
    };
    assert!(visit().unwrap_err().to_string().contains("AccessDenied"));
    write_pem(&folder.path().join("new.test.pem"), &leaf);
    assert_eq!(visit().unwrap(), ("hello\n".to_owned(), leaf.chain.clone()));
    fs::remove_file(folder.path().join("new.test.pem")).unwrap();
    assert_eq!(visit().unwrap().1, leaf.chain, "it is cached");
}

#[test]
fn postgres_starts_tls_and_only_a_verified_client_reaches_the_backend() {
    let Some(openssl) = openssl_with_ml_kem() else { return };
    let (ca, backend) = (Ca::new("ca"), TcpListener::bind(loopback()).unwrap());
    let (files, address) = (files(&ca), backend.local_addr().unwrap().to_string());
    write_pem(&files.path().join("deck.pem"), &ca.client("deck"));
    thread::spawn(move || {
        backend.incoming().flatten().zip(1..).try_for_each(|(mut socket, n)| write!(socket, "visitor {n}"))
    });
    let example = Example::start("starttls", files.path(), &["server.pem", "server.pem", "ca.crt", &address]);
    let visit = |more: &str| {
        let flags = format!(
            "s_client -quiet -starttls postgres -CAfile ca.crt -verify_return_error -connect {} {more}",
            example.address
        );
        Command::new(&openssl)
            .current_dir(&files)
            .args(flags.split_whitespace())
            .stdin(Stdio::null())
            .output()
            .unwrap()
            .stdout
    };
    assert_eq!([visit(""), visit("-cert deck.pem")], [&b""[..], b"visitor 1"]);
}

#[test]
fn postgres_starts_tls_behind_a_balancer() {
    let (ca, backend) = (Ca::new("ca"), TcpListener::bind(loopback()).unwrap());
    let (files, address) = (files(&ca), backend.local_addr().unwrap().to_string());
    thread::spawn(move || backend.accept()?.0.write_all(b"visitor"));
    let arguments = ["server.pem", "server.pem", "ca.crt", &address, "127.0.0.1/32"];
    let example = Example::start("starttls", files.path(), &arguments);
    let (mut socket, mut answer) = (handclasp_tests::wire::tcp(example.address), [0]);
    socket.write_all(b"PROXY TCP4 192.0.2.7 10.0.0.2 50312 5432\r\n\0\0\0\x08\x04\xd2\x16\x2f").unwrap();
    socket.read_exact(&mut answer).unwrap();
    assert_eq!(&answer, b"S");
    let tls = Client::default().presenting(&ca.client("deck")).start("a.test");
    assert_eq!(std::io::read_to_string(rustls::StreamOwned::new(tls, socket)).unwrap(), "visitor");
}

#[test]
fn tonic_knows_a_python_client() {
    let Some(grpc) = Grpc::find() else { return };
    let files = files(&grpc.ca);
    let example =
        Example::start("tonic_health", files.path(), &["server.pem", "server.pem", "ca.crt", "CN=deck"]);
    let call = || grpc.check(example.address, "a.test", "a.test");
    assert!(call().starts_with("UNAVAILABLE"));
    for (who, answer) in [("deck", "SERVING"), ("mast", "PERMISSION_DENIED not for CN=mast")] {
        grpc.site.write_leaf("client.pem", &grpc.ca.client(who));
        assert_eq!(call(), answer);
    }
}
