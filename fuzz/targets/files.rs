//! Key, certificate, CRL, OCSP and ticket-key files, loaded by an engine and then used.
//!
//! The input is a role and then up to three files. In the last two roles the target signs the bytes as a trusted CA,
//! so that they get past the signature check.

#![no_main]

use std::sync::LazyLock;

use handclasp::config::{
    Allow, CertificateConfig, ClientValidation, CrlPolicy, ListenerConfig, PortConfig, Source,
};
use handclasp::files::TicketKeyFile;
use handclasp::{Engine, Moment, Origin, Version};
use handclasp_fuzz::{Dice, NEXT_FILE, assert_one_line, assert_readable, fixed};
use handclasp_tests::mtls::{NAME, port_config};
use handclasp_tests::pair::{Meeting, Pair, Refused, connect};
use handclasp_tests::pki::{Ca, Leaf, client_params};
use handclasp_tests::{client::Offer, config};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut dice = Dice(input);
    let role = dice.below(7);
    let (first, rest) = split(dice.0);
    let (second, third) = rest.map(split).unzip();
    let source = |bytes: &[u8]| Source::bytes("fuzzed", bytes);
    let trusting = || ClientValidation::require(fixed::source(&PKI.ca));
    match role {
        0 => serve(CertificateConfig::combined(source(dice.0))),
        1 => {
            let pair = CertificateConfig::pair(source(first), source(second.unwrap_or_default()));
            serve(third.flatten().map(source).into_iter().fold(pair, CertificateConfig::ocsp));
        }
        2 => trust(
            rest.map(source).into_iter().fold(ClientValidation::require(source(first)), |v, crl| v.crl(crl)),
        ),
        3 => trust(trusting().pinned(source(dice.0))),
        4 => ticket_keys(dice.0),
        5 => {
            let strict = trusting().missing_crl(CrlPolicy::Refuse).stale_crl(CrlPolicy::Refuse);
            trust(strict.crl(source(&fixed::sign(&PKI.ca, dice.0))));
        }
        _ => identify(&fixed::client(fixed::sign(&PKI.ca, dice.0)), trusting()),
    }
});

/// The pair is served with its own key or is reported, and its neighbour is served either way.
fn serve(certificate: CertificateConfig) {
    let fuzzed = ListenerConfig::new().hostname("fuzzed.test".parse().unwrap()).certificate(certificate);
    let engine = start(PortConfig::named("port").certificate(PKI.server.certificate()).listener(fuzzed));
    let (port, now) = (engine.ports().remove(0), Moment::now());
    let chosen = |name: &str| {
        let explanation = port.explain(Some(&name.parse().unwrap()), now.wall()).unwrap();
        explanation.certificate().map(|chosen| chosen.key_pair().clone())
    };
    assert_eq!(chosen(NAME).unwrap().chain(), PKI.server.chain);
    let Some(pair) = chosen("fuzzed.test") else {
        return assert!(engine.diagnostics().has_errors(), "a pair was dropped in silence");
    };
    assert_one_line(pair.subject());
    let mut meeting = Meeting::new(&port, &offer().client(), "fuzzed.test", now).greet(|_| {}).unwrap();
    // The client may not be able to read a certificate that we serve. If it can, the key must be the right one.
    let wrong_key = rustls::Error::InvalidCertificate(rustls::CertificateError::BadSignature);
    assert_ne!(meeting.client.process_new_packets().err(), Some(wrong_key));
}

/// No file lets a stranger in, and a port that is closed says why.
fn trust(validation: ClientValidation) {
    let engine = start(port_config("port", &PKI.server, validation));
    let summary = engine.ports()[0].trust();
    let certificates = [summary.anchors(), summary.intermediates(), summary.pinned()].concat();
    certificates.iter().for_each(|certificate| assert_one_line(certificate.subject()));
    summary.crls().iter().for_each(|crl| assert_one_line(crl.issuer()));
    if summary.is_closed() {
        assert!(engine.diagnostics().has_errors(), "a port was closed in silence");
    }
    assert!(visit(&engine, &PKI.stranger).is_err(), "a stranger was admitted");
    assert!(visit(&engine, &PKI.member).is_err() || !summary.is_closed(), "a closed port admitted a client");
}

