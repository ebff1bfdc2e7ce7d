//! The flags that say what to serve, which `serve`, `check` and `explain` share.

pub(crate) mod flags;
mod key_store;
mod platform;

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::ArgGroup;
use handclasp::config::{
    BackendAddress, BackendConfig, Builtin, CertificateConfig, ClientMode, ClientValidation, Config,
    ConfigBuilder, ListenerConfig, PortConfig,
};
use handclasp::gateway::{ObjectStatus, Options};
use handclasp::{Diagnostic, Diagnostics, Engine, Listener, Port};

use self::flags::{HEADING, ONE_PORT, SOURCE, parsed};
use self::platform::{ClusterFlags, GatewayFlags};
use crate::usage::Usage;

/// Where the configuration comes from. One flag of the group `source` is required, unless a command lifts that.
#[derive(Clone, Debug, clap::Args)]
#[command(group(ArgGroup::new(SOURCE).required(true).multiple(true)), group(GatewayFlags::adjustments()))]
pub(crate) struct Input {
    /// A configuration file, in YAML or JSON. With Gateway API objects it has no ports, and gives limits, tickets and other defaults
    #[arg(long, value_name = "FILE", help_heading = HEADING, group = SOURCE)]
    #[arg(conflicts_with_all = ONE_PORT)]
    pub(crate) config: Option<PathBuf>,
    /// Without a configuration file: the IP address and port to listen on [default: 127.0.0.1:8443]
    #[arg(long, value_name = "ADDR", help_heading = HEADING, value_parser = socket_address)]
    listen: Option<SocketAddr>,
    /// The certificate chain to serve, and its key unless there is a --key-file
    #[arg(long, value_name = "FILE", help_heading = HEADING, group = SOURCE)]
    cert_file: Option<PathBuf>,
    /// The key of --cert-file
    #[arg(long, value_name = "FILE", help_heading = HEADING, requires = "cert_file")]
    key_file: Option<PathBuf>,
    /// Require of every client a certificate from these CAs. May be repeated
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    client_ca_file: Vec<PathBuf>,
    /// Refuse the clients that these CRLs revoke. May be repeated
    #[arg(long, value_name = "FILE", help_heading = HEADING, requires = "client_ca_file")]
    client_crl_file: Vec<PathBuf>,
    /// HOST:PORT, unix:PATH, builtin:inspect, builtin:ok, builtin:echo or builtin:refuse [default: builtin:inspect]
    #[arg(long, help_heading = HEADING, value_parser = parsed::<BackendAddress>)]
    backend: Option<BackendAddress>,
    /// The ALPN protocols of ports that set none, best first, as in h2,http/1.1
    #[arg(long, value_name = "LIST", help_heading = HEADING, value_delimiter = ',')]
    alpn: Vec<String>,
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    pub(crate) manifests: GatewayFlags,
    /// Served when no source is named.
    #[arg(skip)]
    stand_in: Option<CertificateConfig>,
}

impl Input {
    /// Refuses what clap cannot: the flags that go with `--config` only beside Gateway API objects.
    pub(crate) fn check_flags(&self, in_cluster: bool) -> Result<(), Usage> {
        match self.config.is_some() && self.backend.is_some() && !in_cluster && !self.has_tenants() {
            true => Err(Usage::new("--backend cannot be used with --config, whose listeners name their own")),
            false => Ok(()),
        }
    }

    /// Reads the configuration as it is on disk now.
    pub(crate) fn load(&self) -> Result<Config, Diagnostics> {
        self.load_with_statuses(&mut Vec::new())
    }

    /// The same, also giving the status of each Gateway API object, even if the whole is then refused.
    pub(crate) fn load_with_statuses(&self, statuses: &mut Vec<ObjectStatus>) -> Result<Config, Diagnostics> {
        let builder = match &self.config {
            _ if self.has_tenants() => {
                self.manifests.load(self.config.as_deref(), self.options()).map(|translation| {
                    *statuses = translation.statuses;
                    translation.config
                })
            }
            Some(path) => ConfigBuilder::from_yaml_file(path).map(|builder| {
                let folder = path.parent().unwrap_or(path).to_owned();
                builder.key_store(move |chain, uri| key_store::open(chain, uri, &folder))
            }),
            None => Ok(self.one_port()),
        };
        let mut builder = match (builder, self.cluster.load()) {
            (Ok(builder), Ok(cluster)) => cluster.into_iter().fold(builder, ConfigBuilder::cluster_profile),
            (own, cluster) => return Err(own.err().into_iter().chain(cluster.err()).flatten().collect()),
        };
        if !self.alpn.is_empty() {
            builder = builder.alpn(&self.alpn);
        }
        builder.build()
    }

