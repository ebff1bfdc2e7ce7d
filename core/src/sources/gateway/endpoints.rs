//! The addresses behind a Service's port, and each one's part of a route's connections.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use crate::config::BackendAddress;
use crate::sources::tree::Field;

/// Those that take new connections: the ready ones or, as with kube-proxy, failing those the ones that still serve.
pub(super) fn usable<'a>(
    service: Field<'a>,
    port: Field<'a>,
    slices: impl Iterator<Item = Field<'a>>,
) -> Vec<BackendAddress> {
    let name = |port: Field<'a>| port.text_at("name").unwrap_or_default();
    let wants_ipv6 = service.each("spec.ipFamilies").next().and_then(Field::text) == Some("IPv6");
    // A set, since an endpoint may be in two slices while it moves between them.
    let mut ranked = BTreeSet::new();
    // A name is not followed, for the same reason as an ExternalName.
    for slice in slices.filter(|slice| slice.text_at("addressType") != Some("FQDN")) {
        let own = tcp_ports(slice, "ports").find(|own| name(*own) == name(port));
        let Some(number) = own.and_then(|own| own.at("port")?.port()) else { continue };
        for endpoint in slice.each("endpoints") {
            let is = |condition| endpoint.at(condition).and_then(Field::boolean);
            let is_ready = is("conditions.ready").unwrap_or(true);
            let is_draining =
                is("conditions.terminating") == Some(true) && is("conditions.serving") != Some(false);
            // The API gives no meaning to any address but the first.
            let first = endpoint.each("addresses").next().filter(|_| is_ready || is_draining);
            if let Some(address) =
                first.and_then(|field| field.convert("an IP address", |text| text.parse::<IpAddr>().ok()))
            {
                // A Pod with two families is listed in both.
                ranked
                    .insert(((!is_ready, address.is_ipv6() != wants_ipv6), SocketAddr::new(address, number)));
            }
        }
    }
    let best = ranked.first().map(|(rank, _)| *rank);
    ranked
        .into_iter()
        .filter(|(rank, _)| Some(*rank) == best)
        .map(|(_, address)| BackendAddress::Ip(address))
        .collect()
}

pub(super) fn service_port(service: Field<'_>, number: u16) -> Option<Field<'_>> {
    tcp_ports(service, "spec.ports").find(|port| port.at("port").and_then(Field::port) == Some(number))
}

fn tcp_ports<'a>(owner: Field<'a>, path: &str) -> impl Iterator<Item = Field<'a>> + use<'a> {
    owner.each(path).filter(|port| port.text_at("protocol").is_none_or(|name| name == "TCP"))
}

/// Divides each weight among its addresses, so that the weights keep their ratio. One with no address is refused.
pub(super) fn spread(shares: &[(u32, &[BackendAddress])]) -> Vec<Vec<(BackendAddress, u32)>> {
    let count = |addresses: &[BackendAddress]| addresses.len().max(1) as u64;
    let heaviest = shares.iter().map(|(weight, _)| u64::from(*weight)).max().unwrap_or(0).max(1);
    let counts = BTreeSet::from_iter(shares.iter().map(|(_, addresses)| count(addresses)));
    let scale = counts.into_iter().fold(1, u64::saturating_mul).min(u64::from(u32::MAX) / heaviest);
    let divide = |&(weight, addresses): &(u32, &[BackendAddress])| {
        let each = (u64::from(weight) * scale).div_ceil(count(addresses)) as u32;
        let addresses = if addresses.is_empty() { &[BackendAddress::Refuse] } else { addresses };
        addresses.iter().map(|address| (address.clone(), each)).collect()
    };
    shares.iter().map(divide).collect()
}
