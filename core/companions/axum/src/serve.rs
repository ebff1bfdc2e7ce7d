//! HTTP on each connection of a listener.

use std::any::Any;
use std::convert::Infallible;
use std::pin::{Pin, pin};
use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::response::Response;
use handclasp::tokio::{HttpListener, HttpStream, TlsListener};
use hyper::body::Incoming;
use hyper::service::{Service as _, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tower_layer::Layer;
use tower_service::Service;

use crate::Settings;
use crate::extract::add_session;

/// Serves `app`, a `Router` or any other tower service, over HTTP/2 where ALPN chose it and otherwise over HTTP/1.1. It
/// closes passthrough connections.
///
/// Each request goes through a [`VouchLayer`](crate::VouchLayer) first, which checks its host and replaces its identity
/// headers. It has the [`Session`](handclasp::Session), `ConnectInfo<SocketAddr>` and `ConnectInfo<Tls>` among its extensions.
///
/// After [`Engine::shutdown`](handclasp::Engine::shutdown) it finishes the requests under way, and returns.
pub async fn serve<S>(listener: TlsListener, app: S)
where
    S: Service<Request, Response = Response, Error = Infallible, Future: Send> + Clone + Send + 'static,
{
    serve_with(listener, app, Settings::new()).await;
}

/// [`serve`], with hyper's settings changed, or for a forward proxy.
pub async fn serve_with<S>(listener: TlsListener, mut app: S, settings: Settings)
where
    S: Service<Request, Response = Response, Error = Infallible, Future: Send> + Clone + Send + 'static,
{
    // Until it has its state, a router builds each handler's layers again for every request.
    if let Some(router) = (&mut app as &mut dyn Any).downcast_mut::<Router>() {
        *router = std::mem::take(router).with_state(());
    }
    let (mut listener, settings) = (HttpListener::new(listener), Arc::new(settings));
    while let Some(mut stream) = listener.next().await {
        let winding_down = stream.winding_down(listener.acceptor());
        tokio::spawn(connection(stream, app.clone(), settings.clone(), winding_down));
    }
    listener.acceptor().drained().await;
}

async fn connection<S>(
    stream: HttpStream,
    app: S,
    settings: Arc<Settings>,
    winding_down: impl Future<Output = ()>,
) where
    S: Service<Request, Response = Response, Error = Infallible, Future: Send> + Clone + Send + 'static,
{
    let (session, app) = (stream.session().clone(), TowerToHyperService::new(settings.vouch.layer(app)));
    let (is_h2, io) = (session.alpn() == Some(b"h2"), TokioIo::new(stream));
    let service = service_fn(move |mut request: Request<Incoming>| {
        add_session(request.extensions_mut(), &session);
        app.call(request)
    });
    let result = if is_h2 {
        run(settings.http2.serve_connection(io, service), winding_down, |http| http.graceful_shutdown()).await
    } else {
        let http = settings.http1.serve_connection(io, service).with_upgrades();
        run(http, winding_down, |http| http.graceful_shutdown()).await
    };
    if let Err(error) = result {
        tracing::debug!(%error, "an HTTP connection failed");
    }
}

async fn run<F: Future>(
    http: F,
    winding_down: impl Future<Output = ()>,
    wind_down: impl FnOnce(Pin<&mut F>),
) -> F::Output {
    let mut http = pin!(http);
    tokio::select! {
        biased;
        result = &mut http => return result,
        () = winding_down => wind_down(http.as_mut()),
    }
    http.await
}
