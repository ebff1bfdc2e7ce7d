//! The stream driver over a transport in memory, which can do what a socket will not on demand.

use std::io::{self, ErrorKind, Read, Write};
use std::sync::{Arc, OnceLock};

use handclasp::config::ClientValidation;
use handclasp::stream::{Accept, Progress, Stream};
use handclasp::{Cipher, Version};
use handclasp_tests::client::{Client, Offer};
use handclasp_tests::mtls::{Gate, NAME, client, crl};
use handclasp_tests::pair::{deliver, take_output};
use handclasp_tests::pki::Ca;
use rustls::crypto::cipher::OutboundPlainMessage;
use rustls::crypto::tls13::OkmBlock;
use rustls::{ClientConnection, ContentType, ProtocolVersion};

#[test]
fn debug_shows_no_plaintext() {
    let (mut tls, mut stream) = connect(&open_gate(), &Client::default());
    say(&mut tls, &mut stream, b"-secret");
    stream.read_exact(&mut [0]).unwrap();
    let shown = format!("{:?}", stream.try_map(|_| io::Result::Ok(())).unwrap());
    assert!(shown.contains("<6 bytes>") && !shown.contains(&format!("{:?}", b"secret")), "{shown}");
}

#[test]
fn it_wants_to_write_until_its_transport_has_flushed() {
    let (_, mut stream) = connect(&open_gate(), &Client::default());
    stream.get_mut().cannot_flush = true;
    stream.write_all(b"reply").unwrap();
    assert_eq!(stream.flush().unwrap_err().kind(), ErrorKind::WouldBlock);
    assert!(stream.interest().is_writable());
    let sent = stream.get_ref().output.len();
    stream.get_mut().cannot_flush = false;
    stream.flush().unwrap();
    assert_eq!((stream.interest().is_writable(), stream.get_ref().output.len()), (false, sent));
}

#[test]
fn nothing_passes_to_or_from_a_lapsed_client_even_if_it_is_forgiven() {
    let ca = Ca::new("ca");
    let (leaf, strict) = (ca.client("deck"), ClientValidation::require(ca.source()).close_lapsed(true));
    let gate = Gate::new(strict.clone());
    let (mut tls, mut stream) = connect(&gate, &client(Version::Tls13, &leaf));
    say(&mut tls, &mut stream, b"abc");
    stream.read_exact(&mut [0]).unwrap();
    stream.write_all(b"gathered").unwrap();
    stream.get_mut().output.clear();
    for validation in [strict.clone().crl(crl(&ca, &[&leaf])), strict] {
        gate.set(validation);
        let outcomes =
            [stream.flush(), stream.close_write(), stream.read_exact(&mut [0]), stream.write_all(b"x")];
        assert_eq!(outcomes.map(|each| each.unwrap_err().kind()), [ErrorKind::PermissionDenied; 4]);
        assert_eq!(stream.get_ref().output, b"");
    }
}

#[test]
fn a_read_does_not_wait_on_the_transport_of_a_lapsed_client() {
    let ca = Ca::new("ca");
    let (leaf, strict) = (ca.client("deck"), ClientValidation::require(ca.source()).close_lapsed(true));
    let gate = Gate::new(strict.clone());
    let (mut tls, mut stream) = connect(&gate, &client(Version::Tls13, &leaf));
    stream.flush().unwrap();
    say(&mut tls, &mut stream, b"abc");
    gate.set(strict.crl(crl(&ca, &[&leaf])));
    let before = stream.get_ref().input.position();
    assert_eq!(stream.read_exact(&mut [0]).unwrap_err().kind(), ErrorKind::PermissionDenied);
    assert_eq!(stream.get_ref().input.position(), before);
}

#[test]
fn a_close_that_failed_fails_again() {
    let (_, mut stream) = connect(&open_gate(), &Client::default());
    stream.get_mut().input.get_mut().extend([23, 3, 3, 0, 20].into_iter().chain([0; 20]));
    let outcomes = [stream.read_exact(&mut [0]), stream.close_write(), stream.close_write()];
    assert_eq!(outcomes.map(|each| each.unwrap_err().kind()), [ErrorKind::InvalidData; 3]);
}

