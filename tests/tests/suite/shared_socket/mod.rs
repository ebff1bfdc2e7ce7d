//! Tenants on one socket: ports with no address, behind a port that leaves names to them.

mod backends;
mod changes;
mod command;
mod crossing;
mod example;
mod fetched;
mod metrics;
mod names;
mod succession;

use handclasp::config::PortConfig;
use handclasp::{Diagnostics, Engine, Port, Session, Severity};
use handclasp_tests::client::Client;
use handclasp_tests::config;
use handclasp_tests::mtls::outcome;
use handclasp_tests::pair::connect;
use handclasp_tests::tenant::{Tenant, front};

const EDGE: &str = "edge";

/// The usual front, with the tenants `a` and `b` in its configuration.
struct Edge {
    engine: Engine,
    a: Tenant,
    b: Tenant,
}

impl Edge {
    fn new() -> Self {
        let (a, b) = (Tenant::new("a"), Tenant::new("b"));
        let engine = start([a.port(EDGE), b.port(EDGE)]);
        assert!(engine.diagnostics().is_empty(), "{}", engine.diagnostics());
        Self { engine, a, b }
    }

    fn port(&self) -> Port {
        self.engine.port(EDGE).unwrap()
    }

    fn says(&self, client: &Client, host: &str) -> String {
        says(&self.engine, client, host)
    }

    fn session(&self, client: &Client, host: &str) -> Session {
        connect(&self.port(), client, host).unwrap().session().clone()
    }

    /// With the usual front, and these tenants.
    fn reload(&self, tenants: impl IntoIterator<Item = PortConfig>) -> Vec<String> {
        errors(&self.engine.reload(config([front(EDGE)].into_iter().chain(tenants))))
    }

    fn put(&self, tenant: PortConfig) -> Vec<String> {
        errors(&self.engine.put_port(tenant))
    }
}

fn start(tenants: impl IntoIterator<Item = PortConfig>) -> Engine {
    Engine::new(config([front(EDGE)].into_iter().chain(tenants))).unwrap()
}

fn says(engine: &Engine, client: &Client, host: &str) -> String {
    outcome(&connect(&engine.port(EDGE).unwrap(), client, host))
}

/// Each as its port and its code.
fn errors(found: &Diagnostics) -> Vec<String> {
    let errors = found.iter().filter(|each| each.severity() == Severity::Error);
    errors.map(|each| format!("{}: {}", each.port().unwrap_or("?"), each.code())).collect()
}

const NONE: [&str; 0] = [];
