//! Which backend a connection gets, and what all workers know of each.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use handclasp::config::BackendAddress;
use handclasp::{Arrival, Backend, Port};
use handclasp_upstream::{draw, is_dialled};
use parking_lot::{Mutex, RwLock};

#[derive(Default)]
pub(crate) struct Backends {
    /// Those that have been tried, by port and address.
    tried: RwLock<HashMap<String, HashMap<BackendAddress, Arc<Status>>>>,
    /// By front: one sum for all its tenants' backends, so that their number adds no series.
    of_tenants: Mutex<BTreeMap<String, Arc<Traffic>>>,
}

#[derive(Default)]
pub(crate) struct Status {
    rest: Mutex<Option<Rest>>,
    is_a_tenant_s: bool,
    traffic: Arc<Traffic>,
}

#[derive(Default)]
pub(crate) struct Traffic {
    pub(crate) connections: AtomicU64,
    pub(crate) open: AtomicU64,
    pub(crate) uploaded: AtomicU64,
    pub(crate) downloaded: AtomicU64,
}

/// A port and a backend, as the metrics name them.
type Names = (String, String);

/// A backend that has failed is passed over for a while.
struct Rest {
    until: Instant,
    length: Duration,
}

/// What is known of a backend, the most promising first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Health {
    Up,
    Untried,
    Rested,
    Resting,
}

/// One connection's way through its listener's backends, by their indices.
#[derive(Default)]
pub(crate) struct Tries {
    pub(crate) current: usize,
    pub(crate) failures: usize,
    has_failed: Vec<bool>,
    /// The next is the last.
    upcoming: Vec<(Health, usize)>,
    of_resting: usize,
}

impl Backends {
    /// Draws one of the listener's backends by weight. One that rests is drawn only if all do.
    pub(crate) fn choose(&self, arrival: &Arrival, connect_timeout: Duration) -> Option<Tries> {
        let all = arrival.listener().backends();
        let mut current = draw(all, |_| true)?;
        if all.len() > 1 && is_dialled(&all[current]) {
            let (now, table) = (Instant::now(), self.tried.read());
            let known = table.get(arrival.port().name());
            let status = |index: usize| known?.get(all[index].address());
            let is_resting =
                |index| status(index).is_some_and(|status| status.health(now) == Health::Resting);
            if is_resting(current) {
                current = draw(all, |index| is_dialled(&all[index]) && !is_resting(index)).unwrap_or(current);
            }
            status(current).inspect(|status| status.try_again(now, connect_timeout));
        }
        Some(Tries { current, ..Tries::default() })
    }

    /// Moves on from one that has failed to the most promising of the others, and gives that.
    pub(crate) fn choose_again(
        &self,
        arrival: &Arrival,
        tries: &mut Tries,
        connect_timeout: Duration,
    ) -> Option<usize> {
        let (all, now, table) = (arrival.listener().backends(), Instant::now(), self.tried.read());
        let known = table.get(arrival.port().name());
        let status = |index: usize| known?.get(all[index].address());
        let health = |index| status(index).map_or(Health::Untried, |status| status.health(now));
        let weight = |index: usize| if is_dialled(&all[index]) { all[index].weight() } else { 0 };
        let next = tries.next(all.len(), weight, health)?;
        status(next).inspect(|status| status.try_again(now, connect_timeout));
        Some(next)
    }

    pub(crate) fn status(&self, port: &Port, backend: &Backend) -> Arc<Status> {
        let known = self.tried.read().get(port.name()).and_then(|all| all.get(backend.address()).cloned());
        known.unwrap_or_else(|| {
            let shared =
                port.via().map(|front| self.of_tenants.lock().entry(front.to_owned()).or_default().clone());
            let new = Status {
                is_a_tenant_s: shared.is_some(),
                traffic: shared.unwrap_or_default(),
                rest: Mutex::default(),
            };
            let mut table = self.tried.write();
            table
                .entry(port.name().to_owned())
                .or_default()
                .entry(backend.address().clone())
                .or_insert(new.into())
                .clone()
        })
    }

    /// Forgets those that `ports` no longer name.
    pub(crate) fn retain(&self, ports: &[Port]) {
        let addresses = |port: &Port| {
            let listeners = port.listeners();
            HashSet::<_>::from_iter(
                listeners.iter().flat_map(|each| each.backends()).map(|each| each.address().clone()),
            )
        };
        let named = HashMap::<_, _>::from_iter(ports.iter().map(|port| (port.name(), addresses(port))));
        self.of_tenants.lock().retain(|front, _| named.contains_key(front.as_str()));
        self.tried.write().retain(|port, known| {
            known.retain(|address, _| named.get(port.as_str()).is_some_and(|all| all.contains(address)));
            !known.is_empty()
        });
    }

    /// Whether each is up. Of the tenants', only a few that are not.
    pub(crate) fn health(&self) -> Vec<(Names, bool)> {
        let own = self.listed(|status| !status.is_a_tenant_s);
        let down =
            self.listed(|status| status.is_a_tenant_s && !status.is_up()).into_iter().take(LISTED_TENANTS);
        own.into_iter().chain(down).map(|(names, status)| (names, status.is_up())).collect()
    }

    pub(crate) fn traffic(&self) -> Vec<(Names, Arc<Traffic>)> {
        let own = self
            .listed(|status| !status.is_a_tenant_s)
            .into_iter()
            .map(|(names, status)| (names, status.traffic.clone()));
        let sums =
            self.of_tenants.lock().clone().into_iter().map(|(front, sum)| ((front, "tenants".into()), sum));
        own.chain(sums).collect()
    }

