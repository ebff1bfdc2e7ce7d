//! One set of behaviours, demanded of every driver over real loopback sockets.

/// Makes each function, which takes a [`Driver`], a test for every driver.
macro_rules! on_every_driver {
    ($($test:ident),* $(,)?) => {
        on_drivers!(
            [event_loop: EventLoop, own_poll: OwnPoll, tokio_accept: TokioAccept, tokio_acceptor: TokioAcceptor,
             tokio_listener: TokioListener, tokio_current_thread: TokioCurrentThread]
            $($test),*
        );
    };
}

macro_rules! on_drivers {
    ($drivers:tt $($test:ident),* $(,)?) => { $(on_drivers!(@one $test $drivers);)* };
    (@one $test:ident [$($name:ident: $driver:ident),*]) => {
        mod $test {
            $(#[test] fn $name() { super::$test(crate::drivers::Driver::$driver) })*
        }
    };
}

mod app;
mod batches;
mod caps;
mod challenges;
mod data;
mod deadlines;
mod endings;
mod engine_shutdown;
mod handshakes;
mod http_streams;
mod idling;
mod key_updates;
mod key_work;
mod odd_input;
mod on_event_loop;
mod on_own_poll;
mod on_tokio;
mod pause;
mod rig;
mod tenants;
mod tokio_runtime;
mod tokio_stream;
mod waiting;

use std::io::{self, Read};
use std::time::Duration;

use handclasp::config::{Limits, PortConfig};
use handclasp_tests::client::Client;
use handclasp_tests::pair::take_output;
use handclasp_tests::pki::Ca;
use handclasp_tests::wire::PATIENCE;
use rustls::AlertDescription;

use self::rig::{Control, Driver, Job, Plan, Rig};

fn hello(name: &str) -> Vec<u8> {
    take_output(&mut Client::default().start(name))
}

fn port() -> PortConfig {
    PortConfig::named("test").certificate(Ca::new("ca").server(&["a.test"]).certificate())
}

fn limits(change: impl FnOnce(&mut Limits)) -> Limits {
    let mut limits = Limits::default();
    // So that no test passes by waiting for the deadline.
    limits.handshake_timeout = PATIENCE * 2;
    change(&mut limits);
    limits
}

fn impatient() -> Limits {
    limits(|limits| limits.handshake_timeout = Duration::from_millis(300))
}

#[track_caller]
fn alert_in(error: &io::Error) -> AlertDescription {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::AlertReceived(alert)) => *alert,
        _ => panic!("no alert, but {error:?}"),
    }
}

#[track_caller]
fn assert_closed(socket: &mut impl Read) {
    match socket.read(&mut [0]) {
        Err(error) => assert_eq!(error.kind(), io::ErrorKind::ConnectionReset),
        Ok(count) => assert_eq!(count, 0),
    }
}

/// Bytes in which a lost, repeated or moved piece shows.
fn pattern(length: usize) -> Vec<u8> {
    let unit = Vec::from_iter((0..65_521u32).map(|index| (index.wrapping_mul(2_654_435_761) >> 24) as u8));
    let mut bytes = unit.repeat(length / unit.len() + 1);
    bytes.truncate(length);
    bytes
}
