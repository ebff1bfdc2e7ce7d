//! [`Session::vouch`](handclasp::Session::vouch) as a tower layer.

use std::future::{Ready, ready};
use std::task::{Context, Poll};

use axum::BoxError;
use axum::body::{Body, Bytes, HttpBody};
use axum::http::request::Parts;
use axum::http::{Request, Response, StatusCode};
use futures_util::future::{Either, MapOk, TryFutureExt};
use handclasp::Identity;
use http_body_util::BodyExt;
use hyper::body::Frame;
use tower_layer::Layer;
use tower_service::Service;

use crate::extract::session;

/// Checks each request's host, removes the identity headers that came with it, and sets the true ones.
///
/// It answers 421 for a host that needs another connection, 404 for one that the port does not serve, and 400 for a
/// request with no host or several.
#[derive(Clone, Debug, Default)]
pub struct VouchLayer(());

impl VouchLayer {
    /// It has no settings.
    pub fn new() -> Self {
        Self(())
    }
}

impl<S> Layer<S> for VouchLayer {
    type Service = Vouch<S>;

    fn layer(&self, inner: S) -> Vouch<S> {
        Vouch(inner)
    }
}

/// The service of a [`VouchLayer`].
#[derive(Clone, Debug)]
pub struct Vouch<S>(S);

impl<S, In, Out> Service<Request<In>> for Vouch<S>
where
    S: Service<Request<Body>, Response = Response<Out>>,
    In: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    Out: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = Either<MapOk<S::Future, Boxing<Out>>, Ready<Result<Response<Body>, S::Error>>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let (mut parts, body) = request.into_parts();
        if let Err(status) = vouch(&mut parts) {
            let mut response = Response::default();
            *response.status_mut() = status;
            return Either::Right(ready(Ok(response)));
        }
        // A mapped body has no known length, and a request with neither would go on as a chunked one.
        let body =
            if body.is_end_stream() { Body::empty() } else { Body::new(body.map_frame(sift_trailers)) };
        Either::Left(self.0.call(Request::from_parts(parts, body)).map_ok(|response| response.map(Body::new)))
    }
}

type Boxing<B> = fn(Response<B>) -> Response<Body>;

fn vouch(request: &mut Parts) -> Result<(), StatusCode> {
    let headers = request.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
    let edits = session(&request.extensions)?
        .vouch(request.uri.authority().map(|authority| authority.as_str()), headers)
        .map_err(|status| StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_REQUEST))?;
    edits.remove().for_each(|name| drop(request.headers.remove(name)));
    for (name, value) in edits.set() {
        let value = value.try_into().map_err(|_| StatusCode::BAD_REQUEST)?;
        request.headers.try_insert(name, value).map_err(|_| StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE)?;
    }
    Ok(())
}

fn sift_trailers(mut frame: Frame<Bytes>) -> Frame<Bytes> {
    if let Some(trailers) = frame.trailers_mut() {
        let forged =
            Vec::from_iter(trailers.keys().filter(|name| Identity::is_identity_header(name)).cloned());
        forged.iter().for_each(|name| drop(trailers.remove(name)));
    }
    frame
}
