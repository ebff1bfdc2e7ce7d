//! TLSRoutes: which listeners they attach to, and for which names.

use std::collections::{HashMap, HashSet};

use serde_json::json;

use super::backend::Backends;
use super::believers::Believers;
use super::budget::Budget;
use super::claims::Outcomes;
use super::cluster::Cluster;
use super::listener::{Claim, Listener};
use super::manifests::{Kind, Object, Scope};
use super::parent_ref::ParentRef;
use super::parents::{Parents, orphan};
use super::reference::Reference;
use super::shares::{Shares, Target};
use super::status::{Fault, Report, UNSUPPORTED};
use crate::config::BackendConfig;
use crate::sources::tree::Field;
use crate::{Diagnostic, HostPattern};

/// The TLSRoutes that name one Gateway or its ListenerSets, oldest first.
pub(super) struct Routes<'a>(Vec<Candidate<'a>>);

struct Candidate<'a> {
    /// As much as could be read, if there are `errors`.
    route: Route<'a>,
    errors: Vec<Diagnostic>,
    /// For each parent, which listeners would take it.
    places: Vec<(ParentRef<'a>, Result<Vec<usize>, Fault>)>,
}

impl<'a> Routes<'a> {
    pub(super) fn read(cluster: &Cluster<'a>, parents: &Parents<'a>, report: &mut Report) -> Self {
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
            let mut route = Route { object, hostnames: Vec::new(), targets: Vec::new() };
            let errors = cluster.field(object).checked(|field| route.read(field, cluster.scope)).err();
            let places = Vec::from_iter(ours.into_iter().map(|parent| {
                let places =
                    route.select(cluster, &parent, &parents.listeners, by_parent[&parent.key()].clone());
                (parent, places)
            }));
            all.push(Candidate { route, errors: errors.unwrap_or_default(), places });
        }
        Self(all)
    }

    /// Notes the Services that get a PROXY header by way of these routes. A route that is at fault or gives a Service
    /// no weight counts too, since the Service still believes a header.
    pub(super) fn add_to(&self, believers: &mut Believers<'_>, listeners: &[Listener<'_>]) {
        let sends = |at: &usize| listeners[*at].forwarding.sends_proxy_protocol;
        let sending = self
            .0
            .iter()
            .filter(|each| each.places.iter().flat_map(|(_, places)| places).flatten().any(sends));
        sending.for_each(|each| believers.add_route(each.route.object, &each.route.targets));
    }
}

