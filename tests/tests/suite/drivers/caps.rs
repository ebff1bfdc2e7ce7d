//! The caps, for the two drivers that own their sockets.

use std::io::Write;
use std::net::Shutdown;
use std::sync::{Arc, Barrier};

use handclasp::config::{Config, ProxyProtocol};
use handclasp_tests::client::Client;
use handclasp_tests::pki::Ca;
use handclasp_tests::wire::{ping, tcp, wait_until};

use super::pause::greet;
use super::{Driver, Plan, Rig, assert_closed, limits, port};

on_drivers!(
    [event_loop: EventLoop, tokio_listener: TokioListener]
    the_longest_stalled_makes_room,
    open_connections_are_never_shed_and_a_reload_moves_the_cap,
    held_bytes_are_capped,
    a_source_is_capped_by_its_proxied_address,
    a_peer_that_left_during_the_pause_gets_no_flight,
    a_panic_at_the_pause_costs_one_connection,
);

fn the_longest_stalled_makes_room(driver: Driver) {
    let rig = driver.serve_with(port(), limits(|all| all.max_pending_handshakes = 2), |_| Plan::ByListener);
    let [mut oldest, mut younger] = [1, 2].map(|count| {
        let tls = rig.dial(&Client::default(), "a.test");
        wait_until("it is pending", || rig.port().stats().pending() == count);
        tls
    });
    rig.open(&Client::default(), "a.test");
    assert_closed(&mut oldest.sock);
    ping(&mut younger).unwrap();
    assert_eq!(events(&rig, 3), ["none", "none", "refused too_many_handshakes"]);
}

fn open_connections_are_never_shed_and_a_reload_moves_the_cap(driver: Driver) {
    let cap = |count| limits(|all| all.max_connections = Some(count));
    let rig = driver.serve_with(port(), cap(1), |_| Plan::ByListener);
    let admits = || ping(&mut rig.dial(&Client::default(), "a.test")).is_ok();
    let mut first = rig.open(&Client::default(), "a.test");
    assert!(!admits());
    assert_eq!(events(&rig, 2), ["none", "refused too_many_connections"]);
    ping(&mut first).unwrap();
    drop(first);
    wait_until("its place is free", admits);

    assert!(
        !rig.engine.reload(Config::builder().port(port()).limits(cap(100)).build().unwrap()).has_errors()
    );
    wait_until("the new cap holds", || {
        [(); 3].map(|()| rig.dial(&Client::default(), "a.test")).iter_mut().all(|tls| ping(tls).is_ok())
    });
}

fn held_bytes_are_capped(driver: Driver) {
    let rig = driver.serve_with(port(), limits(|all| all.max_pending_bytes = 20_000), |_| Plan::ByListener);
    let mut socket = tcp(rig.address);
    // Two full records of a hello that claims 60,000 bytes.
    let mut record = [&[22, 3, 1, 0x40, 0, 1, 0, 0xea, 0x60][..], &[0; 16_380]].concat();
    record.extend(record.clone());
    let _ = socket.write_all(&record);
    assert_eq!(rig.event(), "refused too_many_bytes");
    rig.open(&Client::default(), "a.test");
}

fn a_source_is_capped_by_its_proxied_address(driver: Driver) {
    let one_each = || limits(|all| all.max_connections_per_source = Some(1));
    let rig = driver.serve_with(port(), one_each(), |_| Plan::ByListener);
    let _held = rig.open(&Client::default(), "a.test");
    assert_closed(&mut tcp(rig.address));
    assert_eq!(events(&rig, 2), ["none", "refused too_many_from_source"]);

    let proxied = port().accept_proxy_protocol(ProxyProtocol::from_networks(["127.0.0.0/8"]).unwrap());
    let rig = driver.serve_with(proxied, one_each(), |_| Plan::ByListener);
    let tried = [1, 2, 1].map(|host| {
        let mut tls = rig.dial(&Client::default(), "a.test");
        tls.sock.write_all(format!("PROXY TCP4 192.0.2.{host} 192.0.2.9 5000 443\r\n").as_bytes()).unwrap();
        (ping(&mut tls).is_ok(), tls)
    });
    assert_eq!(tried.each_ref().map(|(admitted, _)| *admitted), [true, true, false]);
    let mut without_a_hello = tcp(rig.address);
    without_a_hello.write_all(b"PROXY TCP4 192.0.2.2 192.0.2.9 5000 443\r\n").unwrap();
    assert_closed(&mut without_a_hello);
}

fn a_peer_that_left_during_the_pause_gets_no_flight(driver: Driver) {
    let (found, gate) = (Ca::new("ca").server(&["a.test"]).key_pair(), Arc::new(Barrier::new(2)));
    let held = gate.clone();
    let rig = driver.serve_with(port(), limits(|_| {}), move |_| {
        let (found, held) = (found.clone(), held.clone());
        Plan::Later(Box::new(move || {
            held.wait();
            held.wait();
            Some(found)
        }))
    });
    let mut tls = greet(&rig, "a.test");
    gate.wait();
    tls.sock.shutdown(Shutdown::Write).unwrap();
    gate.wait();
    assert_closed(&mut tls.sock);
    assert_eq!(rig.event(), "refused peer_closed");
}

fn a_panic_at_the_pause_costs_one_connection(driver: Driver) {
    let rig = driver.serve_with(port(), limits(|all| all.max_connections = Some(1)), |hello| {
        assert!(hello.sni().is_some(), "a fault of the application's");
        Plan::ByListener
    });
    assert_closed(&mut greet(&rig, "127.0.0.1").sock);
    assert_eq!(rig.event(), "refused abandoned");
    rig.open(&Client::default(), "a.test");
}

/// The next events, sorted.
fn events(rig: &Rig, count: usize) -> Vec<String> {
    let mut events = Vec::from_iter((0..count).map(|_| rig.event()));
    events.sort();
    events
}
