//! The relay between two model peers, on a virtual clock.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::base::sys::Delivery;

/// A peer, its connection and our socket. Like TLS, it holds a little of what is written until a flush.
#[derive(Default)]
struct Model {
    sent: Vec<u8>,
    /// How much of that the relay has read.
    read: usize,
    end: Option<Result<(), ErrorKind>>,
    has_reset: bool,
    unflushed: VecDeque<u8>,
    in_flight: VecDeque<u8>,
    received: Vec<u8>,
    progress: Option<Instant>,
    told_clean_end: bool,
    has_tls: bool,
}

impl Read for Model {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match (&self.sent[self.read..]).read(buffer)? {
            0 => Ok(self.end.unwrap_or(Err(ErrorKind::WouldBlock)).map(|()| 0)?),
            count => {
                self.read += count;
                Ok(count)
            }
        }
    }
}

impl Write for Model {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        assert!(!self.told_clean_end, "a write after the end");
        self.flush()?;
        self.unflushed.write(&data[..data.len().min(5)])
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.has_reset && !self.unflushed.is_empty() {
            return Err(ErrorKind::BrokenPipe.into());
        }
        let room = (16 - self.in_flight.len()).min(self.unflushed.len());
        self.in_flight.extend(self.unflushed.drain(..room));
        if self.unflushed.is_empty() { Ok(()) } else { Err(ErrorKind::WouldBlock.into()) }
    }
}

impl Endpoint for Model {
    fn close_write(&mut self) -> io::Result<()> {
        self.flush().map(|()| self.told_clean_end = true)
    }

    fn delivery(&mut self) -> Delivery {
        let pending = !self.has_reset && !self.in_flight.is_empty();
        Delivery { pending, queued: pending, progress: self.progress }
    }

    fn can_truncate(&self) -> bool {
        self.has_tls
    }

    fn has_failed(&self) -> bool {
        self.has_reset
    }
}

#[derive(Clone, Copy, Debug)]
enum Act {
    Send(u8),
    Take(usize),
    Close,
    Truncate,
    Reset,
    /// For so many milliseconds.
    Stall(u64),
}

struct World {
    relay: Relay,
    peers: [Model; 2],
    now: Instant,
    next: Next,
}

impl World {
    fn new(client_has_tls: bool) -> Self {
        let peers = [Model { has_tls: client_has_tls, ..Model::default() }, Model::default()];
        Self { relay: Relay::default(), peers, now: Instant::now(), next: Next::Yield }
    }

    /// The relay runs only when a driver would run it, so that a lost wake-up shows.
    fn act(&mut self, peer: Peer, act: Act) {
        let model = &mut self.peers[peer as usize];
        match act {
            _ if matches!(self.next, Next::End(_)) => return,
            Act::Stall(milliseconds) => return self.pass(Duration::from_millis(milliseconds)),
            _ if model.has_reset => return,
            Act::Send(_) | Act::Close | Act::Truncate if model.end.is_some() => return,
            Act::Send(count) => (0..count).for_each(|_| model.sent.push((model.sent.len() % 251) as u8)),
            Act::Take(_) if model.in_flight.is_empty() => return,
            Act::Take(count) => {
                model.received.extend(model.in_flight.drain(..count.min(model.in_flight.len())));
                model.progress = Some(self.now);
            }
            Act::Close => model.end = Some(Ok(())),
            Act::Truncate => model.end = Some(Err(ErrorKind::UnexpectedEof)),
            Act::Reset => {
                (model.has_reset, model.end) = (true, model.end.or(Some(Err(ErrorKind::ConnectionReset))))
            }
        }
        self.run();
    }

    fn run(&mut self) {
        let [client, upstream] = &mut self.peers;
        self.next = std::iter::repeat_with(|| self.relay.advance(client, upstream, &mut [0; 7], self.now))
            .take(10_000)
            .find(|next| *next != Next::Yield)
            .expect("it spins");
    }

    fn pass(&mut self, time: Duration) {
        let until = self.now + time;
        while let Next::Wait(Some(at)) = self.next
            && at <= until
        {
            assert!(at > self.now, "it spins");
            self.now = at;
            self.run();
        }
        self.now = until;
    }

    /// Both peers close and read on, and then the driver does as it is told. Gives the client's ending.
    fn finish(&mut self) -> Ending {
        for act in [Act::Close].into_iter().chain([Act::Take(16), Act::Stall(20)].repeat(2000)) {
            [Peer::Client, Peer::Upstream].into_iter().for_each(|peer| self.act(peer, act));
        }
        let Next::End(ending) = self.next else { panic!("it never ends: {:?}", self.relay) };
        let [client, upstream] = &mut self.peers;
        for (model, is_reset) in [(client, ending == Ending::Reset), (upstream, false)] {
            if !is_reset && (model.told_clean_end || model.has_tls) {
                model.received.extend(model.in_flight.drain(..).chain(model.unflushed.drain(..)));
            }
        }
        ending
    }
}

