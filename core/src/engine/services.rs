//! All of an engine's servers, listeners and acceptors at once.

use super::Engine;
use crate::admission::EngineStats;

impl Engine {
    /// Begins to stop every [`Server`](crate::server::Server), and on tokio every listener and acceptor, and returns.
    ///
    /// Each does as for its own `shutdown`: it accepts for `shutdown_delay`, and its connections then get
    /// `drain_timeout` to finish. One that is made later begins to stop at once. On tokio, `drained` waits for them all.
    ///
    /// ```
    /// # let engine = handclasp_tests::engine();
    /// # let (server, _) = handclasp_tests::wire::echo_server(&engine, 1);
    /// engine.shutdown();
    /// assert!(!server.is_ready());
    /// server.join()?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn shutdown(&self) {
        self.admission().roster.shut_down();
    }

    /// What its drivers count together. Each server, acceptor and [`Port`](crate::Port) has counters of its own.
    pub fn stats(&self) -> EngineStats {
        self.admission().stats()
    }
}
