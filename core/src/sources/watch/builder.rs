//! A watcher's settings, and what it reports.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use super::inputs::Inputs;
use crate::base::diagnostic::Diagnostics;
use crate::config::Config;
use crate::engine::Engine;

/// Sets up a [`Watcher`](super::Watcher).
#[must_use]
pub struct WatcherBuilder {
    pub(super) engine: Engine,
    pub(super) inputs: Option<Inputs>,
    pub(super) on_reload: Box<dyn FnMut(&Reload) + Send>,
    pub(super) detection: Detection,
}

impl WatcherBuilder {
    /// Follows the configuration too. `load` is called at the start and whenever one of `paths` changes: a file,
    /// or a `.yaml`, `.yml` or `.json` file in a folder.
    ///
    /// While `load` fails, or gives what [`Engine::reload`] would refuse, the last good configuration stays in force and
    /// its files are still followed. `load` owns the configuration: its next result replaces any that you gave the engine.
    /// If its error points at a file that is not followed for it, it is called again at each poll.
    ///
    /// Have it pass each of `paths` to this library's readers: `from_yaml_file`, `from_openshift_file`,
    /// `Manifests::add_path` or `ConfigFile::read_all`. They then see a broken or half-written file as it last was,
    /// so that it holds up no other, and `load` may be called several times for one change.
    /// If it reads the disk itself, all files wait for that one.
    pub fn config(
        mut self,
        paths: impl IntoIterator<Item = impl Into<PathBuf>>,
        mut load: impl FnMut() -> Result<Config, Diagnostics> + Send + 'static,
    ) -> Self {
        let engine = self.engine.clone();
        let load = move || engine.check(load()?);
        self.inputs =
            Some(Inputs::new(paths.into_iter().map(Into::into).collect(), self.engine.files_read(), load));
        self
    }

    /// Is called on the watcher's thread after each reload. Without one, new errors and warnings go to `tracing`.
    pub fn on_reload(mut self, callback: impl FnMut(&Reload) + Send + 'static) -> Self {
        self.on_reload = Box::new(callback);
        self
    }

    /// Sets how changes are noticed.
    pub fn detection(mut self, detection: Detection) -> Self {
        self.detection = detection;
        self
    }
}

impl fmt::Debug for WatcherBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WatcherBuilder").field("detection", &self.detection).finish_non_exhaustive()
    }
}

/// How a [`Watcher`](super::Watcher) notices changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Detection {
    /// File events, backed up by polling.
    #[default]
    Events,
    /// Polling alone.
    Polling,
    /// It does not: only [`Watcher::reload`](super::Watcher::reload) reloads.
    Manual,
}

/// What came of one reload by a [`Watcher`](super::Watcher).
#[derive(Clone, Debug)]
pub struct Reload {
    pub(super) requested: bool,
    pub(super) config_rejected: bool,
    pub(super) diagnostics: Diagnostics,
    pub(super) own: Diagnostics,
    pub(super) duration: Duration,
    pub(super) waiting: Vec<PathBuf>,
}

impl Reload {
    /// Whether [`Watcher::reload`](super::Watcher::reload) asked for it.
    pub fn was_requested(&self) -> bool {
        self.requested
    }

    /// Whether the configuration on disk is broken, so that the last good version of it, or of a part, is in force.
    pub fn config_rejected(&self) -> bool {
        self.config_rejected
    }

    /// Every finding that stands, old or new: why the configuration was rejected, if it was, then the engine's.
    pub fn diagnostics(&self) -> &Diagnostics {
        &self.diagnostics
    }

    /// Those of the findings that are not the [engine's](Engine::diagnostics), which a fetch may change between reloads.
    pub fn own_diagnostics(&self) -> &Diagnostics {
        &self.own
    }

    /// The files of the configuration, and of client CAs, pins and CRLs, whose content on disk is not in force,
    /// because they are broken or still changing. A withdrawal of trust in one of them has not happened yet.
    pub fn waiting(&self) -> &[PathBuf] {
        &self.waiting
    }

    /// How long it took.
    pub fn duration(&self) -> Duration {
        self.duration
    }
}
