//! Keeping one URL's CRLs fresh.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ::http::header::{DATE, ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED, LOCATION};
use ::http::{HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode, Uri};
use bytes::Bytes;
use handclasp::supply::Supplier;
use handclasp::{Diagnostic, Origin};
use iri_string::types::{UriReferenceStr, UriStr};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::fault::Fault;
use crate::http::{Body, Http, Limits, retry_after};
use crate::reporter::{Job, Reporter};
use crate::schedule::{Backoff, HOUR, MINUTE, SECOND, jitter, until};
use crate::state::{Folder, key_of_crl};
use crate::turns::Turns;

/// Puts the copy on disk in force, and says whether anything is then.
pub(crate) fn restore(supplier: &Supplier, folder: &Folder, url: &str) -> Result<bool, Diagnostic> {
    let key = format!("{}/{FILE}", key_of_crl(url));
    let Some(copy) = folder.read(&key)? else { return Ok(false) };
    supplier.restore_crls(url, &copy).map_err(|fault| fault.at(&Origin::new(folder.root.join(key))))
}

/// Never ends. `started` is dropped once there is a copy in force, or the first attempt is over.
///
/// When `version` changes, the URL has a new judge, which gets the copy on disk at once and a whole answer soon.
pub(crate) async fn keep(
    reporter: Arc<Reporter>,
    folder: Folder,
    url: String,
    turns: Arc<Turns>,
    nudges: watch::Receiver<()>,
    version: watch::Receiver<u64>,
    started: impl Send,
) {
    // A damaged copy is no fault of the URL's, and the first answer replaces it.
    let put_in_force = async || {
        let restored =
            restore(&reporter.supplier, &folder, &url).inspect_err(|fault| tracing::warn!("{fault}"));
        reporter.published().await;
        restored == Ok(true)
    };
    let (mut seen, started) = (version.clone(), (!put_in_force().await).then_some(started));
    let restoring = async {
        while seen.changed().await.is_ok() {
            put_in_force().await;
        }
    };
    let (reporter, folder, url) = (reporter.clone(), folder.clone(), url.clone());
    let keeper =
        Keeper { reporter, folder, url, turns, condition: None, due: None, asked_to_wait: Duration::ZERO };
    tokio::join!(restoring, keep_fetching(keeper, nudges, version, started));
}

async fn keep_fetching(
    mut keeper: Keeper,
    mut nudges: watch::Receiver<()>,
    mut version: watch::Receiver<u64>,
    mut started: Option<impl Send>,
) {
    let (job, mut backoff) = (Job::Crl(keeper.url.clone()), Backoff::default());
    loop {
        nudges.mark_unchanged();
        if version.borrow_and_update().has_changed() {
            keeper.condition = None;
        }
        let outcome = keeper.refresh().await;
        // Saving may have met a newer copy, and an attempt counts only once it is in force.
        keeper.reporter.published().await;
        keeper.reporter.attempted(&job, outcome.as_ref().err());
        if let Some(_started) = started.take() {
            keeper.reporter.published().await;
        }
        let usual = keeper.due.map_or(HOUR, |due| until(due) / 2).min(HOUR);
        let wait = match outcome {
            Ok(()) if !usual.is_zero() => {
                backoff = Backoff::default();
                jitter(usual).max(SECOND)
            }
            _ if usual.is_zero() => backoff.next(SECOND, MINUTE),
            _ => backoff.next(SECOND, usual.min(MINUTE)),
        };
        // Over plain HTTP anyone could ask for a long wait.
        let least = std::mem::take(&mut keeper.asked_to_wait).clamp(SECOND, 10 * MINUTE);
        let mut unseen = version.clone();
        tokio::select! {
            () = sleep(wait.max(least)) => {}
            _ = nudges.changed() => {}
            (Ok(()), ()) = async { tokio::join!(unseen.changed(), sleep(least)) } => {}
        }
    }
}

struct Keeper {
    reporter: Arc<Reporter>,
    folder: Folder,
    url: String,
    turns: Arc<Turns>,
    condition: Option<Condition>,
    due: Option<SystemTime>,
    asked_to_wait: Duration,
}

/// What makes a request conditional on the answer that is in force and on disk.
struct Condition {
    header: (HeaderName, HeaderValue),
    /// A server may wrongly say that nothing has changed, and over plain HTTP the condition may be forged.
    believed_until: SystemTime,
}