#[test]
fn records_without_data_cannot_keep_a_read_from_returning() {
    let offer = Offer { ciphers: vec![Cipher::ChaCha20Poly1305], ..Offer::only(Version::Tls13) };
    for (filler, outcome) in [(&b""[..], Err(ErrorKind::InvalidData)), (b"x", Ok(()))] {
        let (mut client, secret) = (offer.client(), Arc::new(TrafficSecret::default()));
        client.config.key_log = secret.clone();
        let (tls, mut stream) = connect(&open_gate(), &client);
        stream.get_mut().input = io::Cursor::new(key_updates(&tls, secret.0.get().unwrap().clone(), filler));
        assert_eq!(stream.read_exact(&mut [0; RUNS]).map_err(|error| error.kind()), outcome);
    }
}

const RUNS: usize = 800;

/// Runs of 30 key updates, with a record of `filler` between them. No real client would make these.
fn key_updates(tls: &ClientConnection, mut secret: Vec<u8>, filler: &[u8]) -> Vec<u8> {
    let suite = tls.negotiated_cipher_suite().unwrap().tls13().unwrap();
    let expand = |secret: &[u8], label: &str, out: &mut [u8]| {
        let lengths = [0, out.len() as u8, 6 + label.len() as u8];
        let expander = suite.hkdf_provider.expander_for_okm(&OkmBlock::new(secret));
        expander.expand_slice(&[&lengths, b"tls13 ", label.as_bytes(), &[0]], out).unwrap();
    };
    let mut wire = Vec::new();
    for update in 0..30 * RUNS {
        let (mut key, mut iv) = ([0; 32], [0; 12]);
        expand(&secret, "key", &mut key);
        expand(&secret, "iv", &mut iv);
        let mut sealer = suite.aead_alg.encrypter(key.into(), iv.into());
        let records = [(ContentType::ApplicationData, filler), (ContentType::Handshake, &[24, 0, 0, 1, 0])];
        for ((typ, payload), number) in records.into_iter().skip(usize::from(update % 30 != 0)).zip(0..) {
            let message =
                OutboundPlainMessage { typ, version: ProtocolVersion::TLSv1_2, payload: payload.into() };
            wire.extend(sealer.encrypt(message, number).unwrap().encode());
        }
        expand(&secret.clone(), "traffic upd", &mut secret);
    }
    wire
}

#[derive(Debug, Default)]
struct TrafficSecret(OnceLock<Vec<u8>>);

impl rustls::KeyLog for TrafficSecret {
    fn log(&self, label: &str, _: &[u8], secret: &[u8]) {
        if label == "CLIENT_TRAFFIC_SECRET_0" {
            self.0.set(secret.to_vec()).unwrap();
        }
    }
}

fn open_gate() -> Gate {
    Gate::new(ClientValidation::default())
}

fn connect(gate: &Gate, client: &Client) -> (ClientConnection, Stream<Memory>) {
    let (mut tls, mut progress) =
        (client.start(NAME), Progress::Pending(Accept::new(&gate.port(), Memory::default(), None)));
    loop {
        progress = match progress {
            Progress::Pending(mut accept) => {
                deliver(&mut tls, &std::mem::take(&mut accept.get_mut().output), &mut Vec::new()).unwrap();
                accept.get_mut().input.get_mut().extend(take_output(&mut tls));
                accept.advance().unwrap()
            }
            Progress::Hello(paused) => paused.accept().unwrap(),
            Progress::Done(stream) => return (tls, stream),
        };
    }
}

fn say(tls: &mut ClientConnection, stream: &mut Stream<Memory>, data: &[u8]) {
    tls.writer().write_all(data).unwrap();
    stream.get_mut().input.get_mut().extend(take_output(tls));
}

#[derive(Default)]
struct Memory {
    input: io::Cursor<Vec<u8>>,
    output: Vec<u8>,
    /// As for a `BufWriter` over a full socket.
    cannot_flush: bool,
}

impl Read for Memory {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Some(self.input.read(buffer)?).filter(|count| *count > 0).ok_or(ErrorKind::WouldBlock.into())
    }
}

impl Write for Memory {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.output.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.cannot_flush { Err(ErrorKind::WouldBlock.into()) } else { Ok(()) }
    }
}
