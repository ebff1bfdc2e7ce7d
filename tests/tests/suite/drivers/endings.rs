//! Idling, revocation and shutdown: the ways in which the engine ends an open connection.

use std::io::ErrorKind::{self, ConnectionAborted, PermissionDenied, TimedOut};
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant, SystemTime};

use handclasp::config::{ClientMode, ClientValidation, CrlPolicy, Source};
use handclasp::{FailureKind, Version};
use handclasp_tests::mtls::{client, crl, expiring};
use handclasp_tests::pair::take_output;
use handclasp_tests::pki::{Ca, DAY};
use handclasp_tests::wire::{PATIENCE, Tls, ping, wait_until};

use super::{Driver, Plan, assert_closed, hello, limits, pattern, port};

on_drivers!(
    [event_loop: EventLoop, tokio_acceptor: TokioAcceptor, tokio_listener: TokioListener, tokio_current_thread: TokioCurrentThread]
    an_idle_connection_is_reset_and_a_busy_one_is_not,
    a_reload_shortens_the_idling_of_open_connections,
    a_connection_that_was_passed_through_idles_too,
    a_shutdown_keeps_accepting_for_its_delay,
    draining_serves_those_inside_and_ends_with_the_last,
    draining_ends_at_its_timeout,
    a_stop_closes_the_port_and_ends_everyone,
);

on_drivers!(
    [event_loop: EventLoop, tokio_accept: TokioAccept, tokio_acceptor: TokioAcceptor, tokio_listener: TokioListener,
     tokio_current_thread: TokioCurrentThread]
    a_revocation_ends_a_silent_client_and_no_other,
    a_removed_ca_ends_its_silent_clients_and_no_others,
    a_stricter_mode_ends_the_silent_clients_that_it_would_refuse,
    validation_ends_a_connection_that_was_passed_through,
    an_expiry_ends_a_silent_client_even_if_the_port_asks_for_that_later,
);

on_drivers!(
    [event_loop: EventLoop, own_poll: OwnPoll, tokio_accept: TokioAccept, tokio_current_thread: TokioCurrentThread]
    a_revoked_client_gets_nothing_of_what_was_queued_for_it,
);

on_every_driver!(
    a_port_that_now_requires_a_certificate_serves_no_open_connection_without,
    neither_an_expiry_nor_a_stale_crl_ends_a_connection_at_a_later_reload,
);

fn an_idle_connection_is_reset_and_a_busy_one_is_not(driver: Driver) {
    let timeout = Duration::from_secs(1);
    let rig = driver.limited(|limits| limits.idle_timeout = timeout);
    let (mut busy, began, mut idle) = (rig.client().unwrap(), Instant::now(), rig.client().unwrap());
    wait_until("one has gone", || ping(&mut busy).is_ok() && rig.stats().closed_idle > 0);
    assert!(began.elapsed() >= timeout && ping(&mut busy).is_ok());
    assert_reset(&mut idle);
    assert_eq!((rig.ending(), rig.stats().closed_idle), ((4, Err(TimedOut)), 1));
}

fn a_reload_shortens_the_idling_of_open_connections(driver: Driver) {
    let rig = driver.limited(|_| {});
    let mut idle = rig.client().unwrap();
    rig.reload(port(), |limits| limits.idle_timeout = Duration::from_millis(50));
    assert_reset(&mut idle);
    assert_eq!(rig.ending(), (4, Err(TimedOut)));
}

fn a_connection_that_was_passed_through_idles_too(driver: Driver) {
    let rig =
        driver.serve_with(port(), limits(|limits| limits.idle_timeout = Duration::from_millis(50)), |_| {
            Plan::Passthrough
        });
    let _socket = rig.sending(&hello("a.test"));
    assert_eq!((rig.ending().1, rig.stats().closed_idle), (Err(TimedOut), 1));
}

fn a_shutdown_keeps_accepting_for_its_delay(driver: Driver) {
    let rig = driver.limited(|limits| limits.shutdown_delay = PATIENCE * 10);
    rig.control.shutdown();
    (0..3).for_each(|_| drop(rig.client().unwrap()));
}

