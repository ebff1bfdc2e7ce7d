use std::io::{ErrorKind, Read, Write};
use std::net::Shutdown;
use std::time::Duration;

use handclasp::Version;
use handclasp::config::ClientValidation;
use handclasp_tests::client::Client;
use handclasp_tests::config;
use handclasp_tests::mtls::{client, crl};
use handclasp_tests::pair::{deliver, take_output};
use handclasp_tests::pki::Ca;
use handclasp_tests::wire::{PATIENCE, Tls, ping, wait_until};
use rustls::AlertDescription;

use super::app::GREETER;
use super::{Driver, alert_in, pattern, port};

on_every_driver!(
    a_client_that_does_not_read_is_held_back_and_loses_nothing,
    the_reply_follows_the_client_s_half_close,
    the_client_is_heard_after_our_half_close,
    data_and_a_close_may_come_with_the_last_flight,
    truncation_is_an_error_behind_the_data,
    a_damaged_record_gets_an_alert,
    a_revoked_client_is_served_no_more_unless_the_port_says_so,
    a_damaged_record_after_our_half_close_is_an_error,
);

fn a_client_that_does_not_read_is_held_back_and_loses_nothing(driver: Driver) {
    let rig = driver.serve(port());
    let Tls { mut conn, mut sock } = rig.open(&Client::default(), "a.test");
    let (piece, mut pieces, mut unsent) = (pattern(1 << 20), 0, Vec::new());
    sock.set_write_timeout(Some(Duration::from_millis(200))).unwrap();
    loop {
        if unsent.is_empty() {
            pieces += 1;
            assert!(pieces < 200, "the server takes more than socket buffers can hold");
            conn.writer().write_all(&piece).unwrap();
            unsent = take_output(&mut conn);
        }
        match sock.write(&unsent) {
            Ok(count) => drop(unsent.drain(..count)),
            Err(error) => break assert!(matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut)),
        }
    }
    sock.set_write_timeout(Some(PATIENCE)).unwrap();
    let mut writer = sock.try_clone().unwrap();
    let rest = std::thread::spawn(move || writer.write_all(&unsent).unwrap());

    // Nothing more is sent, so the tail must come without being pushed.
    let (mut echoed, mut wire) = (Vec::new(), vec![0; 1 << 16]);
    while echoed.len() < pieces * piece.len() {
        let count = sock.read(&mut wire).unwrap();
        assert_ne!(count, 0);
        deliver(&mut conn, &wire[..count], &mut echoed).unwrap();
    }
    rest.join().unwrap();
    assert!(echoed.chunks(piece.len()).all(|each| each == piece));
}

fn the_reply_follows_the_client_s_half_close(driver: Driver) {
    let rig = driver.serve(port());
    for &version in Version::ALL {
        let (mut tls, request) = (rig.open(&client(version, None), "a.test"), pattern(50_000));
        tls.write_all(&request).unwrap();
        half_close(&mut tls);
        assert!(read_all(&mut tls) == [&request, &b"bye"[..]].concat());
        assert_eq!(rig.ending(), (50_004, Ok(())));
    }
}

fn the_client_is_heard_after_our_half_close(driver: Driver) {
    let rig = driver.serve(port());
    for &version in Version::ALL {
        let mut tls = rig.dial(&client(version, None), GREETER);
        assert_eq!(read_all(&mut tls), b"hello");
        tls.conn.writer().write_all(&pattern(300_000)).unwrap();
        half_close(&mut tls);
        assert_eq!(rig.ending(), (300_000, Ok(())));
    }
}

fn data_and_a_close_may_come_with_the_last_flight(driver: Driver) {
    let rig = driver.serve(port());
    let mut tls = super::pause::greet(&rig, "a.test");
    while tls.conn.is_handshaking() {
        assert_ne!(tls.conn.read_tls(&mut tls.sock).unwrap(), 0);
        tls.conn.process_new_packets().unwrap();
    }
    tls.conn.writer().write_all(b"early ").unwrap();
    half_close(&mut tls);
    assert_eq!((&*read_all(&mut tls), rig.ending()), (&b"early bye"[..], (6, Ok(()))));
}

fn truncation_is_an_error_behind_the_data(driver: Driver) {
    let rig = driver.serve(port());
    for cut in [0, 1, 10] {
        let mut tls = rig.open(&Client::default(), "a.test");
        tls.conn.writer().write_all(b"whole").unwrap();
        let mut wire = take_output(&mut tls.conn);
        tls.conn.writer().write_all(b"cut short").unwrap();
        wire.extend(&take_output(&mut tls.conn)[..cut]);
        tls.sock.write_all(&wire).unwrap();
        tls.sock.shutdown(Shutdown::Write).unwrap();
        assert_eq!(rig.ending(), (9, Err(ErrorKind::UnexpectedEof)));
        tls.read_to_end(&mut Vec::new()).expect_err("the client must not see a clean end either");
    }
}

fn a_damaged_record_gets_an_alert(driver: Driver) {
    let rig = driver.serve(port());
    let mut tls = rig.open(&Client::default(), "a.test");
    send_damaged(&mut tls);
    assert_eq!(rig.ending(), (4, Err(ErrorKind::InvalidData)));
    assert_eq!(alert_in(&tls.read(&mut [0]).unwrap_err()), AlertDescription::BadRecordMac);
}

fn a_damaged_record_after_our_half_close_is_an_error(driver: Driver) {
    let rig = driver.serve(port());
    let mut tls = rig.dial(&Client::default(), GREETER);
    assert_eq!(read_all(&mut tls), b"hello");
    send_damaged(&mut tls);
    assert_eq!(rig.ending(), (0, Err(ErrorKind::InvalidData)));
}

fn send_damaged(tls: &mut Tls) {
    tls.conn.writer().write_all(b"data").unwrap();
    let mut wire = take_output(&mut tls.conn);
    *wire.last_mut().unwrap() ^= 1;
    tls.sock.write_all(&wire).unwrap();
}

fn half_close(tls: &mut Tls) {
    tls.conn.send_close_notify();
    tls.sock.write_all(&take_output(&mut tls.conn)).unwrap();
    tls.sock.shutdown(Shutdown::Write).unwrap();
}

fn read_all(tls: &mut Tls) -> Vec<u8> {
    let mut data = Vec::new();
    tls.read_to_end(&mut data).unwrap();
    data
}

fn a_revoked_client_is_served_no_more_unless_the_port_says_so(driver: Driver) {
    let ca = Ca::new("clients");
    let (good, bad, require) = (ca.client("good"), ca.client("bad"), ClientValidation::require(ca.source()));
    let rig = driver.serve(port().client_validation(require.clone()));
    let [mut stays, mut goes] = [&good, &bad].map(|leaf| rig.open(&client(Version::Tls13, leaf), "a.test"));
    let revoking = require.crl(crl(&ca, &[&bad]));
    assert!(
        !rig.engine
            .reload(config([port().client_validation(revoking.clone().close_untrusted(false))]))
            .has_errors()
    );
    ping(&mut goes).unwrap();
    assert!(!rig.engine.reload(config([port().client_validation(revoking)])).has_errors());
    wait_until("it is cut off", || ping(&mut goes).is_err());
    ping(&mut stays).unwrap();
}
