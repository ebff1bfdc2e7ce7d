//! Which backend a connection reaches, and what it sees when it reaches none.

use std::collections::BTreeSet;
use std::os::unix::net::{UnixListener, UnixStream};

use handclasp_tests::manifest::{gateway, passthrough, secret, terminate, tls_route};
use handclasp_tests::serve::inspect;
use handclasp_tests::wire::Reserved;

use super::*;

fn hello(name: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    Client::default().start(name).write_tls(&mut bytes).unwrap();
    bytes
}

#[test]
fn a_backend_may_be_named() {
    let ((site, _), backend) = (site(), Backend::new());
    let key = format!("backend: 'localhost:{}'", backend.address().port());
    let server = site.serve_yaml(&yaml("", "", &key), &[]);
    for _ in 0..3 {
        let mut tls = open(&server);
        tls.write_all(b"by name").unwrap();
        expect(&mut backend.accept(), "by name");
    }
}

#[test]
fn a_unix_backend_is_waited_for_while_its_backlog_is_full() {
    let (site, _) = site();
    let listener = UnixListener::bind(site.path("app.sock")).unwrap();
    SockRef::from(&listener).listen(0).unwrap();
    listener.set_nonblocking(true).unwrap();
    let _ahead = UnixStream::connect(site.path("app.sock")).unwrap();
    let server =
        site.serve_yaml(&yaml("limits: {connect_timeout: 1m}", "", "backend: 'unix:app.sock'"), &WITH_ADMIN);
    let mut tls = open(&server);
    tls.write_all(b"ping").unwrap();
    server.await_metric(r#"tls_connections{port="p"}"#, 1);

    accepted(|| listener.accept());
    let mut upstream = accepted(|| listener.accept());
    expect(&mut upstream, "ping");
    upstream.write_all(b"pong").unwrap();
    drop(upstream);
    assert_eq!(rest(&mut tls), (b"pong".into(), Ok(())));
}

#[test]
fn a_backend_that_cannot_be_reached_resets_the_client_and_is_named() {
    let (site, _) = site();
    let (deaf, silent) = (Reserved::new(), Backend::new());
    for (keys, kind, why) in [
        (format!("backend: '{}'", deaf.address), "connect", "refused"),
        ("backend: 'unix:absent.sock'".to_owned(), "connect", "absent.sock"),
        (format!("{}, backend_tls: {{ca_file: ca.crt}}", silent.key()), "tls", "connect_timeout"),
    ] {
        let server = site.serve_yaml(&yaml("limits: {connect_timeout: 1s}", "", &keys), &WITH_ADMIN);
        assert_eq!(rest(&mut open(&server)), (Vec::new(), RESET));
        assert!(server.wait_for_log("backend failed").contains(why));
        server.await_metric(&format!(r#"backend_failures_total{{port="p",kind="{kind}"}}"#), 1);
    }
}

#[test]
fn passthrough_replays_every_byte_beside_termination() {
    let ((site, ca), raw) = (site(), Backend::new());
    let inner = site.write_leaf("db.pem", &ca.server(&["db.test"]));
    let inner = inner.serve(&["--listen", "127.0.0.1:0", "--cert-file", "db.pem"]);
    let config = format!(
        "ports: [{{listen: '127.0.0.1:0', listeners: [
           {{name: own, certificates: [{{cert_file: server.pem}}]}},
           {{hostname: db.test, mode: passthrough, backend: '{}'}},
           {{hostname: raw.test, mode: passthrough, send_proxy_protocol: true, {}}}]}}]",
        inner.address(),
        raw.key()
    );
    let server = site.serve_yaml(&config, &[]);
    let listener = |name| inspect(&Client::default(), server.address(), name).unwrap()["listener"].clone();
    assert_eq!([listener(NAME), listener("db.test")], ["own", "default"]);

    let (sent, mut socket) = ([hello("raw.test"), pattern(50_000)].concat(), tcp(server.address()));
    socket.set_nodelay(true).unwrap();
    sent.chunks(700).for_each(|piece| socket.write_all(piece).unwrap());
    socket.shutdown(std::net::Shutdown::Write).unwrap();
    let ports = [socket.local_addr().unwrap(), server.address()].map(|end| end.port().to_be_bytes()).concat();
    let header =
        [b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x17\x7f\0\0\x01\x7f\0\0\x01", &ports[..], b"\x02\0\x08raw.test"];
    assert!(rest(&mut raw.accept()) == ([header.concat(), sent].concat(), Ok(())));
}

#[test]
fn weights_share_out_connections_and_an_unresolved_share_is_closed() {
    let (site, ca) = site();
    let backends = "{name: ok, port: 443}, {name: absent, port: 443}, {name: unused, port: 443, weight: 0}";
    let objects = [
        gateway(&[terminate("t", 443, NAME, "pair"), passthrough("p", 443, "db.test")], ""),
        secret("pair", &ca.server(&[NAME])),
        tls_route("shared", "t", &[NAME], backends),
        tls_route("nowhere", "p", &["db.test"], "{name: absent, port: 443}"),
    ];
    let server = site.write("gateway.yaml", objects.join("\n---\n")).serve(&[
        "--gateway=gateway.yaml",
        "--bind=127.0.0.1",
        "--port-map=443=0",
        "--resolve=default/ok:443=builtin:ok",
        "--resolve=default/unused:443=builtin:inspect",
    ]);
    let answers =
        BTreeSet::from_iter((0..40).map(|_| get(&mut open(&server), "/").ok().map(|answer| answer.1)));
    assert_eq!(answers, [None, Some("ok".to_owned())].into());

    let mut socket = tcp(server.address());
    socket.write_all(&hello("db.test")).unwrap();
    assert_eq!(rest(&mut socket), (Vec::new(), Ok(())));
}
