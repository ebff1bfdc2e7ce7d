//! How many of each thing a configuration may have: far more than anyone needs, and few enough to load.

use std::collections::HashSet;
use std::slice;

use super::{Allow, CertificateFiles, ClientValidation, ConfigBuilder, ListenerConfig, PortConfig};
use crate::base::diagnostic::{Diagnostic, Diagnostics};

pub(super) fn check(config: &ConfigBuilder) -> Diagnostics {
    let ports = [
        too_many("ports", config.ports.len(), MAX_PORTS, "serve many hostnames as `listeners` of one port"),
        check_tenants(config.tenants.len()),
    ];
    let limits = [1_000_000, 3_000_000, 10_000, 100_000];
    ports
        .into_iter()
        .flatten()
        .chain(within(&config.ports, config.client_validation.as_ref(), limits))
        .collect()
}

pub(crate) fn check_tenants(count: usize) -> Option<Diagnostic> {
    too_many("tenants", count, MAX_PORTS, "spread them over several processes")
}

/// Each has limits of its own, so that it can use up no other's.
pub(super) fn check_tenant(tenant: &PortConfig) -> impl Iterator<Item = Diagnostic> {
    within(slice::from_ref(tenant), None, [10_000, 10_000, 100, 10_000]).map(|error| error.at(&tenant.origin))
}

/// `limits` are on listeners, backends, URLs and orders.
fn within(
    ports: &[PortConfig],
    default: Option<&ClientValidation>,
    limits: [usize; 4],
) -> impl Iterator<Item = Diagnostic> + use<> {
    let listeners = || ports.iter().flat_map(|port| &port.listeners);
    let validations = || ports.iter().flat_map(|port| &port.client_validation).chain(default);
    let backends = listeners().map(|listener| listener.backends.len()).sum();
    let longest_allow = validations().flat_map(|each| &each.allow).map(Allow::len).max().unwrap_or(0);
    let urls = HashSet::<_>::from_iter(validations().flat_map(|each| &each.crl_urls));
    let orders = listeners().flat_map(ListenerConfig::entries).filter_map(|entry| match &entry.files {
        CertificateFiles::Acme(names) => names.first(),
        _ => None,
    });
    let orders = HashSet::<_>::from_iter(orders);
    let found = [
        too_many(
            "listeners",
            listeners().count(),
            limits[0],
            "give one listener a `dir` of many certificates",
        ),
        too_many("backends", backends, limits[1], "put them behind a name or a balancer"),
        too_many(
            "entries in one `allow`",
            longest_allow,
            3_000_000,
            "match many with a wildcard, or give them a CA of their own",
        ),
        too_many(
            "different `crl_urls`",
            urls.len(),
            limits[2],
            "serve several CRLs from one URL, or use `crl_files`",
        ),
        too_many(
            "different `acme` certificates",
            orders.len(),
            limits[3],
            "list several names in each, or order them on demand",
        ),
    ];
    found.into_iter().flatten()
}

fn too_many(what: &str, count: usize, limit: usize, remedy: &str) -> Option<Diagnostic> {
    (count > limit).then(|| {
        Diagnostic::error("too_many", format!("there are {count} {what}, and the limit is {limit}"), remedy)
    })
}

/// Of ordinary ports, and again of tenants.
const MAX_PORTS: usize = 100_000;
