//! A call's addresses, where tonic looks for them.

use std::net::SocketAddr;
use std::task::{Context, Poll};

use handclasp::Session;
use tonic::codegen::Service;
use tonic::codegen::http::Request;
use tonic::transport::server::TcpConnectInfo;
use tower_layer::Layer;

/// The layer by which [`serve`](crate::serve()) makes a request's `remote_addr` and `local_addr` work.
#[derive(Clone, Debug)]
pub struct AddressLayer {
    /// The listening socket's, unless that stands for all of the host's.
    local: Option<SocketAddr>,
}

impl AddressLayer {
    pub(crate) fn new(listening_on: Option<SocketAddr>) -> Self {
        Self { local: listening_on.filter(|address| !address.ip().is_unspecified()) }
    }
}

impl<S> Layer<S> for AddressLayer {
    type Service = WithAddresses<S>;

    fn layer(&self, inner: S) -> WithAddresses<S> {
        WithAddresses { inner, local: self.local }
    }
}

/// The service of an [`AddressLayer`].
#[derive(Clone, Debug)]
pub struct WithAddresses<S> {
    inner: S,
    local: Option<SocketAddr>,
}

impl<S: Service<Request<B>>, B> Service<Request<B>> for WithAddresses<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request<B>) -> S::Future {
        if let Some(arrival) = request.extensions().get().map(Session::arrival) {
            let (local_addr, remote_addr) = (arrival.proxied_destination().or(self.local), arrival.peer());
            request.extensions_mut().insert(TcpConnectInfo { local_addr, remote_addr });
        }
        self.inner.call(request)
    }
}
