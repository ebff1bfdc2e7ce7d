//! The `handclasp` command. A library only so that the tests and benchmarks can drive it: not an API.

mod admin;
mod check;
mod cli;
mod descriptors;
mod explain;
mod input;
#[cfg(feature = "unstable-internals")]
pub mod load;
#[cfg(not(feature = "unstable-internals"))]
#[allow(dead_code, unreachable_pub, unused_imports, reason = "the benchmarks use more of it")]
mod load;
mod logging;
#[cfg(feature = "unstable-internals")]
pub mod pki;
#[cfg(not(feature = "unstable-internals"))]
#[allow(dead_code, unreachable_pub, unused_imports, reason = "the benchmarks use more of it")]
mod pki;
mod plain_http;
mod replace;
mod report;
mod serve;
mod state;
mod ticket_keys;
mod usage;

pub use cli::main;
use usage::Usage;

/// Writes to standard output. A reader that has left, as `head` does, is no error.
fn print(text: &str) -> std::io::Result<()> {
    use std::io::{ErrorKind, Write};

    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}

/// Writes to standard error. If that fails there is nowhere to say so, and the exit code must stand.
fn complain(text: &str) {
    let _ = std::io::Write::write_all(&mut std::io::stderr(), text.as_bytes());
}

fn error_line(error: &anyhow::Error) -> String {
    // A diagnostic names its own severity.
    let message = format!("{error:#}");
    format!("error: {}\n", message.strip_prefix("error: ").unwrap_or(&message))
}
