use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use proptest::prelude::*;
use proptest::sample::Index;

use super::{Wakes, enter, ms, seeded};
use crate::admission::caps::STALLED;
use crate::admission::permit::Progress;
use crate::admission::{Admission, Backoff, Permit};
use crate::base::stripe::Stripe;
use crate::config::Limits;
use crate::handshake::FailureKind;

#[derive(Clone, Debug)]
enum Event {
    /// From an address, or from a balancer that names it later, to one of a few threads.
    Connect(u8, bool, usize),
    BeginStep(Index),
    EndStep(Index, bool, usize),
    Establish(Index),
    Linger(Index),
    Close(Index),
    Reload(Limits),
    OutOfDescriptors,
    Wait(u64),
}

fn limits() -> impl Strategy<Value = Limits> {
    let caps = (proptest::option::of(1..12usize), proptest::option::of(1..4usize), 1..8usize, 1..4000usize);
    caps.prop_map(
        |(max_connections, max_connections_per_source, max_pending_handshakes, max_pending_bytes)| Limits {
            max_connections,
            max_connections_per_source,
            max_pending_handshakes,
            max_pending_bytes,
            ..Limits::default()
        },
    )
}

fn event() -> impl Strategy<Value = Event> {
    prop_oneof![
        8 => (0..6u8, any::<bool>(), 0..3usize).prop_map(|(host, proxied, thread)| Event::Connect(host, proxied, thread)),
        5 => any::<Index>().prop_map(Event::BeginStep),
        5 => (any::<Index>(), any::<bool>(), 0..1500usize).prop_map(|(who, moves, bytes)| Event::EndStep(who, moves, bytes)),
        5 => any::<Index>().prop_map(Event::Establish),
        3 => any::<Index>().prop_map(Event::Linger),
        4 => any::<Index>().prop_map(Event::Close),
        1 => limits().prop_map(Event::Reload),
        1 => Just(Event::OutOfDescriptors),
        2 => (0..700u64).prop_map(Event::Wait),
    ]
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Stalled,
    Working,
    Established,
    Lingering,
    Shed,
}

/// What a driver knows of one connection.
struct Client {
    permit: Permit,
    wakes: Arc<Wakes>,
    phase: Phase,
    since: Instant,
    bytes: usize,
    address: IpAddr,
    /// Whether it was counted against its address, under a cap.
    claimed: bool,
}

struct World {
    admission: Arc<Admission>,
    limits: Limits,
    now: Instant,
    clients: Vec<Client>,
    /// The most connections that those which cannot be shed may excuse: what a reload found there.
    excused: usize,
}

impl World {
    fn new(limits: Limits) -> Self {
        let mut world = Self {
            admission: Arc::default(),
            limits: limits.clone(),
            now: Instant::now(),
            clients: Vec::new(),
            excused: 0,
        };
        world.apply(Event::Reload(limits));
        world
    }

    fn apply(&mut self, event: Event) {
        self.now += ms(1);
        let (now, capped, for_descriptor) = (
            self.now,
            self.limits.max_connections_per_source.is_some(),
            matches!(event, Event::OutOfDescriptors),
        );
        let is_reload = matches!(event, Event::Reload(_));
        let (mut claimant, held) = (None, self.by_source());
        match event {
            Event::Connect(host, proxied, thread) => {
                Stripe::adopt(thread);
                let (address, wakes) = (IpAddr::from([192, 0, 2, host]), Arc::<Wakes>::default());
                let permit =
                    enter(&self.admission, (!proxied).then_some(address), Some(wakes.clone().into()), now);
                claimant = (!proxied && capped).then_some(self.clients.len());
                self.clients.push(Client {
                    permit,
                    wakes,
                    phase: Phase::Stalled,
                    since: now,
                    bytes: 0,
                    address,
                    claimed: false,
                });
            }
            Event::BeginStep(who) => {
                if let Some(index) = self.pick(who, &[Phase::Stalled]) {
                    self.clients[index].permit.begin_step().unwrap();
                    self.clients[index].phase = Phase::Working;
                }
            }
            Event::EndStep(who, new_stage, bytes) => {
                if let Some(index) = self.pick(who, &[Phase::Stalled, Phase::Working]) {
                    let client = &mut self.clients[index];
                    let result = client
                        .permit
                        .end_step(Progress { new_stage, bytes, client: Some(client.address) }, now);
                    assert_eq!(result, client.permit.check());
                    (client.phase, client.bytes, client.since) =
                        (Phase::Stalled, bytes, if new_stage { now } else { client.since });
                    claimant = (capped && !client.claimed).then_some(index);
                }
            }
            Event::Establish(who) => {
                if let Some(index) = self.pick(who, &[Phase::Working]) {
                    let client = &mut self.clients[index];
                    client.permit.establish();
                    (client.phase, client.bytes) = (Phase::Established, 0);
                }
            }
            Event::Linger(who) => {
                if let Some(index) = self.pick(who, &[Phase::Established]) {
                    let client = &mut self.clients[index];
                    client.permit.linger(|| client.wakes.clone().into(), now);
                    (client.phase, client.since) = (Phase::Lingering, now);
                }
            }
            Event::Close(who) if !self.clients.is_empty() => {
                drop(self.clients.swap_remove(who.index(self.clients.len())))
            }
            Event::Close(_) => {}
            Event::Reload(limits) => {
                self.admission.configure(limits.clone(), Default::default(), None, now);
                self.limits = limits;
            }
            Event::OutOfDescriptors => _ = self.admission.free_descriptor(now),
            Event::Wait(time) => self.now += ms(time),
        }
        if let Some(client) = claimant.map(|index| &mut self.clients[index]) {
            client.claimed = held.get(&client.address).copied().unwrap_or(0)
                < self.limits.max_connections_per_source.unwrap();
            assert_eq!(client.permit.check() == Err(FailureKind::TooManyFromSource), !client.claimed);
        }
        self.check_who_went(now, for_descriptor);
        self.excused = if is_reload { self.live() } else { self.excused.min(self.live()) };
        self.check_caps();
    }

