//! `handclasp::quic` alone, with what no transport library would let a client send.

use std::task::Waker;
use std::time::Duration;

use handclasp::quic::{Acceptor, Answer, Connection, Newcomer, Status};
use handclasp::{Engine, Failure, FailureKind, Moment};
use handclasp_tests::mtls::NAME;
use handclasp_tests::wire::loopback;
use rustls::quic::{ClientConnection, Space, Version};

use super::Mutual;

struct Bench {
    engine: Engine,
    acceptor: Acceptor,
    mutual: Mutual,
}

impl Bench {
    fn new(change: impl FnOnce(&mut handclasp::config::Limits)) -> Self {
        let mutual = Mutual::new();
        let engine = Engine::new(mutual.config(change)).unwrap();
        Self { acceptor: Acceptor::new(&engine.ports()[0], ["h3"]).unwrap(), engine, mutual }
    }

    fn answer(&self, is_proven: bool, now: Moment) -> Answer {
        let mut newcomer = Newcomer::new(loopback());
        newcomer.is_proven = is_proven;
        self.acceptor.answer(newcomer, now)
    }

    fn server(&self) -> Box<Connection> {
        let Answer::Accept(mut server) = self.answer(true, Moment::now()) else {
            panic!("it was not accepted")
        };
        server.set_parameters(b"ours".into());
        server
    }

    /// With its hello.
    fn client(&self) -> (ClientConnection, Vec<u8>) {
        let (config, mut hello) = (self.mutual.client().config.into(), Vec::new());
        let mut client =
            ClientConnection::new(config, Version::V1, NAME.try_into().unwrap(), b"theirs".into()).unwrap();
        client.write_hs(&mut hello);
        (client, hello)
    }
}

fn failure(server: &mut Connection) -> FailureKind {
    let Status::Close(error) = server.review(Waker::noop(), 0, Moment::now()) else { panic!("it goes on") };
    error.downcast::<Failure>().unwrap().kind()
}

#[test]
fn messages_may_be_cut_anywhere_and_none_may_follow_the_last() {
    let bench = Bench::new(|_| {});
    for size in [1, 7, 5000] {
        let (mut server, (mut client, hello), mut last) = (bench.server(), bench.client(), Vec::new());
        hello.chunks(size).for_each(|piece| server.receive(piece, Moment::now()).unwrap());
        for space in [Space::Initial, Space::Handshake] {
            let mut flight = Vec::new();
            assert!(server.send(&mut flight).is_some());
            client.read_hs_in_space(&flight, space).unwrap();
            while client.write_hs(&mut last).is_some() {}
        }
        assert_eq!(
            [server.client_parameters(), client.quic_transport_parameters()].map(Option::unwrap),
            [&b"theirs"[..], b"ours"]
        );
        last.chunks(size).for_each(|piece| server.receive(piece, Moment::now()).unwrap());
        assert!(matches!(server.review(Waker::noop(), 0, Moment::now()), Status::Open(..)));
        assert_eq!((server.receive(&[24], Moment::now()), server.session().is_some()), (Err(10), false));
    }
}

#[test]
fn nothing_is_read_behind_a_hello_under_the_keys_that_anyone_has() {
    let bench = Bench::new(|_| {});
    let certificate = [11, 0, 0, 4, 0, 0, 0, 0];
    for pieces in
        [vec![[&bench.client().1[..], &certificate].concat()], vec![bench.client().1, certificate.into()]]
    {
        let mut server = bench.server();
        assert_eq!(pieces.iter().try_for_each(|piece| server.receive(piece, Moment::now())), Err(10));
        assert_eq!(
            (failure(&mut server), server.send(&mut Vec::new()).is_some()),
            (FailureKind::Protocol, false)
        );
    }
}

#[test]
fn a_garbled_oversized_or_endless_hello_is_counted() {
    let bench = Bench::new(|_| {});
    for (start, kind) in [
        (&[22, 3, 1][..], FailureKind::MalformedHello),
        (&[1, 1, 0, 0], FailureKind::TooLarge),
        (&[1, 0, 0, 2], FailureKind::Protocol),
        (&[1, 0, 0xff, 0xfc], FailureKind::MalformedHello),
    ] {
        let (mut server, before) = (bench.server(), bench.engine.ports()[0].stats().failed(kind));
        let endless = [start].into_iter().chain(std::iter::repeat_n(&[0xff; 4][..], 1 << 14));
        assert!({ endless }.any(|piece| server.receive(piece, Moment::now()).is_err()));
        assert_eq!((failure(&mut server), bench.engine.ports()[0].stats().failed(kind)), (kind, before + 1));
    }
}

#[test]
fn unfinished_hellos_count_against_the_cap_on_bytes() {
    let bench = Bench::new(|limits| limits.max_pending_bytes = 1 << 20);
    let mut servers = Vec::from_iter((0..20).map(|_| bench.server()));
    let unfinished = [&[1, 0, 0xff, 0xff][..], &[0; 60_000]].concat();
    servers.iter_mut().for_each(|server| server.receive(&unfinished, Moment::now()).unwrap());
    assert_eq!(failure(&mut servers[0]), FailureKind::TooManyBytes);
}

#[test]
fn those_that_were_shed_and_have_yet_to_close_are_bounded_too() {
    let bench = Bench::new(|limits| limits.max_pending_handshakes = 4);
    let mut servers = Vec::from_iter((0..8).map(|_| bench.server()));
    assert!(servers[..4].iter_mut().all(|server| failure(server) == FailureKind::TooManyHandshakes));
    assert!(matches!(bench.answer(true, Moment::now()), Answer::Refuse(_)));
    servers.remove(0);
    assert!(matches!(bench.answer(true, Moment::now()), Answer::Accept(_)));
}

#[test]
fn an_unproven_client_sheds_no_one_and_its_turn_comes_free_at_the_deadline() {
    let (bench, now) = (Bench::new(|limits| limits.max_pending_handshakes = 4), Moment::now());
    let crowd = [(); 3].map(|()| bench.server());
    assert!(matches!(bench.answer(false, now), Answer::Retry));
    drop(crowd);
    let after = |seconds| Moment::new(now.instant() + Duration::from_secs(seconds), now.wall());
    assert_eq!(
        [0, 59, 60].map(|seconds| matches!(bench.answer(false, after(seconds)), Answer::Retry)),
        [false, true, false]
    );
}
