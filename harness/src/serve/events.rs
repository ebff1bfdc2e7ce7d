//! What is logged and remembered of handshakes and backends.

use std::io;
use std::sync::Arc;

use handclasp::{Arrival, Backend, Event, FailureKind, Rejection};

use super::access_log::AccessLog;
use crate::logging::rationed;
use crate::state::State;

/// Where the workers report.
pub(super) struct Record {
    pub(super) state: Arc<State>,
    pub(super) access_log: Option<AccessLog>,
}

impl Record {
    pub(super) fn handshake(&self, event: Event<'_>) {
        if let Event::Failed(failure) = event {
            self.access_log.iter().for_each(|log| log.refused(failure));
        }
        log_handshake(event);
    }

    pub(super) fn backend_failed(
        &self,
        arrival: &Arrival,
        backend: &Backend,
        kind: &'static str,
        error: &io::Error,
    ) {
        self.state.backend_failures.add(arrival.port(), kind);
        rationed!(
            WARN,
            kind,
            port = arrival.port().name(),
            peer = arrival.peer().map(display),
            listener = arrival.listener().name(),
            backend = %backend.address(),
            kind,
            %error,
            "backend failed"
        );
    }
}

pub(super) fn log_lapsed(rejection: &Rejection) {
    rationed!(
        INFO,
        "lapsed",
        reason = rejection.reason().name(),
        subject = rejection.subject(),
        serial = rejection.serial(),
        "closed a connection whose client the port no longer admits"
    );
}

fn log_handshake(event: Event<'_>) {
    match event {
        Event::Failed(failure) if failure.kind() == FailureKind::AcmeChallenge => rationed!(
            INFO,
            failure.kind().name(),
            port = failure.port().name(),
            peer = failure.peer().map(display),
            sni = failure.sni().map(display),
            "answered an ACME challenge"
        ),
        Event::Failed(failure) if failure.kind() != FailureKind::EmptyProbe => rationed!(
            INFO,
            failure.kind().name(),
            port = failure.port().name(),
            peer = failure.peer().map(display),
            sni = failure.sni().map(display),
            kind = failure.kind().name(),
            reason = failure.rejection().map(|rejection| rejection.reason().name()),
            subject = failure.rejection().and_then(Rejection::subject),
            serial = failure.rejection().and_then(Rejection::serial),
            error = %failure,
            "handshake failed"
        ),
        Event::Established(session) => tracing::debug!(
            port = session.port().name(),
            peer = session.peer().map(display),
            sni = session.sni().map(display),
            listener = session.listener().name(),
            version = session.version().name(),
            group = session.group().map(|group| group.name()),
            resumed = session.resumed(),
            client = session.client().status(),
            subject = session.client().verified().map(|identity| identity.subject()),
            "established"
        ),
        Event::PassedThrough(arrival) => tracing::debug!(
            port = arrival.port().name(),
            peer = arrival.peer().map(display),
            sni = arrival.sni().map(display),
            listener = arrival.listener().name(),
            "passed through"
        ),
        _ => {}
    }
}
