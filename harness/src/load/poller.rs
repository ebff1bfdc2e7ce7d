//! Waiting for sockets, to within less than a millisecond.

use std::io;
use std::time::{Duration, Instant};

use mio::{Events, Poll, Registry};

/// A poll that wakes on time. epoll rounds its timeout up to a millisecond, which is longer than a
/// handshake and would count as latency in an open loop.
pub(super) struct Poller {
    poll: Poll,
    #[cfg(target_os = "linux")]
    timer: timer::Timer,
}

impl Poller {
    pub(super) fn new() -> io::Result<Self> {
        let poll = Poll::new()?;
        Ok(Self {
            #[cfg(target_os = "linux")]
            timer: timer::Timer::new(poll.registry())?,
            poll,
        })
    }

    /// Waits for events until `wake`, and briefly at most. An event may carry the token `usize::MAX`.
    pub(super) fn wait(&mut self, events: &mut Events, wake: Option<Instant>) -> io::Result<()> {
        let wait = wake.map_or(LONGEST_WAIT, |at| at.saturating_duration_since(Instant::now()));
        #[cfg(target_os = "linux")]
        if !wait.is_zero() && wait < LONGEST_WAIT {
            self.timer.set(wait)?;
        }
        match self.poll.poll(events, Some(wait.min(LONGEST_WAIT))) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(()),
            outcome => outcome,
        }
    }

    pub(super) fn registry(&self) -> &Registry {
        self.poll.registry()
    }
}

#[cfg(target_os = "linux")]
mod timer {
    use std::io;
    use std::os::fd::{AsRawFd, OwnedFd};
    use std::time::Duration;

    use mio::unix::SourceFd;
    use mio::{Interest, Registry, Token};
    use rustix::time::{
        Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
        timerfd_settime,
    };

    pub(super) struct Timer(OwnedFd);

    impl Timer {
        pub(super) fn new(registry: &Registry) -> io::Result<Self> {
            let fd = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
            registry.register(&mut SourceFd(&fd.as_raw_fd()), Token(usize::MAX), Interest::READABLE)?;
            Ok(Self(fd))
        }

        pub(super) fn set(&self, wait: Duration) -> io::Result<()> {
            let it_value = Timespec::try_from(wait).map_err(io::Error::other)?;
            let once = Itimerspec { it_interval: Timespec::default(), it_value };
            timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &once)?;
            Ok(())
        }
    }
}

/// How soon a request to stop is noticed.
const LONGEST_WAIT: Duration = Duration::from_millis(100);
