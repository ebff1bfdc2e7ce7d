//! Following references to Secrets, ConfigMaps and Services, and noting which were wanted.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::time::SystemTime;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use zeroize::Zeroizing;

use super::manifests::{Kind, Manifests, Object, Pair, Scope};
use super::reference::{Grant, Reference, UNRESOLVED};
use super::selector::Namespaces;
use super::status::{Fault, NOT_PERMITTED};
use super::{History, Options, endpoints};
use crate::config::{BackendTlsConfig, CaError, ClientValidation, CrlPolicy, Source};
use crate::sources::tree::{Faults, Field};
use crate::{Diagnostic, KeyPair};

/// The manifests, as seen during one translation.
pub(super) struct Cluster<'a> {
    pub(super) manifests: &'a Manifests,
    pub(super) scope: Scope,
    pub(super) faults: &'a Faults,
    pub(super) history: History,
    /// Those of the defaults, with their `missing_crl` and `stale_crl`.
    pub(super) inherited_crls: Option<(&'a [Source], CrlPolicy, CrlPolicy)>,
    /// When time alone will change a status.
    pub(super) until: Cell<Option<SystemTime>>,
    /// For each BackendTLSPolicy, how many Gateways are in its status so far.
    pub(super) ancestors: RefCell<HashMap<String, usize>>,
    /// By the namespace that grants.
    grants: HashMap<&'a str, Vec<Grant<'a>>>,
    /// By the namespace and name of their Service.
    slices: HashMap<(&'a str, &'a str), Vec<&'a Object>>,
    pub(super) looked_up: RefCell<HashMap<(Kind, String), Use>>,
    /// Those of the options' Service ports that a route has asked for.
    pub(super) resolved: RefCell<HashSet<(String, u16)>>,
}

/// What a translation wants of an object. Of several, the greatest counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Use {
    /// A listener serves its certificate, and needs to know nothing of that but the names.
    Serving,
    Other,
}

/// What a ConfigMap or Secret has under `ca.crt`.
pub(super) enum Cas {
    Usable(Source),
    Distrusted(Source, Fault),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum CasOf {
    Clients,
    Backends,
}

impl<'a> Cluster<'a> {
    pub(super) fn with(
        manifests: &'a Manifests,
        scope: Scope,
        faults: &'a Faults,
        options: &'a Options,
    ) -> Self {
        Self {
            inherited_crls: options.defaults.default_crls(),
            ..Self::new(manifests, scope, faults, options.history.clone().unwrap_or_default())
        }
    }

    pub(super) fn new(manifests: &'a Manifests, scope: Scope, faults: &'a Faults, history: History) -> Self {
        let mut grants: HashMap<_, Vec<_>> = HashMap::new();
        for object in manifests.all(Kind::ReferenceGrant) {
            grants.entry(&*object.namespace).or_default().extend(object.field(faults).faultless(Grant::read));
        }
        let (until, ancestors, slices, looked_up, resolved) = Default::default();
        let mut this = Self {
            manifests,
            scope,
            faults,
            history,
            inherited_crls: None,
            until,
            ancestors,
            grants,
            slices,
            looked_up,
            resolved,
        };
        for slice in manifests.all(Kind::EndpointSlice) {
            if let Some(service) = this.label(slice, "kubernetes.io/service-name") {
                this.slices.entry((&slice.namespace, service)).or_default().push(slice);
            }
        }
        this
    }

    /// An object that something refers to.
    pub(super) fn look_up(&self, kind: Kind, id: String) -> Option<&'a Object> {
        self.look_up_for(Use::Other, kind, id)
    }

