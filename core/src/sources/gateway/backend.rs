//! Where a Service is, and the TLS that a BackendTLSPolicy asks for on the way to it.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashSet};
use std::net::{IpAddr, SocketAddr};

use serde_json::json;

use super::cluster::{Cas, CasOf, Cluster, Use};
use super::endpoints::service_port;
use super::manifests::{Kind, Object, Pair, Scope};
use super::reference::Reference;
use super::status::{Fault, NOT_PERMITTED, Report};
use super::{Options, endpoints};
use crate::Diagnostic;
use crate::config::{BackendAddress, BackendTlsConfig};
use crate::sources::tree::Field;

pub(super) struct Backends<'a> {
    cluster: &'a Cluster<'a>,
    options: &'a Options,
    /// The certificate that the Gateway presents.
    client: Result<Option<Pair>, Vec<Fault>>,
    /// The winning policy by Service and then by port name. `None` is a policy that cannot be honoured.
    policies: BTreeMap<String, BTreeMap<Option<&'a str>, Option<BackendTlsConfig>>>,
    /// The Services that a policy may have meant and did not reach. `namespace/` stands for all of a namespace, and
    /// `/name` for that name in any.
    doubted: HashSet<String>,
    /// The Services whose policy has no room in its status for this Gateway, which may therefore not use them.
    crowded: BTreeMap<String, Fault>,
}

