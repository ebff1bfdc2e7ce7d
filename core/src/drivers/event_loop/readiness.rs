use std::io::{self, ErrorKind::WouldBlock, Read};

use mio::event::Event;

use crate::base::sys;

/// What was reported for a registered source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Readiness(u8);

impl Readiness {
    pub(super) const UNTRIED: Self = Self(READABLE | WRITABLE);

    /// A read would give data, the end, or an error.
    pub fn is_readable(self) -> bool {
        self.0 & READABLE != 0
    }

    /// A write would be taken or fail. For a socket that was connecting, that is over.
    pub fn is_writable(self) -> bool {
        self.0 & WRITABLE != 0
    }

    /// Its peer has closed or failed. No further event will come for that, so read to the end.
    pub fn is_hung_up(self) -> bool {
        self.0 & HUNG_UP != 0
    }

    /// Its peer has sent an urgent byte, at which a read stops. From now on, a short read does not show that the
    /// socket is empty: read until `WouldBlock`. On Linux this needs `Interest::PRIORITY`; elsewhere it is always set.
    pub fn may_stop_short(self) -> bool {
        self.0 & STOPS_SHORT != 0
    }

    pub(super) fn has_failed(self) -> bool {
        self.0 & FAILED != 0
    }

    pub(super) fn note(&mut self, event: &Event) {
        let flags = [
            (event.is_readable(), READABLE),
            (event.is_writable() || event.is_write_closed(), WRITABLE),
            (event.is_read_closed(), READABLE | HUNG_UP),
            (event.is_error(), READABLE | WRITABLE | HUNG_UP | FAILED),
            (sys::may_stop_short(event), STOPS_SHORT),
        ];
        self.0 |= flags.into_iter().fold(0, |all, (is_set, flags)| if is_set { all | flags } else { all });
    }

    pub(super) fn add(&mut self, reported: Self) {
        self.0 |= reported.0;
    }

    /// Reads unless that is known to block, so that no system call is spent on learning "not yet".
    pub(super) fn read(&mut self, source: &mut (impl Read + ?Sized), buffer: &mut [u8]) -> io::Result<usize> {
        let result = if self.is_readable() { source.read(buffer) } else { Err(WouldBlock.into()) };
        // A short read empties the queue, and more data makes a new edge (epoll(7)).
        let is_empty = match &result {
            Ok(count) => (1..buffer.len()).contains(count) && self.0 & (HUNG_UP | STOPS_SHORT) == 0,
            Err(error) => error.kind() == WouldBlock,
        };
        if is_empty {
            self.0 &= !READABLE;
        }
        result
    }

    /// The same for a write.
    pub(super) fn write(&mut self, write: impl FnOnce() -> io::Result<usize>) -> io::Result<usize> {
        let result = if self.is_writable() { write() } else { Err(WouldBlock.into()) };
        if result.as_ref().is_err_and(|error| error.kind() == WouldBlock) {
            self.0 &= !WRITABLE;
        }
        result
    }
}

const READABLE: u8 = 1;
const WRITABLE: u8 = 2;
const HUNG_UP: u8 = 4;
const STOPS_SHORT: u8 = 8;
const FAILED: u8 = 16;
