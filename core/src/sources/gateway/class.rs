//! GatewayClasses: which Gateways of a cluster are this controller's, and what it tells tools that it serves.

use std::collections::HashMap;

use serde_json::json;

use super::cluster::Cluster;
use super::manifests::{GROUP, Kind, Object, Scope};
use super::options::Selection;
use super::status::{Fault, OwnStatus, Report};
use super::{Options, parents};
use crate::Diagnostic;

/// Those of the accepted classes that the options select, the oldest first.
pub(super) fn gateways<'a>(cluster: &Cluster<'a>, options: &Options, report: &mut Report) -> Vec<&'a Object> {
    let mut gateways = Vec::new();
    for (class_kind, controller_key, gateway_kind) in [
        (Kind::GatewayClass, "spec.controllerName", Kind::Gateway),
        (Kind::AlphaGatewayClass, "spec.controller", Kind::AlphaGateway),
    ] {
        let mut by_class = HashMap::<_, Vec<_>>::new();
        for gateway in cluster.manifests.all(gateway_kind) {
            by_class.entry(cluster.text(gateway, "spec.gatewayClassName")).or_default().push(gateway);
        }
        let is_ours = |class: &&Object| cluster.text(class, controller_key) == Some(&options.controller);
        for class in cluster.manifests.all(class_kind).filter(is_ours) {
            let own = by_class.remove(&Some(&*class.name)).unwrap_or_default();
            if accept(cluster, class, !own.is_empty(), report) {
                gateways.extend(own);
                continue;
            }
            let cause = Diagnostic::error(
                "class_refused",
                format!("{class} is not accepted"),
                "see that class's conditions",
            );
            let fault = [Fault { reason: "InvalidParameters", cause }];
            own.into_iter()
                .filter(|each| options.selects(each, Scope::Cluster))
                .for_each(|each| parents::refuse(each, &fault, report));
        }
    }
    let (mut gateways, others): (Vec<_>, Vec<_>) =
        gateways.into_iter().partition(|gateway| options.selects(gateway, Scope::Cluster));
    if let (Selection::Home, [first, ..]) = (&options.selection, &others[..]) {
        let message =
            format!("{first} has this controller's class, but only a {} is served", options.wanted());
        let remedy = format!("to serve it, pass --gateway-name {}, or --gateway-namespace", first.id());
        report.diagnostics.push(Diagnostic::warning("gateway_not_served", message, remedy));
    } else if gateways.is_empty() {
        let message =
            format!("no {} has an accepted class of controller {}", options.wanted(), options.controller);
        let remedy = "apply a GatewayClass with that `controllerName`, and a Gateway of that class";
        report.diagnostics.push(Diagnostic::warning("no_gateway", message, remedy));
    }
    gateways.sort_by_cached_key(|gateway| (gateway.created, gateway.kind, gateway.id()));
    gateways
}

fn accept<'a>(cluster: &Cluster<'a>, class: &'a Object, is_in_use: bool, report: &mut Report) -> bool {
    // They might ask for something stricter than what would be served without them.
    let refusal = cluster.field(class).at("spec.parametersRef").map(|_| {
        let cause = Diagnostic::error("invalid_value", "it takes no parameters", "remove `parametersRef`");
        Fault { reason: "InvalidParameters", cause }
    });
    let (mut conditions, mut status) = (report.conditions(class, None), OwnStatus::default());
    if class.kind == Kind::AlphaGatewayClass {
        conditions.unless("Admitted", refusal.as_slice());
    } else {
        conditions.unless("Accepted", refusal.as_slice());
        let release = Release::installed(cluster);
        let too_old = release.as_ref().and_then(Release::fault);
        if release.is_some() {
            conditions.unless("SupportedVersion", too_old.as_slice());
        }
        let features =
            FEATURES.iter().filter(|name| too_old.is_none() || !name.contains("ClientCertificate"));
        // Before v1.2 the field had another shape, and the whole status would be refused.
        if release.and_then(|release| release.number).is_none_or(|number| number >= (1, 2)) {
            status.supported_features = Some(features.map(|name| json!({"name": name})).collect());
        }
        status.is_in_use = is_in_use;
    }
    status.conditions = conditions.finish();
    report.status(class, status);
    refusal.is_none()
}

/// The release of the Gateway API that the CRD of Gateways is from.
struct Release<'a> {
    name: &'a str,
    number: Option<(u32, u32)>,
    is_experimental: bool,
}

impl<'a> Release<'a> {
    fn installed(cluster: &Cluster<'a>) -> Option<Self> {
        let definition =
            cluster.field(cluster.manifests.get(Kind::Definition, &format!("/gateways.{GROUP}"))?);
        let note = |key| definition.at("metadata.annotations")?.get(&format!("{GROUP}/{key}"))?.text();
        let name = note("bundle-version").unwrap_or("an unknown release");
        let mut parts = name.trim_start_matches('v').split('.').map_while(|part| part.parse().ok());
        Some(Self {
            name,
            number: parts.next().zip(parts.next()),
            is_experimental: note("channel") == Some("experimental"),
        })
    }

    fn fault(&self) -> Option<Fault> {
        let message = format!(
            "the Gateway API's CRDs are of {}. Before v1.5, or v1.4 experimental, the API server drops a Gateway's `spec.tls`, and every client gets in",
            self.name.escape_debug()
        );
        let cause = Diagnostic::warning(
            "gateway_api_too_old",
            message,
            "install the CRDs of v1.5 or later, and apply each Gateway again",
        );
        let oldest = (1, if self.is_experimental { 4 } else { 5 });
        self.number
            .is_none_or(|number| number < oldest)
            .then_some(Fault { reason: "UnsupportedVersion", cause })
    }
}

/// The API wants them sorted.
const FEATURES: [&str; 11] = [
    "BackendTLSPolicy",
    "BackendTLSPolicySANValidation",
    "Gateway",
    "GatewayBackendClientCertificate",
    "GatewayFrontendClientCertificateValidation",
    "GatewayFrontendClientCertificateValidationInsecureFallback",
    "ListenerSet",
    "ReferenceGrant",
    "TLSRoute",
    "TLSRouteModeMixed",
    "TLSRouteModeTerminate",
];
