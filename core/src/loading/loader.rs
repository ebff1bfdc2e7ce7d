//! One load, port by port.

use std::sync::Arc;
use std::time::SystemTime;

use super::files::{FileCache, Scope};
use super::tables::Tables;
use super::trust::TrustLoader;
use super::{advice, backends, tickets};
use crate::base::diagnostic::Diagnostics;
use crate::base::profile::Profile;
use crate::config::{Config, ListenerConfig, PortConfig, Tickets};
use crate::policy::ticket::{Binding, TicketKeys};
use crate::policy::{Listener, ListenerFacts, PortState, Resumption, Route};
use crate::tls::Providers;

/// What outlives a reload: the last good content of each file, and the random ticket keys.
#[derive(Clone, Default)]
pub(crate) struct Loader {
    pub(crate) files: FileCache,
    tables: Tables,
    pub(crate) trust: TrustLoader,
    random_keys: Option<Arc<TicketKeys>>,
}

impl Loader {
    /// Gives every port a state, in order. What cannot be loaded is reported, and left out or closed.
    pub(crate) fn load(
        &mut self,
        config: &Config,
        scope: Scope,
        now: SystemTime,
        found: &mut Diagnostics,
    ) -> Vec<PortState> {
        self.files.begin(scope, now);
        self.files.key_store = config.key_store.clone();
        self.trust.begin(&config.ports.iter().map(PortConfig::resolved_name).collect());
        let resumption = self.resumption(&config.tickets, now, found);
        let states =
            config.ports.iter().map(|port| self.port(config, port, resumption.clone(), now, found)).collect();
        self.trust.finish();
        self.tables.finish();
        self.files.finish();
        found.extend(self.files.supplied.findings.clone());
        states
    }

    fn resumption(
        &mut self,
        tickets: &Tickets,
        now: SystemTime,
        found: &mut Diagnostics,
    ) -> Option<Resumption> {
        let keys = match &tickets.keys {
            _ if !tickets.are_enabled() => return None,
            Some(source) => tickets::from_file(source, &mut self.files, now, found)?,
            None => self.random_keys.get_or_insert_with(|| Arc::new(TicketKeys::random(now))).clone(),
        };
        Some(Resumption { keys, lifetime: tickets.lifetime })
    }

    fn port(
        &mut self,
        config: &Config,
        port: &PortConfig,
        resumption: Option<Resumption>,
        now: SystemTime,
        found: &mut Diagnostics,
    ) -> PortState {
        let name = port.resolved_name();
        let profile = Arc::new(port.profile.clone().expect("building a Config fills it in"));
        let validation = port.client_validation.as_ref().expect("building a Config fills it in");
        let clients = self.trust.policy(name, validation, &mut self.files, now, found);
        let route = |listener: &ListenerConfig| {
            let certificates = self.tables.of(listener, &mut self.files, found);
            let findings =
                [advice::uncovered(listener, &certificates, now), advice::backend_loop(port, listener)];
            found.extend(findings.into_iter().flatten().map(|finding| finding.on_port(name)));
            Route {
                listener: self.listener(port, listener, &profile, found),
                certificates,
                binding: Binding::new(name, listener.hostname.as_ref(), validation.mode, &profile),
            }
        };
        PortState {
            open: true,
            answers_challenges: config.acme.is_some(),
            addresses: port.addresses.clone(),
            handshake_timeout: config.limits.handshake_timeout,
            proxy_protocol: port.proxy_protocol.clone(),
            routes: port.listeners.iter().map(route).collect(),
            providers: Arc::new(Providers::new(&profile)),
            profile,
            adherence: port.adherence,
            clients,
            resumption,
        }
    }

    fn listener(
        &mut self,
        port: &PortConfig,
        listener: &ListenerConfig,
        profile: &Arc<Profile>,
        found: &mut Diagnostics,
    ) -> Listener {
        Listener(Arc::new(ListenerFacts {
            name: listener.effective_name(),
            hostname: listener.hostname.clone(),
            mode: listener.mode,
            strict_sni: listener.strict_sni,
            export_keys: listener.export_keys,
            alpn: listener.alpn.as_ref().or(port.alpn.as_ref()).cloned().unwrap_or_default(),
            backends: backends::load(&listener.backends, profile, &mut self.files, found),
            send_proxy_protocol: listener.send_proxy_protocol,
            tags: listener.tags.clone(),
        }))
    }
}
