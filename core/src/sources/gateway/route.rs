//! TLSRoutes: which listeners they attach to, and for which names.

use std::collections::{HashMap, HashSet};

use serde_json::json;

use super::backend::{Backends, Transport};
use super::claims::Outcomes;
use super::cluster::Cluster;
use super::endpoints;
use super::forwarding::Believers;
use super::listener::{Claim, Listener};
use super::manifests::{Kind, Object, Scope};
use super::parent_ref::ParentRef;
use super::parents::{Parents, orphan};
use super::reference::Reference;
use super::status::{Fault, Report, UNSUPPORTED};
use crate::HostPattern;
use crate::config::{BackendAddress, BackendConfig};
use crate::sources::tree::Field;

/// The TLSRoutes that name one Gateway or its ListenerSets, oldest first.
pub(super) struct Routes<'a>(Vec<Candidate<'a>>);

struct Candidate<'a> {
    object: &'a Object,
    route: Option<Route<'a>>,
    /// For each parent, which listeners would take it.
    places: Vec<(ParentRef<'a>, Result<Vec<usize>, Vec<Fault>>)>,
}

impl<'a> Routes<'a> {
    pub(super) fn read(
        cluster: &Cluster<'a>,
        backends: &Backends<'a>,
        parents: &Parents<'a>,
        report: &mut Report,
    ) -> Self {
        let key = |owner: &Object| (Some(owner.kind), owner.id());
        let mut by_parent: HashMap<_, Vec<_>> =
            parents.refused_sets.iter().map(|set| (key(set), Vec::new())).collect();
        parents
            .listeners
            .iter()
            .enumerate()
            .for_each(|(at, each)| by_parent.entry(key(each.owner)).or_default().push(at));
        let mut all = Vec::new();
        for object in cluster.manifests.by_age(Kind::TlsRoute) {
            let read = |field: Field<'a>| field.faultless(|field| ParentRef::read(field, object));
            let (ours, others): (Vec<_>, Vec<_>) = cluster
                .field(object)
                .each("spec.parentRefs")
                .filter_map(read)
                .partition(|parent| by_parent.contains_key(&parent.key()));
            report
                .diagnostics
                .extend(others.iter().filter_map(|parent| orphan(cluster, object, &parent.object)));
            if ours.is_empty() {
                continue;
            }
            let route =
                cluster.field(object).checked(|field| Route::read(field, object, cluster.scope, backends));
            let places = Vec::from_iter(ours.into_iter().map(|parent| {
                let places = by_parent[&parent.key()].clone();
                let places = match &route {
                    Ok(route) => route
                        .select(cluster, &parent, &parents.listeners, places)
                        .map_err(|fault| vec![fault]),
                    Err(errors) => Err(Fault::all(UNSUPPORTED, errors.clone())),
                };
                (parent, places)
            }));
            all.push(Candidate { object, route: route.ok(), places });
        }
        Self(all)
    }

