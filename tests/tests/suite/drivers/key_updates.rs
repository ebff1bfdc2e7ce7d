//! Our answer to a key update goes out ahead of whatever we send next.

use std::io::{self, Write};
use std::process::Command;

use handclasp::Version;
use handclasp_tests::mtls::client;
use handclasp_tests::serve::Site;
use handclasp_tests::tools;
use handclasp_tests::wire::wait_until;

use super::app::{ASKS_FOR_MUCH, reply};
use super::{Driver, port};

on_every_driver!(a_long_reply_in_small_records_follows_a_key_update, so_does_one_in_full_records_and_a_close);

fn a_long_reply_in_small_records_follows_a_key_update(driver: Driver) {
    let Some(openssl) = tools::program_where("openssl", "OpenSSL", "version", |_| true) else { return };
    let rig = driver.serve(port());
    let expected = String::from_utf8(reply(ASKS_FOR_MUCH).into_owned()).unwrap();
    for size in ["512", "4096"] {
        let (mut command, (typed, mut keyboard)) = (Command::new(&openssl), io::pipe().unwrap());
        command.args([
            "s_client",
            "-brief",
            "-tls1_3",
            "-servername",
            "a.test",
            "-maxfraglen",
            size,
            "-connect",
        ]);
        command.arg(rig.address.to_string());
        let mut client = Site::new().spawn_reading(command, typed);
        // The capital asks us to update our key too.
        keyboard.write_all(b"K\n").unwrap();
        client.wait_for_log("KEYUPDATE");
        keyboard.write_all(ASKS_FOR_MUCH).unwrap();
        wait_until("the reply is whole", || {
            client.assert_running();
            client.stdout() == expected
        });
    }
}

fn so_does_one_in_full_records_and_a_close(driver: Driver) {
    let rig = driver.serve(port());
    let mut tls = rig.open(&client(Version::Tls13, None), "a.test");
    let expected = reply(ASKS_FOR_MUCH);
    let mut received = vec![0; expected.len()];
    tls.conn.refresh_traffic_keys().unwrap();
    tls.write_all(ASKS_FOR_MUCH).unwrap();
    io::Read::read_exact(&mut tls, &mut received).unwrap();
    assert!(received == *expected);

    tls.conn.refresh_traffic_keys().unwrap();
    tls.conn.send_close_notify();
    assert_eq!(io::read_to_string(tls).unwrap(), "bye");
}
