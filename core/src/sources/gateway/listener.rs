//! One listener of a Gateway or ListenerSet: what it asks for, what stands in its way, and its status.

use std::collections::BTreeMap;

use super::cluster::Cluster;
use super::forwarding::Forwarding;
use super::manifests::{ALPHA_GROUP, GROUP, Kind, Object, Pair};
use super::reference::Reference;
use super::selector::{Namespaces, Selector};
use super::status::{Fault, ListenerStatus, Report, RouteKind, UNSUPPORTED};
use crate::config::BackendConfig;
use crate::sources::tree::Field;
use crate::{Diagnostic, HostPattern, Origin};

pub(super) struct Listener<'a> {
    pub(super) owner: &'a Object,
    pub(super) origin: Origin,
    pub(super) name: String,
    pub(super) port: Option<u16>,
    pub(super) protocol: Option<Protocol>,
    pub(super) hostname: Option<HostPattern>,
    /// It has a hostname that is no name at all, so it reserves nothing.
    pub(super) nameless: bool,
    pub(super) passthrough: bool,
    pub(super) certificates: Vec<Pair>,
    pub(super) route_override: bool,
    pub(super) forwarding: Forwarding<'a>,
    pub(super) admits: AllowedRoutes<'a>,

    /// Why it is not accepted, conflicts aside.
    pub(super) refusals: Vec<Fault>,
    pub(super) unresolved: Vec<Fault>,
    pub(super) conflict: Option<Fault>,
    /// It lost to a listener of another object, which therefore has its names.
    pub(super) displaced: bool,
    pub(super) overlap: Option<Fault>,
    /// The Gateway's `default` asks for client validation, which does not apply to its protocol.
    pub(super) escapes_validation: bool,
    /// The Gateway is served nowhere, as when its addresses cannot be used.
    pub(super) has_no_address: bool,

    /// Those of its own Service, once that is resolved. Empty if all of them refuse.
    pub(super) backends: Option<Vec<BackendConfig>>,
    pub(super) attached_routes: usize,
    /// What its TLSRoutes claim, in order of precedence.
    pub(super) claims: Vec<Claim<'a>>,
    /// The HTTPRoute whose certificate each name gets, and that certificate.
    pub(super) overrides: BTreeMap<HostPattern, (&'a Object, Pair)>,
}

/// The routes that may attach to a listener.
pub(super) struct AllowedRoutes<'a> {
    pub(super) namespaces: Namespaces<'a>,
    pub(super) labels: Selector<'a>,
    pub(super) kinds: Vec<&'static str>,
}

/// A TLSRoute's claim to a name, already narrowed to the listener's.
pub(super) struct Claim<'a> {
    pub(super) route: &'a Object,
    pub(super) hostname: Option<HostPattern>,
    /// Empty if all of them refuse.
    pub(super) backends: Vec<BackendConfig>,
}

impl<'a> Listener<'a> {
    pub(super) fn read(cluster: &Cluster<'a>, owner: &'a Object, field: Field<'a>, index: usize) -> Self {
        let mut this = Self {
            owner,
            origin: field.origin(),
            // v1alpha1 listeners have no names.
            name: format!("listener-{index}"),
            port: None,
            protocol: None,
            hostname: None,
            nameless: false,
            passthrough: false,
            certificates: Vec::new(),
            route_override: false,
            forwarding: Forwarding::default(),
            admits: AllowedRoutes {
                namespaces: Namespaces::None,
                labels: Selector::default(),
                kinds: Vec::new(),
            },
            refusals: Vec::new(),
            unresolved: Vec::new(),
            conflict: None,
            displaced: false,
            overlap: None,
            escapes_validation: false,
            has_no_address: false,
            backends: None,
            attached_routes: 0,
            claims: Vec::new(),
            overrides: BTreeMap::new(),
        };
        let protocols = Protocol::ALL.map(|protocol| (protocol.name(), protocol));
        match field.checked(|field| field.require("protocol")?.choice(&protocols)) {
            Ok(protocol) => this.protocol = protocol,
            Err(errors) => this.refusals = Fault::all("UnsupportedProtocol", errors),
        }
        let shape = field.checked(|field| {
            this.read_address(field);
            this.read_tls(cluster, field);
        });
        let errors = [shape.err(), field.checked(|field| this.read_allowed_routes(field)).err()];
        if errors[1].is_some() {
            this.admits.namespaces = Namespaces::None;
        }
        this.refusals.extend(Fault::all(UNSUPPORTED, errors.into_iter().flatten().flatten().collect()));
        this
    }