/// Whatever a CA has signed, what we say of it is safe in a log or a header, and the allow-list holds.
fn identify(leaf: &Leaf, validation: ClientValidation) {
    let allow = Allow::new().subject("CN=member").uri("spiffe://a.test/ci/*").dns_name("*.ci.test");
    let Ok(pair) = visit(&start(port_config("port", &PKI.server, validation.allow(allow))), leaf) else {
        return;
    };
    let identity = pair.session().client().verified().expect("`require` admits only the verified");
    for text in [identity.subject(), identity.issuer(), identity.serial(), &identity.client_cert_header()] {
        assert_one_line(text);
    }
    assert_one_line(&identity.forwarded_client_cert_header());
    let in_scope = |uri: &String| {
        let path = uri.strip_prefix("spiffe://a.test/ci/");
        path.is_some_and(|path| path.split('/').all(|segment| !["", ".", ".."].contains(&segment)))
    };
    let in_zone = |name: &String| {
        name.to_ascii_lowercase()
            .split_once('.')
            .is_some_and(|(_, zone)| ["ci.test", "ci.test."].contains(&zone))
    };
    let (uris, names) = (identity.uris(), identity.dns_names());
    // Beyond plain ASCII, it would take RFC 4518 to tell.
    let name = identity.common_name().filter(|_| identity.subject().starts_with("CN="));
    let plain = |name: &str| name.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    let is_member = name.is_some_and(|name| !plain(name) || name.trim().eq_ignore_ascii_case("member"));
    assert!(is_member || uris.iter().any(in_scope) || names.iter().any(in_zone));
}

/// A file that reads is written back without loss, and still reads after a rotation.
fn ticket_keys(bytes: &[u8]) {
    let parse = |bytes: &[u8]| TicketKeyFile::parse(bytes, &Origin::new("fuzzed"));
    let text = |file: &TicketKeyFile| {
        let mut text = Vec::new();
        file.write_to(&mut text).unwrap();
        text
    };
    match parse(bytes) {
        Ok(mut file) => {
            assert_eq!(text(&parse(&text(&file)).unwrap()), text(&file));
            file.rotate(Moment::now().wall());
            parse(&text(&file)).unwrap();
        }
        Err(fault) => assert_readable(&fault.into()),
    }
}

fn start(port: PortConfig) -> Engine {
    let engine = Engine::new_despite_errors(config([port]));
    assert_readable(&engine.diagnostics());
    engine
}

fn visit(engine: &Engine, leaf: &Leaf) -> Result<Pair, Refused> {
    let result = connect(&engine.ports()[0], &offer().client().presenting(leaf), NAME);
    result.inspect_err(|refused| assert_one_line(&refused.failure.to_string()))
}

/// The cheapest handshake.
fn offer() -> Offer {
    Offer { groups: vec![handclasp::Group::X25519], ..Offer::only(Version::Tls13) }
}

fn split(bytes: &[u8]) -> (&[u8], Option<&[u8]>) {
    match bytes.windows(NEXT_FILE.len()).position(|window| window == NEXT_FILE) {
        Some(at) => (&bytes[..at], Some(&bytes[at + NEXT_FILE.len()..])),
        None => (bytes, None),
    }
}

struct Pki {
    ca: fixed::Ca,
    server: Leaf,
    member: Leaf,
    /// Issued by another CA of the same name.
    stranger: Leaf,
}

static PKI: LazyLock<Pki> = LazyLock::new(|| {
    let (ca, other) = (fixed::ca(), Ca::new("fuzz root"));
    let member = fixed::timeless(client_params("member")).signed_by(&fixed::client_key(), &ca).unwrap();
    let member = fixed::client(member.der().to_vec());
    Pki { ca, server: other.server(&[NAME]), member, stranger: other.client("member") }
});
