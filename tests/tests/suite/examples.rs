//! Each of the library's examples, run as a process.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::{fs, thread};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use handclasp::Version;
use handclasp_tests::client::Client;
use handclasp_tests::mtls::client;
use handclasp_tests::pki::{Ca, Leaf};
use handclasp_tests::tools::{curl_with_ml_kem, openssl_with_ml_kem, program};
use handclasp_tests::wire::{dial, loopback, ping};
use tempfile::{TempDir, tempdir};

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
    let example = Example::start("greeter", folder.path(), &[]);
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
fn the_proxy_checks_the_host_and_vouches_only_for_verified_clients() {
    let Some(curl) = program("curl") else { return };
    let ca = Ca::new("ca");
    let (files, leaf) = (files(&ca), ca.client("deck"));
    write_pem(&files.path().join("client.pem"), &leaf);
    let (_proxy, port) = proxy(&files);
    for (flag, version) in [("--http1.1", "1.1"), ("--http2", "2")] {
        let get = |extra: &[&str]| {
            let mut command = Command::new(&curl);
            command.current_dir(&files).args([
                "-q",
                "-sS",
                "-m60",
                "--noproxy",
                "*",
                "--cacert",
                "ca.crt",
                flag,
            ]);
            command.args([
                "--resolve",
                &format!("a.test:{port}:127.0.0.1"),
                &format!("https://a.test:{port}/x?y"),
            ]);
            let output = command.args(["-w", "%{http_version} %{http_code}"]).args(extra).output().unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            String::from_utf8(output.stdout).unwrap()
        };
        assert_eq!(get(&["-HHost: b.test"]), format!("{version} 421"));
        assert_eq!(get(&["-HHost: c.test"]), format!("{version} 404"));

        let forged = ["Client-Cert", "client_cert", "Client-Cert-Chain", "X-Forwarded-Client-Cert"]
            .map(|name| format!("-H{name}: forged"));
        let forged = forged.each_ref().map(String::as_str);
        let seen = get(&forged);
        assert!(
            seen.starts_with("GET /x?y HTTP/1.1\r\n") && seen.ends_with(&format!("{version} 200")),
            "{seen}"
        );
        assert!(seen.contains(&format!("host: a.test:{port}\r\n")) && !seen.contains("cert"), "{seen}");

        let seen = get(&[&forged[..], &["--cert", "client.pem", "-HCookie: a=1", "-HCookie: b=2"]].concat());
        assert!(seen.contains(&format!("client-cert: :{}:\r\n", STANDARD.encode(&leaf.chain[0]))), "{seen}");
        assert!(seen.contains("cookie: a=1; b=2\r\n") && !seen.contains("forged"), "{seen}");
    }
}

#[test]
fn the_proxy_is_not_misled_by_http_1_framing() {
    let ca = Ca::new("ca");
    let (files, client) = (files(&ca), Client::default().presenting(&ca.client("deck")));
    let (proxy, _) = proxy(&files);
    let ask = |start: &str, rest: &str| {
        let (mut tls, mut answer) = (dial(proxy.address, &client, "a.test"), String::new());
        tls.write_all(format!("{start} HTTP/1.1\r\nConnection: close\r\n{rest}\r\n").as_bytes()).unwrap();
        tls.read_to_string(&mut answer).unwrap();
        answer
    };
    let seen =
        ask("GET /", "Host: a.test\r\nConnection: Client-Cert, X-Hop\r\nX-Hop: 1\r\nKeep-Alive: 1\r\n");
    assert!(
        seen.contains("client-cert: :") && !seen.contains("x-hop") && !seen.contains("keep-alive"),
        "{seen}"
    );
    assert!(ask("GET https://b.test/", "Host: a.test\r\n").starts_with("HTTP/1.1 421"));
    assert!(ask("GET https://a.test/", "Host: b.test\r\n").contains("host: a.test\r\n"));
    assert!(ask("GET /", "Host: a.test\r\nHost: b.test\r\n").starts_with("HTTP/1.1 400"));
    let chunked =
        "Host: a.test\r\nTrailer: Client-Cert\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nbody\r\n0\r\n";
    let seen = ask("POST /", &format!("{chunked}Client-Cert: forged\r\n"));
    assert!(seen.contains("\r\nbody\r\n") && !seen.contains("forged"), "{seen}");
}

#[cfg(target_os = "linux")]
#[test]
fn out_of_descriptors_the_tokio_listener_sheds_the_stalled_and_keeps_the_open() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    let files = files(&Ca::new("ca"));
    let (proxy, _) = proxy(&files);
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

/// The proxy for `a.test` and `b.test`, before a backend that answers with the request it got.
fn proxy(files: &TempDir) -> (Example, u16) {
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
    let proxy = Example::start("hyper_proxy", files.path(), &["server.pem", "server.pem", "ca.crt", &a, &b]);
    let port = proxy.address.port();
    (proxy, port)
}

fn files(ca: &Ca) -> TempDir {
    let folder = tempdir().unwrap();
    write_pem(&folder.path().join("server.pem"), &ca.server(&["a.test", "b.test"]));
    fs::write(folder.path().join("ca.crt"), ca.pem()).unwrap();
    folder
}

fn write_pem(path: &Path, leaf: &Leaf) {
    fs::write(path, leaf.chain_pem.clone() + &leaf.key_pem).unwrap();
}

struct Example {
    child: Child,
    address: SocketAddr,
}

impl Example {
    fn start(name: &str, folder: &Path, arguments: &[&str]) -> Self {
        let mut command = Command::new(BUILT.iter().find(|path| path.file_stem().unwrap() == name).unwrap());
        command.current_dir(folder).arg("127.0.0.1:0").args(arguments).stdout(Stdio::piped());
        let (mut example, mut line) =
            (Self { child: command.spawn().unwrap(), address: loopback() }, String::new());
        BufReader::new(example.child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        example.address =
            line.trim().strip_prefix("listening on ").expect("it did not start").parse().unwrap();
        example
    }
}

impl Drop for Example {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

/// `cargo test --workspace` has built them already, but a narrower command has not, or has left old ones.
static BUILT: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--workspace", "--examples", "--message-format=json-render-diagnostics"]);
    // Build scripts watch these, so with the values that cargo gave this test it would build everything again.
    for (name, _) in std::env::vars_os() {
        let prefixes = ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"];
        if prefixes.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    let output = cargo.args((!cfg!(debug_assertions)).then_some("--release")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<serde_json::Value>();
    messages.filter_map(|message| message.unwrap()["executable"].as_str().map(PathBuf::from)).collect()
});