    fn check_who_went(&mut self, now: Instant, for_descriptor: bool) {
        let is_stalled = |client: &&Client| client.phase == Phase::Stalled && client.permit.check().is_ok();
        let stalest_left = self.clients.iter().filter(is_stalled).map(|client| client.since).min();
        let mut last = None;
        for client in &mut self.clients {
            let verdict = client.permit.check();
            assert_eq!(
                client.wakes.count(),
                usize::from(verdict.is_err()),
                "it is told once, and only if it is shed"
            );
            let Some(kind) = verdict.err().filter(|_| client.phase != Phase::Shed) else { continue };
            match client.phase {
                _ if kind == FailureKind::TooManyFromSource => assert_eq!(client.phase, Phase::Stalled),
                Phase::Stalled | Phase::Lingering => {
                    assert!(stalest_left.is_none_or(|since| client.since <= since), "a staler one stayed");
                    let must_have_stalled = for_descriptor || client.phase == Phase::Lingering;
                    assert!(!must_have_stalled || now >= client.since + STALLED);
                    last = last.max(Some((client.since, client.bytes, client.phase == Phase::Stalled)));
                }
                phase => panic!("shed while {phase:?}"),
            }
            (client.phase, client.bytes) = (Phase::Shed, 0);
        }
        if let Some((_, bytes, pending)) = last.filter(|_| !for_descriptor) {
            let needed = self.live() >= self.limits.max_connections.unwrap_or(usize::MAX)
                || self.count(&[Phase::Stalled, Phase::Working]) + usize::from(pending)
                    > self.limits.max_pending_handshakes
                || self.bytes() + bytes > self.limits.max_pending_bytes;
            assert!(needed, "one more was shed than any cap asked for");
        }
    }

    fn check_caps(&self) {
        assert!(self.live() <= self.limits.max_connections.unwrap_or(usize::MAX).max(self.excused));
        // Only steps that are running can be over these, and each is judged as it ends.
        if self.count(&[Phase::Stalled]) > 0 {
            assert!(self.count(&[Phase::Stalled, Phase::Working]) <= self.limits.max_pending_handshakes);
            assert!(self.bytes() <= self.limits.max_pending_bytes);
        }
        let ([connections, pending, bytes], lingering) = self.admission.with_all(|caps| {
            assert_eq!(caps.unclosed(), self.count(&[Phase::Shed]));
            (caps.usage(), caps.shards.iter().map(|shard| shard.lingering.len()).sum())
        });
        let counted =
            (connections, pending, lingering, bytes, self.admission.sources.lock().0.values().sum());
        let (pending, claimed) =
            (self.count(&[Phase::Stalled, Phase::Working]), self.by_source().values().sum::<usize>());
        assert_eq!(counted, (self.live(), pending, self.count(&[Phase::Lingering]), self.bytes(), claimed));
    }

    fn pick(&self, who: Index, phases: &[Phase]) -> Option<usize> {
        let fitting = Vec::from_iter(
            (0..self.clients.len()).filter(|index| phases.contains(&self.clients[*index].phase)),
        );
        (!fitting.is_empty()).then(|| *who.get(&fitting))
    }

