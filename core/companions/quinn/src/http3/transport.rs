//! h3-quinn's connection and streams, with all that is received put through [`Frames`].

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h3::error::Code;
use h3::quic::{self, ConnectionErrorIncoming, StreamErrorIncoming, StreamId, WriteBuf};
use quinn::VarInt;

use super::frames::Frames;
use crate::connection::close;

/// A QUIC stream beneath a [`RequestStream`](super::RequestStream), or its receiving half.
pub struct Bounded<S> {
    stream: S,
    frames: Frames,
    unread: Bytes,
    /// h3-quinn panics if it is asked for this, or told to stop, while a read waits.
    id: StreamId,
    is_reading: bool,
    connection: quinn::Connection,
}

/// `T` is h3-quinn's connection, or its opener of streams.
pub(super) struct Transport<T>(pub(super) T, pub(super) quinn::Connection);

type Stream = Bounded<h3_quinn::BidiStream<Bytes>>;
type Polled<T, E = StreamErrorIncoming> = Poll<Result<T, E>>;

impl<T> Transport<T> {
    fn bound<S: quic::RecvStream>(&self, stream: S, frames: Frames) -> Bounded<S> {
        Bounded {
            id: stream.recv_id(),
            is_reading: false,
            stream,
            frames,
            unread: Bytes::new(),
            connection: self.1.clone(),
        }
    }
}

impl quic::Connection<Bytes> for Transport<h3_quinn::Connection> {
    type RecvStream = Bounded<h3_quinn::RecvStream>;
    type OpenStreams = Transport<h3_quinn::OpenStreams>;

    fn poll_accept_recv(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Polled<Self::RecvStream, ConnectionErrorIncoming> {
        quic::Connection::<Bytes>::poll_accept_recv(&mut self.0, cx)
            .map_ok(|stream| self.bound(stream, Frames::of_unidirectional()))
    }

    fn poll_accept_bidi(&mut self, cx: &mut Context<'_>) -> Polled<Stream, ConnectionErrorIncoming> {
        self.0.poll_accept_bidi(cx).map_ok(|stream| self.bound(stream, Frames::of_request()))
    }

    fn opener(&self) -> Self::OpenStreams {
        Transport(quic::Connection::<Bytes>::opener(&self.0), self.1.clone())
    }
}

impl<T: quic::OpenStreams<Bytes, BidiStream = h3_quinn::BidiStream<Bytes>>> quic::OpenStreams<Bytes>
    for Transport<T>
{
    type BidiStream = Stream;
    type SendStream = T::SendStream;

    fn poll_open_bidi(&mut self, cx: &mut Context<'_>) -> Polled<Stream> {
        self.0.poll_open_bidi(cx).map_ok(|stream| self.bound(stream, Frames::of_request()))
    }

    fn poll_open_send(&mut self, cx: &mut Context<'_>) -> Polled<T::SendStream> {
        self.0.poll_open_send(cx)
    }

    fn close(&mut self, code: Code, _: &[u8]) {
        end(&self.1, code);
    }
}

impl<S: quic::RecvStream<Buf = Bytes>> Bounded<S> {
    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Polled<Result<Option<Bytes>, Code>> {
        loop {
            if let Some(outcome) = self.frames.next(&mut self.unread).transpose() {
                return Poll::Ready(Ok(outcome.map(Some)));
            }
            // Frames that are dropped may come without end, and quinn does not count against tokio's budget.
            let budget = ready!(tokio::task::coop::poll_proceed(cx));
            let polled = self.stream.poll_data(cx);
            self.is_reading = polled.is_pending();
            match ready!(polled)? {
                Some(chunk) => self.unread = chunk,
                None => return Poll::Ready(Ok(self.frames.end().map(|()| None))),
            }
            budget.made_progress();
        }
    }
}

impl<S: quic::RecvStream<Buf = Bytes>> quic::RecvStream for Bounded<S> {
    type Buf = Bytes;

    fn poll_data(&mut self, cx: &mut Context<'_>) -> Polled<Option<Bytes>> {
        Poll::Ready(ready!(self.poll_piece(cx))?.map_err(|code| {
            end(&self.connection, code);
            let closed = ConnectionErrorIncoming::Undefined(Arc::new(quinn::ConnectionError::LocallyClosed));
            StreamErrorIncoming::ConnectionErrorIncoming { connection_error: closed }
        }))
    }

    fn stop_sending(&mut self, code: u64) {
        // Otherwise it is stopped when it is dropped.
        if !self.is_reading {
            self.stream.stop_sending(code);
        }
    }

    fn recv_id(&self) -> StreamId {
        self.id
    }
}

impl quic::SendStream<Bytes> for Stream {
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Polled<()> {
        self.stream.poll_ready(cx)
    }

    fn send_data<T: Into<WriteBuf<Bytes>>>(&mut self, data: T) -> Result<(), StreamErrorIncoming> {
        self.stream.send_data(data)
    }

    fn poll_finish(&mut self, cx: &mut Context<'_>) -> Polled<()> {
        self.stream.poll_finish(cx)
    }

    fn reset(&mut self, code: u64) {
        self.stream.reset(code);
    }

    fn send_id(&self) -> StreamId {
        self.stream.send_id()
    }
}

impl quic::BidiStream<Bytes> for Stream {
    type SendStream = h3_quinn::SendStream<Bytes>;
    type RecvStream = Bounded<h3_quinn::RecvStream>;

    fn split(self) -> (Self::SendStream, Self::RecvStream) {
        let Self { stream, frames, unread, id, is_reading, connection } = self;
        let (send, stream) = stream.split();
        (send, Bounded { stream, frames, unread, id, is_reading, connection })
    }
}

impl<S> fmt::Debug for Bounded<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bounded").finish_non_exhaustive()
    }
}

pub(super) fn end(connection: &quinn::Connection, code: Code) {
    close(connection, VarInt::from_u64(code.value()).unwrap_or(VarInt::MAX), "");
}
