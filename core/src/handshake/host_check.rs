//! Whether a request's host belongs on the connection that it came over.

use super::Port;
use crate::base::name::{Hostname, NotAHostname};
use crate::config::ListenerMode;
use crate::policy::Listener;

/// The answer of [`Session::check_host`](crate::Session::check_host).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
#[expect(clippy::exhaustive_enums, reason = "a wildcard arm might serve what a later answer forbids")]
pub enum HostCheck {
    /// The host belongs to this connection's listener.
    Serve,
    /// It belongs to another listener: answer 421, and the client will open a connection for it.
    Misdirected,
    /// No listener takes it, or it is not a host: answer 404.
    Unknown,
}

impl HostCheck {
    /// For a connection to the listener `own`.
    pub(crate) fn of(port: &Port, own: &Listener, host: &[u8]) -> Self {
        let name = match without_port(host).map(Hostname::normalize) {
            Some(Ok(name)) => Some(name),
            Some(Err(NotAHostname::IpAddress)) => None,
            Some(Err(NotAHostname::Malformed)) | None => return Self::Unknown,
        };
        let ours = |listener: &Listener| {
            listener.hostname() == own.hostname() && listener.mode() == ListenerMode::Terminate
        };
        match port.peek().routes.find(name.as_ref()) {
            Some(route) if ours(&route.listener) => Self::Serve,
            Some(_) => Self::Misdirected,
            None => Self::Unknown,
        }
    }
}

/// The host of `host`, `host:port`, `[v6]` or `[v6]:port` (RFC 9110 section 7.2).
fn without_port(authority: &[u8]) -> Option<&[u8]> {
    let authority = str::from_utf8(authority).ok()?;
    let is_port = |(_, port): &(&str, &str)| port.bytes().all(|digit| digit.is_ascii_digit());
    let host = authority.rsplit_once(':').filter(is_port).map_or(authority, |(host, _)| host);
    let host = match host.strip_prefix('[') {
        Some(bracketed) => bracketed.strip_suffix(']').filter(|inside| inside.contains(':'))?,
        None => Some(host).filter(|host| !host.contains(':'))?,
    };
    Some(host.as_bytes())
}
