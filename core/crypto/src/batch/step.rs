//! What a step can do from inside its coroutine. Outside one, each of these does the plain thing.

#![expect(
    unsafe_code,
    reason = "rustls hands its provider no context, so the way out is kept in a thread-local"
)]

use std::cell::Cell;
use std::ptr::NonNull;

use super::stack::Stack;
use crate::arithmetic::p256::{Agreement, Signing, Verification};
use crate::arithmetic::rsa::RsaSigning;
use crate::arithmetic::x25519::Exchange;
use crate::{early_data, random};

pub(super) type Coroutine = corosensei::Coroutine<Option<Operation>, Operation, (), Stack>;
type Yielder = corosensei::Yielder<Option<Operation>, Operation>;

pub(super) enum Operation {
    Exchange(Box<Exchange>),
    Agree(Box<Agreement>),
    Sign(Box<Signing>),
    SignRsa(Box<RsaSigning>),
    Verify(Box<Verification>),
    /// One that has no lanes, and should hold up no other step.
    Slow,
}

thread_local! {
    /// Set only while the thread is on the stack of that coroutine.
    static RUNNING: Cell<Option<NonNull<Yielder>>> = const { Cell::new(None) };
}

pub(super) fn coroutine(stack: Stack, step: impl FnOnce() + 'static) -> Coroutine {
    struct Leave;
    impl Drop for Leave {
        fn drop(&mut self) {
            RUNNING.set(None);
        }
    }
    Coroutine::with_stack(stack, |yielder, _| {
        let _leave = Leave;
        RUNNING.set(Some(yielder.into()));
        step();
    })
}

/// Lets the rest of the batch run, and gives the operation back if the batch has done it.
pub(super) fn suspend(operation: impl FnOnce() -> Option<Operation>) -> Option<Operation> {
    with_yielder(|yielder| {
        let (yielder, operation) = (yielder?, operation()?);
        // These belong to the step, and the next must neither see nor change them.
        let (lent, decrypted) = (random::LENT.take(), early_data::DECRYPTED.take());
        let result = yielder.suspend(operation);
        random::LENT.set(lent);
        early_data::DECRYPTED.set(decrypted);
        result
    })
}

/// Runs `work` on the thread's own stack, where nothing suspends it.
///
/// It is for code that is not ours, that may need a deep stack, or that takes a lock which another step could want.
pub fn aside<R>(work: impl FnOnce() -> R + Send) -> R {
    with_yielder(|yielder| match yielder {
        Some(yielder) => yielder.on_parent_stack(work),
        None => work(),
    })
}

/// Meanwhile the thread counts as outside a batch. After a panic it stays so for the rest of the step.
fn with_yielder<R>(body: impl FnOnce(Option<&Yielder>) -> R) -> R {
    let running = RUNNING.take();
    // SAFETY: it was set, so this code runs inside that coroutine, whose yielder lives until it returns. Every way off
    // its stack, by a suspension, by `aside` or by its end, clears it first.
    let result = body(running.map(|yielder| unsafe { yielder.as_ref() }));
    RUNNING.set(running);
    result
}