    fn read_address(&mut self, field: Field<'a>) {
        if self.is_alpha() {
            field.tolerating(&["hostname", "port", "protocol", "tls", "routes"]);
        } else {
            field.tolerating(&["name", "hostname", "port", "protocol", "tls", "allowedRoutes"]);
            field.require("name").and_then(Field::text).inspect(|name| self.name = (*name).into());
        }
        self.port = field.require("port").and_then(Field::port);
        let every_name = |field: &Field<'_>| self.is_alpha() && matches!(field.text(), Some("" | "*"));
        if let Some(hostname) = field.at("hostname").filter(|field| !every_name(field)) {
            self.hostname = hostname.hostname();
            self.nameless = self.hostname.is_none();
        }
    }

    fn read_tls(&mut self, cluster: &Cluster<'a>, listener: Field<'a>) {
        let (tls, Some(protocol)) = (listener.at("tls"), self.protocol) else { return };
        for withdrawn in
            [Some(listener), tls].into_iter().filter_map(|field| field?.get("frontendValidation"))
        {
            withdrawn.invalid(
                "`frontendValidation` gave way to `spec.tls.frontend.perPort`, and ignoring it would admit every client",
                "move it to the Gateway's `spec.tls.frontend.perPort`, as `tls.validation` of this port",
            );
        }
        let tls = match (tls, protocol.uses_tls()) {
            (Some(tls), true) => tls,
            (None, false) => return,
            (Some(tls), false) => {
                return tls.invalid(format!("{} takes no `tls`", protocol.name()), "use HTTPS or TLS");
            }
            (None, true) => return listener.invalid("`tls` is missing", "add `tls` with `certificateRefs`"),
        };
        let known: &[&str] = match self.is_alpha() {
            true => &["mode", "certificateRef", "routeOverride", "options"],
            false => &["mode", "certificateRefs", "options"],
        };
        let unknown = tls.unknown(known).filter(|field| field.key() != "frontendValidation");
        unknown.for_each(|field| field.report(field.not_among(known)));
        self.forwarding = Forwarding::read(tls, self.owner);
        let modes = [("Terminate", false), ("Passthrough", true)];
        self.passthrough = tls.at("mode").and_then(|mode| mode.choice(&modes)).unwrap_or(false);
        if self.passthrough && protocol == Protocol::Https {
            tls.invalid("an HTTPS listener cannot pass TLS through", "use protocol TLS, or mode Terminate");
        }
        let allowed = |field: Field<'_>| {
            field.only(&["certificate"]).at("certificate")?.choice(&[("Allow", true), ("Deny", false)])
        };
        self.route_override = tls.at("routeOverride").and_then(allowed).unwrap_or(false);
        if !self.passthrough {
            self.read_certificates(cluster, tls, known[1]);
        }
    }

    fn read_certificates(&mut self, cluster: &Cluster<'a>, tls: Field<'a>, key: &str) {
        let read = if self.is_alpha() { Reference::local } else { Reference::read };
        let reference = |field: Field<'a>| read(field.only(Reference::KEYS), Kind::Secret, self.owner);
        let references = Vec::from_iter(tls.each(key).map(|field| field.faultless(reference)));
        if references.is_empty() {
            tls.invalid("it terminates TLS, but names no certificate", format!("add `{key}`"));
        }
        for reference in references.iter().flatten() {
            let (pair, fault) = cluster.pair_to_serve(self.owner, reference);
            self.certificates.extend(pair);
            self.unresolved.extend(fault);
        }
    }

    fn read_allowed_routes(&mut self, listener: Field<'a>) {
        let allowed = listener.at(if self.is_alpha() { "routes" } else { "allowedRoutes" });
        self.admits.namespaces =
            Namespaces::read(allowed.and_then(|field| field.at("namespaces")), Namespaces::Same);
        let (group, asked) = match self.is_alpha() {
            true => (ALPHA_GROUP, Vec::from_iter(allowed)),
            false => (GROUP, allowed.into_iter().flat_map(|field| field.each("kinds")).collect()),
        };
        if let Some(selector) = allowed.filter(|_| self.is_alpha()).and_then(|field| field.at("selector")) {
            self.admits.labels = Selector::read(selector);
        }
        let Some(protocol) = self.protocol else { return };
        let possible = protocol.route_kinds(self.is_alpha());
        if asked.is_empty() && !self.is_alpha() {
            self.admits.kinds = possible.into();
        }
        for field in asked {
            let (own_group, name) =
                (field.text_at("group").unwrap_or(group), field.text_at("kind").unwrap_or_default());
            match possible.iter().find(|kind| own_group == group && **kind == name) {
                Some(kind) => self.admits.kinds.push(kind),
                None if !protocol.uses_tls() => {}
                None => {
                    let message =
                        format!("`{}` is not supported on protocol {}", name.escape_debug(), protocol.name());
                    let cause = match possible.first() {
                        Some(kind) => {
                            Diagnostic::error("invalid_route_kind", message, format!("allow {kind}"))
                        }
                        None => Diagnostic::warning(
                            "invalid_route_kind",
                            message,
                            "remove it: no HTTP is routed here",
                        ),
                    };
                    self.unresolved
                        .push(Fault { reason: "InvalidRouteKinds", cause: cause.at(&field.origin()) });
                }
            }
        }
    }

    /// Refuses it if its protocol is one that is not served, and nothing else is wrong with it.
    pub(super) fn refuse_other_protocols(&mut self) {
        let Some(protocol) = self.protocol.filter(|protocol| !protocol.uses_tls() && self.is_accepted())
        else {
            return;
        };
        let message =
            format!("only HTTPS and TLS are served, so this {} listener is not opened", protocol.name());
        let cause = Diagnostic::warning(
            "listeners_not_opened",
            message,
            "remove it, or give it to another controller",
        );
        self.refusals.push(Fault { reason: "UnsupportedProtocol", cause: cause.at(&self.origin) });
    }

    pub(super) fn is_accepted(&self) -> bool {
        self.refusals.is_empty() && self.conflict.is_none()
    }

    /// Whether nothing of its own keeps it from serving.
    pub(super) fn is_valid(&self) -> bool {
        let lacks_backend = self.protocol == Some(Protocol::Https)
            && self.forwarding.backend.is_some()
            && self.backends.is_none();
        self.is_accepted() && (self.passthrough || !self.certificates.is_empty()) && !lacks_backend
    }

    pub(super) fn serves(&self) -> bool {
        self.is_valid() && !self.has_no_address
    }

    /// Whether it has a place on a port, be it only to keep its names closed.
    pub(super) fn is_opened(&self) -> bool {
        self.uses_tls() && !self.displaced && !self.nameless && !self.has_no_address
    }

    pub(super) fn uses_tls(&self) -> bool {
        self.protocol.is_some_and(Protocol::uses_tls)
    }

    /// Whether it takes more than one name.
    pub(super) fn is_broad(&self) -> bool {
        self.hostname.as_ref().is_none_or(HostPattern::is_wildcard)
    }

    /// Whether its hostname takes every name that `other` does. No hostname takes all.
    pub(super) fn covers(&self, other: Option<&HostPattern>) -> bool {
        self.hostname.as_ref().is_none_or(|own| other.is_some_and(|other| own.covers(other)))
    }

    /// Whether some name is taken both by its hostname and by `other`.
    pub(super) fn meets(&self, other: &HostPattern) -> bool {
        !self.nameless && self.hostname.as_ref().is_none_or(|own| own.covers(other) || other.covers(own))
    }

    /// How a message to `reader` speaks of it: one tenant is not told of another.
    pub(super) fn as_seen_by(&self, reader: &Self) -> String {
        match self.owner.kind {
            _ if self.owner.is(reader.owner) => format!("listener {}", self.name.escape_debug()),
            Kind::ListenerSet => "a listener of a ListenerSet".into(),
            _ => "a listener of the Gateway".into(),
        }
    }

    pub(super) fn status(&self, report: &mut Report) -> ListenerStatus {
        let mut conditions = report.conditions(self.owner, Some(&self.name));
        let conflict = self.conflict.as_slice();
        match conflict {
            [] => conditions.set("Conflicted", false, "NoConflicts", ""),
            _ => conditions.raise("Conflicted", true, conflict),
        }
        match self.refusals.is_empty() && !conflict.is_empty() {
            true => conditions.repeat("Accepted", false, conflict),
            false => conditions.unless("Accepted", &self.refusals),
        }
        conditions.unless("ResolvedRefs", &self.unresolved);
        let programmed = if self.is_alpha() { "Ready" } else { "Programmed" };
        match conflict {
            [_, ..] => conditions.repeat(programmed, false, conflict),
            _ if self.serves() => conditions.served(programmed),
            _ if self.is_valid() => conditions.set(programmed, false, "Pending", GATEWAY_NOT_SERVED),
            _ => conditions.set(programmed, false, "Invalid", "it does not serve; see its other conditions"),
        }
        conditions.raise("OverlappingTLSConfig", true, self.overlap.as_slice());
        if self.escapes_validation && self.serves() {
            conditions.set("handclasp.rs/ClientsValidated", false, "NotHTTPS", NOT_VALIDATED);
        }
        let conditions = conditions.finish();
        if self.is_alpha() {
            let (protocol, hostname) =
                (self.protocol.map(Protocol::name), self.hostname.as_ref().map(HostPattern::to_string));
            return ListenerStatus::Alpha { port: self.port, protocol, hostname, conditions };
        }
        ListenerStatus::Named {
            name: self.name.clone(),
            supported_kinds: self.admits.kinds.iter().map(|kind| RouteKind { group: GROUP, kind }).collect(),
            attached_routes: self.attached_routes,
            conditions,
        }
    }

    fn is_alpha(&self) -> bool {
        self.owner.kind == Kind::AlphaGateway
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Protocol {
    Https,
    Tls,
    Http,
    Tcp,
    Udp,
}

impl Protocol {
    const ALL: [Self; 5] = [Self::Https, Self::Tls, Self::Http, Self::Tcp, Self::Udp];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Https => "HTTPS",
            Self::Tls => "TLS",
            Self::Http => "HTTP",
            Self::Tcp => "TCP",
            Self::Udp => "UDP",
        }
    }

    fn uses_tls(self) -> bool {
        matches!(self, Self::Https | Self::Tls)
    }

    /// An HTTPRoute of v1alpha1 is read for its certificate. No HTTP is routed.
    fn route_kinds(self, is_alpha: bool) -> &'static [&'static str] {
        match self {
            Self::Https if is_alpha => &["HTTPRoute"],
            Self::Tls => &["TLSRoute"],
            _ => &[],
        }
    }
}

pub(super) const GATEWAY_NOT_SERVED: &str = "the Gateway is not served; see its conditions";
pub(super) const NOT_VALIDATED: &str =
    "clients are not validated: `spec.tls.frontend.default` applies to HTTPS listeners only";
