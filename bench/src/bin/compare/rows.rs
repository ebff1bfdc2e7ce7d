//! The kinds of work that are compared.

use handclasp_cli::load::Version;
use handclasp_cli::pki::KeyType;

pub(crate) struct Row {
    pub(crate) id: &'static str,
    pub(crate) title: &'static str,
    pub(crate) metric: Metric,
    pub(crate) service: Service,
    pub(crate) version: Version,
    pub(crate) key: KeyType,
    /// What the client lists. The first is what it shares and what the floor uses.
    pub(crate) groups: &'static [&'static str],
    /// Whether a server may settle on another group than the first.
    pub(crate) any_group: bool,
    pub(crate) clients: Clients,
    /// Whether they are issued by an intermediate, which they send.
    pub(crate) intermediate: bool,
    pub(crate) load: Load,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Load {
    /// As many at once as `--concurrency` says.
    Light,
    /// [`CROWD`] at once, which the server keeps up with.
    Crowd,
    /// So many at once, whose flights are all waiting whenever the server runs.
    Waiting(usize),
}

pub(crate) const CROWD: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Metric {
    Cpu,
    /// The inverse of the rate, for a key so slow that one core of clients saturates the server.
    Interval,
    Latency,
    IdleMemory,
    Bulk,
    RoundTrip,
}

/// What the server does with a connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Service {
    Ok,
    /// It writes one line and closes, as the README's program does. The client's CA has a CRL.
    Greet,
    Echo,
    Proxy,
    /// The backend ends the client's TLS.
    Passthrough,
    BackendTls,
}

