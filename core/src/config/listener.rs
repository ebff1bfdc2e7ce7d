use std::any::Any;
use std::sync::Arc;
use std::time::SystemTime;

use super::{BackendConfig, CertificateConfig};
use crate::base::diagnostic::Origin;
use crate::base::name::HostPattern;

/// The names on a port that share certificates and a destination.
///
/// ```
/// # let pki = handclasp::testing::Pki::new();
/// # let wildcard = pki.issue("apps", &["*.apps.example.org"]).certificate();
/// use handclasp::config::{ListenerConfig, PortConfig};
///
/// struct Team(&'static str);
///
/// let apps = ListenerConfig::new().hostname("*.apps.example.org".parse()?).certificate(wildcard).tag(Team("web"));
/// let port = PortConfig::named("https").listener(apps);
/// # let engine = handclasp::Engine::new(handclasp::config::Config::builder().port(port).build()?)?;
///
/// let session = pki.connect(&engine.ports()[0], "shop.apps.example.org", None)?;
/// assert_eq!(session.listener().tag::<Team>().unwrap().0, "web");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ListenerConfig {
    pub(crate) name: Option<String>,
    pub(crate) hostname: Option<HostPattern>,
    pub(crate) mode: ListenerMode,
    pub(crate) certificates: Vec<CertificateConfig>,
    pub(crate) on_demand: bool,
    pub(crate) strict_sni: bool,
    pub(crate) export_keys: bool,
    pub(crate) allow_delegation: bool,
    pub(crate) delegations: Vec<Delegation>,
    pub(crate) alpn: Option<Vec<Vec<u8>>>,
    pub(crate) backends: Vec<BackendConfig>,
    pub(crate) send_proxy_protocol: bool,
    pub(crate) backend_checks_host: bool,
    pub(crate) tags: Vec<Arc<dyn Any + Send + Sync>>,
    pub(crate) origin: Origin,
}

impl ListenerConfig {
    /// A listener that terminates TLS for every name that no other takes, and for clients that send none.
    pub fn new() -> Self {
        Self::default()
    }

    /// Narrows it to one name, or to a wildcard, which covers one or more labels.
    pub fn hostname(mut self, hostname: HostPattern) -> Self {
        self.hostname = Some(hostname);
        self
    }

    /// Sets the name that reports use. By default it is the hostname, or `default`.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Sets what happens to its connections.
    pub fn mode(mut self, mode: ListenerMode) -> Self {
        self.mode = mode;
        self
    }

    /// Adds a certificate, or a folder of them. Between equally good ones, the first added is served.
    pub fn certificate(mut self, certificate: CertificateConfig) -> Self {
        self.certificates.push(certificate);
        self
    }

    /// Lets it have no certificate, because you supply one with
    /// [`Hello::set_certificate`](crate::Hello::set_certificate).
    pub fn on_demand(mut self, on_demand: bool) -> Self {
        self.on_demand = on_demand;
        self
    }

    /// Refuses a name that has no certificate of its own, resumed or not, instead of serving the default.
    ///
    /// [`Session::check_host`](crate::Session::check_host) then also calls a host misdirected unless it is the
    /// connection's SNI or the connection's certificate covers it.
    pub fn strict_sni(mut self, strict: bool) -> Self {
        self.strict_sni = strict;
        self
    }

    /// Keeps in each TLS 1.3 session what [`Session::export_keying_material`](crate::Session::export_keying_material)
    /// needs. Off by default.
    pub fn export_keys(mut self, export: bool) -> Self {
        self.export_keys = export;
        self
    }

    /// Lets [delegations](ListenerConfig::delegate) take effect. Off by default.
    pub fn allow_delegation(mut self, allow: bool) -> Self {
        self.allow_delegation = allow;
        self
    }

    /// Adds a tenant's certificate, which wins over the listener's own for the tenant's names.
    pub fn delegate(mut self, delegation: Delegation) -> Self {
        self.delegations.push(delegation);
        self
    }

    /// Replaces the port's ALPN protocols.
    pub fn alpn(mut self, list: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        self.alpn = Some(protocols(list));
        self
    }

