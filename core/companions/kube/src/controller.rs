//! Starting and stopping the controller's threads.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use handclasp::config::{Config, ConfigBuilder, Limits, Tickets};
use handclasp::gateway::{History, Options};
use handclasp::{Diagnostic, Diagnostics, Engine, Profile};
use tokio::runtime::{self, Handle};
use tokio::sync::oneshot;

use crate::api;
use crate::defaults::DefaultsFile;
use crate::kinds::Scope;
use crate::lease::Elector;
use crate::message::{Link, Message};
use crate::reconciler::Reconciler;
use crate::settings::{DEFAULT_CONTROLLER_NAME, Health, Settings, Update};
use crate::watch;

/// Keeps an [`Engine`] in step with a cluster, from threads of its own, until it is dropped.
///
/// It owns the engine's configuration. Dropping it gives up the Lease, which takes a second at most.
#[derive(Debug)]
#[must_use = "watching stops when the Controller is dropped"]
pub struct Controller {
    health: Health,
    reconciler: mpsc::Sender<Message>,
    thread: Option<JoinHandle<()>>,
}

impl Controller {
    /// Prepares one for `engine`, which should start with no ports.
    pub fn builder(engine: &Engine) -> ControllerBuilder {
        let settings = Settings {
            engine: engine.clone(),
            controller: DEFAULT_CONTROLLER_NAME.into(),
            options: Options::new(),
            defaults: Config::builder(),
            on_update: Box::new(|_| {}),
        };
        ControllerBuilder {
            settings,
            kubeconfig: None,
            file: None,
            namespaces: BTreeSet::new(),
            lease_namespace: None,
        }
    }