impl<'a> Backends<'a> {
    /// With a set of `services`, the policies for all others are left alone.
    pub(super) fn read(
        cluster: &'a Cluster<'a>,
        options: &'a Options,
        gateway: &'a Object,
        services: Option<&HashSet<String>>,
        report: &mut Report,
    ) -> Self {
        const REASON: &str = "InvalidClientCertificateRef";
        let reference = cluster.field(gateway).checked(|field| {
            let field =
                field.at("spec.tls.backend")?.only(&["clientCertificateRef"]).at("clientCertificateRef")?;
            Some(Reference::read(field.only(Reference::KEYS), Kind::Secret, gateway))
        });
        let client = reference.map_err(|errors| Fault::all(REASON, errors)).and_then(|reference| {
            reference
                .map(|to| cluster.key_pair(gateway, &to, REASON, Use::Other))
                .transpose()
                .map_err(|fault| vec![fault])
        });
        let (policies, doubted, crowded) = Default::default();
        let mut this = Self { cluster, options, client, policies, doubted, crowded };
        let concerns_it = |policy: &&'a Object| {
            let name = |target: Field<'a>| target.at("name")?.checked(Field::text).ok()?;
            let mut ids = targets(cluster.field(policy))
                .filter_map(name)
                .map(|name| format!("{}/{}", policy.namespace, name.to_ascii_lowercase()));
            services.is_none_or(|services| ids.any(|id| services.contains(&id)))
        };
        for policy in cluster.manifests.by_age(Kind::BackendTlsPolicy).into_iter().filter(concerns_it) {
            this.add_policy(policy, gateway, report);
        }
        this
    }

    fn add_policy(&mut self, policy: &'a Object, gateway: &Object, report: &mut Report) {
        let field = self.cluster.field(policy);
        let is_anothers = |entry: &Field<'_>| entry.text_at("controllerName") != Some(&report.controller);
        let others = field.each("status.ancestors").filter(is_anothers).count();
        if others
            + *self
                .cluster
                .ancestors
                .borrow_mut()
                .entry(policy.id())
                .and_modify(|ours| *ours += 1)
                .or_insert(1)
            > MAX_ANCESTORS
        {
            let why = format!(
                "has a BackendTLSPolicy that {MAX_ANCESTORS} other Gateways use, which is all that the API allows"
            );
            for target in targets(field).map(|field| Reference::read(field, Kind::Service, policy)) {
                let id = format!("{}/{}", policy.namespace, target.name.to_ascii_lowercase());
                self.crowded.insert(
                    id,
                    target.fault(NOT_PERMITTED, &why, "give this Gateway another Service and policy"),
                );
            }
            return;
        }
        let (mut targets, mut unresolved) = (Vec::new(), Vec::new());
        let read = field.checked(|field| {
            let target = |field: Field<'a>| {
                (Reference::local(field, Kind::Service, policy), field.text_at("sectionName"))
            };
            targets.extend(self::targets(field).map(target));
            let spec = field.require("spec")?.only(&["targetRefs", "targetRef", "validation", "options"]);
            spec.require("targetRefs");
            Some(self.validation(spec.require("validation")?, policy, &mut unresolved))
        });
        let (tls, mut refusals) = match read {
            Ok(tls) => (tls, Vec::new()),
            Err(errors) => (None, Fault::all("Invalid", errors)),
        };
        if matches!(tls, Some(None)) {
            let cause = Diagnostic::error(
                "no_trust",
                "it has no usable CA, so its backends are refused",
                "mend `caCertificateRefs`",
            );
            refusals.push(Fault { reason: "NoValidCACertificate", cause });
        }
        let tls = tls.flatten().filter(|_| unresolved.is_empty());
        if targets.is_empty() || targets.iter().any(|(target, _)| target.name.is_empty()) {
            self.doubted.insert(format!("{}/", policy.namespace));
        }
        for (target, section) in targets {
            if target.namespace != policy.namespace {
                self.doubt(policy, &target);
                continue;
            }
            if !self.exists(&target, section) {
                refusals.push(target.fault(
                    "TargetNotFound",
                    "is not a known Service with that port",
                    "correct `targetRefs`",
                ));
                self.doubt(policy, &target);
                continue;
            }
            match self.policies.entry(target.id()).or_default().entry(section) {
                Entry::Vacant(free) => drop(free.insert(tls.clone())),
                Entry::Occupied(_) => {
                    refusals.push(target.fault("Conflicted", "has an older policy", "remove one of them"))
                }
            }
        }
        let mut conditions = report.conditions(policy, None);
        conditions.unless("Accepted", &refusals);
        conditions.unless("ResolvedRefs", &unresolved);
        let (conditions, ancestor) = (conditions.finish(), Reference::to(gateway).to_json());
        let entry =
            json!({"ancestorRef": ancestor, "controllerName": report.controller, "conditions": conditions});
        report.entries(policy, "ancestors", vec![entry]);
    }

    /// Notes what a `target` that was not reached may have meant.
    ///
    /// In a cluster a policy often comes before its Service, and one tenant must not close another's. Files were chosen
    /// for one Gateway, so there a target that is not among them is a slip.
    fn doubt(&mut self, policy: &Object, target: &Reference<'_>) {
        if !target.may_mean_a_service() {
            return;
        }
        let (own, name) = (&policy.namespace, target.name.to_ascii_lowercase());
        let id = format!("{own}/{name}");
        if self.cluster.scope == Scope::Files && !self.is_known(&id) {
            self.doubted.extend([format!("{own}/"), format!("/{name}")]);
        }
        self.doubted.insert(id);
    }

    fn is_known(&self, service: &str) -> bool {
        self.service(service).is_some() || self.options.services.keys().any(|(id, _)| id == service)
    }

    /// None if it has nothing to trust.
    fn validation(
        &self,
        field: Field<'a>,
        policy: &'a Object,
        unresolved: &mut Vec<Fault>,
    ) -> Option<BackendTlsConfig> {
        field.only(&["caCertificateRefs", "wellKnownCACertificates", "hostname", "subjectAltNames"]);
        let name = field.require("hostname").and_then(Field::parse);
        let mut tls = name.into_iter().fold(BackendTlsConfig::new(), BackendTlsConfig::server_name);
        let well_known = field.at("wellKnownCACertificates").filter(|name| name.text() != Some(""));
        let mut has_trust = well_known.and_then(|name| name.choice(&[("System", true)])).unwrap_or(false);
        tls = tls.system_roots(has_trust);
        if well_known.is_some() == field.each("caCertificateRefs").next().is_some() {
            field.invalid(
                "it needs one source of trust",
                "set either `caCertificateRefs` or `wellKnownCACertificates`",
            );
        }
        let local =
            |field: Field<'a>| field.faultless(|field| Reference::local(field, Kind::ConfigMap, policy));
        for reference in field.each("caCertificateRefs").filter_map(local) {
            match self.cluster.ca(policy, &reference, CasOf::Backends) {
                Ok(Cas::Usable(cas)) => (tls, has_trust) = (tls.ca(cas), true),
                Ok(Cas::Distrusted(_, fault)) | Err(fault) => unresolved.push(fault),
            }
        }
        for name in field.each("subjectAltNames").map(Field::expect_map) {
            tls = match name
                .require("type")
                .and_then(|kind| kind.choice(&[("Hostname", true), ("URI", false)]))
            {
                Some(true) if let Some(name) = name.require("hostname").and_then(Field::parse) => {
                    tls.dns_name(name)
                }
                Some(false) if let Some(uri) = name.require("uri").and_then(Field::text) => tls.uri(uri),
                _ => tls,
            };
        }
        has_trust.then_some(tls)
    }

    fn exists(&self, target: &Reference<'_>, section: Option<&str>) -> bool {
        let id = target.id();
        let known = match self.service(&id) {
            Some(service) => {
                section.is_none() || service.each("spec.ports").any(|port| port.text_at("name") == section)
            }
            None => self.is_known(&id),
        };
        known && target.kind() == Some(Kind::Service)
    }

    pub(super) fn client_faults(&self) -> Vec<Fault> {
        self.client.as_ref().err().into_iter().flatten().chain(self.crowded.values()).cloned().collect()
    }

    /// Where `route` reaches `port` of the Service that it refers `to`: nowhere, while that has no endpoint.
    pub(super) fn addresses(
        &self,
        route: &Object,
        to: &Reference<'_>,
        port: Option<u16>,
    ) -> Result<Vec<BackendAddress>, Fault> {
        let not_found = |fault: &str, remedy: &str| to.fault("BackendNotFound", fault, remedy);
        if to.kind() != Some(Kind::Service) {
            return Err(to.fault("InvalidKind", "is not a Service", "refer to a Service"));
        }
        self.cluster.permit(route, to)?;
        self.crowded.get(&to.id()).cloned().map_or(Ok(()), Err)?;
        let number = port.ok_or_else(|| not_found("is named without a port", "add `port`"))?;
        if let Some(address) = self.options.services.get(&(to.id(), number)) {
            self.cluster.resolved.borrow_mut().insert((to.id(), number));
            return Ok(vec![address.clone()]);
        }
        let remedy = "add it, or say where it is with --resolve NAMESPACE/NAME:PORT=ADDRESS";
        let object = self
            .cluster
            .look_up(Kind::Service, to.id())
            .ok_or_else(|| not_found("does not exist", remedy))?;
        let service = self.cluster.field(object);
        if service.text_at("spec.type") == Some("ExternalName") {
            // Its owner could point the Gateway at anything that the Gateway can reach.
            return Err(not_found(
                "is an ExternalName, which is not followed",
                "say where it is with --resolve",
            ));
        }
        let port = service_port(service, number)
            .ok_or_else(|| not_found(&format!("has no port {number}"), "use one of its `spec.ports`"))?;
        let slices = self.cluster.slices_of(object);
        if !slices.is_empty() || self.cluster.scope == Scope::Cluster {
            let slices = slices.iter().map(|slice| self.cluster.field(slice));
            return service.checked(|service| endpoints::usable(service, port, slices)).map_err(|errors| {
                not_found(&format!("has a faulty EndpointSlice: {}", errors[0].message()), errors[0].remedy())
            });
        }
        let cluster_ip = service.text_at("spec.clusterIP");
        if let Some(address) = cluster_ip.and_then(|address| address.parse::<IpAddr>().ok()) {
            return Ok(vec![BackendAddress::Ip(SocketAddr::new(address, number))]);
        }
        // A headless Service's name leads straight to its Pods, so nothing changes the port on the way.
        let number =
            match port.text_at("targetPort").filter(|target| cluster_ip == Some("None") && *target != "0") {
                Some(target) => target.parse().map_err(|_| {
                    not_found(
                        "is headless, and only its Pods know its `targetPort`",
                        "give that as a number, or add its EndpointSlices",
                    )
                })?,
                None => number,
            };
        // The search path of a Pod supplies the cluster's domain, whichever it is.
        match format!("{}.{}.svc", to.name, to.namespace).parse() {
            Ok(name) => Ok(vec![BackendAddress::Dns(name, number)]),
            Err(_) => Err(not_found("has a name that DNS cannot hold", "rename it")),
        }
    }

    pub(super) fn transport(&self, service: &str, port: u16) -> Transport {
        let policy = self.policies.get(service).and_then(|policies| {
            match self.service(service).and_then(|service| service_port(service, port)) {
                Some(port) => policies.get(&port.text_at("name")).or(policies.get(&None)),
                // With the port's name unknown, any policy may be the one meant, and plaintext is not.
                None => policies.values().next(),
            }
        });
        let slash = service.find('/').unwrap_or_default();
        let is_doubted =
            [service, &service[..=slash], &service[slash..]].iter().any(|id| self.doubted.contains(*id));
        match (policy, &self.client) {
            (None, _) if !is_doubted => Transport::Plaintext,
            (Some(Some(tls)), Ok(None)) => Transport::Tls(tls.clone()),
            (Some(Some(tls)), Ok(Some(Pair { chain, key, .. }))) => {
                Transport::Tls(tls.clone().certificate(chain.clone(), key.clone()))
            }
            _ => Transport::Unavailable,
        }
    }

    fn service(&self, id: &str) -> Option<Field<'a>> {
        self.cluster.look_up(Kind::Service, id.into()).map(|service| self.cluster.field(service))
    }
}

/// How a port of a Service is spoken to.
pub(super) enum Transport {
    Plaintext,
    Tls(BackendTlsConfig),
    /// A policy asks, or may be trying to ask, for TLS that cannot be had.
    Unavailable,
}

/// Before v1alpha3 a policy had one target. That is read so that it is refused, not sent plaintext.
fn targets(policy: Field<'_>) -> impl Iterator<Item = Field<'_>> {
    policy.each("spec.targetRefs").chain(policy.at("spec.targetRef"))
}

/// The API's cap on a policy's `status.ancestors`.
const MAX_ANCESTORS: usize = 16;
