use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};

use super::History;
use super::manifests::{Object, Scope};
use crate::Diagnostic;
use crate::config::{BackendAddress, Builtin, ConfigBuilder};

/// What the manifests do not say: which Gateway, where to listen, and where backends are.
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(super) selection: Selection,
    home: String,
    pub(super) controller: String,
    pub(super) bind: IpAddr,
    pub(super) port_map: BTreeMap<u16, u16>,
    /// By `namespace/name` and port.
    pub(super) services: BTreeMap<(String, u16), BackendAddress>,
    pub(super) backend: BackendAddress,
    pub(super) alpn: Vec<Vec<u8>>,
    /// As `namespace/name`.
    pub(super) published: Option<String>,
    pub(super) unavailable: BTreeSet<u16>,
    pub(super) refused_crls: Vec<(u16, Diagnostic)>,
    pub(super) defaults: ConfigBuilder,
    pub(super) history: Option<History>,
}

impl Options {
    /// The only Gateway, on every IPv4 address and its own port numbers.
    pub fn new() -> Self {
        Self {
            selection: Selection::Home,
            home: "default".into(),
            controller: DEFAULT_CONTROLLER_NAME.into(),
            bind: Ipv4Addr::UNSPECIFIED.into(),
            port_map: BTreeMap::new(),
            services: BTreeMap::new(),
            backend: BackendAddress::Builtin(Builtin::Inspect),
            alpn: vec![b"http/1.1".into()],
            published: None,
            unavailable: BTreeSet::new(),
            refused_crls: Vec::new(),
            defaults: ConfigBuilder::default(),
            history: None,
        }
    }

    /// Picks one Gateway, as `namespace/name` or just `name`. In a cluster, a bare name is in the
    /// [controller's namespace](Options::controller_namespace).
    pub fn gateway(mut self, name: impl Into<String>) -> Self {
        self.selection = Selection::Gateway(name.into());
        self
    }

    /// Picks the Gateways of these namespaces instead. `*` stands for all.
    ///
    /// Whoever can create a Gateway there can open a port that leads to the [backend](Options::backend).
    pub fn gateway_namespaces(mut self, namespaces: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.selection = Selection::Namespaces(namespaces.into_iter().map(Into::into).collect());
        self
    }

    /// Says where the controller runs. In a cluster, only the Gateways there are served until you pick others. By
    /// default it is `default`.
    pub fn controller_namespace(mut self, namespace: impl Into<String>) -> Self {
        self.home = namespace.into();
        self
    }

    /// Sets the `controllerName` in the statuses of routes and policies to that of your controller.
    ///
    /// By default it is [`DEFAULT_CONTROLLER_NAME`].
    pub fn controller_name(mut self, name: impl Into<String>) -> Self {
        self.controller = name.into();
        self
    }

    /// Sets the address that every port listens on. A Gateway whose `spec.addresses` name another is not served.
    pub fn bind(mut self, address: IpAddr) -> Self {
        self.bind = address;
        self
    }

    /// Listens on `actual` for the listeners of port `declared`. The port's name and policy stay `declared`'s.
    ///
    /// A listener that asks for `actual` itself is refused, unless that is mapped too.
    pub fn map_port(mut self, declared: u16, actual: u16) -> Self {
        self.port_map.insert(declared, actual);
        self
    }

    /// Says where a port of a Service is. The Service then need not be among the manifests.
    pub fn resolve(mut self, namespace: &str, service: &str, port: u16, address: BackendAddress) -> Self {
        self.services.insert((format!("{namespace}/{service}"), port), address);
        self
    }

    /// Sets where HTTPS listeners send their plaintext, unless they name a backend of their own. By default it is `builtin:inspect`.
    pub fn backend(mut self, address: BackendAddress) -> Self {
        self.backend = address;
        self
    }

    /// Sets the ALPN protocols of HTTPS listeners. By default they offer `http/1.1`.
    pub fn alpn(mut self, protocols: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        self.alpn = protocols.into_iter().map(|each| each.as_ref().into()).collect();
        self
    }

