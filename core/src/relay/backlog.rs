//! The bytes that a relay holds.

use std::io::{self, ErrorKind, Write};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// What a sink had no room for. It holds no memory once that is out.
#[derive(Debug, Default)]
pub(super) struct Backlog {
    bytes: Vec<u8>,
    sent: usize,
}

impl Backlog {
    pub(super) fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub(super) fn send(&mut self, data: &[u8], sink: &mut impl Write, total: &mut u64) -> io::Result<()> {
        let mut sent = 0;
        write_from(data, &mut sent, sink, total).inspect_err(|_| self.bytes = data[sent..].to_vec())
    }

    pub(super) fn flush(&mut self, sink: &mut impl Write, total: &mut u64) -> io::Result<()> {
        write_from(&self.bytes, &mut self.sent, sink, total)?;
        *self = Self::default();
        Ok(())
    }
}

/// A backlog that grows by what a peer which has gone left in the kernel.
#[derive(Debug)]
pub(super) struct Remainder {
    pub(super) backlog: Backlog,
    /// Its share of [`READ_AHEAD`].
    counted: usize,
}

impl Remainder {
    pub(super) fn new(backlog: Backlog) -> Self {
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

fn write_from(data: &[u8], sent: &mut usize, sink: &mut impl Write, total: &mut u64) -> io::Result<()> {
    while *sent < data.len() {
        match sink.write(&data[*sent..]) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(count) => (*sent, *total) = (*sent + count, *total + count as u64),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// What all of the process's remainders hold. Past the limit, bytes wait in the kernel, which has limits of its own.
static READ_AHEAD: AtomicUsize = AtomicUsize::new(0);
/// Twenty full receive buffers, at Linux's usual 6 MiB.
const MOST_READ_AHEAD: usize = 128 << 20;
