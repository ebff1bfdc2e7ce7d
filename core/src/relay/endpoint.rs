use std::io::{self, Read, Write};

use crate::base::sys::Delivery;

/// One peer's non-blocking byte stream. A read gives 0 at a clean end, and `UnexpectedEof` if TLS was cut short.
pub(crate) trait Endpoint: Read + Write {
    /// Ends our direction cleanly, behind all that was written. It is called again after `WouldBlock`.
    fn close_write(&mut self) -> io::Result<()>;

    /// How far the peer has taken what was flushed. It may cost a system call.
    fn delivery(&mut self) -> Delivery;

    /// Whether the driver can end it in a way that delivers everything and yet is not clean.
    fn can_truncate(&self) -> bool {
        false
    }

    /// Whether the peer is known to have reset, without a read or a write.
    fn has_failed(&self) -> bool {
        false
    }
}
