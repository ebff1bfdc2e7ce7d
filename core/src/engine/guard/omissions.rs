//! What a port no longer demands, though nothing says so.

use std::collections::HashSet;

use super::demands::{Demands, Destination, listens_everywhere, own_profile, serves};
use crate::base::diagnostic::Diagnostic;
use crate::base::name::HostPattern;
use crate::config::{
    BackendAddress, ClientMode, Config, Dialect, Front, Key, ListenerMode, PortConfig, Source,
};

/// An error for each demand of the `earlier` port of that `name` that `port` leaves out.
pub(super) fn find(
    port: &PortConfig,
    name: Option<&str>,
    earlier: &Demands,
    dialect: Dialect,
) -> Vec<Diagnostic> {
    let Some(now) = port.client_validation.as_ref().filter(|_| serves(port)) else { return Vec::new() };
    let whose = match name {
        Some(name) if name == port.resolved_name() => "its".into(),
        Some(name) => format!("port {name}'s"),
        None => "a removed port's".into(),
    };
    let error =
        |what: &str, words: &str| weakened(&format!("{whose} {what}"), words).on_port(port.resolved_name());
    let decides = |key| port.stated.decides(key, earlier.stated);
    let gives_up_crls = decides(Key::CrlFiles) && now.waives_crls() && !earlier.validation.waives_crls();
    // `close_untrusted: false` would give up more than the closing at an expiry.
    let gives_up_expiry = decides(Key::CloseLapsed) && !earlier.validation.waived.has(Key::CloseLapsed);
    let is_meant = |key| {
        decides(key) || key == Key::CrlUrls && gives_up_crls || key == Key::CloseUntrusted && gives_up_expiry
    };
    let lost = Key::ALL.into_iter().filter(|key| !is_meant(*key) && now.is_weaker(*key, &earlier.validation));
    let mut found = Vec::from_iter(lost.map(|key| {
        let (what, words) = spelling(key, port.stated.default.has(key), dialect);
        error(what, words).at(if port.stated.own.has(Key::Block) { &now.origin } else { &port.origin })
    }));

    found.extend(lost_tls(port, earlier, dialect).map(|(what, words)| error(what, words).at(&port.origin)));
    if earlier.is_confined && port.has_default_address && listens_everywhere(port) {
        found.push(error("addresses", "write `addresses: []` in the Gateway's `spec`").at(&port.origin));
    }
    if earlier.needs_proxy && port.proxy_protocol.is_none() && !port.waives_proxy_protocol {
        let words = match dialect {
            Dialect::Yaml => "write `accept_proxy_protocol: none`",
            Dialect::Gateway => "write `accept_proxy_protocol: none` in the configuration file",
            Dialect::Code => "call `no_proxy_protocol()` on the port",
        };
        found.push(error("list of balancers", words).at(&port.origin));
    }
    for hostname in falling_to_a_broader_listener(earlier, port) {
        let words = "keep that listener, and give it the mode `close` or the one that it is to have";
        found.push(error(&format!("`delegate` listener for {hostname}"), words).at(&port.origin));
    }
    for listener in port.listeners.iter().filter(|listener| listener.mode == ListenerMode::Terminate) {
        let mut bare = listener.backends.iter().filter(|each| each.tls.is_none() && !each.waives_tls);
        let had_tls_to_all = earlier.tls_towards.contains(&Destination::Listener(listener.hostname.clone()));
        let had_tls = |address: &BackendAddress| {
            earlier.tls_towards.contains(&Destination::Backend(address.undotted()))
                || had_tls_to_all && !address.is_builtin()
        };
        if let Some(backend) = bare.find(|each| had_tls(&each.address)) {
            let words = match dialect {
                Dialect::Code => "call `plaintext()` on the backend",
                Dialect::Yaml => "write `backend_tls: none`",
                Dialect::Gateway => {
                    "give the TLSRoute, or the listener's Gateway, the annotation `handclasp.rs/backend-tls: none`"
                }
            };
            found.push(error(&format!("TLS to the backend {}", backend.address), words).at(&listener.origin));
        }
    }
    found
}

/// The hostnames that were left to tenants, and would now be served by a listener that never mentions them.
fn falling_to_a_broader_listener<'a>(earlier: &'a Demands, port: &PortConfig) -> Vec<&'a HostPattern> {
    if earlier.delegated.is_empty() {
        return Vec::new();
    }
    let (front, mentioned) = (Front::new(0, port), HashSet::<_>::from_iter(port.hostnames()));
    let is_served = |hostname: &&HostPattern| {
        matches!(front.mode_for(hostname), Some(ListenerMode::Terminate | ListenerMode::Passthrough))
    };
    earlier
        .delegated
        .iter()
        .flatten()
        .filter(|hostname| !mentioned.contains(hostname))
        .filter(is_served)
        .collect()
}

/// The error for a `config` that would turn tickets on again, if it does not say so.
pub(super) fn tickets(config: &Config) -> Option<Diagnostic> {
    let words = match config.dialect {
        Dialect::Yaml => "write `tickets: {enabled: true}`",
        _ => "give it `Tickets::new().enabled(true)`",
    };
    config
        .tickets
        .enabled
        .is_none()
        .then(|| weakened("the ban on session tickets", words).at(&config.tickets.origin))
}

