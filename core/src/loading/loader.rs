//! One load, port by port.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::SystemTime;

use super::files::{FileCache, Scope, Visited};
use super::tables::Tables;
use super::trust::{TenantTrust, TrustLoader};
use super::{advice, backends, coalescing, tickets};
use crate::base::diagnostic::Diagnostics;
use crate::base::profile::Profile;
use crate::base::time::unix_seconds;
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
    resumption: Option<Resumption>,
    /// Ports that negotiate alike share these, which are costly to keep and to warm.
    profiles: HashMap<(String, Vec<u8>), Negotiating>,
}

type Negotiating = (Arc<Profile>, Arc<Providers>);

/// What the loader knows of one tenant, which no other port may draw on.
#[derive(Clone, Default)]
pub(crate) struct TenantMemory {
    trust: TenantTrust,
    /// When a tenant of its name last went out of service. Tickets from until then are void.
    closed_at: Option<SystemTime>,
}

impl TenantMemory {
    /// Lets go of all but what must still hold if it comes back.
    pub(crate) fn close(&mut self, now: SystemTime) {
        self.trust.close();
        self.closed_at = Some(now);
    }

    /// It has got the hostname of `other`, and may be that one under a new name.
    pub(crate) fn succeed(&mut self, other: &Self) {
        self.trust.succeed(&other.trust);
    }
}

impl Loader {
    /// Gives every ordinary port a state, in order. What cannot be loaded is reported, and left out or closed.
    ///
    /// Each [tenant](Loader::tenant) comes next, and then [`Loader::finish`].
    pub(crate) fn begin(
        &mut self,
        config: &Config,
        scope: Scope,
        now: SystemTime,
        found: &mut Diagnostics,
    ) -> Vec<PortState> {
        self.files.begin(scope, now);
        self.tables.0.begin();
        self.profiles.clear();
        self.files.key_store = config.key_store.clone();
        self.trust.begin(&config.ports.iter().map(PortConfig::resolved_name).collect());
        self.resumption = self.resumption(&config.tickets, now, found);
        config.ports.iter().map(|port| self.port(config, port, None, now, found)).collect()
    }

    pub(crate) fn finish(&mut self) {
        self.trust.finish();
        self.tables.0.finish();
        self.files.finish();
    }

    /// Runs `load`, in which [tenants](Loader::tenant) are loaded again while all other ports stay as they are.
    pub(crate) fn change<T>(
        &mut self,
        scope: Scope,
        now: SystemTime,
        load: impl FnOnce(&mut Self) -> T,
    ) -> T {
        self.files.begin_change(scope, now);
        let loaded = load(self);
        self.trust.finish();
        loaded
    }

    /// Loads the tenant of that name. With no `port`, it only lets go of what that had.
    pub(crate) fn tenant(
        &mut self,
        config: &Config,
        (name, port): (&Arc<str>, Option<&PortConfig>),
        memory: &mut TenantMemory,
        now: SystemTime,
        found: &mut Diagnostics,
    ) -> Option<PortState> {
        let mut own = Diagnostics::default();
        self.files.begin_tenant(name);
        self.tables.0.begin_tenant(name);
        let state = port.map(|port| self.port(config, port, Some(memory), now, &mut own));
        self.tables.0.finish_tenant(name);
        self.files.finish_tenant(name);
        found.extend(own.into_iter().map(|finding| finding.on_port(name)));
        state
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
        Some(Resumption { keys, lifetime: tickets.lifetime, not_before: 0 })
    }

    fn port(
        &mut self,
        config: &Config,
        port: &PortConfig,
        tenant: Option<&mut TenantMemory>,
        now: SystemTime,
        found: &mut Diagnostics,
    ) -> PortState {
        let name = port.resolved_name();
        let profile = port.profile.as_ref().expect("building a Config fills it in");
        let new = || (Arc::new(profile.clone()), Arc::new(Providers::new(profile)));
        let (profile, providers) = self
            .profiles
            .entry((profile.name().to_owned(), profile.canonical_bytes()))
            .or_insert_with(new)
            .clone();
        let validation = port.client_validation.as_ref().expect("building a Config fills it in");
        let not_before =
            tenant.as_ref().and_then(|tenant| tenant.closed_at).map_or(0, |at| unix_seconds(at) + 1);
        let clients = match tenant {
            Some(tenant) => {
                self.trust.tenant_policy(&mut tenant.trust, validation, &mut self.files, now, found)
            }
            None => self.trust.policy(name, validation, &mut self.files, now, found),
        };
        let socket = config.front_of(port).map_or(port, |front| &config.ports[front.at]);
        let route = |listener: &ListenerConfig| {
            let certificates = self.tables.of(listener, &mut self.files, found);
            let mut alpn = listener.alpn.as_ref().or(port.alpn.as_ref()).cloned().unwrap_or_default();
            let findings = [
                advice::uncovered(listener, &certificates, now),
                advice::backend_loop(socket, listener),
                advice::backend_undialable(listener),
                coalescing::prevent(config, (port, listener), &certificates, &mut alpn),
            ];
            found.extend(findings.into_iter().flatten().map(|finding| finding.on_port(name)));
            Route {
                listener: self.listener(listener, alpn, &profile, found),
                certificates,
                binding: Binding::new(name, listener.hostname.as_ref(), validation.mode, &profile),
            }
        };
        let routes = port.listeners.iter().map(route).collect();
        PortState {
            open: true,
            answers_challenges: config.acme.is_some(),
            addresses: port.addresses.clone(),
            handshake_timeout: config.limits.handshake_timeout,
            proxy_protocol: socket.proxy_protocol.clone(),
            routes,
            providers,
            profile,
            adherence: port.adherence,
            clients,
            resumption: self.resumption.clone().map(|resumption| Resumption { not_before, ..resumption }),
        }
    }

    fn listener(
        &mut self,
        listener: &ListenerConfig,
        alpn: Vec<Vec<u8>>,
        profile: &Arc<Profile>,
        found: &mut Diagnostics,
    ) -> Listener {
        Listener(Arc::new(ListenerFacts {
            name: listener.effective_name(),
            hostname: listener.hostname.clone(),
            mode: listener.mode,
            strict_sni: listener.strict_sni,
            export_keys: listener.export_keys,
            alpn,
            backends: backends::load(&listener.backends, profile, &mut self.files, found),
            send_proxy_protocol: listener.send_proxy_protocol,
            tags: listener.tags.clone(),
        }))
    }
}
