//! From a set of objects to a configuration and statuses.

use std::collections::{HashMap, HashSet};
use std::time::SystemTime;

use super::backend::Backends;
use super::believers::Believers;
use super::budget::Budget;
use super::cluster::{BAD_CA, Cluster, Use};
use super::listener::{Listener, Protocol};
use super::manifests::{GROUP, Kind, Manifests, Object, Pair, Scope};
use super::options::Selection;
use super::parents::{self, Parents};
use super::reference::Reference;
use super::route::Routes;
use super::status::{Fault, ObjectStatus, Report, UNSUPPORTED};
use super::{History, Options, class, ports, route, route_override, sockets};
use crate::config::{ConfigBuilder, Dialect};
use crate::sources::tree::Faults;
use crate::{Diagnostic, Diagnostics};

/// What [`Manifests::translate`] or [`Manifests::translate_cluster`] makes of the objects.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Translation {
    /// The ports, and the [defaults](Options::defaults). Add what else you like, and build it.
    pub config: ConfigBuilder,
    /// The status of each object that concerns it.
    pub statuses: Vec<ObjectStatus>,
    /// When time alone will change a status, as when a CRL goes stale.
    pub until: Option<SystemTime>,
    history: History,
    looked_up: HashMap<(Kind, String), Use>,
    /// What each Secret that only listeners use holds, by `namespace/name`.
    renewable: HashMap<String, Pair>,
}

impl Translation {
    /// The namespace and name of each `Secret`, `ConfigMap` or `Service` that it needed, whether or not it was there.
    ///
    /// A controller has to read no other. A reference that lacks its ReferenceGrant is not among them.
    pub fn references(&self, kind: &str) -> impl Iterator<Item = (&str, &str)> + use<'_> {
        let kind = Kind::of("", kind);
        self.looked_up
            .keys()
            .filter(move |each| Some(each.0) == kind)
            .filter_map(|(_, id)| id.split_once('/'))
    }

    /// Takes in a renewed Secret, if that is all that has changed in `manifests`. It is far quicker than translating.
    ///
    /// It says whether it could: only listeners may use the Secret, and its certificate must have the same names as
    /// before. If not, nothing has changed, and you must translate again.
    #[must_use]
    pub fn renew(&mut self, manifests: &Manifests, namespace: &str, name: &str) -> bool {
        let (faults, id) = (Faults::default(), format!("{namespace}/{name}"));
        let (Some(old), Some(secret)) = (self.renewable.get_mut(&id), manifests.get(Kind::Secret, &id))
        else {
            return false;
        };
        let read = Cluster::new(manifests, Scope::Cluster, &faults, History::default()).pair_in(
            secret,
            &Reference::to(secret),
            "",
        );
        let Some(new) = read.ok().filter(|new| new.names == old.names) else { return false };
        self.config.replace_pair(&old.chain, &new.chain, &new.key);
        self.history.seen().pairs.insert(id, new.clone());
        *old = new;
        true
    }
}

impl Manifests {
    /// The configuration for one Gateway, whatever its class, and the status of each object that concerns it.
    ///
    /// A fault in an object closes what depends on it, and shows in its status and among the configuration's
    /// diagnostics. It is an error only if there is no one Gateway with listeners to translate.
    pub fn translate(&self, options: &Options) -> Result<Translation, Diagnostics> {
        let (faults, mut report) = (Faults::default(), Report::new(options));
        let cluster = Cluster::with(self, Scope::Files, &faults, options);
        let mut budget = Budget::default();
        // A half-written Gateway must not close every port.
        let parents = Parents::read(&cluster, self.pick(options)?, options, &mut budget, &mut report)
            .map_err(Diagnostics::from_iter)?;
        Ok(finish(&cluster, vec![parents], options, budget, report))
    }

    /// The configuration for the Gateways whose class has the [controller's name](Options::controller_name), in the
    /// [controller's namespace](Options::controller_namespace) unless the options pick others.
    ///
    /// The rules are those of [`Manifests::translate`], for objects that are all that a cluster has. So a port belongs
    /// to the Gateway with the oldest claim on it, a Service without EndpointSlices has no endpoints, and a
    /// BackendTLSPolicy counts only for a Gateway that has a route to its Service. The objects are
    /// [known to be whole](crate::config::Config::known_whole).
    pub fn translate_cluster(&self, options: &Options) -> Translation {
        let (faults, mut report) = (Faults::default(), Report::new(options));
        let (cluster, mut all) = (Cluster::with(self, Scope::Cluster, &faults, options), Vec::new());
        let mut budget = Budget::default();
        for gateway in class::gateways(&cluster, options, &mut report) {
            match Parents::read(&cluster, gateway, options, &mut budget, &mut report) {
                Ok(parents) => all.push(parents),
                Err(errors) => parents::refuse(gateway, &Fault::all("Invalid", errors), &mut report),
            }
        }
        finish(&cluster, all, options, budget, report)
    }