fn weakened(what: &str, words: &str) -> Diagnostic {
    let message = format!("{what} would be lost by being left out, so the change is refused");
    Diagnostic::error("weakened_by_omission", message, format!("restore it, or if that is meant, {words}"))
}

/// The key of `tls` by whose absence the port would negotiate more, and how to say that it is meant to.
fn lost_tls(port: &PortConfig, earlier: &Demands, dialect: Dialect) -> Option<(&'static str, &'static str)> {
    let (now, before) = (own_profile(port)?, earlier.profile.as_ref()?);
    let leaves_out = |key| port.stated_tls.leaves_out(key, earlier.stated_tls);
    let (what, yaml) = match () {
        () if leaves_out(|keys| keys.profile)
            && now.name() != before.name()
            && !now.shortfalls(before).is_empty() =>
        {
            ("TLS profile", "write `profile: intermediate`, or the new one, in the port's `tls`")
        }
        () if leaves_out(|keys| keys.min_version) && now.min_version() < before.min_version() => {
            ("minimum TLS version", "write `min_version: \"1.2\"` in the port's `tls`")
        }
        () => return None,
    };
    Some((
        what,
        if dialect == Dialect::Yaml {
            yaml
        } else {
            "give the port `Profile::intermediate()`, or the new one"
        },
    ))
}

/// What `key` is called, and how to say that it is meant to go.
fn spelling(key: Key, has_default: bool, dialect: Dialect) -> (&'static str, &'static str) {
    let either = |yaml, code| if dialect == Dialect::Yaml { yaml } else { code };
    match key {
        Key::Block if dialect == Dialect::Gateway && has_default => {
            ("`perPort` entry", "keep the entry, and give its `tls` the content of `default`")
        }
        Key::Block if dialect == Dialect::Gateway => (
            "client validation",
            "write `tls: {frontend: {default: {}}}` in the Gateway's `spec`, or for protocol TLS a `perPort` entry with \
             `tls: {}`",
        ),
        Key::Block if has_default => (
            "own client validation",
            either(
                "write `client_validation: default` on the port",
                "call `default_client_validation()` on the port",
            ),
        ),
        Key::Block => (
            "client validation",
            either(
                "write `client_validation: {mode: none}`",
                "give it `ClientValidation::new(ClientMode::None)`",
            ),
        ),
        Key::CrlFiles if dialect == Dialect::Gateway => {
            ("CRLs", "write `ca.crl: none` beside the port's `ca.crt`")
        }
        Key::CrlFiles => {
            ("CRLs", either("write `crl_files: []`, or list those that apply", "call `no_crls()`"))
        }
        Key::CrlUrls => {
            ("CRL URLs", either("write `crl_urls: []`, or list those that apply", "call `no_crls()`"))
        }
        Key::Allow => {
            ("`allow`", either("write `allow: any`, or list who may connect", "call `allow_any()`"))
        }
        Key::MaxLifetime => (
            "`max_lifetime`",
            either("write `max_lifetime: none`, or the new one", "call `no_max_lifetime()`"),
        ),
        Key::CloseLapsed => {
            ("`close_lapsed`", either("write `close_lapsed: false`", "call `close_lapsed(false)`"))
        }
        Key::CloseUntrusted => (
            "`close_untrusted`",
            either("write `close_lapsed: false` in its place", "call `close_lapsed(false)` in its place"),
        ),
    }
}

/// Keeps each trust domain that `port` leaves out, with no CA, and warns of it.
///
/// Taking a bundle away withdraws trust, which must not wait. But it would also let the other CAs issue that domain's IDs.
pub(super) fn keep_domains(port: &mut PortConfig, earlier: &Demands, dialect: Dialect) -> Vec<Diagnostic> {
    let name = port.resolved_name().to_owned();
    let Some(now) = port.client_validation.as_mut().filter(|now| now.mode != ClientMode::None) else {
        return Vec::new();
    };
    // No other CA could issue them.
    if now.cas.is_empty() && now.anchors.is_empty() && now.pinned.is_empty() {
        return Vec::new();
    }
    let mut found = Vec::new();
    for domain in &earlier.domains {
        if now.unbound_domains.contains(domain) || now.bundles.iter().any(|(own, _)| own == domain) {
            continue;
        }
        now.bundles.push((domain.clone(), Source::bytes(format!("spiffe {domain}"), "none")));
        let message = format!(
            "the bundle of `{domain}` has gone, so its IDs are refused from every CA until a restart"
        );
        let remedy = match dialect {
            Dialect::Yaml => format!("to let the other CAs issue them, write `spiffe: {{{domain}: any}}`"),
            _ => format!("to let the other CAs issue them, call `spiffe_from_any_ca(\"{domain}\")`"),
        };
        found.push(Diagnostic::warning("trust_domain_kept", message, remedy).at(&now.origin).on_port(&name));
    }
    found
}
