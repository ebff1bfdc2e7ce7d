//! State that every connection writes, cut into stripes so that threads do not take turns at one line of memory.

use std::cell::Cell;
use std::ops::{Deref, Index};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// Which stripe. A connection keeps that of the thread on which it began, wherever it runs later.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stripe(u8);

thread_local!(static OWN: Cell<Option<Stripe>> = const { Cell::new(None) });

impl Stripe {
    /// This thread's. Threads get them in turn.
    pub(crate) fn own() -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        OWN.get().unwrap_or_else(|| Self::adopt(NEXT.fetch_add(1, Relaxed)))
    }

    /// Makes the stripe of that number this thread's.
    pub(crate) fn adopt(number: usize) -> Self {
        let stripe = Self((number % STRIPES) as u8);
        OWN.set(Some(stripe));
        stripe
    }
}

#[derive(Debug, Default)]
pub(crate) struct Striped<T>([T; STRIPES]);

impl<T> Striped<T> {
    pub(crate) fn each(&self) -> [&T; STRIPES] {
        self.0.each_ref()
    }
}

impl<T> Index<Stripe> for Striped<T> {
    type Output = T;

    fn index(&self, Stripe(index): Stripe) -> &T {
        &self.0[usize::from(index)]
    }
}

/// Shares no line of memory with anything else. Many CPUs fetch two lines of 64 bytes at once.
#[derive(Debug, Default)]
#[repr(align(128))]
pub(crate) struct Padded<T>(T);

impl<T> Deref for Padded<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// More would spread the writes further, but at a cap each newcomer must look at them all.
pub(crate) const STRIPES: usize = 16;
