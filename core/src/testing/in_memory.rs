//! A handshake between a port and a client in the same thread.

use std::task::{Poll, Waker};
use std::thread;
use std::time::{Duration, Instant};

use crate::base::sync::thread_waker;
use crate::base::time::Moment;
use crate::handshake::{Failure, Handshake, Port, Session, Step};
use crate::tls::TestClient;

pub(super) struct InMemory {
    client: TestClient,
    /// None once it has ended.
    handshake: Option<Handshake>,
    deadline: Instant,
    to_client: Vec<u8>,
}

impl InMemory {
    pub(super) fn new(port: &Port, client: TestClient) -> Self {
        let handshake = port.handshake(None, Moment::now());
        Self { client, deadline: handshake.deadline(), handshake: Some(handshake), to_client: Vec::new() }
    }

    pub(super) fn run(mut self) -> Result<Session, Failure> {
        loop {
            match self.poll(&thread_waker()) {
                Poll::Ready(outcome) => return outcome,
                Poll::Pending => thread::park_timeout(self.time_left()),
            }
        }
    }

    /// The caller's thread may have no runtime, or be the only one that drives its timers.
    #[cfg(feature = "tokio")]
    pub(super) fn run_on_own_runtime(self) -> Result<Session, Failure> {
        let run = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let runtime = runtime.expect("a test can start a runtime");
            let outcome = runtime.block_on(self.run_async());
            runtime.shutdown_background();
            outcome
        };
        thread::spawn(run).join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    #[cfg(feature = "tokio")]
    pub(super) async fn run_async(mut self) -> Result<Session, Failure> {
        let running =
            tokio::time::timeout(self.time_left(), std::future::poll_fn(|cx| self.poll(cx.waker())));
        running.await.unwrap_or_else(|_| Err(self.handshake.expect("it has not ended").time_out()))
    }

    /// It is pending only while a hook or a signer has yet to answer.
    fn poll(&mut self, waker: &Waker) -> Poll<Result<Session, Failure>> {
        let (mut step, out) =
            (Step::Pending(self.handshake.take().expect("it has not ended")), &mut self.to_client);
        loop {
            step = match step {
                Step::Pending(handshake) if handshake.is_waiting() => {
                    match handshake.resume(waker, Moment::now(), out)? {
                        Step::Pending(still) if still.is_waiting() => {
                            self.handshake = Some(still);
                            return Poll::Pending;
                        }
                        step => step,
                    }
                }
                Step::Pending(handshake) => match &mut self.client.answer(&std::mem::take(out))[..] {
                    [] => return Poll::Ready(Err(handshake.peer_closed())),
                    flight => handshake.receive(flight, Moment::now(), out)?,
                },
                Step::Hello(hello) => Step::Pending(hello.accept(Moment::now(), out)?),
                Step::Done(connection) => return Poll::Ready(Ok(connection.session().clone())),
            };
        }
    }

    fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }
}
