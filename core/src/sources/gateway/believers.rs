//! The backends that believe a PROXY header. A client that reached one without ours could write its own.

use std::collections::HashSet;

use super::Options;
use super::cluster::Cluster;
use super::endpoints::service_port;
use super::forwarding::{BACKEND, Forwarding, PROXY};
use super::manifests::{Kind, Object};
use super::reference::Reference;
use super::shares::Target;
use crate::Diagnostic;

pub(super) struct Believers<'a> {
    cluster: &'a Cluster<'a>,
    known: HashSet<Believer>,
}

#[derive(PartialEq, Eq, Hash)]
enum Believer {
    /// The backend that HTTPS listeners share.
    Shared,
    /// Several of a Service's ports may lead to one `target_port`.
    Pods { service: String, target_port: String },
}

impl<'a> Believers<'a> {
    pub(super) fn new(cluster: &'a Cluster<'a>) -> Self {
        Self { cluster, known: HashSet::new() }
    }

    /// Takes note of where a listener of `owner` sends the header. A tenant cannot speak for the shared backend.
    pub(super) fn add(&mut self, owner: &Object, forwarding: &Forwarding<'_>, options: &Options) {
        let counts =
            forwarding.backend.is_some() || owner.kind != Kind::ListenerSet && forwarding.shares(options);
        if counts && forwarding.sends_proxy_protocol {
            self.known.insert(self.of_listener(forwarding));
        }
    }

    pub(super) fn add_route(&mut self, route: &Object, targets: &[Target<'_>]) {
        self.known.extend(self.of_route(route, targets));
    }

    pub(super) fn has_any(&self, route: &Object, targets: &[Target<'_>]) -> bool {
        !self.known.is_empty() && self.of_route(route, targets).iter().any(|each| self.known.contains(each))
    }

    /// Why a listener may not lead to its backend.
    pub(super) fn objection(&self, forwarding: &Forwarding<'_>, options: &Options) -> Option<Diagnostic> {
        let (message, remedy) = match (
            forwarding.sends_proxy_protocol,
            self.known.contains(&self.of_listener(forwarding)),
        ) {
            _ if forwarding.garbles_backend => return None,
            (false, true) => (
                "another listener sends its backend a PROXY header, so without one a client could claim to be anyone",
                format!("set `{PROXY}: \"true\"` here too, or give it another backend"),
            ),
            (true, false) if forwarding.shares(options) => (
                "the Gateway's own listeners send the shared backend no PROXY header, so their clients could write one",
                format!("give it a backend of its own with `{BACKEND}`"),
            ),
            _ => return None,
        };
        Some(Diagnostic::error("invalid_backend", message, remedy))
    }

    fn of_listener(&self, forwarding: &Forwarding<'_>) -> Believer {
        forwarding
            .backend
            .as_ref()
            .map_or(Believer::Shared, |(service, port)| self.of_service(service, *port))
    }

    /// A route cannot speak for a Service that it may not use.
    fn of_route(&self, route: &Object, targets: &[Target<'_>]) -> Vec<Believer> {
        let may_use =
            |to: &Reference<'_>| to.kind() == Some(Kind::Service) && self.cluster.permit(route, to).is_ok();
        let permitted = targets.iter().filter(|(to, ..)| may_use(to));
        permitted.filter_map(|(to, port, _)| Some(self.of_service(to, (*port)?))).collect()
    }

    fn of_service(&self, service: &Reference<'_>, port: u16) -> Believer {
        let written = self.cluster.look_up(Kind::Service, service.id()).and_then(|object| {
            self.cluster
                .field(object)
                .checked(|field| service_port(field, port)?.text_at("targetPort"))
                .ok()?
        });
        let target_port = written.filter(|text| *text != "0").map_or_else(|| port.to_string(), str::to_owned);
        Believer::Pods { service: service.id(), target_port }
    }
}
