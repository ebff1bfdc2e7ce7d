//! What a watcher needs of an engine.

use std::time::SystemTime;

use super::Engine;
use crate::config::Config;
use crate::store::{Hints, Scope, Store};

impl Engine {
    /// Whether a reload would change anything.
    pub(crate) fn poll_files(&self, hints: &Hints) -> bool {
        self.with_store(|store| store.poll(hints, SystemTime::now()))
    }

    /// Reloads, taking folders as [`Engine::poll_files`] left them.
    pub(crate) fn reload_polled(&self, config: Option<Config>) {
        self.0.reloader.lock().run(&self.0, config, Scope::Polled);
    }

    pub(crate) fn with_store<T>(&self, look: impl FnOnce(&mut Store) -> T) -> T {
        look(&mut self.0.reloader.lock().compiler.store)
    }

    /// Frees what the last reloads replaced, if the handshakes that held it have ended.
    pub(crate) fn free_retired(&self) {
        self.0.reloader.lock().free_unused();
    }
}
