//! What `ProxyHttp` can ask of a request.

use std::cell::RefCell;

use handclasp::{Identity, Session};
use pingora_core::protocols::http::ServerSession;
use pingora_core::{Error, ErrorType, Result};
use pingora_http::RequestHeader;
use pingora_http::authority::{RawTargetAuthority, raw_target_authority};

/// Methods for the `Session` that `ProxyHttp` is given. Each error is the HTTP status to answer with.
pub trait SessionExt {
    /// The TLS session, or 500 if the request did not come through a [`TlsService`](crate::TlsService).
    fn tls(&self) -> Result<&Session>;

    /// The verified client, or 403.
    fn client(&self) -> Result<&Identity>;

    /// Checks the request's host, removes the identity headers that came with it, and sets the true ones.
    ///
    /// The service does this just after `early_request_filter`. If that filter reads or changes those headers, call it
    /// there first. [`Session::vouch`] lists the errors.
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
        vouch(&self.tls()?.clone(), self.req_header_mut(), false)?;
        _ = UNVOUCHED.try_with(RefCell::take);
        Ok(())
    }
}

tokio::task_local! {
    /// The session of the request that this task serves, until that has been vouched for.
    pub(crate) static UNVOUCHED: RefCell<Option<Session>>;
}

pub(crate) fn vouch(session: &Session, request: &mut RequestHeader, any_host: bool) -> Result<()> {
    let headers = request.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
    let edits = match any_host {
        true => session.vouch_for_any_host(headers),
        false => session.vouch(authority(request)?, headers),
    };
    let edits = edits.map_err(|status| refusal(status, "not for this connection"))?;
    edits.remove().for_each(|name| drop(request.remove_header(name)));
    edits.set().try_for_each(|(name, value)| request.insert_header(name, value))
}

/// Pingora keeps an HTTP/1.1 target in absolute form out of the URI, but sends it on.
fn authority(request: &RequestHeader) -> Result<Option<&str>> {
    let unclear = || refusal(400, "the request's target is unclear");
    match raw_target_authority(request.raw_path()) {
        RawTargetAuthority::None => Ok(request.uri.authority().map(|authority| authority.as_str())),
        RawTargetAuthority::Absolute { authority, .. } => {
            str::from_utf8(authority).map(Some).map_err(|_| unclear())
        }
        RawTargetAuthority::AmbiguousAuthority => Err(unclear()),
    }
}

fn refusal(status: u16, why: &'static str) -> Box<Error> {
    Error::explain(ErrorType::HTTPStatus(status), why)
}
