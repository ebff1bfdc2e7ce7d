//! A driver under test, and what a test can see of it and do to it.

use std::io::{self, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};

use handclasp::config::{Config, Limits, PortConfig};
use handclasp::server::ServerStats;
use handclasp::{Engine, Event, Failure, FailureKind, Hello, KeyPair, Port};
use handclasp_tests::client::Client;
use handclasp_tests::mtls::describe;
use handclasp_tests::wire::{self, PATIENCE, Tls, wait_until};
use rustls::AlertDescription;

use super::{alert_in, app, hello, limits, on_event_loop, on_own_poll, on_tokio};

/// Those that say nothing of threads have one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Driver {
    EventLoop,
    OwnPoll,
    /// `handclasp::tokio::pause`.
    TokioAccept,
    /// On two threads.
    TokioAcceptor,
    /// On two threads.
    TokioListener,
    /// A listener too.
    TokioCurrentThread,
}

/// What the application does at the pause.
pub(super) enum Plan {
    ByListener,
    Refuse,
    Passthrough,
    /// Runs on another thread. Without a certificate, the client is refused.
    Later(Box<dyn FnOnce() -> Option<KeyPair> + Send>),
}

/// What a driver is given to run [`app`] with.
#[derive(Clone)]
pub(super) struct Job {
    pub(super) engine: Engine,
    pub(super) plan: Arc<dyn Fn(&mut Hello) -> Plan + Send + Sync>,
    pub(super) endings: mpsc::Sender<app::Ending>,
    /// Counted by the drivers that have no counters of their own.
    pub(super) accepted: Arc<AtomicU64>,
}

impl Job {
    /// What a client that sends plain HTTP is told.
    pub(super) fn answer(failure: &Failure) -> Vec<u8> {
        [b"use HTTPS for ", failure.plain_http().unwrap()].concat()
    }
}

/// A running driver. Only some can be shut down.
pub(super) trait Control {
    fn stats(&self) -> Option<ServerStats> {
        None
    }

    fn shutdown(&self) {
        panic!("this driver leaves that to its embedder")
    }

    fn stop(&self) {
        self.shutdown();
    }

    fn join(&self) {
        self.shutdown();
    }
}

pub(super) struct Rig {
    pub(super) address: SocketAddr,
    pub(super) engine: Engine,
    pub(super) events: mpsc::Receiver<String>,
    endings: mpsc::Receiver<app::Ending>,
    accepted: Arc<AtomicU64>,
    blocked: mpsc::Receiver<mpsc::Sender<()>>,
    pub(super) control: Box<dyn Control>,
}

impl Driver {
    pub(super) fn serve(self, port: PortConfig) -> Rig {
        self.serve_with(port, Limits::default(), |_| Plan::ByListener)
    }

    pub(super) fn limited(self, change: impl FnOnce(&mut Limits)) -> Rig {
        self.serve_with(super::port(), limits(change), |_| Plan::ByListener)
    }

    pub(super) fn serve_with(
        self,
        port: PortConfig,
        limits: Limits,
        plan: impl Fn(&mut Hello) -> Plan + Send + Sync + 'static,
    ) -> Rig {
        self.join(&Engine::new(Config::builder().port(port).limits(limits).build().unwrap()).unwrap(), plan)
    }

