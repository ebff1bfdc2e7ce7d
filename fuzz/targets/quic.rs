//! A QUIC handshake over arbitrary CRYPTO data, once in one piece and once cut.
//!
//! The input is a port, three frame lengths, and all that the peer sends. No packet protection lies before the
//! engine here, so these bytes reach client validation too.

#![no_main]

use std::sync::LazyLock;
use std::task::Waker;

use handclasp::config::{ClientValidation, ListenerConfig, PortConfig};
use handclasp::quic::{Acceptor, Answer, Newcomer, Status};
use handclasp::{Engine, Failure, FailureKind, Moment, Profile};
use handclasp_fuzz::{Cuts, Dice, assert_one_line, fixed};
use handclasp_tests::pki::Ca;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut dice = Dice(input);
    let (at, cuts) = (dice.below(SERVED.1.len()), dice.cuts());
    // A client's hello ends its frame, since its next message has other keys.
    let length = dice.0.get(..4).map_or(0, |head| 4 + usize::from(u16::from_be_bytes([head[2], head[3]])));
    let flights = <[_; 2]>::from(dice.0.split_at(length.min(dice.0.len())));
    let (whole, cut) = (run(at, flights, Cuts::NONE), run(at, flights, cuts));
    assert_eq!(whole.sni(), cut.sni());
    // Later, rustls may see from a frame's end that a message is out of turn, before it sees what else is wrong.
    assert!(whole.kind() == cut.kind() || !flights[1].is_empty(), "{whole}; {cut}");
});

fn run(at: usize, flights: [&[u8]; 2], cuts: Cuts) -> Failure {
    let ((engine, acceptors), now, mut out) = (&*SERVED, Moment::now(), Vec::new());
    let (port, mut newcomer) = (&engine.ports()[at], Newcomer::new(([127, 0, 0, 1], 1).into()));
    newcomer.is_proven = true;
    let before = port.stats();
    let Answer::Accept(mut connection) = acceptors[at].answer(newcomer, now) else {
        panic!("nothing was given back")
    };
    for piece in flights.into_iter().flat_map(|flight| cuts.pieces(flight)) {
        if connection.receive(piece, now).is_err() {
            break;
        }
        while connection.send(&mut out).is_some() {}
        assert!(connection.is_handshaking(), "recorded bytes finished a handshake");
    }
    connection.end(FailureKind::PeerClosed, None);
    let Status::Close(error) = connection.review(Waker::noop(), 0, now) else { panic!("it has not ended") };
    let failure = error.downcast::<Failure>().expect("it did not panic");
    drop(connection);
    assert_one_line(&failure.to_string());
    assert_ne!(failure.kind(), FailureKind::Internal, "{failure}");
    assert_eq!(port.stats().failed(failure.kind()), before.failed(failure.kind()) + 1);
    assert_eq!((port.stats().pending(), engine.stats().connections), (0, 0));
    assert!(out.len() < 8192, "{} bytes for a stranger", out.len());
    failure
}

static SERVED: LazyLock<(Engine, Vec<Acceptor>)> = LazyLock::new(|| {
    let server = Ca::new("servers").server_with(&["a.test", "*.b.test"], &rcgen::PKCS_ED25519);
    let port = |name| PortConfig::named(name).certificate(server.certificate());
    let named = ListenerConfig::new().hostname("a.test".parse().unwrap()).certificate(server.certificate());
    let ports = [
        port("open"),
        port("mutual").client_validation(ClientValidation::require(fixed::source(&fixed::ca()))),
        PortConfig::named("strict").profile(Profile::post_quantum()).listener(named),
    ];
    let engine = Engine::new(handclasp_tests::config(ports)).unwrap();
    let acceptors = engine.ports().iter().map(|port| Acceptor::new(port, ["h3"]).unwrap()).collect();
    (engine, acceptors)
});
