//! The checks that need no file.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use super::{
    CertificateFiles, ClientMode, ClientValidation, ClusterProfile, ConfigBuilder, Delegation, Key, Limits,
    ListenerConfig, ListenerMode, PortConfig, TlsKeys, acme, counts,
};
use crate::base::diagnostic::{Diagnostic, Diagnostics};
use crate::base::name::HostPattern;
use crate::base::profile::Profile;
use crate::pki::validation::spiffe;

/// Checks everything, and gives each port its name, profile and client validation.
pub(super) fn resolve(config: &mut ConfigBuilder) -> Diagnostics {
    // Before anything is copied to each port.
    let mut found = counts::check(config);
    if found.has_errors() {
        return found;
    }
    config.profile.validate(&mut found);
    config.client_validation.iter().for_each(|default| client_validation(default, &mut found));
    limits(config, &mut found);
    config.cluster.iter().for_each(|cluster| cluster.validate(&mut found));
    if !(Duration::from_secs(1)..=MAX_TICKET_LIFETIME).contains(&config.tickets.lifetime) {
        let remedy = "choose a lifetime in that range; `enabled: false` turns tickets off";
        let error = Diagnostic::error("invalid_limit", "`tickets.lifetime` must be from 1s to 7d", remedy);
        found.push(error.at(&config.tickets.origin));
    }
    // It has a mode and trust, and no restriction that a port could inherit.
    if let Some(default) = &config.client_validation
        && Key::ALL.into_iter().all(|key| default.restricts(key) == (key == Key::Block))
        && !config.ports.is_empty()
        && config.ports.iter().chain(&config.tenants).all(|port| port.client_validation.is_some())
    {
        let message = "the default `client_validation` applies to no port: each has its own";
        found.push(
            Diagnostic::warning("validation_without_effect", message, "remove it, or a port's own")
                .at(&default.origin),
        );
    }
    fetched(config, &mut found);
    name_ports(&mut config.ports, &mut found);
    addresses(&config.ports, &mut found);
    let defaults = Defaults {
        profile: &config.profile,
        tls_keys: config.tls_keys,
        alpn: config.alpn.as_ref(),
        client_validation: config.client_validation.as_ref(),
        cluster: config.cluster.as_ref(),
    };
    for port in &mut config.ports {
        let mut on_port = Diagnostics::default();
        if port.proxy_protocol.is_none() && !port.waives_proxy_protocol {
            port.proxy_protocol.clone_from(&config.proxy_protocol);
            port.waives_proxy_protocol = config.waives_proxy_protocol;
        }
        resolve_port(port, &defaults, &mut on_port);
        found.extend(on_port.into_iter().map(|diagnostic| diagnostic.on_port(port.resolved_name())));
    }
    found
}

/// What a port has unless it says otherwise.
pub(super) struct Defaults<'a> {
    pub(super) profile: &'a Profile,
    pub(super) tls_keys: TlsKeys,
    pub(super) alpn: Option<&'a Vec<Vec<u8>>>,
    pub(super) client_validation: Option<&'a ClientValidation>,
    pub(super) cluster: Option<&'a ClusterProfile>,
}

pub(super) fn resolve_port(port: &mut PortConfig, defaults: &Defaults<'_>, found: &mut Diagnostics) {
    if let Some(own) = &port.profile {
        own.validate(found);
    }
    if let Some(own) = &port.client_validation {
        client_validation(own, found);
    }
    found.extend(port.inherit_validation(defaults.client_validation));
    if let Some(cluster) = defaults.cluster {
        cluster.govern(port, defaults.profile, found);
    }
    port.stated_tls.default = defaults.tls_keys;
    port.profile.get_or_insert_with(|| defaults.profile.clone());
    port.alpn = port.alpn.take().or_else(|| defaults.alpn.cloned());
    let mode = port.client_validation.as_ref().map_or(ClientMode::None, |each| each.mode);
    listeners(port, mode, found);
}

pub(super) fn no_state_dir() -> Diagnostic {
    let message = "ACME and CRL URLs need a folder for what must outlive a restart";
    Diagnostic::error("no_state_dir", message, "set `state_dir`")
}

