//! What an admitted client does next: data, key updates, closes and damaged records.

use std::io::Write;

use handclasp_fuzz::{Dice, assert_one_line};
use handclasp_tests::pair::{Pair, take_output};

pub fn segment(dice: &mut Dice) -> usize {
    if dice.one_in(2) { usize::from(dice.byte()) + 1 } else { usize::MAX }
}

pub fn exchange(pair: &mut Pair, dice: &mut Dice) {
    for _ in 0..dice.pick(&[0, 0, 0, 1, 2, 4]) {
        let length = dice.pick(&[1, 0, 300, 16_383, 16_384, 16_385, 33_000]);
        let data = b"0123456789a".repeat(3000)[..length].to_vec();
        match dice.below(5) {
            0 => assert!(pair.upload(&data, segment(dice)) == data),
            1 => assert!(pair.download(&data) == data),
            // TLS 1.2 has no key updates.
            2 => _ = pair.client.refresh_traffic_keys(),
            3 => return close(pair, &data, dice),
            _ => return damage(pair, &data, dice),
        }
    }
}

/// Our close leaves the client's direction open.
fn close(pair: &mut Pair, data: &[u8], dice: &mut Dice) {
    pair.server.close_write(&mut Vec::new()).unwrap();
    pair.client.writer().write_all(data).unwrap();
    pair.client.send_close_notify();
    let (mut received, mut out) = (Vec::new(), Vec::new());
    for piece in take_output(&mut pair.client).chunks_mut(segment(dice)) {
        pair.server.decrypt(piece, &mut received, &mut out).unwrap();
    }
    assert!(received == data && pair.server.peer_has_closed());
    assert!(out.is_empty(), "a record followed our close_notify");
}

/// A changed byte yields no data that was not sent, and an error is final.
fn damage(pair: &mut Pair, data: &[u8], dice: &mut Dice) {
    if dice.one_in(2) {
        pair.server.close_write(&mut Vec::new()).unwrap();
    }
    pair.client.writer().write_all(data).unwrap();
    pair.client.send_close_notify();
    let mut wire = take_output(&mut pair.client);
    let at = usize::from(u16::from_le_bytes([dice.byte(), dice.byte()])) % wire.len();
    wire[at] ^= dice.byte().max(1);
    let (mut received, mut failed) = (Vec::new(), false);
    for piece in wire.chunks_mut(segment(dice)) {
        let result = pair.server.decrypt(piece, &mut received, &mut Vec::new());
        assert!(result.is_err() || !failed, "the connection recovered from an error");
        failed = result.inspect_err(|error| assert_one_line(&error.to_string())).is_err();
    }
    assert!(data.starts_with(&received));
    assert!(!pair.server.peer_has_closed() || received == data, "a clean close after lost data");
}
