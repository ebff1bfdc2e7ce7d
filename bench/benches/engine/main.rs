//! The engine's parts, in memory. With `--profile-time`, each leaves a flame graph.

mod flame;
mod handshakes;
mod parsing;
mod records;
mod sizes;
mod snapshot;

use criterion::Criterion;

/// The allocator of `handclasp serve`.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    let mut criterion = Criterion::default().with_profiler(flame::Flame::default()).configure_from_args();
    parsing::hello(&mut criterion);
    parsing::trie(&mut criterion);
    handshakes::groups(&mut criterion);
    handshakes::keys(&mut criterion);
    handshakes::clients(&mut criterion);
    handshakes::resumption(&mut criterion);
    handshakes::crls(&mut criterion);
    handshakes::threads(&mut criterion);
    snapshot::build(&mut criterion);
    snapshot::find_port(&mut criterion);
    records::both_ways(&mut criterion);
    criterion.final_summary();
}