    /// Adds a destination for a proxy to use. The engine only carries it, and keeps its files fresh.
    pub fn backend(mut self, backend: BackendConfig) -> Self {
        self.backends.push(backend);
        self
    }

    /// Asks the proxy to send its backends a PROXY protocol v2 header.
    pub fn send_proxy_protocol(mut self, send: bool) -> Self {
        self.send_proxy_protocol = send;
        self
    }

    /// Says that its backends refuse a request whose host is not the SNI in the PROXY header, which it must
    /// [send](ListenerConfig::send_proxy_protocol). [Tenants](super::PortConfig::via) that all say so may share a backend.
    pub fn backend_checks_host(mut self, checks: bool) -> Self {
        self.backend_checks_host = checks;
        self
    }

    /// Attaches a value of yours, which [`Listener::tag`](crate::Listener::tag) gives back. There may be one of
    /// each type.
    pub fn tag(mut self, tag: impl Any + Send + Sync) -> Self {
        self.tags.push(Arc::new(tag));
        self
    }

    /// Says where it was written, for diagnostics.
    pub fn at(mut self, origin: &Origin) -> Self {
        self.origin = origin.clone();
        self
    }

    /// Its own certificates, and its tenants'.
    pub(crate) fn entries(&self) -> impl Iterator<Item = &CertificateConfig> {
        self.certificates.iter().chain(self.delegations.iter().map(|claim| &claim.certificate))
    }

    /// Those that a proxy dials.
    pub(crate) fn real_backends(&self) -> impl Iterator<Item = &BackendConfig> {
        self.backends.iter().filter(|each| !each.address.is_builtin())
    }

    pub(crate) fn effective_name(&self) -> String {
        let hostname = || self.hostname.as_ref().map(HostPattern::to_string);
        self.name.clone().or_else(hostname).unwrap_or_else(|| "default".into())
    }
}

/// What a listener does with a connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ListenerMode {
    /// Finishes the handshake.
    #[default]
    Terminate,
    /// Hands over the raw bytes, for a backend to finish it. Only on a port that validates no clients.
    Passthrough,
    /// Closes it without an alert. This reserves names that must not fall to a broader listener.
    Close,
    /// Hands it to the [tenant](super::PortConfig::via) that has its name, and refuses it if none does.
    Delegate,
}

impl ListenerMode {
    /// The name that configuration and reports use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Terminate => "terminate",
            Self::Passthrough => "passthrough",
            Self::Close => "close",
            Self::Delegate => "delegate",
        }
    }
}

/// A tenant's claim to serve its own certificate for some of a listener's names.
///
/// The claim with the most specific name wins, then the oldest, then the first by owner.
#[derive(Clone, Debug)]
pub struct Delegation {
    pub(crate) owner: String,
    pub(crate) created: SystemTime,
    pub(crate) hostnames: Vec<HostPattern>,
    pub(crate) certificate: CertificateConfig,
}

impl Delegation {
    /// A claim by `owner`, made at `created`. Its wildcards cover one or more labels.
    pub fn new(
        owner: impl Into<String>,
        created: SystemTime,
        hostnames: impl IntoIterator<Item = HostPattern>,
        certificate: CertificateConfig,
    ) -> Self {
        Self { owner: owner.into(), created, hostnames: hostnames.into_iter().collect(), certificate }
    }

    /// Each name that `claims` make, with its claim and, if that lost, the claim that won the name.
    pub(crate) fn settle(claims: &[Self]) -> Vec<(&HostPattern, &Self, Option<&Self>)> {
        let mut by_age = Vec::from_iter(claims);
        by_age.sort_by_key(|claim| (claim.created, &claim.owner));
        let mut winners = std::collections::HashMap::new();
        let names =
            by_age.into_iter().flat_map(|claim| claim.hostnames.iter().map(move |name| (name, claim)));
        names
            .map(|(name, claim)| {
                let winner = *winners.entry(name).or_insert(claim);
                (name, claim, (!std::ptr::eq(winner, claim)).then_some(winner))
            })
            .collect()
    }
}

pub(crate) fn protocols(list: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<Vec<u8>> {
    list.into_iter().map(|protocol| protocol.as_ref().to_vec()).collect()
}
