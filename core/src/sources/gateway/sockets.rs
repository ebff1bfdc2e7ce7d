//! Which listeners get a socket, when several Gateways or mapped ports ask for the same.

use std::collections::HashMap;

use super::Options;
use super::cluster::Scope;
use super::listener::Listener;
use super::manifests::Kind;
use super::parents::Parents;
use super::status::Fault;
use crate::base::diagnostic::Diagnostic;

/// Gives each socket to one port of one Gateway, since a port has one client validation. The oldest claim wins, and a
/// set's is no older than its Gateway's.
///
/// Left in, a listener that lost would fail the whole configuration, and so let one tenant keep every other change
/// from taking effect. In files that is right for the Gateway's own, whose writer also chose the port numbers.
pub(super) fn assign(all: &mut [Parents<'_>], scope: Scope, options: &Options) {
    let created = Vec::from_iter(all.iter().map(|each| each.gateway.created));
    let each = all.iter_mut().enumerate();
    let mut listeners =
        Vec::from_iter(each.flat_map(|(at, own)| own.listeners.iter_mut().map(move |each| (at, each))));
    listeners.sort_by_key(|(at, Listener { owner, .. })| {
        (owner.created.max(created[*at]), owner.kind == Kind::ListenerSet)
    });
    let mut holders = HashMap::new();
    for (gateway, listener) in listeners.into_iter().filter(|(_, each)| each.is_opened()) {
        let Some(declared) = listener.port else { continue };
        let actual = options.actual_port(declared);
        // Port 0 is a new socket for each number that is mapped to it.
        let socket = (actual, if actual == 0 { declared } else { 0 });
        let (holder, number) = *holders.entry(socket).or_insert((gateway, declared));
        listener.displaced = (holder, number) != (gateway, declared)
            && (scope == Scope::Cluster || listener.owner.kind == Kind::ListenerSet);
        let fault = match listener.displaced {
            true if holder != gateway => "belongs to another Gateway".into(),
            true => format!("would share a socket with port {number}"),
            false if options.unavailable.contains(&declared) => "cannot be bound".into(),
            false => continue,
        };
        let cause =
            Diagnostic::error("listener_conflict", format!("port {declared} {fault}"), "choose another port");
        listener.refusals.push(Fault { reason: "PortUnavailable", cause: cause.at(&listener.origin) });
    }
}