    fn count(&self, phases: &[Phase]) -> usize {
        self.clients.iter().filter(|client| phases.contains(&client.phase)).count()
    }

    fn live(&self) -> usize {
        self.clients.len() - self.count(&[Phase::Shed])
    }

    fn bytes(&self) -> usize {
        self.clients.iter().map(|client| client.bytes).sum()
    }

    fn by_source(&self) -> HashMap<IpAddr, usize> {
        let mut counts = HashMap::new();
        self.clients
            .iter()
            .filter(|client| client.claimed)
            .for_each(|client| *counts.entry(client.address).or_default() += 1);
        counts
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_cap_is_passed_and_no_place_leaks_whatever_the_order_of_events(
        limits in limits(),
        events in proptest::collection::vec(event(), 0..150),
    ) {
        let mut world = World::new(limits);
        events.into_iter().for_each(|event| world.apply(event));
        world.clients.clear();
        world.check_caps();
        let is_empty = world.admission.with_all(|caps| caps.shards.iter().all(|shard| shard.places.is_empty()));
        prop_assert!(is_empty && world.admission.sources.lock().0.is_empty());
    }
}

#[test]
fn threads_that_race_establish_no_more_than_the_cap() {
    let (admission, now) = (Arc::<Admission>::default(), Instant::now());
    admission.configure(
        Limits { max_connections: Some(500), ..Limits::default() },
        Default::default(),
        None,
        now,
    );
    let visit = |_| {
        let mut permit = enter(&admission, None, None, now);
        permit.begin_step().map(|()| permit.establish()).ok().map(|()| permit)
    };
    let admitted = std::thread::scope(|scope| {
        [(); 4]
            .map(|()| scope.spawn(|| Vec::from_iter((0..5000).filter_map(visit))))
            .map(|thread| thread.join().unwrap())
    });
    assert_eq!((admitted.iter().flatten().count(), admission.connections()), (500, 500));
}

#[test]
fn below_the_caps_a_connection_locks_only_its_own_shard() {
    let (admission, now) = (Arc::<Admission>::default(), Instant::now());
    let visit = || {
        let mut permit = enter(&admission, Some([192, 0, 2, 1].into()), None, now);
        assert_eq!(Backoff::default().succeeded(&admission, now), None);
        permit.end_step(Progress { new_stage: true, bytes: 2000, client: None }, now).unwrap();
        permit.begin_step().unwrap();
        permit.establish();
    };
    let (done, is_done) = std::sync::mpsc::channel();
    std::thread::scope(|scope| {
        // The first on a stripe asks for its allowance.
        Stripe::adopt(1);
        visit();
        let _sources = admission.sources.lock();
        admission.with_shard(Stripe::adopt(0), |_| {
            scope.spawn(|| {
                Stripe::adopt(1);
                (0..100).for_each(|_| visit());
                done.send(()).unwrap();
            });
            is_done.recv_timeout(ms(30_000)).expect("it waits for no lock that is held here");
        });
    });
}

#[test]
fn a_source_is_an_ipv4_address_or_an_ipv6_network() {
    let (admission, now) = (Arc::<Admission>::default(), Instant::now());
    admission.configure(
        Limits { max_connections_per_source: Some(1), ..Limits::default() },
        Default::default(),
        None,
        now,
    );
    let from = |address: &str| enter(&admission, address.parse().ok(), None, now);
    let held = ["10.0.0.1", "10.0.0.2", "2001:db8::1", "2001:db8:0:1::1"].map(from);
    assert_eq!(held.each_ref().map(Permit::check), [Ok(()); 4]);
    let refused = ["10.0.0.1", "::ffff:10.0.0.1", "2001:db8::2"].map(|address| from(address).check());
    assert_eq!(refused, [Err(FailureKind::TooManyFromSource); 3]);
}

#[test]
fn the_derived_cap_applies_however_connections_come() {
    let (admission, now) = (Arc::<Admission>::default(), Instant::now());
    for (proxies, descriptors, cap) in [(false, 1024, 896), (true, 1024, 448), (true, 8, 2)] {
        admission.configure(
            Limits::default(),
            crate::admission::Needs { proxies, addresses: 1 },
            Some(descriptors),
            now,
        );
        assert_eq!(admission.limits().max_connections, Some(cap));
    }
    let held = [1, 2, 3].map(|time| enter(&admission, None, None, now + ms(time)));
    assert_eq!(held.each_ref().map(Permit::check), [Err(FailureKind::TooManyConnections), Ok(()), Ok(())]);
}