    /// The Services' ports that get a PROXY header by way of these routes.
    pub(super) fn sent_headers(&self, listeners: &[Listener<'_>]) -> impl Iterator<Item = (String, u16)> {
        let sends = |at: &usize| !listeners[*at].displaced && listeners[*at].forwarding.sends_proxy_protocol;
        self.0
            .iter()
            .filter(move |each| each.places.iter().flat_map(|(_, places)| places).flatten().any(sends))
            .flat_map(|each| each.route.iter().flat_map(Route::targets).cloned())
    }
}

pub(super) fn attach<'a>(
    cluster: &Cluster<'a>,
    routes: Routes<'a>,
    (backends, believers): (&Backends<'a>, &Believers),
    parents: &mut Parents<'a>,
    report: &mut Report,
) {
    for listener in &mut parents.listeners {
        let Some((service, port)) = listener.forwarding.backend.clone() else { continue };
        let own = Route::to(listener.owner, Vec::new(), vec![(service, Some(port), 1)], backends);
        listener.backends = own.unresolved.is_empty().then(|| own.backends(cluster, backends, listener));
        listener.unresolved.extend(own.unresolved);
    }
    let mut all = Vec::new();
    for Candidate { object, route, mut places } in routes.0 {
        for (parent, outcome) in &mut places {
            if let (Some(route), Ok(places)) = (&route, &mut *outcome)
                && let Err(fault) =
                    route.attach(cluster, (backends, believers), parent, (&mut parents.listeners, places))
            {
                *outcome = Err(vec![fault]);
            }
        }
        all.push((object, route.map(|route| route.unresolved), places));
    }
    let outcomes = Outcomes::settle(&mut parents.listeners);
    for (object, unresolved, attachments) in all {
        let statuses = Vec::from_iter(attachments.into_iter().map(|(parent, places)| {
            let mut conditions = report.conditions(object, None);
            match places.map(|places| outcomes.of(object, &places)) {
                Ok((true, losses)) => {
                    conditions.unless("Accepted", &[]);
                    conditions.raise("handclasp.rs/AllHostnamesServed", false, &Fault::all(LOST, losses));
                }
                Ok((false, losses)) => conditions.unless("Accepted", &Fault::all(LOST, losses)),
                Err(refusals) => conditions.unless("Accepted", &refusals),
            }
            unresolved.iter().for_each(|faults| conditions.unless("ResolvedRefs", faults));
            let conditions = conditions.finish();
            json!({"parentRef": parent.to_json(), "controllerName": report.controller, "conditions": conditions})
        }));
        report.entries(object, "parents", statuses);
    }
}

/// The Services, as `namespace/name`, of the listeners of `parents` and of the TLSRoutes that name those. [`attach`] reports their faults.
pub(super) fn services<'a>(cluster: &Cluster<'a>, parents: &Parents<'a>) -> HashSet<String> {
    let owners = HashSet::<_>::from_iter(
        parents.listeners.iter().map(|each| (each.owner.kind, &*each.owner.namespace, &*each.owner.name)),
    );
    let own = parents.listeners.iter().filter_map(|each| each.forwarding.backend.as_ref());
    let mut services = HashSet::from_iter(own.map(|(service, _)| service.id()));
    for route in cluster.manifests.all(Kind::TlsRoute) {
        let _ = cluster.field(route).checked(|field| {
            let mut named =
                field.each("spec.parentRefs").map(|each| Reference::read(each, Kind::Gateway, route));
            if named.any(|to| to.kind().is_some_and(|kind| owners.contains(&(kind, to.namespace, to.name)))) {
                let backends = field.each("spec.rules").flat_map(|rule| rule.each("backendRefs"));
                services.extend(backends.map(|each| Reference::read(each, Kind::Service, route).id()));
            }
        });
    }
    services
}

struct Route<'a> {
    object: &'a Object,
    hostnames: Vec<HostPattern>,
    shares: Vec<Share>,
    unresolved: Vec<Fault>,
}

/// A part of a route's connections.
struct Share {
    address: BackendAddress,
    weight: u32,
    /// The Service and port that it goes to, if that resolves.
    target: Option<(String, u16)>,
}

impl Share {
    /// None if it is refused. Without a `transport`, the client's own TLS passes through.
    fn backend(&self, transport: Option<Transport>, waives_tls: bool) -> Option<BackendConfig> {
        let backend = BackendConfig::new(self.address.clone());
        match (transport, &self.address) {
            (_, BackendAddress::Refuse)
            | (Some(Transport::Unavailable), _)
            | (Some(Transport::Tls(_)), BackendAddress::Builtin(_)) => None,
            (Some(Transport::Tls(tls)), _) => Some(backend.tls(tls)),
            (Some(Transport::Plaintext), _) if waives_tls => Some(backend.plaintext()),
            (Some(Transport::Plaintext) | None, _) => Some(backend),
        }
    }
}

