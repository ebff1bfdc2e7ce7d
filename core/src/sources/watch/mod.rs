//! Keeps an engine in step with its files, from a thread of its own.

mod builder;
mod events;
mod inbox;
mod inputs;
mod settling;
mod worker;

use std::sync::Arc;
use std::{io, thread};

pub use self::builder::{Detection, Reload, WatcherBuilder};
use self::inbox::Inbox;
use self::worker::Worker;
use crate::engine::Engine;

/// Reloads an [`Engine`] when one of its files changes, until it is dropped.
///
/// File events make most changes take effect in a fraction of a second. Polling finds the rest: every two
/// seconds for files that are listed singly, and within 1% of a core for folders of key pairs.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let (path, site) = (folder.path().join("handclasp.yaml"), handclasp::testing::Pki::new().issue("site", &["localhost"]));
/// # std::fs::write(folder.path().join("site.pem"), site.cert_pem() + &site.key_pem())?;
/// # std::fs::write(&path, "ports: [{listen: '127.0.0.1:0', listeners: [{certificates: [{cert_file: site.pem}]}]}]")?;
/// use handclasp::{Engine, config::ConfigBuilder, watch::Watcher};
///
/// let watched = [path.clone()];
/// let load = move || ConfigBuilder::from_yaml_file(&path)?.build();
/// let engine = Engine::new(load()?)?;
/// let (log, reloads) = std::sync::mpsc::channel();
/// let watcher = Watcher::builder(&engine)
///     .config(watched, load)
///     .on_reload(move |reload| drop(log.send(reload.diagnostics().clone())))
///     .start()?;
///
/// // It reloads by itself when a file changes. This is for SIGHUP.
/// watcher.reload();
/// assert!(!reloads.recv()?.has_errors());
/// # Ok::<(), Box<dyn std::error::Error>>(())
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
        let mut known = engine.diagnostics();
        WatcherBuilder {
            engine: engine.clone(),
            inputs: None,
            on_reload: Box::new(move |reload| {
                reload.diagnostics().log_new(&std::mem::replace(&mut known, reload.diagnostics().clone()))
            }),
            detection: Detection::default(),
        }
    }

    /// Asks for the configuration and every file to be looked at now, as on SIGHUP, and does not wait.
    ///
    /// A file that is still being written is loaded once it has come to rest.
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

impl WatcherBuilder {
    /// Starts the thread. Where the system has no file events to give, it polls.
    pub fn start(self) -> io::Result<Watcher> {
        let inbox = Arc::<Inbox>::default();
        let worker = Worker::new(self, inbox.clone());
        let thread = thread::Builder::new().name("handclasp-watch".into()).spawn(move || worker.run())?;
        Ok(Watcher { inbox, thread: Some(thread) })
    }
}