pub(super) fn attach<'a>(
    cluster: &Cluster<'a>,
    routes: Routes<'a>,
    (backends, believers, budget): (&Backends<'a>, &Believers<'_>, &mut Budget<'a>),
    parents: &mut Parents<'a>,
    report: &mut Report,
) {
    for listener in &mut parents.listeners {
        let Some((service, port)) = listener.forwarding.backend.clone() else { continue };
        let own = Shares::resolve(listener.owner, &[(service, Some(port), 1)], backends);
        let fits = budget.spend(&listener.owner.namespace, 1, own.count());
        listener.backends =
            (own.unresolved.is_empty() && fits.is_ok()).then(|| own.backends(cluster, backends, listener));
        listener.refusals.extend(fits.err());
        listener.unresolved.extend(own.unresolved);
    }
    let mut all = Vec::new();
    for Candidate { route, errors, places } in routes.0 {
        let resolve = |_| Shares::resolve(route.object, &route.targets, backends);
        let shares = cluster.field(route.object).checked(resolve);
        let shares = if errors.is_empty() { shares } else { Err(errors) };
        let attachments = Vec::from_iter(places.into_iter().map(|(parent, places)| {
            let selected = places.as_ref().map_or(0, Vec::len);
            let mut attach = |shares: &Shares<'_>, mut places| {
                let listeners = &mut parents.listeners;
                route.admit(shares, (believers, budget), &parent, (listeners, &mut places))?;
                let loss = (places.len() < selected).then(|| route.left_off(selected - places.len()));
                Ok((
                    route.claim(|on| shares.backends(cluster, backends, on), &parent, (listeners, places))?,
                    loss,
                ))
            };
            let places = match &shares {
                Ok(shares) => places.and_then(|places| attach(shares, places)).map_err(|fault| vec![fault]),
                Err(errors) => Err(Fault::all(UNSUPPORTED, errors.clone())),
            };
            (parent, places)
        }));
        all.push((route.object, shares.ok().map(|shares| shares.unresolved), attachments));
    }
    let outcomes = Outcomes::settle(&mut parents.listeners);
    for (object, unresolved, attachments) in all {
        let statuses = Vec::from_iter(attachments.into_iter().map(|(parent, places)| {
            let mut conditions = report.conditions(object, None);
            let outcome = places.map(|(places, loss)| {
                let (has_won, mut losses) = outcomes.of(object, &places);
                losses.extend(loss);
                (has_won, losses)
            });
            match outcome {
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
    targets: Vec<Target<'a>>,
}

impl<'a> Route<'a> {
    fn read(&mut self, field: Field<'a>, scope: Scope) {
        let object = self.object;
        self.hostnames = Vec::from_iter(field.each("spec.hostnames").filter_map(Field::hostname));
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
        self.targets = references.into_iter().map(target).collect();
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
        Ok(places)
    }

    /// Leaves at `places` the listeners on which it is safe and small enough, and pays for those.
    fn admit(
        &self,
        shares: &Shares<'_>,
        (believers, budget): (&Believers<'_>, &mut Budget<'a>),
        parent: &ParentRef<'_>,
        (listeners, places): (&[Listener<'a>], &mut Vec<usize>),
    ) -> Result<(), Fault> {
        let names = |at: usize| self.names_on(&listeners[at]).len();
        parent.keep(
            places,
            |at| names(at).saturating_mul(shares.count()) <= MAX_BACKENDS,
            UNSUPPORTED,
            &format!("can take it, since its hostnames times its endpoints come to more than {MAX_BACKENDS}"),
            "list fewer hostnames or backends",
        )?;
        let believes = believers.has_any(self.object, &self.targets);
        parent.keep(
            places,
            |at| !believes || listeners[at].passthrough || listeners[at].forwarding.sends_proxy_protocol,
            UNSUPPORTED,
            "that takes it sends a PROXY header, and its backend believes one, so a client could claim to be anyone",
            "attach it to a listener with `handclasp.rs/send-proxy-protocol`, or give it another backend",
        )?;
        let new = places.iter().copied().filter(|at| !self.is_on(&listeners[*at]));
        budget.spend(&self.object.namespace, new.map(names).sum(), shares.count())
    }

    fn left_off(&self, count: usize) -> Diagnostic {
        let message = format!(
            "{} is left off {count} of its listeners, which would send its backend no PROXY header or have too many backends",
            self.object
        );
        Diagnostic::warning("route_without_effect", message, "name its listeners with `sectionName`")
    }

    /// Two of its parentRefs may name one listener.
    fn is_on(&self, listener: &Listener<'_>) -> bool {
        listener.claims.last().is_some_and(|claim| claim.route.is(self.object))
    }

    /// Claims its names on the listeners at `places`, and gives those that serve it.
    fn claim(
        &self,
        backends_on: impl Fn(&Listener<'_>) -> Vec<BackendConfig>,
        parent: &ParentRef<'_>,
        (listeners, mut places): (&mut [Listener<'a>], Vec<usize>),
    ) -> Result<Vec<usize>, Fault> {
        for at in &places {
            let listener = &mut listeners[*at];
            if self.is_on(listener) {
                continue;
            }
            let backends = backends_on(listener);
            let claim = |hostname| Claim { route: self.object, hostname, backends: backends.clone() };
            let claims = self.names_on(listener).into_iter().map(claim);
            listener.claims.extend(claims);
            listener.attached_routes += 1;
        }
        // The API has it counted all the same.
        parent.keep(
            &mut places,
            |at| listeners[at].is_accepted() && !listeners[at].has_no_address,
            "NoMatchingParent",
            "that takes it is accepted",
            "see the conditions of the parent and its listeners",
        )?;
        Ok(places)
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
/// Each hostname gets its own list, so one small route could otherwise slow every reload.
const MAX_BACKENDS: usize = 20_000;
