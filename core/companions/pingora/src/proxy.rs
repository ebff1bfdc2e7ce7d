//! What is done to each request of an `HttpProxy`, whether or not its own filters ask.

use std::any::Any;
use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use handclasp::tokio::OpenRequest;
use pingora_core::Result;
use pingora_core::apps::{HttpServerApp, HttpServerOptions, ReusedHttpStream};
use pingora_core::connectors::http::custom::Connector;
use pingora_core::modules::http::{HttpModule, HttpModuleBuilder, Module};
use pingora_core::protocols::Stream;
use pingora_core::protocols::http::v2::server::H2Options;
use pingora_core::protocols::http::{HttpTask, ServerSession};
use pingora_core::server::ShutdownWatch;
use pingora_http::RequestHeader;
use pingora_proxy::HttpProxy;

use crate::session::{SessionExt, UNVOUCHED, refuse_grpc, vouch};

/// A proxy as [`TlsService::new`](crate::TlsService::new) serves it.
pub struct Vouched<A> {
    app: Arc<A>,
    any_host: bool,
}

impl<SV, C: Connector> Vouched<HttpProxy<SV, C>> {
    pub(crate) fn new(mut proxy: HttpProxy<SV, C>, any_host: bool) -> Self {
        proxy.downstream_modules.add_module(Box::new(VouchModule { any_host }));
        Self { app: Arc::new(proxy), any_host }
    }
}

#[async_trait]
impl<A: HttpServerApp + Send + Sync + 'static> HttpServerApp for Vouched<A> {
    async fn process_new_http(
        self: &Arc<Self>,
        mut session: ServerSession,
        shutdown: &ShutdownWatch,
    ) -> Option<ReusedHttpStream> {
        // A module's error can only be a bare HTTP status, so a gRPC call is refused here.
        if let Some(refusal) = refuse_grpc(&session, self.any_host) {
            session.response_duplex_vec(vec![HttpTask::Header(Box::new(refusal), true)]).await.ok()?;
            return None;
        }
        // An HTTP/1.1 request has not been read yet, and the module that will see it is not shown its connection.
        let tls = RefCell::new(Some(session.tls().ok()?.clone()));
        UNVOUCHED.scope(tls, self.app.process_new_http(session, shutdown)).await
    }

    fn h2_options(&self) -> Option<H2Options> {
        self.app.h2_options()
    }

    fn server_options(&self) -> Option<&HttpServerOptions> {
        self.app.server_options()
    }

    async fn http_cleanup(&self) {
        self.app.http_cleanup().await;
    }

    async fn process_custom_session(
        self: Arc<Self>,
        stream: Stream,
        shutdown: &ShutdownWatch,
    ) -> Option<Stream> {
        self.app.clone().process_custom_session(stream, shutdown).await
    }
}

impl<A> fmt::Debug for Vouched<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Vouched").finish_non_exhaustive()
    }
}

struct VouchModule {
    any_host: bool,
}

impl HttpModuleBuilder for VouchModule {
    /// Before every other.
    fn order(&self) -> i16 {
        i16::MAX
    }

    fn init(&self) -> Module {
        let open = UNVOUCHED.try_with(|tls| {
            tls.borrow().as_ref().filter(|session| session.alpn() != Some(b"h2")).map(OpenRequest::new)
        });
        Box::new(Request { any_host: self.any_host, open: open.ok().flatten() })
    }
}

struct Request {
    any_host: bool,
    /// The engine follows HTTP/2's requests by itself.
    open: Option<OpenRequest>,
}

#[async_trait]
impl HttpModule for Request {
    async fn request_header_filter(&mut self, request: &mut RequestHeader) -> Result<()> {
        let has = |name| request.headers.get(name).is_some_and(|value| value != "0");
        let has_body = ["content-length", "transfer-encoding", "upgrade"].into_iter().any(has);
        self.open.iter().for_each(|open| open.wait_for_client(has_body));
        // There is none for a subrequest, or if the proxy has vouched already.
        let session = UNVOUCHED.try_with(RefCell::take).ok().flatten();
        session.map_or(Ok(()), |session| vouch(&session, request, self.any_host))
    }

    async fn request_body_filter(&mut self, _: &mut Option<Bytes>, is_last: bool) -> Result<()> {
        self.open.iter().for_each(|open| open.wait_for_client(!is_last));
        Ok(())
    }

    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }
}
