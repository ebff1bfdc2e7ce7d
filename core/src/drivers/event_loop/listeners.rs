//! The listening sockets. All workers share each one, so a busy worker leaves new clients to the others.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use arc_swap::ArcSwap;
use socket2::{Domain, SockRef, Socket, Type};

use crate::admission::RAISE_THE_LIMIT;
use crate::base::diagnostic::{Diagnostic, Diagnostics};
use crate::base::sync::Mutex;
use crate::base::sys;
use crate::config::Config;
use crate::handshake::Port;

pub(super) struct Listeners {
    current: ArcSwap<Vec<Arc<Bound>>>,
    /// The embedder's sockets, with the names of their ports, until the first binding takes them.
    adopted: Mutex<Vec<(String, TcpListener)>>,
    /// Its sockets that stand in for binding their addresses.
    inherited: Mutex<Vec<TcpListener>>,
}

#[derive(Debug)]
pub(super) struct Bound {
    pub(super) socket: TcpListener,
    pub(super) address: SocketAddr,
    provenance: Provenance,
    /// A reload may move an address to another port, and with it to another policy.
    port: ArcSwap<Port>,
    closed: AtomicBool,
}

/// Where a socket is from, with the address that it was asked to have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Provenance {
    Ours(SocketAddr),
    Inherited(SocketAddr),
    /// It belongs to a port's name, and lasts as long as the server.
    Adopted,
}

impl Listeners {
    pub(super) fn new(adopted: Vec<(String, TcpListener)>, inherited: Vec<TcpListener>) -> Self {
        Self { current: ArcSwap::default(), adopted: Mutex::new(adopted), inherited: Mutex::new(inherited) }
    }

    /// Binds what is new, closes what is gone, and leaves the rest alone. Gives what it could not bind.
    pub(super) fn follow(&self, ports: &[Port]) -> Diagnostics {
        let mut found = Diagnostics::default();
        let (mut adopted, mut old): (Vec<_>, Vec<_>) =
            self.current().iter().cloned().partition(|bound| bound.provenance == Provenance::Adopted);
        for (name, socket) in self.adopted.lock().drain(..) {
            match Bound::adopt(socket, &name, ports) {
                Ok(bound) => adopted.push(Arc::new(bound)),
                Err(diagnostic) => found.push(diagnostic.on_port(&name)),
            }
        }
        let mut plan = Vec::new();
        for port in ports {
            let before = plan.len();
            plan.extend(
                adopted
                    .extract_if(.., |bound| bound.port().name() == port.name())
                    .map(|bound| (port, Ok(bound))),
            );
            if plan.len() == before {
                let mut reuse =
                    |address| old.extract_if(.., |bound| bound.serves(address, port)).next().ok_or(address);
                let addresses = port.addresses().into_iter().flat_map(|address| self.standing_for(address));
                plan.extend(addresses.map(|address| (port, reuse(address))));
            }
        }
        // Before any binding, since a new address may overlap one of these. Workers hold them a moment longer.
        old.iter().filter(|bound| bound.is_ours()).for_each(|bound| bound.stop_listening());

        let mut next = Vec::new();
        for (port, existing) in plan {
            match existing.or_else(|address| {
                self.open(address, port).map(Arc::new).map_err(|error| cannot_bind(address, &error))
            }) {
                Ok(bound) => {
                    bound.port.store(Arc::new(port.clone()));
                    next.push(bound);
                }
                Err(diagnostic) => found.push(diagnostic.on_port(port.name())),
            }
        }
        next.append(&mut adopted);
        self.current.store(Arc::new(next));
        found
    }

    /// Tries each address that following `config` would bind. One may be in use only because we hold its number.
    pub(super) fn try_out(&self, config: &Config, found: &mut Diagnostics) {
        let current = self.current();
        let is_adopted = |name| {
            current.iter().any(|bound| bound.provenance == Provenance::Adopted && bound.port().name() == name)
        };
        let is_held = |number| current.iter().any(|bound| bound.is_ours() && bound.address.port() == number);
        for port in config.ports.iter().filter(|port| !is_adopted(port.resolved_name())) {
            let addresses = port.addresses.iter().flat_map(|address| self.standing_for(*address));
            for address in addresses.filter(|address| self.inherited_at(*address).is_none()) {
                // It never listens, so no client meets it.
                match Bound::reserve(address) {
                    Err(error) if error.kind() != io::ErrorKind::AddrInUse || !is_held(address.port()) => {
                        found.push(cannot_bind(address, &error).on_port(port.resolved_name()));
                    }
                    _ => {}
                }
            }
        }
    }

    /// Reports each inherited socket that no port asks for, whose clients would wait for ever.
    pub(super) fn report_unused(&self, found: &mut Diagnostics) {
        let (current, inherited) = (self.current(), self.inherited.lock());
        for socket in inherited.iter() {
            let Ok(address) = socket.local_addr() else { continue };
            if current.iter().all(|bound| bound.address != address) {
                let (family, remedy) = match address.ip().is_unspecified() && is_only_v6(socket) {
                    true => (
                        ", which takes only IPv6",
                        "give a port that `listen` address, or pass one on 0.0.0.0 too, or set BindIPv6Only=both",
                    ),
                    false => ("", "give a port that `listen` address, or do not pass the socket"),
                };
                let message = format!("no port is for the inherited socket on {address}{family}");
                found.push(Diagnostic::error("cannot_bind", message, remedy));
            }
        }
    }

