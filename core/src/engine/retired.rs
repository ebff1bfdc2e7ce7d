//! What reloads have replaced. It is held until no handshake does, so that it is never a worker that frees a large table.

use std::sync::Arc;

use crate::handshake::Port;
use crate::policy::PortState;
use crate::policy::trust::ClientPolicy;

#[derive(Default)]
pub(super) struct Retired {
    states: Vec<Arc<PortState>>,
    policies: Vec<Arc<ClientPolicy>>,
}

impl Retired {
    pub(super) fn replace(&mut self, port: Port, state: PortState) -> Port {
        let old = port.replace(state);
        if !Arc::ptr_eq(&old.clients, &port.state().clients) {
            self.policies.push(old.clients.clone());
        }
        self.states.push(old);
        port
    }

    pub(super) fn free_unused(&mut self) {
        self.states.retain(|state| Arc::strong_count(state) > 1);
        self.policies.retain(|policy| Arc::strong_count(policy) > 1);
    }
}
