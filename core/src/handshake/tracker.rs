//! What every stage of one handshake carries, and the one place where its outcome is counted and told.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::arrival::ArrivalFacts;
use super::failure::FailureFacts;
use super::fault::Fault;
use super::stats::Counters;
use super::{Arrival, Event, Failure, FailureKind, Port, Session};
use crate::base::name::Hostname;
use crate::base::stripe::Stripe;
use crate::policy::Listener;
use crate::tls::Alert;

#[derive(Debug)]
pub(super) struct Tracker {
    pub(super) port: Port,
    pub(super) peer: Option<SocketAddr>,
    pub(super) destination: Option<SocketAddr>,
    pub(super) sni: Option<Hostname>,
    pub(super) started: Instant,
    pub(super) deadline: Instant,
    /// Whether the client has sent anything.
    pub(super) heard: bool,
    concluded: bool,
    stripe: Stripe,
}

impl Tracker {
    pub(super) fn new(port: Port, peer: Option<SocketAddr>, started: Instant, timeout: Duration) -> Self {
        let stripe = Stripe::own();
        port.count(stripe, |counters| _ = counters.pending.fetch_add(1, Relaxed));
        Self {
            port,
            peer,
            destination: None,
            sni: None,
            started,
            deadline: started + timeout,
            heard: false,
            concluded: false,
            stripe,
        }
    }

    /// From here on it is that tenant's handshake, under the deadline that it has.
    pub(super) fn hand_to(&mut self, tenant: Port) {
        tenant.count(self.stripe, |counters| _ = counters.pending.fetch_add(1, Relaxed));
        self.count(|counters| _ = counters.pending.fetch_sub(1, Relaxed));
        self.port = tenant;
    }

    pub(super) fn fail(mut self, fault: Fault, out: &mut Vec<u8>) -> Failure {
        out.extend(fault.alert.into_iter().flat_map(Alert::record));
        self.conclude_failed(fault)
    }

    pub(super) fn establish(mut self, session: &Session) {
        self.count(|counters| {
            counters.count_established(
                session.version(),
                session.group(),
                session.resumed(),
                session.handshake_time(),
            );
            if session.hello_retry() {
                counters.retries.fetch_add(1, Relaxed);
            }
        });
        self.conclude(Event::Established(session));
    }

    pub(super) fn pass_through(mut self, arrival: &Arrival) {
        self.count(|counters| _ = counters.passed_through.fetch_add(1, Relaxed));
        self.conclude(Event::PassedThrough(arrival));
    }

    /// Ends it with no outcome, since only its PROXY header was wanted.
    pub(super) fn withdraw(mut self) {
        self.concluded = true;
        self.count(|counters| _ = counters.pending.fetch_sub(1, Relaxed));
    }

    pub(super) fn arrival(&self, listener: Listener) -> Arrival {
        let (port, sni) = (self.port.clone(), self.sni.clone());
        Arrival(Arc::new(ArrivalFacts {
            admitted_at: port.revision().into(),
            busy: 0.into(),
            port,
            listener,
            sni,
            peer: self.peer,
            destination: self.destination.map(Box::new),
        }))
    }

    /// The client's address, once a PROXY header has given it.
    pub(super) fn proxied_client(&self) -> Option<SocketAddr> {
        self.destination.and(self.peer)
    }

    /// How many handshakes that began where it did are under way on its socket, itself among them.
    #[cfg(feature = "tokio")]
    pub(super) fn companions(&self) -> usize {
        self.port.counters(self.stripe).pending.load(Relaxed) as usize
    }

    fn count(&self, add: impl Fn(&Counters)) {
        self.port.count(self.stripe, add);
    }

    fn conclude_failed(&mut self, fault: Fault) -> Failure {
        self.count(|counters| counters.count_failed(&fault));
        let facts = FailureFacts {
            fault,
            port: self.port.clone(),
            peer: self.peer,
            proxied: self.destination.is_some(),
            sni: self.sni.take(),
            began: self.started,
        };
        let failure = Failure(Box::new(facts));
        self.conclude(Event::Failed(&failure));
        failure
    }

    fn conclude(&mut self, event: Event<'_>) {
        self.concluded = true;
        self.count(|counters| _ = counters.pending.fetch_sub(1, Relaxed));
        self.port.hooks().emit(event);
    }
}

impl Drop for Tracker {
    fn drop(&mut self) {
        if !self.concluded {
            self.conclude_failed(FailureKind::Abandoned.into());
        }
    }
}
