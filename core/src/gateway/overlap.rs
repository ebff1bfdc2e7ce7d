//! Listeners that cannot share a port, and those that can but overlap.

use std::collections::{BTreeMap, HashMap};

use super::listener::{Listener, Protocol};
use super::status::Fault;
use crate::diagnostic::Diagnostic;
use crate::name::HostPattern;

/// Marks conflicts and overlaps. `listeners` are in order of precedence, and so grouped by owner.
pub(super) fn mark(listeners: &mut [Listener<'_>]) {
    let mut sockets: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for listener in listeners.iter_mut().filter(|each| !each.nameless) {
        if let Some((port, protocol)) = listener.port.zip(listener.protocol) {
            sockets.entry((port, protocol == Protocol::Udp)).or_default().push(listener);
        }
    }
    for mut sharing in sockets.into_values() {
        conflicts(&mut sharing);
        sharing.retain(|each| each.uses_tls() && each.conflict.is_none());
        overlaps(&mut sharing);
    }
}

/// Between objects the first wins and is not marked. Within one, nobody wins.
fn conflicts(sharing: &mut [&mut Listener<'_>]) {
    for own_object in [false, true] {
        for index in 0..sharing.len() {
            let this = &*sharing[index];
            let rivals = sharing.iter().enumerate().filter(|(at, other)| {
                let ahead = if own_object { *at != index } else { *at < index };
                ahead && !other.displaced && other.owner.is(this.owner) == own_object
            });
            let found = rivals.filter_map(|(_, other)| conflict(this, other));
            if let Some(fault) =
                found.max_by_key(|fault| fault.reason == PROTOCOL).filter(|_| !this.displaced)
            {
                (sharing[index].conflict, sharing[index].displaced) = (Some(fault), !own_object);
            }
        }
    }
}

fn conflict(this: &Listener<'_>, other: &Listener<'_>) -> Option<Fault> {
    let (reason, fault, remedy) = match this.protocol? {
        own if Some(own) != other.protocol => {
            (PROTOCOL, "another protocol", "give each protocol its own port")
        }
        Protocol::Tcp | Protocol::Udp => {
            (PROTOCOL, "a protocol that cannot be shared", "give each its own port")
        }
        _ if this.hostname == other.hostname => {
            ("HostnameConflict", "the same hostname", "change or remove one of them")
        }
        _ => return None,
    };
    let message = format!("{} uses port {} with {fault}", other.as_seen_by(this), this.port?);
    Some(Fault { reason, cause: Diagnostic::error("listener_conflict", message, remedy).at(&this.origin) })
}

/// An HTTP/2 client may send a request for one listener over a connection to another that overlaps it.
fn overlaps(sharing: &mut [&mut Listener<'_>]) {
    let by_certificate = certificate_overlaps(sharing);
    for (index, by_certificate) in by_certificate.into_iter().enumerate() {
        let this = &*sharing[index];
        let nested = |at: &usize| {
            *at != index
                && (this.covers(sharing[*at].hostname.as_ref())
                    || sharing[*at].covers(this.hostname.as_ref()))
        };
        let (other, reason, what) = match by_certificate {
            Some(other) => (other, "OverlappingCertificates", "its certificate shares names with that of"),
            None => match (0..sharing.len()).find(nested) {
                Some(other) => (other, "OverlappingHostnames", "its hostname overlaps that of"),
                None => continue,
            },
        };
        let message = format!(
            "{what} {}, so a client may reuse one connection for both",
            sharing[other].as_seen_by(this)
        );
        let remedy = "have the proxy answer misdirected requests with 421, or keep the names apart";
        let cause = Diagnostic::warning("overlapping_tls_config", message, remedy).at(&this.origin);
        sharing[index].overlap = Some(Fault { reason, cause });
    }
}

/// For each listener, another with a certificate for one of the same names.
fn certificate_overlaps(sharing: &[&mut Listener<'_>]) -> Vec<Option<usize>> {
    let names = sharing.iter().enumerate().flat_map(|(index, listener)| {
        listener.certificates.iter().flat_map(|pair| &pair.names).map(move |name| (index, name))
    });
    let mut holders: HashMap<_, Vec<usize>> = HashMap::new();
    for (index, name) in names.clone() {
        holders.entry((name.is_wildcard(), name.base().as_str())).or_default().push(index);
    }
    let mut found = vec![None; sharing.len()];
    for (index, name) in names {
        let keys = [Some((name.is_wildcard(), name.base().as_str())), wildcard_over(name)];
        for &other in keys.iter().flatten().filter_map(|key| holders.get(key)).flatten() {
            if other != index {
                found[index].get_or_insert(other);
                found[other].get_or_insert(index);
            }
        }
    }
    found
}

/// In a certificate, a wildcard stands for exactly one label.
fn wildcard_over(name: &HostPattern) -> Option<(bool, &str)> {
    let (_, parent) = name.base().as_str().split_once('.')?;
    (!name.is_wildcard()).then_some((true, parent))
}

const PROTOCOL: &str = "ProtocolConflict";
