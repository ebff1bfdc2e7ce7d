//! One read buffer for each thread, so that no connection needs its own.

use std::cell::Cell;

thread_local!(static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });

/// Lends the buffer. A nested call, as for TLS inside TLS, gets a new one.
pub(super) fn with_scratch<T>(borrow: impl FnOnce(&mut [u8]) -> T) -> T {
    let mut scratch = SCRATCH.try_with(Cell::take).unwrap_or_default();
    scratch.resize(SIZE, 0);
    let result = borrow(&mut scratch);
    // This fails only while the thread exits.
    let _ = SCRATCH.try_with(|slot| slot.set(scratch));
    result
}

/// Four full records.
const SIZE: usize = 4 * (16_384 + 29);
