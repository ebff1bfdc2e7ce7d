//! The errors of non-blocking transports that are no failures.

use std::io;

/// Turns `WouldBlock` into `None`.
pub(crate) fn unless_blocked<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
        other => other.map(Some),
    }
}

/// The kernel reports a broken connection once. Gives the error of a write that took that report, and so leaves
/// reads to see a clean end. `BrokenPipe` is not one: it says that the peer's direction had already ended.
/// Nor is `NotConnected`, which a shutdown gives without taking the report.
pub(crate) fn taken_by_write(error: &io::Error) -> Option<io::ErrorKind> {
    use io::ErrorKind::{BrokenPipe, Interrupted, NotConnected, WouldBlock};
    Some(error.kind()).filter(|kind| !matches!(kind, BrokenPipe | Interrupted | NotConnected | WouldBlock))
}

/// Repeats a call that a signal interrupted.
pub(super) fn uninterrupted<T>(mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match call() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            other => return other,
        }
    }
}
