//! The `handclasp` command, built in this package so that Cargo builds it for the integration tests.

// As in the real one, for the benchmark.
#[cfg(not(debug_assertions))]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    handclasp_cli::main()
}
