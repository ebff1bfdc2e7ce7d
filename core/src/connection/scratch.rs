//! Buffers for each thread, so that no connection needs its own.

use std::cell::Cell;
use std::thread::LocalKey;

thread_local! {
    static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
    static RELAY: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// Lends room for four full records.
pub(super) fn with_scratch<T>(borrow: impl FnOnce(&mut [u8]) -> T) -> T {
    lend(&SCRATCH, 4 * (16_384 + 29), borrow)
}

/// Lends room for their plaintext.
pub(crate) fn with_relay_buffer<T>(borrow: impl FnOnce(&mut [u8]) -> T) -> T {
    lend(&RELAY, 4 * 16_384, borrow)
}

/// A nested call, as for TLS inside TLS, gets a new buffer.
#[inline]
fn lend<T>(home: &'static LocalKey<Cell<Vec<u8>>>, size: usize, borrow: impl FnOnce(&mut [u8]) -> T) -> T {
    let mut buffer = home.try_with(Cell::take).unwrap_or_default();
    buffer.resize(size, 0);
    let result = borrow(&mut buffer);
    // This fails only while the thread exits.
    let _ = home.try_with(|slot| slot.set(buffer));
    result
}
