//! The deadlines of an `HttpStream`. The companions' tests have the rest.

use std::io::ErrorKind::TimedOut;
use std::io::Write;
use std::time::Duration;

use handclasp::tokio::{HttpListener, HttpStream, TlsListener};
use handclasp_tests::companion::{dial, engine_with};
use handclasp_tests::wire::{Tls, loopback};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::task::spawn_blocking;
use tokio::time::{self, Instant, timeout};

#[tokio::test]
async fn a_head_has_thirty_seconds_even_where_nothing_idles() {
    for (protocol, sent) in
        [("h2", "PRI"), ("http/1.1", "GET /"), ("http/1.1", "GET / HTTP/1.1\r\n\r\nGET /")]
    {
        let (mut stream, _client) = connect(protocol, sent).await;
        time::pause();
        let began = Instant::now();
        assert_eq!(timeout(DAY, stream.read_u8()).await.unwrap().unwrap_err().kind(), TimedOut);
        assert!(began.elapsed().as_secs() <= 30, "{sent}");
        time::resume();
    }
}

#[tokio::test]
async fn nothing_else_has_a_deadline_there() {
    for (protocol, sent) in [
        ("other", "GET /"),
        ("http/1.1", "GET / HTTP/1.1\r\n\r\n"),
        ("http/1.1", "PUT / HTTP/1.1\r\nContent-Length: 9\r\n\r\nhalf"),
    ] {
        let (mut stream, _client) = connect(protocol, sent).await;
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
        time::pause();
        timeout(DAY, stream.read_u8()).await.unwrap_err();
        time::resume();
    }
}

/// The server's stream has read all that was `sent`.
async fn connect(protocol: &'static str, sent: &'static str) -> (HttpStream, Tls) {
    let socket = TcpListener::bind(loopback()).await.unwrap();
    let listener = TlsListener::new(&engine_with(|_| {}), "https", socket).unwrap().close_idle(false);
    let mut tls = dial(listener.local_addr().unwrap(), protocol);
    let client = spawn_blocking(move || tls.write_all(sent.as_bytes()).map(|()| tls));
    let mut stream = HttpListener::new(listener).next().await.unwrap();
    stream.read_exact(&mut vec![0; sent.len()]).await.unwrap();
    (stream, client.await.unwrap().unwrap())
}

const DAY: Duration = Duration::from_secs(86_400);
