//! What a watcher needs of an engine.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::Engine;
use crate::base::diagnostic::{Diagnostics, Severity};
use crate::config::{ClientValidation, Config, ConfigFile};
use crate::loading::files::{FileCache, Hints, Scope};

impl Engine {
    /// Whether a reload would change anything.
    pub(crate) fn poll_files(&self, hints: &Hints) -> bool {
        self.with_file_cache(|cache| cache.poll(hints, SystemTime::now()))
    }

    /// `config`, unless a reload would refuse it.
    pub(crate) fn check(&self, config: Config) -> Result<Config, Diagnostics> {
        let reloader = self.0.reloader.lock();
        reloader.guard.objections(&config, reloader.around(self.hooks())).map_or(Ok(config), Err)
    }

    /// Reloads, taking folders as [`Engine::poll_files`] left them.
    pub(crate) fn reload_polled(&self, config: Option<Config>) {
        self.0.reloader.lock().run(&self.0.published, config, Scope::Polled);
    }

    /// Records whether some file's content on disk is not in force.
    pub(crate) fn set_waiting(&self, is_waiting: bool) {
        self.0.history.lock().set_waiting(is_waiting);
    }

    /// It moves whenever the files that the engine names may have.
    pub(crate) fn changes(&self) -> u64 {
        self.generation() + self.0.published.tenants.load().changes
    }

    /// The files of client CAs, pins, CRLs and tenants that have an error, so that what they say now is not in force.
    pub(crate) fn faulty_trust_files(&self) -> BTreeSet<PathBuf> {
        let (found, reloader) = (self.diagnostics(), self.0.reloader.lock());
        let (faulty, ports) =
            (files_at_fault(&found), reloader.config.ports.iter().chain(reloader.tenants.in_force()));
        let sources = ports.flat_map(|port| &port.client_validation).flat_map(ClientValidation::sources);
        let of_trust = sources.filter_map(|source| faulty.get(source.origin().file()?).copied());
        of_trust.chain(reloader.tenants.verdicts().flat_map(files_at_fault)).map(Path::to_path_buf).collect()
    }

    pub(crate) fn files_read(&self) -> Vec<ConfigFile> {
        self.0.reloader.lock().config.read.clone()
    }

    pub(crate) fn with_file_cache<T>(&self, look: impl FnOnce(&mut FileCache) -> T) -> T {
        look(&mut self.0.reloader.lock().loader.files)
    }

    /// Frees what the last reloads replaced, if the handshakes that held it have ended.
    pub(crate) fn free_retired(&self) {
        self.0.reloader.lock().free_unused();
    }
}

/// Those that an error points at.
pub(crate) fn files_at_fault(found: &Diagnostics) -> BTreeSet<&Path> {
    let errors = found.iter().filter(|each| each.severity() == Severity::Error);
    errors.filter_map(|error| error.origin().file()).collect()
}
