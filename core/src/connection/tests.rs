//! An open connection on a virtual clock.

use std::io::{self, Read, Write};
use std::sync::LazyLock;
use std::task::Waker;
use std::time::{Instant, SystemTime};

use proptest::prelude::*;

use super::transport::Output;
use super::{Cutoff, Idling, Open, Scheduler, Transport};
use crate::admission::tests::{ms, seeded};
use crate::admission::{Permit, Service};
use crate::base::time::Moment;
use crate::config::Limits;
use crate::handshake::{Passthrough, Session};
use crate::testing::Pki;

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_connection_ends_at_its_next_review_and_never_before(
        idle in proptest::option::of(1..1000u64),
        shutdown in proptest::option::of((0..500u64, 1..500u64)),
    ) {
        static SESSION: LazyLock<Session> = LazyLock::new(|| Pki::new().session("a.test", None));
        let (start, admission) = (Moment::now(), SESSION.port().admission());
        let (service, now) = (Service::new(admission.clone(), None), start.instant());
        admission.configure(Limits { idle_timeout: ms(idle.unwrap_or(1)), ..Limits::default() }, Default::default(), None, now);
        if let Some((delay, timeout)) = shutdown {
            service.drain.begin(&Limits { shutdown_delay: ms(delay), drain_timeout: ms(timeout), ..Limits::default() }, now);
        }
        let link = Passthrough::new(SESSION.arrival().clone(), Vec::new()).into();
        let idling = if idle.is_some() { Idling::Bytes } else { Idling::Never };
        let mut open = Open::new(link, Permit::new(&service, None, None, now), idling, now);
        let mut review = |time| open.review(&Gone(start + ms(time)), || None);

        let end = idle.into_iter().chain(shutdown.map(|(delay, timeout)| delay + timeout)).min();
        for time in [0, end.unwrap_or(1_000_000) - 1] {
            prop_assert_eq!(review(time).unwrap(), end.map(|end| now + ms(end)));
        }
        if let Some(end) = end {
            let stopped = shutdown.is_some_and(|(delay, timeout)| delay + timeout == end);
            prop_assert_eq!(matches!(review(end).unwrap_err(), Cutoff::Shutdown), stopped);
        }
    }
}

#[test]
fn a_shutdown_that_fails_does_not_spoil_the_client_s_clean_end() {
    let (mut output, mut transport) = (Output::default(), Gone(Moment::now()));
    output.end_after_flush();
    let mut tracked = output.over(&mut transport);
    assert_eq!(tracked.flush().unwrap_err().kind(), io::ErrorKind::NotConnected);
    assert_eq!(tracked.read(&mut [0]).unwrap(), 0);
    // A write does take the report of a reset, which the next read then gives.
    assert_eq!(tracked.write(b"x").unwrap_err().kind(), tracked.read(&mut [0]).unwrap_err().kind());
}

/// A client that has closed and then reset, at one moment.
struct Gone(Moment);

impl Scheduler for Gone {
    fn now(&self) -> Instant {
        self.0.instant()
    }

    fn wall(&self) -> SystemTime {
        self.0.wall()
    }

    fn waker(&self) -> Waker {
        Waker::noop().clone()
    }
}

impl Transport for Gone {
    fn finish(&mut self) -> io::Result<()> {
        Err(io::ErrorKind::NotConnected.into())
    }
}

impl Read for Gone {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Ok(0)
    }
}

impl Write for Gone {
    fn write(&mut self, _: &[u8]) -> io::Result<usize> {
        Err(io::ErrorKind::ConnectionReset.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
