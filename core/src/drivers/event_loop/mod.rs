//! The event loop: a worker thread for each core, each with a [`Handler`] of yours.
//!
//! It accepts, runs handshakes under the engine's [limits](crate::config::Limits), and hands each admitted
//! connection to the handler of the worker that accepted it.

mod acceptor;
mod conn;
mod control;
mod handler;
mod id;
mod listeners;
mod mailbox;
mod pause;
mod readiness;
mod relay;
mod slot;
mod socket;
mod upstream;
mod worker;
mod worker_state;

use std::net::{SocketAddr, TcpListener};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::{fmt, io};

pub use conn::{Conn, Detached};
pub use handler::{Closed, Handler};
pub use pause::{Deferred, Paused};
pub use readiness::Readiness;
pub use relay::{Relay, UpstreamLayer};
pub use upstream::Upstream;

use self::control::Control;
use self::listeners::Listeners;
use self::mailbox::Mailbox;
use self::worker::Worker;
use self::worker_state::WorkerState;
pub use crate::admission::ServerStats;
use crate::base::diagnostic::{Diagnostic, Diagnostics};
use crate::base::sync::Mutex;
use crate::engine::Engine;
use crate::handshake::{Port, Reload, Subscription};

/// Running workers. Dropping it stops them at once, resetting their connections.
///
/// It follows the engine's reloads: ports come and go without the others being bound again.
///
/// ```
/// # let engine = handclasp_tests::engine();
/// use std::io::{self, Write};
///
/// use handclasp::server::{Conn, Handler, Server};
///
/// struct Greeter;
///
/// impl Handler for Greeter {
///     type State = ();
///
///     fn open(&mut self, _: &mut Conn<'_>) -> io::Result<()> {
///         Ok(())
///     }
///
///     fn ready(&mut self, _: &mut (), conn: &mut Conn<'_>) -> io::Result<()> {
///         conn.write_all(b"hello\n")?;
///         conn.close();
///         Ok(())
///     }
/// }
///
/// let server = Server::builder(&engine).workers(2).start(|_worker| Greeter)?;
/// println!("listening on {}", server.bindings()[0].address());
/// # let client = handclasp_tests::wire::visit(server.bindings()[0].address());
/// # assert_eq!(client.join().unwrap(), "hello\n");
/// server.shutdown();
/// server.join()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Server {
    control: Arc<Control>,
    workers: Mutex<Vec<JoinHandle<io::Result<()>>>>,
    _reloads: Subscription,
}

impl Server {
    /// Prepares a server for `engine`'s ports.
    pub fn builder(engine: &Engine) -> ServerBuilder {
        let workers = thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
        ServerBuilder {
            engine: engine.clone(),
            workers,
            adopted: Vec::new(),
            inherited: Vec::new(),
            tolerate_bind_errors: false,
        }
    }

    /// Where it listens now, in the order of the configuration.
    pub fn bindings(&self) -> Vec<Binding> {
        self.control
            .listeners
            .current()
            .iter()
            .map(|bound| Binding { port: Port::clone(&bound.port()), address: bound.address })
            .collect()
    }

    /// Begins to stop, and returns. Accepting goes on for `shutdown_delay`; open connections then get
    /// `drain_timeout` to finish.
    pub fn shutdown(&self) {
        self.control.shut_down();
    }

    /// Closes the ports, has the workers reset their connections, and returns. It cuts a shutdown short.
    pub fn stop(&self) {
        self.control.stop();
    }

    /// Whether it should be sent new clients: false from the moment that a shutdown begins.
    pub fn is_ready(&self) -> bool {
        !self.control.service.drain.has_begun()
    }

    /// Its counters. Those of handshakes are each [`Port`]'s, and [`Engine::stats`] has the engine's.
    pub fn stats(&self) -> ServerStats {
        self.control.stats()
    }

    /// Waits until the workers have stopped, which takes a [`Server::shutdown`] or an [`Engine::shutdown`].
    ///
    /// # Errors
    ///
    /// If a worker could not go on. The others then shut down.
    pub fn join(&self) -> io::Result<()> {
        let join = |worker: JoinHandle<_>| {
            worker.join().unwrap_or_else(|_| Err(io::Error::other("a worker panicked")))
        };
        Vec::from_iter(self.workers.lock().drain(..).map(join)).into_iter().collect()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.control.stop();
        if let Err(error) = self.join() {
            tracing::error!(%error, "a worker failed");
        }
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("bindings", &self.bindings()).finish_non_exhaustive()
    }
}

/// One listening socket of a [`Server`].
#[derive(Clone, Debug)]
pub struct Binding {
    port: Port,
    address: SocketAddr,
}

impl Binding {
    /// The port whose policy its clients meet.
    pub fn port(&self) -> &Port {
        &self.port
    }

