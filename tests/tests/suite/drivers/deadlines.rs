//! Whatever a peer does or fails to do in a handshake, its connection ends.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::time::Duration;

use handclasp::config::{ClientValidation, Limits};
use handclasp::{FailureKind, Version};
use handclasp_tests::client::Client;
use handclasp_tests::mtls::{Gate, client, outcome};
use handclasp_tests::pair::take_output;
use handclasp_tests::pki::Ca;
use handclasp_tests::wire::{ping, tcp, wait_until};

use super::{Driver, Plan, assert_closed, hello, impatient, port};

on_every_driver!(
    a_handshake_that_stops_at_any_stage_times_out,
    dripping_does_not_move_the_deadline,
    by_default_stalled_handshakes_make_way_long_before_their_deadline,
    a_refused_peer_that_sends_for_ever_is_closed,
    a_close_or_a_reset_after_any_byte_leaves_nothing_behind,
);

fn a_handshake_that_stops_at_any_stage_times_out(driver: Driver) {
    let rig = driver.serve_with(port(), impatient(), |_| Plan::ByListener);
    let mut held =
        [Vec::new(), hello("a.test")[..100].to_vec(), hello("a.test")].map(|bytes| rig.sending(&bytes));
    rig.await_failures(FailureKind::Timeout, 3);
    assert_closed(&mut held[0]);
    rig.await_connections(0);
}

fn dripping_does_not_move_the_deadline(driver: Driver) {
    let rig = driver.serve_with(port(), impatient(), |_| Plan::ByListener);
    let mut dripping = rig.sending(&[22, 3, 1, 0x40, 0, 1]);
    wait_until("it is cut off", || dripping.write_all(&[0]).is_err());
    rig.await_failures(FailureKind::Timeout, 1);
}

#[test]
fn by_default_a_user_has_time_to_type_the_pin_of_a_card() {
    let ca = Ca::new("cards");
    let (gate, card) = (Gate::new(ClientValidation::require(ca.source())), ca.client("user"));
    for &version in Version::ALL {
        for (seconds, expected) in [(12, "verified"), (59, "verified"), (60, "refused timeout")] {
            let mut meeting = gate.meet(&client(version, &card)).greet(|_| {}).unwrap();
            meeting.now = meeting.now + Duration::from_secs(seconds);
            assert_eq!(outcome(&meeting.finish()), expected, "after {seconds} s");
        }
    }
}

fn by_default_stalled_handshakes_make_way_long_before_their_deadline(driver: Driver) {
    let (ca, mut limits) = (Ca::new("cards"), Limits::default());
    limits.max_pending_handshakes = 8;
    let port = port().client_validation(ClientValidation::require(ca.source()));
    let rig = driver.serve_with(port, limits, |_| Plan::ByListener);
    // Like a user at a card, each has been asked for its certificate.
    let stall = || {
        let mut socket = rig.sending(&hello("a.test"));
        socket.read_exact(&mut [0]).unwrap();
        socket
    };
    let _earlier = [(); 20].map(|()| stall());
    let mut user = rig.dial(&client(Version::Tls13, &ca.client("user")), "a.test");
    user.conn.write_tls(&mut user.sock).unwrap();
    user.sock.peek(&mut [0]).unwrap();
    let _later = [(); 7].map(|()| stall());
    ping(&mut user).unwrap();
    rig.await_failures(FailureKind::TooManyHandshakes, 20);
    rig.await_failures(FailureKind::Timeout, 0);
}

fn a_refused_peer_that_sends_for_ever_is_closed(driver: Driver) {
    let rig = driver.limited(|_| {});
    let mut refused = rig.sending(b"not TLS");
    wait_until("it is cut off", || refused.write_all(&[0; 4096]).is_err());
    rig.await_connections(0);
    rig.await_failures(FailureKind::NotTls, 1);
}

fn a_close_or_a_reset_after_any_byte_leaves_nothing_behind(driver: Driver) {
    let rig = driver.limited(|_| {});
    let mut half_closed = Vec::new();
    for (step, reset) in (0..24).flat_map(|step| [(step, false), (step, true)]) {
        let (mut client, mut socket) = (Client::default().start("a.test"), tcp(rig.address));
        let mut flight = take_output(&mut client);
        if step >= 12 {
            socket.write_all(&flight).unwrap();
            while client.is_handshaking() {
                client.read_tls(&mut socket).unwrap();
                client.process_new_packets().unwrap();
            }
            flight = take_output(&mut client);
        }
        socket.write_all(&flight[..flight.len() * (step % 12) / 11]).unwrap();
        if reset {
            rustix::net::sockopt::set_socket_linger(&socket, Some(Duration::ZERO)).unwrap();
        } else {
            socket.shutdown(Shutdown::Write).unwrap();
            half_closed.push(socket);
        }
    }
    wait_until("all are accepted", || rig.accepted() == 48);
    rig.await_connections(0);
    wait_until("none is left", || rig.port().stats().pending() + rig.port().stats().open() == 0);
    rig.await_failures(FailureKind::EmptyProbe, 2);
}