fn fetched(config: &ConfigBuilder, found: &mut Diagnostics) {
    config.acme.iter().for_each(|ca| ca.validate(&config.acme_origin, found));
    let http =
        config.acme.iter().filter(|ca| ca.challenge == acme::AcmeChallenge::Http01).map(|ca| ca.http_listen);
    for own in http.filter(|own| own.port() != 0) {
        let mut others = config.ports.iter().flat_map(|port| &port.addresses);
        if let Some(other) = others.find(|other| other.port() == own.port() && overlap(own, **other)) {
            let (message, remedy) =
                (format!("`http_listen` overlaps {other}"), "give HTTP-01 an address of its own");
            found.push(Diagnostic::error("overlapping_addresses", message, remedy).at(&config.acme_origin));
        }
    }
    let listeners = config.ports.iter().flat_map(|port| &port.listeners);
    acme::validate_entries(listeners.flat_map(ListenerConfig::entries), config.acme.as_ref(), found);
    let mut validations =
        config.ports.iter().flat_map(|port| &port.client_validation).chain(&config.client_validation);
    if config.state_dir.is_none()
        && (config.acme.is_some() || validations.any(|each| !each.crl_urls.is_empty()))
    {
        found.push(no_state_dir());
    }
}

fn name_ports(ports: &mut [PortConfig], found: &mut Diagnostics) {
    let mut taken = HashSet::new();
    for port in ports {
        let name =
            port.name.get_or_insert_with(|| match port.addresses.first().map_or(0, SocketAddr::port) {
                // Port 0 asks for any free port, so it may well appear twice.
                0 if taken.contains("0") => format!("0-{}", taken.len() + 1),
                number => number.to_string(),
            });
        if name.is_empty() || !taken.insert(name.clone()) {
            let message = format!("the port name `{name}` is empty or used twice");
            found.push(
                Diagnostic::error("duplicate_port_name", message, "give each port its own `name`")
                    .at(&port.origin),
            );
        }
    }
}

fn addresses(ports: &[PortConfig], found: &mut Diagnostics) {
    let mut earlier: HashMap<u16, BTreeMap<IpAddr, SocketAddr>> = HashMap::new();
    for (port, &address) in ports.iter().flat_map(|port| port.addresses.iter().map(move |each| (port, each)))
    {
        let (same_number, ip) = (earlier.entry(address.port()).or_default(), address.ip().to_canonical());
        let overlaps = |other: &&SocketAddr| overlap(**other, address);
        let other = match ip.is_unspecified() {
            _ if address.port() == 0 => continue,
            true => same_number.values().find(overlaps),
            false => [ip, Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()]
                .iter()
                .filter_map(|ip| same_number.get(ip))
                .find(overlaps),
        };
        if let Some(other) = other {
            let message = format!("{address} overlaps {other}, so a connection could meet either policy");
            let remedy = "listen on each address once, and put further hostnames in `listeners`";
            found.push(Diagnostic::error("overlapping_addresses", message, remedy).at(&port.origin));
        }
        same_number.entry(ip).or_insert(address);
    }
}

pub(crate) fn overlap(a: SocketAddr, b: SocketAddr) -> bool {
    accepts(a.ip(), b.ip()) || accepts(b.ip(), a.ip())
}

/// Whether a socket at `bound` gets the connections to `dialled`. IPv6 sockets are dual-stack, so `[::]` takes IPv4 too.
pub(crate) fn accepts(bound: IpAddr, dialled: IpAddr) -> bool {
    let (bound, dialled) = (bound.to_canonical(), dialled.to_canonical());
    bound == dialled || bound.is_unspecified() && (bound.is_ipv6() || dialled.is_ipv4())
}

fn client_validation(validation: &ClientValidation, found: &mut Diagnostics) {
    let mut report = |diagnostic: Diagnostic| found.push(diagnostic.at(&validation.origin));
    let ClientValidation { mode, allow, .. } = validation;
    if *mode == ClientMode::None {
        if validation.asks_for_anything() {
            report(Diagnostic::error(
                "validation_without_effect",
                "the mode is `none`, so `ca_files` and the other client validation settings would do nothing",
                "remove them, or set `mode: require`",
            ));
        }
        return;
    }
    let ClientValidation { cas, anchors, bundles, pinned, .. } = validation;
    if cas.is_empty() && anchors.is_empty() && bundles.is_empty() && pinned.is_empty() {
        let message = format!("the mode is `{mode}`, but nothing is trusted");
        report(Diagnostic::error("no_trust", message, "list `ca_files`; the system's roots are never used"));
    }
    for (domain, _) in bundles.iter().filter(|(domain, _)| !spiffe::is_trust_domain(domain)) {
        let message = format!("`{}` is not the name of a SPIFFE trust domain", domain.escape_debug());
        report(Diagnostic::error(
            "invalid_trust_domain",
            message,
            "write it like example.org, without spiffe://",
        ));
    }
    if validation.crl_urls.iter().any(|url| !acme::is_url(url, &["http", "https"])) {
        let message = "an item of `crl_urls` is not an http or https URL without a password";
        report(Diagnostic::error(
            "invalid_url",
            message,
            "write it like http://ca.example.org/ca.crl; a file goes in `crl_files`",
        ));
    }
    if validation.max_lifetime == Some(Duration::ZERO) {
        report(Diagnostic::error(
            "invalid_limit",
            "a `max_lifetime` of 0 admits no one",
            "raise it, or write `max_lifetime: none`",
        ));
    }
    if validation.allow_repeated {
        let message = "`allow` is given twice, which could mean either list or both";
        report(Diagnostic::error("invalid_allow", message, "put every entry in one `Allow`"));
    }
    match allow {
        Some(allow) if allow.is_empty() => report(Diagnostic::error(
            "empty_allow",
            "`allow` has no entries",
            "list someone, or write `allow: any` to admit everyone whom the CAs vouch for",
        )),
        Some(_) if *mode != ClientMode::Require => report(Diagnostic::warning(
            "allow_without_require",
            format!("under `{mode}`, a client outside `allow` still gets in by sending no certificate"),
            "set `mode: require`, or check the verdict in the backend",
        )),
        _ => {}
    }
}

