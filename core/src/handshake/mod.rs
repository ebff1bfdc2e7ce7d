//! The handshake, free of sockets, threads and clocks: bytes and the time go in, bytes and a next stage come out.
//!
//! [`Port::handshake`] starts a [`Handshake`], which reads the hello and pauses as a [`Hello`]. Accepting that
//! gives the [`Handshake`] back, and more bytes turn it into a [`Connection`].

mod acme;
mod admitted;
mod arrival;
mod authorize;
mod challenges;
mod channel_binding;
mod connection;
mod context;
mod failure;
mod fault;
mod first_flight;
mod header_reader;
mod hooks;
mod host_check;
mod key_step;
mod lapse;
mod negotiation;
mod pause;
mod port;
#[cfg(feature = "quic")]
mod quic;
#[cfg(feature = "quic")]
mod quic_ports;
mod remote;
mod request;
mod routing;
mod session;
mod stages;
mod stats;
mod tracker;
#[cfg_attr(not(feature = "tokio"), allow(dead_code, reason = "only tokio needs all of it"))]
mod waiters;
mod waiting;

#[cfg(feature = "quic")]
pub(crate) use admitted::Admitted;
pub use arrival::Arrival;
pub use challenges::Challenge;
pub use connection::{Connection, ConnectionError};
pub use failure::Failure;
pub use header_reader::ProxyHeaderReader;
pub use hooks::Event;
pub(crate) use hooks::{Hooks, Reload, Subscription};
pub use host_check::HostCheck;
pub(crate) use key_step::{KeyStep, SlowWork, WorkAhead};
pub(crate) use pause::Action;
pub use pause::{Decision, Hello, Passthrough};
pub use port::Port;
pub(crate) use port::WeakPort;
#[cfg(feature = "quic")]
pub(crate) use quic::{Choices, QuicHandshake, QuicStep};
pub use remote::Remote;
pub use request::HeaderEdits;
pub use session::Session;
pub use stages::{Handshake, Step};
pub use stats::{HandshakeCount, LatencyBucket, PortStats};
pub(crate) use waiters::Waiter;

pub use crate::base::failure_kind::FailureKind;
