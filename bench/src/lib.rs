//! What the benchmarks and the servers that `compare` runs have in common.

pub mod bare_tcp;
pub mod in_memory;
pub mod machine;
pub mod peer;
pub mod process;
pub mod spread;
pub mod usage;
