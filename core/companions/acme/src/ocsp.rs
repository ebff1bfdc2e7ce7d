//! Keeping one certificate's staple fresh.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ::http::header::CONTENT_TYPE;
use ::http::{Request, StatusCode};
use handclasp::supply::Supplier;
use handclasp::{Diagnostic, KeyPair};
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;

use crate::http::{Body, Http, Limits};
use crate::reporter::{Job, Reporter};
use crate::schedule::{Backoff, HOUR, MINUTE, SECOND, between, jitter, until};

/// Never ends, unless there is nothing to ask.
pub(crate) async fn keep(
    reporter: Arc<Reporter>,
    job: Job,
    pair: KeyPair,
    turns: Arc<Semaphore>,
    mut nudges: watch::Receiver<()>,
) {
    let (url, request) = match reporter.supplier.ocsp_request(&pair) {
        Ok(question) => question,
        Err(fault) => return reporter.set(&job, Some(&fault)),
    };
    let (mut backoff, mut expiry) = (Backoff::default(), SystemTime::UNIX_EPOCH);
    loop {
        let turn = turns.acquire().await;
        nudges.mark_unchanged();
        let outcome = refresh(&reporter.supplier, &pair, &url, request.clone()).await;
        drop(turn);
        reporter.published().await;
        reporter.attempted(&job, outcome.as_ref().err());
        let halfway = outcome.map_or(Duration::ZERO, |(made, end)| {
            expiry = end;
            until(between(made, end, 0.5))
        });
        // A responder's cache may give the same answer long after that.
        let wait = match (halfway.is_zero(), until(expiry) / 2) {
            (true, Duration::ZERO) => backoff.next(SECOND, 10 * MINUTE),
            (true, half_of_the_rest) => backoff.next(SECOND, half_of_the_rest.min(HOUR)),
            (false, _) => {
                backoff = Backoff::default();
                jitter(halfway.min(24 * HOUR)).max(SECOND)
            }
        };
        let _ = timeout(wait, nudges.changed()).await;
    }
}

async fn refresh(
    supplier: &Supplier,
    pair: &KeyPair,
    url: &str,
    request: Vec<u8>,
) -> Result<(SystemTime, SystemTime), Diagnostic> {
    let failed = |why: String| {
        let remedy = "check the responder; an earlier response is stapled until it expires";
        Diagnostic::error(
            "ocsp_not_fetched",
            format!("cannot get an OCSP response from {url}: {why}"),
            remedy,
        )
        .at(pair.origin())
    };
    let request =
        Request::post(url).header(CONTENT_TYPE, "application/ocsp-request").body(Body::from(request));
    let request = request.map_err(|error| failed(error.to_string()))?;
    let answer = Http::towards(request.uri()).send(request, LIMITS).await.map_err(failed)?;
    match answer.status() {
        StatusCode::OK => supplier.staple(pair, answer.body()),
        status => Err(failed(format!("it answers {status}"))),
    }
}

/// A staple travels in every handshake, and within a TLS extension's 64 KiB.
const LIMITS: Limits = Limits { time: Duration::from_secs(10), bytes: 32 << 10 };
