//! An established connection: record sizes, key updates, half-close and damage.

use std::io::{ErrorKind, Read, Write};

use handclasp::Version;
use handclasp::config::PortConfig;
use handclasp_tests::client::Offer;
use handclasp_tests::pair::{Pair, connect, deliver, take_output};
use handclasp_tests::pki::Ca;
use rustls::AlertDescription;

fn pair(version: Version) -> Pair {
    let port = handclasp_tests::port(
        PortConfig::named("p").certificate(Ca::new("ca").server(&["a.test"]).certificate()),
    );
    connect(&port, &Offer::only(version).client(), "a.test").unwrap()
}

#[test]
fn data_of_every_edge_size_passes_both_ways() {
    for version in Version::ALL {
        let mut pair = pair(*version);
        for size in [0, 1, 16_383, 16_384, 16_385, 32_768, 200_001] {
            let data = Vec::from_iter((0..size).map(|index| (index % 251) as u8));
            assert!(pair.upload(&data, 1460) == data && pair.upload(&data, usize::MAX) == data);
            assert!(pair.download(&data) == data);
        }
    }
}

#[test]
fn key_updates_are_followed_and_answered() {
    let mut pair = pair(Version::Tls13);
    for _ in 0..40 {
        pair.client.refresh_traffic_keys().unwrap();
        assert_eq!(pair.upload(b"up", 3), b"up");
        assert_eq!(pair.download(b"down"), b"down");
    }
}

#[test]
fn a_close_may_be_the_first_thing_to_follow_a_key_update() {
    let (mut pair, mut out) = (pair(Version::Tls13), Vec::new());
    pair.client.refresh_traffic_keys().unwrap();
    assert_eq!(pair.upload(b"up", 3), b"up");
    pair.server.encrypt(b"", &mut out).unwrap();
    pair.server.close_write(&mut out).unwrap();
    deliver(&mut pair.client, &out, &mut Vec::new()).unwrap();
    assert_eq!(pair.client.reader().read(&mut [0]).unwrap(), 0);
}

#[test]
fn we_can_write_while_half_a_record_waits() {
    let mut pair = pair(Version::Tls13);
    pair.client.writer().write_all(b"split").unwrap();
    let (mut wire, mut plaintext) = (take_output(&mut pair.client), Vec::new());
    let (head, tail) = wire.split_at_mut(9);
    pair.server.decrypt(head, &mut plaintext, &mut Vec::new()).unwrap();
    assert_eq!(pair.download(b"meanwhile"), b"meanwhile");
    pair.server.decrypt(tail, &mut plaintext, &mut Vec::new()).unwrap();
    assert_eq!(plaintext, b"split");
}

#[test]
fn each_direction_closes_on_its_own() {
    for version in Version::ALL {
        let mut first = pair(*version);
        first.client.send_close_notify();
        assert!(first.upload(b"", 1).is_empty() && first.server.peer_has_closed());
        assert_eq!(first.download(b"reply"), b"reply");

        let (mut second, mut out) = (pair(*version), Vec::new());
        second.server.close_write(&mut out).unwrap();
        deliver(&mut second.client, &out, &mut Vec::new()).unwrap();
        assert_eq!(second.client.reader().read(&mut [0]).unwrap(), 0);
        assert_eq!(second.upload(b"more", usize::MAX), b"more");
        assert_eq!(second.server.encrypt(b"x", &mut out).unwrap_err().kind(), ErrorKind::BrokenPipe);
    }
}

#[test]
fn damage_gets_an_alert_keeps_what_came_before_and_is_final() {
    let mut pair = pair(Version::Tls13);
    pair.client.writer().write_all(b"good").unwrap();
    pair.client.writer().write_all(b"bad").unwrap();
    let (mut wire, mut plaintext, mut out) = (take_output(&mut pair.client), Vec::new(), Vec::new());
    *wire.last_mut().unwrap() ^= 1;
    assert_eq!(
        pair.server.decrypt(&mut wire, &mut plaintext, &mut out).unwrap_err().kind(),
        ErrorKind::InvalidData
    );
    assert_eq!(plaintext, b"good");
    assert_eq!(
        deliver(&mut pair.client, &out, &mut Vec::new()),
        Err(rustls::Error::AlertReceived(AlertDescription::BadRecordMac))
    );
    assert!(pair.server.decrypt(&mut wire, &mut plaintext, &mut out).is_err());
    assert!(pair.server.close_write(&mut out).is_err());
}
