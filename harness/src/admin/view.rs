//! The running server, as the admin port sees it.

use std::fmt;
use std::sync::Arc;

use handclasp::Engine;
use handclasp::server::Server;

use crate::state::State;

pub(crate) struct View {
    pub(crate) engine: Engine,
    pub(crate) server: Arc<Server>,
    pub(crate) state: Arc<State>,
    /// None without an access log.
    pub(crate) access_lines_lost: Option<fn() -> u64>,
}

impl View {
    pub(super) fn is_ready(&self) -> bool {
        self.server.is_ready() && self.state.is_cluster_ready.get().is_none_or(|is_ready| is_ready())
    }
}

impl fmt::Debug for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("View").finish_non_exhaustive()
    }
}
