//! The flags that say what to serve, which `serve`, `check` and `explain` share.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::ArgGroup;
use handclasp::Diagnostics;
use handclasp::config::{
    BackendAddress, BackendConfig, CertificateConfig, ClientValidation, Config, ConfigBuilder,
    ListenerConfig, PortConfig,
};

/// Where the configuration comes from. One flag of the group `source` is required, unless a command lifts that.
#[derive(Clone, Debug, clap::Args)]
#[command(group(ArgGroup::new(SOURCE).required(true)))]
pub(crate) struct Input {
    /// A configuration file, in YAML or JSON
    #[arg(long, value_name = "FILE", help_heading = HEADING, group = SOURCE)]
    #[arg(conflicts_with_all = ONE_PORT, conflicts_with = "backend")]
    config: Option<PathBuf>,
    /// Without a configuration file: the IP address and port to listen on [default: 127.0.0.1:8443]
    #[arg(long, value_name = "ADDR", help_heading = HEADING, value_parser = socket_address)]
    listen: Option<SocketAddr>,
    /// The certificate chain to serve, and its key unless there is a --key-file
    #[arg(long, value_name = "FILE", help_heading = HEADING, group = SOURCE)]
    cert_file: Option<PathBuf>,
    /// The key of --cert-file
    #[arg(long, value_name = "FILE", help_heading = HEADING, requires = "cert_file")]
    key_file: Option<PathBuf>,
    /// Require of every client a certificate from these CAs
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    client_ca_file: Option<PathBuf>,
    /// HOST:PORT, unix:PATH, builtin:inspect, builtin:ok or builtin:echo [default: builtin:inspect]
    #[arg(long, help_heading = HEADING, value_parser = parsed::<BackendAddress>)]
    backend: Option<BackendAddress>,
    /// The ALPN protocols of ports that set none, best first, as in h2,http/1.1
    #[arg(long, value_name = "LIST", help_heading = HEADING, value_delimiter = ',')]
    alpn: Vec<String>,
    /// Served when no source is named.
    #[arg(skip)]
    stand_in: Option<CertificateConfig>,
}

impl Input {
    /// Reads the configuration as it is on disk now.
    pub(crate) fn load(&self) -> Result<Config, Diagnostics> {
        let mut builder = match &self.config {
            Some(path) => ConfigBuilder::from_yaml_file(path)?,
            None => self.one_port(),
        };
        if !self.alpn.is_empty() {
            builder = builder.default_alpn(&self.alpn);
        }
        builder.build()
    }

    /// The files and folders that [`Input::load`] reads. Those that the configuration names are the engine's.
    pub(crate) fn paths(&self) -> Vec<PathBuf> {
        self.config.iter().cloned().collect()
    }

    pub(crate) fn names_a_source(&self) -> bool {
        self.config.is_some() || self.cert_file.is_some()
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
        let backend = BackendConfig::new(self.backend.clone().unwrap_or(BackendAddress::Inspect));
        let listener = certificate.into_iter().fold(ListenerConfig::new(), ListenerConfig::certificate);
        let address = self.listen.unwrap_or(([127, 0, 0, 1], 8443).into());
        let mut port = PortConfig::new(address).listener(listener.backend(backend));
        if let Some(cas) = &self.client_ca_file {
            port = port.client_validation(ClientValidation::require(cas));
        }
        Config::builder().port(port)
    }
}

pub(crate) fn socket_address(text: &str) -> Result<SocketAddr, &'static str> {
    text.parse().map_err(|_| "write an IP address and a port, as in 127.0.0.1:8443, 0.0.0.0:443 or [::]:443")
}

/// Parses a flag's value as the configuration file would.
fn parsed<T: std::str::FromStr<Err = handclasp::Diagnostic>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|fault: T::Err| format!("{}; {}", fault.message(), fault.remedy()))
}

pub(crate) const SOURCE: &str = "source";
/// The flags that describe a port, which any other source does itself.
const ONE_PORT: [&str; 4] = ["listen", "cert_file", "key_file", "client_ca_file"];
const HEADING: &str = "What to serve";