    fn listed(&self, is_wanted: impl Fn(&Status) -> bool) -> BTreeMap<Names, Arc<Status>> {
        let table = self.tried.read();
        let all = table
            .iter()
            .flat_map(|(port, known)| known.iter().map(move |(address, status)| (port, address, status)));
        let wanted = all.filter(|(.., status)| is_wanted(status));
        wanted.map(|(port, address, status)| ((port.clone(), address.to_string()), status.clone())).collect()
    }
}

impl Tries {
    fn next(
        &mut self,
        count: usize,
        weight: impl Fn(usize) -> u32,
        health: impl Fn(usize) -> Health,
    ) -> Option<usize> {
        self.has_failed.resize(count, false);
        self.has_failed[self.current] = true;
        self.failures += 1;
        if self.upcoming.is_empty() {
            // Sorting by exponential times, each at the rate of its weight, is drawing by weight again and again.
            let time = |index| -(1.0 - fastrand::f64()).ln() / f64::from(weight(index));
            let left = (0..count).filter(|index| !self.has_failed[*index] && weight(*index) > 0);
            let mut ranked = BinaryHeap::from_iter(
                left.map(|index| Reverse((health(index), time(index).abs().to_bits(), index))),
            );
            // Twice as many each time, so that a walk through thousands takes only a few passes over them.
            let best = std::iter::from_fn(|| ranked.pop()).take(self.failures);
            self.upcoming.extend(best.map(|Reverse((health, _, index))| (health, index)));
            self.upcoming.reverse();
        }
        let (health, next) = self.upcoming.pop()?;
        self.current = next;
        self.of_resting += usize::from(health == Health::Resting);
        (self.of_resting <= MOST_RESTING_TRIES).then_some(next)
    }
}

impl Status {
    /// Whether the last attempt to reach it succeeded.
    fn is_up(&self) -> bool {
        self.rest.lock().is_none()
    }

    pub(crate) fn failed(&self, now: Instant) {
        let mut rest = self.rest.lock();
        let length = rest.as_ref().map_or(FIRST_REST, |rest| rest.length);
        *rest = Some(Rest { until: now + length, length });
    }

    fn health(&self, now: Instant) -> Health {
        match &*self.rest.lock() {
            None => Health::Up,
            Some(rest) if now < rest.until => Health::Resting,
            Some(_) => Health::Rested,
        }
    }

    /// After a rest, one connection tries it while the others keep away.
    fn try_again(&self, now: Instant, connect_timeout: Duration) {
        if let Some(rest) = self.rest.lock().as_mut().filter(|rest| now >= rest.until) {
            *rest = Rest { until: now + connect_timeout, length: LONGEST_REST.min(rest.length * 2) };
        }
    }
}

/// One open connection to a backend, as the metrics count it.
pub(crate) struct Counted(Arc<Traffic>);

impl Counted {
    pub(crate) fn new(status: Arc<Status>) -> Self {
        *status.rest.lock() = None;
        status.traffic.connections.fetch_add(1, Relaxed);
        status.traffic.open.fetch_add(1, Relaxed);
        Self(status.traffic.clone())
    }

    pub(crate) fn add(&self, uploaded: u64, downloaded: u64) {
        for (total, bytes) in [(&self.0.uploaded, uploaded), (&self.0.downloaded, downloaded)] {
            if bytes > 0 {
                total.fetch_add(bytes, Relaxed);
            }
        }
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.open.fetch_sub(1, Relaxed);
    }
}

const LISTED_TENANTS: usize = 20;
/// So that each client does not make a thousand connections while all backends are down. Any other try needs no cap,
/// since its failure begins a rest.
const MOST_RESTING_TRIES: usize = 8;
const FIRST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(8);

#[test]
fn a_rest_doubles_with_each_failed_try_and_not_with_each_failure() {
    let (status, mut now, second) = (Arc::new(Status::default()), Instant::now(), Duration::from_secs(1));
    for seconds in [1, 2, 4, 8, 8] {
        (0..3).for_each(|_| status.failed(now));
        now += second * seconds;
        assert_eq!(
            [now - second / 10, now].map(|time| status.health(time)),
            [Health::Resting, Health::Rested]
        );
        status.try_again(now, second);
        assert_eq!(status.health(now), Health::Resting);
    }
    drop(Counted::new(status.clone()));
    assert_eq!(status.health(now), Health::Up);
}

#[test]
fn retries_go_by_health_and_then_by_weight_and_only_those_of_resting_backends_are_capped() {
    use Health::*;
    let (health, mut tries) = (|index: usize| [Resting, Rested, Untried, Up][index % 4], Tries::default());
    let order = Vec::from_iter(std::iter::from_fn(|| tries.next(400, |_| 1, health)));
    let expected = [vec![Up; 100], vec![Untried; 100], vec![Rested; 100], vec![Resting; 8]].concat();
    assert_eq!(Vec::from_iter(order.iter().copied().map(health)), expected);
    assert_eq!(HashSet::<_>::from_iter(order).len(), expected.len());

    fastrand::seed(1);
    let mut drawn = [0; 4];
    (0..4000)
        .for_each(|_| drawn[Tries::default().next(4, |index| [9, 0, 1, 3][index], |_| Up).unwrap()] += 1);
    assert!(matches!(drawn, [0, 0, 900..1100, _]), "{drawn:?}");
}
