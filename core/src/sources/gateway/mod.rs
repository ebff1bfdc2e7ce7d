//! Gateway API objects as a configuration, with the status that the API defines for each.
//!
//! Nothing here talks to an API server. A controller serialises the objects that it holds, translates them,
//! gives the configuration to the engine and writes the statuses back. It starts the engine with
//! [`Engine::new_despite_errors`](crate::Engine::new_despite_errors), since the missing objects may yet arrive.
//!
//! ```
//! use handclasp::gateway::{Manifests, Options};
//!
//! let mut manifests = Manifests::new();
//! manifests.add(
//!     "{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {name: edge},
//!       spec: {listeners: [{name: db, protocol: TLS, port: 443, tls: {mode: Passthrough}}]}}",
//!     "informer cache",
//! )?;
//! let translation = manifests.translate(&Options::new().map_port(443, 8443))?;
//! let config = translation.config.build()?;
//! assert!(translation.statuses[0].to_json().contains("Programmed"));
//! # Ok::<(), handclasp::Diagnostics>(())
//! ```

mod backend;
mod cluster;
mod fields;
mod frontend;
mod listener;
mod manifests;
mod openshift;
mod options;
mod overlap;
mod parents;
mod ports;
mod route;
mod route_override;
mod selector;
mod status;

pub use self::manifests::Manifests;
pub use self::options::Options;
pub use self::status::ObjectStatus;

use self::backend::Backends;
use self::cluster::Cluster;
use self::manifests::{Kind, Object};
use self::parents::Parents;
use self::status::Report;
use crate::base::diagnostic::{Diagnostic, Diagnostics, unknown_name};
use crate::config::ConfigBuilder;
use crate::sources::yaml::Faults;

/// What [`Manifests::translate`] makes of one Gateway.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Translation {
    /// Its ports. Add limits, tickets or a cluster profile, and build it. A client validation that you add applies
    /// where `spec.tls.frontend` says nothing. To a port of protocol TLS, only an empty `perPort` entry says anything.
    pub config: ConfigBuilder,
    /// The status of each object that concerns it.
    pub statuses: Vec<ObjectStatus>,
}

impl Manifests {
    /// The configuration for one Gateway, and the status of each object that concerns it.
    ///
    /// A fault in an object closes what depends on it, and shows in its status and among the configuration's
    /// diagnostics. It is an error only if there is no one Gateway with listeners to translate.
    pub fn translate(&self, options: &Options) -> Result<Translation, Diagnostics> {
        let faults = Faults::default();
        let cluster = Cluster::new(self, &faults);
        let gateway = self.pick(options.gateway.as_deref())?;
        let mut report = Report { controller: options.controller.clone(), ..Report::default() };
        let mut parents = Parents::read(&cluster, gateway, &mut report)?;
        overlap::mark_mapped(&mut parents.listeners, options);
        let backends = Backends::read(&cluster, options, gateway, &mut report);
        route::attach(&cluster, &backends, &mut parents, &mut report);
        route_override::attach(&cluster, &mut parents, &mut report);
        parents.report(backends.client_faults(), &mut report);
        report.diagnostics.extend(backends.idle_resolutions());
        let ports = ports::configure(&parents, options, &mut report);
        let reported = report.diagnostics.into_iter().chain(faults.take()).chain(self.remarks()).collect();
        report.objects.sort_by_key(ObjectStatus::order);
        let config = ConfigBuilder { ports, reported, read: self.read.clone(), ..ConfigBuilder::default() };
        Ok(Translation { config, statuses: report.objects })
    }

    fn pick(&self, wanted: Option<&str>) -> Result<&Object, Diagnostic> {
        let all = Vec::from_iter(self.all(Kind::Gateway).chain(self.all(Kind::AlphaGateway)));
        let is_wanted = |each: &&Object| wanted.is_none_or(|name| name == each.id() || name == each.name);
        let ids = Vec::from_iter(all.iter().map(|each| each.id()));
        match (&Vec::from_iter(all.iter().copied().filter(is_wanted))[..], wanted) {
            ([one], _) => Ok(one),
            ([], Some(name)) if !all.is_empty() => {
                Err(unknown_name("no_gateway", "Gateway", name, ids.iter().map(String::as_str)))
            }
            ([], _) => Err(Diagnostic::error(
                "no_gateway",
                "the manifests hold no Gateway",
                format!(
                    "add the file with the Gateway of {}/v1; a Handclasp configuration goes with --config",
                    manifests::GROUP
                ),
            )),
            _ => Err(Diagnostic::error(
                "several_gateways",
                format!("the manifests hold several Gateways: {}", ids.join(", ").escape_debug()),
                "pick one with --gateway-name NAMESPACE/NAME",
            )),
        }
    }
}