    /// A handle that says how it is doing.
    pub fn health(&self) -> Health {
        self.health.clone()
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        let _ = self.reconciler.send(Message::Stop);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// The settings of a [`Controller`].
#[must_use]
pub struct ControllerBuilder {
    settings: Settings,
    kubeconfig: Option<PathBuf>,
    file: Option<DefaultsFile>,
    namespaces: BTreeSet<String>,
    lease_namespace: Option<String>,
}

impl ControllerBuilder {
    /// Takes the credentials from this file. By default they come from `KUBECONFIG`, else `~/.kube/config`, else the
    /// Pod's service account. Their namespace is the controller's own.
    pub fn kubeconfig(mut self, path: impl Into<PathBuf>) -> Self {
        self.kubeconfig = Some(path.into());
        self
    }

    /// Sets the name by which a GatewayClass chooses this controller. All that share it must be replicas of one another.
    pub fn controller_name(mut self, name: impl Into<String>) -> Self {
        self.settings.controller = name.into();
        self
    }

    /// Says which Gateways to serve, where to listen, and where HTTPS goes. By default it serves those of its own
    /// namespace. The controller's name and namespace in them are not used, nor are their defaults.
    pub fn options(mut self, options: Options) -> Self {
        self.settings.options = options;
        self
    }

    /// Sets the timeouts and caps.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.settings.defaults = self.settings.defaults.limits(limits);
        self
    }

    /// Sets how sessions are resumed. Replicas need the same keys to resume each other's.
    pub fn tickets(mut self, tickets: Tickets) -> Self {
        self.settings.defaults = self.settings.defaults.tickets(tickets);
        self
    }

    /// Sets the TLS profile of every port, unless OpenShift demands its own.
    pub fn profile(mut self, profile: Profile) -> Self {
        self.settings.defaults = self.settings.defaults.profile(profile);
        self
    }

    /// Takes the limits, the tickets, the profile and the other [defaults](Options::defaults) from a file that has no ports, in the
    /// place of those set here. It follows the file, and has `adjust` change each version that it reads.
    pub fn defaults_file(
        mut self,
        path: impl Into<PathBuf>,
        adjust: impl Fn(ConfigBuilder) -> ConfigBuilder + Send + Sync + 'static,
    ) -> Self {
        self.file = Some(DefaultsFile { path: path.into(), adjust: Box::new(adjust) });
        self
    }

    /// Reads only these namespaces and those of its Gateways, so that a Role in each will do. By default it reads all.
    ///
    /// An object elsewhere does not exist for it.
    pub fn watch_namespaces(mut self, namespaces: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.namespaces = namespaces.into_iter().map(Into::into).collect();
        self
    }

    /// Sets where replicas keep their Lease. By default that is `handclasp`, or if the credentials cannot use that, their own namespace.
    pub fn lease_namespace(mut self, namespace: impl Into<String>) -> Self {
        self.lease_namespace = Some(namespace.into());
        self
    }

    /// Is called on the controller's thread after each reload. Ports may have come or gone.
    pub fn on_update(mut self, callback: impl FnMut(&Update) + Send + 'static) -> Self {
        self.settings.on_update = Box::new(callback);
        self
    }

    /// Starts it, and does not wait for the API server.
    ///
    /// # Errors
    ///
    /// If there are no credentials, or a setting is invalid.
    pub fn start(self) -> Result<Controller, Diagnostics> {
        let Self { mut settings, kubeconfig, file, mut namespaces, lease_namespace } = self;
        // Read first, so that a change in between is seen later.
        let loaded = file.as_ref().and_then(|file| std::fs::read(&file.path).ok());
        settings.defaults = file.as_ref().map_or(Ok(settings.defaults), DefaultsFile::load)?;
        check(&settings, &namespaces)?;
        settings.options =
            settings.options.controller_name(&settings.controller).history(&History::default());
        let (health, (reconciler, inbox), (started, outcome)) =
            (Health::default(), mpsc::channel(), mpsc::channel());
        let (shared, sender) = (health.clone(), reconciler.clone());
        let run = async move {
            let client = api::connect(kubeconfig.as_deref()).await?;
            settings.options = settings.options.controller_namespace(client.default_namespace());
            let mut elector = Elector::new(client.clone(), &settings.controller, lease_namespace);
            if !namespaces.is_empty() {
                namespaces.extend(settings.options.namespaces().into_iter().map(String::from));
            }
            let scopes =
                Scope::all(&namespaces, settings.options.published_service().map(|(namespace, _)| namespace));
            let link = Link {
                client,
                runtime: Handle::current(),
                controller: (*settings.controller).into(),
                reconciler: sender,
            };
            let (reconciler, (alive, ended)) = (
                Reconciler::new(settings, shared.clone(), link.clone(), scopes.len()),
                oneshot::channel::<()>(),
            );
            let reconcile = move || {
                let _alive = alive;
                reconciler.run(&inbox);
            };
            let thread = thread::Builder::new()
                .name("handclasp-apply".into())
                .spawn(reconcile)
                .map_err(cannot_start)?;
            Ok::<_, Diagnostic>(async move {
                scopes.into_iter().for_each(|scope| drop(tokio::spawn(watch::follow(link.clone(), scope))));
                file.into_iter()
                    .for_each(|file| drop(tokio::spawn(file.follow(link.clone(), loaded.clone()))));
                tokio::select! {
                    () = elector.campaign(&link) => {}
                    _ = ended => {}
                }
                // Also after a panic: a controller that no longer follows the cluster must not look healthy.
                let Health(flags) = &shared;
                [&flags.ready, &flags.connected, &flags.leader]
                    .iter()
                    .for_each(|flag| flag.store(false, Relaxed));
                elector.resign().await;
                let _ = thread.join();
            })
        };
        let serve = move || {
            let runtime = runtime::Builder::new_current_thread().enable_all().build().map_err(cannot_start);
            match runtime.and_then(|runtime| Ok((runtime.block_on(run)?, runtime))) {
                Ok((running, runtime)) => {
                    drop(started);
                    runtime.block_on(running);
                    // A lookup of the server's name cannot be cancelled.
                    runtime.shutdown_background();
                }
                Err(fault) => drop(started.send(fault)),
            }
        };
        let thread =
            thread::Builder::new().name("handclasp-kube".into()).spawn(serve).map_err(cannot_start)?;
        match outcome.recv() {
            Ok(fault) => Err(fault.into()),
            Err(_) => Ok(Controller { health, reconciler, thread: Some(thread) }),
        }
    }
}

impl fmt::Debug for ControllerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ControllerBuilder").field("name", &self.settings.controller).finish_non_exhaustive()
    }
}

fn check(
    Settings { controller, options, defaults, .. }: &Settings,
    namespaces: &BTreeSet<String>,
) -> Result<(), Diagnostics> {
    if controller.len() > 253
        || controller.split_once('/').is_none_or(|(domain, path)| domain.is_empty() || path.is_empty())
    {
        let message = format!("no GatewayClass can have the controller name `{controller}`");
        let remedy = format!("write a domain and a path, as in {DEFAULT_CONTROLLER_NAME}");
        return Err(Diagnostic::error("invalid_value", message, remedy).into());
    }
    let is_name = |name: &str| {
        !name.is_empty() && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    };
    let of_gateways = options.namespaces().into_iter().filter(|_| !namespaces.is_empty());
    if let Some(name) = namespaces.iter().map(String::as_str).chain(of_gateways).find(|name| !is_name(name)) {
        let remedy = "name each namespace; to read all of them, leave out --watch-namespace";
        return Err(Diagnostic::error(
            "invalid_value",
            format!("`{name}` is no namespace that can be watched"),
            remedy,
        )
        .into());
    }
    defaults.clone().build().map(drop)
}

fn cannot_start(error: std::io::Error) -> Diagnostic {
    let remedy = "raise the limits on threads and descriptors";
    Diagnostic::error("cannot_start", format!("cannot start the controller: {error}"), remedy)
}
