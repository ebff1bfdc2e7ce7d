//! `authorize` hooks follow their port to a new name.

use super::lineage::Lineage;
use crate::base::diagnostic::Diagnostic;
use crate::config::PortConfig;
use crate::handshake::Hooks;

pub(super) fn hand_over(port: &PortConfig, lineage: &Lineage, hooks: &Hooks) {
    for earlier in lineage.names().filter(|_| lineage.is_new) {
        hooks.authorizers.share(earlier, port.resolved_name());
    }
}

/// The error for a new port that may or may not be one that had hooks. A hook can never be taken off again, so
/// only a whole configuration, which cannot be refused, gets them on a guess.
pub(super) fn in_doubt(port: &PortConfig, lineage: &Lineage, hooks: &Hooks) -> Option<Diagnostic> {
    let hooked = lineage.replaced.iter().find(|name| hooks.authorizers.has(name))?;
    let is_a_number = |name: &str| name.parse::<u16>().is_ok();
    let is_renumbered = lineage.is_only_newcomer
        && lineage.replaced.len() == 1
        && (is_a_number(hooked) || is_a_number(port.resolved_name()));
    let message = format!(
        "it is new as `{hooked}` goes, and may need that port's `authorize` hook, so the reload is refused"
    );
    let remedy = "keep a port's name or its address; if this is another port, add it in a reload of its own";
    let error = Diagnostic::error("port_without_hooks", message, remedy);
    (!is_renumbered).then(|| error.at(&port.origin).on_port(port.resolved_name()))
}
