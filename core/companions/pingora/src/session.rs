//! What `ProxyHttp` can ask of a request.

use std::cell::RefCell;

use handclasp::{HeaderEdits, HostCheck, Identity, Session, grpc_refusal};
use pingora_core::protocols::http::ServerSession;
use pingora_core::{Error, ErrorType, Result};
use pingora_http::authority::{RawTargetAuthority, raw_target_authority};
use pingora_http::{RequestHeader, ResponseHeader};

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
    let edits =
        edits(session, request, any_host).map_err(|status| refusal(status, "not for this connection"))?;
    edits.remove().for_each(|name| drop(request.remove_header(name)));
    for (name, value) in edits.set() {
        // The host is nearly always there already, and `vouch` has refused a second.
        if request.headers.get(name).is_none_or(|present| present != value) {
            request.insert_header(name, value)?;
        }
    }
    Ok(())
}

/// The answer to a gRPC call whose authority will be refused. Only in HTTP/2 has the request been read by now.
pub(crate) fn refuse_grpc(http: &ServerSession, any_host: bool) -> Option<ResponseHeader> {
    let (request, session) = (http.is_http2().then(|| http.req_header())?, http.tls().ok()?);
    let content_type = request.headers.get("content-type")?;
    // This spares the calls that will be served from having their headers made twice.
    let is_served = |host: Option<&str>| match any_host {
        true => !session.shares_socket(),
        false => host.is_some_and(|host| session.check_host(host) == HostCheck::Serve),
    };
    if grpc_refusal(content_type.as_bytes(), 421).is_none() || authority(request).is_ok_and(is_served) {
        return None;
    }
    let fields = grpc_refusal(content_type.as_bytes(), edits(session, request, any_host).err()?)?;
    let mut response = ResponseHeader::build_no_case(200, None).ok()?;
    response.insert_header("content-type", content_type).ok()?;
    fields.into_iter().try_for_each(|(name, value)| response.insert_header(name, value)).ok()?;
    Some(response)
}

fn edits(session: &Session, request: &RequestHeader, any_host: bool) -> Result<HeaderEdits, u16> {
    let headers = request.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
    match any_host {
        true => session.vouch_for_any_host(headers),
        false => session.vouch(authority(request)?, headers),
    }
}

/// Pingora keeps an HTTP/1.1 target in absolute form out of the URI, but sends it on.
fn authority(request: &RequestHeader) -> Result<Option<&str>, u16> {
    match raw_target_authority(request.raw_path()) {
        RawTargetAuthority::None => Ok(request.uri.authority().map(|authority| authority.as_str())),
        RawTargetAuthority::Absolute { authority, .. } => {
            str::from_utf8(authority).map(Some).map_err(|_| 400)
        }
        RawTargetAuthority::AmbiguousAuthority => Err(400),
    }
}

fn refusal(status: u16, why: &'static str) -> Box<Error> {
    Error::explain(ErrorType::HTTPStatus(status), why)
}
