//! What the service does unasked.
#![cfg(unix)]

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use handclasp::Engine;
use handclasp_pingora::{TlsService, Vouched};
use handclasp_tests::companion::{IDLE, Running, await_end, dial, engine, engine_with, head};
use handclasp_tests::grpc::Grpc;
use handclasp_tests::http_checks::assert_status;
use handclasp_tests::tenant::Tenant;
use handclasp_tests::wire::{loopback, wait_until};
use handclasp_tests::{h2, log, tenant_checks};
use pingora_core::apps::ServerApp;
use pingora_core::protocols::{ALPN, Stream};
use pingora_core::server::ShutdownWatch;
use pingora_core::server::configuration::ServerConf;
use pingora_core::services::Service;
use pingora_core::upstreams::peer::HttpPeer;
use pingora_http::ResponseHeader;
use pingora_proxy::{
    HttpProxy, ProcessCustomSession, ProxyHttp, Session, http_proxy, http_proxy_service_with_name_custom,
};
use tokio::io::AsyncWriteExt;
use tokio::runtime::Runtime;

handclasp_tests::http_checks!(start_proxy);

#[test]
fn each_tenant_is_served_its_own_host_and_no_other() {
    tenant_checks::each_client_is_served_its_own_host_and_no_other(start_proxy);
}

#[test]
fn unchecked_serves_no_one_once_there_are_tenants() {
    let start =
        |engine: &Engine| run(|socket| TlsService::unchecked(engine, "https", socket, proxy()).unwrap());
    tenant_checks::no_one_is_served_once_there_are_tenants(start, "use `TlsService::new`");
}

#[test]
fn a_proxys_own_protocol_is_not_served_on_a_socket_with_tenants() {
    log::listen();
    let on_custom: ProcessCustomSession<Mirror, ()> = Arc::new(|_, mut stream, _| {
        Box::pin(async move {
            stream.write_all(b"custom").await.ok()?;
            stream.flush().await.ok().and(None)
        })
    });
    for (engine, expected) in [(engine(100), "custom"), (tenant_checks::engine(&[&Tenant::new("a")]), "")] {
        let conf = Arc::new(ServerConf::default());
        let mut own = http_proxy_service_with_name_custom(&conf, Mirror, "", (), on_custom.clone());
        let spare = http_proxy(&conf, Mirror);
        let proxy = std::mem::replace(own.app_logic_mut().unwrap(), spare);
        let server = run(|socket| TlsService::new(&engine, "https", socket, proxy).unwrap());
        let mut said = Vec::new();
        let _ = dial(server.address, "other").read_to_end(&mut said);
        assert_eq!(said, expected.as_bytes());
    }
    assert_eq!(log::errors_with("use only `h2` and `http/1.1`"), 1);
}

#[test]
fn a_request_under_way_has_pingoras_grace_period_and_not_the_engines_time_to_drain() {
    let server = start_proxy(&engine_with(|limits| limits.drain_timeout = IDLE / 10));
    let mut tls = dial(server.address, "http/1.1");
    tls.write_all(b"GET / HTTP/1.1\r\nHost: a.test\r\nSlow: yes\r\n\r\n").unwrap();
    server.drain();
    assert_status(&head(&mut tls).unwrap(), 200);
}

#[test]
fn the_engines_shutdown_drains_it_too() {
    let engine = engine_with(|_| {});
    let server = start_proxy(&engine);
    let mut tls = dial(server.address, "h2");
    tls.write_all(&[h2::preface(), h2::get(1, "a.test")].concat()).unwrap();
    h2::next(&mut tls, h2::HEADERS).unwrap();
    engine.shutdown();
    h2::next(&mut tls, h2::GOAWAY).unwrap();
    wait_until("it returns", || server.task.is_finished());
}

#[test]
fn a_misdirected_grpc_call_gets_a_grpc_status() {
    let Some(grpc) = Grpc::find() else { return };
    let server = start_proxy(&grpc.engine());
    let answer = grpc.check(server.address, "a.test", "b.test");
    assert_eq!(answer, "UNAVAILABLE this authority needs a connection of its own");
}

#[test]
fn a_protocol_that_is_not_http_is_not_taken_for_it() {
    let server = run(|socket| TlsService::unchecked(&engine(100), "https", socket, NameProtocol).unwrap());
    for (offered, seen) in [("other", "Custom(other)"), ("h2", "H2"), ("http/1.1", "H1")] {
        assert_eq!(std::io::read_to_string(dial(server.address, offered)).unwrap(), seen);
    }
    let proxy = start_proxy(&engine(100));
    let mut tls = dial(proxy.address, "other");
    handclasp_tests::companion::ask(&mut tls, "a.test").unwrap_err();
    await_end(&mut tls);
}

#[test]
fn it_checks_the_host_unless_it_is_a_forward_proxy_and_always_removes_forged_identities() {
    let (_running, checking) = start(100, TlsService::new);
    let (_running, forward) = start(100, TlsService::for_any_host);
    for (address, host, status) in
        [(checking, "a.test", 200), (checking, "b.test", 421), (forward, "c.test", 200)]
    {
        let answer = ask(address, &format!("Host: {host}\r\nClient-Cert: forged"));
        assert!(answer.starts_with(&format!("HTTP/1.1 {status}")) && !answer.contains("forged"), "{answer}");
    }
}

