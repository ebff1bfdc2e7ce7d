//! The task that a listener runs for each client, with the embedder's hooks in it.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;

use tokio::net::TcpStream;

use super::timer::now;
use super::transport::AsyncTransport;
use super::wakers::Side;
use super::{Accepted, Paused};
use crate::connection::{Next, Pending, Refused};
use crate::handshake::{Action, Decision, Failure, Hello};

#[derive(Clone, Default)]
pub(super) struct Hooks {
    pub(super) on_hello: Vec<Arc<OnHello>>,
    pub(super) on_plain_http: Option<Arc<OnPlainHttp>>,
}

type OnHello = dyn Fn(&mut Hello) -> Pin<Box<dyn Future<Output = Decision> + Send>> + Send + Sync;
type OnPlainHttp = dyn Fn(Failure, TcpStream) -> Pin<Box<dyn Future<Output = ()> + Send>> + Send + Sync;

impl Hooks {
    /// A failure has been counted and observed where it arose.
    pub(super) async fn run(
        self: Arc<Self>,
        mut transport: AsyncTransport<TcpStream>,
        pending: Pending,
    ) -> Option<Accepted> {
        let deadline = pending.deadline();
        let mut paused = match transport.shake(pending).await {
            Next::Paused(paused) => Paused { transport, paused, has_waited: false },
            Next::Refused(refused) => {
                // Boxed, so that every other task need not have room for it.
                Box::pin(self.turn_away(transport, refused, deadline)).await;
                return None;
            }
            Next::Pending(_) | Next::Open(_) => unreachable!("no handshake finishes without the pause"),
        };
        let mut action = paused.hello_mut().follow(Decision::Accept);
        for decide in &self.on_hello {
            let deciding = decide(paused.hello_mut());
            let decision;
            (paused, decision) = paused.wait(deciding).await.ok()?;
            action = action.max(paused.hello_mut().follow(decision));
            if action == Action::Refuse {
                break;
            }
        }
        match action {
            Action::Terminate => paused.accept().await.map(Accepted::Tls),
            Action::Passthrough => paused.passthrough().map(Accepted::Passthrough),
            Action::Refuse => Err(paused.refuse().await),
        }
        .ok()
    }

    async fn turn_away(
        &self,
        mut transport: AsyncTransport<TcpStream>,
        refused: Box<Refused>,
        deadline: Instant,
    ) {
        let Some(answer) = self.on_plain_http.as_ref().filter(|_| refused.failure.plain_http().is_some())
        else {
            return drop(transport.turn_away(refused).await);
        };
        let Some(permit) = refused.closing.into_permit() else { return };
        let mut answering = answer(refused.failure, transport.io);
        poll_fn(|cx| {
            transport.wakers.register(Side::Reader, cx.waker());
            if permit.check_by(deadline, now()).is_err() || answering.as_mut().poll(cx).is_ready() {
                return Poll::Ready(());
            }
            transport.timer.wake_at(permit.deadline(deadline), cx.waker());
            Poll::Pending
        })
        .await;
    }
}
