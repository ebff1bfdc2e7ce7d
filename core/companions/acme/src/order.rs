//! One order (RFC 8555 section 7.4), which a later attempt or another replica takes up where it was left.

use std::sync::Arc;
use std::time::{Duration, Instant};

use handclasp::HostPattern;
use handclasp::config::AcmeChallenge;
use instant_acme::{
    Account, AuthorizationStatus, CertificateIdentifier, ChallengeStatus, ChallengeType, Error, Identifier,
    KeyAuthorization, NewOrder, Order, OrderStatus, Problem, RetryPolicy,
};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::account;
use crate::answers::{Answer, Proof, new_key, params};
use crate::ca::{Ca, Line};
use crate::dns::{Lookup, PROPAGATION, Record};
use crate::fault::{Fault, bear, other, refusal};
use crate::lease::Lease;
use crate::schedule::MINUTE;
use crate::storage::Slot;

/// It is stored before the order is placed, so a storage that takes nothing costs no order.
#[derive(Default, Deserialize, Serialize)]
struct Stored {
    url: Option<String>,
    names: Vec<String>,
    /// In PEM.
    key: String,
    /// Those that may be in DNS, for whoever ends the order to remove.
    #[serde(default)]
    records: Vec<Record>,
}

pub(crate) struct Ordering {
    ca: Arc<Ca>,
    lease: Arc<Lease>,
    slot: Slot,
    stored: Stored,
    names: Vec<HostPattern>,
    /// The certificate whose place it takes: where it is stored, and as renewal information names it.
    replaces: (Slot, Option<CertificateIdentifier<'static>>),
    /// The key authorizations that the CA can see now. They outlast a request that fails, since it may be validating.
    shown: Vec<String>,
    answers: Vec<Answer>,
}

impl Ordering {
    pub(crate) fn new(
        ca: Arc<Ca>,
        lease: Arc<Lease>,
        names: Vec<HostPattern>,
        replaces: (Slot, Option<CertificateIdentifier<'static>>),
    ) -> Self {
        let (slot, (stored, shown, answers)) = (ca.slot(&names[0], "order.json"), Default::default());
        Self { ca, lease, slot, stored, names, replaces, shown, answers }
    }

    /// Gives the key and the chain in PEM, and the order, to be removed once they are stored.
    pub(crate) async fn run(mut self, line: Line) -> Result<(String, Slot), Fault> {
        self.stored = self.slot.read_json().await?.unwrap_or_default();
        // A crash after the save leaves the order of the very certificate that is to be replaced.
        if self
            .replaces
            .0
            .clone()
            .read()
            .await?
            .is_some_and(|pem| pem.starts_with(self.stored.key.as_bytes()))
        {
            self.stored.url = None;
        }
        let (mut tries, mut is_known, mut rests) = (0, true, [1, 3, 9].into_iter().map(Duration::from_secs));
        let outcome = loop {
            let account = account::open(&self.ca, &line).await;
            let (has_account, outcome) = (account.is_ok(), async { self.advance(&account?).await }.await);
            tries += 1;
            match outcome {
                // instant-acme gives a request up at the third in a row.
                Err(fault) if fault.is("badNonce") && tries < MAX_TRIES => {}
                Err(fault) if fault.is("accountDoesNotExist") && std::mem::take(&mut is_known) => {
                    account::forget_url(&self.ca).await?
                }
                Err(fault @ Fault::Overtaken) => return Err(fault),
                Err(Fault::Ca(Error::Timeout(Some(next)))) => {
                    *line.asked_to_wait.lock() = Some(next.saturating_duration_since(Instant::now()));
                    break Err(other("the CA asks to be left alone for a while"));
                }
                // To take it up again would only be refused again.
                Err(fault) if fault.is_final() && has_account => {
                    self.withdraw().await;
                    return bear(self.slot.remove().await.map_err(Fault::from)).and(Err(fault));
                }
                // To give up now would withdraw a challenge that the CA may be about to look at, and that counts against us.
                Err(fault @ Fault::Ca(_)) if !self.shown.is_empty() => {
                    let asked = line.asked_to_wait.lock().unwrap_or_default();
                    let Some(rest) = rests.next().filter(|_| asked <= MINUTE) else { break Err(fault) };
                    sleep(rest.max(asked)).await;
                }
                outcome => break outcome,
            }
        };
        self.withdraw().await;
        outcome.map(|pem| (pem, self.slot))
    }

    async fn advance(&mut self, account: &Account) -> Result<String, Fault> {
        let (mut order, key) = match self.resume(account).await? {
            Some(earlier) => earlier,
            None => self.place(account).await?,
        };
        if order.state().status == OrderStatus::Pending {
            self.prove(&mut order).await?;
            await_ready(account, &mut order, &challenge_type(&self.ca)).await?;
        }
        self.shown.clear();
        if order.state().status == OrderStatus::Ready {
            let request = params(self.stored.names.clone()).and_then(|params| params.serialize_request(&key));
            order.finalize_csr(request.map_err(other)?.der()).await?;
        }
        Ok(key.serialize_pem() + &order.poll_certificate(&POLLING.timeout(POLLING_TIME)).await?)
    }

    async fn resume(&self, account: &Account) -> Result<Option<(Order, rcgen::KeyPair)>, Fault> {
        let is_same = self.stored.names.iter().cloned().eq(self.names.iter().map(ToString::to_string));
        let Some(url) = self.stored.url.clone().filter(|_| is_same) else { return Ok(None) };
        match account.order(url).await.map_err(Fault::from) {
            Ok(mut order) => {
                let is_alive = order.state().status != OrderStatus::Invalid;
                Ok(rcgen::KeyPair::from_pem(&self.stored.key)
                    .ok()
                    .filter(|_| is_alive)
                    .map(|key| (order, key)))
            }
            // The CA has forgotten it.
            Err(fault) if fault.is_final() => Ok(None),
            Err(fault) => Err(fault),
        }
    }

    async fn place(&mut self, account: &Account) -> Result<(Order, rcgen::KeyPair), Fault> {
        self.withdraw().await;
        let (key, names) = (new_key().map_err(other)?, self.names.iter().map(ToString::to_string).collect());
        (self.stored.url, self.stored.names, self.stored.key) = (None, names, key.serialize_pem());
        self.slot.write_json(&self.stored).await?;
        // This replica may have been stalled, and an order cannot be taken back.
        let (mut certificate, replaces) = self.replaces.clone();
        self.lease.renew().await?;
        certificate.read().await?;
        if certificate.version != self.replaces.0.version {
            return bear(self.slot.remove().await.map_err(Fault::from)).and(Err(Fault::Overtaken));
        }
        let identifiers = Vec::from_iter(self.stored.names.iter().cloned().map(Identifier::Dns));
        let wish = replaces.into_iter().fold(NewOrder::new(&identifiers), NewOrder::replaces);
        let order = match account.new_order(&wish).await.map_err(Fault::from) {
            Err(fault) if may_be_about_replacing(&fault) && self.replaces.1.take().is_some() => {
                account.new_order(&NewOrder::new(&identifiers)).await?
            }
            outcome => outcome?,
        };
        self.stored.url = Some(order.url().into());
        bear(self.slot.write_json(&self.stored).await).map(|()| (order, key))
    }

    /// Shows every proof before the CA is told of any, so that they spread in one wait.
    async fn prove(&mut self, order: &mut Order) -> Result<(), Fault> {
        let (kind, mut wanted, mut authorizations) =
            (challenge_type(&self.ca), Vec::new(), order.authorizations());
        while let Some(mut authorization) = authorizations.next().await.transpose()? {
            if authorization.status != AuthorizationStatus::Pending {
                continue;
            }
            let asked = authorization.identifier().to_string();
            // Some CAs do not say that an authorization is a wildcard's.
            let is_asked = |name: &&HostPattern| {
                name.base().as_str().eq_ignore_ascii_case(asked.trim_start_matches("*."))
            };
            let name = self.names.iter().find(is_asked);
            let name = name.ok_or_else(|| other("the CA asks for proof of a name that was not ordered"))?;
            let unoffered =
                || refusal(format!("the CA does not offer {} for {name}", self.ca.config.challenge.name()));
            let challenge = authorization.challenge(kind.clone()).ok_or_else(unoffered)?;
            if challenge.status == ChallengeStatus::Invalid {
                return Err(failed(challenge.error.clone()));
            }
            wanted.push((name.base().to_string(), challenge.key_authorization()));
        }
        if !wanted.iter().all(|(_, proof)| self.shown.iter().any(|shown| shown == proof.as_str())) {
            match self.ca.config.challenge {
                AcmeChallenge::Dns01 => self.show_in_dns(&wanted).await?,
                _ => self.show_at_replicas(&wanted).await?,
            }
            self.shown = wanted.iter().map(|(_, proof)| proof.as_str().into()).collect();
        }
        let mut authorizations = order.authorizations();
        while let Some(mut authorization) = authorizations.next().await.transpose()? {
            let is_pending = authorization.status == AuthorizationStatus::Pending;
            let challenge = authorization.challenge(kind.clone());
            if let Some(mut challenge) =
                challenge.filter(|each| is_pending && each.status == ChallengeStatus::Pending)
            {
                challenge.set_ready().await?;
            }
        }
        Ok(())
    }

    async fn show_at_replicas(&mut self, wanted: &[(String, KeyAuthorization)]) -> Result<(), Fault> {
        let is_http = self.ca.config.challenge == AcmeChallenge::Http01;
        let proofs = Vec::from_iter(wanted.iter().map(|(name, proof)| Proof {
            name: name.clone(),
            key_authorization: proof.as_str().into(),
            is_http,
        }));
        self.answers = proofs.iter().map(|proof| self.ca.answers.give(proof.clone())).collect();
        self.lease.announce(proofs).await
    }

    async fn show_in_dns(&mut self, wanted: &[(String, KeyAuthorization)]) -> Result<(), Fault> {
        let (provider, lookup, mut records) =
            (self.ca.dns()?, Lookup::new(&self.ca.config.dns_servers)?, Vec::new());
        for (name, proof) in wanted {
            records.push(Record { name: lookup.place(name).await?, value: proof.dns_value() });
        }
        self.stored.records.retain(|earlier| !records.contains(earlier));
        self.stored.records.extend(records.clone());
        bear(self.slot.write_json(&self.stored).await)?;
        for record in &records {
            record.add(provider).await?;
        }
        Ok(lookup.await_all(&records, PROPAGATION).await?)
    }

    /// A record that stays does no harm, so this cannot fail the order.
    async fn withdraw(&mut self) {
        (self.shown, self.answers) = Default::default();
        let Ok(provider) = self.ca.dns() else { return };
        while let Some(record) = self.stored.records.last() {
            if let Err(fault) = record.remove(provider).await {
                return tracing::warn!("{fault}");
            }
            self.stored.records.pop();
        }
    }
}

/// A challenge that is invalid is final (RFC 8555 section 7.1.6), though some CAs leave its order pending until that expires.
async fn await_ready(account: &Account, order: &mut Order, kind: &ChallengeType) -> Result<(), Fault> {
    let end = Instant::now() + POLLING_TIME;
    loop {
        let outcome = match order.poll_ready(&POLLING.timeout(POLLING_ROUND)).await.map_err(Fault::from) {
            Ok(OrderStatus::Invalid) => Err(refusal("the CA found the order invalid".into())),
            Ok(_) => return Ok(()),
            Err(Fault::Ca(Error::Timeout(next))) if next.unwrap_or_else(Instant::now) < end => Ok(next),
            Err(fault) if fault.is_final() => Err(fault),
            Err(fault) => return Err(fault),
        };
        if let Ok(Some(next)) = outcome {
            tokio::time::sleep_until(next.into()).await;
        }
        // A challenge's error says more than its order's.
        failed_challenge(account, order.url(), kind).await.map_or(outcome, Err)?;
    }
}

async fn failed_challenge(account: &Account, url: &str, kind: &ChallengeType) -> Option<Fault> {
    // An order holds its authorizations as they first were.
    let mut order = account.order(url.into()).await.ok()?;
    let mut authorizations = order.authorizations();
    loop {
        let authorization = authorizations.next().await?.ok()?;
        let mut challenges = authorization.challenges.iter();
        if let Some(own) =
            challenges.find(|each| each.r#type == *kind && each.status == ChallengeStatus::Invalid)
        {
            return Some(failed(own.error.clone()));
        }
    }
}

/// Final, whatever its error says.
fn failed(error: Option<Problem>) -> Fault {
    refusal(error.map_or_else(
        || "the CA found the challenge invalid".into(),
        |problem| problem.to_string().replacen("API error: ", "", 1),
    ))
}

fn challenge_type(ca: &Ca) -> ChallengeType {
    match ca.config.challenge {
        AcmeChallenge::Dns01 => ChallengeType::Dns01,
        AcmeChallenge::Http01 => ChallengeType::Http01,
        _ => ChallengeType::TlsAlpn01,
    }
}

/// The CA has no renewal information, ignores it, does not know that certificate, or has replaced it already.
///
/// After any other fault the order must still say what it replaces, which exempts it from rate limits.
fn may_be_about_replacing(fault: &Fault) -> bool {
    match fault {
        Fault::Ca(Error::Unsupported(_)) => true,
        // instant-acme has no variant for it.
        Fault::Ca(Error::Other(why)) => why.to_string().starts_with("replaces field mismatch"),
        _ => fault.is_final(),
    }
}

const MAX_TRIES: u32 = 50;
const POLLING: RetryPolicy = RetryPolicy::new().backoff(1.5);
const POLLING_ROUND: Duration = Duration::from_secs(6);
const POLLING_TIME: Duration = Duration::from_secs(120);
