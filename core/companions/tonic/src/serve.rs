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

use crate::{AddressLayer, Incoming};

/// Serves what `build` adds to the server that it is given. It closes passthrough connections.
///
/// That server has our layers already, which come before yours. They check each request's `:authority`, remove the identity
/// metadata that came with it, and set the true one.
///
/// After [`Engine::shutdown`](handclasp::Engine::shutdown) it finishes the calls under way, and returns.
///
/// # Errors
///
/// Those of tonic's `serve_with_incoming_shutdown`.
pub async fn serve<L, B>(
    listener: TlsListener,
    build: impl FnOnce(Server<Stack<AddressLayer, Stack<VouchLayer, Identity>>>) -> Router<L>,
) -> Result<(), transport::Error>
where
    L: Layer<Routes> + Vouches,
    L::Service: Service<Request<Body>, Response = Response<B>, Future: Send + 'static, Error: Into<BoxError> + Send>
        + Clone
        + Send
        + 'static,
    B: codegen::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let (acceptor, addresses) = (listener.acceptor().clone(), AddressLayer::new(listener.local_addr().ok()));
    let router = build(Server::builder().layer(VouchLayer::new()).layer(addresses));
    // tonic waits for open connections only if it was given a signal.
    router.serve_with_incoming_shutdown(Incoming::checked(listener), pending()).await?;
    acceptor.drained().await;
    Ok(())
}

/// The layers of a server whose first is a `VouchLayer`. So [`serve()`] cannot be given a server that checks nothing:
///
/// ```compile_fail,E0277
/// # async fn wrong(listener: handclasp::tokio::TlsListener) {
/// let health = tonic_health::server::health_reporter().1;
/// handclasp_tonic::serve(listener, |_| tonic::transport::Server::builder().add_service(health)).await;
/// # }
/// ```
#[diagnostic::on_unimplemented(
    message = "add your services to the server that `serve` gives, not to a new one"
)]
pub trait Vouches {}

impl Vouches for Stack<VouchLayer, Identity> {}
impl<Later, Earlier: Vouches> Vouches for Stack<Later, Earlier> {}

type BoxError = Box<dyn Error + Send + Sync>;
