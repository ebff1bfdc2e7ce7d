//! Which backend a connection gets, and what all workers know of each.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use handclasp::config::BackendAddress;
use handclasp::{Arrival, Backend, Port};
use handclasp_upstream::{draw, is_dialled, next_backend};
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

impl Backends {
    /// The index of the listener's backend to try after those `tried`. One that rests is drawn only if all do.
    pub(crate) fn choose(
        &self,
        arrival: &Arrival,
        tried: &[usize],
        connect_timeout: Duration,
    ) -> Option<usize> {
        let all = arrival.listener().backends();
        let first = next_backend(all, tried)?;
        if all.len() == 1 || !is_dialled(&all[first]) {
            return Some(first);
        }
        let (now, table) = (Instant::now(), self.tried.read());
        let status = |backend: &Backend| table.get(arrival.port().name())?.get(backend.address());
        let is_resting = |backend: &Backend| status(backend).is_some_and(|status| status.is_resting(now));
        let chosen = match is_resting(&all[first]) {
            true => draw(all, |at| !tried.contains(&at) && is_dialled(&all[at]) && !is_resting(&all[at])),
            false => Some(first),
        };
        chosen
            .and_then(|index| status(&all[index]))
            .inspect(|status| status.try_again(now + connect_timeout));
        chosen.or(Some(first))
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

    fn is_resting(&self, now: Instant) -> bool {
        self.rest.lock().as_ref().is_some_and(|rest| now < rest.until)
    }

    /// After a rest, one connection tries it while the others keep away.
    fn try_again(&self, until: Instant) {
        if let Some(rest) = &mut *self.rest.lock() {
            *rest = Rest { until, length: LONGEST_REST.min(rest.length * 2) };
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
const FIRST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(8);

#[test]
fn a_rest_doubles_with_each_failed_try_and_not_with_each_failure() {
    let (status, mut now, second) = (Arc::new(Status::default()), Instant::now(), Duration::from_secs(1));
    for seconds in [1, 2, 4, 8, 8] {
        (0..3).for_each(|_| status.failed(now));
        now += second * seconds;
        assert!(status.is_resting(now - second / 10) && !status.is_resting(now) && !status.is_up());
        status.try_again(now + second);
        assert!(status.is_resting(now));
    }
    drop(Counted::new(status.clone()));
    assert!(status.is_up() && !status.is_resting(now));
}
