//! The bytes that a relay holds.

use std::io::{self, Write};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::connection::Outbox;

/// A sink that adds what it takes to a total. The relay flushes it only once its source has nothing more.
pub(super) struct Counted<'a, W>(pub(super) &'a mut W, pub(super) &'a mut u64);

impl<W: Write> Write for Counted<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|count| *self.1 += *count as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A backlog that grows by what a peer which has gone left in the kernel.
#[derive(Debug)]
pub(super) struct Remainder {
    pub(super) backlog: Outbox,
    /// Its share of [`READ_AHEAD`].
    counted: usize,
}

impl Remainder {
    pub(super) fn new(backlog: Outbox) -> Self {
        Self { backlog, counted: 0 }
    }

    pub(super) fn may_grow(&self) -> bool {
        READ_AHEAD.load(Relaxed) < MOST_READ_AHEAD
    }

    pub(super) fn push(&mut self, data: &[u8]) {
        self.backlog.bytes.extend_from_slice(data);
        self.counted += data.len();
        READ_AHEAD.fetch_add(data.len(), Relaxed);
    }
}

impl Drop for Remainder {
    fn drop(&mut self) {
        READ_AHEAD.fetch_sub(self.counted, Relaxed);
    }
}

/// What all of the process's remainders hold. Past the limit, bytes wait in the kernel, which has limits of its own.
static READ_AHEAD: AtomicUsize = AtomicUsize::new(0);
/// Twenty full receive buffers, at Linux's usual 6 MiB.
const MOST_READ_AHEAD: usize = 128 << 20;
