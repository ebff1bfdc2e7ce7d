//! The flags for a platform's own policy: Gateway API manifests and the OpenShift cluster profile.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use handclasp::Diagnostics;
use handclasp::config::{BackendAddress, ClusterProfile, ConfigBuilder, Tickets};
use handclasp::gateway::{History, Manifests, Options, Translation};

use super::flags::{HEADING, OBJECTS, ONE_PORT, SOURCE, parsed};

#[derive(Clone, Debug, clap::Args)]
pub(crate) struct GatewayFlags {
    /// Gateway API manifests: files or folders
    #[arg(long, value_name = "PATH", help_heading = GATEWAY, num_args = 1.., groups = [SOURCE, OBJECTS])]
    #[arg(conflicts_with_all = ONE_PORT)]
    pub(super) gateway: Vec<PathBuf>,
    /// The Gateway to use. In a cluster, a bare name is in the controller's own namespace
    #[arg(long, value_name = "[NS/]NAME", help_heading = GATEWAY, group = ADJUSTMENTS)]
    gateway_name: Option<String>,
    /// The address that its ports listen on [default: 0.0.0.0]
    #[arg(long, value_name = "IP", help_heading = GATEWAY, group = ADJUSTMENTS)]
    bind: Option<IpAddr>,
    /// Listen on another number than a listener's, as in 443=8443. May be repeated
    #[arg(long, value_name = "PORT=PORT", help_heading = GATEWAY, group = ADJUSTMENTS)]
    #[arg(value_parser = port_mapping, value_delimiter = ',')]
    port_map: Vec<(u16, u16)>,
    /// Where a Service's port is, as in shop/db:5432=127.0.0.1:5432. May be repeated
    #[arg(long, value_name = "NS/NAME:PORT=ADDR", help_heading = GATEWAY, group = ADJUSTMENTS)]
    #[arg(value_parser = resolution)]
    resolve: Vec<Resolution>,
    /// A file from `handclasp ticket-keys`, so that replicas resume each other's sessions
    #[arg(long, value_name = "FILE", help_heading = GATEWAY, group = ADJUSTMENTS)]
    ticket_key_file: Option<PathBuf>,
    /// How long to go on accepting after SIGTERM [default: 0s]
    #[arg(long, value_name = "TIME", help_heading = GATEWAY, group = ADJUSTMENTS)]
    #[arg(value_parser = humantime::parse_duration)]
    shutdown_delay: Option<Duration>,
    /// How long open connections then get to finish [default: 25s]
    #[arg(long, value_name = "TIME", help_heading = GATEWAY, group = ADJUSTMENTS)]
    #[arg(value_parser = humantime::parse_duration)]
    drain_timeout: Option<Duration>,
    #[arg(skip)]
    history: History,
}

impl GatewayFlags {
    /// The flags that mean something only with `--gateway` or `--kubernetes`.
    pub(super) fn adjustments() -> clap::ArgGroup {
        // Clap drops a requirement that conflicts with a flag given, so the conflicts are spelled out.
        clap::ArgGroup::new(ADJUSTMENTS).multiple(true).requires(OBJECTS).conflicts_with_all(ONE_PORT)
    }

    pub(super) fn load(&self, defaults: Option<&Path>, options: Options) -> Result<Translation, Diagnostics> {
        let mut manifests = Manifests::new();
        let found = Diagnostics::from_iter(
            self.gateway.iter().filter_map(|path| manifests.add_path(path).err()).flatten(),
        );
        if !found.is_empty() {
            return Err(found);
        }
        let defaults = defaults.map(ConfigBuilder::defaults_from_yaml_file).transpose()?.unwrap_or_default();
        manifests.translate(&options.defaults(self.adjust(defaults)).history(&self.history))
    }

    pub(super) fn options(&self, backend: Option<&BackendAddress>, alpn: &[String]) -> Options {
        let mut options = self.gateway_name.iter().fold(Options::new(), Options::gateway);
        options = self.bind.into_iter().fold(options, Options::bind);
        options = backend.cloned().into_iter().fold(options, Options::backend);
        for &(declared, actual) in &self.port_map {
            options = options.map_port(declared, actual);
        }
        for Resolution { namespace, service, port, address } in &self.resolve {
            options = options.resolve(namespace, service, *port, address.clone());
        }
        if !alpn.is_empty() {
            options = options.alpn(alpn);
        }
        options
    }

    /// The flags go before the file.
    pub(crate) fn adjust(&self, mut defaults: ConfigBuilder) -> ConfigBuilder {
        let (limits, tickets) = defaults.limits_and_tickets();
        limits.shutdown_delay = self.shutdown_delay.unwrap_or(limits.shutdown_delay);
        limits.drain_timeout = self.drain_timeout.unwrap_or(limits.drain_timeout);
        *tickets = self.ticket_key_file.iter().fold(tickets.clone(), Tickets::keys);
        defaults
    }
}

#[derive(Clone, Debug, clap::Args)]
pub(super) struct ClusterFlags {
    /// An OpenShift APIServer object, whose TLS profile and adherence apply
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    pub(super) cluster_profile: Option<PathBuf>,
    /// Make it an error for a port's TLS settings to be weaker than --cluster-profile
    #[arg(long, help_heading = HEADING, requires = "cluster_profile")]
    refuse_weaker_tls: bool,
}

impl ClusterFlags {
    pub(super) fn load(&self) -> Result<Option<ClusterProfile>, Diagnostics> {
        let profile = self.cluster_profile.as_ref().map(ClusterProfile::from_openshift_file).transpose()?;
        Ok(profile.map(|profile| profile.refuse_weaker(self.refuse_weaker_tls)))
    }
}

#[derive(Clone, Debug)]
struct Resolution {
    namespace: String,
    service: String,
    port: u16,
    address: BackendAddress,
}

fn resolution(text: &str) -> Result<Resolution, String> {
    let parts = || {
        let (target, address) = text.split_once('=')?;
        let (name, port) = target.split_once(':')?;
        Some((name.split_once('/')?, port.parse().ok()?, address))
    };
    let ((namespace, service), port, address) =
        parts().ok_or("write NAMESPACE/NAME:PORT=ADDRESS, as in default/db:5432=127.0.0.1:5432")?;
    Ok(Resolution { namespace: namespace.into(), service: service.into(), port, address: parsed(address)? })
}

fn port_mapping(text: &str) -> Result<(u16, u16), &'static str> {
    let numbers = |(declared, actual): (&str, &str)| declared.parse().ok().zip(actual.parse().ok());
    text.split_once('=')
        .and_then(numbers)
        .ok_or("write the listener's port and the one to use, as in 443=8443")
}

const ADJUSTMENTS: &str = "gateway_adjustments";
const GATEWAY: &str = "Gateway API";
