use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;

use super::Source;
use crate::base::diagnostic::{Diagnostic, unknown_name};
use crate::base::name::Hostname;

/// Where a proxy sends a listener's connections.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct BackendConfig {
    pub(crate) address: BackendAddress,
    pub(crate) weight: u32,
    pub(crate) tls: Option<BackendTlsConfig>,
    pub(crate) waives_tls: bool,
}

impl BackendConfig {
    /// A backend of weight 1, spoken to in plaintext.
    pub fn new(address: BackendAddress) -> Self {
        Self { address, weight: 1, tls: None, waives_tls: false }
    }

    /// Sets its share of the listener's connections, relative to the other backends.
    pub fn weight(mut self, weight: u32) -> Self {
        self.weight = weight;
        self
    }

    /// Speaks TLS to it.
    pub fn tls(mut self, tls: BackendTlsConfig) -> Self {
        self.tls = Some(tls);
        self
    }

    /// Says that plaintext is meant, so that a reload may give up TLS to it.
    pub fn plaintext(mut self) -> Self {
        (self.tls, self.waives_tls) = (None, true);
        self
    }
}

/// The address of a backend: `HOST:PORT`, `unix:PATH` or `builtin:NAME`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BackendAddress {
    /// An IP address and port.
    Ip(SocketAddr),
    /// A name to resolve, and a port.
    Dns(Hostname, u16),
    /// The same, written with a final dot, so that the resolver must not apply its search list. `Display` keeps the dot.
    AbsoluteDns(Hostname, u16),
    /// A Unix stream socket.
    Unix(PathBuf),
    /// One that the proxy implements itself.
    Builtin(Builtin),
    /// `builtin:refuse`: closes its share of the connections, as for a reference that does not resolve.
    Refuse,
}

impl BackendAddress {
    const BUILTINS: [(&str, Self); 4] = [
        ("builtin:inspect", Self::Builtin(Builtin::Inspect)),
        ("builtin:ok", Self::Builtin(Builtin::Ok)),
        ("builtin:echo", Self::Builtin(Builtin::Echo)),
        ("builtin:refuse", Self::Refuse),
    ];

    pub(crate) fn is_builtin(&self) -> bool {
        matches!(self, Self::Builtin(_) | Self::Refuse)
    }

    /// Without a name's final dot, since the two spellings may well lead to one place.
    pub(crate) fn undotted(&self) -> Self {
        match self {
            Self::AbsoluteDns(host, port) => Self::Dns(host.clone(), *port),
            other => other.clone(),
        }
    }
}

impl FromStr for BackendAddress {
    type Err = Diagnostic;

    fn from_str(text: &str) -> Result<Self, Diagnostic> {
        if text.starts_with("builtin:") {
            let found =
                Self::BUILTINS.into_iter().find_map(|(name, builtin)| (name == text).then_some(builtin));
            let names = Self::BUILTINS.map(|(name, _)| name);
            return found.ok_or_else(|| unknown_name("invalid_backend", "backend", text, names));
        }
        let unix =
            || text.strip_prefix("unix:").filter(|path| !path.is_empty()).map(|path| Self::Unix(path.into()));
        let dns = || {
            let (host, port) = text.rsplit_once(':')?;
            let kind = if host.ends_with('.') { Self::AbsoluteDns } else { Self::Dns };
            Some(kind(host.parse().ok()?, port.parse().ok()?))
        };
        unix().or_else(|| text.parse().ok().map(Self::Ip)).or_else(dns).ok_or_else(|| {
            let message = format!("`{}` is not a backend", text.escape_debug());
            Diagnostic::error("invalid_backend", message, "write HOST:PORT, unix:PATH or builtin:inspect")
        })
    }
}

impl fmt::Display for BackendAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(address) => address.fmt(f),
            Self::Dns(host, port) => write!(f, "{host}:{port}"),
            Self::AbsoluteDns(host, port) => write!(f, "{host}.:{port}"),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
            builtin => Self::BUILTINS
                .iter()
                .filter(|(_, each)| each == builtin)
                .try_for_each(|(name, _)| f.write_str(name)),
        }
    }
}

/// The backends that a configuration file can name and the `handclasp` command implements. Another proxy may
/// refuse their connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Builtin {
    /// `builtin:inspect`: answers one HTTP request with what was negotiated.
    Inspect,
    /// `builtin:ok`: answers one HTTP request with `ok`.
    Ok,
    /// `builtin:echo`: sends back what it receives.
    Echo,
}

/// TLS towards a backend: whom to trust and, separately, what to present. The port's profile applies.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct BackendTlsConfig {
    pub(crate) cas: Vec<Source>,
    pub(crate) system_roots: bool,
    pub(crate) server_name: Option<Hostname>,
    pub(crate) dns_names: Vec<Hostname>,
    pub(crate) uris: Vec<String>,
    pub(crate) certificate: Option<(Source, Option<Source>)>,
}

impl BackendTlsConfig {
    /// Starts with no trust, which is an error if it stays so.
    pub fn new() -> Self {
        Self::default()
    }

    /// Trusts these CAs.
    pub fn ca(mut self, source: impl Into<Source>) -> Self {
        self.cas.push(source.into());
        self
    }

    /// Trusts the operating system's roots.
    pub fn system_roots(mut self, trust: bool) -> Self {
        self.system_roots = trust;
        self
    }

    /// Sets the SNI to send and the name to verify. By default it is the backend's host.
    pub fn server_name(mut self, name: Hostname) -> Self {
        self.server_name = Some(name);
        self
    }

    /// Accepts this DNS SAN. Once any SAN is listed, the server name no longer counts as proof.
    pub fn dns_name(mut self, name: Hostname) -> Self {
        self.dns_names.push(name);
        self
    }

    /// Accepts this URI SAN, on the same terms.
    pub fn uri(mut self, uri: impl Into<String>) -> Self {
        self.uris.push(uri.into());
        self
    }

    /// Presents a client certificate. One source that holds both the chain and the key is given twice.
    pub fn certificate(mut self, chain: impl Into<Source>, key: impl Into<Source>) -> Self {
        let (chain, key) = (chain.into(), key.into());
        let key = (key != chain).then_some(key);
        self.certificate = Some((chain, key));
        self
    }

    /// The name to verify for a backend at `address`, if there is one.
    pub(crate) fn name_for(&self, address: &BackendAddress) -> Option<rustls_pki_types::ServerName<'static>> {
        match (&self.server_name, address) {
            (Some(name), _) | (None, BackendAddress::Dns(name, _) | BackendAddress::AbsoluteDns(name, _)) => {
                name.to_string().try_into().ok()
            }
            (None, BackendAddress::Ip(address)) => Some(IpAddr::into(address.ip())),
            (None, _) => None,
        }
    }
}
