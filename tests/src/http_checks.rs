//! What is demanded of every way to serve HTTP through a companion.
//!
//! Each check is given a function that serves the port `https`. Its application answers 200, and takes
//! three times [`IDLE`] over a request that has the header `slow`.

use std::io::Write;
use std::thread;

use handclasp::{Engine, Version};

use crate::client::Offer;
use crate::companion::{IDLE, Running, ask, await_end, dial, engine, engine_with, head};
use crate::h2;
use crate::wire::{self, wait_until};

/// Makes each check a test of `$start`.
#[macro_export]
macro_rules! http_checks {
    ($start:expr) => {
        $crate::http_checks!(
            $start;
            an_http2_client_that_asks_for_nothing_is_closed,
            a_slow_handler_keeps_its_connection,
            a_head_that_trickles_is_cut_off,
            a_body_may_trickle,
            a_client_whose_handshake_ends_during_the_drain_is_answered,
            a_silent_socket_does_not_keep_others_from_being_told_to_go,
            a_refusal_reaches_a_client_that_is_still_uploading
        );
    };
    ($start:expr; $($check:ident),*) => {
        $(#[test] fn $check() { $crate::http_checks::$check($start) })*
    };
}

type Start = fn(&Engine) -> Running;

pub fn an_http2_client_that_asks_for_nothing_is_closed(start: Start) {
    let server = start(&engine(100));
    await_end(&mut dial(server.address, "h2"));
}

pub fn a_slow_handler_keeps_its_connection(start: Start) {
    let server = start(&engine(100));
    let (mut one, mut two) = (dial(server.address, "http/1.1"), dial(server.address, "h2"));
    one.write_all(b"GET / HTTP/1.1\r\nHost: a.test\r\nSlow: yes\r\n\r\n").unwrap();
    two.write_all(&[h2::preface(), h2::get_with(1, "a.test", &[("slow", "yes")])].concat()).unwrap();
    assert_status(&head(&mut one).unwrap(), 200);
    h2::next(&mut two, h2::HEADERS).unwrap();
}

pub fn a_head_that_trickles_is_cut_off(start: Start) {
    let server = start(&engine(100));
    for is_second in [false, true] {
        let mut tls = dial(server.address, "http/1.1");
        if is_second {
            assert_status(&ask(&mut tls, "a.test").unwrap(), 200);
        }
        tls.write_all(b"GET /").unwrap();
        wait_until("it is cut off", || tls.write_all(b"a").and_then(|()| tls.flush()).is_err());
    }
}

pub fn a_body_may_trickle(start: Start) {
    let server = start(&engine(100));
    let mut tls = dial(server.address, "http/1.1");
    tls.write_all(b"POST / HTTP/1.1\r\nHost: a.test\r\nContent-Length: 40\r\n\r\n").unwrap();
    for _ in 0..40 {
        thread::sleep(IDLE / 20);
        tls.write_all(b"a").unwrap();
    }
    assert_status(&head(&mut tls).unwrap(), 200);
}

pub fn a_client_whose_handshake_ends_during_the_drain_is_answered(start: Start) {
    let server = start(&engine_with(|_| {}));
    let mut early = dial(server.address, "http/1.1");
    assert_status(&ask(&mut early, "a.test").unwrap(), 200);
    // In TLS 1.2 the server finishes first, so it has the connection before there is a request to read.
    let mut late = wire::dial(server.address, &Offer::only(Version::Tls12).client(), "a.test");
    server.drain();
    late.conn.complete_io(&mut late.sock).unwrap();
    // The client's round trip.
    thread::sleep(IDLE / 10);
    assert_status(&ask(&mut late, "a.test").unwrap(), 200);
    await_end(&mut early);
    await_end(&mut late);
    wait_until("it returns, though neither has closed", || server.task.is_finished());
}

pub fn a_silent_socket_does_not_keep_others_from_being_told_to_go(start: Start) {
    let server = start(&engine_with(|_| {}));
    let (mut one, mut two) = (dial(server.address, "http/1.1"), dial(server.address, "h2"));
    assert_status(&ask(&mut one, "a.test").unwrap(), 200);
    two.write_all(&[h2::preface(), h2::get(1, "a.test")].concat()).unwrap();
    h2::next(&mut two, h2::HEADERS).unwrap();
    let _silent = wire::tcp(server.address);
    server.drain();
    h2::next(&mut two, h2::GOAWAY).unwrap();
    await_end(&mut one);
}

pub fn a_refusal_reaches_a_client_that_is_still_uploading(start: Start) {
    let server = start(&engine_with(|_| {}));
    let (mut tls, piece) = (dial(server.address, "http/1.1"), vec![0; 1 << 20]);
    write!(tls, "POST / HTTP/1.1\r\nHost: b.test\r\nContent-Length: {}\r\n\r\n", 32 * piece.len()).unwrap();
    (0..32).try_for_each(|_| tls.write_all(&piece).and_then(|()| tls.flush())).unwrap();
    assert_status(&head(&mut tls).unwrap(), 421);
}

#[track_caller]
pub fn assert_status(head: &str, status: u16) {
    assert!(head.starts_with(&format!("HTTP/1.1 {status} ")), "{head}");
}