fn draining_serves_those_inside_and_ends_with_the_last(driver: Driver) {
    let rig = driver.limited(|limits| limits.drain_timeout = PATIENCE * 10);
    let mut inside =
        [rig.client().unwrap(), Tls::new(client(Version::Tls13, None).start("a.test"), rig.sending(b""))];
    rig.control.shutdown();
    wait_until("the port is closed", || TcpStream::connect(rig.address).is_err());
    inside.iter_mut().for_each(|client| ping(client).unwrap());
    drop(inside);
    rig.control.join();
    assert_eq!((rig.stats().closed_at_shutdown, rig.port().stats().open()), (0, 0));
}

fn draining_ends_at_its_timeout(driver: Driver) {
    let rig = driver.limited(|limits| limits.drain_timeout = Duration::from_millis(20));
    let (mut open, mut silent) = (rig.client().unwrap(), rig.sending(b""));
    rig.control.shutdown();
    // Nothing need wait for the drain for it to end.
    assert_reset(&mut open);
    assert_closed(&mut silent);
    rig.control.join();
    rig.await_failures(FailureKind::ShuttingDown, 1);
    assert_eq!((rig.ending(), rig.stats().closed_at_shutdown), ((4, Err(ConnectionAborted)), 1));
}

fn a_stop_closes_the_port_and_ends_everyone(driver: Driver) {
    let rig = driver.limited(|limits| limits.shutdown_delay = PATIENCE * 10);
    let (mut open, mut silent) = (rig.client().unwrap(), rig.sending(b""));
    rig.control.stop();
    assert_reset(&mut open);
    assert_closed(&mut silent);
    wait_until("the port is closed", || TcpStream::connect(rig.address).is_err());
}

fn a_revocation_ends_a_silent_client_and_no_other(driver: Driver) {
    let ca = Ca::new("clients");
    let (good, bad, strict) = (ca.client("good"), ca.client("bad"), ClientValidation::require(ca.source()));
    let rig = driver.serve(port().client_validation(strict.clone()));
    let [mut stays, _goes] = [&good, &bad].map(|leaf| rig.open(&client(Version::Tls13, leaf), "a.test"));
    rig.reload(port().client_validation(strict.crl(crl(&ca, &[&bad]))), |_| {});
    assert_eq!(rig.ending(), (4, Err(PermissionDenied)));
    ping(&mut stays).unwrap();
    assert!(rig.control.stats().is_none_or(|stats| stats.closed_lapsed == 1));
}

fn a_removed_ca_ends_its_silent_clients_and_no_others(driver: Driver) {
    let (kept, dropped) = (Ca::new("kept"), Ca::new("dropped"));
    let after = ClientValidation::require(kept.source());
    let rig = driver.serve(port().client_validation(after.clone().ca(dropped.source())));
    let [mut stays, _goes] =
        [kept, dropped].map(|ca| rig.open(&client(Version::Tls13, &ca.client("deck")), "a.test"));
    rig.reload(port().client_validation(after), |_| {});
    assert_eq!(rig.ending(), (4, Err(PermissionDenied)));
    ping(&mut stays).unwrap();
}

fn a_port_that_now_requires_a_certificate_serves_no_open_connection_without(driver: Driver) {
    let rig = driver.serve(port());
    let mut anonymous = rig.client().unwrap();
    rig.reload(port().client_validation(ClientValidation::require(Ca::new("clients").source())), |_| {});
    assert!(ping(&mut anonymous).is_err());
    assert_eq!(rig.ending(), (4, Err(PermissionDenied)));
}

fn neither_an_expiry_nor_a_stale_crl_ends_a_connection_at_a_later_reload(driver: Driver) {
    let (ca, end) = (Ca::new("clients"), SystemTime::now() + Duration::from_secs(4));
    let strict = ClientValidation::require(ca.source())
        .crl(Source::bytes("crl", ca.crl_until(&[], end)))
        .stale_crl(CrlPolicy::Refuse);
    let rig = driver.serve(port().client_validation(strict.clone()));
    let leaves = [expiring(&ca, "brief", end), ca.client("deck")];
    let mut open = leaves.each_ref().map(|leaf| rig.open(&client(Version::Tls13, leaf), "a.test"));
    wait_until("both have run out", || SystemTime::now() > end + Duration::from_secs(1));
    let changed = port().client_validation(strict.max_lifetime(DAY * 100));
    let _stale = rig.engine.reload(handclasp_tests::config([changed]));
    assert!(rig.port().trust().max_lifetime().is_some());
    assert!(leaves.iter().all(|leaf| ping(&mut rig.dial(&client(Version::Tls13, leaf), "a.test")).is_err()));
    open.iter_mut().for_each(|tls| ping(tls).unwrap());
}

