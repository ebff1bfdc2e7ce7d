//! The application that the shared checks ask for.

use std::io::Write;
use std::net::SocketAddr;

use axum::Router;
use axum::body::Bytes;
use axum::extract::ConnectInfo;
use axum::http::HeaderMap;
use handclasp_axum::Tls;
use handclasp_tests::companion::{IDLE, Running, dial};

pub(crate) fn app() -> Router {
    Router::new().route("/peer", axum::routing::get(peer)).fallback(async |headers: HeaderMap, _: Bytes| {
        if headers.contains_key("slow") {
            tokio::time::sleep(IDLE * 3).await;
        }
    })
}

async fn peer(ConnectInfo(peer): ConnectInfo<SocketAddr>, ConnectInfo(tls): ConnectInfo<Tls>) -> String {
    format!("{peer} {}", tls.sni().unwrap())
}

pub(crate) fn assert_both_kinds_of_connect_info(server: &Running) {
    let mut tls = dial(server.address, "http/1.1");
    let expected = format!("{} a.test", tls.sock.local_addr().unwrap());
    tls.write_all(b"GET /peer HTTP/1.1\r\nHost: a.test\r\nConnection: close\r\n\r\n").unwrap();
    let answer = std::io::read_to_string(tls).unwrap();
    assert!(answer.ends_with(&expected), "{answer}");
}
