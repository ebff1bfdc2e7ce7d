//! The answer to a hello or a later flight, as work that a driver can have done in a batch, away from its handshake.
//!
//! It admits no one and tells no one. What it comes to is counted, judged and sent when the handshake takes it back.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::thread;

use super::Arrival;
use super::fault::Fault;
use super::negotiation::{Fed, Negotiation, Overrides, Withheld};
use crate::base::algorithm::{Group, Version};
use crate::base::sync::Mutex;
use crate::base::time::Moment;
use crate::tls;
use crate::wire::hello::HelloReader;

/// Shared by a handshake and whoever is to do the work.
#[derive(Clone)]
pub(crate) struct KeyStep(Arc<Mutex<State>>);

enum State {
    Waiting(Input),
    /// It is under way, or its outcome has been taken.
    Absent,
    Done(thread::Result<Result<Outcome, Fault>>),
}

pub(super) enum Input {
    FirstHello(Arrival, HelloReader, Overrides),
    /// With bytes that may be all of it.
    Flight(Box<Negotiation>, Vec<u8>),
}

pub(super) struct Outcome {
    pub(super) withheld: Withheld,
    /// The hello, if it is for a signer's pool to answer.
    pub(super) unread: Vec<u8>,
}

/// Whether a step that has begun has work ahead that takes long, such as a P-384 signature, which has no lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SlowWork {
    No,
    /// A client's signatures, or its share of TLS 1.2, in lanes.
    Verification,
    /// A signature in lanes with an RSA key of so many bits, of which so many take the time of one.
    Rsa {
        bits: u16,
        at_once: usize,
    },
    /// Not if it resumes, as its ticket allows.
    Unlikely,
    Yes,
}

/// What a step that has begun still has to do.
#[derive(Clone, Copy, Debug)]
pub(crate) struct WorkAhead {
    pub(crate) slow: SlowWork,
    /// In lanes, that costs as much as a verification.
    pub(crate) has_secp256r1: bool,
}

impl KeyStep {
    pub(super) fn new(input: Input) -> Self {
        Self(Arc::new(Mutex::new(State::Waiting(input))))
    }

    /// Runs it in `batch` up to its first public-key operation. The batch gives `tag` once it is done.
    pub(crate) fn start<T>(&self, batch: &mut tls::Batch<T>, tag: T, now: Moment) -> WorkAhead {
        let State::Waiting(input) = std::mem::replace(&mut *self.0.lock(), State::Absent) else {
            unreachable!("a step is started once")
        };
        let has_more = matches!(&input, Input::FirstHello(_, reader, _) if reader.has_more());
        let (this, begun) = (self.clone(), catch_unwind(AssertUnwindSafe(|| input.begin(now))));
        let is_answered = matches!(&begun, Ok(Ok((negotiation, _))) if !negotiation.may_sign());
        let has_secp256r1 = matches!(&begun, Ok(Ok((negotiation, _))) if negotiation.next_exchange() == Some(Group::Secp256r1));
        let (may_verify, slow_signer) = match &begun {
            // In TLS 1.2 a client need not wait for our flight before it sends a chain.
            Ok(Ok((negotiation, _))) => {
                (has_more && negotiation.version() == Version::Tls12, negotiation.slow_signer())
            }
            _ => (false, None),
        };
        batch.start(tag, move || {
            let answer =
                |begun: Result<_, _>| begun.map(|(negotiation, bytes)| answer(negotiation, bytes, now));
            let done = begun.and_then(|begun| catch_unwind(AssertUnwindSafe(|| answer(begun))));
            *this.0.lock() = State::Done(done);
        });
        let is_done = matches!(*self.0.lock(), State::Done(_));
        let slow = match slow_signer {
            _ if is_done => SlowWork::No,
            _ if may_verify => SlowWork::Yes,
            _ if is_answered => SlowWork::Verification,
            None => SlowWork::No,
            Some(context) => {
                match context.certificate().rsa_bits().map(|bits| (bits, tls::rsa_at_once(bits.into()))) {
                    _ if context.has_opened_a_ticket() => SlowWork::Unlikely,
                    Some((bits, Some(at_once))) => SlowWork::Rsa { bits, at_once },
                    _ => SlowWork::Yes,
                }
            }
        };
        WorkAhead { slow, has_secp256r1: has_secp256r1 && !is_done }
    }

    pub(super) fn is_unstarted(&self) -> bool {
        matches!(*self.0.lock(), State::Waiting(_))
    }

    /// What it came to, if it is done. If it panicked, so does this, where that costs its own connection alone.
    pub(super) fn take(&self) -> Option<Result<Outcome, Fault>> {
        let mut state = self.0.lock();
        match std::mem::replace(&mut *state, State::Absent) {
            State::Done(done) => {
                drop(state);
                Some(done.unwrap_or_else(|panic| resume_unwind(panic)))
            }
            other => {
                *state = other;
                None
            }
        }
    }
}

impl Input {
    fn begin(self, now: Moment) -> Result<(Box<Negotiation>, Vec<u8>), Fault> {
        match self {
            Self::FirstHello(arrival, reader, overrides) => {
                Ok((Negotiation::start(arrival, &reader, overrides, now)?, reader.into_wire()))
            }
            Self::Flight(negotiation, bytes) => Ok((negotiation, bytes)),
        }
    }
}

fn answer(mut negotiation: Box<Negotiation>, mut bytes: Vec<u8>, now: Moment) -> Outcome {
    let mut answer = Vec::new();
    let (fed, unread) = match negotiation.pool() {
        Some(_) => (Fed::default(), bytes),
        None => (negotiation.feed(&mut bytes, now, &mut answer), Vec::new()),
    };
    Outcome { withheld: Withheld { negotiation, fed, answer }, unread }
}
