//! Gateway API objects: their statuses, and what a client then meets.

mod client_validation;
mod cluster;
mod command;
mod forwarding;
mod listeners;
mod manifests;
mod revocation;
mod routes;
mod slips;
mod tenants;
mod unmet;
mod wire;

use handclasp::gateway::{Manifests, Options, Translation};
use handclasp::{Diagnostics, Engine, FailureKind, Port};
use handclasp_tests::client::Client;
use handclasp_tests::manifest::{api, secret};
use handclasp_tests::pair::connect;
use handclasp_tests::pki::{Ca, Leaf};
use serde_json::Value;

/// Manifests, translated and loaded into an engine.
struct Applied {
    engine: Engine,
    objects: Vec<Value>,
    diagnostics: Diagnostics,
}

fn apply(documents: &[String]) -> Applied {
    let mut manifests = Manifests::new();
    manifests.add(documents.concat(), "test.yaml").unwrap();
    load(manifests.translate(&Options::new()).unwrap())
}

fn in_cluster(documents: &[String], options: Options) -> Applied {
    let mut manifests = Manifests::new();
    manifests
        .add(documents.concat() + &api("GatewayClass", "any", "controllerName: test/ours"), "cluster")
        .unwrap();
    load(manifests.translate_cluster(&options.controller_name("test/ours")))
}

fn load(Translation { config, statuses, .. }: Translation) -> Applied {
    let config = config.build().unwrap();
    Applied {
        diagnostics: config.diagnostics().clone(),
        engine: Engine::new_despite_errors(config),
        objects: statuses.iter().map(|status| serde_json::from_str(&status.to_json()).unwrap()).collect(),
    }
}

impl Applied {
    #[track_caller]
    fn status(&self, name: &str) -> &Value {
        &self.objects.iter().find(|object| object["metadata"]["name"] == name).expect(name)["status"]
    }

    /// A listener of the Gateway, or `set/listener`.
    #[track_caller]
    fn listener(&self, name: &str) -> &Value {
        let (owner, name) = name.split_once('/').unwrap_or(("edge", name));
        self.status(owner)["listeners"]
            .as_array()
            .unwrap()
            .iter()
            .find(|each| each["name"] == name)
            .expect(name)
    }

    #[track_caller]
    fn port(&self, number: u16) -> Port {
        self.engine
            .ports()
            .into_iter()
            .find(|port| port.name() == number.to_string())
            .expect("the port is open")
    }

    #[track_caller]
    fn assert_serves(&self, port: u16, name: &str, leaf: &Leaf) {
        let pair = connect(&self.port(port), &Client::default(), name).unwrap();
        assert!(pair.served() == &leaf.chain[0], "{name} got another certificate");
    }

    #[track_caller]
    fn assert_closes(&self, port: u16, name: &str) {
        let refused = connect(&self.port(port), &Client::default(), name).unwrap_err();
        assert_eq!((refused.failure.kind(), refused.alert()), (FailureKind::ListenerClosed, None), "{name}");
    }

    fn count(&self, code: &str) -> usize {
        self.diagnostics.iter().filter(|found| found.code() == code).count()
    }
}

fn leaf(names: &[&str]) -> Leaf {
    Ca::new("servers").server(names)
}

/// The Secret `default/cert`.
fn cert() -> String {
    secret("cert", &leaf(&["cert.test"]))
}

const HEALTHY: &str = "Accepted=True/Accepted Programmed=True/Programmed ResolvedRefs=True/ResolvedRefs Conflicted=False/NoConflicts";
const NO_SNI: &str = "127.0.0.1";
