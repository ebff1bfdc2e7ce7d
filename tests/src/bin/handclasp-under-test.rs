//! The `handclasp` command, built in this package so that Cargo builds it for the integration tests.

fn main() -> std::process::ExitCode {
    handclasp_cli::main()
}
