//! What a handshake costs, counted rather than timed. It is a binary of its own because it replaces the allocator.
//!
//! The bounds are what was measured, with little slack: lower them when you gain, and raise them only on purpose.

use allocation_counter::{AllocationInfo, measure};
use handclasp::config::{ClientMode, ClientValidation, PortConfig};
use handclasp::{Connection, Handshake, Moment, Port, Step, Version};
use handclasp_tests::client::Client;
use handclasp_tests::mtls::client;
use handclasp_tests::pair::{deliver, take_output};
use handclasp_tests::pki::{Ca, client_params};
use rustls::ClientConnection;

/// The server's answer to the client's hello: its cost, the handshake, and the client that has read it.
fn greet(port: &Port, client: &Client, now: Moment) -> (AllocationInfo, Handshake, ClientConnection) {
    let (mut client, mut out) = (client.start("a.test"), Vec::with_capacity(1 << 16));
    let (mut hello, mut handshake) = (take_output(&mut client), None);
    let cost = measure(|| {
        let Ok(Step::Hello(hello)) = port.handshake(None, now).receive(&mut hello, now, &mut out) else {
            panic!()
        };
        handshake = hello.accept(now, &mut out).ok();
    });
    deliver(&mut client, &out, &mut Vec::new()).unwrap();
    (cost, handshake.unwrap(), client)
}

/// What the server's side of one handshake allocates through Rust, and keeps.
fn handshake(port: &Port, client: &Client) -> (AllocationInfo, Connection) {
    let (now, mut out, mut connection) = (Moment::now(), Vec::with_capacity(1 << 16), None);
    let (mut cost, handshake, mut client) = greet(port, client, now);
    let mut finished = take_output(&mut client);
    cost += measure(|| {
        let Ok(Step::Done(done)) = handshake.receive(&mut finished, now, &mut out) else { panic!() };
        connection = Some(done);
    });
    deliver(&mut client, &out, &mut Vec::new()).unwrap();
    (cost, connection.unwrap())
}

fn port(clients: ClientValidation) -> Port {
    let certificate = Ca::new("ca").server(&["a.test"]).certificate();
    let port =
        handclasp_tests::port(PortConfig::named("p").client_validation(clients).certificate(certificate));
    // What is set up once, on first use, is not a handshake's cost.
    drop(handclasp_tests::pair::connect(&port, &Client::default(), "a.test"));
    port
}

#[test]
fn a_handshake_allocates_little_and_an_idle_connection_keeps_no_buffer() {
    let (port, client) = (port(ClientValidation::default()), Client::default());
    let (full, _connection) = handshake(&port, &client);
    let (resumed, connection) = handshake(&port, &client);
    assert!(connection.session().resumed());
    assert!(
        full.count_total <= 114 && full.bytes_current <= 2576 && resumed.count_total <= 122,
        "{full:?} {resumed:?}"
    );
}

#[test]
fn a_returning_client_s_chain_is_not_parsed_again() {
    let ca = Ca::new("clients");
    let (port, leaf) = (port(ClientValidation::require(ca.source())), ca.client("deck"));
    let [first, returning] =
        [(); 2].map(|()| handshake(&port, &Client::default().presenting(&leaf)).0.count_total);
    assert!(first <= 208 && returning <= 146, "{first} {returning}");
}

#[test]
fn what_a_stranger_makes_a_handshake_hold_counts_against_the_cap() {
    let (ca, stranger) = (Ca::new("clients"), Ca::new("stranger"));
    // Their names go out in our flight, which rustls keeps too.
    let many = (0..180).map(|number| Ca::new(&format!("{number:060}")).source());
    let port = port(
        many.fold(ClientValidation::new(ClientMode::InsecureFallback).ca(ca.source()), ClientValidation::ca),
    );
    let der = |content: Vec<u8>, tag| {
        [vec![tag, 0x82], (content.len() as u16).to_be_bytes().into(), content].concat()
    };
    let points = [0x31, 0xa1, 0xa0, 0x30, 0x30].into_iter().fold([0x30, 5, 6, 1, 0, 5, 0].repeat(8500), der);
    let mut params = client_params("wordy");
    params.custom_extensions.push(rcgen::CustomExtension::from_oid_content(&[2, 5, 29, 31], points));
    let wordy = stranger.issue(params, &rcgen::KeyPair::generate().unwrap());
    let mut crumbs = stranger.client("crumbs");
    crumbs.chain.extend(vec![vec![0].into(); 15_000]);

    for &version in Version::ALL {
        let mut long_hello = client(version, None);
        long_hello.config.alpn_protocols = Vec::from_iter((0..240).map(|each| vec![each; 250]));
        for (what, client, refused) in [
            ("a short hello", client(version, None), false),
            ("a long hello", long_hello, false),
            ("an extension of many parts", client(version, &wordy), false),
            ("15,000 certificates", client(version, &crumbs), true),
        ] {
            let (held, counted) = stall(&port, &client);
            assert_eq!(counted.is_none(), refused, "{version}, {what}");
            assert!(
                held < counted.unwrap_or(0) as i64 + 16_384,
                "{version}, {what}: holds {held}, counts {counted:?}"
            );
        }
    }
}

/// What a handshake holds once all but the last byte of the client's has come, and what it says that it holds.
fn stall(port: &Port, client: &Client) -> (i64, Option<usize>) {
    let (now, mut out, mut step) = (Moment::now(), Vec::with_capacity(1 << 16), None);
    let (mut cost, handshake, mut client) = greet(port, client, now);
    let mut flight = take_output(&mut client);
    flight.pop();
    cost += measure(|| step = Some(handshake.receive(&mut flight, now, &mut out)));
    let counted =
        if let Some(Ok(Step::Pending(handshake))) = &step { Some(handshake.buffered()) } else { None };
    (cost.bytes_current, counted)
}
