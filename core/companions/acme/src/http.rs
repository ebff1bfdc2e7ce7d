//! Requests with a limit on time and size.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ::http::header::{HeaderValue, RETRY_AFTER, USER_AGENT};
use ::http::{HeaderMap, Request, Response, Uri};
use bytes::Bytes;
use handclasp::Diagnostic;
use handclasp_upstream::Verifier;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use instant_acme::BodyWrapper;
use rustls::ClientConfig;
use rustls::pki_types::CertificateDer;

pub(crate) type Body = BodyWrapper<Bytes>;

/// For one attempt, so that it holds no connection in between and meets the roots as they are then.
#[derive(Clone)]
pub(crate) struct Http(Client<HttpsConnector<HttpConnector>, Body>);

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// From the lookup of the name to the last byte.
    pub(crate) time: Duration,
    pub(crate) bytes: usize,
}

impl Http {
    /// One that trusts the CAs in `ca_file`, or else the system's.
    pub(crate) fn new(ca_file: Option<&Path>) -> Result<Self, Diagnostic> {
        Ok(Self::trusting(match ca_file {
            Some(path) => handclasp::files::read_server_cas(path)?,
            None => rustls_native_certs::load_native_certs().certs,
        }))
    }

    /// One for `uri` alone. Reading the system's roots costs more than a plain request.
    pub(crate) fn towards(uri: &Uri) -> Self {
        let is_plain = uri.scheme_str() == Some("http");
        Self::trusting(if is_plain { Vec::new() } else { rustls_native_certs::load_native_certs().certs })
    }

    fn trusting(cas: Vec<CertificateDer<'static>>) -> Self {
        let tls =
            ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
                .with_safe_default_protocol_versions()
                .expect("the provider has suites for them")
                .dangerous()
                .with_custom_certificate_verifier(Arc::new(Verifier::new(cas)))
                .with_no_client_auth();
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT));
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(tls)
            .https_or_http()
            .enable_http1()
            .wrap_connector(tcp);
        Self(Client::builder(TokioExecutor::new()).build(connector))
    }

    /// It follows no redirect. The error says in words what went wrong.
    pub(crate) async fn send(
        &self,
        mut request: Request<Body>,
        limits: Limits,
    ) -> Result<Response<Bytes>, String> {
        request.headers_mut().insert(USER_AGENT, HeaderValue::from_static(AGENT));
        let exchange = async {
            let (head, body) = self.0.request(request).await?.into_parts();
            Ok(Response::from_parts(head, Limited::new(body, limits.bytes).collect().await?.to_bytes()))
        };
        let outcome: Result<Result<_, Box<dyn Error + Send + Sync>>, _> =
            tokio::time::timeout(limits.time, exchange).await;
        outcome.map_err(|_| format!("it took more than {} seconds", limits.time.as_secs()))?.map_err(
            |error| {
                let causes = std::iter::successors(Some(&*error as &dyn Error), |error| (*error).source());
                match error.is::<LengthLimitError>() {
                    true => format!("its answer has more than {} bytes", limits.bytes),
                    false => causes.last().map(ToString::to_string).unwrap_or_default(),
                }
            },
        )
    }
}

/// The wait that an answer asks for, within reason.
pub(crate) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let until_date =
        || Some(httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).unwrap_or_default());
    text.parse().ok().map(Duration::from_secs).or_else(until_date).map(|wait| wait.min(LONGEST_RETRY_AFTER))
}

const AGENT: &str = concat!("handclasp-acme/", env!("CARGO_PKG_VERSION"));
const CONNECT: Duration = Duration::from_secs(10);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(24 * 3600);
