//! Sockets that a service manager holds across restarts, and telling it how we are.

use std::net::TcpListener;

use anyhow::{Context, Result, ensure};
use listenfd::ListenFd;
use sd_notify::NotifyState;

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

/// It does nothing without a service manager.
pub(super) fn notify(state: NotifyState<'_>) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!(%error, "cannot notify the service manager at NOTIFY_SOCKET");
    }
}
