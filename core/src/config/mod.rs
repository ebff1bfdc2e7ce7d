//! The one configuration model, which code builds and every front end produces.
//!
//! Building a [`Config`] checks it but reads no file; [`Engine`](crate::Engine) does that.

mod adherence;
mod backend;
mod builder;
mod client;
mod cluster;
mod limits;
mod listener;
mod port;
mod source;
mod validate;

pub use adherence::Adherence;
pub use backend::{BackendAddress, BackendConfig, BackendTlsConfig, Builtin};
pub use builder::ConfigBuilder;
pub use client::{Allow, ClientMode, ClientValidation, CrlPolicy};
pub use cluster::ClusterProfile;
pub use limits::{Limits, Tickets};
pub use listener::{CertificateConfig, Delegation, ListenerConfig, ListenerMode};
pub use port::{PortConfig, ProxyProtocol};
pub use source::Source;

pub(crate) use self::listener::{CertificateFiles, protocols};
pub(crate) use self::source::Content;
use crate::base::diagnostic::Diagnostics;

/// A checked configuration, ready for an [`Engine`](crate::Engine).
#[derive(Clone, Debug)]
pub struct Config {
    /// Each with its name, profile and client validation filled in.
    pub(crate) ports: Vec<PortConfig>,
    pub(crate) tickets: Tickets,
    pub(crate) limits: Limits,
    diagnostics: Diagnostics,
}

impl Config {
    /// Starts a configuration with no ports.
    pub fn builder() -> ConfigBuilder {
        ConfigBuilder::default()
    }

    /// What the front end and the checks had to say, short of refusing it.
    pub fn diagnostics(&self) -> &Diagnostics {
        &self.diagnostics
    }
}

impl ConfigBuilder {
    /// Checks the whole, and gives every finding at once if any is an error.
    pub fn build(mut self) -> Result<Config, Diagnostics> {
        let found = validate::resolve(&mut self);
        let usable = !found.has_errors();
        let mut diagnostics = self.reported;
        diagnostics.extend(found);
        diagnostics.dedup();
        match usable {
            true => Ok(Config { ports: self.ports, tickets: self.tickets, limits: self.limits, diagnostics }),
            false => Err(diagnostics),
        }
    }
}
