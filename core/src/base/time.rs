//! Time as an argument, so that the handshake reads no clock.

use std::ops::Add;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

/// A reading of both clocks: the monotonic one for deadlines, the wall clock for certificates and tickets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment {
    instant: Instant,
    wall: SystemTime,
}

impl Moment {
    /// Reads the system's clocks.
    pub fn now() -> Self {
        Self::new(Instant::now(), SystemTime::now())
    }

    /// Takes readings from clocks of your own.
    pub fn new(instant: Instant, wall: SystemTime) -> Self {
        Self { instant, wall }
    }

    /// The monotonic reading.
    pub fn instant(self) -> Instant {
        self.instant
    }

    /// The wall-clock reading.
    pub fn wall(self) -> SystemTime {
        self.wall
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, later: Duration) -> Self {
        Self::new(self.instant + later, self.wall + later)
    }
}

pub(crate) fn unix_seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs())
}
