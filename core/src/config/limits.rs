use std::time::Duration;

use super::Source;
use crate::base::diagnostic::Origin;

/// Timeouts and caps, for the whole engine. Start from the default and assign to fields.
///
/// ```
/// use std::time::Duration;
///
/// use handclasp::Engine;
/// use handclasp::config::{Config, Limits};
///
/// let mut limits = Limits::default();
/// limits.handshake_timeout = Duration::from_secs(5);
/// limits.max_connections_per_source = Some(100);
/// let engine = Engine::new(Config::builder().limits(limits).build()?)?;
/// assert_eq!(engine.limits().max_connections_per_source, Some(100));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Limits {
    /// From accept to a finished handshake, however steadily the peer sends. Default 1 min, in which a user can choose a
    /// certificate and type a PIN. It is the caps, and not this, that keep stalled handshakes from locking clients out.
    pub handshake_timeout: Duration,
    /// How long an established connection may pass no data either way. Default 5 min. On tokio, one that
    /// waits for your answer is not idle: see `TlsAcceptor::close_idle`.
    pub idle_timeout: Duration,
    /// How long a proxy should wait for a backend. The engine only carries it. Default 5 s.
    pub connect_timeout: Duration,
    /// Open connections, handshakes included. By default the descriptor limit less a reserve, and half of that if a
    /// listener may have an upstream: a backend to dial or, in its place, a tag or passthrough. The cap is logged.
    pub max_connections: Option<usize>,
    /// Open connections from one IPv4 address or IPv6 /64. By default no cap.
    pub max_connections_per_source: Option<usize>,
    /// Unfinished handshakes. At the cap, the one that has stalled longest goes. Default 4096.
    pub max_pending_handshakes: usize,
    /// Bytes held for unfinished handshakes, with the same rule. Default 64 MiB.
    pub max_pending_bytes: usize,
    /// Time that a worker gives to handshakes before it serves established connections again. Default 1 ms.
    pub handshake_budget: Duration,
    /// At most so many waiting handshakes have their public-key work done together, in vector lanes. From 1, which
    /// leaves all the arithmetic to libraries, to 64. Default 16.
    pub key_work_batch: usize,
    /// How long accepting goes on after a shutdown begins, for balancers that learn of it late. Default 0.
    pub shutdown_delay: Duration,
    /// How long open connections then get to finish. Default 25 s, inside Kubernetes' 30 s of grace.
    pub drain_timeout: Duration,
}

impl Limits {
    pub(crate) const LARGEST_BATCH: usize = 64;
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            handshake_timeout: Duration::from_secs(60),
            idle_timeout: Duration::from_secs(300),
            connect_timeout: Duration::from_secs(5),
            max_connections: None,
            max_connections_per_source: None,
            max_pending_handshakes: 4096,
            max_pending_bytes: 64 << 20,
            handshake_budget: Duration::from_millis(1),
            key_work_batch: 16,
            shutdown_delay: Duration::ZERO,
            drain_timeout: Duration::from_secs(25),
        }
    }
}

/// How sessions are resumed. By default for two hours, under random keys that rotate and outlive reloads.
///
/// ```
/// use std::time::Duration;
///
/// use handclasp::config::{Config, Tickets};
///
/// Config::builder().tickets(Tickets::new().keys("ticket.keys").lifetime(Duration::from_secs(600))).build()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Tickets {
    pub(crate) enabled: Option<bool>,
    pub(crate) keys: Option<Source>,
    pub(crate) lifetime: Duration,
    pub(crate) origin: Origin,
}

impl Tickets {
    /// The default.
    pub fn new() -> Self {
        Self { enabled: None, keys: None, lifetime: Duration::from_secs(2 * 3600), origin: Origin::default() }
    }

    /// Turns resumption on or off.
    pub fn enabled(mut self, enabled: bool) -> Self {
        self.enabled = Some(enabled);
        self
    }

    /// Takes the keys from a ticket-key file, so that replicas resume each other's sessions.
    pub fn keys(mut self, source: impl Into<Source>) -> Self {
        self.keys = Some(source.into());
        self
    }

    /// Sets how long after a full handshake a client may resume. Renewing a ticket does not extend it.
    pub fn lifetime(mut self, lifetime: Duration) -> Self {
        self.lifetime = lifetime;
        self
    }

    pub(crate) fn are_enabled(&self) -> bool {
        self.enabled != Some(false)
    }
}

impl Default for Tickets {
    fn default() -> Self {
        Self::new()
    }
}
