//! GatewayClasses: which Gateways of a cluster are this controller's.

use std::collections::HashSet;

use super::Options;
use super::cluster::Cluster;
use super::manifests::{Kind, Object, Scope};
use super::options::Selection;
use super::status::{Fault, OwnStatus, Report};
use crate::Diagnostic;

/// Those of the accepted classes that the options select, the oldest first.
pub(super) fn gateways<'a>(cluster: &Cluster<'a>, options: &Options, report: &mut Report) -> Vec<&'a Object> {
    let mut gateways = Vec::new();
    for (class_kind, controller_key, condition, gateway_kind) in [
        (Kind::GatewayClass, "spec.controllerName", "Accepted", Kind::Gateway),
        (Kind::AlphaGatewayClass, "spec.controller", "Admitted", Kind::AlphaGateway),
    ] {
        let is_ours = |class: &&Object| cluster.text(class, controller_key) == Some(&options.controller);
        let classes = cluster.manifests.all(class_kind).filter(is_ours);
        let accepted = HashSet::<&str>::from_iter(
            classes.filter(|class| accept(cluster, class, condition, report)).map(|class| &*class.name),
        );
        gateways.extend(cluster.manifests.all(gateway_kind).filter(|gateway| {
            cluster.text(gateway, "spec.gatewayClassName").is_some_and(|name| accepted.contains(name))
        }));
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
    gateways.sort_by_key(|gateway| gateway.created);
    gateways
}

fn accept<'a>(
    cluster: &Cluster<'a>,
    class: &'a Object,
    condition: &'static str,
    report: &mut Report,
) -> bool {
    // They might ask for something stricter than what would be served without them.
    let refusal = cluster.field(class).at("spec.parametersRef").map(|_| {
        let cause = Diagnostic::error("invalid_value", "it takes no parameters", "remove `parametersRef`");
        Fault { reason: "InvalidParameters", cause }
    });
    let mut conditions = report.conditions(class, None);
    conditions.unless(condition, refusal.as_slice());
    let conditions = conditions.finish();
    report.status(class, OwnStatus { conditions, ..OwnStatus::default() });
    refusal.is_none()
}
