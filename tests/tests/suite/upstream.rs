//! `handclasp-upstream` on tokio. A second engine plays the backend, and says what it saw.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use handclasp::config::{
    BackendAddress, BackendConfig, BackendTlsConfig, ClientMode, ClientValidation, Config, Limits,
    ListenerConfig, PortConfig, Source,
};
use handclasp::testing::Pki;
use handclasp::tokio::{Accepted, TlsListener};
use handclasp::{Engine, Group, Profile, Session};
use handclasp_tests::serve::Site;
use handclasp_tests::wire::{PATIENCE, loopback};
use handclasp_upstream::connect;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

/// It answers with the client's subject, the group and whether it resumed.
async fn backend(pki: &Pki) -> SocketAddr {
    let port = PortConfig::named("app")
        .certificate(pki.issue("app", &["app.test", "localhost"]).certificate())
        .client_validation(ClientValidation::new(ClientMode::Optional).ca(pki.ca()))
        .alpn(["h2", "http/1.1"]);
    let (engine, socket) = (engine([port]), TcpListener::bind(loopback()).await.unwrap());
    let mut listener = TlsListener::new(&engine, "app", socket).unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Some(Accepted::Tls(mut stream)) = listener.next().await {
            let session = stream.session().clone();
            let subject = session.client().verified().map_or("nobody", |identity| identity.subject());
            let kind = if session.resumed() { "resumed" } else { "full" };
            let report = format!("{subject} {} {kind}", session.group().unwrap());
            tokio::spawn(async move {
                stream.write_all(report.as_bytes()).await?;
                stream.close().await
            });
        }
    });
    address
}

fn config(ports: impl IntoIterator<Item = PortConfig>) -> Config {
    let mut limits = Limits::default();
    (limits.connect_timeout, limits.handshake_timeout) = (PATIENCE, PATIENCE);
    ports.into_iter().fold(Config::builder().limits(limits), |all, port| all.port(port)).build().unwrap()
}

fn engine(ports: impl IntoIterator<Item = PortConfig>) -> Engine {
    Engine::new(config(ports)).unwrap()
}

fn listener(pki: &Pki, backend: BackendConfig) -> ListenerConfig {
    let listener = ListenerConfig::new().hostname(NAME.parse().unwrap());
    listener.certificate(pki.issue(NAME, &[NAME]).certificate()).backend(backend)
}

fn port(name: &str, listener: ListenerConfig) -> PortConfig {
    PortConfig::named(name)
        .profile(Profile::modern().with_groups([vec![Group::Secp384r1]]))
        .listener(listener)
}

fn trusting(ca: impl Into<Source>) -> BackendTlsConfig {
    BackendTlsConfig::new().ca(ca).server_name("app.test".parse().unwrap())
}

fn at(address: SocketAddr) -> BackendConfig {
    BackendConfig::new(BackendAddress::Ip(address))
}

fn pem(pki: &Pki, name: &str) -> String {
    let issued = pki.issue(name, &[]);
    issued.cert_pem() + &issued.key_pem()
}

fn session(pki: &Pki, engine: &Engine, port: &str) -> Session {
    pki.connect(&engine.port(port).unwrap(), NAME, None).unwrap()
}

async fn report(session: &Session) -> io::Result<String> {
    let mut report = String::new();
    connect(session.arrival(), &[]).await?.read_to_string(&mut report).await?;
    Ok(report)
}

#[tokio::test]
async fn an_open_connection_gets_the_port_profile_resumption_and_rotated_files() {
    let (pki, site) = (Pki::new(), Site::new());
    site.write("me.pem", pem(&pki, "first")).write("ca.crt", pki.ca_pem());
    let tls = trusting(site.path("ca.crt")).certificate(site.path("me.pem"), site.path("me.pem"));
    let engine = engine([port("p", listener(&pki, at(backend(&pki).await).tls(tls)))]);
    let session = session(&pki, &engine, "p");
    assert_eq!(report(&session).await.unwrap(), "CN=first secp384r1 full");
    assert_eq!(report(&session).await.unwrap(), "CN=first secp384r1 resumed");
    let stream = connect(session.arrival(), &["other", "http/1.1"]).await.unwrap();
    assert_eq!((stream.alpn(), stream.resumed()), (Some(&b"http/1.1"[..]), true));
    assert_eq!(connect(session.arrival(), &[""]).await.unwrap_err().kind(), ErrorKind::InvalidInput);

    site.write("me.pem", pem(&pki, "second"));
    assert!(!engine.reload_files().has_errors());
    assert_eq!(report(&session).await.unwrap(), "CN=second secp384r1 full");

    site.write("ca.crt", handclasp_tests::pki::Ca::new("other").pem());
    assert!(!engine.reload_files().has_errors());
    let error = report(&session).await.unwrap_err().to_string();
    assert!(error.starts_with("backend 127.0.0.1:") && error.contains("UnknownIssuer"), "{error}");
}

