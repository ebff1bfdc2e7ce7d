//! Certificates for names that clients ask for, behind the embedder's allow function and a rate limit.

use std::collections::{HashMap, VecDeque};
use std::pin::Pin;
use std::sync::Arc;
use std::time::Instant;

use handclasp::{Diagnostic, Hostname, KeyPair};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};

use crate::ca::Ca;
use crate::certificate::Certificate;
use crate::reporter::{Job, Reporter};
use crate::schedule::{HOUR, MINUTE, until};

pub(crate) type Allow = dyn Fn(Hostname) -> Pin<Box<dyn Future<Output = bool> + Send>> + Send + Sync;

pub(crate) struct OnDemand {
    allow: Box<Allow>,
    per_hour: usize,
    /// When each order of the last hour began.
    orders: Mutex<VecDeque<Instant>>,
    names: Mutex<HashMap<Hostname, watch::Sender<Entry>>>,
    /// Of the names that the fetcher's thread is to look at.
    queue: mpsc::UnboundedSender<Hostname>,
}

#[derive(Default)]
struct Entry {
    pair: Option<KeyPair>,
    fault: Option<Diagnostic>,
    /// None while it is being looked at.
    rest_until: Option<Instant>,
    /// Its schedule and its back-off, from one look to the next.
    certificate: Option<Certificate>,
}

impl Entry {
    fn usable(&self) -> Option<KeyPair> {
        self.pair.clone().filter(|pair| !until(pair.not_after()).is_zero())
    }

    fn is_due(&self) -> bool {
        self.rest_until.is_some_and(|end| end <= Instant::now())
    }
}

impl OnDemand {
    pub(crate) fn new(allow: Box<Allow>, per_hour: usize) -> (Self, mpsc::UnboundedReceiver<Hostname>) {
        let ((queue, asked), (orders, names)) = (mpsc::unbounded_channel(), Default::default());
        (Self { allow, per_hour, orders, names, queue }, asked)
    }

    /// It runs on the caller's task, and so does `allow`. A name that is refused leaves nothing behind.
    pub(crate) async fn get(&self, name: &Hostname) -> Result<KeyPair, Diagnostic> {
        let needs_a_look = self.names.lock().get(name).is_none_or(|entry| entry.borrow().is_due());
        if needs_a_look && !(self.allow)(name.clone()).await {
            self.names.lock().remove(name);
            return Err(Diagnostic::error(
                "not_allowed",
                format!("no certificate may be ordered for {name}"),
                "allow it, if it is yours",
            ));
        }
        let mut entry = {
            let mut names = self.names.lock();
            let is_new = !names.contains_key(name);
            if is_new && !needs_a_look {
                return Err(stopped());
            }
            let entry = names.entry(name.clone()).or_default();
            if is_new || needs_a_look && entry.borrow().is_due() {
                entry.send_modify(|entry| entry.rest_until = None);
                self.queue.send(name.clone()).map_err(|_| stopped())?;
            }
            entry.subscribe()
        };
        let settled = entry.wait_for(|entry| entry.usable().is_some() || entry.rest_until.is_some()).await;
        let settled = settled.map_err(|_| stopped())?;
        settled.usable().ok_or_else(|| settled.fault.clone().unwrap_or_else(stopped))
    }

    /// Reads the certificate of `name`, and orders one if it is due.
    pub(crate) async fn look(self: Arc<Self>, reporter: Arc<Reporter>, ca: Option<Arc<Ca>>, name: Hostname) {
        let Some(entry) = self.names.lock().get(&name).cloned() else { return };
        let Some(ca) = ca else {
            let fault =
                Diagnostic::error("acme_failed", "no CA is named", "give the configuration an `AcmeConfig`");
            return self.turn_away(&name, &entry, fault);
        };
        let mut earlier = None;
        entry.send_modify(|entry| earlier = entry.certificate.take());
        let new = || Certificate::new(reporter.clone(), ca, Job::OnDemand(name.clone()), vec![name.clone()]);
        let mut certificate = earlier.unwrap_or_else(new);
        certificate.reread();
        entry.send_modify(|entry| entry.pair.clone_from(&certificate.pair));
        let (mut rest, mut fault) = (certificate.time_left().await, None);
        if rest.is_zero() && !self.may_order() {
            let message = format!(
                "{name} has to wait: {} certificates have been ordered within the hour",
                self.per_hour
            );
            let limited = Diagnostic::error("rate_limited", message, "raise the limit, or allow fewer names");
            if certificate.pair.is_none() {
                return self.turn_away(&name, &entry, limited);
            }
            (rest, fault) = (MINUTE, Some(limited));
        } else if rest.is_zero() {
            (rest, fault) = match certificate.renew().await {
                Ok(()) => (certificate.time_left().await, None),
                Err(setback) => (setback.pause.own.max(setback.pause.asked), Some(setback.finding)),
            };
            reporter.attempted(&certificate.job, fault.as_ref());
        }
        let (pair, rest_until) = (certificate.pair.clone(), Some(Instant::now() + rest));
        entry.send_replace(Entry { pair, fault, rest_until, certificate: Some(certificate) });
    }

    /// Forgets the names that have nothing to serve and that no one has asked for lately, and says which it still has.
    pub(crate) fn prune(&self) -> Vec<Hostname> {
        let mut names = self.names.lock();
        names.retain(|_, entry| {
            let entry = entry.borrow();
            entry.usable().is_some() || entry.rest_until.is_none_or(|end| end.elapsed() < HOUR)
        });
        names.keys().cloned().collect()
    }

    /// Those who wait get an error.
    pub(crate) fn clear(&self) {
        self.names.lock().clear();
    }

    fn turn_away(&self, name: &Hostname, entry: &watch::Sender<Entry>, fault: Diagnostic) {
        self.names.lock().remove(name);
        entry.send_replace(Entry {
            fault: Some(fault),
            rest_until: Some(Instant::now()),
            ..Entry::default()
        });
    }

    fn may_order(&self) -> bool {
        let mut orders = self.orders.lock();
        while orders.pop_front_if(|began| began.elapsed() >= HOUR).is_some() {}
        let may = orders.len() < self.per_hour;
        orders.extend(may.then(Instant::now));
        may
    }
}

fn stopped() -> Diagnostic {
    Diagnostic::error(
        "acme_failed",
        "the order was given up, as its CA changed or its fetcher stopped",
        "ask again",
    )
}