#[test]
fn a_silent_client_loses_its_slot_and_one_with_a_slow_handler_does_not() {
    let (_running, address) = start(1, |engine, port, socket, proxy| {
        Ok(TlsService::new(engine, port, socket, proxy)?.close_idle(true))
    });
    let mut silent = dial(address, "h2");
    silent.write_all(&h2::preface()).unwrap();
    h2::next(&mut silent, h2::DATA).unwrap_err();
    wait_until("a slow answer arrives", || {
        ask(address, "Host: a.test\r\nSlow: yes").starts_with("HTTP/1.1 200")
    });
}

#[test]
fn a_short_reply_leaves_as_one_record() {
    let (_running, address) = start(100, TlsService::new);
    let (mut tls, mut wire) = (dial(address, "http/1.1"), Vec::new());
    tls.write_all(b"GET / HTTP/1.1\r\nHost: a.test\r\nEcho: hello\r\nConnection: close\r\n\r\n").unwrap();
    let _ = tls.sock.read_to_end(&mut wire);
    // Byte by byte, so that no more than the first record is decrypted.
    let first = wire.chunks(1).find_map(|mut byte| {
        tls.conn.read_tls(&mut byte).unwrap();
        let mut text = vec![0; tls.conn.process_new_packets().unwrap().plaintext_bytes_to_read()];
        tls.conn.reader().read_exact(&mut text).unwrap();
        String::from_utf8(text).ok().filter(|text| !text.is_empty())
    });
    assert!(first.as_ref().is_some_and(|first| first.ends_with("\r\n\r\nhello")), "{first:?}");
}

#[test]
fn the_start_of_a_reply_that_is_given_up_arrives() {
    let (_running, address) = start(100, TlsService::new);
    let answer = ask(address, "Host: a.test\r\nGive-Up: yes");
    assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
}

/// Says what ALPN chose, and closes.
struct NameProtocol;

#[async_trait::async_trait]
impl ServerApp for NameProtocol {
    async fn process_new(self: &Arc<Self>, mut stream: Stream, _: &ShutdownWatch) -> Option<Stream> {
        let name = stream.selected_alpn_proto().as_ref().map(ALPN::to_string).unwrap_or_default();
        stream.write_all(name.as_bytes()).await.ok()?;
        AsyncWriteExt::shutdown(&mut stream).await.ok()?;
        None
    }
}

/// Answers with the identity that it sees, and any `Echo` header.
struct Mirror;

#[async_trait::async_trait]
impl ProxyHttp for Mirror {
    type CTX = ();

    fn new_ctx(&self) {}

    async fn request_filter(&self, session: &mut Session, _: &mut ()) -> pingora_core::Result<bool> {
        while session.read_request_body().await?.is_some() {}
        if session.get_header("slow").is_some() {
            // As the proxy does while it waits for a backend.
            tokio::select! {
                () = tokio::time::sleep(IDLE * 3) => {}
                closed = session.read_body_or_idle(true) => drop(closed?),
            }
        }
        if session.get_header("give-up").is_some() {
            let mut head = ResponseHeader::build(200, None)?;
            head.insert_header("content-length", 5)?;
            session.write_response_header(Box::new(head), false).await?;
            return pingora_core::Error::e_explain(pingora_core::ErrorType::InternalError, "given up");
        }
        let body = ["client-cert", "echo"].map(|name| session.get_header_bytes(name)).concat();
        let mut head = ResponseHeader::build(200, None)?;
        head.insert_header("content-length", body.len())?;
        session.write_response_header(Box::new(head), false).await?;
        session.write_response_body(Some(body.into()), true).await.map(|()| true)
    }

    async fn upstream_peer(&self, _: &mut Session, _: &mut ()) -> pingora_core::Result<Box<HttpPeer>> {
        unreachable!("the filter has answered")
    }
}

type Make = fn(
    &Engine,
    &str,
    TcpListener,
    HttpProxy<Mirror>,
) -> std::io::Result<TlsService<Vouched<HttpProxy<Mirror>>>>;

fn start(max_connections: usize, make: Make) -> (Running, SocketAddr) {
    let running = run(|socket| make(&engine(max_connections), "https", socket, proxy()).unwrap());
    let address = running.address;
    (running, address)
}

fn start_proxy(engine: &Engine) -> Running {
    run(|socket| TlsService::new(engine, "https", socket, proxy()).unwrap())
}

fn proxy() -> HttpProxy<Mirror> {
    http_proxy(&Arc::new(ServerConf::default()), Mirror)
}

fn run<S: Service + 'static>(make: impl FnOnce(TcpListener) -> S) -> Running {
    let (runtime, socket) = (Runtime::new().unwrap(), TcpListener::bind(loopback()).unwrap());
    let (address, mut service) = (socket.local_addr().unwrap(), make(socket));
    let (signal, shutdown) = tokio::sync::watch::channel(false);
    let task = runtime.spawn(async move { service.start_service(None, shutdown, 1).await });
    Running { address, task, shut_down: Box::new(move || _ = signal.send(true)), runtime }
}

/// What comes back, however it ends.
fn ask(address: SocketAddr, headers: &str) -> String {
    let (mut tls, mut answer) = (dial(address, "http/1.1"), Vec::new());
    let request = format!("GET / HTTP/1.1\r\n{headers}\r\nConnection: close\r\n\r\n");
    let _ = tls.write_all(request.as_bytes()).and_then(|()| tls.read_to_end(&mut answer));
    String::from_utf8(answer).unwrap()
}
