//! What a handshake costs, counted rather than timed. It is a binary of its own because it replaces the allocator.
//!
//! The bounds are what was measured, with little slack: lower them when you gain, and raise them only on purpose.

use allocation_counter::{AllocationInfo, measure};
use handclasp::config::{ClientValidation, PortConfig};
use handclasp::{Connection, Moment, Port, Step};
use handclasp_tests::client::Client;
use handclasp_tests::pair::{deliver, take_output};
use handclasp_tests::pki::Ca;

/// What the server's side of one handshake allocates through Rust, and keeps.
fn handshake(port: &Port, client: &Client) -> (AllocationInfo, Connection) {
    let (now, mut client, mut out) = (Moment::now(), client.start("a.test"), Vec::with_capacity(1 << 16));
    let (mut hello, mut handshake, mut connection) = (take_output(&mut client), None, None);
    let mut cost = measure(|| {
        let Ok(Step::Hello(hello)) = port.handshake(None, now).receive(&mut hello, now, &mut out) else {
            panic!()
        };
        handshake = hello.accept(now, &mut out).ok();
    });
    deliver(&mut client, &std::mem::replace(&mut out, Vec::with_capacity(1 << 16)), &mut Vec::new()).unwrap();
    let mut finished = take_output(&mut client);
    cost += measure(|| {
        let Ok(Step::Done(done)) = handshake.unwrap().receive(&mut finished, now, &mut out) else { panic!() };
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
        full.count_total <= 122 && full.bytes_current <= 2560 && resumed.count_total <= 130,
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
