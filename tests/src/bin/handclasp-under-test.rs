//! The `handclasp` command, built in this package so that Cargo builds it for the integration tests.

// Linked in every build, so that the tests would meet whatever it does to the C library's `malloc`.
use mimalloc as _;

// As in the real one, for the benchmark.
#[cfg(not(debug_assertions))]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    handclasp_cli::main()
}
