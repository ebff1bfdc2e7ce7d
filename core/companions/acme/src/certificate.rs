//! One certificate through its life: stored, due, ordered again by this replica or another.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use handclasp::config::AcmeChallenge;
use handclasp::{Diagnostic, HostPattern, KeyPair};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::account;
use crate::ca::{Ca, Line, contain};
use crate::fault::{Fault, Setback, UNUSABLE, bear, refusal};
use crate::lease::{Lease, POLL};
use crate::limits::{Refusal, count_on_demand};
use crate::order::Ordering;
use crate::renewal::{Renewal, identifier};
use crate::reporter::{Job, Reporter};
use crate::schedule::{Backoff, HOUR, MINUTE, SECOND, jitter, until};
use crate::state::key_of_name;
use crate::storage::Slot;

/// Keeps a configured certificate fresh. Never ends. `started` is dropped once what is stored is served.
pub(crate) async fn keep(
    mut certificate: Certificate,
    (reporter, job): (Arc<Reporter>, Job),
    mut nudges: watch::Receiver<()>,
    mut started: Option<impl Send>,
) {
    let (name, mut served) = (certificate.names[0].clone(), None);
    loop {
        let _ = certificate.reread().await;
        serve(&reporter, &name, certificate.pair.as_ref(), &mut served).await;
        drop(started.take());
        let (rest, was_attempted) = certificate.tend().await;
        serve(&reporter, &name, certificate.pair.as_ref(), &mut served).await;
        certificate.report(&reporter, &job, was_attempted);
        tokio::select! {
            () = sleep(rest) => {}
            _ = certificate.news.changed() => {}
            _ = nudges.changed() => certificate.refresh(),
        }
    }
}

async fn serve(
    reporter: &Reporter,
    name: &HostPattern,
    pair: Option<&KeyPair>,
    served: &mut Option<KeyPair>,
) {
    let Some(pair) = pair else { return };
    // Each time, since a reload may have dropped it and asked for it again.
    reporter.supplier.certificate(name, pair);
    if served.replace(pair.clone()).is_none_or(|last| last.chain() != pair.chain()) {
        reporter.published().await;
    } else {
        reporter.publish_soon();
    }
}

pub(crate) struct Certificate {
    ca: Arc<Ca>,
    names: Vec<HostPattern>,
    /// If it is ordered on demand, how many such orders an hour may have.
    per_hour: Option<usize>,
    slot: Slot,
    pub(crate) pair: Option<KeyPair>,
    /// While `pair` could not be stored: its PEM, and its order, by which other replicas can get it too.
    unsaved: Option<(String, Slot)>,
    renewal: Renewal,
    /// Whatever the dates and the CA say, so that neither can have it order in a loop.
    not_before: SystemTime,
    pub(crate) setback: Option<Setback>,
    backoff: Backoff,
    /// When the operator last asked for another try.
    refreshed: SystemTime,
    /// It changes when another replica has ended an attempt.
    pub(crate) news: watch::Receiver<()>,
}

impl Certificate {
    pub(crate) fn new(ca: Arc<Ca>, names: Vec<HostPattern>, per_hour: Option<usize>) -> Self {
        Self {
            slot: ca.slot(&names[0], FILE),
            news: ca.leases.endings(&key_of_name(&names[0])),
            ca,
            names,
            per_hour,
            pair: None,
            unsaved: None,
            renewal: Renewal::new(),
            not_before: SystemTime::UNIX_EPOCH,
            setback: None,
            backoff: Backoff::default(),
            refreshed: SystemTime::UNIX_EPOCH,
        }
    }

    /// Takes up what another replica has stored, and says whether that is new and will do. What is damaged is ordered again.
    pub(crate) async fn reread(&mut self) -> Result<bool, Diagnostic> {
        self.news.mark_unchanged();
        let known = self.slot.version.clone();
        let Some(pem) = self.slot.read().await?.filter(|_| self.slot.version != known) else {
            return Ok(false);
        };
        let stored = KeyPair::from_bytes(&pem, &pem).map_err(|fault| fault.at(&self.slot.origin()));
        let Ok(new) = stored.inspect_err(|fault| tracing::warn!("{fault}")) else { return Ok(false) };
        // A replica with another list of names may have stored it.
        let will_do = self.can_serve(&new);
        if will_do && self.pair.is_some() {
            self.not_before = after_an_order(&new);
        }
        if will_do || !self.pair.iter().any(|own| self.can_serve(own)) {
            self.adopt(new);
        }
        if will_do {
            (self.setback, self.unsaved, self.backoff) = Default::default();
        }
        Ok(will_do)
    }

