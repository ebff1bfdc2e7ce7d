//! The checks of one tenant that need no file and no other tenant. They run at a load, so that it fails alone.

use super::validate::{self, Defaults};
use super::{
    CertificateFiles, ClientMode, Config, Front, Key, ListenerConfig, ListenerMode, PortConfig, acme, counts,
};
use crate::base::diagnostic::{Diagnostic, Diagnostics};

impl Config {
    /// The tenant with its defaults filled in, or nothing if an error has gone to `found`.
    pub(crate) fn resolve_tenant(&self, stated: &PortConfig, found: &mut Diagnostics) -> Option<PortConfig> {
        let (mut own, mut port) = (Diagnostics::from_iter(stated.faults.iter().cloned()), stated.clone());
        own.extend(counts::check_tenant(stated));
        match self.place(stated) {
            Ok(front) if own.is_empty() => self.fill_in(&mut port, &self.ports[front.at], &mut own),
            place => own.extend(place.err().filter(|_| stated.faults.is_empty())),
        }
        let is_sound = !own.has_errors();
        found.extend(own.into_iter().map(|finding| finding.on_port(stated.resolved_name())));
        is_sound.then_some(port)
    }

    /// The port that a tenant is behind, if that leaves it all its names.
    fn place(&self, tenant: &PortConfig) -> Result<&Front, Diagnostic> {
        let error =
            |code, message: String, remedy: &str| Diagnostic::error(code, message, remedy).at(&tenant.origin);
        let Some(via) = &tenant.via else {
            let remedy = "call `via` on it; any other port changes by a reload";
            return Err(error("not_a_tenant", "only a tenant can be put by itself".into(), remedy));
        };
        let name = tenant.resolved_name();
        if name.is_empty() || self.names.contains(name) {
            let message = "a tenant needs a name that no other port has".into();
            return Err(error("duplicate_port_name", message, "give it its own `name`"));
        }
        let Some(front) = self.fronts.get(via) else {
            let message =
                format!("it is reached via `{via}`, and no port of that name has a `delegate` listener");
            let remedy =
                "correct `via`, or give that port a listener with `mode: delegate`; a tenant has no tenants";
            return Err(error("no_front", message, remedy));
        };
        for listener in &tenant.listeners {
            let (fault, remedy) = match &listener.hostname {
                _ if listener.mode == ListenerMode::Delegate => {
                    ("delegates, but a tenant has no tenants", "put each tenant behind the port that listens")
                }
                None => ("has no hostname, and a tenant is reached only by name", "give it a `hostname`"),
                Some(hostname) if !front.delegates(hostname) => (
                    "has a hostname that its front does not delegate, or only in part",
                    "correct `hostname`, or have a `delegate` listener of the port in `via` take all of its names",
                ),
                Some(_) => continue,
            };
            let message = format!("listener {} {fault}", listener.effective_name());
            return Err(Diagnostic::error("name_not_delegated", message, remedy).at(&listener.origin));
        }
        Ok(front)
    }

    /// The table of the socket that `port` is on, if that has tenants.
    pub(crate) fn front_of(&self, port: &PortConfig) -> Option<&Front> {
        self.fronts.get(port.via.as_deref().unwrap_or(port.resolved_name()))
    }

    fn fill_in(&self, port: &mut PortConfig, front: &PortConfig, found: &mut Diagnostics) {
        let origin = port.origin.clone();
        let mut error = |code, message: &str, remedy: &str| {
            found.push(Diagnostic::error(code, message, remedy).at(&origin))
        };
        if !port.addresses.is_empty() || port.proxy_protocol.is_some() {
            let message = "a tenant has no socket of its own, so no `listen` and no `accept_proxy_protocol`";
            error("invalid_tenant", message, "leave them to the port in `via`");
        }
        // Neither answer is safe to assume: the operator's CA must not open a tenant, and silence must not open it to all.
        let mut around = front.client_validation.iter().chain(&self.client_validation);
        if port.client_validation.is_none()
            && !port.stated.own.has(Key::Block)
            && around.any(|each| each.mode != ClientMode::None)
        {
            let message = "it has no `client_validation`, and a tenant inherits no one's CAs";
            error("no_trust", message, "give it its own, or write `client_validation: {mode: none}`");
        }
        let entries = || port.listeners.iter().flat_map(ListenerConfig::entries);
        let ordered = entries().flat_map(|entry| match &entry.files {
            CertificateFiles::Acme(names) => &names[..],
            _ => &[],
        });
        for name in ordered.filter(|name| !port.takes(name)) {
            let message = format!("`acme` lists {name}, which is none of this tenant's names");
            error("invalid_certificate_entry", &message, "remove it, or give the tenant a listener for it");
        }
        if self.state_dir.is_none() && port.client_validation.iter().any(|each| !each.crl_urls.is_empty()) {
            found.push(validate::no_state_dir().at(&origin));
        }
        acme::validate_entries(entries(), self.acme.as_ref(), found);
        let defaults = Defaults {
            profile: front.profile.as_ref().expect("building a Config fills it in"),
            tls_keys: front.stated_tls.own.unwrap_or(front.stated_tls.default),
            alpn: front.alpn.as_ref(),
            client_validation: self.client_validation.as_ref(),
            cluster: self.cluster.as_ref(),
        };
        validate::resolve_port(port, &defaults, found);
    }
}
