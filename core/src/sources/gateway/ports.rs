//! The merged listeners as ports of the configuration model.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::net::SocketAddr;

use super::Options;
use super::frontend::PortPolicy;
use super::listener::{Claim, LEFT_TO_THE_PROXY, Listener, NOT_VALIDATED, Protocol};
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
        for listener in serving {
            let config = terminating(listener).backend(BackendConfig::new(options.backend.clone()));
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
            let winners = winning_claims(listener, listeners, report);
            by_name.extend(winners.map(|claim| (claim.hostname.clone(), routed(listener, claim))));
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

/// The first claim to each name, unless a narrower listener has that name: only the chosen listener's routes count.
fn winning_claims<'l, 'a>(
    listener: &'l Listener<'a>,
    sharing: &[&Listener<'_>],
    report: &mut Report,
) -> impl Iterator<Item = &'l Claim<'a>> + use<'l, 'a> {
    let is_narrower = |other: &&&Listener<'_>| {
        other.hostname != listener.hostname && listener.covers(other.hostname.as_ref())
    };
    let narrower =
        if listener.is_broad() { Vec::from_iter(sharing.iter().filter(is_narrower)) } else { Vec::new() };
    let mut winners = BTreeMap::<_, &Claim<'_>>::new();
    for claim in &listener.claims {
        let name = claim.hostname.as_ref();
        let why = match (narrower.iter().find(|other| other.covers(name)), winners.entry(name)) {
            (Some(other), _) if other.claims.iter().any(|own| own.route.is(claim.route)) => continue,
            (Some(other), _) => format!("it belongs to {}", other.as_seen_by(listener)),
            (None, Entry::Occupied(first)) if first.get().route.is(claim.route) => continue,
            (None, Entry::Occupied(first)) => format!("{} claimed it first", first.get().route),
            (None, Entry::Vacant(free)) => {
                free.insert(claim);
                continue;
            }
        };
        let name = name.map_or("any name".into(), ToString::to_string);
        let message = format!("{} gets no connections for {name}: {why}", claim.route);
        let warning = Diagnostic::warning("route_without_effect", message, "remove the name from the route");
        report.diagnostics.push(warning.at(&claim.route.origin));
    }
    winners.into_values()
}

fn routed(listener: &Listener<'_>, claim: &Claim<'_>) -> ListenerConfig {
    if claim.backends.is_empty() {
        return closed(listener);
    }
    let config = if listener.passthrough {
        closed(listener).mode(ListenerMode::Passthrough)
    } else {
        terminating(listener)
    };
    claim.backends.iter().cloned().fold(config, ListenerConfig::backend)
}

fn terminating(listener: &Listener<'_>) -> ListenerConfig {
    let config = closed(listener).mode(ListenerMode::Terminate);
    listener.certificates.iter().map(Pair::config).fold(config, ListenerConfig::certificate)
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
    if any(&|each| each.protocol == Some(Protocol::Https)) {
        let message = format!(
            "HTTP routing is the embedding proxy's job: HTTPS listeners hand their plaintext to {} (--backend)",
            options.backend
        );
        found.push(Diagnostic::note("http_routing_not_done", message));
    }
    if any(&|each| each.protocol.is_some() && !each.uses_tls()) {
        found.push(Diagnostic::note("listeners_not_opened", LEFT_TO_THE_PROXY));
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