    /// Names the Service through which clients come. Its addresses become each Gateway's `status.addresses`, and a
    /// listener on a port that it lacks is refused.
    pub fn publish_service(mut self, namespace: &str, service: &str) -> Self {
        self.published = Some(format!("{namespace}/{service}"));
        self
    }

    /// Says that port `declared` could not be bound, so that its listeners are refused with `PortUnavailable`.
    pub fn unavailable_port(mut self, declared: u16) -> Self {
        self.unavailable.insert(declared);
        self
    }

    /// Passes on the engine's `crl_rolled_back` for port `declared`, so that its listeners say which CRL is not in force.
    pub fn refused_crl(mut self, declared: u16, cause: Diagnostic) -> Self {
        self.refused_crls.push((declared, cause));
        self
    }

    /// Gives the limits, the tickets and the other settings that the objects cannot state. It should have no ports.
    ///
    /// Its client validation applies where `spec.tls.frontend` says nothing. To a port of protocol TLS, only a `perPort` entry says
    /// anything. The other ports [inherit](crate::config::PortConfig::client_validation) its restrictions.
    pub fn defaults(mut self, defaults: ConfigBuilder) -> Self {
        self.defaults = defaults;
        self
    }

    /// Has the translation take account of what earlier ones have seen, and add to that.
    pub fn history(mut self, history: &History) -> Self {
        self.history = Some(history.clone());
        self
    }

    /// The namespaces whose Gateways it picks in a cluster. There is `*` among them if it picks those of all.
    pub fn namespaces(&self) -> Vec<&str> {
        match &self.selection {
            Selection::Gateway(name) if let Some((namespace, _)) = name.split_once('/') => vec![namespace],
            Selection::Home | Selection::Gateway(_) => vec![&self.home],
            Selection::Namespaces(all) => all.iter().map(String::as_str).collect(),
        }
    }

    /// The namespace and name of the [published Service](Options::publish_service).
    pub fn published_service(&self) -> Option<(&str, &str)> {
        self.published.as_ref()?.split_once('/')
    }

    pub(super) fn has_builtin_backend(&self) -> bool {
        matches!(self.backend, BackendAddress::Builtin(_) | BackendAddress::Refuse)
    }

    pub(super) fn selects(&self, gateway: &Object, scope: Scope) -> bool {
        let is_at_home = scope == Scope::Files || gateway.namespace == self.home;
        match &self.selection {
            Selection::Home => is_at_home,
            Selection::Gateway(name) => *name == gateway.id() || is_at_home && *name == gateway.name,
            Selection::Namespaces(all) => all.contains("*") || all.contains(&gateway.namespace),
        }
    }

    /// The Gateways that a cluster is searched for, as a message has them.
    pub(super) fn wanted(&self) -> String {
        match &self.selection {
            Selection::Home => format!("Gateway in namespace {}", self.home),
            Selection::Gateway(name) if name.contains('/') => format!("Gateway {name}"),
            Selection::Gateway(name) => format!("Gateway {}/{name}", self.home),
            Selection::Namespaces(all) => {
                format!("Gateway in namespace {}", Vec::from_iter(all.iter().cloned()).join(" or "))
            }
        }
    }

    /// The port whose clients arrive on the socket that `declared` would take without a mapping of its own.
    pub(super) fn reserved_for(&self, declared: u16) -> Option<u16> {
        let mapped = self.port_map.iter().find(|(_, actual)| **actual == declared);
        mapped.filter(|_| !self.port_map.contains_key(&declared)).map(|(owner, _)| *owner)
    }

    /// The number on which the listeners of port `declared` are reached.
    pub(super) fn actual_port(&self, declared: u16) -> u16 {
        self.port_map.get(&declared).copied().unwrap_or(declared)
    }
}

/// The Gateways that the operator has asked for.
#[derive(Clone, Debug)]
pub(super) enum Selection {
    /// In a cluster, those of the controller's namespace. In files, any.
    Home,
    Gateway(String),
    Namespaces(BTreeSet<String>),
}

impl Default for Options {
    fn default() -> Self {
        Self::new()
    }
}

/// The `controllerName` that a GatewayClass gives to be Handclasp's, unless the controller has another.
pub const DEFAULT_CONTROLLER_NAME: &str = "handclasp.rs/gateway";
