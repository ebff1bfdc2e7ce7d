//! A listening socket that yields finished connections, under the engine's caps.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Instant;
use std::{fmt, io};

use socket2::SockRef;
use tokio::io::Interest;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{Sleep, sleep};

use super::accept::{Probes, Wire};
use super::{Replay, TlsStream};
use crate::admission::gate::{ACCEPT_PAUSE, STALLED, WARNING_INTERVAL};
use crate::base::diagnostic::{Diagnostic, unknown_name};
use crate::base::sys;
use crate::base::time::Moment;
use crate::config::Limits;
use crate::drivers::event_loop::Detached;
use crate::engine::Engine;
use crate::handshake::{Action, Decision, Failure, FailureKind, Handshake, Hello, Port};

/// Accepts on one socket, runs each handshake as a task, and yields those that finish.
///
/// It applies the handshake deadline and the caps of the engine's [`Limits`], following reloads. A connection
/// counts until you drop it; idle timeouts and draining are yours. Failures go to [`Engine::set_observer`] and the
/// port's counters. Dropping it ends the handshakes under way.
pub struct TlsListener {
    engine: Engine,
    port: Port,
    socket: TcpListener,
    handshakes: JoinSet<Result<Accepted, Failure>>,
    hooks: Arc<[OnHello]>,
    /// With the generation of the engine that they came from.
    limits: (u64, Arc<Limits>),
    /// Set while accepting is paused after an error.
    back_off: Option<Pin<Box<Sleep>>>,
    last_warning: Option<Instant>,
}

type OnHello = Arc<dyn Fn(&mut Hello) -> Pin<Box<dyn Future<Output = Decision> + Send>> + Send + Sync>;

impl TlsListener {
    /// Serves the port of that name on a socket that you bound.
    ///
    /// # Errors
    ///
    /// If `engine` has no such port.
    pub fn new(engine: &Engine, port: &str, socket: TcpListener) -> Result<Self, Diagnostic> {
        let unknown = || unknown_name("unknown_port", "port", port, engine.ports().iter().map(Port::name));
        Ok(Self {
            engine: engine.clone(),
            port: engine.port(port).ok_or_else(unknown)?,
            socket,
            handshakes: JoinSet::new(),
            hooks: Arc::default(),
            limits: (engine.generation(), engine.limits_in_force().into()),
            back_off: None,
            last_warning: None,
        })
    }

    /// Calls `decide` for each hello before any key work, and awaits the future that it returns.
    ///
    /// The deadline and the caps apply meanwhile, and may cancel the future. A panic costs that one connection.
    ///
    /// Several hooks run in the order given. A refusal by any of them stands, and otherwise a passthrough does.
    #[must_use]
    pub fn on_hello<F>(mut self, decide: impl Fn(&mut Hello) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Decision> + Send + 'static,
    {
        let hook: OnHello = Arc::new(move |hello| Box::pin(decide(hello)));
        self.hooks = self.hooks.iter().cloned().chain([hook]).collect();
        self
    }

    /// The next finished connection. Cancelling it loses none.
    ///
    /// New clients are accepted only while you wait here. It has no error: when descriptors run out, it sheds a
    /// stalled handshake or backs off, and logs a warning.
    pub async fn accept(&mut self) -> Accepted {
        poll_fn(|cx| self.poll_accept(cx)).await
    }

    /// [`TlsListener::accept`], for those who implement `Stream` or the like.
    pub fn poll_accept(&mut self, cx: &mut Context<'_>) -> Poll<Accepted> {
        loop {
            while let Poll::Ready(Some(outcome)) = self.handshakes.poll_join_next(cx) {
                // A failure has been counted and observed where it arose, and a panic has been printed.
                if let Ok(Ok(accepted)) = outcome {
                    return Poll::Ready(accepted);
                }
            }
            if let Some(back_off) = &mut self.back_off {
                ready!(back_off.as_mut().poll(cx));
                self.back_off = None;
            }
            match ready!(self.socket.poll_accept(cx)) {
                Ok((socket, peer)) => self.admit(socket, peer),
                Err(error) => ready!(self.survive(&error, cx)),
            }
        }
    }

    /// The address of its socket.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    fn admit(&mut self, socket: TcpStream, peer: SocketAddr) {
        let generation = self.engine.generation();
        if generation != self.limits.0 {
            self.limits = (generation, self.engine.limits_in_force().into());
        }
        let handshake = self.port.handshake(peer, Moment::now());
        let client = Some(peer.ip()).filter(|_| !handshake.awaits_proxy_header());
        match self.engine.stalls().enter(self.engine.gate(), &self.limits.1, client) {
            Ok(place) => {
                // It fails only for a socket that is already dead, which the first read reports.
                let _ = socket.set_nodelay(true);
                let wire = Wire::new(socket, Some(place), TCP);
                self.handshakes.spawn(shake(wire, handshake, self.hooks.clone()));
            }
            Err(kind) => drop(handshake.shed(kind)),
        }
    }

