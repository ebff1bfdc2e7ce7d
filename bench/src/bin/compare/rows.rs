//! The kinds of work that are compared, and Handclasp's targets for each.

use handclasp_cli::pki::KeyType;

pub(crate) struct Row {
    pub(crate) id: &'static str,
    pub(crate) title: &'static str,
    pub(crate) metric: Metric,
    pub(crate) key: KeyType,
    /// What the client lists. The first is what it shares and what the floor uses.
    pub(crate) groups: &'static [&'static str],
    /// Whether a server may settle on another group than the first.
    pub(crate) any_group: bool,
    pub(crate) clients: Clients,
    /// The most that Handclasp may cost, as a ratio to tokio-rustls and to nginx.
    pub(crate) targets: [Option<f64>; 2],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Metric {
    Cpu,
    Latency,
    IdleMemory,
    BulkEcho,
    BulkProxy,
}

impl Metric {
    pub(crate) fn unit(self) -> &'static str {
        match self {
            Self::Cpu => "µs of CPU per connection",
            Self::Latency => "µs from connect to reply",
            Self::IdleMemory => "bytes per connection",
            Self::BulkEcho | Self::BulkProxy => "µs of CPU per MB each way",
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

pub(crate) static ROWS: &[Row] = &[
    FULL,
    Row { id: "resumed", title: "Resumed, with key exchange", clients: Clients::Resuming, ..FULL },
    Row {
        id: "returning",
        title: "Client certificate, returning client",
        clients: Clients::Returning,
        targets: [Some(0.70), Some(0.32)],
        ..FULL
    },
    Row {
        id: "never-seen",
        title: "Client certificate, never seen before",
        clients: Clients::NeverSeen,
        targets: [Some(0.88), Some(0.40)],
        ..FULL
    },
    Row {
        id: "classical",
        title: "Classical client that also lists P-384, each server's default choice",
        groups: &["X25519", "secp256r1", "secp384r1"],
        any_group: true,
        targets: [Some(0.40), Some(0.42)],
        ..FULL
    },
    Row { id: "x25519", title: "Full, X25519, P-256", groups: &["X25519"], targets: [None, None], ..FULL },
    Row {
        id: "rsa",
        title: "Full, X25519MLKEM768, RSA-2048",
        key: KeyType::Rsa2048,
        targets: [None, None],
        ..FULL
    },
    Row {
        id: "latency",
        title: "Median latency at a tenth of capacity",
        metric: Metric::Latency,
        targets: [Some(1.0), None],
        ..FULL
    },
    Row {
        id: "idle",
        title: "Idle memory",
        metric: Metric::IdleMemory,
        targets: [Some(0.45), Some(0.20)],
        ..FULL
    },
    Row {
        id: "echo",
        title: "Bulk data, echoed",
        metric: Metric::BulkEcho,
        groups: &["X25519"],
        targets: [Some(1.0), None],
        ..FULL
    },
    Row {
        id: "proxy",
        title: "Bulk data, proxied to a TCP backend",
        metric: Metric::BulkProxy,
        groups: &["X25519"],
        targets: [None, Some(1.0)],
        ..FULL
    },
];

const FULL: Row = Row {
    id: "full",
    title: "Full, X25519MLKEM768, P-256",
    metric: Metric::Cpu,
    key: KeyType::P256,
    groups: &["X25519MLKEM768", "X25519"],
    any_group: false,
    clients: Clients::Anonymous,
    targets: [Some(0.75), Some(0.35)],
};
