//! Whether a quiet stream is idle, when its owner is a program that may be working on a request.
//!
//! Such a program reads all the while, so a read that waits says nothing. What counts is whose turn it is.

use std::io::IoSlice;
use std::time::{Duration, Instant};

use crate::handshake::Session;
use crate::wire::http1::Heads;
use crate::wire::http2::Requests;

/// Which silences end a connection. Unless it is by `Bytes`, HTTP/2 is judged by its requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Idling {
    Never,
    /// Those in which the client is waited for. In others it gives way to a newcomer.
    ByTurn,
    /// Any, in a protocol that we do not know.
    Strictly,
    Bytes,
}

/// What has passed on one connection.
#[derive(Debug)]
pub(super) struct Activity {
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
    /// The same, except that a request's head has a deadline.
    Http1 {
        heads: Box<Heads>,
        client_spoke_last: bool,
        idling: Idling,
    },
    Http2 {
        requests: Box<Requests>,
        idling: Idling,
    },
}

/// What a connection's silence comes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Silence {
    /// It may last until then.
    Until(Instant),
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
    pub(super) fn new(idling: Idling, session: Option<&Session>, now: Instant) -> Option<Self> {
        let protocol = match idling {
            Idling::Never => return None,
            Idling::Bytes => Protocol::Bytes,
            _ if session.and_then(Session::alpn) == Some(b"h2") => {
                Protocol::Http2 { requests: Box::default(), idling }
            }
            Idling::Strictly => Protocol::Bytes,
            Idling::ByTurn => Protocol::Unknown { client_spoke_last: false },
        };
        Some(Self { since: now, protocol })
    }

    /// What takes the place of `known` if its owner speaks HTTP. Even one that cannot idle must then send its heads in time.
    pub(super) fn of_http(known: Option<Self>, session: &Session, now: Instant) -> Option<Self> {
        let idling = match known.as_ref().map(|known| &known.protocol) {
            None => Idling::Never,
            Some(Protocol::Bytes) => Idling::Strictly,
            Some(Protocol::Unknown { .. }) => Idling::ByTurn,
            Some(Protocol::Http1 { .. } | Protocol::Http2 { .. }) => return known,
        };
        let protocol = match session.alpn() {
            Some(b"h2") => Protocol::Http2 { requests: Box::default(), idling },
            None | Some(b"http/1.1" | b"http/1.0") => {
                Protocol::Http1 { heads: Box::new(Heads::new()), client_spoke_last: false, idling }
            }
            Some(_) => return known,
        };
        Some(Self { since: now, protocol })
    }

    pub(super) fn since(&self) -> Instant {
        self.since
    }

    /// Whether what passes on the transport may be no activity, as a PING or the middle of a head is not.
    pub(super) fn has_chatter(&self) -> bool {
        matches!(self.protocol, Protocol::Http1 { .. } | Protocol::Http2 { .. })
    }

    /// Follows the client's plaintext. Says whether it is activity that the transport's bytes do not stand for.
    pub(super) fn receive(&mut self, bytes: &[u8]) -> bool {
        match &mut self.protocol {
            Protocol::Bytes => {}
            Protocol::Unknown { client_spoke_last } => *client_spoke_last |= !bytes.is_empty(),
            Protocol::Http1 { heads, client_spoke_last, .. } => {
                *client_spoke_last |= !bytes.is_empty();
                return heads.receive(bytes);
            }
            Protocol::Http2 { requests, .. } => {
                return requests.receive(bytes).unwrap_or_else(|_| {
                    self.protocol = Protocol::Unknown { client_spoke_last: true };
                    true
                });
            }
        }
        false
    }

    /// The same for our own, which is the first `count` bytes of `slices`.
    pub(super) fn send(&mut self, slices: &[IoSlice<'_>], mut count: usize) -> bool {
        match &mut self.protocol {
            Protocol::Bytes => {}
            Protocol::Unknown { client_spoke_last } => *client_spoke_last &= count == 0,
            Protocol::Http1 { heads, client_spoke_last, .. } => {
                *client_spoke_last &= count == 0;
                slices.first().filter(|_| count > 0).inspect(|first| heads.send(first));
                return count > 0;
            }
            Protocol::Http2 { requests, .. } => {
                return slices.iter().fold(false, |is_active, slice| {
                    let taken = &slice[..slice.len().min(count)];
                    count -= taken.len();
                    requests.send(taken) | is_active
                });
            }
        }
        false
    }

    pub(super) fn note(&mut self, time: Instant) {
        self.since = self.since.max(time);
    }

    /// `progress` gives when data last passed where we do not see it, and is asked only as idling comes near.
    pub(super) fn judge(
        &mut self,
        wait: Wait,
        idle_timeout: Duration,
        now: Instant,
        progress: impl FnOnce() -> Option<Instant>,
    ) -> Silence {
        let timeout = match self.awaits_head() {
            true if self.never_idles() => HEAD,
            true => idle_timeout.min(HEAD),
            false => idle_timeout,
        };
        if now < self.since + timeout / 2 {
            return Silence::Until(self.since + timeout);
        }
        let turn = self.turn(wait);
        self.note(if turn == Turn::Handler { now } else { progress().unwrap_or(self.since) });
        match turn {
            Turn::Unknown if now >= self.since + timeout => Silence::MakesWay,
            _ => Silence::Until(self.since + timeout),
        }
    }

    fn turn(&self, wait: Wait) -> Turn {
        match (wait, &self.protocol) {
            _ if self.never_idles() && !self.awaits_head() => Turn::Handler,
            (Wait::ToSend, _) => Turn::Client,
            (Wait::DuringRequest, _) => Turn::Handler,
            _ if self.awaits_head() => Turn::Client,
            (_, Protocol::Http2 { requests, .. }) if requests.any_unanswered() => Turn::Handler,
            (_, Protocol::Http2 { requests, .. }) if requests.any_open() => Turn::Unknown,
            (_, Protocol::Http1 { client_spoke_last: true, idling: Idling::ByTurn, .. }) => Turn::Unknown,
            (_, Protocol::Unknown { client_spoke_last: true }) => Turn::Unknown,
            _ => Turn::Client,
        }
    }

    fn awaits_head(&self) -> bool {
        match &self.protocol {
            Protocol::Http1 { heads, .. } => heads.is_due(),
            Protocol::Http2 { requests, .. } => !requests.have_begun(),
            Protocol::Bytes | Protocol::Unknown { .. } => false,
        }
    }

    fn never_idles(&self) -> bool {
        use Protocol::{Http1, Http2};
        matches!(self.protocol, Http1 { idling: Idling::Never, .. } | Http2 { idling: Idling::Never, .. })
    }
}

/// What a stream knows of why it waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wait {
    /// The client takes nothing.
    ToSend,
    /// Its owner says that it is working on a request.
    DuringRequest,
    ToReceive,
}

/// What hyper gives HTTP/1.1 for a request's head. It is long, since browsers connect ahead of need.
const HEAD: Duration = Duration::from_secs(30);
