//! What `ProxyHttp` can ask of a request.

use handclasp::{Identity, Session};
use pingora_core::protocols::http::ServerSession;
use pingora_core::{Error, ErrorType, Result};
use pingora_http::authority::{RawTargetAuthority, raw_target_authority};

/// Methods for the `Session` that `ProxyHttp` is given. Each error is the HTTP status to answer with.
pub trait SessionExt {
    /// The TLS session, or 500 if the request did not come through a [`TlsService`](crate::TlsService).
    fn tls(&self) -> Result<&Session>;

    /// The verified client, or 403.
    fn client(&self) -> Result<&Identity>;

    /// Checks the request's host, removes the identity headers that came with it, and sets the true ones.
    ///
    /// Call it first, in `early_request_filter`. [`Session::vouch`] lists the errors.
    fn vouch(&mut self) -> Result<()>;
}

impl SessionExt for ServerSession {
    fn tls(&self) -> Result<&Session> {
        let session = || self.digest()?.proxy_digest.as_ref()?.user_data.as_ref()?.downcast_ref();
        session().ok_or_else(|| refusal(500, "the request has no TLS session"))
    }

    fn client(&self) -> Result<&Identity> {
        self.tls()?.client().verified().ok_or_else(|| refusal(403, "no verified client certificate"))
    }

    fn vouch(&mut self) -> Result<()> {
        let (request, unclear) = (self.req_header(), || refusal(400, "the request's target is unclear"));
        // Pingora keeps an HTTP/1.1 target in absolute form out of the URI, but sends it on.
        let authority = match raw_target_authority(request.raw_path()) {
            RawTargetAuthority::None => request.uri.authority().map(|authority| authority.as_str()),
            RawTargetAuthority::Absolute { authority, .. } => {
                Some(str::from_utf8(authority).map_err(|_| unclear())?)
            }
            RawTargetAuthority::AmbiguousAuthority => return Err(unclear()),
        };
        let headers = request.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
        let edits = self
            .tls()?
            .vouch(authority, headers)
            .map_err(|status| refusal(status, "not for this connection"))?;
        let request = self.req_header_mut();
        edits.remove().for_each(|name| drop(request.remove_header(name)));
        edits.set().try_for_each(|(name, value)| request.insert_header(name, value))
    }
}

fn refusal(status: u16, why: &'static str) -> Box<Error> {
    Error::explain(ErrorType::HTTPStatus(status), why)
}
