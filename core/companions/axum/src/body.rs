//! Bodies that keep their request open, so that a slow handler's connection does not count as idle.

use std::pin::Pin;
use std::task::{Context, Poll};

use axum::body::{Body, Bytes, HttpBody};
use handclasp::Identity;
use handclasp::tokio::OpenRequest;
use hyper::body::{Frame, SizeHint};

/// A request's body, without forged trailers.
pub(crate) struct RequestBody(pub(crate) Body, pub(crate) Option<OpenRequest>);

pub(crate) struct ResponseBody {
    pub(crate) body: Body,
    pub(crate) _open: OpenRequest,
}

type Polled = Poll<Option<Result<Frame<Bytes>, axum::Error>>>;

impl HttpBody for RequestBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let polled = Pin::new(&mut self.0).poll_frame(cx);
        self.1.iter().for_each(|open| open.wait_for_client(polled.is_pending()));
        polled.map_ok(sift_trailers)
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}

impl Drop for RequestBody {
    fn drop(&mut self) {
        self.1.iter().for_each(|open| open.wait_for_client(false));
    }
}

impl HttpBody for ResponseBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

fn sift_trailers(mut frame: Frame<Bytes>) -> Frame<Bytes> {
    if let Some(trailers) = frame.trailers_mut() {
        let forged =
            Vec::from_iter(trailers.keys().filter(|name| Identity::is_identity_header(name)).cloned());
        forged.iter().for_each(|name| drop(trailers.remove(name)));
    }
    frame
}
