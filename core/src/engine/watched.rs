//! What a watcher needs of an engine.

use std::time::SystemTime;

use super::Engine;
use crate::config::Config;
use crate::file_cache::{FileCache, Hints, Scope};

impl Engine {
    /// Whether a reload would change anything.
    pub(crate) fn poll_files(&self, hints: &Hints) -> bool {
        self.with_file_cache(|cache| cache.poll(hints, SystemTime::now()))
    }

    /// Reloads, taking folders as [`Engine::poll_files`] left them.
    pub(crate) fn reload_polled(&self, config: Option<Config>) {
        self.0.reloader.lock().run(&self.0.published, config, Scope::Polled);
    }

    pub(crate) fn with_file_cache<T>(&self, look: impl FnOnce(&mut FileCache) -> T) -> T {
        look(&mut self.0.reloader.lock().compiler.files)
    }

    /// Frees what the last reloads replaced, if the handshakes that held it have ended.
    pub(crate) fn free_retired(&self) {
        self.0.reloader.lock().free_unused();
    }
}
