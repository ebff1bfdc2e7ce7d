use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::handshake::{Arrival, Session};

/// Keeps a connection from counting as idle while you work on a request, until its last clone is dropped.
///
/// HTTP/2 needs none, since the stream follows its requests by itself. A client that does not read its reply still idles.
///
/// ```
/// # async fn look_up() -> String { String::new() }
/// use handclasp::tokio::OpenRequest;
///
/// async fn answer(session: &handclasp::Session) -> String {
///     let _open = OpenRequest::new(session);
///     look_up().await
/// }
/// ```
#[derive(Clone, Debug)]
#[must_use = "the request is open only until this is dropped"]
pub struct OpenRequest(Arc<Request>);

#[derive(Debug)]
struct Request {
    arrival: Arrival,
    waits_for_client: AtomicBool,
}

impl OpenRequest {
    /// Opens one on the connection of `session`.
    pub fn new(session: &Session) -> Self {
        let request = Request { arrival: session.arrival().clone(), waits_for_client: true.into() };
        request.wait_for_client(false);
        Self(Arc::new(request))
    }

    /// Says whether it waits for more of the request's body. Meanwhile it does not keep the connection from idling.
    pub fn wait_for_client(&self, waits: bool) {
        self.0.wait_for_client(waits);
    }
}

impl Request {
    fn wait_for_client(&self, waits: bool) {
        match (self.waits_for_client.swap(waits, Relaxed), waits) {
            (true, false) => drop(self.arrival.busy().fetch_add(1, Relaxed)),
            (false, true) => drop(self.arrival.busy().fetch_sub(1, Relaxed)),
            _ => {}
        }
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        self.wait_for_client(true);
    }
}
