//! Ports whose client validation a reload has weakened. A file that was cut short can do that as well as a decision.

use std::net::SocketAddr;

use crate::base::diagnostic::Diagnostic;
use crate::config::ClientMode;
use crate::engine::Engine;
use crate::handshake::Port;

/// Each port's name, addresses and mode at one moment.
pub(super) struct Modes(Vec<(String, Vec<SocketAddr>, ClientMode)>);

impl Modes {
    pub(super) fn of(engine: &Engine) -> Self {
        let describe = |port: &Port| (port.name().to_owned(), port.addresses().to_vec(), port.client_mode());
        Self(engine.ports().iter().map(describe).collect())
    }

    /// A warning for each port that asks less than the `earlier` one of its name or address.
    pub(super) fn weaker_than(&self, earlier: &Self) -> impl Iterator<Item = Diagnostic> {
        self.0.iter().filter_map(|(name, addresses, mode)| {
            let shared = |address: &SocketAddr| address.port() != 0 && addresses.contains(address);
            let (.., before) = earlier.0.iter().find(|(other, addresses, before)| {
                strictness(*before) > strictness(*mode) && (other == name || addresses.iter().any(shared))
            })?;
            let message = format!("its client validation has gone from `{before}` to `{mode}`");
            let remedy = "if that is not meant, restore `client_validation`";
            Some(Diagnostic::warning("validation_weakened", message, remedy).on_port(name))
        })
    }
}

fn strictness(mode: ClientMode) -> u8 {
    match mode {
        ClientMode::None => 0,
        ClientMode::InsecureFallback => 1,
        ClientMode::Optional => 2,
        ClientMode::Require => 3,
    }
}
