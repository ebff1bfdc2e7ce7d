//! `--access-log`: one JSON line for each connection, when it ends.

use std::cell::RefCell;
use std::fmt::Display;
use std::fs::{File, OpenOptions};
use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use handclasp::config::BackendAddress;
use handclasp::server::Conn;
use handclasp::{Arrival, Failure, FailureKind, Fingerprint, Hostname, Rejection, Session, Verdict};
use rustix::fs::OFlags;
use serde::{Serialize, Serializer};

use super::flow::Traffic;
use crate::logging::{self, Sink};

pub(super) struct AccessLog {
    sink: Sink,
    /// None for standard output.
    path: Option<PathBuf>,
}

/// What is gathered about a connection that got past its handshake.
pub(super) struct Visit {
    arrival: Arrival,
    session: Option<Session>,
    opened: Instant,
    pub(super) backend: Option<BackendAddress>,
    /// How long it took to reach a backend, with every attempt.
    connect_time: Option<Duration>,
    pub(super) traffic: Traffic,
}

#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum ClosedBy {
    Client,
    Backend,
    #[default]
    Proxy,
}

impl Visit {
    pub(super) fn new(conn: &Conn<'_>) -> Self {
        let (arrival, session) = (conn.arrival().clone(), conn.session().cloned());
        Self {
            arrival,
            session,
            opened: Instant::now(),
            backend: None,
            connect_time: None,
            traffic: Traffic::default(),
        }
    }

    pub(super) fn connected(&mut self) {
        self.connect_time = Some(self.opened.elapsed());
    }
}

impl AccessLog {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let path = (path != "-").then(|| path.to_owned());
        let sink = match &path {
            Some(path) => Sink::start(append_to(path)?, BATCH_TIME, &LOST),
            None => Sink::start(io::stdout(), BATCH_TIME, &LOST),
        };
        Ok(Self { sink: sink?, path })
    }

    /// Follows a file that was renamed for rotation. If that fails, the old one stays in use.
    pub(super) fn reopen(&self) -> Result<()> {
        self.path.iter().try_for_each(|path| append_to(path).map(|file| self.sink.redirect(file)))
    }

    pub(super) fn flush(&self) {
        self.sink.flush();
    }

    /// Lines that could not be written.
    pub(super) fn lost() -> u64 {
        LOST.load(Relaxed)
    }

    pub(super) fn refused(&self, failure: &Failure) {
        use FailureKind::{EmptyProbe, PeerAlert, PeerClosed, Transport};
        let has_left = matches!(failure.kind(), EmptyProbe | PeerAlert | PeerClosed | Transport);
        self.write(Line {
            port: failure.port().name(),
            peer: failure.peer(),
            sni: failure.sni().map(Hostname::as_str),
            result: failure.kind().name(),
            client: failure.rejection().map(|rejection| Client::not_verified("refused", rejection)),
            duration_us: micros(failure.began().elapsed()),
            closed_by: if has_left { ClosedBy::Client } else { ClosedBy::Proxy },
            error: Some(Text(failure)),
            ..Line::default()
        });
    }

    pub(super) fn served(&self, visit: &Visit, closed_by: ClosedBy, error: Option<&dyn Display>) {
        let Visit { arrival, session, backend, traffic, .. } = visit;
        let session = session.as_ref();
        let handshake_time = session.map(Session::handshake_time);
        self.write(Line {
            time: Now,
            port: arrival.port().name(),
            peer: arrival.peer(),
            sni: arrival.sni().map(Hostname::as_str),
            listener: Some(arrival.listener().name()),
            result: if session.is_some() { "ok" } else { "passthrough" },
            version: session.map(|session| session.version().name()),
            cipher: session.map(|session| session.cipher().name()),
            group: session.and_then(Session::group).map(|group| group.name()),
            alpn: session.and_then(Session::alpn).map(|alpn| Text(alpn.escape_ascii())),
            resumed: session.map(Session::resumed),
            client: session.map(|session| Client::of(session.client())),
            backend: backend.as_ref().map(Text),
            bytes_uploaded: traffic.uploaded,
            bytes_downloaded: traffic.downloaded,
            handshake_us: handshake_time.map(micros),
            connect_us: visit.connect_time.map(micros),
            duration_us: micros(handshake_time.unwrap_or_default() + visit.opened.elapsed()),
            closed_by,
            error: error.map(Text),
        });
    }

    fn write(&self, line: Line<'_>) {
        thread_local!(static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
        BUFFER.with_borrow_mut(|buffer| {
            buffer.clear();
            serde_json::to_writer(&mut *buffer, &line).expect("memory takes any line");
            if !buffer.is_ascii() {
                *buffer = logging::defused(&String::from_utf8_lossy(buffer)).into_bytes();
            }
            buffer.push(b'\n');
            self.sink.push(buffer);
        });
    }
}

