//! Keeping one certificate's staple fresh.

use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ::http::header::CONTENT_TYPE;
use ::http::request::Builder;
use ::http::{Request, Response, StatusCode};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use handclasp::supply::Supplier;
use handclasp::{Diagnostic, KeyPair};
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;

use crate::http::{Body, Http, Limits, retry_after};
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
    let mut question =
        Question { supplier: &reporter.supplier, pair: &pair, url, request, asked_to_wait: None };
    let (mut backoff, mut expiry) = (Backoff::default(), SystemTime::UNIX_EPOCH);
    loop {
        let turn = turns.acquire().await;
        nudges.mark_unchanged();
        let outcome = question.ask().await;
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
        // Over plain HTTP anyone could ask for a long wait.
        let least = question.asked_to_wait.take().unwrap_or_default().min(10 * MINUTE);
        let _ = timeout(wait.max(least), nudges.changed()).await;
    }
}

/// What to ask, and where.
struct Question<'a> {
    supplier: &'a Supplier,
    pair: &'a KeyPair,
    url: String,
    request: Vec<u8>,
    asked_to_wait: Option<Duration>,
}

impl Question<'_> {
    /// By GET if it fits, since caches keep only those: RFC 5019 section 5.
    async fn ask(&mut self) -> Result<(SystemTime, SystemTime), Diagnostic> {
        // RFC 6960 appendix A.1.
        let encoded =
            STANDARD.encode(&self.request).replace('+', "%2B").replace('/', "%2F").replace('=', "%3D");
        let whole = format!("{}/{encoded}", self.url.trim_end_matches('/'));
        if whole.len() <= LONGEST_GET && !self.url.contains(['?', '#']) {
            let answer = self.send(Request::get(whole), Vec::new()).await?;
            let outcome = self.staple(&answer);
            // Some responders, and proxies before them, cannot read that form. One that is busy is left in peace.
            let is_misread = match answer.status() {
                StatusCode::OK => outcome.as_ref().is_err_and(|fault| fault.code() == "bad_ocsp"),
                status => ![StatusCode::TOO_MANY_REQUESTS, StatusCode::SERVICE_UNAVAILABLE].contains(&status),
            };
            if !is_misread || self.asked_to_wait.is_some() {
                return outcome;
            }
        }
        let post = Request::post(&self.url).header(CONTENT_TYPE, "application/ocsp-request");
        let answer = self.send(post, self.request.clone()).await?;
        self.staple(&answer)
    }

    async fn send(&mut self, head: Builder, body: Vec<u8>) -> Result<Response<Bytes>, Diagnostic> {
        let request = head.body(Body::from(body)).map_err(|error| self.failed(error))?;
        let answer =
            Http::towards(request.uri()).send(request, LIMITS).await.map_err(|why| self.failed(why))?;
        self.asked_to_wait = retry_after(answer.headers());
        Ok(answer)
    }

    fn staple(&self, answer: &Response<Bytes>) -> Result<(SystemTime, SystemTime), Diagnostic> {
        match answer.status() {
            StatusCode::OK => self.supplier.staple(self.pair, answer.body()),
            status => Err(self.failed(format!("it answers {status}"))),
        }
    }

    fn failed(&self, why: impl Display) -> Diagnostic {
        let message = format!("cannot get an OCSP response from {}: {why}", self.url);
        let remedy = "check the responder; an earlier response is stapled until it expires";
        Diagnostic::error("ocsp_not_fetched", message, remedy).at(self.pair.origin())
    }
}

const LONGEST_GET: usize = 255;
/// A staple travels in every handshake, and within a TLS extension's 64 KiB.
const LIMITS: Limits = Limits { time: Duration::from_secs(10), bytes: 32 << 10 };
