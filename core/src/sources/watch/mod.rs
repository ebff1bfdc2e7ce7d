//! Keeps an engine in step with its files, from a thread of its own.

mod events;
mod inputs;
mod worker;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, io, thread};

use parking_lot::{Condvar, Mutex};

use self::inputs::Inputs;
use self::worker::Worker;
use crate::base::diagnostic::Diagnostics;
use crate::config::Config;
use crate::engine::Engine;
use crate::file_cache::Hints;

/// Reloads an [`Engine`] when one of its files changes, until it is dropped.
///
/// File events make most changes take effect in a fraction of a second. Polling finds the rest: every two
/// seconds for files that are listed singly, and within 1% of a core for folders of key pairs.
///
/// ```no_run
/// # #[cfg(feature = "yaml")]
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use handclasp::{Engine, config::ConfigBuilder, watch::Watcher};
///
/// let load = || ConfigBuilder::from_yaml_file("handclasp.yaml")?.build();
/// let engine = Engine::new(load()?)?;
/// let _watcher = Watcher::builder(&engine)
///     .config(["handclasp.yaml"], load)
///     .on_reload(|reload| eprintln!("reloaded\n{}", reload.diagnostics()))
///     .start()?;
/// # Ok(()) }
/// # #[cfg(not(feature = "yaml"))] fn main() {}
/// ```
#[derive(Debug)]
#[must_use = "watching stops when the Watcher is dropped"]
pub struct Watcher {
    inbox: Arc<Inbox>,
    thread: Option<thread::JoinHandle<()>>,
}

impl Watcher {
    /// Starts with the certificates, keys, CAs, CRLs and other files that the engine's configuration names.
    pub fn builder(engine: &Engine) -> WatcherBuilder {
        WatcherBuilder {
            engine: engine.clone(),
            inputs: None,
            on_reload: Box::new(|_| {}),
            detection: Detection::default(),
        }
    }

    /// Asks for the configuration and every file to be looked at now, as on SIGHUP, and does not wait.
    ///
    /// The result goes to [`WatcherBuilder::on_reload`] even if nothing changed.
    pub fn reload(&self) {
        self.inbox.post(|mail| mail.requested = true);
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.inbox.post(|mail| mail.stopped = true);
        // The callback may be what drops it.
        if let Some(thread) = self.thread.take().filter(|other| other.thread().id() != thread::current().id())
        {
            let _ = thread.join();
        }
    }
}

/// Sets up a [`Watcher`].
#[must_use]
pub struct WatcherBuilder {
    engine: Engine,
    inputs: Option<Inputs>,
    on_reload: Box<dyn FnMut(&Reload) + Send>,
    detection: Detection,
}

impl WatcherBuilder {
    /// Follows the configuration too. `load` is called at the start and whenever one of `paths` changes: a file,
    /// or a `.yaml`, `.yml` or `.json` file in a folder.
    ///
    /// While `load` fails, the last good configuration stays in force and its files are still followed. `load` owns
    /// the configuration: its next result replaces any that you gave to [`Engine::reload`].
    pub fn config(
        mut self,
        paths: impl IntoIterator<Item = impl Into<PathBuf>>,
        load: impl FnMut() -> Result<Config, Diagnostics> + Send + 'static,
    ) -> Self {
        self.inputs = Some(Inputs::new(paths.into_iter().map(Into::into).collect(), load));
        self
    }

    /// Is called on the watcher's thread after each reload.
    pub fn on_reload(mut self, callback: impl FnMut(&Reload) + Send + 'static) -> Self {
        self.on_reload = Box::new(callback);
        self
    }

    /// Sets how changes are noticed.
    pub fn detection(mut self, detection: Detection) -> Self {
        self.detection = detection;
        self
    }

    /// Starts the thread. Where the system has no file events to give, it polls.
    pub fn start(self) -> io::Result<Watcher> {
        let inbox = Arc::<Inbox>::default();
        let worker = Worker::new(self, inbox.clone());
        let thread = thread::Builder::new().name("handclasp-watch".into()).spawn(move || worker.run())?;
        Ok(Watcher { inbox, thread: Some(thread) })
    }
}

impl fmt::Debug for WatcherBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WatcherBuilder").field("detection", &self.detection).finish_non_exhaustive()
    }
}

/// How a [`Watcher`] notices changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Detection {
    /// File events, backed up by polling.
    #[default]
    Events,
    /// Polling alone.
    Polling,
    /// It does not: only [`Watcher::reload`] reloads.
    Manual,
}

/// What came of one reload by a [`Watcher`].
#[derive(Clone, Debug)]
pub struct Reload {
    requested: bool,
    config_rejected: bool,
    diagnostics: Diagnostics,
    duration: Duration,
}

impl Reload {
    /// Whether [`Watcher::reload`] asked for it.
    pub fn was_requested(&self) -> bool {
        self.requested
    }

    /// Whether the configuration on disk is broken, so that the last good one is in force.
    pub fn config_rejected(&self) -> bool {
        self.config_rejected
    }

    /// Every finding that stands, old or new: why the configuration was rejected, if it was, then the engine's.
    pub fn diagnostics(&self) -> &Diagnostics {
        &self.diagnostics
    }

    /// How long it took.
    pub fn duration(&self) -> Duration {
        self.duration
    }
}

/// What the watcher's thread is told. It is a summary and no queue, so a storm of events cannot grow it.
#[derive(Debug, Default)]
struct Inbox {
    mail: Mutex<Mail>,
    arrived: Condvar,
}

impl Inbox {
    /// Records a file event.
    fn stir(&self, hint: impl FnOnce(&mut Hints)) {
        let (mut mail, now) = (self.mail.lock(), Instant::now());
        hint(&mut mail.hints);
        match &mut mail.burst {
            Some((_, last)) => *last = now,
            None => {
                mail.burst = Some((now, now));
                self.arrived.notify_one();
            }
        }
    }

    fn post(&self, write: impl FnOnce(&mut Mail)) {
        write(&mut self.mail.lock());
        self.arrived.notify_one();
    }

    /// Waits for a request, for a burst of events to end, or, if there is no burst, until `poll_at`.
    fn collect(&self, poll_at: Instant) -> Mail {
        let mut mail = self.mail.lock();
        loop {
            let until = mail.burst.map_or(poll_at, |(first, last)| (last + SETTLE).min(first + LONGEST_WAIT));
            if mail.stopped || mail.requested || until <= Instant::now() {
                return std::mem::take(&mut mail);
            }
            self.arrived.wait_until(&mut mail, until);
        }
    }
}

#[derive(Debug, Default)]
struct Mail {
    stopped: bool,
    requested: bool,
    /// The first and the last event since the last look.
    burst: Option<(Instant, Instant)>,
    hints: Hints,
}

/// How long files must be left alone before they are read: a tool that writes several takes less between two.
const SETTLE: Duration = Duration::from_millis(100);

/// Files that never come to rest are read after this long all the same.
const LONGEST_WAIT: Duration = Duration::from_millis(700);
