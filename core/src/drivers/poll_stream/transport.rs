use std::io::{self, Read, Write};
use std::task::Waker;
use std::time::{Instant, SystemTime};

use mio::Interest;

use crate::base::sync::thread_waker;
use crate::connection::{Scheduler, Transport};

/// The embedder's transport and waker, for the length of one call. With no waker, this thread is woken.
pub(super) struct Io<'a, T>(pub(super) &'a mut T, pub(super) Option<&'a Waker>);

impl<T: Read + Write> Scheduler for Io<'_, T> {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn wall(&self) -> SystemTime {
        SystemTime::now()
    }

    fn waker(&self) -> Waker {
        self.1.cloned().unwrap_or_else(thread_waker)
    }
}

impl<T: Read + Write> Transport for Io<'_, T> {}

impl<T: Read> Read for Io<'_, T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl<T: Write> Write for Io<'_, T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

pub(super) fn interest(has_unsent: bool) -> Interest {
    if has_unsent { Interest::READABLE | Interest::WRITABLE } else { Interest::READABLE }
}
