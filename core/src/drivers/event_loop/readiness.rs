use mio::event::Event;

use crate::base::sys;

/// What was reported for a registered source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Readiness(u8);

impl Readiness {
    /// A read would give data, the end, or an error.
    pub fn is_readable(self) -> bool {
        self.0 & 1 != 0
    }

    /// A write would be taken or fail. For a socket that was connecting, that is over.
    pub fn is_writable(self) -> bool {
        self.0 & 2 != 0
    }

    /// Its peer has closed or failed. No further event will come for that, so read to the end.
    pub fn is_hung_up(self) -> bool {
        self.0 & 4 != 0
    }

    /// Its peer has sent an urgent byte, at which a read stops. From now on, a short read does not show that the
    /// socket is empty: read until `WouldBlock`. On Linux this needs `Interest::PRIORITY`; elsewhere it is always set.
    pub fn may_stop_short(self) -> bool {
        self.0 & 8 != 0
    }

    pub(super) fn note(&mut self, event: &Event) {
        let hung_up = event.is_read_closed() || event.is_error();
        let writable = event.is_writable() || event.is_write_closed() || event.is_error();
        self.0 |= u8::from(event.is_readable() || hung_up) | u8::from(writable) << 1 | u8::from(hung_up) << 2;
        self.0 |= u8::from(sys::may_stop_short(event)) << 3;
    }
}
