//! The policy on a virtual clock, with no socket and no TLS.

mod caps;
mod key_work;
mod timing;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Wake;
use std::time::Duration;

use proptest::test_runner::{Config, RngSeed};

fn seeded() -> Config {
    Config { cases: 400, rng_seed: RngSeed::Fixed(13), failure_persistence: None, ..Config::default() }
}

fn ms(count: u64) -> Duration {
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
