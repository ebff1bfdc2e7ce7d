//! Listeners that cannot share a port, and those that can but overlap.

use std::collections::{BTreeMap, HashMap};

use super::listener::{Listener, Protocol};
use super::status::Fault;
use crate::{Diagnostic, HostPattern};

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
    // The first listener of earlier objects to have each protocol, and each hostname.
    let (mut by_protocol, mut by_name) = (BTreeMap::new(), HashMap::new());
    let is_of_protocol = |fault: &Fault| fault.reason == PROTOCOL;
    let mut start = 0;
    while start < sharing.len() {
        let end =
            start + sharing[start..].iter().take_while(|each| each.owner.is(sharing[start].owner)).count();
        for index in start..end {
            let earlier = by_protocol.values().chain(by_name.get(&sharing[index].hostname)).copied();
            let fault = earlier
                .filter_map(|other: usize| conflict(sharing[index], sharing[other]))
                .max_by_key(is_of_protocol);
            (sharing[index].displaced, sharing[index].conflict) = (fault.is_some(), fault);
        }
        let kept = Vec::from_iter((start..end).filter(|index| !sharing[*index].displaced));
        for &index in &kept {
            let siblings = kept.iter().filter(|other| **other != index);
            let faults = siblings.filter_map(|other| conflict(sharing[index], sharing[*other]));
            sharing[index].conflict = faults.max_by_key(is_of_protocol);
            by_protocol.entry(sharing[index].protocol).or_insert(index);
            by_name.entry(sharing[index].hostname.clone()).or_insert(index);
        }
        start = end;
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
    let all = Vec::from_iter(0..sharing.len());
    let broad = Vec::from_iter(all.iter().copied().filter(|index| sharing[*index].is_broad()));
    for (index, by_certificate) in by_certificate.into_iter().enumerate() {
        let this = &*sharing[index];
        let nested = |at: &usize| {
            *at != index
                && (this.covers(sharing[*at].hostname.as_ref())
                    || sharing[*at].covers(this.hostname.as_ref()))
        };
        let (other, reason, what) = match by_certificate {
            Some(other) => (other, "OverlappingCertificates", "its certificate shares names with that of"),
            None => match if this.is_broad() { &all } else { &broad }.iter().copied().find(nested) {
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
        listener.certificates.iter().flat_map(|pair| &*pair.names).map(move |name| (index, name))
    });
    let mut holders: HashMap<_, Vec<usize>> = HashMap::new();
    for (index, name) in names.clone() {
        let holders = holders.entry((name.is_wildcard(), name.base().as_str())).or_default();
        // Two are enough for every holder to find one that is not itself.
        if holders.len() < 2 && !holders.contains(&index) {
            holders.push(index);
        }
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
