//! What a port asks of its clients and backends, and what several ports ask between them.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::Hash;

use crate::base::name::HostPattern;
use crate::base::profile::Profile;
use crate::config::{
    Adherence, Allow, BackendAddress, BackendConfig, ClientValidation, Key, ListenerConfig, ListenerMode,
    PortConfig, Stated, StatedTls,
};

#[derive(Clone)]
pub(super) struct Demands {
    pub(super) validation: ClientValidation,
    /// The trust domains that have a bundle.
    pub(super) domains: BTreeSet<String>,
    pub(super) stated: Stated,
    /// None if it followed a cluster's, which is not the configuration's to keep.
    pub(super) profile: Option<Profile>,
    pub(super) stated_tls: StatedTls,
    /// Whether it listened on some addresses only.
    pub(super) is_confined: bool,
    /// Whether only its balancers may connect.
    pub(super) needs_proxy: bool,
    pub(super) tls_towards: HashSet<Destination>,
    /// The hostnames that it left to tenants.
    pub(super) delegated: HashSet<Option<HostPattern>>,
}

/// Where a port may speak TLS to.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Destination {
    Backend(BackendAddress),
    /// Every backend of the listener with this hostname, whichever those are by now.
    Listener(Option<HostPattern>),
}

impl Demands {
    /// Those of `port`, which was `earlier`.
    pub(super) fn of(port: &PortConfig, earlier: Option<&Self>) -> Self {
        // A port that lets no one in was not asked whether it is weaker, so it has given up nothing.
        if let Some(earlier) = earlier.filter(|_| !serves(port)) {
            return earlier.clone();
        }
        // A backend that is left out for now may come back.
        let mut tls_towards = earlier.map(|port| port.tls_towards.clone()).unwrap_or_default();
        let is_listener = |each: &Destination| matches!(each, Destination::Listener(_));
        let listeners = tls_towards.iter().filter(|each| is_listener(each)).count();
        let backends = tls_towards.len() - listeners;
        tls_towards.retain(|each| MAX_GONE > if is_listener(each) { listeners } else { backends });
        for (destination, has_tls) in port.listeners.iter().flat_map(destinations) {
            match has_tls {
                true => tls_towards.insert(destination),
                false => tls_towards.remove(&destination),
            };
        }
        // One that is only left out may come back too, so it counts until a listener takes its place.
        let mut delegated = earlier.map(|port| port.delegated.clone()).unwrap_or_default();
        delegated.retain(|_| earlier.is_some_and(|port| port.delegated.len() < MAX_GONE));
        port.listeners.iter().for_each(|listener| _ = delegated.remove(&listener.hostname));
        delegated.extend(port.delegated().cloned());
        let validation = port.client_validation.clone().unwrap_or_default();
        Self {
            domains: validation.bundles.iter().map(|(domain, _)| domain.clone()).collect(),
            validation,
            stated: port.stated,
            profile: own_profile(port).cloned(),
            stated_tls: port.stated_tls,
            is_confined: !listens_everywhere(port),
            needs_proxy: port.proxy_protocol.as_ref().is_some_and(crate::config::ProxyProtocol::is_required),
            tls_towards,
            delegated,
        }
    }

    /// A few that stand for `all`: a port falls short of one of these just if it falls short of one of `all`.
    ///
    /// Each comes with the name of the port that it stands for, if that is only one.
    pub(super) fn merged<'a>(all: impl Iterator<Item = (&'a str, &'a Self)>) -> Vec<(Option<String>, Self)> {
        let (mut merged, mut places) = (Vec::<(_, Self)>::new(), HashMap::new());
        for (name, demands) in all {
            let place = *places.entry(demands.shape()).or_insert(merged.len());
            match merged.get_mut(place) {
                Some((name, alike)) => {
                    *name = None;
                    alike.tighten(demands);
                }
                None => merged.push((Some(name.into()), demands.clone())),
            }
        }
        for (_, Self { validation, .. }) in &mut merged {
            dedup(&mut validation.crls);
            dedup(&mut validation.crl_urls);
        }
        merged
    }

    /// All that [`Demands::tighten`] does not merge. However many ports there are, they differ in few such ways.
    fn shape(&self) -> impl Hash + Eq {
        let own = &self.validation;
        let profile = self
            .profile
            .as_ref()
            .map(|profile| (profile.name(), profile.max_version(), profile.canonical_bytes()));
        let closes = (own.close_lapsed, own.close_untrusted, own.waived.has(Key::CloseLapsed));
        let validation = (own.mode, own.leniency(), own.waives_crls(), closes);
        (validation, self.stated, profile, self.stated_tls, self.is_confined, self.needs_proxy)
    }

    /// Trusts only what `other` does too, and takes on its restrictions.
    fn tighten(&mut self, other: &Self) {
        let (own, theirs) = (&mut self.validation, &other.validation);
        own.cas.retain(|each| theirs.cas.contains(each));
        own.anchors.retain(|each| theirs.anchors.contains(each));
        own.intermediates.retain(|each| theirs.intermediates.contains(each));
        own.pinned.retain(|each| theirs.pinned.contains(each));
        own.bundles.retain(|each| theirs.bundles.contains(each));
        own.crls.extend_from_slice(&theirs.crls);
        own.crl_urls.extend_from_slice(&theirs.crl_urls);
        own.max_lifetime = own.max_lifetime.into_iter().chain(theirs.max_lifetime).min();
        own.allow = match (own.allow.take(), &theirs.allow) {
            // No port's list can equal both, and none is empty.
            (Some(own), Some(theirs)) if own != *theirs => Some(Allow::new()),
            (own, theirs) => own.or_else(|| theirs.clone()),
        };
        self.domains.extend(other.domains.iter().cloned());
        self.tls_towards.extend(other.tls_towards.iter().cloned());
        self.delegated.extend(other.delegated.iter().cloned());
    }
}

/// Each with whether the listener speaks TLS to it.
fn destinations(listener: &ListenerConfig) -> impl Iterator<Item = (Destination, bool)> {
    let has_tls = |backend: &BackendConfig| backend.tls.is_some();
    let mut real = listener.backends.iter().filter(|each| !each.address.is_builtin()).peekable();
    let whole =
        real.peek().is_some().then(|| (Destination::Listener(listener.hostname.clone()), real.all(has_tls)));
    listener
        .backends
        .iter()
        .map(move |each| (Destination::Backend(each.address.undotted()), has_tls(each)))
        .chain(whole)
}

fn dedup<T: Clone + Hash + Eq>(list: &mut Vec<T>) {
    let mut seen = HashSet::new();
    list.retain(|each| seen.insert(each.clone()));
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

/// How many ports, and how many backends and listeners of a port, are remembered once they have gone.
pub(super) const MAX_GONE: usize = 1024;
