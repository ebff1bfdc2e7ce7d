//! What a controller is given, and what it reports.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use handclasp::config::ConfigBuilder;
pub use handclasp::gateway::DEFAULT_CONTROLLER_NAME;
use handclasp::gateway::Options;
use handclasp::{Diagnostics, Engine};

pub(crate) struct Settings {
    pub(crate) engine: Engine,
    pub(crate) controller: String,
    pub(crate) options: Options,
    pub(crate) defaults: ConfigBuilder,
    pub(crate) on_update: Box<dyn FnMut(&Update) + Send>,
}

/// How a [`Controller`](crate::Controller) is doing now, for probes and metrics. Clones follow the same one.
#[derive(Clone, Debug, Default)]
pub struct Health(pub(crate) Arc<Flags>);

#[derive(Debug, Default)]
pub(crate) struct Flags {
    pub(crate) ready: AtomicBool,
    pub(crate) lacks_a_port: AtomicBool,
    pub(crate) connected: AtomicBool,
    pub(crate) leader: AtomicBool,
}

impl Health {
    /// Whether the first full list has been applied. It then stays so, with or without the API server, except
    /// while this replica cannot bind a port that the leader serves.
    pub fn is_ready(&self) -> bool {
        self.has_applied() && !self.0.lacks_a_port.load(Relaxed)
    }

    pub(crate) fn has_applied(&self) -> bool {
        self.0.ready.load(Relaxed)
    }

    /// Whether the API server answers and every kind is being watched. While not, changes do not take effect.
    pub fn is_connected(&self) -> bool {
        self.0.connected.load(Relaxed)
    }

    /// Whether this replica is the one that writes status.
    pub fn is_leader(&self) -> bool {
        self.0.leader.load(Relaxed)
    }
}

/// What came of one change in the cluster, or in what is wrong.
#[derive(Clone, Debug)]
pub struct Update {
    pub(crate) is_ready: bool,
    pub(crate) config_rejected: bool,
    pub(crate) diagnostics: Diagnostics,
    pub(crate) duration: Duration,
}

impl Update {
    /// Whether the engine has the cluster's ports. Before that, an update only says what stands in the way.
    pub fn is_ready(&self) -> bool {
        self.is_ready
    }

    /// Whether the configuration was refused whole, so that the last one stays. Only the controller's own settings can
    /// cause that.
    pub fn config_rejected(&self) -> bool {
        self.config_rejected
    }

    /// Every finding that stands, old or new.
    pub fn diagnostics(&self) -> &Diagnostics {
        &self.diagnostics
    }

    /// How long translating and reloading took.
    pub fn duration(&self) -> Duration {
        self.duration
    }
}
