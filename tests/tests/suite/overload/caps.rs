//! Each cap, its counter, and who goes when it is reached.

use std::io::{self, Write};

use handclasp::FailureKind::{self, TooManyBytes, TooManyConnections, TooManyFromSource, TooManyHandshakes};
use handclasp::config::ProxyProtocol;
use handclasp_tests::client::Client;
use handclasp_tests::wire::{Tls, dial, ping, wait_until};

use super::{Rig, config, hello, is_dropped, port};

#[test]
fn the_handshake_that_has_stalled_longest_goes_first_and_dripping_is_no_progress() {
    let rig = Rig::new(1, |limits| limits.max_pending_handshakes = 4);
    let mut stalled = rig.silent(4);
    for (shed, byte) in hello("a.test")[..3].iter().enumerate() {
        stalled[shed..4].iter_mut().rev().for_each(|socket| socket.write_all(&[*byte]).unwrap());
        stalled.extend(rig.silent(1));
        assert!(is_dropped(&stalled[shed]));
        rig.await_failures(TooManyHandshakes, shed as u64 + 1);
    }
    assert_eq!(rig.stats().pending(), 4);
}

#[test]
fn silent_sockets_cannot_lock_real_clients_out() {
    let rig = Rig::new(1, |limits| limits.max_pending_handshakes = 16);
    let _held = Vec::from_iter((0..10).map(|_| (rig.silent(20), rig.client().unwrap())));
    // Each real client takes one place, and gives it back.
    rig.await_failures(TooManyHandshakes, 200 - 15);
}

#[test]
fn at_the_cap_on_connections_the_stalled_make_way_and_the_established_do_not() {
    let rig = Rig::new(1, |limits| limits.max_connections = Some(3));
    let stalled = rig.silent(3);
    let mut established = [(); 3].map(|()| rig.client().unwrap());
    assert!(stalled.iter().all(is_dropped));

    assert!(rig.client().is_err() && is_dropped(&rig.sending(&hello("raw.test"))));
    rig.await_failures(TooManyConnections, 5);
    assert_eq!((rig.shared.answered().len(), rig.stats().passed_through()), (3, 0));
    established.iter_mut().for_each(|client| ping(client).unwrap());

    drop(established);
    wait_until("they are gone", || rig.server.stats().connections == 0);
    rig.client().unwrap();
}

#[test]
fn a_connection_that_only_lingers_makes_way() {
    let rig = Rig::new(1, |limits| limits.max_connections = Some(1));
    let mut lingering = dial(rig.address, &Client::default(), "bye.test");
    assert_eq!(io::read_to_string(&mut lingering).unwrap(), "bye");
    wait_until("a client gets in", || rig.client().is_ok());
    assert_eq!(rig.server.stats().closed_lingering, 1);
}

#[test]
fn bytes_held_before_authentication_are_capped() {
    let rig = Rig::new(1, |limits| limits.max_pending_bytes = 100_000);
    // A record of 16 KiB that never ends.
    let hoard = [&[22, 3, 1, 0x40, 0, 1][..], &[0; 16_000]].concat();
    let hoarders = [(); 20].map(|()| rig.sending(&hoard));
    wait_until("the cap holds", || rig.stats().pending() <= 100_000 / 16_000);
    rig.client().unwrap();
    assert!(rig.stats().pending() > 0 && rig.stats().failed(TooManyBytes) >= 14);
    assert!(hoarders[..14].iter().all(is_dropped));
}

#[test]
fn deferred_hellos_and_refused_peers_hold_a_place_and_can_lose_it() {
    let rig = Rig::new(1, |limits| limits.max_pending_handshakes = 2);
    let (deferred, _) = rig.deferred();
    let _refused = rig.sending(b"GET / HTTP/1.1\r\n");
    rig.await_failures(FailureKind::PlainHttp, 1);
    let _silent = rig.silent(2);
    assert!(is_dropped(&deferred));
    wait_until("two are left", || rig.server.stats().connections == 2);

    rig.shared.accept_deferred();
    rig.client().unwrap();
    assert_eq!(rig.shared.answered().len(), 1);
}

#[test]
fn one_address_gets_its_cap_and_no_more() {
    let rig = Rig::new(2, |limits| limits.max_connections_per_source = Some(2));
    let (mut first, second) = (rig.client().unwrap(), rig.client().unwrap());
    assert!(rig.client().is_err());
    rig.await_failures(TooManyFromSource, 1);
    ping(&mut first).unwrap();
    drop(second);
    wait_until("its place is free", || rig.client().is_ok());
}

#[test]
fn behind_a_balancer_the_cap_is_the_client_s_from_the_moment_that_it_is_named() {
    let port = port().accept_proxy_protocol(ProxyProtocol::from_networks(["127.0.0.0/8"]).unwrap());
    let rig = Rig::with_port(port, 1, |limits| limits.max_connections_per_source = Some(1));
    let header = |client: u8| format!("PROXY TCP4 192.0.2.{client} 192.0.2.200 1000 443\r\n").into_bytes();
    let client = |number| {
        let mut client = Tls::new(Client::default().start("a.test"), rig.sending(&header(number)));
        ping(&mut client).map(|()| client)
    };
    let _held = [client(1).unwrap(), client(2).unwrap()];
    assert!(is_dropped(&rig.sending(&[header(1), hello("a.test")].concat())));
    assert!(is_dropped(&rig.sending(&header(2))));
    rig.await_failures(TooManyFromSource, 2);
}

#[test]
fn a_reload_that_lowers_a_cap_sheds_at_once_but_keeps_the_established() {
    let rig = Rig::new(2, |_| {});
    let (_stalled, mut established) = (rig.silent(40), [(); 3].map(|()| rig.client().unwrap()));
    assert!(!rig.engine.reload(config(port(), |limits| limits.max_connections = Some(2))).has_errors());
    rig.await_failures(TooManyConnections, 40);
    established.iter_mut().for_each(|client| ping(client).unwrap());
    assert!(rig.client().is_err());
}
