//! Steps of several handshakes, run side by side on one thread so that their public-key operations can be done together.
//!
//! rustls calls its provider synchronously. So each step runs in a coroutine, which the provider suspends. When all have
//! stopped, each kind of operation is computed for all who wait for it.

mod choice;
mod groups;
mod keys;
mod rounds;
mod rsa_key;
mod stack;
mod started;
mod step;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::fmt;

use corosensei::CoroutineResult;

use self::choice::Choice;
pub use self::choice::{rsa_at_once, smallest_batch};
pub(crate) use self::groups::group;
pub use self::keys::{any_key, confirm_in_batch, ecdsa_key};
use self::stack::Stack;
pub use self::step::aside;
use self::step::{Coroutine, Operation};
use crate::arithmetic::p256::{Agreement, Signing, Verification};
use crate::arithmetic::rsa::RsaSigning;
use crate::arithmetic::x25519::Exchange;

/// Steps under way, each with a tag. It stays on its thread, and finishes them all before it is gone.
pub struct Batch<T> {
    /// Looked up when it is first needed.
    choice: fn() -> Option<&'static Choice>,
    finished: VecDeque<T>,
    /// With the result of their operation, or with none if they are to do it themselves.
    ready: VecDeque<(Member<T>, Option<Operation>)>,
    exchanging: (Vec<Member<T>>, Vec<Box<Exchange>>),
    agreeing: (Vec<Member<T>>, Vec<Box<Agreement>>),
    signing: (Vec<Member<T>>, Vec<Box<Signing>>),
    verifying: (Vec<Member<T>>, Vec<Box<Verification>>),
    signing_rsa: Vec<(Member<T>, Box<RsaSigning>)>,
    slow: VecDeque<Member<T>>,
}

struct Member<T> {
    tag: T,
    coroutine: Coroutine,
}

impl<T> Batch<T> {
    /// Runs `step` up to its first public-key operation. It must catch its own panics, and hold no lock across one.
    pub fn start(&mut self, tag: T, step: impl FnOnce() + 'static) {
        match Stack::take() {
            Some(stack) => self.resume(Member { tag, coroutine: step::coroutine(stack, step) }, None),
            None => {
                step();
                self.finished.push_back(tag);
            }
        }
    }

    /// Works until a step has finished, and gives its tag. Operations that have no lanes come last.
    pub fn finish_one(&mut self) -> Option<T> {
        loop {
            if let Some(tag) = self.finished.pop_front() {
                return Some(tag);
            } else if let Some((member, result)) = self.ready.pop_front() {
                self.resume(member, result);
            } else if let (members, jobs) = &mut self.exchanging
                && !members.is_empty()
            {
                rounds::exchange((self.choice)(), jobs);
                release(members, jobs.drain(..).map(Operation::Exchange), &mut self.ready);
            } else if let (members, jobs) = &mut self.agreeing
                && !members.is_empty()
            {
                rounds::agree((self.choice)(), jobs);
                release(members, jobs.drain(..).map(Operation::Agree), &mut self.ready);
            } else if let (members, jobs) = &mut self.signing
                && !members.is_empty()
            {
                rounds::sign((self.choice)(), jobs);
                release(members, jobs.drain(..).map(Operation::Sign), &mut self.ready);
            } else if let (members, jobs) = &mut self.verifying
                && !members.is_empty()
            {
                rounds::verify((self.choice)(), jobs);
                release(members, jobs.drain(..).map(Operation::Verify), &mut self.ready);
            } else if let Some(size) = self.signing_rsa.first().map(|(_, job)| job.key.size()) {
                // A vector takes long, so its steps finish before the next begins.
                let alike = self.signing_rsa.extract_if(.., |(_, job)| job.key.size() == size);
                let (mut members, mut jobs) = alike.take(RsaSigning::AT_ONCE).unzip();
                rounds::sign_rsa((self.choice)(), &mut jobs);
                release(&mut members, jobs.into_iter().map(Operation::SignRsa), &mut self.ready);
            } else {
                let member = self.slow.pop_front()?;
                self.resume(member, None);
            }
        }
    }

    fn resume(&mut self, mut member: Member<T>, result: Option<Operation>) {
        match member.coroutine.resume(result) {
            CoroutineResult::Yield(Operation::Exchange(job)) => self.exchanging.extend([(member, job)]),
            CoroutineResult::Yield(Operation::Agree(job)) => self.agreeing.extend([(member, job)]),
            CoroutineResult::Yield(Operation::Sign(job)) => self.signing.extend([(member, job)]),
            CoroutineResult::Yield(Operation::Verify(job)) => self.verifying.extend([(member, job)]),
            CoroutineResult::Yield(Operation::SignRsa(job)) => self.signing_rsa.push((member, job)),
            CoroutineResult::Yield(Operation::Slow) => self.slow.push_back(member),
            CoroutineResult::Return(()) => {
                Stack::give_back(member.coroutine.into_stack());
                self.finished.push_back(member.tag);
            }
        }
    }
}

/// The first of `members` get the `results`, and any others none.
fn release<T>(
    members: &mut Vec<Member<T>>,
    mut results: impl Iterator<Item = Operation>,
    ready: &mut VecDeque<(Member<T>, Option<Operation>)>,
) {
    ready.extend(members.drain(..).map(|member| (member, results.next())));
}

impl<T> Default for Batch<T> {
    fn default() -> Self {
        let (finished, ready, exchanging, agreeing, signing, verifying, signing_rsa, slow) =
            Default::default();
        Self {
            choice: Choice::get,
            finished,
            ready,
            exchanging,
            agreeing,
            signing,
            verifying,
            signing_rsa,
            slow,
        }
    }
}

impl<T> Drop for Batch<T> {
    fn drop(&mut self) {
        while self.finish_one().is_some() {}
    }
}

impl<T> fmt::Debug for Batch<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").finish_non_exhaustive()
    }
}
