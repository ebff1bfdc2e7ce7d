//! The operating system's roots: one copy for the process, read on another thread. No watcher follows them.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};
use std::{io, thread};

use parking_lot::Mutex;

use crate::verifier::Trusted;

pub(crate) static SYSTEM_ROOTS: Roots = Roots::new(read);

pub(crate) struct Roots {
    read: fn() -> Result<Trusted, String>,
    state: Mutex<State>,
}

struct State {
    /// With the time at which they are to be read again.
    last: Option<(Arc<Trusted>, Instant)>,
    /// While a thread is reading: those who wait, each once.
    waiting: Option<HashMap<[usize; 2], Waker>>,
}

impl Roots {
    const fn new(read: fn() -> Result<Trusted, String>) -> Self {
        Self { read, state: Mutex::new(State { last: None, waiting: None }) }
    }

    /// Roots that have only just gone stale are used while they are read again, so steady traffic never waits.
    pub(crate) fn poll(
        &'static self,
        now: Instant,
        waker: impl FnOnce() -> Waker,
    ) -> Poll<io::Result<Arc<Trusted>>> {
        let mut state = self.state.lock();
        if state.waiting.is_none() && state.last.as_ref().is_none_or(|(_, stale_at)| now >= *stale_at) {
            // Running out of threads has the kind `WouldBlock`, which would promise a wake-up.
            let reader = thread::Builder::new().name("handclasp-roots".into());
            reader.spawn(|| self.refresh()).map_err(io::Error::other)?;
            state.waiting = Some(HashMap::new());
        }
        if let Some((roots, _)) = state.last.as_ref().filter(|(_, stale_at)| now < *stale_at + FRESH) {
            return Poll::Ready(Ok(roots.clone()));
        }
        let waker = waker();
        let identity = [waker.data().addr(), std::ptr::from_ref(waker.vtable()).addr()];
        state.waiting.get_or_insert_default().insert(identity, waker);
        Poll::Pending
    }

    fn refresh(&self) {
        let outcome =
            (self.read)().inspect_err(|error| tracing::warn!(error, "cannot read the system's roots"));
        let mut state = self.state.lock();
        let (roots, good_for) = match (outcome, state.last.take()) {
            (Ok(roots), _) => (Arc::new(roots), FRESH),
            // As when descriptors have run out.
            (Err(_), Some((last, _))) => (last, RETRY),
            (Err(_), None) => (Arc::new(Trusted::new([])), RETRY),
        };
        state.last = Some((roots, Instant::now() + good_for));
        let waiting = state.waiting.take();
        drop(state);
        waiting.into_iter().flat_map(HashMap::into_values).for_each(Waker::wake);
    }
}

fn read() -> Result<Trusted, String> {
    let found = rustls_native_certs::load_native_certs();
    let roots = Trusted::new(found.certs);
    match found.errors.first() {
        Some(error) if roots.is_empty() => Err(error.to_string()),
        _ => Ok(roots),
    }
}

const FRESH: Duration = Duration::from_secs(300);
const RETRY: Duration = Duration::from_secs(1);

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{self, Receiver, Sender};
    use std::task::Wake;

    use super::*;

    static SCRIPT: Mutex<Option<Receiver<Result<Trusted, String>>>> = Mutex::new(None);
    static SCRIPTED: Roots = Roots::new(|| SCRIPT.lock().as_ref().unwrap().recv().unwrap());

    struct ChannelWaker(Sender<()>);

    impl Wake for ChannelWaker {
        fn wake(self: Arc<Self>) {
            self.0.send(()).unwrap();
        }
    }

    #[test]
    fn they_are_shared_read_again_and_outlive_a_failure() {
        let ((script, answers), (wake, woken)) = (mpsc::channel(), mpsc::channel());
        *SCRIPT.lock() = Some(answers);
        let (waker, start) = (Waker::from(Arc::new(ChannelWaker(wake))), Instant::now());
        let poll = |now| match SCRIPTED.poll(now, || waker.clone()) {
            Poll::Ready(roots) => Some(roots.unwrap()),
            Poll::Pending => None,
        };
        let answer = |outcome| {
            script.send(outcome).unwrap();
            woken.recv().unwrap();
        };

        assert!(poll(start).is_none() && poll(start).is_none());
        answer(Ok(Trusted::new([])));
        let first = poll(start).unwrap();

        assert!(Arc::ptr_eq(&poll(Instant::now() + FRESH).unwrap(), &first), "just stale: still used");
        assert!(poll(Instant::now() + 2 * FRESH).is_none(), "long stale: waited for");
        answer(Err("too many open files".into()));
        assert!(Arc::ptr_eq(&poll(start).unwrap(), &first));

        assert!(poll(Instant::now() + 2 * FRESH).is_none());
        answer(Ok(Trusted::new([])));
        assert!(!Arc::ptr_eq(&poll(start).unwrap(), &first));
        assert!(woken.try_recv().is_err(), "each is woken once, however often it asked");
    }
}
