//! A port with tenants, each of which has a client CA of its own.

use handclasp::config::{ClientValidation, ListenerConfig, ListenerMode, PortConfig};

use crate::client::Client;
use crate::pki::{Ca, Leaf};

/// A customer whose port has its `name`, and serves `NAME.saas.test`.
#[derive(Debug)]
pub struct Tenant {
    pub name: String,
    pub host: String,
    pub ca: Ca,
    /// A client certificate of that CA.
    pub member: Leaf,
    pub server: Leaf,
}

impl Tenant {
    /// Its server certificate covers every other tenant too, which must get no one anywhere.
    pub fn new(name: &str) -> Self {
        let (ca, host) = (Ca::new(&format!("{name} CA")), format!("{name}.saas.test"));
        Self { name: name.into(), host, member: ca.client(name), server: ca.server(&["*.saas.test"]), ca }
    }

    /// Behind the port `front`, for its own clients only.
    pub fn port(&self, front: &str) -> PortConfig {
        self.bare(front)
            .client_validation(ClientValidation::require(self.ca.source()))
            .listener(self.listener())
    }

    /// With no listener and no word on clients.
    pub fn bare(&self, front: &str) -> PortConfig {
        PortConfig::named(&self.name).via(front)
    }

    pub fn listener(&self) -> ListenerConfig {
        ListenerConfig::new().hostname(self.host.parse().unwrap()).certificate(self.server.certificate())
    }

    /// One that shows `member`, and has no tickets yet.
    pub fn client(&self) -> Client {
        Client::default().presenting(&self.member)
    }
}

/// A port that leaves `*.saas.test` to tenants, and serves every other name to anyone.
pub fn front(name: &str) -> PortConfig {
    let own = Ca::new("operator").server(&["www.test", "*.saas.test"]).certificate();
    PortConfig::named(name).certificate(own).listener(delegating("*.saas.test"))
}

pub fn delegating(hostname: &str) -> ListenerConfig {
    ListenerConfig::new().hostname(hostname.parse().unwrap()).mode(ListenerMode::Delegate)
}
