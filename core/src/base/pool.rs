//! Threads for work that blocks, so that it holds up no worker and no runtime.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};
use std::{fmt, io, thread};

use super::sync::Mutex;

/// The threads on which [`Signer`](crate::Signer)s run. Cheap to clone, and for any number of keys to share.
///
/// As many handshakes sign at once as it has threads, and 64 more for each thread may wait. The threads end when the
/// last clone, and the last key pair that was made with it, has gone.
#[derive(Clone)]
pub struct SignerPool(Arc<SyncSender<Weak<dyn Run>>>);

impl SignerPool {
    /// Starts that many threads.
    ///
    /// # Errors
    ///
    /// If `threads` is not from 1 to 1024, or the system will not start them.
    pub fn new(threads: usize) -> io::Result<Self> {
        if !(1..=1024).contains(&threads) {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "a signer pool needs 1 to 1024 threads"));
        }
        let (sender, receiver) = sync_channel::<Weak<dyn Run>>(threads * WAITING_PER_THREAD);
        let receiver = Arc::new(Mutex::new(receiver));
        for _ in 0..threads {
            let receiver = receiver.clone();
            let jobs = std::iter::from_fn(move || receiver.lock().recv().ok());
            let serve = || jobs.filter_map(|job| job.upgrade()).for_each(|job| job.run());
            thread::Builder::new().name("handclasp-sign".into()).spawn(serve)?;
        }
        Ok(Self(Arc::new(sender)))
    }

    /// `None` if the queue is full.
    pub(crate) fn spawn<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<Job<T>> {
        let job = Arc::new(Mutex::new(State { work: Some(Box::new(work) as _), outcome: None, waker: None }));
        self.0.try_send(Arc::downgrade(&job) as _).ok().map(|()| Job(job))
    }
}

impl fmt::Debug for SignerPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SignerPool").finish_non_exhaustive()
    }
}

/// Work on a pool. If it is dropped before the work begins, the work is never done.
pub(crate) struct Job<T>(Arc<Mutex<State<T>>>);

struct State<T> {
    work: Option<Box<dyn FnOnce() -> T + Send>>,
    outcome: Option<thread::Result<T>>,
    waker: Option<Waker>,
}

impl<T> Job<T> {
    pub(crate) fn poll(&self, waker: &Waker) -> Poll<thread::Result<T>> {
        let mut state = self.0.lock();
        state.waker = Some(waker.clone());
        state.outcome.take().map_or(Poll::Pending, Poll::Ready)
    }
}

trait Run: Send + Sync {
    fn run(&self);
}

impl<T: Send> Run for Mutex<State<T>> {
    fn run(&self) {
        let work = self.lock().work.take();
        let outcome = work.map(|work| catch_unwind(AssertUnwindSafe(work)));
        let mut state = self.lock();
        state.outcome = outcome;
        let waker = state.waker.take();
        drop(state);
        waker.into_iter().for_each(Waker::wake);
    }
}

/// At 20 ms a signature, no one waits much over a second.
const WAITING_PER_THREAD: usize = 64;
