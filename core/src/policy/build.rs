//! From a configuration and its files to the state of each port.

use std::sync::Arc;
use std::time::SystemTime;

use super::listener::{Backend, BackendTls, Listener, ListenerFacts};
use super::tables::Tables;
use super::{PortState, Resumption, Route, coverage, loops};
use crate::base::diagnostic::Diagnostics;
use crate::base::profile::Profile;
use crate::config::{
    BackendAddress, BackendConfig, BackendTlsConfig, Config, ListenerConfig, PortConfig, Tickets,
};
use crate::file_cache::{self, Access, FileCache, Scope, TrustFile};
use crate::pki::key_files;
use crate::pki::x509::Fingerprint;
use crate::policy::ticket::{self, Binding, TicketKeyFile, TicketKeys};
use crate::policy::trust::TrustLoader;
use crate::tls::Providers;

/// What outlives a reload: the last good content of each file, and the random ticket keys.
#[derive(Clone, Default)]
pub(crate) struct Compiler {
    pub(crate) files: FileCache,
    tables: Tables,
    pub(crate) trust: TrustLoader,
    random_keys: Option<Arc<TicketKeys>>,
}

impl Compiler {
    /// Gives every port a state, in order. What cannot be loaded is reported, and left out or closed.
    pub(crate) fn compile(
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
        self.tables.finish();
        self.files.finish();
        found.extend(self.files.supplied.findings.clone());
        states
    }

    /// A key file that cannot be read, or that anyone can write, turns resumption off.
    fn resumption(
        &mut self,
        tickets: &Tickets,
        now: SystemTime,
        found: &mut Diagnostics,
    ) -> Option<Resumption> {
        let keys = match &tickets.keys {
            _ if !tickets.are_enabled() => return None,
            Some(source) => {
                let parse = |bytes: &[u8], origin: &_| {
                    Ok(TicketKeys::from_file(&TicketKeyFile::parse(bytes, origin)?))
                };
                let keys = self.files.load(source, key_files::SMALL_LIMIT, parse, found)?;
                let access = file_cache::access_of_others(source);
                let findings =
                    ticket::advice::on_file(&keys, access, now).map(|each| each.at(&source.origin()));
                found.extend(findings);
                Some(keys).filter(|_| access != Access::Write)?
            }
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
            found.extend(
                coverage::uncovered(listener, &certificates, now).map(|warning| warning.on_port(name)),
            );
            found.extend(loops::to_own_port(port, listener));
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
            backends: self.backends(&listener.backends, profile, found),
            send_proxy_protocol: listener.send_proxy_protocol,
            tags: listener.tags.clone(),
        }))
    }

    /// The endpoints of one Service share their TLS, whose CAs may be large.
    fn backends(
        &mut self,
        all: &[BackendConfig],
        profile: &Arc<Profile>,
        found: &mut Diagnostics,
    ) -> Vec<Backend> {
        let name = |each: &BackendConfig| each.tls.as_ref()?.name_for(&each.address);
        let mut backends = Vec::with_capacity(all.len());
        for alike in all.chunk_by(|a, b| a.tls == b.tls && name(a).is_some() && name(a) == name(b)) {
            let first = self.backend(&alike[0], profile, found);
            backends.extend(alike.iter().map(|each| match first.tls {
                Some(_) => Backend { address: each.address.clone(), weight: each.weight, ..first.clone() },
                None => Backend { weight: each.weight, ..first.clone() },
            }));
        }
        backends
    }

    /// A backend whose TLS cannot be set up refuses its share: it never falls back to plaintext.
    fn backend(
        &mut self,
        backend: &BackendConfig,
        profile: &Arc<Profile>,
        found: &mut Diagnostics,
    ) -> Backend {
        let (address, tls) =
            match backend.tls.as_ref().map(|tls| self.backend_tls(backend, tls, profile, found)) {
                Some(None) => (BackendAddress::Refuse, None),
                tls => (backend.address.clone(), tls.flatten().map(Arc::new)),
            };
        Backend { address, weight: backend.weight, tls }
    }

    fn backend_tls(
        &mut self,
        backend: &BackendConfig,
        tls: &BackendTlsConfig,
        profile: &Arc<Profile>,
        found: &mut Diagnostics,
    ) -> Option<BackendTls> {
        let load = |source| {
            let (TrustFile { good, remains }, fault) =
                self.files.load_trusted(source, key_files::server_cas, None);
            found.extend(fault);
            let mut cas = good?.to_vec();
            cas.retain(|ca| remains.as_ref().is_none_or(|left| left.whole.contains(&Fingerprint::of(ca))));
            Some(cas)
        };
        let cas = Vec::from_iter(tls.cas.iter().map(load));
        let certificate = match &tls.certificate {
            Some((chain, key)) => Some(self.files.client_certificate(chain, key.as_ref(), found)?),
            None => None,
        };
        Some(BackendTls {
            profile: profile.clone(),
            server_name: tls.name_for(&backend.address)?,
            cas: Some(cas.into_iter().collect::<Option<Vec<_>>>()?.concat())
                .filter(|cas| tls.system_roots || !cas.is_empty())?,
            system_roots: tls.system_roots,
            dns_names: tls.dns_names.clone(),
            uris: tls.uris.clone(),
            certificate,
        })
    }
}
