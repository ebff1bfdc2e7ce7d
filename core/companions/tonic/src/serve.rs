use std::error::Error;
use std::future::pending;

use handclasp::tokio::TlsListener;
use handclasp_axum::VouchLayer;
use tonic::body::Body;
use tonic::codegen::http::{Request, Response};
use tonic::codegen::{self, Bytes, Service};
use tonic::service::Routes;
use tonic::transport::server::Router;
use tonic::transport::{self, Server};
use tower_layer::{Identity, Layer, Stack};

use crate::Incoming;

/// Serves what `build` adds to the server that it is given. It closes passthrough connections.
///
/// That server has one layer already, which comes before yours. It checks each request's `:authority`, removes the identity
/// metadata that came with it, and sets the true one.
///
/// After [`TlsAcceptor::shutdown`](handclasp::tokio::TlsAcceptor::shutdown) it finishes the calls under way, and returns.
///
/// # Errors
///
/// Those of tonic's `serve_with_incoming_shutdown`.
pub async fn serve<L, B>(
    listener: TlsListener,
    build: impl FnOnce(Server<Stack<VouchLayer, Identity>>) -> Router<L>,
) -> Result<(), transport::Error>
where
    L: Layer<Routes>,
    L::Service: Service<Request<Body>, Response = Response<B>, Future: Send + 'static, Error: Into<BoxError> + Send>
        + Clone
        + Send
        + 'static,
    B: codegen::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let router = build(Server::builder().layer(VouchLayer::new()));
    // tonic waits for open connections only if it was given a signal.
    router.serve_with_incoming_shutdown(Incoming::new(listener), pending()).await
}

type BoxError = Box<dyn Error + Send + Sync>;
