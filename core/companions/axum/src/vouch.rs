//! [`Session::vouch`](handclasp::Session::vouch) as a tower layer.

use std::future::{Ready, ready};
use std::task::{Context, Poll};

use axum::BoxError;
use axum::body::{Body, Bytes, HttpBody};
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::http::{HeaderValue, Request, Response, StatusCode, Version};
use futures_util::future::{Either, FutureExt, Join, Map, join};
use handclasp::tokio::OpenRequest;
use handclasp::{Session, grpc_refusal};
use tower_layer::Layer;
use tower_service::Service;

use crate::body::{RequestBody, ResponseBody};
use crate::extract::{add_session, session};

/// Checks each request's host, removes the identity headers that came with it, and sets the true ones.
///
/// It answers 421 for a host that needs another connection, 404 for one that the port does not serve, and 400 for a
/// request with no host or several. A gRPC call gets [a status of its own](grpc_refusal) instead. It also keeps the
/// connection from idling while a request is being answered.
///
/// [`serve`](crate::serve()) applies it for you. Add it yourself only if you use a [`Listener`](crate::Listener).
#[derive(Clone, Debug, Default)]
pub struct VouchLayer {
    any_host: bool,
}

impl VouchLayer {
    /// With the check of the host.
    pub fn new() -> Self {
        Self::default()
    }

    /// Without it, for a forward proxy, whose requests name other servers. Remove the identity headers before you
    /// pass a request on to a server that should not see them.
    pub fn for_any_host() -> Self {
        Self { any_host: true }
    }
}

impl<S> Layer<S> for VouchLayer {
    type Service = Vouch<S>;

    fn layer(&self, inner: S) -> Vouch<S> {
        Vouch { inner, any_host: self.any_host }
    }
}

/// The service of a [`VouchLayer`].
#[derive(Clone, Debug)]
pub struct Vouch<S> {
    inner: S,
    any_host: bool,
}

impl<S, In, Out> Service<Request<In>> for Vouch<S>
where
    S: Service<Request<Body>, Response = Response<Out>>,
    In: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    Out: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = Either<
        Map<Join<S::Future, Ready<Option<OpenRequest>>>, Finish<Out, S::Error>>,
        Ready<Result<Response<Body>, S::Error>>,
    >;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let (mut parts, body) = request.into_parts();
        let open = match vouch(&mut parts, self.any_host) {
            Ok(open) => open,
            Err(status) => return Either::Right(ready(Ok(refusal(&parts, status)))),
        };
        let body = match body.is_end_stream() {
            true => Body::empty(),
            false => Body::new(RequestBody(Body::new(body), open.clone())),
        };
        Either::Left(join(self.inner.call(Request::from_parts(parts, body)), ready(open)).map(finish))
    }
}

type Finish<B, E> = fn((Result<Response<B>, E>, Option<OpenRequest>)) -> Result<Response<Body>, E>;

fn finish<B, E>((response, open): (Result<Response<B>, E>, Option<OpenRequest>)) -> Result<Response<Body>, E>
where
    B: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    Ok(response?.map(Body::new).map(|body| match open {
        Some(_open) => Body::new(ResponseBody { body, _open }),
        None => body,
    }))
}

fn vouch(request: &mut Parts, any_host: bool) -> Result<Option<OpenRequest>, StatusCode> {
    // `axum::serve` gives a request only one kind of connect info.
    if request.extensions.get::<Session>().is_none() {
        let session = session(&request.extensions)?.clone();
        add_session(&mut request.extensions, &session);
    }
    let headers = request.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
    let session = session(&request.extensions)?;
    let edits = match any_host {
        true => session.vouch_for_any_host(headers),
        false => session.vouch(request.uri.authority().map(|authority| authority.as_str()), headers),
    };
    let edits = edits.map_err(|status| StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_REQUEST))?;
    edits.remove().for_each(|name| drop(request.headers.remove(name)));
    for (name, value) in edits.set() {
        // The host is nearly always there already, and `vouch` has refused a second.
        if request.headers.get(name).is_some_and(|present| present == value) {
            continue;
        }
        let value = value.try_into().map_err(|_| StatusCode::BAD_REQUEST)?;
        request.headers.try_insert(name, value).map_err(|_| StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE)?;
    }
    // The engine follows HTTP/2's requests by itself.
    Ok((request.version != Version::HTTP_2).then(|| OpenRequest::new(session)))
}

fn refusal(request: &Parts, status: StatusCode) -> Response<Body> {
    let (mut response, content_type) = (Response::default(), request.headers.get(CONTENT_TYPE));
    match content_type.and_then(|kind| Some((kind, grpc_refusal(kind.as_bytes(), status.as_u16())?))) {
        Some((kind, fields)) => {
            response.headers_mut().insert(CONTENT_TYPE, kind.clone());
            for (name, value) in fields {
                response.headers_mut().insert(name, HeaderValue::from_static(value));
            }
        }
        None => *response.status_mut() = status,
    }
    response
}
