//! Each cap, its counter, and who goes when it is reached.

use std::io::Write;
use std::net::Shutdown;
use std::sync::{Arc, Barrier, mpsc};

use handclasp::FailureKind::{self, TooManyBytes, TooManyConnections, TooManyFromSource, TooManyHandshakes};
use handclasp::config::ProxyProtocol;
use handclasp_tests::client::Client;
use handclasp_tests::pki::Ca;
use handclasp_tests::wire::{PATIENCE, Tls, ping, wait_until};

use super::pause::greet;
use super::{Driver, Plan, assert_closed, hello, limits, port};

on_every_driver!(
    the_longest_stalled_goes_first_and_dripping_is_no_progress,
    silent_sockets_cannot_lock_real_clients_out,
    at_the_cap_on_connections_the_stalled_make_way_and_the_established_do_not,
    bytes_held_before_authentication_are_capped,
    paused_hellos_and_refused_peers_hold_a_place_and_can_lose_it,
    one_address_gets_its_cap_and_no_more,
    behind_a_balancer_the_cap_is_the_client_s_from_the_moment_that_it_is_named,
    a_reload_sheds_at_once_under_its_own_limits_and_keeps_the_established,
    the_stalest_goes_whichever_driver_has_it,
);

on_drivers!(
    [event_loop: EventLoop, tokio_acceptor: TokioAcceptor, tokio_listener: TokioListener, tokio_current_thread: TokioCurrentThread]
    a_peer_that_left_during_the_pause_gets_no_flight,
    a_panic_at_the_pause_costs_one_connection,
);

fn the_longest_stalled_goes_first_and_dripping_is_no_progress(driver: Driver) {
    let rig = driver.limited(|limits| limits.max_pending_handshakes = 4);
    let mut stalled = rig.silent(4);
    for (shed, byte) in hello("a.test")[..3].iter().enumerate() {
        stalled[shed..4].iter_mut().rev().for_each(|socket| socket.write_all(&[*byte]).unwrap());
        stalled.extend(rig.silent(1));
        assert_closed(&mut stalled[shed]);
        rig.await_failures(TooManyHandshakes, shed as u64 + 1);
    }
    wait_until("four are left", || rig.port().stats().pending() == 4);
}

fn silent_sockets_cannot_lock_real_clients_out(driver: Driver) {
    let rig = driver.limited(|limits| limits.max_pending_handshakes = 8);
    let _held = Vec::from_iter((0..4).map(|_| (rig.silent(10), rig.client().unwrap())));
    // Each real client takes one place, and gives it back.
    rig.await_failures(TooManyHandshakes, 40 - 7);
}

fn at_the_cap_on_connections_the_stalled_make_way_and_the_established_do_not(driver: Driver) {
    let rig = driver.limited(|limits| limits.max_connections = Some(3));
    let mut stalled = rig.silent(3);
    let mut established = [(); 3].map(|()| rig.client().unwrap());
    stalled.iter_mut().for_each(assert_closed);

    assert_closed(&mut rig.sending(&hello("a.test")));
    rig.await_failures(TooManyConnections, 4);
    established.iter_mut().for_each(|client| ping(client).unwrap());

    drop(established);
    rig.await_connections(0);
    rig.client().unwrap();
}

fn bytes_held_before_authentication_are_capped(driver: Driver) {
    let rig = driver.limited(|limits| limits.max_pending_bytes = 100_000);
    // A record of 16 KiB that never ends.
    let hoard = [&[22, 3, 1, 0x40, 0, 1][..], &[0; 16_000]].concat();
    let mut hoarders = [(); 20].map(|()| rig.sending(&hoard));
    hoarders[..14].iter_mut().for_each(assert_closed);
    rig.client().unwrap();
    wait_until("they are counted", || rig.port().stats().failed(TooManyBytes) >= 14);
    assert!(rig.port().stats().pending() > 0);
}

fn paused_hellos_and_refused_peers_hold_a_place_and_can_lose_it(driver: Driver) {
    let (searches, searched) = mpsc::channel();
    let rig = driver.serve_with(port(), limits(|limits| limits.max_pending_handshakes = 2), move |_| {
        let (answer, answered) = mpsc::channel();
        searches.send(answer).unwrap();
        Plan::Later(Box::new(move || answered.recv().ok()))
    });
    let (mut paused, _never_answered) =
        (rig.sending(&hello("a.test")), searched.recv_timeout(PATIENCE).unwrap());
    let mut refused = rig.sending(b"not TLS");
    assert_closed(&mut refused);
    rig.await_failures(FailureKind::NotTls, 1);
    let _silent = rig.silent(2);
    assert_closed(&mut paused);
    rig.await_failures(TooManyHandshakes, 1);
    rig.await_connections(2);
}

fn one_address_gets_its_cap_and_no_more(driver: Driver) {
    let rig = driver.limited(|limits| limits.max_connections_per_source = Some(2));
    let (mut first, second) = (rig.client().unwrap(), rig.client().unwrap());
    assert_closed(&mut rig.sending(b""));
    rig.await_failures(TooManyFromSource, 1);
    ping(&mut first).unwrap();
    drop(second);
    wait_until("its place is free", || rig.client().is_ok());
}

fn behind_a_balancer_the_cap_is_the_client_s_from_the_moment_that_it_is_named(driver: Driver) {
    let port = port().accept_proxy_protocol(ProxyProtocol::from_networks(["127.0.0.0/8"]).unwrap());
    let rig = driver
        .serve_with(port, limits(|limits| limits.max_connections_per_source = Some(1)), |_| Plan::ByListener);
    let header = |client: u8| format!("PROXY TCP4 192.0.2.{client} 192.0.2.200 1000 443\r\n").into_bytes();
    let mut held =
        [1, 2].map(|number| Tls::new(Client::default().start("a.test"), rig.sending(&header(number))));
    held.iter_mut().for_each(|client| ping(client).unwrap());
    assert_closed(&mut rig.sending(&[header(1), hello("a.test")].concat()));
    assert_closed(&mut rig.sending(&header(2)));
    rig.await_failures(TooManyFromSource, 2);
    // One that is refused in the packet that names it holds its address's place while it lingers.
    let mut refused = rig.sending(&[&header(3)[..], b"not TLS"].concat());
    assert_closed(&mut refused);
    assert_closed(&mut rig.sending(&header(3)));
    rig.await_failures(TooManyFromSource, 3);
}

fn a_reload_sheds_at_once_under_its_own_limits_and_keeps_the_established(driver: Driver) {
    let rig = driver.limited(|limits| limits.max_pending_handshakes = 4);
    let (_stalled, mut established) = (rig.silent(3), [(); 3].map(|()| rig.client().unwrap()));
    rig.reload(port(), |_| {});
    let _more = rig.silent(7);
    rig.reload(port(), |limits| limits.max_connections = Some(2));
    rig.await_failures(TooManyConnections, 10);
    established.iter_mut().for_each(|client| ping(client).unwrap());
    assert!(rig.client().is_err() && rig.port().stats().failed(TooManyHandshakes) == 0);
}

fn the_stalest_goes_whichever_driver_has_it(driver: Driver) {
    for (flooded, visited) in [(driver, Driver::EventLoop), (Driver::TokioListener, driver)] {
        let flooded = flooded.limited(|limits| limits.max_pending_handshakes = 4);
        let (visited, mut stalled) = (visited.join(&flooded.engine, |_| Plan::ByListener), flooded.silent(4));
        visited.client().unwrap();
        assert_closed(&mut stalled[0]);
        visited.await_failures(TooManyHandshakes, 1);
    }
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
    rig.await_connections(0);
    rig.client().unwrap();
}
