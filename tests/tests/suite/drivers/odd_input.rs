//! What few clients send: plain HTTP, urgent bytes and requests to renegotiate.

use std::io::{self, Read, Write};

use handclasp::{Cipher, Version};
use handclasp_tests::client::{Client, Offer};
use handclasp_tests::pair::take_output;
use handclasp_tests::wire::{Tls, ping, tcp};
use rustls::crypto::cipher::OutboundPlainMessage;
use rustls::{ConnectionTrafficSecrets, ContentType, ProtocolVersion, SupportedCipherSuite};
use socket2::SockRef;

use super::{Driver, hello, port};

on_every_driver!(a_request_to_renegotiate_gets_its_warning);

on_drivers!(
    [event_loop: EventLoop, own_poll: OwnPoll, tokio_acceptor: TokioAcceptor, tokio_listener: TokioListener]
    plain_http_can_be_answered,
);

on_drivers!(
    [event_loop: EventLoop, own_poll: OwnPoll, tokio_current_thread: TokioCurrentThread]
    an_urgent_byte_stalls_no_read,
);

fn a_request_to_renegotiate_gets_its_warning(driver: Driver) {
    let offer = Offer { ciphers: vec![Cipher::EcdsaChaCha20Poly1305], ..Offer::only(Version::Tls12) };
    let (rig, mut client) = (driver.serve(port()), offer.client());
    client.config.enable_secret_extraction = true;
    let Tls { conn, mut sock } = rig.open(&client, "a.test");
    let Some(SupportedCipherSuite::Tls12(suite)) = conn.negotiated_cipher_suite() else { panic!() };
    let (number, ConnectionTrafficSecrets::Chacha20Poly1305 { key, iv }) =
        conn.dangerous_extract_secrets().unwrap().tx
    else {
        panic!()
    };
    let hello = hello("a.test");
    let message = OutboundPlainMessage {
        typ: ContentType::Handshake,
        version: ProtocolVersion::TLSv1_2,
        payload: hello[5..].into(),
    };
    sock.write_all(
        &suite.aead_alg.encrypter(key, iv.as_ref(), &[]).encrypt(message, number).unwrap().encode(),
    )
    .unwrap();
    let mut header = [0; 5];
    sock.read_exact(&mut header).unwrap();
    // An alert: two bytes and their tag.
    assert_eq!(header, [21, 3, 3, 0, 18]);
}

fn plain_http_can_be_answered(driver: Driver) {
    let rig = driver.serve(port());
    let answer = io::read_to_string(rig.sending(b"GET /a HTTP/1.1\r\n\r\n")).unwrap();
    assert_eq!((&*answer, &*rig.event()), ("use HTTPS for GET /a HTTP/1.1\r\n\r\n", "refused plain_http"));
}

fn an_urgent_byte_stalls_no_read(driver: Driver) {
    let rig = driver.serve(port());
    let (mut open, blocked) = (rig.client().unwrap(), rig.block());
    let mut new = Tls::new(Client::default().start("a.test"), tcp(rig.address));
    open.conn.writer().write_all(b"around the mark").unwrap();
    for tls in [&mut open, &mut new] {
        let wire = take_output(&mut tls.conn);
        tls.sock.write_all(&wire[..9]).unwrap();
        SockRef::from(&tls.sock).send_out_of_band(b"!").unwrap();
        tls.sock.write_all(&wire[9..]).unwrap();
    }
    drop(blocked);
    let mut echoed = [0; 15];
    open.read_exact(&mut echoed).unwrap();
    assert_eq!(&echoed, b"around the mark");
    ping(&mut new).unwrap();
}