    fn look_up_for(&self, wanted: Use, kind: Kind, id: String) -> Option<&'a Object> {
        let found = self.manifests.get(kind, &id);
        self.looked_up
            .borrow_mut()
            .entry((kind, id))
            .and_modify(|known| *known = wanted.max(*known))
            .or_insert(wanted);
        found
    }

    pub(super) fn slices_of(&self, service: &'a Object) -> &[&'a Object] {
        self.slices.get(&(&*service.namespace, &*service.name)).map_or(&[], Vec::as_slice)
    }

    /// For a Gateway's status: those of the published Service's load balancer, or else its own.
    pub(super) fn addresses(&self, options: &Options) -> Option<Value> {
        let service = self.look_up(Kind::Service, options.published.clone()?).map(|each| self.field(each));
        let Some(service) = service else { return Some(json!([])) };
        let entry = |kind, value| json!({"type": kind, "value": value});
        let of_balancer = |ingress: Field<'a>| {
            let address = ingress.text_at("ip").map(|ip| entry("IPAddress", ip));
            address.or_else(|| Some(entry("Hostname", ingress.text_at("hostname")?)))
        };
        Some(match service.text_at("spec.type") {
            Some("LoadBalancer") => service
                .each("status.loadBalancer.ingress")
                .filter_map(of_balancer)
                .take(MAX_ADDRESSES)
                .collect(),
            _ => {
                let own = service.each("spec.clusterIPs").filter_map(Field::text);
                own.filter(|ip| *ip != "None").map(|ip| entry("IPAddress", ip)).collect()
            }
        })
    }

    /// Whether there is a published Service, and clients cannot reach port `number` through it.
    pub(super) fn is_unpublished(&self, options: &Options, number: u16) -> bool {
        let service = options.published.clone().and_then(|id| self.look_up(Kind::Service, id));
        service.is_some_and(|service| endpoints::service_port(self.field(service), number).is_none())
    }

    pub(super) fn expire_by(&self, moment: Option<SystemTime>) {
        self.until.set(self.until.get().into_iter().chain(moment).min());
    }

    pub(super) fn field(&self, object: &'a Object) -> Field<'a> {
        object.field(self.faults)
    }

    /// Checks that `from` may refer to `to`. Whether `to` exists plays no part.
    pub(super) fn permit(&self, from: &Object, to: &Reference<'_>) -> Result<(), Fault> {
        let mut grants = self.grants.get(to.namespace).into_iter().flatten();
        if to.namespace == from.namespace || grants.any(|grant| grant.covers(from, to)) {
            return Ok(());
        }
        let (kind, namespace) = (from.kind.name(), &from.namespace);
        let remedy = format!(
            "add a ReferenceGrant to namespace {}, from kind {kind} in namespace {namespace} to kind {}",
            to.namespace.escape_debug(),
            to.kind_name.escape_debug()
        );
        Err(to.fault(NOT_PERMITTED, "is in another namespace, and no ReferenceGrant allows it", remedy))
    }

    /// The chain and key in a Secret. `reason` is for every fault but a missing grant.
    pub(super) fn key_pair(
        &self,
        from: &Object,
        to: &Reference<'_>,
        reason: &'static str,
        wanted: Use,
    ) -> Result<Pair, Fault> {
        self.permit(from, to)?;
        if to.kind() != Some(Kind::Secret) {
            return Err(to.fault(reason, "is not a Secret", "refer to a Secret of type kubernetes.io/tls"));
        }
        let secret = self.look_up_for(wanted, Kind::Secret, to.id()).ok_or_else(|| to.missing(reason))?;
        self.pair_in(secret, to, reason)
    }

    /// What a listener serves of a Secret, and what is wrong with that. One bad renewal must not be an outage.
    pub(super) fn pair_to_serve(&self, from: &Object, to: &Reference<'_>) -> (Option<Pair>, Option<Fault>) {
        let (outcome, id) = (self.key_pair(from, to, "InvalidCertificateRef", Use::Serving), to.id());
        let pairs = &mut self.history.seen().pairs;
        let mut fault = match outcome {
            Ok(pair) => return (Some(pairs.entry(id).insert_entry(pair).get().clone()), None),
            Err(fault) => fault,
        };
        let is_there = fault.reason != NOT_PERMITTED
            && self.manifests.get(Kind::Secret, &id).is_some_and(|secret| to.is(secret));
        let last = pairs.get(&id).filter(|_| is_there).cloned();
        if last.is_some() {
            let (cause, kept) = (&fault.cause, "its last good pair is still served, until a restart");
            fault.cause =
                Diagnostic::error(cause.code(), format!("{}; {kept}", cause.message()), cause.remedy())
                    .at(cause.origin());
        }
        (last, Some(fault))
    }

    pub(super) fn pair_in(
        &self,
        secret: &'a Object,
        to: &Reference<'_>,
        reason: &'static str,
    ) -> Result<Pair, Fault> {
        if let Some(pair) = secret.pair.get() {
            return Ok(pair.clone());
        }
        let (chain, key) =
            (self.data(secret, to, "tls.crt", reason)?, self.data(secret, to, "tls.key", reason)?);
        let pair =
            KeyPair::from_bytes(&chain, &key).map_err(|cause| to.unusable(reason, UNRESOLVED, &cause))?;
        let (chain, key) = (to.source("tls.crt", &chain), to.source("tls.key", &key));
        Ok(secret.pair.get_or_init(|| Pair { chain, key, names: pair.hostnames().into() }).clone())
    }

    /// The CAs in a ConfigMap or Secret. They are read as the engine will, so that no status promises what it refuses.
    pub(super) fn ca(&self, from: &Object, to: &Reference<'_>, of: CasOf) -> Result<Cas, Fault> {
        self.permit(from, to)?;
        if !matches!(to.kind(), Some(Kind::ConfigMap | Kind::Secret)) {
            return Err(to.fault(
                if of == CasOf::Clients { "InvalidCACertificateKind" } else { "InvalidKind" },
                "is of a kind that holds no CA",
                "refer to a ConfigMap with `ca.crt`",
            ));
        }
        let object =
            to.kind().and_then(|kind| self.look_up(kind, to.id())).ok_or_else(|| to.missing(BAD_CA))?;
        if let Some(known) = object.cas[of as usize].get() {
            return Ok(Cas::Usable(known.clone()));
        }
        let bytes = self.data(object, to, "ca.crt", BAD_CA)?;
        let source = to.source("ca.crt", &bytes);
        let checked = match of {
            CasOf::Clients => ClientValidation::check_cas(&bytes),
            CasOf::Backends => BackendTlsConfig::check_cas(&bytes),
        };
        match checked {
            Ok(()) => Ok(Cas::Usable(object.cas[of as usize].get_or_init(|| source).clone())),
            Err(CaError::Distrusted(why)) => {
                Ok(Cas::Distrusted(source, to.unusable(BAD_CA, why.code(), &why)))
            }
            Err(CaError::Invalid(why)) => Err(to.unusable(BAD_CA, UNRESOLVED, &why)),
        }
    }

    /// What a ConfigMap or Secret has under `key`, if `from` may read it and it has that.
    pub(super) fn entry(
        &self,
        from: &Object,
        to: &Reference<'_>,
        key: &str,
    ) -> Option<Result<Zeroizing<Vec<u8>>, Fault>> {
        let kind = to
            .kind()
            .filter(|kind| matches!(kind, Kind::ConfigMap | Kind::Secret) && self.permit(from, to).is_ok());
        let object = self.look_up(kind?, to.id())?;
        let has = |section| self.field(object).at(section).is_some_and(|entries| entries.get(key).is_some());
        ["data", "binaryData", "stringData"].into_iter().any(has).then(|| self.data(object, to, key, BAD_CA))
    }

    pub(super) fn says(&self, from: &Object, to: &Reference<'_>, key: &str, word: &str) -> bool {
        matches!(self.entry(from, to, key), Some(Ok(value)) if value.trim_ascii().eq_ignore_ascii_case(word.as_bytes()))
    }

    fn data(
        &self,
        object: &'a Object,
        to: &Reference<'_>,
        key: &str,
        reason: &'static str,
    ) -> Result<Zeroizing<Vec<u8>>, Fault> {
        let (plain, encoded) =
            if object.kind == Kind::Secret { ("stringData", "data") } else { ("data", "binaryData") };
        let text = |section| self.field(object).at(section)?.get(key)?.checked(Field::text).ok()?;
        if let Some(text) = text(plain) {
            return Ok(Zeroizing::new(text.into()));
        }
        let text = text(encoded)
            .ok_or_else(|| to.fault(reason, &format!("has no `{key}`"), format!("add `{key}`")))?;
        let mut packed = Zeroizing::new(text.as_bytes().to_vec());
        packed.retain(|byte| !byte.is_ascii_whitespace());
        STANDARD.decode(&packed).map(Zeroizing::new).map_err(|_| {
            let remedy = format!("encode it, or put the PEM under `{plain}`");
            to.fault(reason, &format!("has a `{key}` under `{encoded}` that is not base64"), remedy)
        })
    }

    /// Whether `namespaces` of an object in namespace `home` takes in `namespace`.
    pub(super) fn admits(&self, namespaces: &Namespaces<'_>, home: &str, namespace: &str) -> bool {
        match namespaces {
            Namespaces::None => false,
            Namespaces::Same => namespace == home,
            Namespaces::All => true,
            Namespaces::Selected(selector) => selector.matches(|key| match key {
                // The API server sets this label, and lets no one else.
                "kubernetes.io/metadata.name" => Some(namespace),
                _ => self.label(self.manifests.get(Kind::Namespace, &format!("/{namespace}"))?, key),
            }),
        }
    }

    /// Says nothing of a fault, since the object may be another controller's.
    pub(super) fn text(&self, object: &'a Object, path: &str) -> Option<&'a str> {
        self.field(object).at(path)?.checked(Field::text).ok()?
    }

    pub(super) fn label(&self, object: &'a Object, key: &str) -> Option<&'a str> {
        self.field(object).at("metadata.labels")?.get(key)?.checked(Field::text).ok()?
    }
}

/// The API's cap on `status.addresses`.
const MAX_ADDRESSES: usize = 16;
pub(super) const BAD_CA: &str = "InvalidCACertificateRef";
