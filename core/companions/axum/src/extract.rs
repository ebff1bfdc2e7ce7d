//! What a handler can ask for.

use std::convert::Infallible;
use std::ops::Deref;

use axum::extract::{ConnectInfo, FromRequestParts, OptionalFromRequestParts};
use axum::http::request::Parts;
use axum::http::{Extensions, StatusCode};
use handclasp::{Identity, Session};

/// The TLS session of a request. Without one, the answer is 500.
#[derive(Clone, Debug)]
pub struct Tls(pub Session);

/// The verified client of a request. Without one the answer is 403, unless you ask for `Option<Client>`.
#[derive(Clone, Debug)]
pub struct Client(pub Identity);

impl<S: Sync> FromRequestParts<S> for Tls {
    type Rejection = StatusCode;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, StatusCode> {
        session(&parts.extensions).cloned().map(Self)
    }
}

impl<S: Sync> FromRequestParts<S> for Client {
    type Rejection = StatusCode;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, StatusCode> {
        Self::of(session(&parts.extensions)?).ok_or(StatusCode::FORBIDDEN)
    }
}

impl<S: Sync> OptionalFromRequestParts<S> for Client {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Option<Self>, Infallible> {
        Ok(session(&parts.extensions).ok().and_then(Self::of))
    }
}

impl Client {
    fn of(session: &Session) -> Option<Self> {
        session.client().verified().cloned().map(Self)
    }
}

impl Deref for Tls {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.0
    }
}

impl Deref for Client {
    type Target = Identity;

    fn deref(&self) -> &Identity {
        &self.0
    }
}

/// In each form that a handler may ask for.
pub(crate) fn add_session(extensions: &mut Extensions, session: &Session) {
    extensions.insert(session.clone());
    extensions.insert(ConnectInfo(Tls(session.clone())));
    if let Some(peer) = session.peer() {
        extensions.insert(ConnectInfo(peer));
    }
}

pub(crate) fn session(extensions: &Extensions) -> Result<&Session, StatusCode> {
    extensions.get().or_else(|| extensions.get::<ConnectInfo<Tls>>().map(|info| &info.0.0)).ok_or_else(|| {
        tracing::error!(
            "the request has no TLS session: use `handclasp_axum::serve`, or `into_make_service_with_connect_info::<Tls>`"
        );
        StatusCode::INTERNAL_SERVER_ERROR
    })
}
