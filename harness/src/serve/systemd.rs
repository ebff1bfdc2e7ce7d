//! Sockets that a service manager holds across restarts, and telling it how we are.

use std::ffi::OsStr;
use std::net::TcpListener;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::{env, io};

use anyhow::{Context, Result, ensure};
use listenfd::ListenFd;

/// Call before any thread starts, since it changes the environment.
pub(super) fn inherited_sockets() -> Result<Vec<TcpListener>> {
    let remedy = "an inherited socket must be a TCP listener: use ListenStream= with a port, and Accept=no";
    let mut all = ListenFd::from_env();
    let count = all.len();
    let take = |index| {
        let socket = all.take_tcp_listener(index).context(remedy)?.context(remedy)?;
        #[cfg(target_os = "linux")]
        ensure!(rustix::net::sockopt::socket_acceptconn(&socket)?, remedy);
        Ok(socket)
    };
    (0..count).map(take).collect()
}

pub(super) const READY: &str = "READY=1\n";
pub(super) const STOPPING: &str = "STOPPING=1\n";

/// sd_notify(3). It does nothing without a service manager.
pub(super) fn notify(state: &str) {
    let Some(name) = env::var_os("NOTIFY_SOCKET") else { return };
    let send = || UnixDatagram::unbound()?.send_to_addr(state.as_bytes(), &address(&name)?);
    if let Err(error) = send() {
        tracing::warn!(%error, socket = %name.display(), "cannot notify the service manager at NOTIFY_SOCKET");
    }
}

fn address(name: &OsStr) -> io::Result<SocketAddr> {
    #[cfg(target_os = "linux")]
    if let Some(name) = name.as_encoded_bytes().strip_prefix(b"@") {
        use std::os::linux::net::SocketAddrExt;
        return SocketAddr::from_abstract_name(name);
    }
    SocketAddr::from_pathname(name)
}
