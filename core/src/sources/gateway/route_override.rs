//! The `routeOverride` of v1alpha1: an HTTPRoute brings the certificate for its own hostnames.

use serde_json::json;

use super::cluster::{Cluster, Use};
use super::listener::{Listener, Protocol};
use super::manifests::{Kind, Object};
use super::parents::Parents;
use super::reference::Reference;
use super::status::{Fault, Report, UNSUPPORTED};
use crate::sources::tree::Field;
use crate::{Diagnostic, HostPattern};

pub(super) fn attach<'a>(cluster: &Cluster<'a>, parents: &mut Parents<'a>, report: &mut Report) {
    let gateway = parents.gateway;
    if gateway.kind != Kind::AlphaGateway {
        return;
    }
    // The oldest route gets a name.
    for object in cluster.manifests.by_age(Kind::AlphaHttpRoute) {
        let mut outcome = Outcome::default();
        match cluster.field(object).checked(|field| Route::read(field, object, gateway)) {
            Ok(Some(route)) => route.attach(cluster, &mut parents.listeners, &mut outcome),
            Ok(None) => continue,
            Err(errors) => outcome.refusals = Fault::all(UNSUPPORTED, errors),
        }
        let mut conditions = report.conditions(object, None);
        conditions.unless("Admitted", &outcome.refusals);
        conditions.unless("ResolvedRefs", &outcome.unresolved);
        conditions.raise("Conflicted", true, &outcome.losses);
        let conditions = conditions.finish();
        let reference =
            json!({"namespace": gateway.namespace, "name": gateway.name, "controller": report.controller});
        let status = json!({"gatewayRef": reference, "conditions": conditions});
        report.entries(object, "gateways", vec![status]);
    }
}

struct Route<'a> {
    object: &'a Object,
    hostnames: Vec<HostPattern>,
    certificate: Option<Reference<'a>>,
}

impl<'a> Route<'a> {
    /// The route, unless its own `gateways` rule out `gateway`.
    fn read(field: Field<'a>, object: &'a Object, gateway: &Object) -> Option<Self> {
        let listed = field.each("spec.gateways.gatewayRefs").any(|reference| {
            (reference.text_at("namespace"), reference.text_at("name"))
                == (Some(&gateway.namespace), Some(&gateway.name))
        });
        let same = object.namespace == gateway.namespace;
        let choices = [("SameNamespace", same), ("All", true), ("FromList", listed)];
        field.at("spec.gateways.allow").map_or(Some(same), |allow| allow.choice(&choices))?.then(|| Self {
            object,
            hostnames: field
                .each("spec.hostnames")
                .filter(|name| name.text() != Some("*"))
                .filter_map(Field::hostname)
                .collect(),
            certificate: field
                .at("spec.tls")
                .and_then(|tls| tls.only(&["certificateRef"]).require("certificateRef"))
                .map(|field| Reference::local(field.only(Reference::KEYS), Kind::Secret, object)),
        })
    }

    fn attach(&self, cluster: &Cluster<'a>, listeners: &mut [Listener<'a>], outcome: &mut Outcome) {
        let object = self.object;
        let mut bound = Vec::from_iter(listeners.iter_mut().filter(|listener| {
            let admits = &listener.admits;
            admits.kinds.contains(&"HTTPRoute")
                && cluster.admits(&admits.namespaces, &listener.owner.namespace, &object.namespace)
                && admits.labels.matches(|key| cluster.label(object, key))
                && (self.hostnames.is_empty() || self.hostnames.iter().any(|name| listener.meets(name)))
        }));
        if bound.is_empty() {
            let remedy =
                "check its labels, namespace and hostnames against the listener's `routes` and `hostname`";
            let cause = Diagnostic::warning("route_not_accepted", "no listener selects it", remedy);
            return outcome.refusals.push(Fault { reason: "NotAllowedByListeners", cause });
        }
        let pair = match self
            .certificate
            .as_ref()
            .map(|to| cluster.key_pair(object, to, "InvalidCertificateRef", Use::Other))
        {
            Some(Ok(pair)) => pair,
            Some(Err(fault)) => return outcome.unresolved.push(fault),
            None => return,
        };
        bound.retain(|listener| listener.protocol == Some(Protocol::Https) && listener.route_override);
        if bound.is_empty() {
            let message =
                "its certificate is not served: no HTTPS listener that selects it allows an override";
            outcome.lose(
                "RouteOverrideDenied",
                message,
                "set `tls.routeOverride.certificate: Allow` on the listener",
            );
        } else if self.hostnames.is_empty() {
            outcome.lose(
                "NoHostnames",
                "its certificate is not served: it names no host",
                "add `spec.hostnames`",
            );
        }
        for listener in bound {
            for name in Vec::from_iter(self.hostnames.iter().filter(|name| listener.meets(name))) {
                let (winner, _) = listener.overrides.entry(name.clone()).or_insert((object, pair.clone()));
                if !winner.is(object) {
                    let message = format!(
                        "its certificate is not served for {name}: an older route has one for that name"
                    );
                    outcome.lose("HostnameConflict", message, "withdraw one of the certificates");
                }
            }
        }
    }
}

#[derive(Default)]
struct Outcome {
    refusals: Vec<Fault>,
    unresolved: Vec<Fault>,
    /// Why its certificate is not served, although the route is admitted.
    losses: Vec<Fault>,
}

impl Outcome {
    fn lose(&mut self, reason: &'static str, message: impl Into<String>, remedy: &str) {
        self.losses
            .push(Fault { reason, cause: Diagnostic::warning("delegation_without_effect", message, remedy) });
    }
}
