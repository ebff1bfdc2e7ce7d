//! One certificate through its life: stored, due, ordered again.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use handclasp::{Diagnostic, Hostname, KeyPair};
use instant_acme::{CertificateIdentifier, Error};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::account;
use crate::ca::{Ca, Fault, Line, other};
use crate::order::{self, Ordering};
use crate::reporter::{Job, Reporter};
use crate::schedule::{self, Backoff, HOUR, MINUTE, SECOND, between, until};
use crate::state::Folder;

/// What is on disk for a first name, whichever other names it has.
pub(crate) fn stored(folder: &Folder) -> Result<Option<KeyPair>, Diagnostic> {
    let read = |pem: Vec<u8>| KeyPair::from_bytes(&pem, &pem).map_err(|fault| fault.at(&folder.origin(FILE)));
    folder.read(FILE)?.map(read).transpose()
}

/// Keeps a configured certificate fresh. Never ends.
pub(crate) async fn keep(mut certificate: Certificate, mut nudges: watch::Receiver<()>) {
    let (reporter, name) = (certificate.reporter.clone(), certificate.names[0].clone());
    let serve = async |pair: Option<KeyPair>| {
        pair.iter().for_each(|pair| reporter.supplier.certificate(&name, pair));
        reporter.published().await;
    };
    loop {
        nudges.mark_unchanged();
        certificate.reread();
        serve(certificate.pair.clone()).await;
        let pause = match certificate.time_left().await {
            Duration::ZERO => {
                let outcome = certificate.renew().await;
                serve(certificate.pair.clone()).await;
                reporter.attempted(&certificate.job, outcome.as_ref().err().map(|setback| &setback.finding));
                outcome.map_or_else(|setback| setback.pause, |()| Pause::default())
            }
            left => {
                reporter.set(&certificate.job, None);
                Pause { asked: Duration::ZERO, own: left }
            }
        };
        sleep(pause.asked).await;
        let _ = timeout(pause.own.saturating_sub(pause.asked), nudges.changed()).await;
    }
}

pub(crate) struct Certificate {
    reporter: Arc<Reporter>,
    ca: Arc<Ca>,
    folder: Folder,
    pub(crate) job: Job,
    names: Vec<Hostname>,
    pub(crate) pair: Option<KeyPair>,
    /// Where in its window it is renewed, from 0 to 1.
    lot: f64,
    /// The CA's window for `pair`, if it gives one, and when to ask again.
    advice: (Option<(SystemTime, SystemTime)>, SystemTime),
    /// Whatever the dates and the CA say, so that neither can have it order in a loop.
    not_before: SystemTime,
    backoff: Backoff,
}

pub(crate) struct Setback {
    pub(crate) finding: Diagnostic,
    pub(crate) pause: Pause,
}

#[derive(Default)]
pub(crate) struct Pause {
    /// By the CA, so nothing cuts it short.
    pub(crate) asked: Duration,
    pub(crate) own: Duration,
}

impl Certificate {
    pub(crate) fn new(reporter: Arc<Reporter>, ca: Arc<Ca>, job: Job, names: Vec<Hostname>) -> Self {
        let (folder, lot, backoff, past) =
            (ca.folder.of_name(&names[0]), fastrand::f64(), Backoff::default(), SystemTime::UNIX_EPOCH);
        Self {
            reporter,
            ca,
            folder,
            job,
            names,
            pair: None,
            lot,
            advice: (None, past),
            not_before: past,
            backoff,
        }
    }

    /// Takes up what another process has stored, and says whether that is new. What is damaged is ordered again.
    pub(crate) fn reread(&mut self) -> bool {
        let on_disk = stored(&self.folder).inspect_err(|fault| tracing::warn!("{fault}")).unwrap_or_default();
        let is_new = |new: &KeyPair| self.pair.as_ref().is_none_or(|own| own.chain() != new.chain());
        // A process with another list of names may have stored it.
        let is_no_worse =
            |new: &KeyPair| self.can_serve(new) || !self.pair.iter().any(|own| self.can_serve(own));
        on_disk.filter(is_new).filter(is_no_worse).map(|new| self.adopt(new)).is_some()
    }

