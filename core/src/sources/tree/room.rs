//! Refuses a text that there is no memory to parse, since running out would abort a server that is reloading.
//!
//! The parser holds every token of a bracketed collection before it gives the first, so no count of values stops it.

use std::hint::black_box;

use crate::base::diagnostic::Diagnostic;

pub(super) fn check(text: &str) -> Result<(), Diagnostic> {
    let tokens = most_tokens(text);
    if tokens > MAX_TOKENS {
        return Err(too_complex(format!("it has more than {MAX_TOKENS} words and punctuation marks")));
    }
    // The room is never touched, so this finds a limit on address space and costs nothing without one.
    let (mut room, needed) = (Vec::<u8>::new(), tokens.saturating_mul(BYTES_PER_TOKEN));
    let reserved = room.try_reserve_exact(needed);
    black_box(&room);
    reserved.map_err(|_| {
        too_complex(format!("it may need {} MiB of memory, which the process cannot get", needed >> 20))
    })
}

/// Each punctuation mark, and each run of other text.
fn most_tokens(text: &str) -> usize {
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

/// Three for each value that a file may have.
const MAX_TOKENS: usize = 12_000_000;
/// In the parser's queue while that doubles, with its text and its place in the tree.
const BYTES_PER_TOKEN: usize = 400;
