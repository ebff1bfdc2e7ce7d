//! What every layer uses: names, algorithms, diagnostics, time and system calls.

pub(crate) mod algorithm;
pub(crate) mod cursor;
pub(crate) mod diagnostic;
pub(crate) mod failure_kind;
pub(crate) mod name;
pub(crate) mod name_map;
pub(crate) mod pool;
pub(crate) mod profile;
pub(crate) mod sharded;
pub(crate) mod stripe;
pub(crate) mod sync;
pub(crate) mod sys;
pub(crate) mod time;
#[allow(unreachable_pub, clippy::exhaustive_enums, clippy::exhaustive_structs, reason = "see `internals`")]
pub(crate) mod trie;
