//! Wakes a listener once for all the handshakes that finish in a turn of a worker.
//!
//! Under `#[tokio::main]` the listener is on a thread of its own, and waking that for each costs a few per cent.

use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::{JoinError, JoinSet};

use super::key_time;

/// The next of `handshakes` to end.
pub(super) fn poll<T: 'static>(
    handshakes: &mut JoinSet<T>,
    cx: &mut Context<'_>,
) -> Poll<Option<Result<T, JoinError>>> {
    let has_threads = |runtime: Handle| runtime.runtime_flavor() == RuntimeFlavor::MultiThread;
    if handshakes.len() < 2 || !Handle::try_current().is_ok_and(has_threads) {
        return handshakes.poll_join_next(cx);
    }
    // A set wakes its waker once, and then no more until it is polled again.
    let waker = Arc::new(Gathering(cx.waker().clone())).into();
    handshakes.poll_join_next(&mut Context::from_waker(&waker))
}

struct Gathering(Waker);

impl Wake for Gathering {
    fn wake(self: Arc<Self>) {
        match Handle::try_current().ok().filter(|_| key_time::has_followed_another()) {
            Some(runtime) => drop(runtime.spawn(async move {
                // It resumes once the worker has run its other tasks.
                tokio::task::yield_now().await;
                self.0.wake_by_ref();
            })),
            None => self.0.wake_by_ref(),
        }
    }
}
