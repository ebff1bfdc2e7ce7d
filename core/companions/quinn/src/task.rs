//! The task that stays with a connection until quinn has let go of it, and does what the engine says.

use std::future::poll_fn;
use std::io::ErrorKind;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use handclasp::quic::Status;
use handclasp::tokio::TlsAcceptor;
use handclasp::{FailureKind, Moment};
use quinn::{Connecting, ConnectionError, VarInt};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, Sleep, sleep_until};

use crate::connection::{Connection, close};
use crate::tls::Tls;

pub(crate) struct Task {
    pub(crate) tls: Tls,
    pub(crate) admitted: mpsc::UnboundedSender<Connection>,
    /// It ends when quinn holds nothing more of the connection.
    pub(crate) held: oneshot::Receiver<()>,
    pub(crate) terms: Terms,
}

/// What an admitted client gets.
#[derive(Clone, Debug)]
pub(crate) struct Terms {
    pub(crate) acceptor: Arc<TlsAcceptor>,
    pub(crate) is_http3: bool,
    pub(crate) receive_window: VarInt,
}

impl Task {
    pub(crate) async fn run(self, connecting: Connecting) {
        let Self { tls, admitted, mut held, terms } = self;
        let mut timer = pin!(sleep_until(Instant::now()));
        if let Some(connection) = connect(&tls, connecting, timer.as_mut()).await {
            serve(&tls, &connection, admitted, terms, timer).await;
        } else {
            drop(admitted);
        }
        poll_fn(|cx| {
            let _ = tls.lock().review(cx.waker(), 0, Moment::now());
            Pin::new(&mut held).poll(cx).map(drop)
        })
        .await;
    }
}

/// Dropping `connecting` closes it.
async fn connect(
    tls: &Tls,
    mut connecting: Connecting,
    mut timer: Pin<&mut Sleep>,
) -> Option<quinn::Connection> {
    poll_fn(|cx| match Pin::new(&mut connecting).poll(cx) {
        Poll::Ready(outcome) => Poll::Ready(outcome.inspect_err(|error| end(tls, error)).ok()),
        Poll::Pending => match review(tls, 0, timer.as_mut(), cx) {
            Status::Close(_) => Poll::Ready(None),
            Status::Pending(_) | Status::Open(..) => Poll::Pending,
        },
    })
    .await
}

async fn serve(
    tls: &Tls,
    connection: &quinn::Connection,
    admitted: mpsc::UnboundedSender<Connection>,
    terms: Terms,
    mut timer: Pin<&mut Sleep>,
) {
    let (mut closed, mut admitted) = (pin!(connection.closed()), Some(admitted));
    let close_code = VarInt::from_u32(if terms.is_http3 { H3_NO_ERROR } else { 0 });
    poll_fn(|cx| {
        if let Poll::Ready(error) = closed.as_mut().poll(cx) {
            end(tls, &error);
            return Poll::Ready(());
        }
        let stats = connection.stats();
        let frames = [stats.frame_rx, stats.frame_tx].iter().map(|each| each.stream + each.datagram).sum();
        match review(tls, frames, timer.as_mut(), cx) {
            Status::Close(error) => {
                close(connection, close_code, reason(error.kind()));
                return Poll::Ready(());
            }
            Status::Open(session, _) if let Some(admitted) = admitted.take() => {
                connection.set_receive_window(terms.receive_window);
                // With no one to take it, it is dropped, and so closed.
                let (quinn, acceptor) = (connection.clone(), terms.acceptor.clone());
                let _ = admitted.send(Connection { quinn, session, close_code, acceptor });
            }
            Status::Pending(_) | Status::Open(..) => {}
        }
        Poll::Pending
    })
    .await;
}

fn review(tls: &Tls, frames: u64, mut timer: Pin<&mut Sleep>, cx: &mut Context<'_>) -> Status {
    let status = tls.lock().review(cx.waker(), frames, Moment::now());
    if let Status::Pending(next) | Status::Open(_, next) = status {
        if timer.deadline() != next.into() {
            timer.as_mut().reset(next.into());
        }
        if timer.poll(cx).is_ready() {
            cx.waker().wake_by_ref();
        }
    }
    status
}

/// Tells the engine why quinn ended a connection, without the words that a peer may have sent.
pub(crate) fn end(tls: &Tls, error: &ConnectionError) {
    let (kind, detail) = match error {
        ConnectionError::ConnectionClosed(close) => match u64::from(close.error_code) {
            code @ 0x100..0x200 => (FailureKind::PeerAlert, Some(format!("alert {}", code - 0x100))),
            _ => (FailureKind::PeerClosed, None),
        },
        ConnectionError::ApplicationClosed(_) | ConnectionError::Reset => (FailureKind::PeerClosed, None),
        ConnectionError::TimedOut => (FailureKind::Timeout, None),
        ConnectionError::TransportError(error) => (FailureKind::Transport, Some(error.code.to_string())),
        ConnectionError::LocallyClosed => (FailureKind::Abandoned, None),
        ConnectionError::VersionMismatch | ConnectionError::CidsExhausted => {
            (FailureKind::Transport, Some(error.to_string()))
        }
    };
    tls.lock().end(kind, detail.as_deref());
}

/// What the client is told, which says nothing of the port's policy.
fn reason(kind: ErrorKind) -> &'static str {
    match kind {
        ErrorKind::PermissionDenied | ErrorKind::InvalidData => "not admitted",
        ErrorKind::TimedOut => "timed out",
        _ => "stopping",
    }
}

/// RFC 9114 section 8.1.
const H3_NO_ERROR: u32 = 0x100;
