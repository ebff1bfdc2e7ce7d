//! The hello reader against rustls: a hello that both take must mean the same to both.
//!
//! The input is a form, three segment lengths, three record lengths, and then the wire bytes (form 0), the body of
//! the message (1) or only its extensions (2). The last two spare the fuzzer the outer lengths.

#![no_main]

use handclasp::internals::{ClientHello, HelloError, HelloReader};
use handclasp_fuzz::{Cuts, Dice};
use rustls::server::{Accepted, Acceptor};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut dice = Dice(input);
    let (form, segments, records) = (dice.below(3), dice.cuts(), dice.cuts());
    let wire = match form {
        0 => dice.0.to_vec(),
        1 => framed(dice.0, records),
        _ => framed(&[&[3, 3][..], &[0; 33], &[0, 2, 0x13, 1, 1, 0], &sized(dice.0)].concat(), records),
    };
    let ((reader, whole), (cut_reader, cut)) = (read(&wire, Cuts::NONE), read(&wire, segments));
    assert_eq!(whole, cut, "the cuts changed the verdict");
    let theirs = accept(&wire);
    if whole != Ok(true) {
        // rustls is lax about records: it takes empty and oversized ones, and skips warnings.
        assert!(form == 0 || theirs.is_none(), "rustls reads a well-framed hello, and we say {whole:?}");
        return;
    }
    assert_eq!(format!("{:?}", reader.parse()), format!("{:?}", cut_reader.parse()));
    match (reader.parse(), theirs) {
        (Ok(ours), Some(theirs)) => compare(&ours, &theirs.client_hello()),
        (Err(error), Some(_)) => panic!("rustls reads it, and we say {error:?}"),
        // rustls knows more extensions, and refuses this hello when its turn comes.
        (Ok(ours), None) => {
            _ = (ours.sni(), ours.version(handclasp::Version::Tls13), ours.shares().count(), ours.ja4())
        }
        (Err(_), None) => {}
    }
});

fn compare(ours: &ClientHello<'_>, theirs: &rustls::server::ClientHello<'_>) {
    let their_name = theirs.server_name().map(|name| name.strip_suffix('.').unwrap_or(name));
    // Refusing a list of names is safe. Reading another name, or none, is not.
    if let Ok(name) = ours.sni() {
        assert_eq!(name.as_ref().map(|name| name.as_str()), their_name);
    }
    assert_eq!(Vec::from_iter(ours.alpn()), Vec::from_iter(theirs.alpn().into_iter().flatten()));
    assert_eq!(Vec::from_iter(ours.suites()), without_grease(theirs.cipher_suites()));
    assert_eq!(Vec::from_iter(ours.schemes()), without_grease(theirs.signature_schemes()));
    assert_eq!(Vec::from_iter(ours.groups()), without_grease(theirs.named_groups().unwrap_or_default()));
    assert!(ours.ja4().bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'), "{:?}", ours.ja4());
}

fn without_grease(codes: &[impl Copy + Into<u16>]) -> Vec<u16> {
    codes
        .iter()
        .map(|code| (*code).into())
        .filter(|code| (0..16).all(|n| *code != 0x0a0a + n * 0x1010))
        .collect()
}

fn read(wire: &[u8], cuts: Cuts) -> (HelloReader, Result<bool, HelloError>) {
    let mut reader = HelloReader::default();
    let verdict = cuts.pieces(wire).map(|piece| reader.push(piece)).find(|verdict| *verdict != Ok(false));
    assert!(wire.starts_with(reader.wire()), "passthrough would send other bytes");
    (reader, verdict.unwrap_or(Ok(false)))
}

fn accept(mut wire: &[u8]) -> Option<Accepted> {
    let mut acceptor = Acceptor::default();
    while acceptor.read_tls(&mut wire).ok()? > 0 {
        if let Some(accepted) = acceptor.accept().ok()? {
            return Some(accepted);
        }
    }
    None
}

fn framed(body: &[u8], records: Cuts) -> Vec<u8> {
    let message = [&[1, 0][..], &sized(body)].concat();
    let payloads = records.pieces(&message).flat_map(|piece| piece.chunks(16_384));
    payloads.flat_map(|payload| [&[22, 3, 1][..], &sized(payload)].concat()).collect()
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u16).to_be_bytes(), bytes].concat()
}