fn append_to(path: &Path) -> Result<File> {
    let open = || {
        // Opening a FIFO would wait for its reader.
        let mut options = OpenOptions::new();
        let file = options
            .create(true)
            .append(true)
            .mode(0o640)
            .custom_flags(OFlags::NONBLOCK.bits() as i32)
            .open(path)?;
        rustix::fs::fcntl_setfl(&file, OFlags::APPEND)?;
        io::Result::Ok(file)
    };
    let remedy = "name a file in a folder that this user may write, or a FIFO that has a reader";
    open().with_context(|| format!("cannot open --access-log {} ({remedy})", path.display()))
}

/// What does not apply is null, so that every line has the same fields.
#[derive(Default, Serialize)]
struct Line<'a> {
    time: Now,
    port: &'a str,
    peer: Option<SocketAddr>,
    sni: Option<&'a str>,
    listener: Option<&'a str>,
    result: &'static str,
    version: Option<&'static str>,
    cipher: Option<&'static str>,
    group: Option<&'static str>,
    alpn: Option<Text<std::slice::EscapeAscii<'a>>>,
    resumed: Option<bool>,
    client: Option<Client<'a>>,
    backend: Option<Text<&'a BackendAddress>>,
    bytes_uploaded: u64,
    bytes_downloaded: u64,
    handshake_us: Option<u64>,
    connect_us: Option<u64>,
    duration_us: u64,
    closed_by: ClosedBy,
    error: Option<Text<&'a dyn Display>>,
}

/// A stranger's claims have names of their own, so that no reader takes them for an identity.
#[derive(Serialize)]
#[serde(untagged)]
enum Client<'a> {
    Anonymous {
        status: &'static str,
    },
    Verified {
        status: &'static str,
        subject: &'a str,
        uris: &'a [String],
        fingerprint: Text<Fingerprint>,
    },
    NotVerified {
        status: &'static str,
        reason: &'static str,
        claimed_subject: Option<&'a str>,
        claimed_serial: Option<&'a str>,
    },
}

impl<'a> Client<'a> {
    fn of(verdict: &'a Verdict) -> Self {
        let status = verdict.status();
        match verdict {
            Verdict::Verified(identity) => Self::Verified {
                status,
                subject: identity.subject(),
                uris: identity.uris(),
                fingerprint: Text(identity.fingerprint()),
            },
            Verdict::Unverified(rejection) => Self::not_verified(status, rejection),
            _ => Self::Anonymous { status },
        }
    }

    fn not_verified(status: &'static str, rejection: &'a Rejection) -> Self {
        let (claimed_subject, claimed_serial) = (rejection.subject(), rejection.serial());
        Self::NotVerified { status, reason: rejection.reason().name(), claimed_subject, claimed_serial }
    }
}

struct Text<T>(T);

impl<T: Display> Serialize for Text<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

#[derive(Default)]
struct Now;

impl Serialize for Now {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&humantime::format_rfc3339_millis(SystemTime::now()))
    }
}

fn micros(time: Duration) -> u64 {
    time.as_micros() as u64
}

static LOST: AtomicU64 = AtomicU64::new(0);
const BATCH_TIME: Duration = Duration::from_millis(50);
