//! The steps of a handshake, under the caps. A driver takes them here and not on the handshake itself.

use std::net::SocketAddr;
use std::task::Waker;

use super::permit::{Admission, Permit, Progress};
use crate::base::time::Moment;
use crate::handshake::{Failure, Handshake, Hello, Passthrough, Port, Step};

impl Port {
    /// Starts a handshake, and counts it. `waker` is woken if it is shed.
    pub(crate) fn admit(
        &self,
        peer: Option<SocketAddr>,
        waker: Option<Waker>,
        now: Moment,
    ) -> (Handshake, Permit) {
        let handshake = self.handshake(peer, now);
        let client = peer.filter(|_| !handshake.awaits_proxy_header()).map(|peer| peer.ip());
        (handshake, self.share_attached::<Admission>().enter(client, waker, now.instant()))
    }

    pub(crate) fn admission(&self) -> &Admission {
        self.attached()
    }
}

impl Permit {
    /// [`Handshake::receive`] or [`Handshake::resume`], as `step` calls it.
    pub(crate) fn advance(
        &mut self,
        handshake: Handshake,
        now: Moment,
        step: impl FnOnce(Handshake) -> Result<Step, Failure>,
    ) -> Result<Step, Failure> {
        // Before the pause, a step is cheap and admits no one.
        if handshake.is_negotiating()
            && let Err(kind) = self.begin_step()
        {
            return Err(handshake.shed(kind));
        }
        let progress = |new_stage, bytes, client: Option<SocketAddr>| Progress {
            new_stage,
            bytes,
            client: client.map(|client| client.ip()),
        };
        let was_unanswered = handshake.awaits_first_answer();
        match step(handshake).inspect_err(|failure| self.refused(failure, now))? {
            Step::Pending(handshake) => {
                let is_answered = was_unanswered && !handshake.awaits_first_answer();
                match self.end_step(
                    progress(is_answered, handshake.buffered(), handshake.proxied_client()),
                    now.instant(),
                ) {
                    Ok(()) => Ok(Step::Pending(handshake)),
                    Err(kind) => Err(handshake.shed(kind)),
                }
            }
            Step::Hello(hello) => {
                match self.end_step(progress(true, hello.buffered(), hello.proxied_client()), now.instant()) {
                    Ok(()) => Ok(Step::Hello(hello)),
                    Err(kind) => Err(hello.shed(kind)),
                }
            }
            Step::Done(connection) => {
                self.establish();
                Ok(Step::Done(connection))
            }
        }
    }

    /// [`Hello::accept`].
    pub(crate) fn accept(
        &mut self,
        hello: Hello,
        now: Moment,
        out: &mut Vec<u8>,
    ) -> Result<Handshake, Failure> {
        if let Err(kind) = self.begin_step() {
            return Err(hello.shed(kind));
        }
        let handshake = hello.accept(now, out).inspect_err(|failure| self.refused(failure, now))?;
        match self
            .end_step(Progress { new_stage: true, bytes: handshake.buffered(), client: None }, now.instant())
        {
            Ok(()) => Ok(handshake),
            Err(kind) => Err(handshake.shed(kind)),
        }
    }

    /// [`Hello::accept_in_batch`]. It can still be shed meanwhile, since an answer admits no one.
    pub(crate) fn accept_in_batch(&self, hello: Hello) -> Result<Handshake, Failure> {
        match self.check() {
            Ok(()) => Ok(hello.accept_in_batch()),
            Err(kind) => Err(hello.shed(kind)),
        }
    }

    /// [`Hello::refuse`].
    pub(crate) fn refuse(&mut self, hello: Hello, now: Moment, out: &mut Vec<u8>) -> Failure {
        let failure = hello.refuse(out);
        self.refused(&failure, now);
        failure
    }

    /// [`Hello::passthrough`].
    pub(crate) fn passthrough(&mut self, hello: Hello, now: Moment) -> Result<Passthrough, Failure> {
        if let Err(kind) = self.begin_step() {
            return Err(hello.shed(kind));
        }
        hello.passthrough().inspect(|_| self.establish()).inspect_err(|failure| self.refused(failure, now))
    }

    /// A refused client keeps its place while it lingers, and can still lose it.
    fn refused(&mut self, failure: &Failure, now: Moment) {
        let client = failure.proxied_client().map(|client| client.ip());
        let _ = self.end_step(Progress { new_stage: true, bytes: 0, client }, now.instant());
    }
}