impl<'a> Route<'a> {
    fn read(field: Field<'a>, object: &'a Object, scope: Scope, backends: &Backends<'a>) -> Self {
        let hostnames = Vec::from_iter(field.each("spec.hostnames").filter_map(Field::hostname));
        // v1alpha2 let a route inherit its listener's hostname. An API server that has both gives such a route as v1alpha3.
        let is = |version| object.api_version.ends_with(version);
        let may_have_none = is("/v1alpha2") || is("/v1alpha3") && scope == Scope::Cluster;
        if field.each("spec.hostnames").next().is_none() && !may_have_none {
            field.invalid("it has no hostnames", "add `spec.hostnames`");
        }
        let rules = Vec::from_iter(field.each("spec.rules"));
        let references = Vec::from_iter(rules.iter().flat_map(|rule| rule.each("backendRefs")));
        if rules.len() != 1 || references.is_empty() {
            field.invalid(
                "it needs exactly one rule, with a backend",
                "write one item in `spec.rules`, with `backendRefs`",
            );
        }
        let weight = |field: Field<'_>| {
            field.convert("a weight from 0 to 1000000", |text| text.parse().ok().filter(|n| *n <= 1_000_000))
        };
        let target = |field: Field<'a>| {
            let service = Reference::read(field, Kind::Service, object);
            (
                service,
                field.at("port").and_then(Field::port),
                field.at("weight").and_then(weight).unwrap_or(1),
            )
        };
        Self::to(object, hostnames, references.into_iter().map(target).collect(), backends)
    }

    /// Each of `targets` is a Service, its port and its weight.
    fn to(
        object: &'a Object,
        hostnames: Vec<HostPattern>,
        targets: Vec<(Reference<'_>, Option<u16>, u32)>,
        backends: &Backends<'a>,
    ) -> Self {
        let mut this = Self { object, hostnames, shares: Vec::new(), unresolved: Vec::new() };
        let mut resolved = Vec::new();
        for (service, port, weight) in targets {
            let (addresses, target) = match backends.addresses(object, &service, port) {
                Ok(addresses) => (addresses, port.map(|port| (service.id(), port))),
                Err(fault) => {
                    this.unresolved.push(fault);
                    (Vec::new(), None)
                }
            };
            resolved.extend((weight > 0).then_some((weight, addresses, target)));
        }
        let weighted =
            Vec::from_iter(resolved.iter().map(|(weight, addresses, _)| (*weight, &addresses[..])));
        for (shares, (.., target)) in endpoints::spread(&weighted).into_iter().zip(&resolved) {
            this.shares.extend(shares.into_iter().map(|(address, weight)| Share {
                address,
                weight,
                target: target.clone(),
            }));
        }
        this
    }

    fn targets(&self) -> impl Iterator<Item = &(String, u16)> {
        self.shares.iter().filter_map(|share| share.target.as_ref())
    }

    /// Those of `places` whose listeners would take it.
    fn select(
        &self,
        cluster: &Cluster<'a>,
        parent: &ParentRef<'_>,
        listeners: &[Listener<'a>],
        mut places: Vec<usize>,
    ) -> Result<Vec<usize>, Fault> {
        let mut keep = |wanted: &dyn Fn(&Listener<'_>) -> bool, reason, fault: &str, remedy| {
            parent.keep(&mut places, |at| wanted(&listeners[at]), reason, fault, remedy)
        };
        keep(
            &|listener| parent.names(listener),
            "NoMatchingParent",
            "fits the reference",
            "check `sectionName`, `port` and the parent's own status",
        )?;
        keep(
            &|listener| {
                listener.admits.kinds.contains(&"TLSRoute")
                    && cluster.admits(
                        &listener.admits.namespaces,
                        &listener.owner.namespace,
                        &self.object.namespace,
                    )
            },
            "NotAllowedByListeners",
            "takes TLSRoutes from this namespace",
            "attach it to a TLS listener whose `allowedRoutes` admit it",
        )?;
        keep(
            &|listener| !self.names_on(listener).is_empty(),
            "NoMatchingListenerHostname",
            "has a hostname in common with it",
            "list a hostname that the listener covers",
        )?;
        keep(
            &|listener| self.names_on(listener).len().saturating_mul(self.shares.len()) <= MAX_BACKENDS,
            UNSUPPORTED,
            &format!("can take it, since its hostnames times its endpoints come to more than {MAX_BACKENDS}"),
            "list fewer hostnames or backends",
        )?;
        Ok(places)
    }

    /// Claims its names on the listeners at `places`, and leaves there those that serve it.
    fn attach(
        &self,
        cluster: &Cluster<'a>,
        (backends, believers): (&Backends<'a>, &Believers),
        parent: &ParentRef<'_>,
        (listeners, places): (&mut [Listener<'a>], &mut Vec<usize>),
    ) -> Result<(), Fault> {
        let believes = self.targets().any(|to| believers.has(to));
        parent.keep(
            places,
            |at| !believes || listeners[at].passthrough || listeners[at].forwarding.sends_proxy_protocol,
            UNSUPPORTED,
            "that takes it sends a PROXY header, and its backend believes one, so a client could claim to be anyone",
            "attach it to a listener with `handclasp.rs/send-proxy-protocol`, or give it another backend",
        )?;
        for at in &*places {
            let listener = &mut listeners[*at];
            // Two of its parentRefs may name one listener.
            if listener.claims.last().is_some_and(|claim| claim.route.is(self.object)) {
                continue;
            }
            let backends = self.backends(cluster, backends, listener);
            let claim = |hostname| Claim { route: self.object, hostname, backends: backends.clone() };
            let claims = self.names_on(listener).into_iter().map(claim);
            listener.claims.extend(claims);
            listener.attached_routes += 1;
        }
        // The API has it counted all the same.
        parent.keep(
            places,
            |at| listeners[at].is_accepted() && !listeners[at].has_no_address,
            "NoMatchingParent",
            "that takes it is accepted",
            "see the conditions of the parent and its listeners",
        )
    }

    fn backends(
        &self,
        cluster: &Cluster<'a>,
        policies: &Backends<'a>,
        listener: &Listener<'_>,
    ) -> Vec<BackendConfig> {
        let annotation =
            cluster.field(self.object).at("metadata.annotations").and_then(|all| all.get(BACKEND_TLS));
        let waives_tls = annotation.is_some_and(|value| value.is_word("none"));
        let all = Vec::from_iter(self.shares.iter().map(|share| {
            let target = share.target.as_ref().filter(|_| !listener.passthrough);
            (
                share.backend(target.map(|(service, port)| policies.transport(service, *port)), waives_tls),
                share.weight,
            )
        }));
        if all.iter().all(|(backend, _)| backend.is_none()) {
            return Vec::new();
        }
        let refuse = || BackendConfig::new(BackendAddress::Refuse);
        all.into_iter().map(|(backend, weight)| backend.unwrap_or_else(refuse).weight(weight)).collect()
    }

    /// The narrower of each hostname and the listener's, where one covers the other.
    fn names_on(&self, listener: &Listener<'_>) -> Vec<Option<HostPattern>> {
        if self.hostnames.is_empty() {
            return vec![listener.hostname.clone()];
        }
        let narrower = |name: &HostPattern| match listener.covers(Some(name)) {
            true => Some(name.clone()),
            false => listener.hostname.clone(),
        };
        self.hostnames.iter().filter(|name| listener.meets(name)).map(narrower).collect()
    }
}

const LOST: &str = "HostnameConflict";
/// `none` here lets a reload of files give up a BackendTLSPolicy. It overrides none that is there.
const BACKEND_TLS: &str = "handclasp.rs/backend-tls";
/// Each hostname gets its own list, so one small route could otherwise slow every reload.
const MAX_BACKENDS: usize = 20_000;
