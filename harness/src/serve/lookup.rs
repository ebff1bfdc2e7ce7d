//! Answers that take blocking work, found off the event loop and shared between workers.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::task::Waker;
use std::thread;
use std::time::{Duration, Instant};

use handclasp::config::BackendAddress;
use parking_lot::{Mutex, MutexGuard};

use crate::logging::rationed;

/// Something that the configuration names, so that no peer can add to their number.
pub(super) trait Question: Clone + Eq + Hash + Send + 'static {
    type Answer: Clone + Send;

    /// How long an answer is used before it is sought again.
    const FRESH: Duration;

    fn ask(&self) -> Result<Self::Answer, String>;
}

/// That of a backend with a host name.
impl Question for BackendAddress {
    type Answer = Arc<[SocketAddr]>;

    /// The system's resolver does not tell the record's own lifetime.
    const FRESH: Duration = Duration::from_secs(5);

    fn ask(&self) -> Result<Self::Answer, String> {
        let found = self.to_string().to_socket_addrs();
        found.map(Iterator::collect).map_err(|error| format!("cannot resolve {self}: {error}"))
    }
}

pub(super) struct Lookups<Q: Question>(Arc<Mutex<Table<Q>>>);

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Found<A> {
    Now(A),
    /// The waker is woken when the lookup ends. From this time on, if there is one, the last answer is given instead.
    Later(Option<Instant>),
}

struct Table<Q: Question> {
    entries: HashMap<Q, Entry<Q::Answer>>,
    /// Those that wait for a thread: new ones, then those that were answered last time, then those that were not.
    /// So questions that hang hold up another only until a thread comes free.
    queues: [VecDeque<Q>; 3],
    threads: usize,
    swept: Instant,
}

struct Entry<A> {
    /// A failure never replaces an answer: the old one is more likely to work than none.
    outcome: Option<Result<A, String>>,
    /// Whether the last lookup failed.
    is_failing: bool,
    stale_at: Instant,
    lookup: Option<Lookup>,
}

/// One that is queued or under way.
struct Lookup {
    since: Instant,
    /// The connections that wait, each once, and when each gives up.
    waiting: HashMap<usize, (Waker, Instant)>,
}

impl<Q: Question> Lookups<Q> {
    pub(super) fn new() -> Self {
        let (entries, queues, threads) = Default::default();
        Self(Arc::new(Mutex::new(Table { entries, queues, threads, swept: Instant::now() })))
    }

    /// For a connection that waits for at most `timeout`. An answer that has only just gone stale is used while a new
    /// one is sought, so steady traffic never waits. So is an older one, once lookups have turned out to fail or hang.
    pub(super) fn get(
        &self,
        question: &Q,
        now: Instant,
        timeout: Duration,
        waker: impl FnOnce() -> Waker,
    ) -> io::Result<Found<Q::Answer>> {
        let mut table = self.0.lock();
        if table.entries.get(question).is_none_or(|entry| now >= entry.stale_at && entry.lookup.is_none()) {
            self.ask_elsewhere(&mut table, question, now)?;
        }
        let entry = table.entries.get_mut(question).expect("asking adds it");
        // A resolver that hangs must leave time to try the addresses that it gave before.
        let patience = entry.lookup.as_ref().map_or(now, |lookup| lookup.since + timeout / 4);
        let is_good_enough = now < entry.stale_at + Q::FRESH || entry.is_failing || now >= patience;
        match (&entry.outcome, &mut entry.lookup) {
            (Some(Ok(answer)), _) if is_good_enough => Ok(Found::Now(answer.clone())),
            (Some(Err(reason)), None) => Err(io::Error::other(reason.clone())),
            (outcome, lookup) => {
                lookup.as_mut().expect("one without an answer is sought").wait(waker(), now, timeout);
                Ok(Found::Later(matches!(outcome, Some(Ok(_))).then_some(patience)))
            }
        }
    }