    /// Does what is due. It gives the time until the next call, and whether this replica made an attempt.
    pub(crate) async fn tend(&mut self) -> (Duration, bool) {
        if let Some(left) = self.setback.as_ref().map(Setback::time_left).filter(|left| !left.is_zero()) {
            // Another replica may get it meanwhile.
            return (left.min(MINUTE), false);
        }
        let left = match self.pair.clone().filter(|pair| self.fits(pair)) {
            Some(pair) => self.renewal.time_left(&self.ca, &pair).await,
            None => Duration::ZERO,
        };
        let outcome = match left.max(until(self.not_before).min(HOUR)) {
            Duration::ZERO => self.renew().await,
            _ if self.unsaved.is_some() => self.save().await,
            left => {
                self.setback = None;
                return (left, false);
            }
        };
        let was_attempted = !matches!(outcome, Err(Fault::Wait(_)));
        self.setback = outcome.err().map(|fault| self.setback(fault, Duration::ZERO));
        (self.setback.as_ref().map_or(Duration::ZERO, Setback::time_left).min(MINUTE), was_attempted)
    }

    pub(crate) fn is_unsaved(&self) -> bool {
        self.unsaved.is_some()
    }

    pub(crate) fn report(&self, reporter: &Reporter, job: &Job, was_attempted: bool) {
        let finding = self.setback.as_ref().map(|setback| &*setback.finding);
        if was_attempted { reporter.attempted(job, finding) } else { reporter.set(job, finding) }
    }

    /// Cuts a back-off short, but no wait that the CA has asked for.
    fn refresh(&mut self) {
        self.refreshed = SystemTime::now();
        self.setback.iter_mut().for_each(|setback| setback.own = Instant::now());
    }

    async fn renew(&mut self) -> Result<(), Fault> {
        let ca = self.ca.clone();
        loop {
            // First, so that those who wait hold no lease and no copy of the roots.
            let turns = match (&self.pair, self.backoff.failures) {
                (Some(_), _) => &ca.turns.renewals,
                (None, 0) => &ca.turns.firsts,
                (None, _) => &ca.turns.retries,
            };
            let mut queued = pin!(turns.acquire());
            let turn = loop {
                tokio::select! {
                    turn = &mut queued => break turn,
                    _ = self.news.changed() => if self.reread().await? { return Ok(()) },
                }
            };
            match self.attempt().await {
                Err(Fault::Overtaken) => drop(turn),
                outcome => return outcome,
            }
            sleep(jitter(POLL)).await;
        }
    }

    async fn attempt(&mut self) -> Result<(), Fault> {
        let mut last_refusal = self.ca.slot(&self.names[0], "refusal.json");
        if !self.is_wanted(&mut last_refusal, false).await? {
            return Ok(());
        }
        let (ca, bases) = (self.ca.clone(), self.names.iter().map(|name| name.base().to_string()));
        if ca.config.challenge == AcmeChallenge::Dns01 {
            ca.dns()?;
        }
        let (line, lease) =
            (ca.connect()?, Arc::new(ca.leases.take(&key_of_name(&self.names[0]), bases.collect()).await?));
        if !self.is_wanted(&mut last_refusal, true).await? {
            return Ok(());
        }
        let fault = match lease.hold(self.order(lease.clone(), line.clone())).await {
            Ok(()) => {
                tokio::spawn(async move { lease.be_seen().await });
                return bear(last_refusal.remove().await.map_err(Fault::from));
            }
            Err(fault @ Fault::Ca(_)) => fault,
            Err(fault) => return Err(fault),
        };
        let asked = *line.asked_to_wait.lock();
        // A refused account is a matter of this replica's settings, which a restart may mend.
        let is_for_all = asked.is_some() || fault.is_refusal() && account::is_registered(&ca).await;
        let setback = self.setback(fault, asked.unwrap_or_default());
        if is_for_all {
            let _ =
                last_refusal.write_json(&Refusal::new(self.wish(), self.backoff.failures, &setback)).await;
        }
        Err(Fault::Failed(setback))
    }

