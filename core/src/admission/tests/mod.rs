//! The policy on a virtual clock, with no socket and no TLS.

mod caps;
mod key_work;
mod timing;

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use proptest::test_runner::{Config, RngSeed};

use super::{Admission, Permit, Service};

fn enter(admission: &Arc<Admission>, client: Option<IpAddr>, waker: Option<Waker>, now: Instant) -> Permit {
    Permit::new(&Service::new(admission.clone(), None), client, waker, now)
}

pub(crate) fn seeded() -> Config {
    Config { cases: 400, rng_seed: RngSeed::Fixed(13), failure_persistence: None, ..Config::default() }
}

pub(crate) fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wakes {
    fn count(&self) -> usize {
        self.0.load(SeqCst)
    }
}

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}
