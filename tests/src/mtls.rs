//! What tests of client validation share.

use std::time::{Duration, SystemTime};

use handclasp::config::{ClientValidation, Config, PortConfig, Source};
use handclasp::{Engine, Failure, Moment, Port, Session, Verdict, Version};
use rcgen::KeyPair;

use crate::client::{Client, Offer};
use crate::pair::{Meeting, Pair, Refused};
use crate::pki::{Ca, Leaf, client_params};

pub const NAME: &str = "a.test";

/// An engine with one port, whose client validation and clock a test changes.
#[derive(Debug)]
pub struct Gate {
    pub engine: Engine,
    pub now: Moment,
    pub server: Leaf,
}

impl Gate {
    pub fn new(validation: ClientValidation) -> Self {
        let server = Ca::new("servers").server(&[NAME]);
        let engine = Engine::new(crate::config([port_config("gate", &server, validation)])).unwrap();
        Self { engine, now: Moment::now(), server }
    }

    pub fn port(&self) -> Port {
        self.engine.port("gate").unwrap()
    }

    pub fn set(&self, validation: ClientValidation) {
        self.reload(crate::config([port_config("gate", &self.server, validation)]));
    }

    /// What `config` leaves out is meant to go.
    pub fn reload(&self, config: Config) {
        let found = self.engine.reload(config.known_whole());
        assert!(!found.has_errors(), "{found}");
    }

    pub fn wait(&mut self, time: Duration) {
        self.now = self.now + time;
    }

    pub fn meet(&self, client: &Client) -> Meeting {
        Meeting::new(&self.port(), client, NAME, self.now)
    }

    /// See [`describe`].
    pub fn says(&self, client: &Client) -> String {
        outcome(&self.meet(client).finish())
    }
}

pub fn port_config(name: &str, server: &Leaf, validation: ClientValidation) -> PortConfig {
    PortConfig::named(name).certificate(server.certificate()).client_validation(validation)
}

/// See [`describe`].
pub fn outcome(result: &Result<Pair, Refused>) -> String {
    describe(result.as_ref().map(Pair::session).map_err(|refused| &refused.failure))
}

/// A handshake in a few words: `verified`, `resumed none`, `unverified expired`, `refused revoked`.
pub fn describe(result: Result<&Session, &Failure>) -> String {
    match result {
        Ok(session) if session.resumed() => format!("resumed {}", words(session.client())),
        Ok(session) => words(session.client()),
        Err(failure) => {
            format!(
                "refused {}",
                failure.rejection().map_or(failure.kind().name(), |why| why.reason().name())
            )
        }
    }
}

fn words(verdict: &Verdict) -> String {
    match verdict {
        Verdict::Unverified(why) => format!("unverified {}", why.reason().name()),
        other => other.status().to_owned(),
    }
}

/// A client of one version of TLS, with no tickets yet.
pub fn client<'a>(version: Version, leaf: impl Into<Option<&'a Leaf>>) -> Client {
    let client = Offer::only(version).client();
    client.present(leaf.into());
    client
}

/// A client certificate that expires at `time`.
pub fn expiring(ca: &Ca, name: &str, time: SystemTime) -> Leaf {
    let mut params = client_params(name);
    params.not_after = time.into();
    ca.issue(params, &KeyPair::generate().unwrap())
}

pub fn crl(ca: &Ca, revoked: &[&Leaf]) -> Source {
    Source::bytes("crl", ca.crl(revoked))
}