    /// For Gateway API objects, be they from files or from a cluster.
    pub(crate) fn options(&self) -> Options {
        self.manifests.options(self.backend.as_ref(), &self.alpn)
    }

    /// An engine for the configuration as it is now.
    pub(crate) fn start(&self, watched: bool) -> Result<Engine, Diagnostics> {
        // A watcher checks those keys in its first look.
        let config = self.load().map(|config| if watched { config.defer_key_checks() } else { config })?;
        match self.has_tenants() {
            false => Engine::new(config),
            // In a cluster objects arrive in any order, and what depends on a missing one is closed until then.
            true => Ok(Engine::new_despite_errors(config)),
        }
    }

    /// Whether others than the operator write part of the input, whose faults must not stop the whole.
    pub(crate) fn has_tenants(&self) -> bool {
        !self.manifests.gateway.is_empty()
    }

    /// The files and folders that [`Input::load`] reads. Those that the configuration names are the engine's.
    pub(crate) fn paths(&self) -> Vec<PathBuf> {
        self.config
            .iter()
            .chain(&self.manifests.gateway)
            .chain(&self.cluster.cluster_profile)
            .cloned()
            .collect()
    }

    /// Whether `--alpn` was given and reaches no listener, which only the loaded configuration can tell.
    pub(crate) fn alpn_is_unused(&self, engine: &Engine) -> bool {
        let takes_it = |listener: Listener| listener.alpn().eq(self.alpn.iter().map(String::as_bytes));
        !self.alpn.is_empty() && !engine.ports().iter().flat_map(Port::listeners).any(takes_it)
    }

    pub(crate) fn names_a_source(&self) -> bool {
        self.config.is_some() || self.cert_file.is_some() || !self.manifests.gateway.is_empty()
    }

    pub(crate) fn requires_client_certificates(&self) -> bool {
        !self.client_ca_file.is_empty()
    }

    pub(crate) fn with_stand_in(self, certificate: CertificateConfig) -> Self {
        Self { stand_in: Some(certificate), ..self }
    }

    fn one_port(&self) -> ConfigBuilder {
        let certificate = match (&self.cert_file, &self.key_file) {
            (Some(chain), Some(key)) => Some(CertificateConfig::pair(chain, key)),
            (Some(both), None) => Some(CertificateConfig::combined(both)),
            (None, _) => self.stand_in.clone(),
        };
        let backend =
            BackendConfig::new(self.backend.clone().unwrap_or(BackendAddress::Builtin(Builtin::Inspect)));
        let listener = certificate.into_iter().fold(ListenerConfig::new(), ListenerConfig::certificate);
        let address = self.listen.unwrap_or(([127, 0, 0, 1], 8443).into());
        let mut port = PortConfig::new(address).listener(listener.backend(backend));
        if self.requires_client_certificates() {
            let trusting = self
                .client_ca_file
                .iter()
                .fold(ClientValidation::new(ClientMode::Require), ClientValidation::ca);
            port = port.client_validation(self.client_crl_file.iter().fold(trusting, ClientValidation::crl));
        }
        Config::builder().port(port)
    }
}

/// Gives `engine` what `serve` has fetched earlier, and says what is wrong then.
pub(crate) fn restore(engine: &Engine) -> Diagnostics {
    // Only a warning: the folder is the server's own, so another user may well be kept out of it.
    let warn = |fault: Diagnostic| {
        Diagnostic::warning(fault.code(), fault.message(), fault.remedy()).at(fault.origin())
    };
    handclasp_acme::restore(engine)
        .into_iter()
        .map(warn)
        .chain(handclasp_acme::check(engine))
        .chain(engine.diagnostics())
        .collect()
}

pub(crate) fn socket_address(text: &str) -> Result<SocketAddr, &'static str> {
    text.parse().map_err(|_| "write an IP address and a port, as in 127.0.0.1:8443, 0.0.0.0:443 or [::]:443")
}
