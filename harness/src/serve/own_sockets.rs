//! Keeps a backend from leading to the admin port, or round and round through the process's own ports.
//!
//! One port may pass its clients to another. Only a circle is refused, where it closes.

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use handclasp::server::Server;
use handclasp::{Engine, Port};
use parking_lot::{Mutex, RwLock};
use rustix::io::Errno;

pub(super) struct OwnSockets {
    engine: Engine,
    admin: Option<SocketAddr>,
    server: OnceLock<Weak<Server>>,
    table: RwLock<Option<Arc<Table>>>,
}

/// What was so at one moment.
struct Table {
    generation: u64,
    until: Instant,
    /// By port number, each address with the name of its port. The admin port has none.
    sockets: HashMap<u16, Vec<(IpAddr, Option<String>)>>,
    is_local: Mutex<HashMap<IpAddr, bool>>,
    /// For each port, those that it has dialled since the last reload. There is no circle among them.
    hops: Arc<Mutex<HashMap<String, HashSet<String>>>>,
}

impl OwnSockets {
    pub(super) fn new(engine: &Engine, admin: Option<SocketAddr>) -> Self {
        Self { engine: engine.clone(), admin, server: OnceLock::new(), table: RwLock::default() }
    }

    /// Only the server knows what an address with port 0 has become.
    pub(super) fn follow(&self, server: &Arc<Server>) {
        self.server.get_or_init(|| Arc::downgrade(server));
        self.table.write().take();
    }

    /// Whether a client of the port `from` may be passed to `target`.
    pub(super) fn check(&self, from: &Port, target: SocketAddr, now: Instant) -> io::Result<()> {
        let table = self.table(now);
        let sockets = table.sockets.get(&target.port()).into_iter().flatten();
        for (_, port) in sockets.filter(|(bound, _)| table.takes(*bound, target.ip())) {
            let fault = match port {
                None => "this server's admin port",
                Some(to) if !table.add_hop(from.via().unwrap_or(from.name()), to) => {
                    "this server's own, and leads back to the same port"
                }
                Some(_) => continue,
            };
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, format!("{target} is {fault}")));
        }
        Ok(())
    }

    fn table(&self, now: Instant) -> Arc<Table> {
        let generation = self.engine.generation();
        let current = |table: &Arc<Table>| table.generation == generation && now < table.until;
        let known = self.table.read().clone().filter(current);
        known.unwrap_or_else(|| {
            let mut slot = self.table.write();
            let table = match slot.take().filter(|last| last.generation == generation) {
                Some(last) if current(&last) => last,
                Some(last) => Arc::new(Table { hops: last.hops.clone(), ..self.survey(generation, now) }),
                None => Arc::new(self.survey(generation, now)),
            };
            slot.insert(table).clone()
        })
    }

    fn survey(&self, generation: u64, now: Instant) -> Table {
        let bindings = self.server.get().and_then(Weak::upgrade).map(|server| server.bindings());
        let mut all = Vec::from_iter(self.admin.map(|address| (address, None)));
        all.extend(
            bindings.iter().flatten().map(|each| (each.address(), Some(each.port().name().to_owned()))),
        );
        // A reload binds these a moment after it has begun its generation.
        for port in self.engine.ports() {
            all.extend(port.addresses().into_iter().map(|address| (address, Some(port.name().to_owned()))));
        }
        let (mut sockets, is_local, hops) = (HashMap::<_, Vec<_>>::new(), Mutex::default(), Arc::default());
        for (address, port) in all {
            sockets.entry(address.port()).or_default().push((address.ip().to_canonical(), port));
        }
        Table { generation, until: now + FRESH, sockets, is_local, hops }
    }
}

impl Table {
    /// Whether a socket bound to `bound` gets a connection to `target`. IPv6 sockets are dual-stack.
    fn takes(&self, bound: IpAddr, target: IpAddr) -> bool {
        let target = match target.to_canonical() {
            // Dialling the unspecified address reaches the loopback one.
            IpAddr::V4(any) if any.is_unspecified() => IpAddr::from([127, 0, 0, 1]),
            IpAddr::V6(any) if any.is_unspecified() => Ipv6Addr::LOCALHOST.into(),
            other => other,
        };
        let is_wide = bound.is_unspecified() && (bound.is_ipv6() || target.is_ipv4());
        bound == target || is_wide && *self.is_local.lock().entry(target).or_insert_with(|| is_local(target))
    }

    /// Says whether the hop closes no circle.
    fn add_hop(&self, from: &str, to: &str) -> bool {
        let (mut hops, mut seen, mut next) = (self.hops.lock(), HashSet::new(), vec![to.to_owned()]);
        while let Some(port) = next.pop() {
            if port == from {
                return false;
            }
            next.extend(hops.get(&port).into_iter().flatten().filter(|each| seen.insert(*each)).cloned());
        }
        hops.entry(from.to_owned()).or_default().insert(to.to_owned());
        true
    }
}

/// Asks the kernel's routes, and sends nothing. If that fails for want of a descriptor, it errs towards yes.
fn is_local(address: IpAddr) -> bool {
    let ask = || {
        // Binding alone proves nothing under `ip_nonlocal_bind`. IPv4 then refuses to route from a foreign address, and
        // IPv6 picks the destination as the source only if it is its own.
        let socket =
            UdpSocket::bind((if address.is_ipv4() { address } else { Ipv6Addr::UNSPECIFIED.into() }, 0))?;
        socket.connect((address, DISCARD))?;
        io::Result::Ok(socket.local_addr()?.ip() == address)
    };
    let is_exhausted =
        |error: io::Error| matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE));
    address.is_loopback() || ask().unwrap_or_else(is_exhausted)
}

/// The machine's addresses and the server's sockets can change with no reload.
const FRESH: Duration = Duration::from_secs(5);
const DISCARD: u16 = 9;

#[test]
fn a_socket_on_every_address_takes_only_this_machine_s() {
    let (is_local, hops) = Default::default();
    let mut table = Table { generation: 0, until: Instant::now(), sockets: HashMap::new(), is_local, hops };
    table
        .is_local
        .get_mut()
        .extend([(1, true), (2, false)].map(|(last, is)| (IpAddr::from([192, 0, 2, last]), is)));
    for (bound, target, expected) in [
        ("0.0.0.0", "192.0.2.1", true),
        ("0.0.0.0", "192.0.2.2", false),
        ("0.0.0.0", "127.0.0.9", true),
        ("0.0.0.0", "::1", false),
        ("::", "::ffff:192.0.2.1", true),
        ("127.0.0.1", "0.0.0.0", true),
        ("127.0.0.1", "127.0.0.2", false),
    ] {
        assert_eq!(
            table.takes(bound.parse().unwrap(), target.parse().unwrap()),
            expected,
            "{bound} {target}"
        );
    }
}
