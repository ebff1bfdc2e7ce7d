//! Who arrived where: what is known of a connection from its hello onwards.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use super::Port;
use crate::base::name::Hostname;
use crate::policy::Listener;

/// Who arrived on which port, and the listener that their hello chose. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Arrival(pub(super) Arc<ArrivalFacts>);

#[derive(Debug)]
pub(super) struct ArrivalFacts {
    pub(super) port: Port,
    pub(super) listener: Listener,
    pub(super) sni: Option<Hostname>,
    pub(super) peer: Option<SocketAddr>,
    /// Boxed, since few connections have one.
    pub(super) destination: Option<Box<SocketAddr>>,
    /// The last revision of the port that is known to admit the connection.
    pub(super) admitted_at: AtomicU32,
    /// How many requests its owner says that it is working on.
    pub(super) busy: AtomicU32,
}

impl Arrival {
    /// The port.
    pub fn port(&self) -> &Port {
        &self.0.port
    }

    /// The listener, as it was then.
    pub fn listener(&self) -> &Listener {
        &self.0.listener
    }

    /// The same listener as it is now, with the backends and tags of the last reload.
    ///
    /// There is none once the client's name has gone to another listener, or to none, or the listener's mode has changed.
    pub fn current_listener(&self) -> Option<Listener> {
        let (state, then) = (self.port().governing_state(), self.listener());
        let now = &state.routes.find(self.sni())?.listener;
        (now.hostname() == then.hostname() && now.mode() == then.mode()).then(|| now.clone())
    }

    /// The name asked for. An IP address counts as none.
    pub fn sni(&self) -> Option<&Hostname> {
        self.0.sni.as_ref()
    }

    /// The client's address, from the PROXY header if there was one.
    pub fn peer(&self) -> Option<SocketAddr> {
        self.0.peer
    }

    /// The address that the client dialled, if a PROXY header gave it.
    pub fn proxied_destination(&self) -> Option<SocketAddr> {
        self.0.destination.as_deref().copied()
    }

    pub(crate) fn busy(&self) -> &AtomicU32 {
        &self.0.busy
    }
}

/// The most used of an [`Arrival`]'s methods, for a type that has an `arrival()`.
macro_rules! arrival_shortcuts {
    () => {
        /// The port that the client arrived on.
        pub fn port(&self) -> &$crate::handshake::Port {
            self.arrival().port()
        }

        /// The listener that its hello chose, as it was then.
        pub fn listener(&self) -> &$crate::policy::Listener {
            self.arrival().listener()
        }

        /// The name that it asked for. An IP address counts as none.
        pub fn sni(&self) -> Option<&$crate::base::name::Hostname> {
            self.arrival().sni()
        }

        /// Its address, from the PROXY header if there was one.
        pub fn peer(&self) -> Option<std::net::SocketAddr> {
            self.arrival().peer()
        }
    };
}

pub(super) use arrival_shortcuts;
