//! The merged listeners as ports of the configuration model.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use super::Options;
use super::frontend::PortPolicy;
use super::listener::{Listener, NOT_VALIDATED, Protocol};
use super::manifests::{Kind, Pair};
use super::parents::Parents;
use super::status::Report;
use crate::Diagnostic;
use crate::config::{BackendConfig, ClientMode, Delegation, ListenerConfig, ListenerMode, PortConfig};

pub(super) fn configure(parents: &Parents<'_>, options: &Options, report: &mut Report) -> Vec<PortConfig> {
    let mut by_number: BTreeMap<u16, Vec<&Listener<'_>>> = BTreeMap::new();
    let mut numbers = Vec::new();
    for listener in parents.listeners.iter().filter(|each| each.is_opened()) {
        let Some(number) = listener.port else { continue };
        numbers.extend((!by_number.contains_key(&number)).then_some(number));
        by_number.entry(number).or_default().push(listener);
    }
    report.diagnostics.extend(remarks(parents, options));
    numbers.into_iter().map(|number| port(number, &by_number[&number], parents, options, report)).collect()
}

fn port(
    number: u16,
    listeners: &[&Listener<'_>],
    parents: &Parents<'_>,
    options: &Options,
    report: &mut Report,
) -> PortConfig {
    let origin = &listeners[0].origin;
    let listen = if parents.states_addresses { PortConfig::listen } else { PortConfig::listen_by_default };
    let addresses =
        parents.addresses.iter().flatten().map(|ip| SocketAddr::new(*ip, options.actual_port(number)));
    let mut port = addresses.fold(PortConfig::named(number.to_string()).at(origin), listen);
    // Every listener holds on to its names, so that those of a broken one never fall to a broader one.
    let mut by_name = BTreeMap::new();
    for listener in listeners {
        by_name.insert(listener.hostname.clone(), closed(listener));
    }
    let serving = Vec::from_iter(listeners.iter().filter(|each| each.serves()));
    let PortPolicy { mode, validation, is_stated, .. } = parents.frontend.on(number);
    let with_validation = |port: PortConfig| {
        let port = port.shared_client_validation(validation.clone());
        if parents.frontend.per_port.contains_key(&number) {
            port.client_validation(validation.clone())
        } else {
            port
        }
    };
    let is_https = |each: &&Listener<'_>| each.protocol == Some(Protocol::Https);
    if serving.iter().copied().any(is_https) {
        port = port.alpn(&options.alpn);
        // Otherwise a default that the embedder sets applies.
        if *is_stated {
            port = with_validation(port);
        }
        let shared = [BackendConfig::new(options.backend.clone())];
        for listener in
            serving.into_iter().filter(|each| each.backends.as_ref().is_none_or(|own| !own.is_empty()))
        {
            let config = leading_to(listener, listener.backends.as_deref().unwrap_or(&shared));
            let delegations = listener.overrides.iter().map(|(name, (route, pair))| {
                Delegation::new(route.id(), route.created, [name.clone()], pair.config())
            });
            let config =
                delegations.fold(config.allow_delegation(listener.route_override), ListenerConfig::delegate);
            by_name.insert(listener.hostname.clone(), config);
        }
    } else {
        port = port.alpn([""; 0]);
        // A port whose listeners are all at fault must not look as if it had stopped validating.
        let validates =
            parents.frontend.singles_out(number) || serving.is_empty() && listeners.iter().any(is_https);
        if validates && *mode != ClientMode::None || parents.frontend.exempts(number) {
            port = with_validation(port);
        }
        // The API has a name that no route takes refused by closing, not with an alert.
        by_name
            .entry(None)
            .or_insert_with(|| ListenerConfig::new().name("unmatched").mode(ListenerMode::Close));
        for listener in &serving {
            let own = listener.backends.iter().map(|backends| (&listener.hostname, backends));
            let routed = own.chain(listener.claims.iter().map(|claim| (&claim.hostname, &claim.backends)));
            by_name.extend(routed.map(|(name, backends)| (name.clone(), leading_to(listener, backends))));
        }
        if serving.iter().any(|each| each.escapes_validation) {
            let remedy = "give the port a `perPort` entry: with a `validation`, or else with `tls: {}`";
            let warning = Diagnostic::warning("validation_without_effect", NOT_VALIDATED, remedy);
            report.diagnostics.push(warning.at(origin).on_port(&number.to_string()));
        }
    }
    let listeners =
        by_name.into_iter().map(|(name, config)| name.into_iter().fold(config, ListenerConfig::hostname));
    listeners.fold(port, PortConfig::listener)
}

/// With no backend, it is closed.
fn leading_to(listener: &Listener<'_>, backends: &[BackendConfig]) -> ListenerConfig {
    let config = match listener.passthrough {
        _ if backends.is_empty() => return closed(listener),
        true => closed(listener).mode(ListenerMode::Passthrough),
        false => {
            let config = closed(listener).mode(ListenerMode::Terminate);
            listener.certificates.iter().map(Pair::config).fold(config, ListenerConfig::certificate)
        }
    };
    let config = config.send_proxy_protocol(listener.forwarding.sends_proxy_protocol);
    backends.iter().cloned().fold(config, ListenerConfig::backend)
}

fn closed(listener: &Listener<'_>) -> ListenerConfig {
    // A listener's name is unique only within its object.
    let name = match listener.owner.kind {
        Kind::ListenerSet => format!("{}/{}", listener.owner.id(), listener.name),
        _ => listener.name.clone(),
    };
    ListenerConfig::new().name(name).mode(ListenerMode::Close).at(&listener.origin)
}

fn remarks(parents: &Parents<'_>, options: &Options) -> Vec<Diagnostic> {
    let any = |wanted: &dyn Fn(&Listener<'_>) -> bool| parents.listeners.iter().any(wanted);
    let mut found = Vec::new();
    if any(&|each| each.protocol == Some(Protocol::Https) && each.forwarding.backend.is_none()) {
        let message = format!(
            "no HTTP is routed: HTTPS listeners with no backend of their own hand their plaintext to {} (--backend)",
            options.backend
        );
        found.push(Diagnostic::note("http_routing_not_done", message));
    }
    for (&number, policy) in &parents.frontend.per_port {
        let validates = policy.mode != ClientMode::None;
        if !any(&|each| each.port == Some(number) && (each.uses_tls() || !validates)) {
            let message = format!(
                "the `perPort` entry for {number} has no effect: no HTTPS or TLS listener has that port"
            );
            found.push(
                Diagnostic::warning("validation_without_effect", message, "check the number")
                    .at(&policy.origin),
            );
        }
    }
    found
}
