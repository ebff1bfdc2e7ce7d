//! What `serve` does unasked.

use std::io::Write;
use std::sync::mpsc;

use handclasp::tokio::TlsListener;
use handclasp_tests::companion::{dial, engine};
use handclasp_tests::h2;
use handclasp_tests::wire::{PATIENCE, loopback, wait_until};
use tonic::service::InterceptorLayer;

#[test]
fn no_layer_sees_a_forged_identity_or_another_host_and_silent_clients_go() {
    let (runtime, (seen, calls)) = (tokio::runtime::Runtime::new().unwrap(), mpsc::channel());
    let socket = runtime.block_on(tokio::net::TcpListener::bind(loopback())).unwrap();
    let listener = TlsListener::new(&engine(100), "https", socket).unwrap();
    let (address, acceptor) = (listener.local_addr().unwrap(), listener.acceptor().clone());
    let witness = InterceptorLayer::new(move |request: tonic::Request<()>| {
        seen.send(request.metadata().contains_key("client-cert")).unwrap();
        Ok(request)
    });
    let health = tonic_health::server::health_reporter().1;
    runtime.spawn(handclasp_tonic::serve(listener, |server| server.layer(witness).add_service(health)));

    let call = |host: &str| {
        let (mut tls, head) =
            (dial(address, "h2"), [&h2::get(1, host)[9..], b"\0\x0bclient-cert\x06forged"].concat());
        tls.write_all(&[h2::preface(), h2::frame(h2::HEADERS, h2::END_STREAM, 1, &head)].concat()).unwrap();
        h2::next(&mut tls, h2::HEADERS).unwrap();
        tls
    };
    let _misdirected = call("b.test");
    assert!(calls.try_recv().is_err());
    let _answered = call("a.test");
    assert_eq!(calls.recv_timeout(PATIENCE), Ok(false));

    let mut silent = dial(address, "h2");
    silent.write_all(&h2::preface()).unwrap();
    wait_until("all three have idled", || acceptor.stats().closed_idle == 3);
}
