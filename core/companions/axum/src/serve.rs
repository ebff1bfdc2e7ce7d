//! HTTP on each connection of a listener.

use std::convert::Infallible;
use std::pin::{Pin, pin};

use axum::body::Body;
use axum::extract::{ConnectInfo, Request};
use axum::response::Response;
use handclasp::tokio::{Accepted, TlsAcceptor, TlsListener, TlsStream};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::{Service as _, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpStream;
use tower_layer::Layer;
use tower_service::Service;

use crate::VouchLayer;

/// Serves `app`, over HTTP/2 where ALPN chose it and otherwise over HTTP/1.1. It closes passthrough connections.
///
/// Each request goes through a [`VouchLayer`] first, which checks its host and replaces its identity headers. It has
/// the [`Session`](handclasp::Session) and `ConnectInfo<SocketAddr>` among its extensions.
///
/// After [`TlsAcceptor::shutdown`] it finishes the requests under way, and returns.
pub async fn serve<S>(listener: TlsListener, app: S)
where
    S: Service<Request, Response = Response, Error = Infallible, Future: Send> + Clone + Send + 'static,
{
    serve_with(listener, app, VouchLayer::new()).await;
}

/// [`serve`], with a layer of your choice, such as [`VouchLayer::for_any_host`].
pub async fn serve_with<S>(mut listener: TlsListener, app: S, vouch: VouchLayer)
where
    S: Service<Request, Response = Response, Error = Infallible, Future: Send> + Clone + Send + 'static,
{
    let app = vouch.layer(app);
    while let Some(accepted) = listener.next().await {
        if let Accepted::Tls(stream) = accepted {
            tokio::spawn(connection(stream, listener.acceptor().clone(), app.clone()));
        }
    }
    listener.acceptor().drained().await;
}

async fn connection<S>(stream: TlsStream<TcpStream>, acceptor: TlsAcceptor, app: S)
where
    S: Service<Request, Response = Response, Error = Infallible, Future: Send> + Clone + Send + 'static,
{
    let (session, app) = (stream.session().clone(), TowerToHyperService::new(app));
    let (is_h2, io) = (session.alpn() == Some(b"h2"), TokioIo::new(stream));
    let service = service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(session.clone());
        if let Some(peer) = session.peer() {
            request.extensions_mut().insert(ConnectInfo(peer));
        }
        app.call(request.map(Body::new))
    });
    // Without a timer, hyper waits for a request's head for ever.
    let result = if is_h2 {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        let http = builder.timer(TokioTimer::new()).enable_connect_protocol().serve_connection(io, service);
        run(http, &acceptor, |http| http.graceful_shutdown()).await
    } else {
        let http = http1::Builder::new().timer(TokioTimer::new()).serve_connection(io, service);
        run(http.with_upgrades(), &acceptor, |http| http.graceful_shutdown()).await
    };
    if let Err(error) = result {
        tracing::debug!(%error, "an HTTP connection failed");
    }
}

async fn run<F: Future>(http: F, acceptor: &TlsAcceptor, wind_down: impl FnOnce(Pin<&mut F>)) -> F::Output {
    let mut http = pin!(http);
    tokio::select! {
        biased;
        result = &mut http => return result,
        () = acceptor.draining() => wind_down(http.as_mut()),
    }
    http.await
}
