//! Who gets key work, in which order, and how much of it a turn has.

use std::io::Write;
use std::time::Duration;

use handclasp::FailureKind;
use handclasp_tests::client::Client;
use handclasp_tests::wire::{PATIENCE, dial, ping, tcp, wait_until};

use super::{Rig, config, hello, is_dropped, port};

#[test]
fn none_is_done_for_peers_that_left_while_the_kernel_held_them() {
    let rig = Rig::new(1, |_| {});
    let (blocked, _blocker) = rig.block_a_worker();
    (0..20).for_each(|_| tcp(rig.address).write_all(&hello("a.test")).unwrap());
    drop(blocked);
    rig.await_failures(FailureKind::PeerClosed, 20);
    assert_eq!(rig.shared.answered().len(), 1);
}

#[test]
fn none_is_done_for_peers_that_left_during_the_pause() {
    let rig = Rig::new(1, |_| {});
    let waiting = [(); 5].map(|()| rig.deferred());
    let (blocked, _blocker) = rig.block_a_worker();
    rig.shared.accept_deferred();
    drop(waiting);
    drop(blocked);
    rig.await_failures(FailureKind::PeerClosed, 5);
    assert_eq!(rig.shared.answered().len(), 1);
}

#[test]
fn none_is_done_for_a_peer_that_timed_out_in_line_and_then_the_newest_go_first() {
    let rig = Rig::new(1, |_| {});
    let waiting = [(); 3].map(|()| rig.deferred());
    assert!(
        !rig.engine
            .reload(config(port(), |limits| limits.handshake_timeout = Duration::from_secs(2)))
            .has_errors()
    );
    assert!(is_dropped(&rig.sending(&hello("late.test"))));
    rig.await_failures(FailureKind::Timeout, 1);

    assert!(!waiting.iter().any(|(socket, _)| is_dropped(socket)));
    let random = |hello: &[u8]| String::from_iter(hello[11..43].iter().map(|byte| format!("{byte:02x}")));
    assert_eq!(rig.shared.answered(), Vec::from_iter(waiting.iter().rev().map(|(_, hello)| random(hello))));
}

#[test]
fn established_connections_are_served_between_handshakes_as_the_budget_says() {
    let storm = |budget| {
        let rig = Rig::new(1, |limits| limits.handshake_budget = budget);
        let waiting = [(); 60].map(|()| rig.deferred());
        let mut established = dial(rig.address, &Client::default(), "tick.test");
        ping(&mut established).unwrap();
        let (blocked, _blocker) = rig.block_a_worker();
        rig.shared.accept_deferred();
        drop(blocked);
        wait_until("all are answered", || rig.shared.answered().len() == waiting.len() + 2);
        let ticks = rig.shared.ticks.lock().unwrap();
        let during = ticks.iter().filter(|answered| (3..62).contains(*answered)).count();
        (during, rig.server.stats().budget_spent)
    };
    assert_eq!(storm(PATIENCE), (0, 0));
    let (served, budget_spent) = storm(Duration::from_nanos(1));
    assert!(served >= 10 && budget_spent >= 10, "{served} turns, {budget_spent} of them cut short");
}