    /// Whether it is still to be ordered, by what other replicas have stored. An order that `begins` is counted.
    async fn is_wanted(&mut self, last_refusal: &mut Slot, begins: bool) -> Result<bool, Fault> {
        if self.reread().await? {
            return Ok(false);
        }
        let refusal = last_refusal.read_or_default::<Option<Refusal>>().await?;
        if let Some(refusal) = refusal.filter(|refusal| refusal.wish == self.wish()) {
            self.backoff.failures = refusal.failures.max(self.backoff.failures);
            refusal.check(self.refreshed)?;
        }
        if let Some(most) = self.per_hour {
            count_on_demand(&self.ca.store, most, begins).await?;
        }
        Ok(true)
    }

    async fn order(&mut self, lease: Arc<Lease>, line: Line) -> Result<(), Fault> {
        let replaces = (self.slot.clone(), self.pair.as_ref().and_then(identifier));
        let ordering = Ordering::new(self.ca.clone(), lease, self.names.clone(), replaces);
        let (pem, mut order) = contain(self.ca.order_time(self.names.len()), ordering.run(line)).await?;
        let why = match KeyPair::from_bytes(pem.as_bytes(), pem.as_bytes()) {
            Ok(pair) if self.can_serve(&pair) => {
                tracing::info!(name = %self.names[0], until = %humantime::format_rfc3339_seconds(pair.not_after()), "obtained a certificate");
                self.not_before = after_an_order(&pair);
                self.adopt(pair);
                (self.unsaved, self.backoff) = (Some((pem, order)), Backoff::default());
                return self.save().await;
            }
            Ok(_) => "it has expired, or is for other names".into(),
            Err(fault) => fault.message().to_owned(),
        };
        order.remove().await?;
        Err(refusal(format!("the CA sent a certificate that cannot be served: {why}")))
    }

    async fn save(&mut self) -> Result<(), Fault> {
        let Some((pem, order)) = &mut self.unsaved else { return Ok(()) };
        match self.slot.write(pem.as_bytes()).await {
            Ok(()) => bear(order.remove().await.map_err(Fault::from))?,
            Err(Fault::Local(fault)) => {
                let message = format!(
                    "the certificate for {} is served, but is not saved: {}",
                    self.names[0],
                    fault.message()
                );
                return Err(Diagnostic::error(UNUSABLE, message, fault.remedy()).at(fault.origin()).into());
            }
            // The next look takes up the other's, or else saves this over it.
            Err(_) => return Ok(()),
        }
        (self.unsaved, self.backoff) = Default::default();
        Ok(())
    }

    fn adopt(&mut self, pair: KeyPair) {
        (self.pair, self.renewal) = (Some(pair), Renewal::new());
    }

    fn can_serve(&self, pair: &KeyPair) -> bool {
        self.fits(pair) && !until(pair.not_after()).is_zero()
    }

    /// A CA may add a name, such as the one without `www`.
    fn fits(&self, pair: &KeyPair) -> bool {
        self.names.iter().all(|name| pair.hostnames().contains(name))
    }

    fn wish(&self) -> String {
        self.names.iter().fold(self.ca.config.challenge.name().into(), |wish, name| format!("{wish} {name}"))
    }

    fn setback(&mut self, fault: Fault, asked: Duration) -> Setback {
        let left = self.pair.as_ref().map(|pair| until(pair.not_after())).filter(|left| !left.is_zero());
        let (first, longest) = match fault {
            Fault::Wait(setback) | Fault::Failed(setback) => return setback,
            // It costs the CA nothing.
            Fault::Local(ref finding) if finding.code() == UNUSABLE => (SECOND, MINUTE),
            // Let's Encrypt allows five failed validations an hour.
            _ => (
                if fault.is_refusal() { 10 * SECOND } else { SECOND },
                left.map_or(HOUR, |left| (left / 4).min(HOUR)),
            ),
        };
        let remedy = match self.ca.config.challenge {
            AcmeChallenge::Dns01 => {
                "check what the CA says, and that the hook writes to the zone that the public sees"
            }
            AcmeChallenge::Http01 => {
                "check what the CA says, and that it reaches `http_listen` on port 80 of each name"
            }
            _ => "check what the CA says, and that it reaches this server on port 443 of each name",
        };
        let kept = if self.pair.is_some() { "; the last certificate is still served" } else { "" };
        Setback::new(fault.finding(&self.names[0], remedy, kept), asked, self.backoff.next(first, longest))
    }
}

fn after_an_order(pair: &KeyPair) -> SystemTime {
    SystemTime::now() + (until(pair.not_after()) / 10).clamp(SECOND, HOUR)
}

pub(crate) const FILE: &str = "certificate.pem";
