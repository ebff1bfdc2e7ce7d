//! The compiled, immutable state of a port. A reload builds a new one and swaps it in whole.

mod certificates;
mod listener;
mod offer;
mod pairs;
pub(crate) mod ticket;
pub(crate) mod trust;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

pub use certificates::CertificateMatch;
pub(crate) use certificates::{CertificateTable, NoCertificate};
pub use listener::{Backend, BackendTls, Listener};
pub(crate) use listener::{ClientCertificate, ListenerFacts};
pub(crate) use offer::Offer;
pub(crate) use pairs::Pairs;

use crate::base::name::Hostname;
use crate::base::profile::Profile;
use crate::base::trie::Trie;
use crate::config::{Adherence, ListenerMode, ProxyProtocol};
use crate::policy::ticket::{Binding, TicketKeys};
use crate::policy::trust::ClientPolicy;
use crate::tls::Providers;

#[derive(Debug)]
pub(crate) struct PortState {
    /// False once a reload has removed the port.
    pub(crate) open: bool,
    /// Whether the configuration has an ACME CA, whose validation may come to any port.
    pub(crate) answers_challenges: bool,
    pub(crate) addresses: Vec<SocketAddr>,
    pub(crate) handshake_timeout: Duration,
    pub(crate) proxy_protocol: Option<ProxyProtocol>,
    pub(crate) profile: Arc<Profile>,
    pub(crate) adherence: Option<Adherence>,
    pub(crate) providers: Arc<Providers>,
    pub(crate) clients: Arc<ClientPolicy>,
    pub(crate) resumption: Option<Resumption>,
    pub(crate) routes: Routes,
}

impl PortState {
    /// What is left for the connections of a removed port: its last policy, and no listener.
    pub(crate) fn retired(&self) -> Self {
        Self {
            open: false,
            answers_challenges: false,
            addresses: Vec::new(),
            handshake_timeout: self.handshake_timeout,
            proxy_protocol: self.proxy_protocol.clone(),
            profile: self.profile.clone(),
            adherence: self.adherence,
            providers: self.providers.clone(),
            clients: self.clients.clone(),
            resumption: None,
            routes: Routes::default(),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Resumption {
    pub(crate) keys: Arc<TicketKeys>,
    pub(crate) lifetime: Duration,
    /// In Unix seconds: no earlier handshake is resumed.
    pub(crate) not_before: u64,
}

/// A port's listeners by name.
#[derive(Debug, Default)]
pub(crate) struct Routes {
    all: Vec<Route>,
    by_name: Trie<usize>,
    catch_all: Option<usize>,
    /// Whether any leaves its names to tenants.
    pub(crate) delegates: bool,
}

impl Routes {
    /// The exact name, then the longest wildcard, then the listener with no hostname.
    pub(crate) fn find(&self, name: Option<&Hostname>) -> Option<&Route> {
        let named = name.and_then(|name| self.by_name.find(name).most_specific().copied());
        named.or(self.catch_all).map(|index| &self.all[index])
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Route> {
        self.all.iter()
    }
}

impl FromIterator<Route> for Routes {
    fn from_iter<I: IntoIterator<Item = Route>>(routes: I) -> Self {
        let mut table = Self { all: Vec::from_iter(routes), ..Self::default() };
        for (index, route) in table.all.iter().enumerate() {
            *route.listener.hostname().map_or(&mut table.catch_all, |name| table.by_name.slot(name)) =
                Some(index);
            table.delegates |= route.listener.mode() == ListenerMode::Delegate;
        }
        table
    }
}

/// A listener and what only handshakes need of it, which connections must not keep alive.
#[derive(Debug)]
pub(crate) struct Route {
    pub(crate) listener: Listener,
    pub(crate) certificates: Arc<CertificateTable>,
    pub(crate) binding: Binding,
}
