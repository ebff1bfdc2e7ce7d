//! Sockets that a service manager holds across restarts, and telling it how we are.

use std::net::{SocketAddr, TcpListener};

use anyhow::{Context, Result, bail};
use handclasp::Port;
use handclasp::server::ServerBuilder;
use listenfd::ListenFd;
use sd_notify::NotifyState;

pub(super) struct Inherited(Vec<Socket>);

struct Socket {
    listener: TcpListener,
    address: SocketAddr,
    /// Its `FileDescriptorName=`.
    name: String,
}

impl Inherited {
    /// Call before any thread starts, since it changes the environment.
    pub(super) fn take() -> Result<Self> {
        let (names, mut all) = (std::env::var("LISTEN_FDNAMES").unwrap_or_default(), ListenFd::from_env());
        let (mut names, count) = (names.split(':'), all.len());
        let socket = |index| {
            let remedy =
                "an inherited socket must be a TCP listener: use ListenStream= with a port, and Accept=no";
            let listener = all.take_tcp_listener(index).context(remedy)?.context(remedy)?;
            anyhow::ensure!(rustix::net::sockopt::socket_acceptconn(&listener).unwrap_or(true), remedy);
            Ok(Socket {
                address: listener.local_addr()?,
                listener,
                name: names.next().unwrap_or_default().to_owned(),
            })
        };
        Ok(Self((0..count).map(socket).collect::<Result<_>>()?))
    }

    /// The one that is named `admin`, or has the admin port's address.
    pub(super) fn admin(&mut self, address: SocketAddr) -> Option<TcpListener> {
        Some(self.0.extract_if(.., |each| each.name == "admin" || each.is_at(address)).next()?.listener)
    }

    /// Gives each to the port that has its name, or else its address.
    pub(super) fn give(self, mut builder: ServerBuilder, ports: &[Port]) -> Result<ServerBuilder> {
        for socket in &self.0 {
            let port = socket.port(ports)?;
            let is_inherited = |address: &SocketAddr| self.0.iter().any(|each| each.is_at(*address));
            let left_out = port.addresses().into_iter().find(|address| !is_inherited(address));
            if let Some(address) = left_out.filter(|_| socket.name != port.name()) {
                bail!(
                    "port {} inherits a socket for {} but none for {address}; add that to the socket unit, or give it a port of its own",
                    port.name(),
                    socket.address
                );
            }
        }
        for socket in self.0 {
            builder = builder.socket(socket.port(ports)?.name(), socket.listener);
        }
        Ok(builder)
    }
}

impl Socket {
    fn port<'a>(&self, ports: &'a [Port]) -> Result<&'a Port> {
        let by_address =
            || ports.iter().find(|port| port.addresses().into_iter().any(|each| self.is_at(each)));
        ports.iter().find(|port| port.name() == self.name).or_else(by_address).with_context(|| {
            format!(
                "no port is for the inherited socket on {}; give one that `listen` address, or set FileDescriptorName= to a port's name",
                self.address
            )
        })
    }

    /// systemd binds a bare port number to `[::]`, where a configuration may say `0.0.0.0`.
    fn is_at(&self, address: SocketAddr) -> bool {
        let both_any = self.address.ip().is_unspecified() && address.ip().is_unspecified();
        self.address == address || both_any && self.address.port() == address.port()
    }
}

/// It does nothing without a service manager.
pub(super) fn notify(state: NotifyState<'_>) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!(%error, "cannot notify the service manager at NOTIFY_SOCKET");
    }
}