impl Keeper {
    async fn refresh(&mut self) -> Result<(), Diagnostic> {
        self.condition.take_if(|condition| until(condition.believed_until).is_zero());
        let (turns, url) = (self.turns.clone(), self.url.clone());
        // Its time starts with its turn.
        let fetched = turns.at_server(&url, async { timeout(LIMITS.time, self.fetch()).await }).await;
        let answer =
            fetched.unwrap_or_else(|_| Err(format!("it took more than {} seconds", LIMITS.time.as_secs())));
        let Some(answer) = answer.map_err(|why| {
            let remedy = "check the URL and its server; any earlier copy stays in force";
            Diagnostic::error("crl_not_fetched", format!("cannot fetch it: {why}"), remedy)
                .at(&Origin::new(&self.url))
        })?
        else {
            return Ok(());
        };
        let (head, body) = answer.into_parts();
        let outcome = self.reporter.supplier.crl(&self.url, &body);
        drop(body);
        // A revocation waits for no disk and no lock.
        self.reporter.published().await;
        self.condition = None;
        // Also after a fault, since the rest of that answer may have been taken.
        let saved = self.save(outcome.is_ok()).await;
        self.due = outcome?;
        saved?;
        let believed_until = self.due.into_iter().fold(SystemTime::now() + CONDITION_LIFE, SystemTime::min);
        self.condition = condition(&head.headers).map(|header| Condition { header, believed_until });
        Ok(())
    }

    async fn save(&self, was_good: bool) -> Result<(), Diagnostic> {
        let (_turn, supplier) = (self.turns.at_disk().await, &self.reporter.supplier);
        let (held, mut slot) =
            (supplier.saved_crls(&self.url), self.folder.store(key_of_crl(&self.url)).slot(FILE));
        if held.is_empty() {
            return Ok(());
        }
        loop {
            let on_disk = slot.read().await?.unwrap_or_default();
            // After a bad answer even an equal copy counts, since it may have the CRL of a CA that is listed again.
            if was_good && on_disk == held {
                return Ok(());
            }
            // Another process may have left something newer. A damaged copy is simply replaced.
            let _ = supplier.restore_crls(&self.url, &on_disk);
            let latest = supplier.saved_crls(&self.url);
            // It is empty if a reload has just dropped the URL.
            if latest.is_empty() || latest == on_disk {
                return Ok(());
            }
            match slot.write(&latest).await {
                Err(Fault::Overtaken) => {}
                Err(Fault::Local(fault)) => return Err(fault),
                _ => return Ok(()),
            }
        }
    }

    /// Nothing, if it has not changed.
    async fn fetch(&mut self) -> Result<Option<Response<Bytes>>, String> {
        let mut uri: Uri = self.url.parse().map_err(|_| "it is not a valid URL")?;
        for _ in 0..=MAX_REDIRECTS {
            let mut request = Request::new(Body::default());
            *request.uri_mut() = uri.clone();
            request.headers_mut().extend(self.condition.as_ref().map(|condition| condition.header.clone()));
            let answer = Http::towards(&uri).send(request, LIMITS).await?;
            match (answer.status(), answer.headers().get(LOCATION)) {
                (StatusCode::OK, _) => return Ok(Some(answer)),
                (StatusCode::NOT_MODIFIED, _) if self.condition.is_some() => return Ok(None),
                (status, Some(location)) if status.is_redirection() => uri = redirect(&uri, location)?,
                (status, _) => {
                    self.asked_to_wait = retry_after(answer.headers()).unwrap_or_default();
                    return Err(format!("the server answers {status}"));
                }
            }
        }
        Err(format!("it redirects more than {MAX_REDIRECTS} times"))
    }
}

/// Only the configured host is ever asked, and never in plaintext after TLS.
fn redirect(from: &Uri, location: &HeaderValue) -> Result<Uri, String> {
    let resolve = || {
        let (base, reference) = (from.to_string(), UriReferenceStr::new(location.to_str().ok()?).ok()?);
        reference.resolve_against(UriStr::new(&base).ok()?.to_absolute()).to_string().parse::<Uri>().ok()
    };
    let to = resolve().ok_or("it redirects to something that is not a URL")?;
    let is_same_host = to.host().zip(from.host()).is_some_and(|(to, from)| to.eq_ignore_ascii_case(from));
    match is_same_host && (to.scheme() == from.scheme() || to.scheme_str() == Some("https")) {
        true => Ok(to),
        false => Err(format!("it redirects to {to:.200}, and only the configured host is followed")),
    }
}

/// Never one that every later CRL would meet, such as `*` or a date to come.
fn condition(headers: &HeaderMap) -> Option<(HeaderName, HeaderValue)> {
    if let Some(tag) = headers.get(ETAG) {
        let quoted = tag.to_str().ok()?.trim_start_matches("W/").strip_prefix('"')?.strip_suffix('"')?;
        return (!quoted.contains('"')).then(|| (IF_NONE_MATCH, tag.clone()));
    }
    // A date counts only once its second is over, or a change within it would be missed: RFC 9110 section 8.8.2.2.
    let date = |name| httpdate::parse_http_date(headers.get(name)?.to_str().ok()?).ok();
    (date(LAST_MODIFIED)? < date(DATE)?.min(SystemTime::now()))
        .then(|| (IF_MODIFIED_SINCE, headers[LAST_MODIFIED].clone()))
}

const CONDITION_LIFE: Duration = Duration::from_secs(6 * 3600);
const FILE: &str = "latest.crl";
const LIMITS: Limits = Limits { time: Duration::from_secs(30), bytes: 64 << 20 };
const MAX_REDIRECTS: usize = 3;