fn limits(ConfigBuilder { limits, limit_origins, .. }: &ConfigBuilder, found: &mut Diagnostics) {
    let durations = [
        ("handshake_timeout", limits.handshake_timeout, false),
        ("idle_timeout", limits.idle_timeout, false),
        ("connect_timeout", limits.connect_timeout, false),
        ("handshake_budget", limits.handshake_budget, false),
        ("shutdown_delay", limits.shutdown_delay, true),
        ("drain_timeout", limits.drain_timeout, true),
    ];
    let mut refuse = |name: &str, fault: &str| {
        let remedy = "correct it, or leave it out for the default";
        let origin = limit_origins.get(name).cloned().unwrap_or_default();
        found
            .push(Diagnostic::error("invalid_limit", format!("`limits.{name}` {fault}"), remedy).at(&origin));
    };
    for (name, value, may_be_zero) in durations {
        if value.is_zero() && !may_be_zero {
            refuse(name, "must be above 0");
        } else if value > MAX_TIMEOUT {
            refuse(name, "must be at most 365d");
        }
    }
    if !(1..=Limits::LARGEST_BATCH).contains(&limits.key_work_batch) {
        refuse(
            "key_work_batch",
            &format!("must be from 1, which turns batching off, to {}", Limits::LARGEST_BATCH),
        );
    }
    let counts = [
        ("max_connections", limits.max_connections),
        ("max_connections_per_source", limits.max_connections_per_source),
        ("max_pending_handshakes", Some(limits.max_pending_handshakes)),
        ("max_pending_bytes", Some(limits.max_pending_bytes)),
    ];
    counts
        .into_iter()
        .filter(|(_, count)| *count == Some(0))
        .for_each(|(name, _)| refuse(name, "must be above 0"));
}

fn listeners(port: &PortConfig, mode: ClientMode, found: &mut Diagnostics) {
    let mut report = |diagnostic: Diagnostic| found.push(diagnostic.at(&port.origin));
    if port.listeners.is_empty() {
        report(Diagnostic::error("no_listeners", "it has no listener", "add one with a certificate"));
    }
    if port.proxy_protocol.as_ref().is_some_and(|proxies| proxies.from.is_empty()) {
        let message = "`accept_proxy_protocol` trusts no one";
        report(Diagnostic::error("no_proxies", message, "list your balancers' addresses in `from`"));
    }
    alpn(port.alpn.as_deref()).into_iter().for_each(report);
    let mut hostnames = HashSet::new();
    for each in &port.listeners {
        let mut faults = listener(each, mode);
        if !hostnames.insert(&each.hostname) {
            let hostname =
                each.hostname.as_ref().map_or("no hostname".into(), |name| format!("hostname {name}"));
            let remedy = "merge them: one listener may have several certificates";
            faults.push(Diagnostic::error(
                "duplicate_hostname",
                format!("two listeners have {hostname}"),
                remedy,
            ));
        }
        found.extend(faults.into_iter().map(|fault| fault.at(&each.origin)));
    }
}

