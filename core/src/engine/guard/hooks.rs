//! `authorize` hooks follow their port to a new name.

use std::sync::Arc;

use super::history::{History, Predecessors};
use crate::base::diagnostic::Diagnostic;
use crate::config::{Config, PortConfig};
use crate::handshake::Hooks;

pub(super) fn hand_over(config: &Config, earlier: &Predecessors, history: &History, hooks: &Hooks) {
    let hooked = Vec::from_iter(earlier.going.iter().filter(|name| hooks.authorizers.has(name)).cloned());
    for (port, known) in config.ports.iter().zip(&earlier.known) {
        let (name, from) = (port.resolved_name(), if known.is_empty() { &hooked } else { known });
        if history.is_new(name) {
            from.iter().for_each(|from| hooks.authorizers.share(from, name));
        }
    }
}

/// An error for each new port that may or may not be one that had hooks. A hook can never be taken off again, so
/// only a whole configuration, which cannot be refused, gets them on a guess.
pub(super) fn in_doubt(config: &Config, earlier: &Predecessors, hooks: &Hooks) -> Vec<Diagnostic> {
    let Some(hooked) = earlier.going.iter().find(|name| hooks.authorizers.has(name)) else {
        return Vec::new();
    };
    let unknown = config.ports.iter().zip(&earlier.known).filter(|(_, known)| known.is_empty());
    let unknown = Vec::from_iter(unknown.map(|(port, _)| port));
    let is_a_number = |name: &str| name.parse::<u16>().is_ok();
    // It has only been given another number.
    if let ([only], [_]) = (&unknown[..], &earlier.going[..])
        && (is_a_number(hooked) || is_a_number(only.resolved_name()))
    {
        return Vec::new();
    }
    let message = format!(
        "it is new as `{hooked}` goes, and may need that port's `authorize` hook, so the reload is refused"
    );
    let remedy = "keep a port's name or its address; if this is another port, add it in a reload of its own";
    let error = |port: &PortConfig| {
        Diagnostic::error("port_without_hooks", &message, remedy)
            .at(&port.origin)
            .on_port(port.resolved_name())
    };
    unknown.into_iter().map(error).collect()
}

/// The error for a port that would serve the clients of a `tenant` without asking its hooks. A front's hooks are asked
/// about all its tenants' clients, so it cannot be given them.
pub(super) fn left_behind(port: &PortConfig, tenant: &str, hooks: &Hooks) -> Option<Diagnostic> {
    let name = port.resolved_name();
    (hooks.authorizers.has(tenant) && !hooks.authorizers.has(name)).then(|| {
        let message =
            format!("it takes a hostname from `{tenant}`, and lacks that tenant's `authorize` hook");
        let remedy = "give this port a hook first, or remove the tenant with `remove_port`";
        Diagnostic::error("port_without_hooks", message, remedy).at(&port.origin).on_port(name)
    })
}

/// One tenant's hooks are to be another's too.
pub(crate) struct Handover {
    pub(crate) from: Arc<str>,
    pub(crate) to: Arc<str>,
}

impl Handover {
    /// Call before the new one serves.
    pub(crate) fn apply(&self, hooks: &Hooks) {
        hooks.authorizers.share(&self.from, &self.to);
    }
}