    /// Its address, with the number that the system chose if 0 was asked for.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

/// The settings of a [`Server`].
#[derive(Debug)]
#[must_use]
pub struct ServerBuilder {
    engine: Engine,
    workers: NonZeroUsize,
    adopted: Vec<(String, TcpListener)>,
    inherited: Vec<TcpListener>,
    tolerate_bind_errors: bool,
}

impl ServerBuilder {
    /// Sets the number of worker threads, at least one. By default there is one for each core.
    pub fn workers(mut self, count: usize) -> Self {
        self.workers = NonZeroUsize::new(count).unwrap_or(NonZeroUsize::MIN);
        self
    }

    /// Serves the port named `port` on a socket that you bound, instead of its configured addresses.
    pub fn socket(mut self, port: impl Into<String>, socket: TcpListener) -> Self {
        self.adopted.push((port.into(), socket));
        self
    }

    /// Uses a listening socket, such as systemd's, wherever the configuration asks for its address.
    ///
    /// So a reload that moves the address to another port moves the socket too. It is never shut down.
    ///
    /// While a drain waits for open connections, clients that queue on it are still taken a few times a second, until three
    /// seconds before `drain_timeout`. So a handler should serve a request even if it [is draining](Conn::is_draining).
    pub fn inherit(mut self, socket: TcpListener) -> Self {
        self.inherited.push(socket);
        self
    }

    /// Starts as long as any address can be bound, for when tenants choose ports and one must not stop the rest.
    ///
    /// The others are logged and tried again every second, and each reload reports them. Off by default.
    pub fn tolerate_bind_errors(mut self, tolerate: bool) -> Self {
        self.tolerate_bind_errors = tolerate;
        self
    }

    /// Binds the ports and starts the workers. `handler` runs once on each, with its number.
    ///
    /// # Errors
    ///
    /// If an address cannot be bound, or a socket was given for a port that does not exist.
    pub fn start<H: Handler>(
        self,
        handler: impl Fn(usize) -> H + Send + Sync + 'static,
    ) -> Result<Server, Diagnostics> {
        let failed = |error: io::Error| {
            let remedy = "lower the number of workers, or raise the limits on descriptors and threads";
            Diagnostic::error("cannot_start", format!("cannot start a worker: {error}"), remedy)
        };
        let polls = (0..self.workers.get())
            .map(|_| mio::Poll::new())
            .collect::<io::Result<Vec<_>>>()
            .map_err(failed)?;
        let mailboxes = polls
            .iter()
            .enumerate()
            .map(|(worker, poll)| {
                Mailbox::new(poll.registry(), self.engine.admission().count_accepts(worker))
            })
            .collect::<io::Result<_>>()
            .map_err(failed)?;
        let control = Arc::new(Control::new(
            self.engine.clone(),
            Listeners::new(self.adopted, self.inherited),
            mailboxes,
        ));

        // Subscribed first, so that no reload can fall between this and the first binding.
        let subscriber = Arc::downgrade(&control);
        let reloads =
            self.engine.hooks().on_reload(move |reload, found| match (subscriber.upgrade(), reload) {
                (Some(control), Reload::Proposed(config)) => control.listeners.try_out(config, found),
                (Some(control), Reload::Applied) => control.follow_engine(found),
                (Some(control), Reload::Tenant(_)) => control.tell_all(),
                (None, _) => {}
            });
        let mut found = Diagnostics::default();
        control.follow_engine(&mut found);
        control.listeners.report_unused(&mut found);
        if found.has_errors() && (!self.tolerate_bind_errors || control.listeners.current().is_empty()) {
            return Err(found);
        }
        found.iter().for_each(|fault| tracing::error!(port = fault.port(), "{}", fault.message()));

        let (server, handler) =
            (Server { control, workers: Mutex::default(), _reloads: reloads }, Arc::new(handler));
        for (number, poll) in polls.into_iter().enumerate() {
            let (control, handler) = (server.control.clone(), handler.clone());
            let worker = WorkerState::new(&poll, control.clone(), number).map_err(failed)?;
            let hold = control.service.hold();
            let run = move || {
                let (_hold, _last_words) = (hold, ShutDownOnExit(control));
                Worker::start(poll, worker, handler(number))
            };
            let worker =
                thread::Builder::new().name(format!("handclasp-{number}")).spawn(run).map_err(failed)?;
            server.workers.lock().push(worker);
        }
        let control = Arc::downgrade(&server.control);
        server
            .control
            .service
            .enrol(move |_| control.upgrade().iter().for_each(|control| control.shut_down()));
        Ok(server)
    }
}

/// A server that has lost a worker must not go on looking healthy.
struct ShutDownOnExit(Arc<Control>);

impl Drop for ShutDownOnExit {
    fn drop(&mut self) {
        self.0.shut_down();
    }
}
