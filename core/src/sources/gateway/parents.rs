//! The Gateway and its ListenerSets: their merged listeners, and their status.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::addresses::{self, REFUSALS};
use super::budget::Budget;
use super::cluster::Cluster;
use super::frontend::{Frontend, misplaced};
use super::listener::{GATEWAY_NOT_SERVED, Listener, Protocol};
use super::manifests::{Kind, Object};
use super::reference::Reference;
use super::selector::Namespaces;
use super::status::{Conditions, Fault, OwnStatus, Report, UNSUPPORTED};
use super::{Options, overlap};
use crate::Diagnostic;
use crate::config::ClientMode;
use crate::sources::tree::Field;

pub(super) struct Parents<'a> {
    pub(super) gateway: &'a Object,
    pub(super) frontend: Frontend,
    /// Where its ports listen.
    pub(super) addresses: Result<Vec<IpAddr>, Fault>,
    pub(super) states_addresses: bool,
    /// The Gateway's, then those of each set from the oldest.
    pub(super) listeners: Vec<Listener<'a>>,
    /// The sets that name this Gateway and are turned away whole.
    pub(super) refused_sets: Vec<&'a Object>,
}

impl<'a> Parents<'a> {
    pub(super) fn read(
        cluster: &Cluster<'a>,
        gateway: &'a Object,
        options: &Options,
        budget: &mut Budget<'a>,
        report: &mut Report,
    ) -> Result<Self, Vec<Diagnostic>> {
        let listeners = listeners(cluster, gateway)?;
        let spec = cluster.field(gateway).at("spec").expect("it has listeners").tolerating(SPEC_KEYS);
        let (frontend, addresses) =
            (Frontend::read(cluster, gateway, spec), addresses::read(cluster, spec, options));
        let mut this = Self {
            gateway,
            frontend,
            addresses,
            states_addresses: addresses::are_stated(spec),
            listeners,
            refused_sets: Vec::new(),
        };
        overlap::mark(&mut this.listeners);
        this.add_sets(cluster, spec, budget, report);
        overlap::mark(&mut this.listeners);
        // Only now: a Gateway must have a listener, so one that leaves all to its sets often has an HTTP one for form's sake.
        this.listeners.iter_mut().for_each(Listener::refuse_other_protocols);
        let validates_all = options.defaults.validates_by_default();
        for listener in this.listeners.iter_mut().filter(|each| each.uses_tls()) {
            listener.has_no_address = this.addresses.is_err();
            let Some(port) = listener.port else { continue };
            let (policy, is_singled_out) = (this.frontend.on(port), this.frontend.singles_out(port));
            if listener.passthrough && is_singled_out {
                let message =
                    format!("`perPort` validates the clients of port {port}, which passthrough cannot do");
                let remedy = "use mode Terminate, or give that entry `tls: {}`";
                let cause = Diagnostic::error("passthrough_with_validation", message, remedy);
                listener.refusals.push(Fault { reason: UNSUPPORTED, cause: cause.at(&policy.origin) });
            } else if listener.passthrough && validates_all && !this.frontend.exempts(port) {
                let message =
                    "the server's configuration validates every client, which passthrough cannot do";
                let cause = Diagnostic::error(
                    "passthrough_with_validation",
                    message,
                    "give its port a `perPort` entry with `tls: {}`",
                );
                listener.refusals.push(Fault { reason: UNSUPPORTED, cause: cause.at(&listener.origin) });
            } else if listener.protocol == Some(Protocol::Https) || is_singled_out {
                listener.refusals.extend_from_slice(&policy.refusals);
                listener.unresolved.splice(..0, policy.unresolved.iter().cloned());
            } else {
                listener.escapes_validation = policy.mode != ClientMode::None && !validates_all;
            }
            if !listener.passthrough {
                listener.refusals.extend_from_slice(&this.frontend.general);
            }
        }
        Ok(this)
    }

