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
use pingora_http::ResponseHeader;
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

/// Answers with the identity that it sees, and any `Echo` header.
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
        if session.get_header("give-up").is_some() {
            let mut head = ResponseHeader::build(200, None)?;
            head.insert_header("content-length", 5)?;
            session.write_response_header(Box::new(head), false).await?;
            return pingora_core::Error::e_explain(pingora_core::ErrorType::InternalError, "given up");
        }
        let body = ["client-cert", "echo"].map(|name| session.get_header_bytes(name)).concat();
        session.respond_error_with_body(200, body.into()).await.map(|()| true)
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
