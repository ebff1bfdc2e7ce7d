//! Which listeners get a socket, when several Gateways or mapped ports ask for the same.

use std::collections::{HashMap, HashSet};

use super::Options;
use super::cluster::Cluster;
use super::listener::Listener;
use super::manifests::{Kind, Scope};
use super::parents::Parents;
use super::status::Fault;
use crate::Diagnostic;

/// Gives each socket to one port of one Gateway, since a port has one client validation. The oldest claim wins, and a
/// set's is no older than its Gateway's. The target of a mapping is kept for the mapped port, whose clients arrive there.
///
/// Left in, a listener that lost would fail the whole configuration, and so let one tenant keep every other change
/// from taking effect. In files that is right for the Gateway's own, whose writer also chose the port numbers.
pub(super) fn assign(all: &mut [Parents<'_>], cluster: &Cluster<'_>, options: &Options) {
    let scope = cluster.scope;
    let created = Vec::from_iter(all.iter().map(|each| each.gateway.created));
    let each = all.iter_mut().enumerate();
    let mut listeners =
        Vec::from_iter(each.flat_map(|(at, own)| own.listeners.iter_mut().map(move |each| (at, each))));
    listeners.sort_by_key(|(at, Listener { owner, .. })| {
        (owner.created.max(created[*at]), owner.kind == Kind::ListenerSet)
    });
    let in_own = |each: &Listener<'_>| each.is_opened() && each.owner.kind != Kind::ListenerSet;
    let own_ports = HashSet::<u16>::from_iter(
        listeners
            .iter()
            .filter(|(_, each)| scope == Scope::Files && in_own(each))
            .filter_map(|(_, each)| each.port),
    );
    let (mut holders, mut unpublished) = (HashMap::new(), HashMap::new());
    for (gateway, listener) in listeners.into_iter().filter(|(_, each)| each.is_opened()) {
        let Some(declared) = listener.port else { continue };
        let may_lose = scope == Scope::Cluster || listener.owner.kind == Kind::ListenerSet;
        let actual = options.actual_port(declared);
        // Port 0 is a new socket for each number that is mapped to it.
        let socket = (actual, if actual == 0 { declared } else { 0 });
        let lost = match options.reserved_for(declared) {
            Some(owner) if may_lose || !own_ports.contains(&owner) => {
                Some(format!("is where --port-map sends the clients of port {owner}"))
            }
            _ if *unpublished
                .entry(declared)
                .or_insert_with(|| cluster.is_unpublished(options, declared)) =>
            {
                Some("is not among those of the published Service".into())
            }
            _ => match *holders.entry(socket).or_insert((gateway, declared)) {
                (holder, _) if holder != gateway => Some("belongs to another Gateway".into()),
                (_, number) if number != declared && may_lose => {
                    Some(format!("would share a socket with port {number}"))
                }
                _ => None,
            },
        };
        listener.displaced = lost.is_some();
        let unbound = || options.unavailable.contains(&declared).then(|| "cannot be bound".into());
        let Some(fault) = lost.or_else(unbound) else { continue };
        let cause = Diagnostic::error(
            "listener_conflict",
            format!("port {declared} {fault}"),
            "choose another port, or make this one available",
        );
        listener.refusals.push(Fault { reason: "PortUnavailable", cause: cause.at(&listener.origin) });
    }
}