    fn pick(&self, options: &Options) -> Result<&Object, Diagnostic> {
        let all = Vec::from_iter(self.all(Kind::Gateway).chain(self.all(Kind::AlphaGateway)));
        let is_wanted = |each: &&Object| options.selects(each, Scope::Files);
        let ids = Vec::from_iter(all.iter().map(|each| each.id()));
        match (&Vec::from_iter(all.iter().copied().filter(is_wanted))[..], &options.selection) {
            ([one], _) => Ok(one),
            ([], Selection::Gateway(name)) if !all.is_empty() => {
                let message = format!("there is no Gateway `{}`", name.escape_debug());
                Err(Diagnostic::error("no_gateway", message, format!("use one of {}", ids.join(", "))))
            }
            ([], _) => Err(Diagnostic::error(
                "no_gateway",
                "the manifests hold no Gateway",
                format!(
                    "add the file with the Gateway of {}/v1; a Handclasp configuration goes with --config",
                    GROUP
                ),
            )),
            _ => Err(Diagnostic::error(
                "several_gateways",
                format!("the manifests hold several Gateways: {}", ids.join(", ").escape_debug()),
                "pick one with --gateway-name NAMESPACE/NAME",
            )),
        }
    }
}

/// `all` are in order of precedence.
fn finish<'a>(
    cluster: &'a Cluster<'a>,
    mut all: Vec<Parents<'a>>,
    options: &'a Options,
    mut budget: Budget<'a>,
    mut report: Report,
) -> Translation {
    sockets::assign(&mut all, cluster, options);
    let routes = Vec::from_iter(all.iter().map(|parents| Routes::read(cluster, parents, &mut report)));
    let mut believers = Believers::new(cluster);
    routes.iter().zip(&all).for_each(|(routes, parents)| routes.add_to(&mut believers, &parents.listeners));
    refuse_bare_ways_in(&mut all, &mut believers, options);
    for listener in all.iter_mut().flat_map(|each| &mut each.listeners) {
        let own = options.refused_crls.iter().filter(|(port, _)| Some(*port) == listener.port);
        listener.unresolved.extend(own.map(|(_, cause)| Fault { reason: BAD_CA, cause: cause.clone() }));
    }
    let mut ports = Vec::new();
    for (parents, routes) in all.iter_mut().zip(routes) {
        let used = (cluster.scope == Scope::Cluster).then(|| route::services(cluster, parents));
        let backends = Backends::read(cluster, options, parents.gateway, used.as_ref(), &mut report);
        route::attach(cluster, routes, (&backends, &believers, &mut budget), parents, &mut report);
        route_override::attach(cluster, parents, &mut report);
        parents.report(&backends.client_faults(), cluster.addresses(options), &mut report);
        ports.extend(ports::configure(parents, options, &mut report));
    }
    let (manifests, looked_up) = (cluster.manifests, cluster.looked_up.take());
    report.diagnostics.extend(unused(options, &all, &cluster.resolved.borrow()));
    let (statuses, found) = report.finish();

    let mut config =
        ports.into_iter().fold(options.defaults.clone().dialect(Dialect::Gateway), ConfigBuilder::port);
    config = found
        .into_iter()
        .chain(cluster.faults.take())
        .chain(manifests.remarks())
        .fold(config, ConfigBuilder::report);
    config = manifests.read.iter().cloned().fold(config, ConfigBuilder::made_from);
    if cluster.scope == Scope::Cluster {
        config = config.known_whole();
    }
    let served = looked_up.iter().filter(|(_, wanted)| **wanted == Use::Serving);
    let renewable = served
        .filter_map(|((kind, id), _)| Some((id.clone(), manifests.get(*kind, id)?.pair.get()?.clone())));
    let is_wanted = |id: &String| {
        looked_up.contains_key(&(Kind::Secret, id.clone())) && manifests.get(Kind::Secret, id).is_some()
    };
    cluster.history.seen().prune(is_wanted, |object| looked_up.contains_key(object));
    let (until, history) = (cluster.until.get(), cluster.history.clone());
    Translation { config, statuses, until, history, renewable: renewable.collect(), looked_up }
}

/// Refuses each listener that would lead clients, with no PROXY header before their bytes, to a backend that believes one.
fn refuse_bare_ways_in(all: &mut [Parents<'_>], believers: &mut Believers<'_>, options: &Options) {
    let has_backend = |each: &&mut Listener<'_>| {
        each.forwarding.backend.is_some() || each.protocol == Some(Protocol::Https)
    };
    let listeners = Vec::from_iter(all.iter_mut().flat_map(|each| &mut each.listeners).filter(has_backend));
    // The backend of a listener that does not serve still believes a header.
    listeners.iter().for_each(|each| believers.add(each.owner, &each.forwarding, options));
    for listener in listeners.into_iter().filter(|each| !each.displaced) {
        let fault = |cause: Diagnostic| Fault { reason: UNSUPPORTED, cause: cause.at(&listener.origin) };
        listener.refusals.extend(believers.objection(&listener.forwarding, options).map(fault));
    }
}

/// A warning for each of the options' addresses and port numbers that nothing has used.
fn unused(options: &Options, all: &[Parents<'_>], resolved: &HashSet<(String, u16)>) -> Vec<Diagnostic> {
    let services = options.services.keys().filter(|key| !resolved.contains(key)).map(|(service, port)| {
        let message = format!("{}:{port} is resolved, but no route leads there", service.escape_debug());
        Diagnostic::warning("resolve_without_effect", message, "check --resolve")
    });
    let is_used =
        |number: u16| all.iter().flat_map(|each| &each.listeners).any(|each| each.port == Some(number));
    let ports = options.port_map.keys().filter(|number| !is_used(**number)).map(|number| {
        let message = format!("port {number} is mapped, but no listener has it");
        Diagnostic::warning("port_map_without_effect", message, "check --port-map")
    });
    services.chain(ports).collect()
}