#[tokio::test]
async fn no_ticket_or_identity_passes_between_two_ports_with_one_backend() {
    let pki = Pki::new();
    let (address, own) = (backend(&pki).await, Source::bytes("a", pem(&pki, "a")));
    let engine = engine([
        port("a", listener(&pki, at(address).tls(trusting(pki.ca()).certificate(own.clone(), own)))),
        port("b", listener(&pki, at(address).tls(trusting(pki.ca())))),
    ]);
    for kind in ["full", "resumed"] {
        for (port, who) in [("a", "CN=a"), ("b", "nobody")] {
            assert_eq!(
                report(&session(&pki, &engine, port)).await.unwrap(),
                format!("{who} secp384r1 {kind}")
            );
        }
    }
}

#[tokio::test]
async fn a_client_follows_its_renamed_port_but_never_falls_to_another_listener() {
    let pki = Pki::new();
    let backend = at(backend(&pki).await).tls(trusting(pki.ca()));
    let address = "127.0.0.1:8443".parse().unwrap();
    let engine = engine([port("p", listener(&pki, backend.clone())).listen(address)]);
    let session = session(&pki, &engine, "p");
    engine.try_reload(config([port("q", listener(&pki, backend.clone())).listen(address)])).unwrap();
    assert_eq!(report(&session).await.unwrap(), "nobody secp384r1 full");

    let broader = listener(&pki, backend).hostname("*.test".parse().unwrap());
    engine.try_reload(config([port("q", broader).listen(address)])).unwrap();
    assert_eq!(report(&session).await.unwrap_err().kind(), ErrorKind::NotFound);
}

#[tokio::test]
async fn a_backend_is_not_dialled_without_the_tls_or_the_header_that_it_expects() {
    let (pki, site, socket) = (Pki::new(), Site::new(), std::net::TcpListener::bind(loopback()).unwrap());
    let backend = at(socket.local_addr().unwrap());
    let engine = Engine::new_despite_errors(config([
        port("broken", listener(&pki, backend.clone().tls(trusting(site.path("absent.crt"))))),
        port("header", listener(&pki, backend.clone()).send_proxy_protocol(true)),
    ]));
    for (port, kind) in [("broken", ErrorKind::ConnectionRefused), ("header", ErrorKind::Unsupported)] {
        assert_eq!(report(&session(&pki, &engine, port)).await.unwrap_err().kind(), kind);
    }
    socket.set_nonblocking(true).unwrap();
    assert_eq!(socket.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[tokio::test]
async fn a_silent_backend_gets_connect_timeout() {
    let (pki, silent) = (Pki::new(), TcpListener::bind(loopback()).await.unwrap());
    let backend = at(silent.local_addr().unwrap()).tls(trusting(pki.ca()));
    let engine = engine([port("p", listener(&pki, backend))]);
    let session = session(&pki, &engine, "p");
    tokio::time::pause();
    let began = tokio::time::Instant::now();
    assert_eq!(report(&session).await.unwrap_err().kind(), ErrorKind::TimedOut);
    assert!((PATIENCE..PATIENCE + Duration::from_secs(1)).contains(&began.elapsed()));
}

#[tokio::test]
async fn another_backend_is_drawn_when_one_fails_and_a_name_is_resolved_and_verified() {
    let pki = Pki::new();
    let address = backend(&pki).await;
    let wrong_name =
        at(address).weight(1000).tls(trusting(pki.ca()).server_name("wrong.test".parse().unwrap()));
    let by_name = BackendConfig::new(format!("localhost:{}", address.port()).parse().unwrap());
    let both = listener(&pki, wrong_name).backend(by_name.tls(BackendTlsConfig::new().ca(pki.ca())));
    let engine = engine([port("p", both)]);
    assert_eq!(report(&session(&pki, &engine, "p")).await.unwrap(), "nobody secp384r1 full");
}

#[tokio::test]
async fn the_one_backend_of_many_that_is_up_is_found() {
    let (pki, down) = (Pki::new(), [(); 40].map(|()| handclasp_tests::wire::Reserved::new()));
    let good = at(backend(&pki).await).tls(trusting(pki.ca()));
    let all = down
        .iter()
        .map(|port| at(port.address).weight(1000))
        .fold(listener(&pki, good), ListenerConfig::backend);
    let engine = engine([port("p", all)]);
    assert_eq!(report(&session(&pki, &engine, "p")).await.unwrap(), "nobody secp384r1 full");
}

#[cfg(unix)]
#[tokio::test]
async fn a_backend_without_tls_is_plaintext_here_on_a_unix_socket() {
    let (pki, site) = (Pki::new(), Site::new());
    let socket = tokio::net::UnixListener::bind(site.path("app.sock")).unwrap();
    tokio::spawn(async move { socket.accept().await?.0.write_all(b"plain").await });
    let backend = BackendConfig::new(BackendAddress::Unix(site.path("app.sock")));
    let engine = engine([port("p", listener(&pki, backend))]);
    assert_eq!(report(&session(&pki, &engine, "p")).await.unwrap(), "plain");
}

const NAME: &str = "front.test";