    fn ask_elsewhere(&self, table: &mut Table<Q>, question: &Q, now: Instant) -> io::Result<()> {
        if table.threads < MOST_THREADS {
            let shared = Self(self.0.clone());
            match thread::Builder::new().name("handclasp-lookup".into()).spawn(move || shared.work()) {
                Ok(_) => table.threads += 1,
                // Running out of threads has the kind `WouldBlock`, which would promise a wake-up.
                Err(error) if table.threads == 0 => return Err(io::Error::other(error)),
                Err(_) => {}
            }
        }
        if !table.entries.contains_key(question) {
            table.sweep(now);
        }
        let new = Entry { outcome: None, is_failing: false, stale_at: now, lookup: None };
        let entry = table.entries.entry(question.clone()).or_insert(new);
        entry.lookup = Some(Lookup { since: now, waiting: HashMap::new() });
        let queue = usize::from(entry.outcome.is_some()) + usize::from(entry.is_failing);
        table.queues[queue].push_back(question.clone());
        Ok(())
    }

    fn work(&self) {
        loop {
            let mut table = self.0.lock();
            let Some(question) = table.queues.iter_mut().find_map(VecDeque::pop_front) else {
                table.threads -= 1;
                return;
            };
            let outcome = MutexGuard::unlocked(&mut table, || question.ask());
            let ended = table.entries.get_mut(&question).and_then(|entry| entry.settle(outcome, Q::FRESH));
            drop(table);
            ended.into_iter().flat_map(|lookup| lookup.waiting).for_each(|(_, (waker, _))| waker.wake());
        }
    }
}

impl<Q: Question> Table<Q> {
    fn sweep(&mut self, now: Instant) {
        if now >= self.swept + RETRY {
            self.swept = now;
            self.entries.retain(|_, entry| entry.lookup.is_some() || now < entry.stale_at + FORGOTTEN);
        }
    }
}

impl<A> Entry<A> {
    fn settle(&mut self, outcome: Result<A, String>, fresh: Duration) -> Option<Lookup> {
        self.is_failing = outcome.is_err();
        self.stale_at = Instant::now() + if self.is_failing { RETRY } else { fresh };
        match (outcome, &self.outcome) {
            (Err(error), Some(Ok(_))) => {
                rationed!(WARN, "lookup", error, "a lookup failed; its last answer stays")
            }
            (outcome, _) => self.outcome = Some(outcome),
        }
        self.lookup.take()
    }
}

impl Lookup {
    fn wait(&mut self, waker: Waker, now: Instant, timeout: Duration) {
        // Or every client that came during a long hang would be remembered.
        if self.waiting.len() == self.waiting.capacity() {
            self.waiting.retain(|_, (_, until)| now < *until);
            self.waiting.reserve(self.waiting.len());
        }
        self.waiting.insert(waker.data().addr(), (waker, now + timeout));
    }
}

/// Enough to refresh thousands of names from a resolver that answers, and few enough for one that does not.
const MOST_THREADS: usize = 32;
const RETRY: Duration = Duration::from_secs(1);
const FORGOTTEN: Duration = Duration::from_secs(3600);

#[cfg(test)]
mod tests {
    use std::hash::Hasher;
    use std::sync::mpsc::{self, Receiver, Sender};
    use std::task::Wake;

    use super::Found::{Later, Now};
    use super::*;

    /// Each time that it is asked, it sends its number and the way to answer it.
    #[derive(Clone)]
    struct Scripted(usize, Sender<Asked>);

    type Asked = (usize, Sender<Result<u8, String>>);

    impl PartialEq for Scripted {
        fn eq(&self, other: &Self) -> bool {
            self.0 == other.0
        }
    }

    impl Eq for Scripted {}

    impl Hash for Scripted {
        fn hash<H: Hasher>(&self, state: &mut H) {
            self.0.hash(state);
        }
    }

    impl Question for Scripted {
        type Answer = u8;
        const FRESH: Duration = Duration::from_secs(100);

        fn ask(&self) -> Result<u8, String> {
            let (answer, answered) = mpsc::channel();
            let _ = self.1.send((self.0, answer));
            answered.recv().unwrap_or(Err("the test is over".into()))
        }
    }

    struct ChannelWaker(Sender<()>);

    impl Wake for ChannelWaker {
        fn wake(self: Arc<Self>) {
            let _ = self.0.send(());
        }
    }

