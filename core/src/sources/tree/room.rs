//! Refuses a text that there is no memory to parse, since running out would abort a server that is reloading.

use std::hint::black_box;

use crate::base::diagnostic::Diagnostic;

pub(super) fn check(text: &str) -> Result<(), Diagnostic> {
    let values = most_values(text).min(MAX_NODES);
    // The room is never touched, so this finds a limit on address space and costs nothing without one.
    let (mut room, needed) = (Vec::<u8>::new(), values * BYTES_PER_VALUE);
    let reserved = room.try_reserve_exact(needed);
    black_box(&room);
    reserved.map_err(|_| {
        too_complex(format!("it may need {} MiB of memory, which the process cannot get", needed >> 20))
    })
}

/// Each punctuation mark, and each run of other text.
fn most_values(text: &str) -> usize {
    let mut is_in_word = false;
    let starts_one = |byte: &u8| {
        let is_mark = b",:[]{}".contains(byte);
        let was_in_word = std::mem::replace(&mut is_in_word, !is_mark && !byte.is_ascii_whitespace());
        is_mark || is_in_word && !was_in_word
    };
    text.bytes().filter(starts_one).count()
}

pub(super) fn too_complex(fault: String) -> Diagnostic {
    let remedy = "check that this is the right file; many certificates belong in a folder";
    Diagnostic::error("yaml_too_large", format!("the file is refused: {fault}"), remedy)
}

/// A listener takes about 15, so this is well above 100,000 of them.
pub(super) const MAX_NODES: usize = 4_000_000;
/// For one with an anchor and an escape, while the tables that hold it double. Most take a tenth of that.
const BYTES_PER_VALUE: usize = 400;
