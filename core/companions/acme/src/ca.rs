//! The way to an ACME CA, and what can go wrong on it.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use ::http::header::RETRY_AFTER;
use ::http::{Request, Response, StatusCode};
use bytes::Bytes;
use handclasp::config::{AcmeChallenge, AcmeConfig};
use handclasp::{Diagnostic, HostPattern};
use instant_acme::{BytesResponse, Error, HttpClient, Problem};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::answers::Answers;
use crate::dns::{CHANGE_TIME, DnsProvider, Hook, PROPAGATION};
use crate::fault::{Fault, other};
use crate::http::{Body, Http, Limits, retry_after};
use crate::lease::Leases;
use crate::schedule::HOUR;
use crate::state::{Folder, key_of_ca, key_of_name};
use crate::storage::{Slot, Storage, Store};

pub(crate) struct Ca {
    pub(crate) config: AcmeConfig,
    pub(crate) store: Store,
    pub(crate) leases: Leases,
    pub(crate) answers: Answers,
    dns: Option<Arc<dyn DnsProvider>>,
    pub(crate) turns: Queues,
}

/// So that a thousand names do not open a thousand connections, and those that fail hold up no renewal.
pub(crate) struct Queues {
    pub(crate) renewals: Semaphore,
    pub(crate) firsts: Semaphore,
    /// Of names that have never had a certificate.
    pub(crate) retries: Semaphore,
}

/// What a fetcher has for any CA.
#[derive(Clone)]
pub(crate) struct Means {
    pub(crate) answers: Answers,
    pub(crate) storage: Option<Arc<dyn Storage>>,
    pub(crate) dns: Option<Arc<dyn DnsProvider>>,
}

impl Ca {
    pub(crate) fn new(config: &AcmeConfig, folder: &Folder, Means { answers, storage, dns }: Means) -> Self {
        let store = match storage {
            Some(storage) => Store::new(storage, Default::default(), key_of_ca(&config.directory)),
            None => folder.store(key_of_ca(&config.directory)),
        };
        let hook = Some(&config.dns_hook).filter(|hook| !hook.is_empty());
        let dns = dns.or_else(|| Some(Arc::new(Hook(hook?.clone()))));
        Self {
            config: config.clone(),
            leases: Leases::new(store.clone()),
            store,
            answers,
            dns,
            turns: Queues {
                renewals: Semaphore::new(8),
                firsts: Semaphore::new(8),
                retries: Semaphore::new(4),
            },
        }
    }

    /// One of those of the certificate whose first name is `name`.
    pub(crate) fn slot(&self, name: &HostPattern, file: &str) -> Slot {
        self.store.slot(&format!("names/{}/{file}", key_of_name(name)))
    }

    pub(crate) fn dns(&self) -> Result<&dyn DnsProvider, Diagnostic> {
        self.dns.as_deref().ok_or_else(no_dns_hook)
    }

    pub(crate) fn order_time(&self, names: usize) -> Duration {
        match self.config.challenge {
            AcmeChallenge::Dns01 => TALK_TIME + PROPAGATION + 2 * CHANGE_TIME * names as u32,
            _ => TALK_TIME,
        }
    }

    pub(crate) fn connect(&self) -> Result<Line, Diagnostic> {
        Ok(Line { http: Http::new(self.config.ca_file.as_deref())?, asked_to_wait: Arc::default() })
    }
}

/// The requests of one attempt.
#[derive(Clone)]
pub(crate) struct Line {
    http: Http,
    /// By the last answer that was an error. instant-acme does not pass that on.
    pub(crate) asked_to_wait: Arc<Mutex<Option<Duration>>>,
}

impl Line {
    pub(crate) async fn send(&self, request: Request<Body>) -> Result<Response<Bytes>, Error> {
        if request.uri().scheme_str() != Some("https") {
            return Err(Error::Other("the CA names a URL that is not https".into()));
        }
        let is_get = request.method() == ::http::Method::GET;
        let mut answer = self.http.send(request, LIMITS).await.map_err(|why| Error::Other(why.into()))?;
        let wait = retry_after(answer.headers());
        // instant-acme panics at a huge one, and refuses renewal information that has none.
        match wait.or(is_get.then_some(6 * HOUR)) {
            Some(wait) => answer.headers_mut().insert(RETRY_AFTER, wait.as_secs().into()),
            None => answer.headers_mut().remove(RETRY_AFTER),
        };
        if answer.status().is_success() {
            return Ok(answer);
        }
        *self.asked_to_wait.lock() = wait;
        let (status, own) = (answer.status(), serde_json::from_slice::<Problem>(answer.body()).ok());
        let problem = match own.filter(|problem| problem.r#type.is_some()) {
            // instant-acme looks into those of a POST for a bad nonce.
            Some(_) if !is_get && status == StatusCode::BAD_REQUEST => return Ok(answer),
            Some(problem) => problem,
            None => Problem {
                r#type: None,
                detail: Some(format!("it answers {status}")),
                status: None,
                subproblems: Vec::new(),
            },
        };
        Err(Problem { status: Some(status.as_u16()), ..problem }.into())
    }
}

impl HttpClient for Line {
    fn request(
        &self,
        request: Request<Body>,
    ) -> Pin<Box<dyn Future<Output = Result<BytesResponse, Error>> + Send>> {
        let this = self.clone();
        Box::pin(async move {
            let (parts, body) = this.send(request).await?.into_parts();
            Ok(BytesResponse { parts, body: Box::new(body) })
        })
    }
}

/// Bounds the time of a talk with the CA, and keeps a panic at an odd answer from ending the renewals.
pub(crate) async fn contain<T: Send + 'static>(
    time: Duration,
    talk: impl Future<Output = Result<T, Fault>> + Send + 'static,
) -> Result<T, Fault> {
    // A set cancels its task when it is dropped.
    let mut task = tokio::task::JoinSet::from_iter([talk]);
    match tokio::time::timeout(time, task.join_next()).await {
        Ok(Some(Ok(outcome))) => outcome,
        Ok(_) => Err(other("the CA's answer made no sense")),
        Err(_) => Err(other(format!("it took more than {} seconds", time.as_secs()))),
    }
}

pub(crate) fn no_dns_hook() -> Diagnostic {
    let remedy = "set `dns_hook` under `acme` to a program that adds and removes TXT records";
    Diagnostic::error("dns_hook_failed", "`challenge: dns-01` has nothing to write its records with", remedy)
}

pub(crate) const TALK_TIME: Duration = Duration::from_secs(300);
const LIMITS: Limits = Limits { time: Duration::from_secs(30), bytes: 1 << 20 };
