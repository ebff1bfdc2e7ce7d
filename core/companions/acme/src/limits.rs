//! What keeps the replicas together within a CA's limits: one back-off for each certificate, and one count of orders on demand.

use std::time::{Duration, SystemTime};

use handclasp::Diagnostic;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::fault::{Fault, Setback};
use crate::schedule::{HOUR, MINUTE, until};
use crate::storage::Store;

/// The last attempt that the CA refused, or answered by asking for a wait.
#[derive(Deserialize, Serialize)]
pub(crate) struct Refusal {
    /// The names and the challenge. With others, the next attempt may well succeed.
    pub(crate) wish: String,
    pub(crate) failures: u32,
    at: SystemTime,
    asked: Duration,
    own: Duration,
    message: String,
    remedy: String,
}

impl Refusal {
    pub(crate) fn new(wish: String, failures: u32, setback: &Setback) -> Self {
        let (message, remedy) = (setback.finding.message().into(), setback.finding.remedy().into());
        let [asked, own] =
            [setback.asked, setback.own].map(|end| end.saturating_duration_since(Instant::now()));
        Self { wish, failures, at: SystemTime::now(), asked, own, message, remedy }
    }

    /// Fails while it says to wait. The operator last asked for another try at `refreshed`.
    pub(crate) fn check(&self, refreshed: SystemTime) -> Result<(), Fault> {
        let left = |wait: Duration| self.at.checked_add(wait).map_or(Duration::ZERO, until).min(wait);
        let (asked, own) =
            (left(self.asked), if refreshed > self.at { Duration::ZERO } else { left(self.own) });
        if asked.max(own).is_zero() || until(self.at) > CLOCK_SKEW {
            return Ok(());
        }
        let finding = Diagnostic::error("acme_failed", &self.message, &self.remedy);
        Err(Fault::Wait(Setback::new(finding, asked, own)))
    }
}

/// Fails if `most` orders on demand have begun within the hour. Otherwise it counts one more, if that `begins`.
pub(crate) async fn count_on_demand(store: &Store, most: usize, begins: bool) -> Result<(), Fault> {
    let mut slot = store.slot("on-demand.json");
    let mut orders: Vec<SystemTime> = slot.read_or_default().await?;
    orders
        .retain(|began| began.elapsed().map_or_else(|ahead| ahead.duration() < CLOCK_SKEW, |age| age < HOUR));
    if orders.len() >= most {
        let message =
            format!("it has to wait: {most} certificates have been ordered on demand within the hour");
        let limited = Diagnostic::error(RATE_LIMITED, message, "raise the limit, or allow fewer names");
        return Err(Fault::Wait(Setback::new(limited, Duration::ZERO, MINUTE)));
    }
    orders.push(SystemTime::now());
    if begins { slot.write_json(&orders).await } else { Ok(()) }
}

pub(crate) const RATE_LIMITED: &str = "rate_limited";
/// What is dated further ahead was written by a wrong clock, and would otherwise never pass.
const CLOCK_SKEW: Duration = Duration::from_secs(300);
