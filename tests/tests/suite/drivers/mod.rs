//! One set of behaviours, demanded of every driver over real loopback sockets.

/// Makes each function, which takes a [`Driver`], a test for every driver.
macro_rules! on_every_driver {
    ($($test:ident),* $(,)?) => {
        on_drivers!([event_loop: EventLoop, own_poll: OwnPoll, tokio: Tokio, tokio_listener: TokioListener] $($test),*);
    };
}

macro_rules! on_drivers {
    ($drivers:tt $($test:ident),* $(,)?) => { $(on_drivers!(@one $test $drivers);)* };
    (@one $test:ident [$($name:ident: $driver:ident),*]) => {
        mod $test {
            $(#[test] fn $name() { super::$test(crate::drivers::Driver::$driver) })*
        }
    };
}

mod app;
mod caps;
mod data;
mod handshakes;
mod on_event_loop;
mod on_own_poll;
mod on_tokio;
mod pause;
mod tokio_stream;

use std::any::Any;
use std::io::{self, Read};
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use handclasp::config::{Config, Limits, PortConfig};
use handclasp::{Engine, Event, Hello, KeyPair, Port};
use handclasp_tests::client::Client;
use handclasp_tests::mtls::describe;
use handclasp_tests::pki::Ca;
use handclasp_tests::wire::{self, PATIENCE, Tls};
use rustls::AlertDescription;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Driver {
    EventLoop,
    OwnPoll,
    Tokio,
    TokioListener,
}

/// What the application does at the pause.
enum Plan {
    ByListener,
    Refuse,
    Passthrough,
    /// Runs on another thread. Without a certificate, the client is refused.
    Later(Box<dyn FnOnce() -> Option<KeyPair> + Send>),
}

/// What a driver is given to run [`app`] with.
#[derive(Clone)]
struct Job {
    engine: Engine,
    plan: Arc<dyn Fn(&mut Hello) -> Plan + Send + Sync>,
    endings: mpsc::Sender<app::Ending>,
}

/// A running driver, and what it reports.
struct Rig {
    address: SocketAddr,
    engine: Engine,
    events: mpsc::Receiver<String>,
    endings: mpsc::Receiver<app::Ending>,
    _running: Box<dyn Any>,
}

impl Driver {
    fn serve(self, port: PortConfig) -> Rig {
        self.serve_with(port, Limits::default(), |_| Plan::ByListener)
    }

    fn serve_with(
        self,
        port: PortConfig,
        limits: Limits,
        plan: impl Fn(&mut Hello) -> Plan + Send + Sync + 'static,
    ) -> Rig {
        let engine = Engine::new(Config::builder().port(port).limits(limits).build().unwrap()).unwrap();
        let (observed, events) = mpsc::channel();
        engine.set_observer(move |event| {
            let _ = observed.send(match event {
                Event::Established(session) => describe(Ok(session)),
                Event::Failed(failure) => describe(Err(failure)),
                Event::PassedThrough(arrival) => format!("passed {}", arrival.sni().unwrap()),
                other => panic!("{other:?}"),
            });
        });
        let socket = TcpListener::bind(wire::loopback()).unwrap();
        socket.set_nonblocking(true).unwrap();
        let (address, (ended, endings)) = (socket.local_addr().unwrap(), mpsc::channel());
        let job = Job { engine: engine.clone(), plan: Arc::new(plan), endings: ended };
        let running: Box<dyn Any> = match self {
            Self::EventLoop => Box::new(on_event_loop::start(job, socket)),
            Self::OwnPoll => Box::new(on_own_poll::start(job, socket)),
            Self::Tokio => Box::new(on_tokio::start_bare(job, socket)),
            Self::TokioListener => Box::new(on_tokio::start_listener(job, socket)),
        };
        Rig { address, engine, events, endings, _running: running }
    }
}

impl Rig {
    fn dial(&self, client: &Client, name: &str) -> Tls {
        wire::dial(self.address, client, name)
    }

    /// A connection that has made a round trip.
    fn open(&self, client: &Client, name: &str) -> Tls {
        let mut tls = self.dial(client, name);
        wire::ping(&mut tls).unwrap();
        tls
    }

    /// The alert that a client gets which speaks first and then listens.
    fn alert(&self, client: &Client, name: &str) -> AlertDescription {
        alert_in(&wire::ping(&mut self.dial(client, name)).unwrap_err())
    }

    fn event(&self) -> String {
        self.events.recv_timeout(PATIENCE).unwrap()
    }

    fn ending(&self) -> app::Ending {
        self.endings.recv_timeout(PATIENCE).unwrap()
    }

    fn port(&self) -> Port {
        self.engine.ports().remove(0)
    }
}

fn port() -> PortConfig {
    PortConfig::named("test").certificate(Ca::new("ca").server(&["a.test"]).certificate())
}

fn limits(change: impl FnOnce(&mut Limits)) -> Limits {
    let mut limits = Limits::default();
    // So that no test passes by waiting for the deadline.
    limits.handshake_timeout = PATIENCE * 2;
    change(&mut limits);
    limits
}

fn impatient() -> Limits {
    limits(|limits| limits.handshake_timeout = Duration::from_millis(300))
}

#[track_caller]
fn alert_in(error: &io::Error) -> AlertDescription {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::AlertReceived(alert)) => *alert,
        _ => panic!("no alert, but {error:?}"),
    }
}

#[track_caller]
fn assert_closed(socket: &mut impl Read) {
    match socket.read(&mut [0]) {
        Err(error) => assert_eq!(error.kind(), io::ErrorKind::ConnectionReset),
        Ok(count) => assert_eq!(count, 0),
    }
}

/// Bytes in which a lost, repeated or moved piece shows.
fn pattern(length: usize) -> Vec<u8> {
    let unit = Vec::from_iter((0..65_521u32).map(|index| (index.wrapping_mul(2_654_435_761) >> 24) as u8));
    let mut bytes = unit.repeat(length / unit.len() + 1);
    bytes.truncate(length);
    bytes
}