fn acts() -> impl Strategy<Value = Vec<(Peer, Act)>> {
    let act = prop_oneof![
        8 => (1..60u8).prop_map(Act::Send),
        8 => (1..20usize).prop_map(Act::Take),
        4 => (1..3000u64).prop_map(Act::Stall),
        1 => Just(Act::Close),
        1 => Just(Act::Truncate),
        1 => Just(Act::Reset),
    ];
    prop::collection::vec((prop_oneof![Just(Peer::Client), Just(Peer::Upstream)], act), 0..40)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn bytes_arrive_exactly_and_a_cut_stream_never_looks_complete(acts in acts(), has_tls: bool) {
        let mut world = World::new(has_tls);
        acts.into_iter().for_each(|(peer, act)| world.act(peer, act));
        let ending = world.finish();
        let [client, upstream] = &world.peers;
        for (from, to) in [(client, upstream), (upstream, client)] {
            prop_assert!(from.sent.starts_with(&to.received));
            if to.told_clean_end {
                prop_assert_eq!(from.end, Some(Ok(())));
                prop_assert!(to.has_reset || to.received == from.sent);
            }
        }
        prop_assert!(ending != Ending::Close || client.told_clean_end);
        prop_assert!(ending != Ending::Truncate || has_tls && upstream.end == Some(Err(ErrorKind::UnexpectedEof)));
        if !client.has_reset {
            prop_assert_eq!(client.received.len(), upstream.read, "all that was read for the client arrives");
            prop_assert_eq!(world.relay.relayed.downloaded(), upstream.read as u64);
        }
        if !client.has_reset && !upstream.has_reset && upstream.end.is_none_or(|end| end.is_ok()) {
            prop_assert_eq!(&upstream.received, &client.sent, "a client's bytes arrive before its abort");
        }
        if !upstream.has_reset && upstream.end == Some(Ok(())) && (!has_tls || client.end == Some(Ok(()))) {
            prop_assert_eq!(&upstream.received, &client.sent, "an upload that may be whole outlives its client");
        }
        prop_assert!(ending != Ending::Close || !world.relay.loses(Peer::Client), "a loss ends in a reset");
        if [client, upstream].iter().all(|peer| !peer.has_reset && peer.end == Some(Ok(()))) {
            prop_assert!(ending == Ending::Close && upstream.told_clean_end);
        }
    }
}

#[test]
fn a_reset_frees_a_client_whose_upstream_takes_nothing_and_a_half_close_does_not() {
    for (upload, end) in [(0, Act::Close), (200, Act::Send(1)), (200, Act::Truncate)] {
        let mut world = World::new(true);
        [Act::Send(upload), end, Act::Stall(100_000)]
            .into_iter()
            .for_each(|act| world.act(Peer::Client, act));
        assert!(matches!(world.next, Next::Wait(_)), "{upload} {end:?}");
        [Act::Reset, Act::Stall(2600)].into_iter().for_each(|act| world.act(Peer::Client, act));
        assert_eq!(world.next, Next::End(Ending::Reset), "{upload} {end:?}");
        assert_eq!(world.relay.loses(Peer::Client), upload > 0);
    }
}

#[test]
fn an_upload_that_may_be_whole_waits_for_its_upstream_after_a_reset() {
    for (has_tls, upload, end) in [(true, 5, Act::Close), (true, 200, Act::Close), (false, 200, Act::Send(0))]
    {
        let mut world = World::new(has_tls);
        [Act::Send(upload), end, Act::Reset, Act::Stall(100_000)]
            .into_iter()
            .for_each(|act| world.act(Peer::Client, act));
        assert!(matches!(world.next, Next::Wait(_)), "{has_tls} {upload}");
        world.finish();
        let upstream = &world.peers[1];
        assert_eq!((upstream.received.len(), upstream.told_clean_end), (upload.into(), has_tls));
        assert!(!world.relay.loses(Peer::Client));
    }
}

#[test]
fn a_slow_upstream_gets_all_that_a_client_left_behind() {
    let mut world = World::new(true);
    [Act::Send(200), Act::Reset].into_iter().for_each(|act| world.act(Peer::Client, act));
    [Act::Take(4), Act::Stall(1500)].repeat(60).into_iter().for_each(|act| world.act(Peer::Upstream, act));
    let upstream = &world.peers[1];
    assert_eq!(
        (world.next, upstream.received.len(), upstream.told_clean_end),
        (Next::End(Ending::Reset), 200, false)
    );
}
