//! When to try again, and when to renew.

use std::time::{Duration, SystemTime};

/// Waits that triple, each cut by up to a fifth so that replicas drift apart.
#[derive(Default)]
pub(crate) struct Backoff {
    pub(crate) failures: u32,
}

impl Backoff {
    pub(crate) fn next(&mut self, first: Duration, longest: Duration) -> Duration {
        let wait = first.saturating_mul(3_u32.saturating_pow(self.failures)).min(longest.max(first));
        self.failures = self.failures.saturating_add(1);
        jitter(wait)
    }
}

pub(crate) fn jitter(wait: Duration) -> Duration {
    wait.mul_f64(1.0 - fastrand::f64() / 5.0)
}

/// Nothing, if it has passed.
pub(crate) fn until(moment: SystemTime) -> Duration {
    moment.duration_since(SystemTime::now()).unwrap_or_default()
}

/// The moment that lies `part` of the way from `start` to `end`.
pub(crate) fn between(start: SystemTime, end: SystemTime, part: f64) -> SystemTime {
    start + end.duration_since(start).unwrap_or_default().mul_f64(part)
}

/// With a third of its lifetime left, or up to a thirtieth of it sooner. `lot` is from 0 to 1.
pub(crate) fn renewal(not_before: SystemTime, not_after: SystemTime, lot: f64) -> SystemTime {
    between(not_before, not_after, 2.0 / 3.0 - lot / 30.0)
}

pub(crate) const SECOND: Duration = Duration::from_secs(1);
pub(crate) const MINUTE: Duration = Duration::from_secs(60);
pub(crate) const HOUR: Duration = Duration::from_secs(3600);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_triple_up_to_the_longest() {
        let mut backoff = Backoff::default();
        for expected in [10, 30, 90, 270, 810, 2430].into_iter().chain([3600; 100]) {
            let wait = backoff.next(10 * SECOND, HOUR);
            assert!(
                wait <= expected * SECOND && wait >= expected * SECOND * 4 / 5,
                "{wait:?} for {expected}"
            );
        }
    }

    #[test]
    fn ninety_days_are_renewed_between_days_57_and_60() {
        let (start, day) = (SystemTime::UNIX_EPOCH, 24 * HOUR);
        let days = [0.0, 1.0].map(|lot| {
            renewal(start, start + 90 * day, lot).duration_since(start).unwrap().div_duration_f64(day)
        });
        assert_eq!(days.map(f64::round), [60.0, 57.0]);
    }
}
