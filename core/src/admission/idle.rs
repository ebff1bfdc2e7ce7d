//! Whether a quiet stream is idle, when its owner is a program that may be working on a request.
//!
//! Such a program reads all the while, so a read that waits says nothing. What counts is whose turn it is.

use std::time::{Duration, Instant};

use crate::handshake::Session;
use crate::wire::http2::Requests;

/// What has passed on one connection.
#[derive(Debug)]
pub(crate) struct Activity {
    since: Instant,
    protocol: Protocol,
}

#[derive(Debug)]
enum Protocol {
    /// Any silence is idling.
    Bytes,
    /// We do not know it, but one who speaks may be waiting for an answer.
    Unknown {
        client_spoke_last: bool,
    },
    Http2(Box<Requests>),
}

/// What a connection's silence comes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Silence {
    /// It ends once it has lasted so long since then.
    Timed(Instant, Duration),
    /// It has lasted too long, but may be our doing. So it ends only if its slot is needed.
    MakesWay,
}

/// Who is waited for.
#[derive(PartialEq, Eq)]
enum Turn {
    Client,
    Handler,
    Unknown,
}

impl Activity {
    /// `is_strict` has a protocol that we do not know judged by its bytes alone.
    pub(crate) fn new(session: Option<&Session>, is_strict: bool, now: Instant) -> Self {
        let protocol = match session {
            Some(session) if session.alpn() == Some(b"h2") => Protocol::Http2(Box::default()),
            _ if is_strict => Protocol::Bytes,
            _ => Protocol::Unknown { client_spoke_last: false },
        };
        Self { since: now, protocol }
    }

    /// For a connection that is closing, and so has no handler to wait for.
    pub(crate) fn count_bytes(&mut self) {
        self.protocol = Protocol::Bytes;
    }

    /// Whether what passes on the transport may be no activity, as a PING is not.
    pub(crate) fn has_chatter(&self) -> bool {
        matches!(self.protocol, Protocol::Http2(_))
    }

    /// Follows the client's plaintext. Says whether it is activity that the transport's bytes do not stand for.
    pub(crate) fn receive(&mut self, bytes: &[u8]) -> bool {
        match &mut self.protocol {
            Protocol::Bytes => {}
            Protocol::Unknown { client_spoke_last } => *client_spoke_last |= !bytes.is_empty(),
            Protocol::Http2(requests) => {
                return requests.receive(bytes).unwrap_or_else(|_| {
                    self.protocol = Protocol::Unknown { client_spoke_last: true };
                    true
                });
            }
        }
        false
    }

    /// The same for our own.
    pub(crate) fn send(&mut self, bytes: &[u8]) -> bool {
        match &mut self.protocol {
            Protocol::Bytes => {}
            Protocol::Unknown { client_spoke_last } => *client_spoke_last &= bytes.is_empty(),
            Protocol::Http2(requests) => return requests.send(bytes),
        }
        false
    }

    /// For bytes that we cannot read, since they are passed through.
    pub(crate) fn note_speaker(&mut self, is_client: bool) {
        if let Protocol::Unknown { client_spoke_last } = &mut self.protocol {
            *client_spoke_last = is_client;
        }
    }

    pub(crate) fn note(&mut self, time: Instant) {
        self.since = self.since.max(time);
    }

    /// `progress` gives when data last passed where we do not see it, and is asked only as idling comes near.
    pub(crate) fn judge(
        &mut self,
        wait: Wait,
        idle_timeout: Duration,
        now: Instant,
        progress: impl FnOnce() -> Option<Instant>,
    ) -> Silence {
        let timeout = match &self.protocol {
            Protocol::Http2(requests) if !requests.have_begun() => idle_timeout.min(FIRST_REQUEST),
            _ => idle_timeout,
        };
        if now < self.since + timeout / 2 {
            return Silence::Timed(self.since, timeout);
        }
        let turn = self.turn(wait);
        self.note(if turn == Turn::Handler { now } else { progress().unwrap_or(self.since) });
        match turn {
            Turn::Unknown if now >= self.since + timeout => Silence::MakesWay,
            _ => Silence::Timed(self.since, timeout),
        }
    }

    fn turn(&self, wait: Wait) -> Turn {
        match (wait, &self.protocol) {
            (Wait::ToSend, _) => Turn::Client,
            (Wait::DuringRequest, _) => Turn::Handler,
            (_, Protocol::Http2(requests)) if requests.any_unanswered() => Turn::Handler,
            (_, Protocol::Http2(requests)) if requests.any_open() => Turn::Unknown,
            (_, Protocol::Unknown { client_spoke_last: true }) => Turn::Unknown,
            _ => Turn::Client,
        }
    }
}

/// What a stream knows of why it waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wait {
    /// The client takes nothing.
    ToSend,
    /// Its owner says that it is working on a request.
    DuringRequest,
    ToReceive,
}

/// What hyper gives HTTP/1.1 for a request's head. Browsers connect ahead of need, so it is more than a handshake gets.
const FIRST_REQUEST: Duration = Duration::from_secs(30);
