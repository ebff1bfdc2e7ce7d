use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use super::listener;
use super::{
    AcmeConfig, CertificateFiles, ClientMode, ClientValidation, ClusterProfile, ConfigFile, CrlPolicy,
    Dialect, KeyStore, Limits, PortConfig, ProxyProtocol, Source, Tickets, TlsKeys,
};
use crate::base::diagnostic::{Diagnostic, Diagnostics, Origin};
use crate::base::profile::Profile;
use crate::pki::key_files::KeyPair;

/// Collects the parts of a [`Config`](super::Config).
///
/// ```
/// use handclasp::config::{ConfigBuilder, Tickets};
///
/// // With the feature `yaml`, it can start from a file's content.
/// let yaml = "ports: [{listen: '0.0.0.0:443', listeners: [{certificates: [{cert_file: site.pem}]}]}]";
/// ConfigBuilder::from_yaml(yaml, "handclasp.yaml")?.tickets(Tickets::new().enabled(false)).build()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ConfigBuilder {
    pub(crate) profile: Profile,
    pub(crate) tls_keys: TlsKeys,
    pub(crate) client_validation: Option<ClientValidation>,
    pub(crate) alpn: Option<Vec<Vec<u8>>>,
    pub(crate) proxy_protocol: Option<ProxyProtocol>,
    /// For ports that have no way to say so themselves.
    pub(crate) waives_proxy_protocol: bool,
    pub(crate) tickets: Tickets,
    pub(crate) limits: Limits,
    /// Where each limit was written, by its name.
    pub(crate) limit_origins: HashMap<&'static str, Origin>,
    pub(crate) cluster: Option<ClusterProfile>,
    pub(crate) ports: Vec<PortConfig>,
    pub(crate) tenants: Vec<PortConfig>,
    pub(crate) checks_hosts: bool,
    pub(crate) key_store: KeyStore,
    pub(crate) acme: Option<AcmeConfig>,
    pub(crate) acme_origin: Origin,
    pub(crate) state_dir: Option<PathBuf>,
    pub(crate) reported: Diagnostics,
    pub(crate) read: Vec<ConfigFile>,
    pub(crate) is_whole: bool,
    pub(crate) dialect: Dialect,
}

impl ConfigBuilder {
    /// Sets the profile of every port that has none of its own.
    pub fn profile(mut self, profile: Profile) -> Self {
        (self.profile, self.tls_keys) = (profile, TlsKeys::ALL);
        self
    }

    /// Brings in a profile that is set for a whole platform. Each port then reports its [`Adherence`](super::Adherence).
    pub fn cluster_profile(mut self, cluster: ClusterProfile) -> Self {
        self.cluster = Some(cluster);
        self
    }

    /// Sets the client validation of every port that has none of its own. It replaces an earlier one whole, such as
    /// that of a file, with its CRLs. A port with its own [inherits](PortConfig::client_validation) the restrictions.
    pub fn client_validation(mut self, validation: ClientValidation) -> Self {
        self.client_validation = Some(validation);
        self
    }

    /// Whether a port with no client validation of its own validates its clients.
    pub fn validates_by_default(&self) -> bool {
        self.client_validation.as_ref().is_some_and(|default| default.mode != ClientMode::None)
    }

    /// If the default client validation lists CRLs or their URLs: its CRLs, its `missing_crl` and its `stale_crl`.
    pub fn default_crls(&self) -> Option<(&[Source], CrlPolicy, CrlPolicy)> {
        let default = self.client_validation.as_ref()?;
        (!default.crls.is_empty() || !default.crl_urls.is_empty())
            .then(|| (&default.crls[..], default.missing_crl.unwrap_or_default(), default.stale_crl))
    }

    /// Names the balancers of every port that has none of its own, and does not [waive](PortConfig::no_proxy_protocol) them.
    pub fn accept_proxy_protocol(mut self, proxies: ProxyProtocol) -> Self {
        self.proxy_protocol = Some(proxies);
        self
    }

    /// Sets how sessions are resumed.
    pub fn tickets(mut self, tickets: Tickets) -> Self {
        self.tickets = tickets;
        self
    }

    /// Sets the timeouts and caps.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }

    /// The limits and the tickets as they stand, to change a part of what a file has given.
    pub fn limits_and_tickets(&mut self) -> (&mut Limits, &mut Tickets) {
        (&mut self.limits, &mut self.tickets)
    }

    /// Has `open` join a chain's bytes to the key at its [`key_uri`](super::CertificateConfig::key_uri), usually by
    /// [`KeyPair::from_signer`]. It is called when the chain changes and, while it fails, at every reload.
    pub fn key_store(
        mut self,
        open: impl Fn(&[u8], &str) -> Result<KeyPair, Diagnostic> + Send + Sync + 'static,
    ) -> Self {
        self.key_store = KeyStore(Some(Arc::new(open)));
        self
    }

    /// Names the CA for [certificates by ACME](super::CertificateConfig::acme).
    pub fn acme(mut self, acme: AcmeConfig) -> Self {
        self.acme = Some(acme);
        self
    }

    /// Sets the folder in which ACME's account and certificates, and copies of fetched CRLs, outlive a restart.
    pub fn state_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.state_dir = Some(folder.into());
        self
    }

    /// Adds a port.
    pub fn port(mut self, port: PortConfig) -> Self {
        if port.via.is_some() { &mut self.tenants } else { &mut self.ports }.push(port);
        self
    }

    /// Says that your program puts every request through [`Session::vouch`](crate::Session::vouch), as the companions do.
    ///
    /// [Tenants](PortConfig::via) may then share backends, and offer HTTP/2 with a certificate that covers each other's
    /// names. Both are refused by default, since a proxy that only relays bytes would let requests cross.
    pub fn proxy_checks_hosts(mut self) -> Self {
        self.checks_hosts = true;
        self
    }

    /// Sets the ALPN protocols of every port that has none of its own.
    pub fn alpn(mut self, protocols: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        self.alpn = Some(listener::protocols(protocols));
        self
    }

    /// Carries a front end's finding along to the engine's diagnostics.
    ///
    /// An error here does not fail [`ConfigBuilder::build`]: it is for a part that the front end has already
    /// left out or closed.
    pub fn report(mut self, diagnostic: Diagnostic) -> Self {
        self.reported.push(diagnostic);
        self
    }

    /// Says what the front end reads, so that a remedy can give the words to write.
    pub fn dialect(mut self, dialect: Dialect) -> Self {
        self.dialect = dialect;
        self
    }

    /// Names a file that the front end has read. A reload then knows if it is cut short, and a watcher what it was at
    /// the start.
    pub fn made_from(mut self, file: ConfigFile) -> Self {
        self.read.push(file);
        self
    }

    /// [`Config::known_whole`](super::Config::known_whole), for a front end that leaves the building to its caller.
    pub fn known_whole(mut self) -> Self {
        self.is_whole = true;
        self
    }

    /// Puts `chain` and `key` in the place of each listener's own [pair](super::CertificateConfig::pair) whose chain
    /// is `old`. A front end can so take in a renewal without starting afresh.
    pub fn replace_pair(&mut self, old: &Source, chain: &Source, key: &Source) {
        let listeners = self.ports.iter_mut().chain(&mut self.tenants).flat_map(|port| &mut port.listeners);
        for certificate in listeners.flat_map(|listener| &mut listener.certificates) {
            if matches!(&certificate.files, CertificateFiles::Pair { chain, .. } if chain == old) {
                certificate.files = CertificateFiles::Pair { chain: chain.clone(), key: Some(key.clone()) };
            }
        }
    }
}