impl Metric {
    pub(crate) fn unit(self) -> &'static str {
        match self {
            Self::Cpu => "µs of CPU per connection",
            Self::Interval => "µs from one connection to the next",
            Self::RoundTrip => "µs of CPU per request",
            Self::Latency => "µs from connect to reply",
            Self::IdleMemory => "bytes per connection",
            Self::Bulk => "µs of CPU per MB each way",
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Clients {
    Anonymous,
    Resuming,
    /// Full handshakes, with certificates that the server has seen.
    Returning,
    /// Full handshakes, each with a certificate of its own.
    NeverSeen,
}

impl Clients {
    pub(crate) fn have_certificates(self) -> bool {
        matches!(self, Self::Returning | Self::NeverSeen)
    }
}

/// `row` with `count` flights waiting, as one point of the chart.
macro_rules! waiting {
    ($id:literal, $title:literal, $row:expr, $count:literal) => {
        Row {
            id: concat!($id, "-", $count),
            title: concat!($title, ", ", $count, " waiting"),
            load: Load::Waiting($count),
            ..$row
        }
    };
}

pub(crate) static ROWS: &[Row] = &[
    waiting!("readme", "The README's work", GREET, 1),
    waiting!("readme", "The README's work", GREET, 4),
    waiting!("readme", "The README's work", GREET, 8),
    waiting!("readme", "The README's work", GREET, 16),
    waiting!("readme", "The README's work", GREET, 32),
    saturated(
        "readme-never-seen",
        "The README's work, clients never seen, 32 waiting",
        Row { clients: Clients::NeverSeen, ..GREET },
    ),
    waiting!("full", "Full", FULL, 1),
    waiting!("full", "Full", FULL, 4),
    waiting!("full", "Full", FULL, 8),
    waiting!("full", "Full", FULL, 16),
    saturated("saturated-full", "Saturated: full, X25519MLKEM768, P-256", FULL),
    saturated("saturated-resumed", "Saturated: resumed", RESUMED),
    saturated("saturated-returning", "Saturated: client certificate, returning client", RETURNING),
    saturated(
        "saturated-intermediate",
        "Saturated: client certificate, never seen, behind an intermediate",
        INTERMEDIATE,
    ),
    saturated("saturated-rsa", "Saturated: full, RSA-2048", RSA),
    saturated("saturated-tls12", "Saturated: TLS 1.2, P-256", TLS12),
    saturated("saturated-secp256r1", "Saturated: full, secp256r1, P-256", SECP256R1),
    Row { id: "flood-rsa", title: "Flooded: full, RSA-2048", ..FLOOD },
    Row { id: "flood-rsa4096", title: "Flooded: full, RSA-4096", key: KeyType::Rsa4096, ..FLOOD },
    Row { id: "crowd", title: "Keeping up with 32 clients: full", load: Load::Crowd, ..FULL },
    FULL,
    RESUMED,
    RETURNING,
    Row {
        id: "never-seen",
        title: "Client certificate, never seen before",
        intermediate: false,
        ..INTERMEDIATE
    },
    INTERMEDIATE,
    Row {
        id: "classical",
        title: "Classical client that also lists P-384, each server's default choice",
        groups: &["X25519", "secp256r1", "secp384r1"],
        any_group: true,
        ..FULL
    },
    Row { id: "x25519", title: "Full, X25519, P-256", groups: &["X25519"], ..FULL },
    SECP256R1,
    RSA,
    TLS12,
    Row { id: "tls12-resumed", title: "TLS 1.2, resumed", clients: Clients::Resuming, ..TLS12 },
    Row { id: "latency", title: "Median latency at a tenth of capacity", metric: Metric::Latency, ..FULL },
    Row { id: "idle", title: "Idle memory", metric: Metric::IdleMemory, ..FULL },
    relayed("echo", "Bulk data, echoed", Service::Echo, Metric::Bulk),
    relayed("proxy", "Bulk data, proxied to a TCP backend", Service::Proxy, Metric::Bulk),
    relayed("proxy-request", "A small request, proxied to a TCP backend", Service::Proxy, Metric::RoundTrip),
    relayed("passthrough", "Passthrough: a connection", Service::Passthrough, Metric::Cpu),
    relayed("passthrough-request", "Passthrough: a small request", Service::Passthrough, Metric::RoundTrip),
    relayed("passthrough-bulk", "Passthrough: bulk data", Service::Passthrough, Metric::Bulk),
    relayed("backend-tls", "Backend TLS: a connection", Service::BackendTls, Metric::Cpu),
    relayed("backend-tls-request", "Backend TLS: a small request", Service::BackendTls, Metric::RoundTrip),
    relayed("backend-tls-bulk", "Backend TLS: bulk data", Service::BackendTls, Metric::Bulk),
];

const FULL: Row = Row {
    id: "full",
    title: "Full, X25519MLKEM768, P-256",
    metric: Metric::Cpu,
    service: Service::Ok,
    version: Version::Tls13,
    key: KeyType::P256,
    groups: &["X25519MLKEM768", "X25519"],
    any_group: false,
    clients: Clients::Anonymous,
    intermediate: false,
    load: Load::Light,
};
const RESUMED: Row =
    Row { id: "resumed", title: "Resumed, with key exchange", clients: Clients::Resuming, ..FULL };
const RETURNING: Row = Row {
    id: "returning",
    title: "Client certificate, returning client",
    clients: Clients::Returning,
    ..FULL
};
const GREET: Row = Row { service: Service::Greet, ..RETURNING };
const INTERMEDIATE: Row = Row {
    id: "intermediate",
    title: "Client certificate, never seen, behind an intermediate",
    clients: Clients::NeverSeen,
    intermediate: true,
    ..FULL
};
const RSA: Row = Row { id: "rsa", title: "Full, X25519MLKEM768, RSA-2048", key: KeyType::Rsa2048, ..FULL };
const FLOOD: Row = Row { metric: Metric::Interval, load: Load::Crowd, ..RSA };
const SECP256R1: Row =
    Row { id: "secp256r1", title: "Full, secp256r1, P-256", groups: &["secp256r1"], ..FULL };
/// Its client must list the certificate's curve too.
const TLS12: Row = Row {
    id: "tls12",
    title: "TLS 1.2, P-256",
    version: Version::Tls12,
    groups: &["X25519", "secp256r1"],
    any_group: true,
    ..FULL
};

/// With a group that every server has.
const fn relayed(id: &'static str, title: &'static str, service: Service, metric: Metric) -> Row {
    Row { id, title, service, metric, groups: &["X25519"], ..FULL }
}

const fn saturated(id: &'static str, title: &'static str, row: Row) -> Row {
    Row { id, title, load: Load::Waiting(CROWD), ..row }
}
