//! Connections that the handler has closed, and that the worker sees to their end.

use std::io::{self, ErrorKind, Read};
use std::time::Duration;

use handclasp::config::ClientValidation;
use handclasp_tests::client::Client;
use handclasp_tests::mtls::crl;
use handclasp_tests::pki::Ca;
use handclasp_tests::wire::{dial, wait_until};

use super::{Rig, config, port};

#[test]
fn a_connection_that_only_lingers_makes_way() {
    let rig = Rig::new(1, |limits| limits.max_connections = Some(1));
    let mut lingering = dial(rig.address, &Client::default(), "bye.test");
    assert_eq!(io::read_to_string(&mut lingering).unwrap(), "bye");
    wait_until("a client gets in", || rig.client().is_ok());
    assert_eq!(rig.server.stats().closed_lingering, 1);
}

#[test]
fn a_client_that_never_reads_its_last_data_is_reset_and_counted() {
    let rig = Rig::new(1, |limits| limits.idle_timeout = Duration::from_millis(200));
    let mut client = dial(rig.address, &Client::default(), "flood.test");
    client.read_exact(&mut [0]).unwrap();
    wait_until("it is given up", || rig.server.stats().closed_idle == 1);
    assert_eq!(io::copy(&mut client, &mut io::sink()).unwrap_err().kind(), ErrorKind::ConnectionReset);
}

#[test]
fn data_that_a_shutdown_cuts_off_is_counted() {
    let rig = Rig::new(1, |limits| limits.drain_timeout = Duration::ZERO);
    let mut client = dial(rig.address, &Client::default(), "flood.test");
    client.read_exact(&mut [0]).unwrap();
    wait_until("the handler has closed it", || rig.stats().open() == 0);
    rig.server.shutdown();
    rig.server.join().unwrap();
    // The kernel may yet have taken the rest, and then nothing is lost.
    let lost = io::copy(&mut client, &mut io::sink()).is_err();
    assert_eq!(rig.server.stats().closed_at_shutdown, u64::from(lost));
}

#[test]
fn a_client_that_is_revoked_does_not_get_the_rest_of_a_closed_reply() {
    let ca = Ca::new("clients");
    let (leaf, strict) = (ca.client("deck"), ClientValidation::require(ca.source()).close_lapsed(true));
    let rig = Rig::with_port(port().client_validation(strict.clone()), 1, |_| {});
    let mut client = dial(rig.address, &Client::default().presenting(&leaf), "flood.test");
    client.read_exact(&mut [0]).unwrap();
    wait_until("the handler has closed it", || rig.stats().open() == 0);
    assert!(
        !rig.engine
            .reload(config(port().client_validation(strict.crl(crl(&ca, &[&leaf]))), |_| {}))
            .has_errors()
    );
    wait_until("it is cut off", || rig.server.stats().closed_lapsed == 1);
    assert_eq!(io::copy(&mut client, &mut io::sink()).unwrap_err().kind(), ErrorKind::ConnectionReset);
}
