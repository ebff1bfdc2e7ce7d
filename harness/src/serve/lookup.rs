//! Answers that take blocking work, found off the event loop and shared between workers.

use std::collections::HashMap;
use std::hash::Hash;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::task::Waker;
use std::thread;
use std::time::{Duration, Instant};

use handclasp::Hostname;
use parking_lot::Mutex;

use crate::logging::rationed;

/// Something that the configuration names, so that no peer can add to their number.
pub(super) trait Question: Clone + Eq + Hash + Send + 'static {
    type Answer: Clone + Send;

    /// How long an answer is used before it is sought again.
    const FRESH: Duration;

    fn ask(&self) -> Result<Self::Answer, String>;
}

/// A backend's host name and port.
impl Question for (Hostname, u16) {
    type Answer = Arc<[SocketAddr]>;

    /// The system's resolver does not tell the record's own lifetime.
    const FRESH: Duration = Duration::from_secs(5);

    fn ask(&self) -> Result<Self::Answer, String> {
        let found = (self.0.as_str(), self.1).to_socket_addrs();
        found.map(Iterator::collect).map_err(|error| format!("cannot resolve {}: {error}", self.0))
    }
}

pub(super) struct Lookups<Q: Question>(Arc<Mutex<Table<Q>>>);

struct Table<Q: Question> {
    entries: HashMap<Q, Entry<Q::Answer>>,
    swept: Instant,
}

struct Entry<A> {
    /// A failure never replaces an answer: the old one is more likely to work than none.
    outcome: Option<Result<A, String>>,
    stale_at: Instant,
    /// While a thread is asking: the connections that wait, each once.
    waiting: Option<HashMap<usize, Waker>>,
}

impl<Q: Question> Lookups<Q> {
    pub(super) fn new() -> Self {
        Self(Arc::new(Mutex::new(Table { entries: HashMap::new(), swept: Instant::now() })))
    }

    /// The answer, or `WouldBlock` and a wake-up later. One that has only just gone stale is used while a new
    /// one is sought, so steady traffic never waits.
    pub(super) fn get(
        &self,
        question: &Q,
        now: Instant,
        waker: impl FnOnce() -> Waker,
    ) -> io::Result<Q::Answer> {
        let mut table = self.0.lock();
        if !table.entries.contains_key(question) {
            table.sweep(now);
            table.entries.insert(question.clone(), Entry { outcome: None, stale_at: now, waiting: None });
        }
        let entry = table.entries.get_mut(question).expect("it was just added");
        let stale = now >= entry.stale_at;
        if stale && entry.waiting.is_none() {
            self.ask_elsewhere(question.clone())?;
            entry.waiting = Some(HashMap::new());
        }
        match (&entry.outcome, &mut entry.waiting) {
            (Some(Ok(answer)), _) if now < entry.stale_at + Q::FRESH => Ok(answer.clone()),
            (Some(Err(reason)), _) if !stale => Err(io::Error::other(reason.clone())),
            (_, waiting) => {
                let waker = waker();
                waiting.get_or_insert_default().insert(waker.data().addr(), waker);
                Err(ErrorKind::WouldBlock.into())
            }
        }
    }

    /// The last answer that there was, however old.
    pub(super) fn last_known(&self, question: &Q) -> Option<Q::Answer> {
        self.0.lock().entries.get(question)?.outcome.clone()?.ok()
    }

    fn ask_elsewhere(&self, question: Q) -> io::Result<()> {
        let table = self.0.clone();
        let ask = move || {
            let outcome = question.ask();
            let waiting =
                table.lock().entries.get_mut(&question).and_then(|entry| entry.settle(outcome, Q::FRESH));
            waiting.into_iter().flat_map(HashMap::into_values).for_each(Waker::wake);
        };
        // Running out of threads has the kind `WouldBlock`, which would promise a wake-up.
        thread::Builder::new().name("handclasp-lookup".into()).spawn(ask).map(drop).map_err(io::Error::other)
    }
}

impl<Q: Question> Table<Q> {
    fn sweep(&mut self, now: Instant) {
        if now >= self.swept + RETRY {
            self.swept = now;
            self.entries.retain(|_, entry| entry.waiting.is_some() || now < entry.stale_at + FORGOTTEN);
        }
    }
}

impl<A> Entry<A> {
    fn settle(&mut self, outcome: Result<A, String>, fresh: Duration) -> Option<HashMap<usize, Waker>> {
        self.stale_at = Instant::now() + if outcome.is_ok() { fresh } else { RETRY };
        match (outcome, &self.outcome) {
            (Err(error), Some(Ok(_))) => {
                rationed!(WARN, "lookup", error, "a lookup failed; its last answer stays")
            }
            (outcome, _) => self.outcome = Some(outcome),
        }
        self.waiting.take()
    }
}

const RETRY: Duration = Duration::from_secs(1);
const FORGOTTEN: Duration = Duration::from_secs(3600);

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{self, Receiver, Sender};
    use std::task::Wake;

    use super::*;

    /// Its answers are what the test sends.
    #[derive(Clone, PartialEq, Eq, Hash)]
    struct Scripted;

    static SCRIPT: Mutex<Option<Receiver<Result<u8, String>>>> = Mutex::new(None);

    impl Question for Scripted {
        type Answer = u8;
        const FRESH: Duration = Duration::from_secs(100);

        fn ask(&self) -> Result<u8, String> {
            SCRIPT.lock().as_ref().unwrap().recv().unwrap()
        }
    }

    struct ChannelWaker(Sender<()>);

    impl Wake for ChannelWaker {
        fn wake(self: Arc<Self>) {
            self.0.send(()).unwrap();
        }
    }

    #[test]
    fn answers_are_refreshed_and_outlive_failures() {
        let ((script, answers), (wake, woken)) = (mpsc::channel(), mpsc::channel());
        *SCRIPT.lock() = Some(answers);
        let (lookups, waker) = (Lookups::new(), Waker::from(Arc::new(ChannelWaker(wake))));
        let get = |later| {
            let now = Instant::now() + Duration::from_secs(later);
            lookups.get(&Scripted, now, || waker.clone()).map_err(|error| error.kind())
        };
        let answer = |outcome: Result<u8, &str>| {
            script.send(outcome.map_err(String::from)).unwrap();
            woken.recv().unwrap();
        };

        assert_eq!([get(0), get(0)], [Err(ErrorKind::WouldBlock); 2]);
        answer(Err("no such name"));
        assert_eq!(lookups.last_known(&Scripted), None);
        assert_eq!(get(2), Err(ErrorKind::WouldBlock));
        answer(Ok(1));
        assert_eq!(get(50), Ok(1));

        assert_eq!(get(150), Ok(1), "just stale: used while it is sought again");
        assert_eq!(get(250), Err(ErrorKind::WouldBlock), "long stale: waited for");
        answer(Ok(2));
        assert_eq!(get(0), Ok(2));

        assert_eq!(get(250), Err(ErrorKind::WouldBlock));
        answer(Err("the resolver is down"));
        assert_eq!(lookups.last_known(&Scripted), Some(2));
        assert!(woken.try_recv().is_err(), "a connection is woken once, however often it asked");
    }
}