    fn open(&self, address: SocketAddr, port: &Port) -> io::Result<Bound> {
        match self.inherited_at(address) {
            Some(socket) => Bound::new(socket?, Provenance::Inherited(address), port),
            None => Bound::bind(address, port),
        }
    }

    /// The addresses of the sockets that are to serve `address`. For "every address", systemd gives one socket on `[::]`
    /// or one for each family, where a configuration says either `0.0.0.0` or `[::]`.
    fn standing_for(&self, address: SocketAddr) -> Vec<SocketAddr> {
        let [v4, v6] = [Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()]
            .map(|ip| SocketAddr::new(ip, address.port()));
        let inherited = self.inherited.lock();
        match (address.ip().is_unspecified(), socket_at(&inherited, v4), socket_at(&inherited, v6)) {
            (true, Some(_), Some(_)) => vec![v4, v6],
            (true, None, Some(socket)) if !is_only_v6(socket) => vec![v6],
            _ => vec![address],
        }
    }

    fn inherited_at(&self, address: SocketAddr) -> Option<io::Result<TcpListener>> {
        socket_at(&self.inherited.lock(), address).map(TcpListener::try_clone)
    }

    /// A connection that the kernel still holds back would be reset when its listener closes.
    pub(super) fn stop_deferring(&self) {
        for bound in self.current().iter().filter(|bound| bound.is_ours()) {
            if let Err(error) = sys::defer_accept(&bound.socket, false) {
                tracing::debug!(%error, "cannot stop deferring accepts");
            }
        }
    }

    /// Closes ours at once. Another process may share one of the embedder's, so those are only released.
    pub(super) fn close(&self) {
        self.current().iter().filter(|bound| bound.is_ours()).for_each(|bound| bound.stop_listening());
        self.release();
    }

    /// Each socket closes when the last worker lets go of it.
    pub(super) fn release(&self) {
        self.current.store(Arc::default());
        self.inherited.lock().clear();
    }

    pub(super) fn current(&self) -> Arc<Vec<Arc<Bound>>> {
        self.current.load_full()
    }
}

impl Bound {
    fn reserve(address: SocketAddr) -> io::Result<Socket> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        // On Windows this option would let another process take the port.
        socket.set_reuse_address(cfg!(unix))?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        socket.set_tcp_nodelay(true)?;
        socket.bind(&address.into()).map(|()| socket)
    }

    fn bind(address: SocketAddr, port: &Port) -> io::Result<Self> {
        let socket = Self::reserve(address)?;
        socket.listen(BACKLOG)?;
        let socket = TcpListener::from(socket);
        sys::defer_accept(&socket, true)?;
        Self::new(socket, Provenance::Ours(address), port)
    }

    fn adopt(socket: TcpListener, name: &str, ports: &[Port]) -> Result<Self, Diagnostic> {
        let failed = |why: &dyn std::fmt::Display| {
            let remedy = "give a listening TCP socket, and the name of a configured port";
            Diagnostic::error("cannot_bind", format!("cannot use the socket given: {why}"), remedy)
        };
        let port =
            ports.iter().find(|port| port.name() == name).ok_or_else(|| failed(&"there is no such port"))?;
        Self::new(socket, Provenance::Adopted, port).map_err(|error| failed(&error))
    }

    fn new(socket: TcpListener, provenance: Provenance, port: &Port) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self {
            address: socket.local_addr()?,
            socket,
            provenance,
            port: ArcSwap::from_pointee(port.clone()),
            closed: AtomicBool::new(false),
        })
    }

    pub(super) fn port(&self) -> arc_swap::Guard<Arc<Port>> {
        self.port.load()
    }

    /// Whether we bound it, and so set its options.
    pub(super) fn is_ours(&self) -> bool {
        matches!(self.provenance, Provenance::Ours(_))
    }

    /// Whether it outlives the process, and keeps its queue for the next.
    pub(super) fn is_inherited(&self) -> bool {
        matches!(self.provenance, Provenance::Inherited(_))
    }

    /// Whether we have shut it down.
    pub(super) fn is_closed(&self) -> bool {
        self.closed.load(Acquire)
    }

    /// Where the system has no such thing, it listens until the workers let go of it.
    fn stop_listening(&self) {
        self.closed.store(true, Release);
        let _ = SockRef::from(&self.socket).shutdown(Shutdown::Read);
    }

    /// Several ports may ask for port 0, so there only the name tells them apart.
    fn serves(&self, address: SocketAddr, port: &Port) -> bool {
        [Provenance::Ours(address), Provenance::Inherited(address)].contains(&self.provenance)
            && (address.port() != 0 || self.port().name() == port.name())
    }
}

fn socket_at(sockets: &[TcpListener], address: SocketAddr) -> Option<&TcpListener> {
    sockets.iter().find(|socket| socket.local_addr().is_ok_and(|own| own == address))
}

fn is_only_v6(socket: &TcpListener) -> bool {
    SockRef::from(socket).only_v6().unwrap_or(false)
}

fn cannot_bind(address: SocketAddr, error: &io::Error) -> Diagnostic {
    let remedy = match error.kind() {
        io::ErrorKind::AddrInUse => "stop what is listening there, or choose another address",
        io::ErrorKind::PermissionDenied => "choose a port above 1023, or grant CAP_NET_BIND_SERVICE",
        _ if sys::is_exhaustion(error) => RAISE_THE_LIMIT,
        _ => "choose an address that this machine has",
    };
    Diagnostic::error("cannot_bind", format!("cannot listen on {address}: {error}"), remedy)
}

/// The kernel lowers it to its own maximum, `somaxconn`.
const BACKLOG: i32 = 65_535;
