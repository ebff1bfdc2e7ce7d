//! When a certificate is due: by the CA's renewal information (RFC 9773), or else by its dates.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use handclasp::KeyPair;
use instant_acme::{CertificateIdentifier, Error};

use crate::account;
use crate::ca::{Ca, TALK_TIME, contain};
use crate::fault::Fault;
use crate::schedule::{self, HOUR, MINUTE, between, until};

/// That of one certificate.
pub(crate) struct Renewal {
    /// Where in its window it is renewed, from 0 to 1.
    lot: f64,
    window: Option<(SystemTime, SystemTime)>,
    ask_again: SystemTime,
}

impl Renewal {
    pub(crate) fn new() -> Self {
        Self { lot: fastrand::f64(), window: None, ask_again: SystemTime::UNIX_EPOCH }
    }

    /// How long until `pair` should be looked at again. Nothing, if it is due.
    pub(crate) async fn time_left(&mut self, ca: &Arc<Ca>, pair: &KeyPair) -> Duration {
        if until(self.ask_again).is_zero() && !until(pair.not_after()).is_zero() {
            (self.window, self.ask_again) = match contain(TALK_TIME, ask(ca.clone(), pair.clone())).await {
                Ok((window, wait)) => (window, SystemTime::now() + wait.clamp(MINUTE, 24 * HOUR)),
                Err(_) => (self.window, SystemTime::now() + HOUR),
            };
        }
        let due = match self.window {
            // A window that reaches past the certificate's end must not let it expire.
            Some((start, end)) => {
                between(start, end, self.lot).min(between(pair.not_before(), pair.not_after(), 0.95))
            }
            None => schedule::renewal(pair.not_before(), pair.not_after(), self.lot),
        };
        // An hour at most, since the clock may jump and another replica may renew it unseen.
        until(due).min(until(self.ask_again).clamp(MINUTE, HOUR))
    }
}

/// The window if the CA offers one, and how long that holds.
async fn ask(ca: Arc<Ca>, pair: KeyPair) -> Result<(Option<(SystemTime, SystemTime)>, Duration), Fault> {
    let (Some(id), _turn) = (identifier(&pair), ca.turns.renewals.acquire().await) else {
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

pub(crate) fn identifier(pair: &KeyPair) -> Option<CertificateIdentifier<'static>> {
    CertificateIdentifier::try_from(&pair.chain()[0]).ok().map(CertificateIdentifier::into_owned)
}
