//! What the service does unasked.
#![cfg(unix)]

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use handclasp::Engine;
use handclasp_pingora::{TlsService, Vouched};
use handclasp_tests::companion::{IDLE, dial, engine};
use handclasp_tests::h2;
use handclasp_tests::wire::{loopback, wait_until};
use pingora_core::server::configuration::ServerConf;
use pingora_core::services::Service;
use pingora_core::upstreams::peer::HttpPeer;
use pingora_proxy::{HttpProxy, ProxyHttp, Session, http_proxy};
use tokio::runtime::Runtime;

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

/// Answers with the identity that it sees.
struct Mirror;

#[async_trait::async_trait]
impl ProxyHttp for Mirror {
    type CTX = ();

    fn new_ctx(&self) {}

    async fn request_filter(&self, session: &mut Session, _: &mut ()) -> pingora_core::Result<bool> {
        if session.get_header("slow").is_some() {
            // As the proxy does while it waits for a backend.
            tokio::select! {
                () = tokio::time::sleep(IDLE * 3) => {}
                closed = session.read_body_or_idle(true) => drop(closed?),
            }
        }
        let identity = session.get_header_bytes("client-cert").to_vec();
        session.respond_error_with_body(200, identity.into()).await.map(|()| true)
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

fn start(max_connections: usize, make: Make) -> (impl Sized, SocketAddr) {
    let (runtime, socket) = (Runtime::new().unwrap(), TcpListener::bind(loopback()).unwrap());
    let (address, proxy) =
        (socket.local_addr().unwrap(), http_proxy(&Arc::new(ServerConf::default()), Mirror));
    let mut service = make(&engine(max_connections), "https", socket, proxy).unwrap();
    let (running, shutdown) = tokio::sync::watch::channel(false);
    runtime.spawn(async move { service.start_service(None, shutdown, 1).await });
    ((runtime, running), address)
}

/// What comes back, however it ends.
fn ask(address: SocketAddr, headers: &str) -> String {
    let (mut tls, mut answer) = (dial(address, "http/1.1"), Vec::new());
    let request = format!("GET / HTTP/1.1\r\n{headers}\r\nConnection: close\r\n\r\n");
    let _ = tls.write_all(request.as_bytes()).and_then(|()| tls.read_to_end(&mut answer));
    String::from_utf8(answer).unwrap()
}