    /// Serves on a socket of its own, and takes over the events of `engine`.
    pub(super) fn join(
        self,
        engine: &Engine,
        plan: impl Fn(&mut Hello) -> Plan + Send + Sync + 'static,
    ) -> Rig {
        let (observed, events) = mpsc::channel();
        engine.set_observer(move |event| {
            let _ = observed.send(match event {
                Event::Established(session) => describe(Ok(session)),
                Event::Failed(failure) => describe(Err(failure)),
                Event::PassedThrough(arrival) => format!("passed {}", arrival.sni().unwrap()),
                other => panic!("{other:?}"),
            });
        });
        let (blocking, blocked) = mpsc::channel();
        let plan = Arc::new(move |hello: &mut Hello| {
            if hello.sni().is_none_or(|name| name.as_str() != "block.test") {
                return plan(hello);
            }
            let (release, released) = mpsc::channel();
            let _ = (blocking.send(release), released.recv_timeout(PATIENCE));
            Plan::Refuse
        });
        // A socket of our own has no deferred accept, so the engine sees silent peers at once.
        let socket = TcpListener::bind(wire::loopback()).unwrap();
        socket.set_nonblocking(true).unwrap();
        let (address, (ended, endings), accepted) =
            (socket.local_addr().unwrap(), mpsc::channel(), Arc::default());
        let job = Job { engine: engine.clone(), plan, endings: ended, accepted: Arc::clone(&accepted) };
        let control: Box<dyn Control> = match self {
            Self::EventLoop => Box::new(on_event_loop::start(job, socket)),
            Self::OwnPoll => Box::new(on_own_poll::start(job, socket)),
            _ => Box::new(on_tokio::start(self, job, socket)),
        };
        Rig { address, engine: engine.clone(), events, endings, accepted, blocked, control }
    }
}

impl Rig {
    pub(super) fn dial(&self, client: &Client, name: &str) -> Tls {
        wire::dial(self.address, client, name)
    }

    /// A connection that has made a round trip.
    pub(super) fn open(&self, client: &Client, name: &str) -> Tls {
        let mut tls = self.dial(client, name);
        wire::ping(&mut tls).unwrap();
        tls
    }

    /// The same for any client, which may be turned away.
    pub(super) fn client(&self) -> io::Result<Tls> {
        let mut tls = self.dial(&Client::default(), "a.test");
        wire::ping(&mut tls).map(|()| tls)
    }

    /// A socket that has sent `bytes`, once the driver has accepted it.
    pub(super) fn sending(&self, bytes: &[u8]) -> TcpStream {
        let (before, mut socket) = (self.accepted(), wire::tcp(self.address));
        // It may be shed before all is written.
        let _ = socket.write_all(bytes);
        wait_until("it is accepted", || self.accepted() > before);
        socket
    }

    pub(super) fn silent(&self, count: usize) -> Vec<TcpStream> {
        (0..count).map(|_| self.sending(b"")).collect()
    }

    /// Keeps one of the driver's threads at the pause until what this gives is dropped.
    pub(super) fn block(&self) -> impl Sized + use<> {
        let socket = self.sending(&hello("block.test"));
        (self.blocked.recv_timeout(PATIENCE).unwrap(), socket)
    }

    /// The alert that a client gets which speaks first and then listens.
    pub(super) fn alert(&self, client: &Client, name: &str) -> AlertDescription {
        alert_in(&wire::ping(&mut self.dial(client, name)).unwrap_err())
    }

    pub(super) fn reload(&self, port: PortConfig, change: impl FnOnce(&mut Limits)) {
        let found = self.engine.reload(Config::builder().port(port).limits(limits(change)).build().unwrap());
        assert!(!found.has_errors(), "{found}");
    }

    pub(super) fn event(&self) -> String {
        self.events.recv_timeout(PATIENCE).unwrap()
    }

    pub(super) fn ending(&self) -> app::Ending {
        self.endings.recv_timeout(PATIENCE).unwrap()
    }

    #[track_caller]
    pub(super) fn await_failures(&self, kind: FailureKind, count: u64) {
        wait_until(kind.name(), || self.port().stats().failed(kind) >= count);
        assert_eq!(self.port().stats().failed(kind), count, "{}", kind.name());
    }

    #[track_caller]
    pub(super) fn await_connections(&self, count: usize) {
        wait_until("so many are counted", || self.engine.stats().connections == count);
    }

    pub(super) fn stats(&self) -> ServerStats {
        self.control.stats().unwrap()
    }

    pub(super) fn port(&self) -> Port {
        self.engine.ports().remove(0)
    }

    pub(super) fn accepted(&self) -> u64 {
        self.control.stats().map_or(self.accepted.load(SeqCst), |stats| stats.accepted.iter().sum())
    }
}