    struct Rig {
        lookups: Lookups<Scripted>,
        asked: (Sender<Asked>, Receiver<Asked>),
        waker: Waker,
        woken: Receiver<()>,
        start: Instant,
    }

    impl Rig {
        fn new() -> Self {
            let (wake, woken) = mpsc::channel();
            let waker = Arc::new(ChannelWaker(wake)).into();
            Self { lookups: Lookups::new(), asked: mpsc::channel(), waker, woken, start: Instant::now() }
        }

        fn at(&self, seconds: u64) -> Instant {
            self.start + Duration::from_secs(seconds)
        }

        fn get(&self, number: usize, seconds: u64) -> Option<Found<u8>> {
            let question = Scripted(number, self.asked.0.clone());
            self.lookups.get(&question, self.at(seconds), TIMEOUT, || self.waker.clone()).ok()
        }

        fn answer(&self, outcome: Result<u8, &str>) {
            self.asked.1.recv().unwrap().1.send(outcome.map_err(String::from)).unwrap();
            self.woken.recv().unwrap();
        }
    }

    const TIMEOUT: Duration = Duration::from_secs(20);

    #[test]
    fn answers_are_refreshed_and_outlive_failures() {
        let rig = Rig::new();
        assert_eq!([rig.get(0, 0), rig.get(0, 0)], [Some(Later(None)), Some(Later(None))]);
        rig.answer(Err("no such name"));
        assert_eq!([rig.get(0, 0), rig.get(0, 90)], [None, Some(Later(None))]);
        rig.answer(Ok(1));
        assert_eq!(rig.get(0, 90), Some(Now(1)));

        assert_eq!(rig.get(0, 199), Some(Now(1)), "just stale: used while it is sought again");
        rig.lookups.0.lock().entries.values_mut().for_each(|entry| entry.stale_at = rig.start);
        assert_eq!(rig.get(0, 200), Some(Later(Some(rig.at(204)))), "long stale: waited for");
        rig.answer(Ok(2));
        assert_eq!(rig.get(0, 0), Some(Now(2)));

        assert_eq!(rig.get(0, 500), Some(Later(Some(rig.at(505)))));
        rig.answer(Err("the resolver is down"));
        assert_eq!(rig.get(0, 900), Some(Now(2)), "no one waits for a resolver that has failed");
        assert!(rig.woken.try_recv().is_err(), "a connection is woken once, however often it asked");
    }

    #[test]
    fn a_lookup_that_hangs_is_waited_for_once_and_not_by_each_connection() {
        let rig = Rig::new();
        rig.get(0, 0);
        rig.answer(Ok(1));
        for seconds in [500, 504] {
            assert_eq!(rig.get(0, seconds), Some(Later(Some(rig.at(505)))));
        }
        for seconds in [505, 900] {
            assert_eq!(rig.get(0, seconds), Some(Now(1)));
        }
    }

    #[test]
    fn names_wait_for_a_thread_and_those_that_have_failed_wait_longest() {
        let rig = Rig::new();
        for (number, outcome) in [(100, Err("no answer")), (101, Ok(1))] {
            rig.get(number, 0);
            rig.answer(outcome);
        }
        while rig.lookups.0.lock().threads > 0 {
            thread::yield_now();
        }
        (0..MOST_THREADS).for_each(|number| _ = rig.get(number, 0));
        let mut hanging = Vec::from_iter(rig.asked.1.iter().take(MOST_THREADS));
        (100..103).for_each(|number| _ = rig.get(number, 500));
        assert_eq!(rig.lookups.0.lock().threads, MOST_THREADS);
        hanging.pop();
        assert_eq!(Vec::from_iter(rig.asked.1.iter().take(3).map(|(number, _)| number)), [102, 101, 100]);
    }

    #[test]
    fn connections_that_have_given_up_are_forgotten() {
        let (start, wake) = (Instant::now(), mpsc::channel().0);
        let mut lookup = Lookup { since: start, waiting: HashMap::new() };
        for second in 0..10_000 {
            lookup.wait(
                Arc::new(ChannelWaker(wake.clone())).into(),
                start + Duration::from_secs(second),
                TIMEOUT,
            );
            assert!((20.min(second as usize)..200).contains(&lookup.waiting.len()));
        }
    }
}