    fn add_sets(
        &mut self,
        cluster: &Cluster<'a>,
        spec: Field<'a>,
        budget: &mut Budget<'a>,
        report: &mut Report,
    ) {
        let gateway = self.gateway;
        let allowed =
            spec.faultless(|spec| Namespaces::read(spec.at("allowedListeners.namespaces"), Namespaces::None));
        let allowed = allowed.unwrap_or(Namespaces::None);
        // Judged before client validation, whose faults concern single ports.
        let parent_accepted = self.listeners.iter().any(Listener::is_accepted);
        for set in cluster.manifests.by_age(Kind::ListenerSet) {
            let parent = |set_field: Field<'a>| {
                Some(Reference::read(
                    set_field.require("spec")?.expect_map().require("parentRef")?,
                    Kind::Gateway,
                    set,
                ))
            };
            let Some(parent) = cluster.field(set).faultless(parent).flatten() else { continue };
            let refusal = |reason, message: &str, remedy: &str| {
                Err(vec![Fault { reason, cause: Diagnostic::error("listener_set_refused", message, remedy) }])
            };
            let outcome = if !parent.is(gateway) {
                report.diagnostics.extend(orphan(cluster, set, &parent));
                continue;
            } else if !cluster.admits(&allowed, &gateway.namespace, &set.namespace) {
                let remedy = "admit its namespace in the Gateway's `spec.allowedListeners`";
                refusal("NotAllowed", "the Gateway takes no listeners from this namespace", remedy)
            } else if !parent_accepted {
                refusal(
                    "ParentNotAccepted",
                    "the Gateway is not accepted",
                    "mend the Gateway's own listeners",
                )
            } else {
                listeners(cluster, set).map_err(|errors| Fault::all("Invalid", errors)).and_then(
                    |listeners| {
                        let fits = budget.spend(&set.namespace, listeners.len(), 0);
                        fits.map(|()| listeners).map_err(|fault| vec![Fault { reason: "Invalid", ..fault }])
                    },
                )
            };
            match outcome {
                Ok(mut listeners) => {
                    let strays = misplaced(cluster, set);
                    for listener in listeners.iter_mut().filter(|each| each.uses_tls()) {
                        listener.refusals.extend_from_slice(&strays);
                    }
                    self.listeners.extend(listeners);
                }
                Err(faults) => {
                    refuse(set, &faults, report);
                    self.refused_sets.push(set);
                }
            }
        }
    }

    /// `client_faults` are those of the Gateway as the client of its backends.
    pub(super) fn report(&self, client_faults: &[Fault], addresses: Option<Value>, report: &mut Report) {
        let mut owners = self.listeners.chunk_by(|a, b| a.owner.is(b.owner));
        let own = owners.next().expect("a Gateway has listeners");
        let listeners = Vec::from_iter(own.iter().map(|listener| listener.status(report)));
        let attached_sets = owners.filter(|set| report_set(set, report)).count();

        let alpha = self.gateway.kind == Kind::AlphaGateway;
        let mut conditions = report.conditions(self.gateway, None);
        let accepted = self.listeners.iter().any(Listener::is_accepted);
        let serves = self.listeners.iter().any(Listener::serves);
        let (scheduled, programmed) = if alpha { ("Scheduled", "Ready") } else { ("Accepted", "Programmed") };
        let of_address = self.addresses.as_ref().err().map(std::slice::from_ref);
        let unsupported = of_address.filter(|fault| REFUSALS.contains(&fault[0].reason));
        match unsupported {
            Some(fault) => conditions.raise(scheduled, false, fault),
            None => summarise(&mut conditions, scheduled, accepted, own),
        }
        if unsupported.is_some() {
            conditions.set(programmed, false, "Invalid", "the Gateway is not accepted");
        } else if let Some(fault) = of_address {
            conditions.raise(programmed, false, fault);
        } else if serves && addresses == Some(json!([])) {
            let remedy = "wait for its load balancer, or check --publish-service";
            let cause = Diagnostic::warning(
                "address_not_assigned",
                "the published Service has no address yet",
                remedy,
            );
            conditions.raise(programmed, false, &[Fault { reason: "AddressNotAssigned", cause }]);
        } else if serves {
            conditions.served(programmed);
        } else {
            conditions.set(
                programmed,
                false,
                if alpha { NOT_VALID } else { "Invalid" },
                "no listener serves",
            );
        }
        match names(own, |listener| !listener.unresolved.is_empty()).filter(|_| client_faults.is_empty()) {
            Some(names) => {
                conditions.set(
                    "ResolvedRefs",
                    false,
                    "ListenersNotResolved",
                    &format!("see listeners {names}"),
                );
            }
            None => conditions.unless("ResolvedRefs", client_faults),
        }
        if let Some(policy) = self.frontend.insecure() {
            let message = "AllowInsecureFallback admits clients with no certificate or an invalid one";
            let remedy =
                "set the option `handclasp.rs/send-proxy-protocol`, and check the verdict in the backend";
            let cause = Diagnostic::warning("insecure_fallback", message, remedy);
            let fault = Fault { reason: "ConfigurationChanged", cause: cause.at(&policy.origin) };
            conditions.raise("InsecureFrontendValidationMode", true, &[fault]);
        }
        let status = OwnStatus {
            conditions: conditions.finish(),
            listeners: Some(listeners),
            attached_listener_sets: (!alpha).then_some(attached_sets),
            // Its clients would meet another Gateway there, or no one.
            addresses: addresses
                .map(|shared| if accepted && of_address.is_none() { shared } else { json!([]) }),
            ..OwnStatus::default()
        };
        report.status(self.gateway, status);
        if own.iter().all(|listener| listener.passthrough || !listener.uses_tls()) {
            // No listener has reported them.
            report.diagnostics.extend(self.frontend.general.iter().map(|fault| fault.cause.clone()));
        }
    }
}

