//! Stacks with a guard page, which a thread keeps for its batches, and which are wiped after each use.

#![expect(unsafe_code, reason = "to wipe a stack")]

use std::cell::RefCell;

use corosensei::stack::{DefaultStack, Stack as _, StackPointer};

pub(super) struct Stack(DefaultStack);

thread_local!(static SPARE: RefCell<Vec<Stack>> = const { RefCell::new(Vec::new()) });

impl Stack {
    /// `None` if there is no memory for one.
    pub(super) fn take() -> Option<Self> {
        let spare = SPARE.try_with(|spare| spare.borrow_mut().pop()).ok().flatten();
        spare.or_else(|| DefaultStack::new(SIZE).ok().map(Self))
    }

    /// For the stack of a step.
    pub(super) fn give_back(self) {
        self.wipe_and_keep(LONGEST_GAP_IN_STEP);
    }

    /// Wiping it all would cost as much as a signature, so that stops at a `gap` in which all is zero.
    fn wipe_and_keep(mut self, gap: usize) {
        let mut clean = 0;
        for block in self.words().rchunks_exact_mut(BLOCK / size_of::<u64>()) {
            if block.iter().fold(0, |bits, word| bits | word) != 0 {
                block.fill(0);
                clean = 0;
            } else if clean + BLOCK < gap {
                clean += BLOCK;
            } else {
                break;
            }
        }
        zeroize::optimization_barrier(self.words());
        // This fails only while the thread exits.
        let _ = SPARE.try_with(|spare| spare.borrow_mut().push(self));
    }

    /// `depth` is more than all the frames of `work` together. `None` if there is no memory for a stack.
    pub(super) fn run_and_wipe<R>(depth: usize, work: impl FnOnce() -> R) -> Option<R> {
        let mut stack = Self::take()?;
        let result = corosensei::on_stack(&mut stack.0, work);
        stack.wipe_and_keep(depth);
        Some(result)
    }

    pub(super) fn words(&mut self) -> &mut [u64] {
        let start = std::ptr::with_exposed_provenance_mut(self.0.base().get() - SIZE);
        // SAFETY: so much below its base is mapped, writable and aligned to a page. Whatever runs on it owns or
        // borrows it, so nothing does now. It began as zeros, and what was written since was so behind a switch of
        // stacks, which the compiler cannot see through.
        unsafe { std::slice::from_raw_parts_mut(start, SIZE / size_of::<u64>()) }
    }
}

// SAFETY: it is the stack inside, which has a guard page.
unsafe impl corosensei::stack::Stack for Stack {
    fn base(&self) -> StackPointer {
        self.0.base()
    }

    fn limit(&self) -> StackPointer {
        self.0.limit()
    }
}

/// A step touches about 12 KiB. The rest is never backed by memory, and is for a panic's report or a signal's handler.
/// It is a multiple of every size of page.
const SIZE: usize = 512 << 10;
const BLOCK: usize = 1024;
/// A step's frames are far smaller. Those of key exchanges, signatures and verifications are [`aside`](super::aside).
const LONGEST_GAP_IN_STEP: usize = 16 << 10;
