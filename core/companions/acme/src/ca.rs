//! The way to an ACME CA, and what can go wrong on it.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use ::http::header::RETRY_AFTER;
use ::http::{Request, Response};
use bytes::Bytes;
use handclasp::Diagnostic;
use handclasp::config::AcmeConfig;
use instant_acme::{BytesResponse, Error, HttpClient, Problem};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::http::{Body, Http, Limits, retry_after};
use crate::schedule::HOUR;
use crate::state::Folder;

pub(crate) struct Ca {
    pub(crate) config: AcmeConfig,
    pub(crate) folder: Folder,
    /// So that a thousand names do not open a thousand connections.
    pub(crate) turns: Semaphore,
}

impl Ca {
    pub(crate) fn new(config: &AcmeConfig, state_dir: &std::path::Path) -> Self {
        Self {
            config: config.clone(),
            folder: Folder::of_ca(state_dir, &config.directory),
            turns: Semaphore::new(8),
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
        match serde_json::from_slice::<Problem>(answer.body()) {
            // instant-acme looks into those of a POST for a bad nonce.
            Ok(_) if !is_get && answer.status().is_client_error() => Ok(answer),
            _ => {
                let (detail, status) =
                    (Some(format!("it answers {}", answer.status())), Some(answer.status().as_u16()));
                Err(Problem { r#type: None, detail, status, subproblems: Vec::new() }.into())
            }
        }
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

/// Why an attempt has failed.
pub(crate) enum Fault {
    Ca(Error),
    /// It says all there is to say.
    Local(Diagnostic),
}

impl Fault {
    /// Whether the CA has answered with this one of the error types of RFC 8555 section 6.7.
    pub(crate) fn is(&self, kind: &str) -> bool {
        let Self::Ca(Error::Api(Problem { r#type: Some(urn), .. })) = self else { return false };
        urn.strip_prefix("urn:ietf:params:acme:error:") == Some(kind)
    }

    /// Whether the CA has understood, and said no.
    pub(crate) fn is_refusal(&self) -> bool {
        matches!(self, Self::Ca(Error::Api(problem)) if problem.status.is_none_or(|status| status < 500))
            && !self.is("badNonce")
    }

    /// Whether it is a refusal that waiting does not mend.
    pub(crate) fn is_final(&self) -> bool {
        self.is_refusal() && !self.is("rateLimited")
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Ca(error)
    }
}

impl From<Diagnostic> for Fault {
    fn from(fault: Diagnostic) -> Self {
        Self::Local(fault)
    }
}

pub(crate) fn other(why: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Fault {
    Fault::Ca(Error::Other(why.into()))
}

const LIMITS: Limits = Limits { time: Duration::from_secs(30), bytes: 1 << 20 };
