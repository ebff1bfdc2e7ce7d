//! How many of each thing a configuration may have: far more than anyone needs, and few enough to load.

use std::collections::HashSet;

use super::{Allow, CertificateFiles, ConfigBuilder, ListenerConfig};
use crate::base::diagnostic::{Diagnostic, Diagnostics};

pub(super) fn check(config: &ConfigBuilder) -> Diagnostics {
    let ports = || config.ports.iter().chain(&config.tenants);
    let listeners = || ports().flat_map(|port| &port.listeners);
    let validations = || ports().flat_map(|port| &port.client_validation).chain(&config.client_validation);
    let backends = listeners().map(|listener| listener.backends.len()).sum();
    let longest_allow = validations().flat_map(|each| &each.allow).map(Allow::len).max().unwrap_or(0);
    let urls = HashSet::<_>::from_iter(validations().flat_map(|each| &each.crl_urls));
    let orders = listeners().flat_map(ListenerConfig::entries).filter_map(|entry| match &entry.files {
        CertificateFiles::Acme(names) => names.first(),
        _ => None,
    });
    let orders = HashSet::<_>::from_iter(orders);
    let counts = [
        ("ports", config.ports.len(), MAX_PORTS, "serve many hostnames as `listeners` of one port"),
        ("tenants", config.tenants.len(), MAX_PORTS, "spread them over several processes"),
        ("listeners", listeners().count(), 1_000_000, "give one listener a `dir` of many certificates"),
        ("backends", backends, 3_000_000, "put them behind a name or a balancer"),
        (
            "entries in one `allow`",
            longest_allow,
            3_000_000,
            "match many with a wildcard, or give them a CA of their own",
        ),
        ("different `crl_urls`", urls.len(), 10_000, "serve several CRLs from one URL, or use `crl_files`"),
        (
            "different `acme` certificates",
            orders.len(),
            100_000,
            "list several names in each, or order them on demand",
        ),
    ];
    let too_many = counts.into_iter().filter(|(_, count, limit, _)| count > limit);
    too_many
        .map(|(what, count, limit, remedy)| {
            Diagnostic::error(
                "too_many",
                format!("there are {count} {what}, and the limit is {limit}"),
                remedy,
            )
        })
        .collect()
}

/// Of ordinary ports, and again of tenants.
pub(crate) const MAX_PORTS: usize = 100_000;