    /// Out of descriptors, a stalled handshake makes room; with none, accepting pauses rather than spins.
    fn survive(&mut self, error: &io::Error, cx: &Context<'_>) -> Poll<()> {
        use io::ErrorKind::{ConnectionAborted, ConnectionReset, Interrupted};
        if matches!(error.kind(), ConnectionAborted | ConnectionReset | Interrupted) {
            return Poll::Ready(());
        }
        if self.last_warning.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) {
            self.last_warning = Some(Instant::now());
            tracing::warn!(%error, "cannot accept; raise the descriptor limit or lower limits.max_connections");
        }
        if self.engine.stalls().shed_older(STALLED, FailureKind::TooManyConnections) {
            // Its task must run before the descriptor is free.
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        self.back_off = Some(Box::pin(sleep(ACCEPT_PAUSE)));
        Poll::Ready(())
    }
}

impl fmt::Debug for TlsListener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TlsListener").field("port", &self.port).field("socket", &self.socket).finish()
    }
}

/// A connection from a [`TlsListener`], or one that has left the event loop.
#[derive(Debug)]
#[non_exhaustive]
pub enum Accepted {
    /// It was terminated.
    Tls(TlsStream<TcpStream>),
    /// It was passed through.
    Passthrough(Replay<TcpStream>),
}

impl Accepted {
    /// Moves a connection from the event loop onto the current runtime, with all that is unread or unsent.
    ///
    /// # Panics
    ///
    /// Outside a runtime. Call it in the task that you spawn for the connection.
    pub fn from_detached(detached: Detached) -> io::Result<Self> {
        Ok(match detached {
            Detached::Tls(stream) => {
                let (socket, channel) = stream.into_parts();
                Self::Tls(TlsStream::new(TcpStream::from_std(socket)?, channel))
            }
            Detached::Passthrough(socket, passthrough) => {
                Self::Passthrough(Replay::new(TcpStream::from_std(socket)?, passthrough))
            }
        })
    }
}

async fn shake(
    wire: Wire<TcpStream>,
    handshake: Handshake,
    hooks: Arc<[OnHello]>,
) -> Result<Accepted, Failure> {
    let mut paused = wire.greet(handshake).await?;
    let mut action = paused.hello_mut().follow(Decision::Accept);
    for decide in &*hooks {
        let deciding = decide(paused.hello_mut());
        let decision;
        (paused, decision) = paused.wait(deciding).await?;
        action = action.max(paused.hello_mut().follow(decision));
        if action == Action::Refuse {
            break;
        }
    }
    match action {
        Action::Terminate => paused.accept().await.map(Accepted::Tls),
        Action::Passthrough => paused.passthrough().map(Accepted::Passthrough),
        Action::Refuse => Err(paused.refuse().await),
    }
}

const TCP: Probes<TcpStream> =
    Probes { has_gone, acknowledge: |socket| drop(sys::acknowledge(SockRef::from(socket))) };

/// Asks the kernel too, since a FIN may have come behind the hello after the runtime last looked.
fn has_gone(socket: &TcpStream) -> bool {
    let known = pin!(socket.ready(Interest::READABLE)).poll(&mut Context::from_waker(Waker::noop()));
    matches!(known, Poll::Ready(Ok(ready)) if ready.is_read_closed()) || sys::peer_has_gone(socket.into())
}
