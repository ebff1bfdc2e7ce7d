//! The kinds that are watched, and the names of their objects.

use std::collections::BTreeSet;
use std::fmt;

use kube::core::{ApiResource, GroupVersionKind};

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Kind {
    pub(crate) group: &'static str,
    pub(crate) name: &'static str,
    pub(crate) plural: &'static str,
    /// Those that the translation can read, best first.
    pub(crate) versions: &'static [&'static str],
    pub(crate) role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Role {
    /// It is ours or another controller's. Its status is written whole.
    Owned,
    /// Several controllers each have entries in this list of its status.
    Shared(&'static str),
    /// It is only read.
    Input,
    /// It is only read, and matters only if a route leads to its Service.
    Backend,
    /// Only its metadata is watched. Its content is fetched if something refers to it.
    Referenced,
    /// OpenShift's TLS profile.
    Profile,
    /// The CRD of Gateways, of which only the metadata is read.
    Definition,
}

impl Kind {
    /// Whether it takes a CRD, which may come and go.
    pub(crate) fn is_custom(&self) -> bool {
        !["", DISCOVERY].contains(&self.group) && self.role != Role::Definition
    }

    pub(crate) fn is_namespaced(&self) -> bool {
        !["GatewayClass", "Namespace", "APIServer"].contains(&self.name) && self.role != Role::Definition
    }

    pub(crate) fn resource(&self, version: &str) -> ApiResource {
        ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(self.group, version, self.name), self.plural)
    }

    pub(crate) fn api_version(&self) -> String {
        self.resource(self.versions[0]).api_version
    }

    pub(crate) fn find(api_version: &str, name: &str) -> Option<&'static Self> {
        let group = api_version.rsplit_once('/').map_or("", |(group, _)| group);
        KINDS.iter().find(|kind| (kind.group, kind.name) == (group, name))
    }
}

/// As RBAC and kubectl name it.
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.plural, if self.group.is_empty() { "" } else { "." }, self.group)
    }
}

/// What one watch follows.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Scope {
    pub(crate) kind: &'static Kind,
    /// None for the whole cluster.
    pub(crate) namespace: Option<String>,
}

impl Scope {
    /// Every kind, in `namespaces` if there are any. Of the `published` Service's namespace, only Services are needed.
    pub(crate) fn all(namespaces: &BTreeSet<String>, published: Option<&str>) -> Vec<Self> {
        let of_kind = |kind: &'static Kind| {
            let own =
                namespaces.iter().map(String::as_str).chain(published.filter(|_| kind.name == "Service"));
            let each = match namespaces.is_empty() || !kind.is_namespaced() {
                true => BTreeSet::from([None]),
                false => own.map(|namespace| Some(namespace.to_owned())).collect(),
            };
            each.into_iter().map(move |namespace| Self { kind, namespace })
        };
        KINDS.iter().flat_map(of_kind).collect()
    }

    pub(crate) fn has(&self, key: &Key) -> bool {
        key.kind == self.kind && self.namespace.as_ref().is_none_or(|own| *own == key.namespace)
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.kind)?;
        self.namespace.iter().try_for_each(|namespace| write!(f, " in namespace {namespace}"))
    }
}

/// One object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Key {
    pub(crate) kind: &'static Kind,
    /// Empty if its kind has none.
    pub(crate) namespace: String,
    pub(crate) name: String,
}

impl Key {
    pub(crate) fn new(kind: &'static Kind, namespace: &str, name: &str) -> Self {
        Self { kind, namespace: namespace.into(), name: name.into() }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{} {}{slash}{}", self.kind.name, self.namespace, self.name)
    }
}

pub(crate) static KINDS: [Kind; 16] = [
    kind(GATEWAY, "GatewayClass", "gatewayclasses", &["v1", "v1beta1"], Role::Owned),
    kind(GATEWAY, "Gateway", "gateways", &["v1", "v1beta1"], Role::Owned),
    kind(GATEWAY, "ListenerSet", "listenersets", &["v1"], Role::Owned),
    kind(GATEWAY, "TLSRoute", "tlsroutes", &["v1", "v1alpha3", "v1alpha2"], Role::Shared("parents")),
    kind(
        GATEWAY,
        "BackendTLSPolicy",
        "backendtlspolicies",
        &["v1", "v1alpha3", "v1alpha2"],
        Role::Shared("ancestors"),
    ),
    kind(GATEWAY, "ReferenceGrant", "referencegrants", &["v1", "v1beta1"], Role::Input),
    kind(ALPHA, "GatewayClass", "gatewayclasses", &["v1alpha1"], Role::Owned),
    kind(ALPHA, "Gateway", "gateways", &["v1alpha1"], Role::Owned),
    kind(ALPHA, "HTTPRoute", "httproutes", &["v1alpha1"], Role::Shared("gateways")),
    kind("", "Namespace", "namespaces", &["v1"], Role::Input),
    kind("", "Service", "services", &["v1"], Role::Backend),
    kind(DISCOVERY, "EndpointSlice", "endpointslices", &["v1"], Role::Backend),
    kind("", "Secret", "secrets", &["v1"], Role::Referenced),
    kind("", "ConfigMap", "configmaps", &["v1"], Role::Referenced),
    kind("config.openshift.io", "APIServer", "apiservers", &["v1"], Role::Profile),
    kind(
        "apiextensions.k8s.io",
        "CustomResourceDefinition",
        "customresourcedefinitions",
        &["v1"],
        Role::Definition,
    ),
];

pub(crate) static LEASE: Kind = kind("coordination.k8s.io", "Lease", "leases", &["v1"], Role::Input);

const fn kind(
    group: &'static str,
    name: &'static str,
    plural: &'static str,
    versions: &'static [&'static str],
    role: Role,
) -> Kind {
    Kind { group, name, plural, versions, role }
}

pub(crate) const GATEWAY: &str = "gateway.networking.k8s.io";
const ALPHA: &str = "networking.x-k8s.io";
const DISCOVERY: &str = "discovery.k8s.io";
