//! What `serve` does unasked.

mod app;

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use handclasp::Engine;
use handclasp::tokio::TlsListener;
use handclasp_axum::Settings;
use handclasp_tests::companion::{IDLE, Running, dial, engine, head};
use handclasp_tests::http_checks::assert_status;
use handclasp_tests::wire::{PATIENCE, wait_until};
use handclasp_tests::{h2, serve, tenant_checks};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::sleep;

handclasp_tests::http_checks!(start_app);

#[test]
fn each_tenant_is_served_its_own_host_and_no_other() {
    tenant_checks::each_client_is_served_its_own_host_and_no_other(start_app);
}

#[test]
fn a_handler_can_extract_either_kind_of_connect_info() {
    app::assert_both_kinds_of_connect_info(&start_app(&engine(100)));
}

#[test]
fn a_routers_layers_are_built_once_so_that_they_can_keep_state() {
    static BUILT: AtomicUsize = AtomicUsize::new(0);
    let app = identities().layer(tower_layer::layer_fn(|inner| {
        BUILT.fetch_add(1, Relaxed);
        inner
    }));
    let (_running, address) = start(100, |listener| handclasp_axum::serve(listener, app));
    let [first, second] = [(); 2].map(|()| (ask_with_a_forgery(address, "a.test"), BUILT.load(Relaxed)));
    assert!(second.0.starts_with("HTTP/1.1 200") && first.1 == second.1, "{first:?} {second:?}");
}

#[test]
fn it_checks_the_host_and_removes_forged_identities() {
    let (_running, address) = start(100, |listener| handclasp_axum::serve(listener, identities()));
    let answers = ["a.test", "b.test", "c.test"].map(|host| ask_with_a_forgery(address, host));
    assert!(answers[0].starts_with("HTTP/1.1 200") && answers[0].ends_with("None"), "{answers:?}");
    assert!(answers[1].starts_with("HTTP/1.1 421") && answers[2].starts_with("HTTP/1.1 404"), "{answers:?}");
}

#[test]
fn a_forward_proxy_takes_any_host_but_no_forged_identity() {
    let (_running, address) = start(100, |listener| {
        handclasp_axum::serve_with(listener, identities(), Settings::new().for_any_host())
    });
    let answer = ask_with_a_forgery(address, "c.test");
    assert!(answer.starts_with("HTTP/1.1 200") && answer.ends_with("None"), "{answer}");
}

#[test]
fn a_slow_handler_keeps_its_connection_and_its_slot_until_it_has_answered() {
    let (entered, handlers) = mpsc::channel();
    let pause = move || async move {
        entered.send(()).unwrap();
        sleep(IDLE * 3).await;
        "slow"
    };
    let app = Router::new().route("/", get(pause));
    for close_idle in [true, false] {
        let with = |listener: TlsListener| if close_idle { listener.close_idle(true) } else { listener };
        let (_running, address) = start(2, |listener| handclasp_axum::serve(with(listener), app.clone()));
        let (mut one, mut two) = (dial(address, "http/1.1"), dial(address, "h2"));
        two.write_all(&[h2::preface(), h2::get(1, "a.test")].concat()).unwrap();
        one.write_all(b"GET / HTTP/1.1\r\nHost: a.test\r\n\r\n").unwrap();
        // Until then either may still count as a handshake, which a newcomer would shed.
        (0..2).for_each(|_| handlers.recv_timeout(PATIENCE).unwrap());
        std::thread::scope(|scope| {
            let reading = scope.spawn(|| {
                assert_eq!(h2::next(&mut two, h2::DATA).unwrap(), b"slow");
                let mut answer = Vec::new();
                one.read_to_end(&mut answer).unwrap_err();
                assert!(answer.ends_with(b"slow"));
                h2::next(&mut two, h2::DATA).unwrap_err();
            });
            // Newcomers would take the place of either, if it counted as idle.
            wait_until("both have been answered, and have idled", || {
                let _ = dial(address, "http/1.1").write_all(b"G");
                reading.is_finished()
            });
        });
    }
}

