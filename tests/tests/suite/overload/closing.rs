//! Whatever a peer does or fails to do, its connection ends.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::time::Duration;

use handclasp::FailureKind;
use handclasp_tests::client::Client;
use handclasp_tests::pair::take_output;
use handclasp_tests::wire::{dial, tcp, wait_until};

use super::{Rig, hello};

#[test]
fn a_handshake_that_stops_at_any_stage_times_out() {
    let rig = Rig::new(2, |limits| limits.handshake_timeout = Duration::from_millis(200));
    let stages = [Vec::new(), hello("a.test")[..100].to_vec(), hello("a.test"), hello("defer.test")];
    let _held = stages.map(|bytes| rig.sending(&bytes));
    rig.await_failures(FailureKind::Timeout, 4);
    wait_until("their sockets are closed", || rig.server.stats().connections == 0);
}

#[test]
fn dripping_does_not_move_the_deadline() {
    let rig = Rig::new(1, |limits| limits.handshake_timeout = Duration::from_millis(200));
    let mut dripping = rig.sending(&[22, 3, 1, 0x40, 0, 1]);
    wait_until("it is cut off", || dripping.write_all(&[0]).is_err());
    rig.await_failures(FailureKind::Timeout, 1);
}

#[test]
fn a_refused_peer_that_sends_for_ever_is_closed() {
    let rig = Rig::new(1, |_| {});
    let mut refused = rig.sending(b"not TLS");
    wait_until("it is cut off", || refused.write_all(&[0; 4096]).is_err());
    wait_until("its socket is closed", || rig.server.stats().connections == 0);
    rig.await_failures(FailureKind::NotTls, 1);
}

#[test]
fn a_client_that_never_reads_its_last_data_is_reset_and_counted() {
    let rig = Rig::new(1, |limits| limits.idle_timeout = Duration::from_millis(200));
    let mut client = dial(rig.address, &Client::default(), "flood.test");
    client.read_exact(&mut [0]).unwrap();
    wait_until("it is given up", || rig.server.stats().closed_idle == 1);
    assert_eq!(io::copy(&mut client, &mut io::sink()).unwrap_err().kind(), ErrorKind::ConnectionReset);
}

#[test]
fn data_that_a_shutdown_cuts_off_is_counted() {
    let rig = Rig::new(1, |limits| limits.drain_timeout = Duration::ZERO);
    let mut client = dial(rig.address, &Client::default(), "flood.test");
    client.read_exact(&mut [0]).unwrap();
    wait_until("the handler has closed it", || rig.stats().open() == 0);
    rig.server.shutdown();
    rig.server.join().unwrap();
    // The kernel may yet have taken the rest, and then nothing is lost.
    let lost = io::copy(&mut client, &mut io::sink()).is_err();
    assert_eq!(rig.server.stats().closed_at_shutdown, u64::from(lost));
}

#[test]
fn a_close_or_a_reset_after_any_byte_of_a_handshake_leaves_nothing_behind() {
    let rig = Rig::new(2, |_| {});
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
    wait_until("all are closed", || rig.accepted() == 48 && rig.server.stats().connections == 0);
    assert_eq!((rig.stats().pending(), rig.stats().open()), (0, 0));
    rig.await_failures(FailureKind::EmptyProbe, 2);
}
