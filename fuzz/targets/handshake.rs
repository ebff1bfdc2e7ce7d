//! The whole handshake over arbitrary bytes, once in one piece and once cut.
//!
//! The input is a port, three segment lengths, and all that the peer sends. TLS 1.2 sends client certificates in the
//! clear, so these bytes reach client validation too.

#![no_main]

use std::net::SocketAddr;
use std::sync::LazyLock;

use handclasp::config::{ClientMode, ClientValidation, ListenerConfig, PortConfig, ProxyProtocol};
use handclasp::{Engine, Failure, Moment, Port, Profile, Step};
use handclasp_fuzz::{Cuts, Dice, assert_one_line, fixed};
use handclasp_tests::pki::Ca;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut dice = Dice(input);
    let (port, cuts) = (&PORTS[dice.below(PORTS.len())], dice.cuts());
    let (whole, cut) = (run(port, dice.0, Cuts::NONE), run(port, dice.0, cuts));
    assert_eq!(
        (whole.kind(), whole.sni(), whole.peer()),
        (cut.kind(), cut.sni(), cut.peer()),
        "{whole}; {cut}"
    );
});

fn run(port: &Port, wire: &[u8], cuts: Cuts) -> Failure {
    let (before, mut out) = (port.stats(), Vec::new());
    let failure = drive(port, wire, cuts, &mut out).unwrap_or_else(|failure| failure);
    assert_one_line(&failure.to_string());
    assert_ne!(failure.kind().name(), "internal", "{failure}");
    assert_eq!(port.stats().failed(failure.kind()), before.failed(failure.kind()) + 1);
    assert_eq!(port.stats().pending(), 0);

    assert!(out.len() < 8192, "{} bytes for a stranger", out.len());
    let mut records = &out[..];
    while let &[20..=23, 3, _, high, low, ref rest @ ..] = records {
        records = &rest[u16::from_be_bytes([high, low]).into()..];
    }
    assert!(records.is_empty(), "we sent something other than whole records");
    failure
}

/// Ends in a failure either way: the peer closes when its bytes run out.
fn drive(port: &Port, wire: &[u8], cuts: Cuts, out: &mut Vec<u8>) -> Result<Failure, Failure> {
    let now = Moment::now();
    let mut handshake = port.handshake(SocketAddr::from(([127, 0, 0, 1], 1)), now);
    let (deadline, mut received) = (handshake.deadline(), 0);
    for piece in cuts.pieces(wire) {
        handshake = match handshake.receive(&mut piece.to_vec(), now, out)? {
            Step::Pending(handshake) => handshake,
            Step::Hello(hello) => {
                assert!(out.is_empty(), "we spoke before the pause");
                hello.accept(now, out)?
            }
            Step::Done(connection) => panic!("recorded bytes finished a handshake: {connection:?}"),
        };
        received += piece.len();
        assert_eq!(handshake.deadline(), deadline);
        assert!(handshake.buffered() <= 8 * received + 20_000, "{} for {received}", handshake.buffered());
    }
    Ok(handshake.peer_closed())
}

static PORTS: LazyLock<Vec<Port>> = LazyLock::new(|| {
    let server = Ca::new("servers").server_with(&["a.test", "*.b.test"], &rcgen::PKCS_ED25519);
    let port = |name| PortConfig::named(name).certificate(server.certificate());
    let validating = |mode: ClientMode| {
        port(mode.name()).client_validation(ClientValidation::new(mode).ca(fixed::source(&fixed::ca())))
    };
    let named = ListenerConfig::new().hostname("a.test".parse().unwrap()).certificate(server.certificate());
    let ports = [
        port("open"),
        validating(ClientMode::Require),
        validating(ClientMode::InsecureFallback),
        port("proxied").accept_proxy_protocol(ProxyProtocol::from_networks(["127.0.0.0/8"]).unwrap()),
        PortConfig::named("strict").profile(Profile::post_quantum()).alpn(["h2"]).listener(named),
    ];
    Engine::new(handclasp_tests::config(ports)).unwrap().ports()
});
