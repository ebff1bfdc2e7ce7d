//! What `serve_http3` makes of a client that writes its own frames.

use handclasp::config::Config;
use handclasp_quinn::http3::RequestStream;
use handclasp_tests::client::Client;
use handclasp_tests::config;
use handclasp_tests::mtls::NAME;
use handclasp_tests::tenant::{Tenant, front};
use quinn::{ConnectionError, RecvStream, SendStream};
use tokio::sync::mpsc;

use super::{Mutual, PORT, Pair, Rig, offer, soon};

/// A connection whose handler hands each request to the test.
struct Served {
    rig: Rig,
    client: quinn::Connection,
    requests: mpsc::UnboundedReceiver<(http::Request<()>, RequestStream, mpsc::Receiver<()>)>,
}

impl Served {
    async fn new(config: Config, client: &Client, name: &str) -> Self {
        let (mut rig, (tell, requests)) = (Rig::new(config), mpsc::unbounded_channel());
        let Pair { client, server } = rig.meet(client, name).await.1.unwrap();
        tokio::spawn(server.serve_http3(move |request, stream| {
            let (running, ended) = mpsc::channel(1);
            tell.send((request, stream, ended)).unwrap();
            async move { running.closed().await }
        }));
        Self { rig, client, requests }
    }

    async fn mutual(mutual: &Mutual) -> Self {
        Self::new(mutual.config(|_| {}), &mutual.client(), NAME).await
    }

    async fn send(&self, bytes: &[u8]) -> (SendStream, RecvStream) {
        let (mut request, answer) = soon(self.client.open_bi()).await.unwrap();
        soon(request.write_all(bytes)).await.unwrap();
        (request, answer)
    }

    async fn close_code(&self) -> u64 {
        match soon(self.client.closed()).await {
            ConnectionError::ApplicationClosed(close) => close.error_code.into(),
            other => panic!("{other}"),
        }
    }
}

/// A HEADERS frame for `GET https://HOST/`, with a forged identity (RFC 9204 section 4.5).
fn get(host: &str) -> Vec<u8> {
    let target = [&[0, 0, 0xd1, 0xd7, 0xc1, 0x50, host.len() as u8], host.as_bytes()].concat();
    let fields = [&target[..], b"\x27\x04client-cert\x06forged"].concat();
    [&[1, fields.len() as u8], &fields[..]].concat()
}

#[tokio::test]
async fn a_request_names_its_own_client_and_reaches_no_other_tenant() {
    let (a, b) = (Tenant::new("a"), Tenant::new("b"));
    let ports = config([front(PORT), a.port(PORT), b.port(PORT)]);
    let mut served = Served::new(ports, &a.client().offering(&offer()), &a.host).await;
    let (_request, mut refusal) = served.send(&get(&b.host)).await;
    // `:status: 421` is entry 69 of the static table.
    assert!(soon(refusal.read_to_end(100)).await.unwrap().starts_with(&[1, 4, 0, 0, 0xff, 6]));

    let _streams = served.send(&get(&a.host)).await;
    let (request, ..) = soon(served.requests.recv()).await.unwrap();
    let client = request.extensions().get::<handclasp::Session>().unwrap().client().verified().unwrap();
    assert_eq!(request.headers()["host"], a.host);
    assert!(request.headers().get_all("client-cert").iter().eq([&client.client_cert_header()]));
}

#[tokio::test]
async fn a_frame_past_the_limit_closes_the_connection_before_it_is_read() {
    let (mutual, gigabyte) = (Mutual::new(), [0xc0, 0, 0, 0, 0x40, 0, 0, 0]);
    let served = Served::mutual(&mutual).await;
    let _streams = served.send(&[&[1], &gigabyte[..]].concat()).await;
    assert_eq!(served.close_code().await, 0x107);

    let served = Served::mutual(&mutual).await;
    let mut control = served.client.open_uni().await.unwrap();
    control.write_all(&[&[0, 4], &gigabyte[..]].concat()).await.unwrap();
    assert_eq!(served.close_code().await, 0x107);
}

#[tokio::test]
async fn a_body_of_tiny_frames_arrives_whole_behind_a_long_unknown_one() {
    let mut served = Served::mutual(&Mutual::new()).await;
    let (unknown, body) =
        ([&[0x21, 0x80, 0x20, 0, 0][..], &vec![0; 2 << 20]].concat(), [0, 1, 7, 0, 0].repeat(5000));
    served.send(&[unknown, get(NAME), body].concat()).await.0.finish().unwrap();
    let (_, mut stream, _running) = soon(served.requests.recv()).await.unwrap();
    let mut length = 0;
    while let Some(piece) = soon(stream.recv_data()).await.unwrap() {
        length += bytes::Buf::remaining(&piece);
    }
    assert_eq!(length, 5000);
}

#[tokio::test]
async fn streams_without_a_request_do_not_go_on_for_ever() {
    let served = Served::mutual(&Mutual::new()).await;
    let mut opened = 0;
    while opened < 5000 && soon(served.client.open_bi()).await.is_ok() {
        opened += 1;
    }
    assert!((1000..5000).contains(&opened), "{opened}");
    assert_eq!(served.close_code().await, 0x107);
}

#[tokio::test]
async fn a_handler_may_give_up_on_a_body_that_never_comes() {
    let mut served = Served::mutual(&Mutual::new()).await;
    let (request, _answer) = served.send(&get(NAME)).await;
    let (_, mut stream, _running) = soon(served.requests.recv()).await.unwrap();
    assert!(tokio::time::timeout(std::time::Duration::ZERO, stream.recv_data()).await.is_err());
    stream.stop_sending(0x100.into());
    assert_eq!(stream.id().into_inner(), 0);
    drop(stream);
    assert!(soon(request.stopped()).await.unwrap().is_some());
}

#[tokio::test]
async fn a_revocation_cancels_open_requests() {
    let mutual = Mutual::new();
    let mut served = Served::mutual(&mutual).await;
    let _streams = served.send(&get(NAME)).await;
    let (_, _stream, mut running) = soon(served.requests.recv()).await.unwrap();
    assert!(!served.rig.engine.reload(config([mutual.port(&[&mutual.member])])).has_errors());
    assert_eq!(soon(running.recv()).await, None);
}

#[tokio::test]
async fn a_shutdown_lets_an_open_request_finish() {
    let mut served = Served::mutual(&Mutual::new()).await;
    let (_request, mut answer) = served.send(&get(NAME)).await;
    let (_, mut stream, running) = soon(served.requests.recv()).await.unwrap();
    served.rig.engine.shutdown();
    assert!(soon(served.rig.listener.next()).await.is_none());
    stream.send_response(http::Response::new(())).await.unwrap();
    drop((stream, running));
    // `:status: 200` is entry 25.
    assert!(soon(answer.read_to_end(100)).await.unwrap().starts_with(&[1, 3, 0, 0, 0xd9]));
    assert_eq!(served.close_code().await, 0x100);
    soon(served.rig.engine.drained()).await;
}