/// Gives its status to a Gateway or a set that is turned away whole.
pub(super) fn refuse(owner: &Object, faults: &[Fault], report: &mut Report) {
    let mut conditions = report.conditions(owner, None);
    conditions.raise("Accepted", false, faults);
    conditions.repeat("Programmed", false, faults);
    let conditions = conditions.finish();
    let addresses = (owner.kind != Kind::ListenerSet).then(|| json!([]));
    report.status(
        owner,
        OwnStatus { conditions, listeners: Some(Vec::new()), addresses, ..OwnStatus::default() },
    );
}

/// The warning for a parent that is not among the manifests. One that is belongs to another run.
pub(super) fn orphan(cluster: &Cluster<'_>, child: &Object, parent: &Reference<'_>) -> Option<Diagnostic> {
    let exists = parent.kind().is_some_and(|kind| cluster.manifests.get(kind, &parent.id()).is_some());
    let message = format!("{child} names the parent {parent}, which is not among the manifests");
    (!exists).then(|| {
        Diagnostic::warning("parent_not_found", message, "correct the reference, or add the parent")
            .at(&child.origin)
    })
}

fn listeners<'a>(cluster: &Cluster<'a>, owner: &'a Object) -> Result<Vec<Listener<'a>>, Vec<Diagnostic>> {
    let fields = cluster.field(owner).checked(|object| {
        let fields = Vec::from_iter(object.each("spec.listeners"));
        if fields.is_empty() {
            object.report(Diagnostic::error(
                "no_listeners",
                format!("{owner} has no listeners"),
                "add `spec.listeners`",
            ));
        }
        fields
    })?;
    let read = |(index, field)| Listener::read(cluster, owner, field, index);
    let mut listeners = Vec::from_iter(fields.into_iter().enumerate().map(read));
    for index in 0..listeners.len() {
        if listeners.iter().filter(|other| other.name == listeners[index].name).count() > 1 {
            let cause =
                Diagnostic::error("invalid_value", "another listener has the same name", "rename one");
            let cause = cause.at(&listeners[index].origin);
            listeners[index].refusals.push(Fault { reason: UNSUPPORTED, cause });
        }
    }
    Ok(listeners)
}

/// Whether the set is accepted.
fn report_set(own: &[Listener<'_>], report: &mut Report) -> bool {
    let (set, accepted) = (own[0].owner, own.iter().any(Listener::is_valid));
    let listeners = Vec::from_iter(own.iter().map(|listener| listener.status(report)));
    let mut conditions = report.conditions(set, None);
    summarise(&mut conditions, "Accepted", accepted, own);
    match own.iter().any(Listener::serves) {
        true => conditions.served("Programmed"),
        false if accepted => conditions.set("Programmed", false, "Pending", GATEWAY_NOT_SERVED),
        false => conditions.set("Programmed", false, NOT_VALID, "no listener serves"),
    }
    let conditions = conditions.finish();
    report.status(set, OwnStatus { conditions, listeners: Some(listeners), ..OwnStatus::default() });
    accepted
}

fn summarise(conditions: &mut Conditions<'_>, kind: &'static str, status: bool, own: &[Listener<'_>]) {
    match names(own, |listener| !listener.is_valid()) {
        Some(names) => conditions.set(kind, status, NOT_VALID, &format!("see listeners {names}")),
        None => conditions.unless(kind, &[]),
    }
}

fn names(listeners: &[Listener<'_>], wanted: impl Fn(&&Listener<'_>) -> bool) -> Option<String> {
    let names = Vec::from_iter(listeners.iter().filter(wanted).map(|listener| &*listener.name));
    (!names.is_empty()).then(|| names.join(", "))
}

const NOT_VALID: &str = "ListenersNotValid";
const SPEC_KEYS: &[&str] = &[
    "gatewayClassName",
    "listeners",
    "addresses",
    "infrastructure",
    "allowedListeners",
    "tls",
    "defaultScope",
];