    /// How long until it should be looked at again. Nothing, if it is to be renewed now.
    pub(crate) async fn time_left(&mut self) -> Duration {
        let Some(pair) = self.pair.clone().filter(|pair| self.fits(pair)) else {
            return until(self.not_before);
        };
        if until(self.advice.1).is_zero() && !until(pair.not_after()).is_zero() {
            self.advice = match contain(ask(self.ca.clone(), pair.clone())).await {
                Ok((window, wait)) => (window, SystemTime::now() + wait.clamp(MINUTE, 24 * HOUR)),
                Err(_) => (self.advice.0, SystemTime::now() + HOUR),
            };
        }
        let due = match self.advice.0 {
            // A window that reaches past the certificate's end must not let it expire.
            Some((start, end)) => {
                between(start, end, self.lot).min(between(pair.not_before(), pair.not_after(), 0.95))
            }
            None => schedule::renewal(pair.not_before(), pair.not_after(), self.lot),
        };
        // An hour at most, since the clock may jump and another process may renew it.
        until(due.max(self.not_before)).min(until(self.advice.1).clamp(MINUTE, HOUR))
    }

    pub(crate) async fn renew(&mut self) -> Result<(), Setback> {
        let ca = self.ca.clone();
        // First, so that those who wait hold no copy of the roots.
        let _turn = ca.turns.acquire().await;
        let line = ca.connect().map_err(|fault| self.setback(fault.into(), None))?;
        match self.obtain(&line).await {
            Ok(()) => {
                self.backoff = Backoff::default();
                Ok(())
            }
            Err(fault) => Err(self.setback(fault, *line.asked_to_wait.lock())),
        }
    }

    async fn obtain(&mut self, line: &Line) -> Result<(), Fault> {
        let ca = self.ca.clone();
        // Each name has one challenge at a time. Taken in order, so that no two wait for each other.
        let mut locks = Vec::new();
        for name in BTreeSet::from_iter(self.names.clone()) {
            locks.push(ca.folder.of_name(&name).lock().await?);
        }
        if self.reread() && self.pair.as_ref().is_some_and(|pair| self.can_serve(pair)) {
            return Ok(());
        }
        let replaces = self.pair.as_ref().and_then(identifier);
        let (reporter, folder, names) = (self.reporter.clone(), self.folder.clone(), self.names.clone());
        let pem = contain(place(reporter, ca.clone(), line.clone(), (folder, names), replaces)).await?;
        let pair =
            KeyPair::from_bytes(pem.as_bytes(), pem.as_bytes()).map_err(|fault| fault.message().to_owned());
        let pair = pair.and_then(|pair| match self.can_serve(&pair) {
            true => Ok(pair),
            false => Err("it has expired, or is for other names".into()),
        });
        if let Ok(pair) = &pair {
            self.folder.write(FILE, pem.as_bytes())?;
            tracing::info!(name = %self.names[0], until = %humantime::format_rfc3339_seconds(pair.not_after()), "obtained a certificate");
            self.not_before = SystemTime::now() + (until(pair.not_after()) / 10).clamp(SECOND, HOUR);
            self.adopt(pair.clone());
        }
        order::finish(&self.folder)?;
        pair.map(drop)
            .map_err(|why| order::refusal(format!("the CA sent a certificate that cannot be served: {why}")))
    }

    fn adopt(&mut self, pair: KeyPair) {
        (self.pair, self.lot, self.advice) = (Some(pair), fastrand::f64(), (None, SystemTime::UNIX_EPOCH));
    }

    fn can_serve(&self, pair: &KeyPair) -> bool {
        self.fits(pair) && !until(pair.not_after()).is_zero()
    }

    /// A CA may add a name, such as the one without `www`.
    fn fits(&self, pair: &KeyPair) -> bool {
        self.names
            .iter()
            .all(|name| pair.hostnames().iter().any(|own| !own.is_wildcard() && own.base() == name))
    }

