//! HTTP/3 by h3, with each request vouched for and each client's memory bounded.

mod frames;
mod transport;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use h3::error::Code;
use h3::server::RequestResolver;
use handclasp::Session;
use handclasp::tokio::OpenRequest;
use http::{Request, Response, StatusCode};
use tokio::task::JoinSet;

pub use self::transport::Bounded;
use self::transport::{Transport, end};
use crate::Connection;

/// A request's body, and the way to answer it.
///
/// To give up on an answer that you have begun, call `stop_stream`. If you only drop the stream, the answer seems whole.
pub type RequestStream = h3::server::RequestStream<Bounded<h3_quinn::BidiStream<Bytes>>, Bytes>;

impl Connection {
    /// Serves HTTP/3 until the connection ends, and runs `answer` for each request on a task of its own.
    ///
    /// Each request is first [vouched for](Session::vouch): one for a host that this connection may not reach is answered
    /// here, and the identity headers of the others name this client. Its extensions hold the [`Session`] and an [`OpenRequest`].
    /// Trailers are not sifted.
    ///
    /// A shutdown lets open requests finish. When the connection closes, as at a revocation, their tasks are cancelled.
    pub async fn serve_http3<F: Future + Send + 'static>(
        self,
        answer: impl Fn(Request<()>, RequestStream) -> F + Send + Sync + 'static,
    ) {
        tokio::select! {
            biased;
            _ = self.closed() => {}
            _ = self.take_requests(Arc::new(answer)) => {}
        }
    }

    async fn take_requests<F: Future + Send + 'static>(
        &self,
        answer: Arc<impl Fn(Request<()>, RequestStream) -> F + Send + Sync + 'static>,
    ) -> Result<(), h3::error::ConnectionError> {
        let transport = Transport(h3_quinn::Connection::new(self.quinn.clone()), self.quinn.clone());
        let mut http =
            h3::server::builder().max_field_section_size(frames::MAX_FRAME).build(transport).await?;
        let (mut draining, mut requests, mut unread) = (pin!(self.acceptor.draining()), JoinSet::new(), 0);
        loop {
            tokio::select! {
                biased;
                Some(outcome) = requests.join_next() => unread += usize::from(matches!(outcome, Ok(None))),
                () = &mut draining => break http.shutdown(1).await?,
                request = http.accept() => match request? {
                    Some(request) => drop(requests.spawn(serve(request, self.session.clone(), answer.clone()))),
                    None => break,
                },
            }
            if unread == MOST_UNREAD {
                break end(self, Code::H3_EXCESSIVE_LOAD);
            }
        }
        while requests.join_next().await.is_some() {}
        // A close discards what has yet to arrive, so the client gets a few round trips to read its answers.
        tokio::time::sleep(3 * self.rtt() + Duration::from_secs(1)).await;
        Ok(())
    }
}

/// Gives nothing if the request could not be read.
async fn serve<F: Future>(
    request: RequestResolver<Transport<h3_quinn::Connection>, Bytes>,
    session: Session,
    answer: Arc<impl Fn(Request<()>, RequestStream) -> F>,
) -> Option<()> {
    let (mut request, mut stream) = request.resolve_request().await.ok()?;
    if let Err(status) = vouch(&mut request, &session) {
        let mut refusal = Response::new(());
        *refusal.status_mut() = status;
        if stream.send_response(refusal).await.is_ok() {
            let _ = stream.finish().await;
        }
        return Some(());
    }
    let open = OpenRequest::new(&session);
    request.extensions_mut().insert(open.clone());
    request.extensions_mut().insert(session);
    answer(request, stream).await;
    Some(())
}

fn vouch(request: &mut Request<()>, session: &Session) -> Result<(), StatusCode> {
    let headers = request.headers().iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
    let edits = session.vouch(request.uri().authority().map(|authority| authority.as_str()), headers);
    let edits = edits.map_err(|status| StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_REQUEST))?;
    edits.remove().for_each(|name| drop(request.headers_mut().remove(name)));
    for (name, value) in edits.set() {
        request.headers_mut().insert(name, value.try_into().map_err(|_| StatusCode::BAD_REQUEST)?);
    }
    Ok(())
}

/// h3 never forgets a stream that ended before its headers.
const MOST_UNREAD: usize = 1000;
