//! The task that a listener runs for each client, with the embedder's hooks in it.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;

use tokio::net::TcpStream;

use super::wire::Wire;
use super::{Accepted, Paused};
use crate::handshake::{Action, Decision, Failure, Handshake, Hello};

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
        mut wire: Wire<TcpStream>,
        handshake: Handshake,
    ) -> Option<Accepted> {
        let deadline = handshake.deadline();
        let mut paused = match wire.read_hello(handshake).await {
            Ok(hello) => Paused { wire, hello },
            Err(failure) => {
                // Boxed, so that every other task need not have room for it.
                Box::pin(self.turn_away(wire, failure, deadline)).await;
                return None;
            }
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

    async fn turn_away(&self, mut wire: Wire<TcpStream>, failure: Failure, deadline: Instant) {
        let Some(answer) = self.on_plain_http.as_ref().filter(|_| failure.plain_http().is_some()) else {
            return wire.linger(&failure).await;
        };
        let Wire { transport, mut lease, .. } = wire;
        let mut answering = answer(failure, transport.io);
        poll_fn(|cx| match lease.listen(cx.waker()).is_err() || answering.as_mut().poll(cx).is_ready() {
            true => Poll::Ready(()),
            false => lease.poll_deadline(deadline, cx.waker()).map(drop),
        })
        .await;
    }
}
