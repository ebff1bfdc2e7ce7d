//! TLSRoutes: which listeners they attach to, and for which names.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use super::backend::{Backends, Transport};
use super::cluster::Cluster;
use super::endpoints;
use super::listener::{Claim, Listener};
use super::manifests::{Kind, Object};
use super::parents::{Parents, orphan};
use super::reference::Reference;
use super::status::{Fault, Report, UNSUPPORTED};
use crate::config::{BackendAddress, BackendConfig};
use crate::sources::tree::Field;
use crate::{Diagnostic, HostPattern};

pub(super) fn attach<'a>(
    cluster: &Cluster<'a>,
    backends: &Backends<'a>,
    parents: &mut Parents<'a>,
    report: &mut Report,
) {
    let key = |owner: &Object| (Some(owner.kind), owner.id());
    let mut by_parent: HashMap<_, &mut [_]> =
        parents.refused_sets.iter().map(|set| (key(set), &mut [][..])).collect();
    by_parent.extend(
        parents.listeners.chunk_by_mut(|a, b| a.owner.is(b.owner)).map(|own| (key(own[0].owner), own)),
    );
    for object in cluster.manifests.by_age(Kind::TlsRoute) {
        let read = |field: Field<'a>| field.faultless(|field| ParentRef::read(field, object));
        let (ours, others): (Vec<_>, Vec<_>) = cluster
            .field(object)
            .each("spec.parentRefs")
            .filter_map(read)
            .partition(|parent| by_parent.contains_key(&parent.key()));
        report.diagnostics.extend(others.iter().filter_map(|parent| orphan(cluster, object, &parent.object)));
        if ours.is_empty() {
            continue;
        }
        let route = cluster.field(object).checked(|field| Route::read(field, object, backends));
        let statuses = Vec::from_iter(ours.iter().map(|parent| {
            let listeners = by_parent.get_mut(&parent.key()).expect("it is ours");
            let refusals = match &route {
                Ok(route) => Vec::from_iter(route.attach(cluster, backends, parent, listeners).err()),
                Err(errors) => Fault::all(UNSUPPORTED, errors.clone()),
            };
            let mut conditions = report.conditions(object, None);
            conditions.unless("Accepted", &refusals);
            route.iter().for_each(|route| conditions.unless("ResolvedRefs", &route.unresolved));
            let conditions = conditions.finish();
            json!({"parentRef": parent.to_json(), "controllerName": report.controller, "conditions": conditions})
        }));
        report.entries(object, "parents", statuses);
    }
}

/// The Services, as `namespace/name`, of the TLSRoutes that name one of `parents`. [`attach`] reports their faults.
pub(super) fn services<'a>(cluster: &Cluster<'a>, parents: &Parents<'a>) -> HashSet<String> {
    let owners = HashSet::<_>::from_iter(
        parents.listeners.iter().map(|each| (each.owner.kind, &*each.owner.namespace, &*each.owner.name)),
    );
    let mut services = HashSet::new();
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
    fn read(field: Field<'a>, object: &'a Object, backends: &Backends<'a>) -> Self {
        let hostnames = Vec::from_iter(field.each("spec.hostnames").filter_map(Field::hostname));
        // v1alpha2 let a route inherit its listener's hostname.
        if field.each("spec.hostnames").next().is_none() && !object.api_version.ends_with("/v1alpha2") {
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
        let mut this = Self { object, hostnames, shares: Vec::new(), unresolved: Vec::new() };
        let mut resolved = Vec::new();
        for field in references {
            let (service, port) =
                (Reference::read(field, Kind::Service, object), field.at("port").and_then(Field::port));
            let weight = |field: Field<'_>| {
                field.convert("a weight from 0 to 1000000", |text| {
                    text.parse().ok().filter(|n| *n <= 1_000_000)
                })
            };
            let weight = field.at("weight").and_then(weight).unwrap_or(1);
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

    fn attach(
        &self,
        cluster: &Cluster<'a>,
        backends: &Backends<'a>,
        parent: &ParentRef<'_>,
        listeners: &mut [Listener<'a>],
    ) -> Result<(), Fault> {
        let mut listeners = Vec::from_iter(listeners);
        let mut keep = |wanted: &dyn Fn(&Listener<'_>) -> bool, reason, fault: &str, remedy| {
            listeners.retain(|listener| wanted(listener));
            let cause = Diagnostic::error(
                "route_not_accepted",
                format!("no listener of {} {fault}", parent.object),
                remedy,
            );
            if listeners.is_empty() { Err(Fault { reason, cause }) } else { Ok(()) }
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
        let annotation =
            cluster.field(self.object).at("metadata.annotations").and_then(|all| all.get(BACKEND_TLS));
        let waives_tls = annotation.is_some_and(|value| value.is_word("none"));
        for listener in listeners {
            // Two of its parentRefs may name one listener.
            if listener.claims.last().is_some_and(|claim| claim.route.is(self.object)) {
                continue;
            }
            let backends = self.backends((!listener.passthrough).then_some(backends), waives_tls);
            let claim = |hostname| Claim { route: self.object, hostname, backends: backends.clone() };
            let claims = self.names_on(listener).into_iter().map(claim);
            listener.claims.extend(claims);
            listener.attached_routes += 1;
        }
        Ok(())
    }

    fn backends(&self, policies: Option<&Backends<'a>>, waives_tls: bool) -> Vec<BackendConfig> {
        let all = Vec::from_iter(self.shares.iter().map(|share| {
            let transport = policies
                .zip(share.target.as_ref())
                .map(|(all, (service, port))| all.transport(service, *port));
            (share.backend(transport, waives_tls), share.weight)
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

struct ParentRef<'a> {
    object: Reference<'a>,
    section: Option<&'a str>,
    port: Option<u16>,
}

impl<'a> ParentRef<'a> {
    fn read(field: Field<'a>, route: &'a Object) -> Self {
        Self {
            object: Reference::read(field, Kind::Gateway, route),
            section: field.text_at("sectionName"),
            port: field.at("port").and_then(Field::port),
        }
    }

    fn key(&self) -> (Option<Kind>, String) {
        (self.object.kind(), self.object.id())
    }

    fn names(&self, listener: &Listener<'_>) -> bool {
        self.section.is_none_or(|name| name == listener.name)
            && self.port.is_none_or(|port| Some(port) == listener.port)
    }

    fn to_json(&self) -> Value {
        let mut value = self.object.to_json();
        self.section.inspect(|name| value["sectionName"] = (*name).into());
        self.port.inspect(|port| value["port"] = (*port).into());
        value
    }
}

/// `none` here lets a reload of files give up a BackendTLSPolicy. It overrides none that is there.
const BACKEND_TLS: &str = "handclasp.rs/backend-tls";
/// Each hostname gets its own list, so one small route could otherwise slow every reload.
const MAX_BACKENDS: usize = 20_000;
