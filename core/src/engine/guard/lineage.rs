//! What each port has demanded, and which of those ports a new configuration's are.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::rc::Rc;

use crate::base::name::HostPattern;
use crate::base::profile::Profile;
use crate::config::{
    Adherence, BackendAddress, ClientValidation, Config, ListenerMode, PortConfig, Stated, StatedTls, overlap,
};

/// By name. A port that has gone is kept too, since a file that is written slowly drops it and brings it back bare.
#[derive(Default)]
pub(super) struct Memory {
    ports: HashMap<String, Demands>,
    loads: u64,
}

#[derive(Clone)]
pub(super) struct Demands {
    pub(super) validation: ClientValidation,
    pub(super) stated: Stated,
    /// None if it followed a cluster's, which is not the configuration's to keep.
    pub(super) profile: Option<Profile>,
    pub(super) stated_tls: StatedTls,
    /// Whether it listened on some addresses only.
    pub(super) is_confined: bool,
    /// Whether only its balancers may connect.
    pub(super) needs_proxy: bool,
    /// The backends to which it speaks TLS.
    pub(super) secured: HashSet<BackendAddress>,
    /// The listeners that speak it to every backend, whichever those are by now.
    pub(super) securing: HashSet<Option<HostPattern>>,
    addresses: Vec<SocketAddr>,
    /// The last load that had it.
    seen: u64,
}

/// The earlier ports whose clients may now come to one port.
pub(super) struct Lineage {
    /// Whether the last configuration had no port of its name.
    pub(super) is_new: bool,
    /// Those that had its name, or else one of its addresses.
    pub(super) same: Vec<String>,
    /// If there are none, those that go as it comes.
    pub(super) replaced: Rc<[String]>,
    /// Whether no other port comes in that way.
    pub(super) is_only_newcomer: bool,
}

impl Lineage {
    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.same.iter().chain(&*self.replaced).map(String::as_str)
    }
}

impl Memory {
    pub(super) fn remember(&mut self, config: &Config, lineages: &[Lineage]) {
        self.loads += 1;
        let each = config.ports.iter().zip(lineages);
        let now = Vec::from_iter(
            each.map(|(port, lineage)| (port.resolved_name().into(), self.demands(port, lineage))),
        );
        lineages.iter().flat_map(|lineage| &lineage.same).for_each(|name| drop(self.ports.remove(name)));
        self.ports.extend(now);
        let excess = self.ports.len().saturating_sub(config.ports.len() + MAX_GONE);
        if excess > 0 {
            let mut by_age = Vec::from_iter(self.ports.iter().map(|(name, port)| (port.seen, name.clone())));
            by_age.sort_unstable();
            by_age[..excess].iter().for_each(|(_, name)| drop(self.ports.remove(name)));
        }
    }

    pub(super) fn get(&self, name: &str) -> &Demands {
        &self.ports[name]
    }

    /// One for each port of `config`.
    pub(super) fn lineages(&self, config: &Config) -> Vec<Lineage> {
        let mut by_number: HashMap<u16, Vec<_>> = HashMap::new();
        for (name, port) in &self.ports {
            // Any number of ports may ask for port 0.
            for address in port.addresses.iter().filter(|address| address.port() != 0) {
                by_number.entry(address.port()).or_default().push((name, *address));
            }
        }
        let same_as = |port: &PortConfig| {
            let holders = port.addresses.iter().flat_map(|own| {
                by_number.get(&own.port()).into_iter().flatten().filter(|(_, other)| overlap(*own, *other))
            });
            let named = self.ports.get_key_value(port.resolved_name()).map(|(name, _)| name);
            let mut names = Vec::from_iter(holders.map(|(name, _)| *name).chain(named).cloned());
            names.sort_by_key(|name| (name != port.resolved_name(), name.clone()));
            names.dedup();
            names
        };
        let all = Vec::from_iter(config.ports.iter().map(same_as));
        let claimed = HashSet::<&String>::from_iter(all.iter().flatten());
        let going =
            self.ports.iter().filter(|(name, port)| port.seen == self.loads && !claimed.contains(name));
        let mut going = Vec::from_iter(going.map(|(name, _)| name.clone()));
        going.sort_unstable();
        let going = Rc::<[String]>::from(going);
        let is_only_newcomer = all.iter().filter(|same| same.is_empty()).count() == 1;
        let lineage = |(port, same): (&PortConfig, Vec<String>)| Lineage {
            is_new: self.ports.get(port.resolved_name()).is_none_or(|port| port.seen < self.loads),
            replaced: if same.is_empty() { going.clone() } else { Rc::default() },
            same,
            is_only_newcomer,
        };
        config.ports.iter().zip(all).map(lineage).collect()
    }

    fn demands(&self, port: &PortConfig, lineage: &Lineage) -> Demands {
        let (addresses, seen) = (port.addresses.clone(), self.loads);
        let earlier = lineage.names().next().map(|name| self.get(name));
        // A port that lets no one in was not asked whether it is weaker, so it has given up nothing.
        if let Some(earlier) = earlier.filter(|_| !serves(port)) {
            return Demands { addresses, seen, ..earlier.clone() };
        }
        // A backend that is left out for now may come back.
        let kept = earlier.map(|port| &port.secured).filter(|secured| secured.len() < MAX_GONE);
        let mut secured = kept.cloned().unwrap_or_default();
        for backend in port.listeners.iter().flat_map(|listener| &listener.backends) {
            match backend.tls {
                Some(_) => secured.insert(backend.address.clone()),
                None => secured.remove(&backend.address),
            };
        }
        let kept = earlier.map(|port| &port.securing).filter(|securing| securing.len() < MAX_GONE);
        let mut securing = kept.cloned().unwrap_or_default();
        for listener in &port.listeners {
            let mut real = listener.backends.iter().filter(|each| !each.address.is_builtin()).peekable();
            match real.peek().is_some().then(|| real.all(|backend| backend.tls.is_some())) {
                Some(true) => drop(securing.insert(listener.hostname.clone())),
                Some(false) => drop(securing.remove(&listener.hostname)),
                None => {}
            }
        }
        Demands {
            validation: port.client_validation.clone().unwrap_or_default(),
            stated: port.stated,
            profile: own_profile(port).cloned(),
            stated_tls: port.stated_tls,
            is_confined: !listens_everywhere(port),
            needs_proxy: port.proxy_protocol.as_ref().is_some_and(|proxies| !proxies.allow_direct),
            secured,
            securing,
            addresses,
            seen,
        }
    }
}

pub(super) fn serves(port: &PortConfig) -> bool {
    port.listeners.iter().any(|listener| listener.mode != ListenerMode::Close)
}

pub(super) fn own_profile(port: &PortConfig) -> Option<&Profile> {
    port.profile.as_ref().filter(|_| port.adherence != Some(Adherence::Follows))
}

pub(super) fn listens_everywhere(port: &PortConfig) -> bool {
    port.addresses.iter().any(|address| address.ip().is_unspecified())
}

/// How many ports, and how many backends of a port, are remembered once they have gone.
const MAX_GONE: usize = 1024;