fn listener(listener: &ListenerConfig, mode: ClientMode) -> Vec<Diagnostic> {
    let name = listener.effective_name();
    let mut found = Vec::from_iter(alpn(listener.alpn.as_deref()));
    let mut error = |code, fault: &str, remedy| {
        found.push(Diagnostic::error(code, format!("listener {name} {fault}"), remedy))
    };
    let passthrough = listener.mode == ListenerMode::Passthrough;
    if listener.mode == ListenerMode::Terminate && listener.certificates.is_empty() && !listener.on_demand {
        error("no_certificate", "has no certificate", "add one under `certificates`");
    }
    if passthrough && mode != ClientMode::None {
        let remedy = "move it to a port with `client_validation: {mode: none}`";
        error(
            "passthrough_with_validation",
            "would pass clients through a port that must validate them",
            remedy,
        );
    }
    let terminates =
        !listener.certificates.is_empty() || listener.backends.iter().any(|each| each.tls.is_some());
    if passthrough && terminates {
        let remedy = "remove `certificates` and `backend_tls`, or the passthrough mode";
        error("passthrough_with_tls", "passes TLS through, so its own TLS settings would do nothing", remedy);
    }
    let has_own =
        terminates || !listener.backends.is_empty() || listener.on_demand || listener.alpn.is_some();
    if listener.mode == ListenerMode::Delegate && has_own {
        let remedy = "move its `certificates`, `backend` and `alpn` to a tenant";
        error("invalid_tenant", "leaves its names to tenants, so its own settings would do nothing", remedy);
    }
    if listener.backend_checks_host && !listener.send_proxy_protocol {
        let remedy = "set `send_proxy_protocol: true`, which tells the backend the name that the client was admitted to";
        error(
            "invalid_backend",
            "has `backend_checks_host`, but its backend has nothing to check against",
            remedy,
        );
    }
    for certificate in &listener.certificates {
        let many = matches!(certificate.files, CertificateFiles::Folder(_) | CertificateFiles::Set(_));
        if many && (certificate.hostnames.is_some() || certificate.ocsp.is_some()) {
            let remedy = "list that certificate by file";
            error(
                "folder_with_overrides",
                "sets `hostnames` or `ocsp_file` on a whole folder or set",
                remedy,
            );
        }
        if certificate.password.is_some() && !matches!(certificate.files, CertificateFiles::Pair { .. }) {
            let remedy = "remove it; a token's PIN belongs in the `pin-source` of `key_uri`";
            error("invalid_certificate_entry", "has a `password_file` without a key file to open", remedy);
        }
    }
    if listener.delegations.iter().any(|claim| matches!(claim.certificate.files, CertificateFiles::Set(_))) {
        let remedy = "give the delegation one key pair, or the listener the set";
        error("invalid_certificate_entry", "has a delegation of a whole certificate set", remedy);
    }
    for backend in &listener.backends {
        let Some(tls) = &backend.tls else { continue };
        if backend.address.is_builtin() {
            error(
                "invalid_backend",
                "has `backend_tls` for a built-in backend",
                "remove it, or name a real backend",
            );
        } else if tls.name_for(&backend.address).is_none() {
            error("invalid_backend", "has `backend_tls` with no name to verify", "set `server_name`");
        }
        if tls.cas.is_empty() && !tls.system_roots {
            error(
                "no_trust",
                "has `backend_tls` that trusts nothing",
                "set `ca_file`, or `system_roots: true`",
            );
        }
    }
    found.extend(delegations(listener, &name));
    found
}

fn delegations(listener: &ListenerConfig, name: &str) -> Vec<Diagnostic> {
    let verdict = |(hostname, claim, winner): (&HostPattern, &Delegation, Option<&Delegation>)| {
        let inside =
            listener.hostname.as_ref().is_none_or(|own| own.covers(hostname) || hostname.covers(own));
        let (why, remedy) = match winner {
            _ if !listener.allow_delegation => {
                (format!("listener {name} allows no delegation"), "allow it there")
            }
            _ if !inside => (format!("the name is outside listener {name}"), "claim it on its own listener"),
            Some(winner) => (format!("{} claimed it first", winner.owner), "withdraw one of the claims"),
            None => return None,
        };
        let message = format!("the certificate of {} is not served for {hostname}: {why}", claim.owner);
        Some(Diagnostic::warning("delegation_without_effect", message, remedy))
    };
    Delegation::settle(&listener.delegations).into_iter().filter_map(verdict).collect()
}

fn alpn(protocols: Option<&[Vec<u8>]>) -> Option<Diagnostic> {
    protocols?.iter().any(|protocol| !(1..=255).contains(&protocol.len())).then(|| {
        Diagnostic::error(
            "invalid_alpn",
            "an ALPN protocol must have 1 to 255 bytes",
            "use names such as h2 and http/1.1",
        )
    })
}

/// RFC 8446 section 4.6.1.
const MAX_TICKET_LIFETIME: Duration = Duration::from_secs(7 * 86_400);
/// Keeps every deadline far from overflowing an `Instant`.
const MAX_TIMEOUT: Duration = Duration::from_secs(365 * 86_400);
