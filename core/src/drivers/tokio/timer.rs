use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use tokio::time::{Sleep, sleep_until};

/// Boxed on first need, and then reused.
#[derive(Debug, Default)]
pub(super) struct Timer(Option<Pin<Box<Sleep>>>);

impl Timer {
    pub(super) fn wake_at(&mut self, time: Instant, waker: &Waker) {
        if self.poll(time, waker).is_ready() {
            waker.wake_by_ref();
        }
    }

    /// Ready at `time`. It may wake early: a time that only moves later leaves the runtime's wheel alone.
    pub(super) fn poll(&mut self, time: Instant, waker: &Waker) -> Poll<()> {
        let (time, mut cx) = (time.into(), Context::from_waker(waker));
        let sleep = self.0.get_or_insert_with(|| Box::pin(sleep_until(time)));
        if time < sleep.deadline() {
            sleep.as_mut().reset(time);
        }
        while sleep.as_mut().poll(&mut cx).is_ready() {
            if sleep.deadline() >= time {
                return Poll::Ready(());
            }
            sleep.as_mut().reset(time);
        }
        Poll::Pending
    }
}

/// The runtime's clock, which a test may pause.
pub(super) fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}
