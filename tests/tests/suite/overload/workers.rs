//! The caps are the engine's, whichever worker has the connections.

use std::io::Write;
use std::net::TcpStream;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc;

use handclasp::FailureKind::{TooManyConnections, TooManyHandshakes};
use handclasp_tests::wire::{Tls, tcp, wait_until};

use super::{Rig, hello, is_dropped};

/// Gives `count` stalled sockets to one of two workers, and leaves that one blocked and the other free.
fn lopsided(rig: &Rig, count: usize) -> (Vec<TcpStream>, mpsc::Sender<()>, [Tls; 2]) {
    let (free, first) = rig.block_a_worker();
    let stalled = rig.silent(count);
    let (blocked, second) = rig.block_a_worker();
    drop(free);
    (stalled, blocked, [first, second])
}

#[test]
fn a_worker_has_another_shed_rather_than_drop_its_own_newcomer() {
    let rig = Rig::new(2, |limits| limits.max_pending_handshakes = 4);
    let (stalled, blocked, _held) = lopsided(&rig, 3);
    let _newcomers = rig.silent(2);
    drop(blocked);
    assert!(is_dropped(&stalled[0]));
    rig.await_failures(TooManyHandshakes, 1);
}

#[test]
fn a_busy_worker_does_not_let_the_other_establish_more_than_the_cap() {
    let rig = Rig::new(2, |limits| limits.max_connections = Some(6));
    let (_stalled, _blocked, _held) = lopsided(&rig, 3);
    let passed = [(); 10].map(|()| rig.sending(&hello("raw.test")));
    assert_eq!(passed.iter().filter(|socket| !is_dropped(socket)).count(), 6 - 2);
    assert!(rig.client().is_err());
    rig.await_failures(TooManyConnections, 6 + 1);
}

#[test]
fn a_busy_worker_does_not_let_the_other_pile_up_handshakes() {
    let rig = Rig::new(2, |limits| limits.max_pending_handshakes = 4);
    let hello = hello("defer.test");
    let (_stalled, blocked, _held) = lopsided(&rig, 3);
    let before = rig.accepted();
    let mut flood = [(); 100].map(|()| tcp(rig.address));
    flood.iter_mut().for_each(|socket| drop(socket.write_all(&hello)));
    wait_until("the free worker has taken them all", || rig.accepted() == before + 100);
    rig.await_failures(TooManyHandshakes, 100 - 4);
    drop(blocked);
    rig.await_failures(TooManyHandshakes, 3 + 100 - 4);
    // The cap, and those that were shed while their worker could not close them.
    assert!(rig.shared.most_pending.load(SeqCst) <= 4 + 3);
}