#[test]
fn hypers_settings_can_be_changed() {
    let settings =
        Settings::new().http1(|http| http.max_headers(2)).http2(|http| http.max_concurrent_streams(7));
    let (_running, address) =
        start(100, |listener| handclasp_axum::serve_with(listener, identities(), settings));
    assert_status(&ask_with_a_forgery(address, "a.test"), 431);
    let mut tls = dial(address, "h2");
    tls.write_all(&h2::preface()).unwrap();
    assert!(h2::next(&mut tls, h2::SETTINGS).unwrap().chunks(6).any(|setting| setting == [0, 3, 0, 0, 0, 7]));
}

#[test]
fn it_serves_a_service_that_is_no_router() {
    let service = axum::handler::HandlerWithoutStateExt::into_service(async || "plain");
    let (_running, address) = start(100, |listener| handclasp_axum::serve(listener, service));
    assert!(ask_with_a_forgery(address, "a.test").ends_with("plain"));
}

#[test]
fn what_follows_an_upgrade_is_not_taken_for_a_head() {
    let echo = async |request: axum::extract::Request| {
        tokio::spawn(async {
            let mut tunnel = hyper_util::rt::TokioIo::new(hyper::upgrade::on(request).await.unwrap());
            let mut message = [0; 40];
            tunnel.read_exact(&mut message).await.unwrap();
            tunnel.write_all(&message).await.unwrap();
        });
        (StatusCode::SWITCHING_PROTOCOLS, [("connection", "upgrade"), ("upgrade", "echo")])
    };
    let (_running, address) =
        start(100, |listener| handclasp_axum::serve(listener, Router::new().fallback(echo)));
    let (mut tls, mut echoed) = (dial(address, "http/1.1"), [0; 40]);
    tls.write_all(b"GET / HTTP/1.1\r\nHost: a.test\r\nConnection: upgrade\r\nUpgrade: echo\r\n\r\n").unwrap();
    assert_status(&head(&mut tls).unwrap(), 101);
    for _ in 0..40 {
        std::thread::sleep(IDLE / 20);
        tls.write_all(b"a").unwrap();
    }
    tls.read_exact(&mut echoed).unwrap();
    assert_eq!(echoed, [b'a'; 40]);
}

#[test]
fn a_reply_may_pause() {
    let pieces = |count: u8| async move {
        sleep(IDLE * 2 * count.into()).await;
        Some((Ok::<_, std::io::Error>("piece"), count + 1))
    };
    let reply = move || async move {
        Body::from_stream(futures_util::StreamExt::take(futures_util::stream::unfold(0, pieces), 2))
    };
    let app = Router::new().route("/", get(reply));
    let (_running, address) = start(1, |listener| handclasp_axum::serve(listener, app));
    assert_eq!(ask_with_a_forgery(address, "a.test").matches("piece").count(), 2);
}

#[test]
fn a_client_that_stalls_anywhere_locks_no_one_out() {
    let app = identities().route("/", post(|_: Bytes| async {}));
    let (_running, address) = start(1, |listener| handclasp_axum::serve(listener, app));
    for (protocol, sent) in [
        ("h2", Vec::new()),
        ("h2", h2::preface()),
        ("http/1.1", b"POST / HTTP/1.1\r\nHost: a.test\r\nContent-Length: 9\r\n\r\nhalf".into()),
    ] {
        let mut stalled = None;
        wait_until("it gets in", || {
            let tls = stalled.insert(dial(address, protocol));
            tls.write_all(&sent).and_then(|()| tls.flush()).is_ok()
        });
        wait_until("another gets in", || serve::get(&mut dial(address, "http/1.1"), "/").is_ok());
    }
}

fn identities() -> Router {
    Router::new()
        .route("/", get(|headers: HeaderMap| async move { format!("{:?}", headers.get("client-cert")) }))
}

fn ask_with_a_forgery(address: SocketAddr, host: &str) -> String {
    let mut tls = dial(address, "http/1.1");
    write!(tls, "GET / HTTP/1.1\r\nHost: {host}\r\nClient-Cert: forged\r\nConnection: close\r\n\r\n")
        .unwrap();
    std::io::read_to_string(tls).unwrap()
}

fn start_app(engine: &Engine) -> Running {
    Running::new(engine, |listener| handclasp_axum::serve(listener, app::app()))
}

fn start<F>(max_connections: usize, serve: impl FnOnce(TlsListener) -> F) -> (Running, SocketAddr)
where
    F: Future<Output = ()> + Send + 'static,
{
    let running = Running::new(&engine(max_connections), serve);
    let address = running.address;
    (running, address)
}
