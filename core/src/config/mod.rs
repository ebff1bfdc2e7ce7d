//! The one configuration model, which code builds and every front end produces.
//!
//! Building a [`Config`] checks it but reads no file; [`Engine`](crate::Engine) does that.

mod acme;
mod adherence;
mod allow;
mod backend;
mod builder;
mod ca_check;
mod certificate;
mod client;
mod cluster;
mod counts;
mod front;
mod limits;
mod listener;
mod port;
mod restrictions;
mod source;
mod stated;
mod tenant;
mod validate;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

#[cfg(feature = "yaml")]
pub(crate) use acme::encode_url;
pub use acme::{AcmeChallenge, AcmeConfig};
pub use adherence::Adherence;
pub use allow::Allow;
pub use backend::{BackendAddress, BackendConfig, BackendTlsConfig, Builtin};
pub use builder::ConfigBuilder;
pub use ca_check::CaError;
pub use certificate::CertificateConfig;
pub use client::{ClientMode, ClientValidation, CrlPolicy};
pub use cluster::ClusterProfile;
pub use limits::{Limits, Tickets};
pub use listener::{Delegation, ListenerConfig, ListenerMode};
pub use port::{PortConfig, ProxyProtocol};
pub use source::{ConfigFile, Source};
pub use stated::Dialect;

#[cfg(feature = "yaml")]
pub(crate) use self::allow::AllowLists;
pub(crate) use self::certificate::{CertificateFiles, KeyStore, KeyUri};
pub(crate) use self::counts::check_tenants;
pub(crate) use self::front::Front;
pub(crate) use self::listener::protocols;
pub(crate) use self::source::Content;
#[cfg(any(feature = "watch", feature = "yaml"))]
pub(crate) use self::source::SharedBytes;
pub(crate) use self::stated::{Key, Stated, StatedTls, TlsKeys};
pub(crate) use self::validate::{accepts, overlap};
use crate::base::diagnostic::Diagnostics;

/// A checked configuration, ready for an [`Engine`](crate::Engine).
///
/// ```
/// use handclasp::Profile;
/// use handclasp::config::{CertificateConfig, Config, PortConfig};
///
/// // No file is read until an engine loads it.
/// let port = PortConfig::new("0.0.0.0:443".parse()?).certificate(CertificateConfig::pair("site.crt", "site.key"));
/// let config = Config::builder().profile(Profile::modern()).port(port).build()?;
/// assert!(config.diagnostics().is_empty());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Config {
    /// Each with its name, profile and client validation filled in.
    pub(crate) ports: Vec<PortConfig>,
    /// The ports with `via`, as they were written, until the engine takes them.
    pub(crate) tenants: Vec<PortConfig>,
    /// Those of `ports` that have tenants, by name.
    pub(crate) fronts: HashMap<String, Front>,
    /// The names of `ports`, if any is a front.
    names: HashSet<String>,
    pub(crate) client_validation: Option<ClientValidation>,
    cluster: Option<ClusterProfile>,
    pub(crate) checks_hosts: bool,
    pub(crate) tickets: Tickets,
    pub(crate) limits: Limits,
    pub(crate) key_store: KeyStore,
    pub(crate) acme: Option<AcmeConfig>,
    pub(crate) state_dir: Option<PathBuf>,
    pub(crate) defers_keys: bool,
    pub(crate) is_whole: bool,
    pub(crate) dialect: Dialect,
    pub(crate) diagnostics: Diagnostics,
    #[cfg_attr(not(any(feature = "watch", feature = "yaml")), allow(dead_code))]
    pub(crate) read: Vec<ConfigFile>,
}

impl Config {
    /// Starts a configuration with no ports.
    pub fn builder() -> ConfigBuilder {
        ConfigBuilder::default()
    }

    /// Makes an engine start sooner on a folder of 1,000 pairs or more. A reload ignores it.
    ///
    /// An EC key there is matched to its certificate by the public half that its file states, and is loaded at its
    /// first use. Whether its private half fits shows at the next [reload](crate::Engine::reload_files), or at once
    /// under a watcher that detects changes. Until then, such a key only fails its own handshakes.
    #[must_use]
    pub fn defer_key_checks(mut self) -> Self {
        self.defers_keys = true;
        self
    }

    /// Vouches that nothing is missing from it by accident, so that a [reload](crate::Engine::reload) may weaken a
    /// port by what it leaves out. It is for a source that cannot be cut short, such as an API server.
    #[must_use]
    pub fn known_whole(mut self) -> Self {
        self.is_whole = true;
        self
    }

    /// What the front end and the checks had to say, short of refusing it.
    pub fn diagnostics(&self) -> &Diagnostics {
        &self.diagnostics
    }
}

impl ConfigBuilder {
    /// Checks the whole, and gives every finding at once if any is an error.
    ///
    /// A [tenant](PortConfig::via) is checked when an engine loads it, so that it fails alone.
    pub fn build(mut self) -> Result<Config, Diagnostics> {
        let found = validate::resolve(&mut self);
        let usable = !found.has_errors();
        let mut diagnostics = self.reported;
        diagnostics.extend(found);
        diagnostics.dedup();
        let front = |(at, port): (_, &PortConfig)| {
            port.delegated().next().and(port.name.clone()).map(|name| (name, Front::new(at, port)))
        };
        let fronts = HashMap::from_iter(self.ports.iter().enumerate().filter_map(front));
        match usable {
            true => Ok(Config {
                names: self
                    .ports
                    .iter()
                    .filter(|_| !fronts.is_empty())
                    .flat_map(|port| port.name.clone())
                    .collect(),
                fronts,
                ports: self.ports,
                tenants: self.tenants,
                client_validation: self.client_validation,
                cluster: self.cluster,
                checks_hosts: self.checks_hosts,
                tickets: self.tickets,
                limits: self.limits,
                key_store: self.key_store,
                acme: self.acme,
                state_dir: self.state_dir,
                defers_keys: false,
                is_whole: self.is_whole,
                dialect: self.dialect,
                diagnostics,
                read: self.read,
            }),
            false => Err(diagnostics),
        }
    }
}