fn an_expiry_ends_a_silent_client_even_if_the_port_asks_for_that_later(driver: Driver) {
    let (ca, expiry) = (Ca::new("clients"), SystemTime::now() + Duration::from_secs(3));
    let rig = driver.serve(port().client_validation(ClientValidation::require(ca.source())));
    let _brief = rig.open(&client(Version::Tls13, &expiring(&ca, "brief", expiry)), "a.test");
    rig.reload(port().client_validation(ClientValidation::require(ca.source()).close_lapsed(true)), |_| {});
    assert_eq!(rig.ending(), (4, Err(PermissionDenied)));
    assert!(SystemTime::now() >= expiry);
}

fn a_stricter_mode_ends_the_silent_clients_that_it_would_refuse(driver: Driver) {
    let (ca, stranger) = (Ca::new("clients"), Ca::new("other").client("deck"));
    let in_mode = |mode| port().client_validation(ClientValidation::new(mode).ca(ca.source()));
    let rig = driver.serve(port());
    let mut unasked = rig.client().unwrap();
    rig.reload(in_mode(ClientMode::InsecureFallback), |_| {});
    let [mut anonymous, _unverified, mut verified] = [None, Some(&stranger), Some(&ca.client("deck"))]
        .map(|leaf| rig.open(&client(Version::Tls13, leaf), "a.test"));

    rig.reload(in_mode(ClientMode::Optional), |_| {});
    assert_eq!(rig.ending(), (4, Err(PermissionDenied)));
    [&mut unasked, &mut anonymous, &mut verified].into_iter().for_each(|tls| ping(tls).unwrap());
    rig.reload(in_mode(ClientMode::Require), |_| {});
    assert_eq!([rig.ending(), rig.ending()], [(8, Err(PermissionDenied)); 2]);
    ping(&mut verified).unwrap();
}

fn validation_ends_a_connection_that_was_passed_through(driver: Driver) {
    let (rig, hello) = (driver.serve_with(port(), limits(|_| {}), |_| Plan::Passthrough), hello("a.test"));
    let mut socket = rig.sending(&hello);
    socket.read_exact(&mut vec![0; hello.len()]).unwrap();
    rig.reload(port(), |_| {});
    ping(&mut socket).unwrap();
    rig.reload(port().client_validation(ClientValidation::require(Ca::new("clients").source())), |_| {});
    assert_eq!(rig.ending(), (hello.len() + 4, Err(PermissionDenied)));
    assert_closed(&mut socket);
}

fn a_revoked_client_gets_nothing_of_what_was_queued_for_it(driver: Driver) {
    let ca = Ca::new("clients");
    let (leaf, strict) = (ca.client("deck"), ClientValidation::require(ca.source()));
    let rig = driver.serve(port().client_validation(strict.clone()));
    let Tls { mut conn, mut sock } = rig.open(&client(Version::Tls13, &leaf), "a.test");
    let quiet = Some(Duration::from_millis(300));
    sock.set_write_timeout(quiet).and_then(|()| sock.set_read_timeout(quiet)).unwrap();
    while conn
        .writer()
        .write_all(&pattern(1 << 20))
        .and_then(|()| sock.write_all(&take_output(&mut conn)))
        .is_ok()
    {}

    // The kernel gets room for the driver's backlog while the driver cannot use it.
    let blocked = rig.block();
    assert_eq!(io::copy(&mut sock, &mut io::sink()).unwrap_err().kind(), ErrorKind::WouldBlock);
    rig.reload(port().client_validation(strict.crl(crl(&ca, &[&leaf]))), |_| {});
    drop(blocked);
    sock.set_read_timeout(Some(PATIENCE)).unwrap();
    assert_closed(&mut sock);
    assert_eq!(rig.ending().1, Err(PermissionDenied));
}

#[track_caller]
fn assert_reset(tls: &mut Tls) {
    assert_eq!(tls.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
}