    fn setback(&mut self, fault: Fault, asked: Option<Duration>) -> Setback {
        // Let's Encrypt allows five failed validations an hour.
        let first = if fault.is_refusal() { 10 * SECOND } else { SECOND };
        let left = self.pair.as_ref().map(|pair| until(pair.not_after())).filter(|left| !left.is_zero());
        let own = self.backoff.next(first, left.map_or(HOUR, |left| (left / 4).min(HOUR)));
        let remedy = match () {
            () if fault.is("externalAccountRequired") => {
                "set `eab_key_id` and `eab_key_file` to what the CA gave you"
            }
            () if fault.is("rateLimited") => "wait: it is ordered again when the CA allows",
            () if fault.is_refusal() => {
                "check what the CA says, and that it reaches this server on port 443 of each name"
            }
            () => "check `directory`, `ca_file` and the way to the CA",
        };
        let kept = if self.pair.is_some() { "; the last certificate is still served" } else { "" };
        let finding = match fault {
            Fault::Local(finding) => finding,
            Fault::Ca(error) => {
                let message = format!(
                    "cannot get a certificate for {}: {:.500}{kept}",
                    self.names[0],
                    error.to_string()
                );
                Diagnostic::error("acme_failed", message, remedy)
            }
        };
        Setback { finding, pause: Pause { asked: asked.unwrap_or_default(), own } }
    }
}

async fn place(
    reporter: Arc<Reporter>,
    ca: Arc<Ca>,
    line: Line,
    (folder, names): (Folder, Vec<Hostname>),
    replaces: Option<CertificateIdentifier<'static>>,
) -> Result<String, Fault> {
    let mut ordering = Ordering {
        supplier: &reporter.supplier,
        folder: &folder,
        names: &names,
        replaces,
        challenges: HashMap::new(),
    };
    let (mut tries, mut is_known, mut rests) = (0, true, [1, 3, 9].into_iter().map(Duration::from_secs));
    loop {
        let outcome = async { ordering.advance(&account::open(&ca, &line).await?).await }.await;
        tries += 1;
        match outcome {
            // instant-acme gives a request up at the third in a row.
            Err(fault) if fault.is("badNonce") && tries < MAX_TRIES => {}
            Err(fault) if fault.is("accountDoesNotExist") && std::mem::take(&mut is_known) => {
                account::forget_url(&ca).await?
            }
            Err(Fault::Ca(Error::Timeout(Some(next)))) => {
                *line.asked_to_wait.lock() = Some(next.saturating_duration_since(Instant::now()));
                return Err(other("the CA asks to be left alone for a while"));
            }
            // To give up now would withdraw a challenge that the CA may be about to look at, and that counts against us.
            Err(fault @ Fault::Ca(_)) if !fault.is_refusal() && !ordering.challenges.is_empty() => {
                let asked = line.asked_to_wait.lock().unwrap_or_default();
                sleep(rests.next().filter(|_| asked <= MINUTE).ok_or(fault)?.max(asked)).await;
            }
            outcome => return outcome,
        }
    }
}

/// Renewal information, RFC 9773: the window if the CA offers one, and how long that holds.
async fn ask(ca: Arc<Ca>, pair: KeyPair) -> Result<(Option<(SystemTime, SystemTime)>, Duration), Fault> {
    let (Some(id), _turn) = (identifier(&pair), ca.turns.acquire().await) else {
        return Ok((None, 24 * HOUR));
    };
    match account::open(&ca, &ca.connect()?).await?.renewal_info(&id).await {
        Ok((info, wait)) => {
            let (start, end) = (info.suggested_window.start.into(), info.suggested_window.end.into());
            Ok(((start < end).then_some((start, end)), wait))
        }
        Err(Error::Unsupported(_)) => Ok((None, 24 * HOUR)),
        Err(error) => Err(error.into()),
    }
}

fn identifier(pair: &KeyPair) -> Option<CertificateIdentifier<'static>> {
    CertificateIdentifier::try_from(&pair.chain()[0]).ok().map(CertificateIdentifier::into_owned)
}

/// Bounds the time of a talk with the CA, and keeps a panic at an odd answer from ending the renewals.
async fn contain<T: Send + 'static>(
    talk: impl Future<Output = Result<T, Fault>> + Send + 'static,
) -> Result<T, Fault> {
    // A set cancels its task when it is dropped.
    let mut task = tokio::task::JoinSet::from_iter([talk]);
    match timeout(ORDER_TIME, task.join_next()).await {
        Ok(Some(Ok(outcome))) => outcome,
        Ok(_) => Err(other("the CA's answer made no sense")),
        Err(_) => Err(other(format!("it took more than {} seconds", ORDER_TIME.as_secs()))),
    }
}

const FILE: &str = "certificate.pem";
const ORDER_TIME: Duration = Duration::from_secs(300);
const MAX_TRIES: u32 = 50;
