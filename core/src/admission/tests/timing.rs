//! Idling, lingering, draining, sweeping, and resting after a failed accept.

use std::time::Instant;

use proptest::prelude::*;

use super::{ms, seeded};
use crate::admission::review::SWEEP_BATCH;
use crate::admission::{Cutoff, Drain, Linger, Stage, Standing, Sweep};
use crate::base::time::Moment;
use crate::config::Limits;

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_connection_ends_at_its_next_review_and_never_before(
        idle in proptest::option::of(1..1000u64),
        shutdown in proptest::option::of((0..500u64, 1..500u64)),
    ) {
        let (start, drain) = (Moment::now(), Drain::default());
        if let Some((delay, timeout)) = shutdown {
            drain.begin(&Limits { shutdown_delay: ms(delay), drain_timeout: ms(timeout), ..Limits::default() }, start.instant());
        }
        let standing = Standing { session: None, idle: idle.map(|idle| (start.instant(), ms(idle))), drain: Some(&drain) };
        let end = idle.into_iter().chain(shutdown.map(|(delay, timeout)| delay + timeout)).min();
        prop_assert_eq!(standing.is_timed(), end.is_some());
        prop_assert_eq!(standing.next_review(start), end.map(|end| start.instant() + ms(end)));
        prop_assert!(standing.cutoff(start + ms(end.unwrap_or(1_000_000) - 1)).is_none());
        if let Some(end) = end {
            let stopped = shutdown.is_some_and(|(delay, timeout)| delay + timeout == end);
            prop_assert_eq!(matches!(standing.cutoff(start + ms(end)).unwrap(), Cutoff::Shutdown), stopped);
        }
    }

    #[test]
    fn every_connection_is_reviewed_after_each_reload_however_often_they_come(
        slots in 1..2000usize,
        reloads in proptest::collection::vec(any::<bool>(), 1..60),
    ) {
        let (mut sweep, turns) = (Sweep::default(), slots.div_ceil(SWEEP_BATCH));
        // The turn of the earliest reload that each slot has not been reviewed for.
        let mut owed = vec![None; slots];
        for (turn, reload) in reloads.into_iter().chain(vec![false; 2 * turns]).enumerate() {
            if reload {
                sweep.request();
                owed.iter_mut().for_each(|since| *since = since.or(Some(turn)));
            }
            let batch = sweep.next_batch(slots);
            prop_assert!(batch.len() <= SWEEP_BATCH);
            owed[batch].fill(None);
            prop_assert!(owed.iter().flatten().all(|since| turn < since + turns));
        }
        prop_assert!(!sweep.is_due());
    }
}

#[test]
fn a_shutdown_keeps_its_first_dates_and_a_stop_cuts_it_short() {
    let (drain, now) = (Drain::default(), Instant::now());
    assert_eq!((drain.stage(now), drain.end_of(Stage::Accepting)), (Stage::Accepting, None));
    drain.begin(&Limits { shutdown_delay: ms(10), drain_timeout: ms(20), ..Limits::default() }, now);
    drain.begin(&Limits::default(), now);
    let stages = [9, 10, 29, 30].map(|time| drain.stage(now + ms(time)));
    assert_eq!(stages, [Stage::Accepting, Stage::Draining, Stage::Draining, Stage::Over]);
    drain.stop();
    assert_eq!(drain.stage(now), Stage::Over);
}

#[test]
fn an_alert_gets_two_seconds_and_a_reply_the_time_to_be_read() {
    let (limits, now) = (Limits::default(), Instant::now());
    let seconds =
        |linger: Linger| [false, true].map(|sent| (linger.deadline(now, sent, &limits) - now).as_secs());
    assert_eq!(
        [Linger::Alert, Linger::Reply, Linger::FinalReply].map(seconds),
        [[2, 2], [300, 30], [300, 0]]
    );
}

#[cfg(target_os = "linux")]
#[test]
fn only_a_want_of_descriptors_sheds_and_no_error_spins() {
    use std::sync::Arc;

    use crate::admission::accept_errors::{MAX_LOST_IN_A_ROW, REST};
    use crate::admission::caps::STALLED;
    use crate::admission::{AcceptErrors, Admission, Counters, Retry};

    let (admission, counters, start) = (Arc::<Admission>::default(), Counters::default(), Instant::now());
    let (stalled, now, mut errors) =
        (admission.clone().enter(None, None, start), start + STALLED, AcceptErrors::default());
    let mut fail = |code, now| {
        errors.failed(
            &std::io::Error::from_raw_os_error(code),
            ([0; 4], 0).into(),
            &admission,
            &counters,
            now,
        )
    };
    let lost = [libc::ECONNABORTED, libc::EPROTO, libc::EHOSTUNREACH, libc::EPERM, libc::ENONET, libc::EINTR];
    assert_eq!(lost.map(|code| fail(code, now)), [Retry::Now; 6]);
    assert_eq!(fail(libc::EINVAL, now), Retry::At(now + REST));
    assert_eq!(
        (0..).take_while(|_| fail(libc::EOPNOTSUPP, now) == Retry::Now).last(),
        Some(MAX_LOST_IN_A_ROW - 1)
    );
    assert_eq!((fail(libc::EMFILE, start), stalled.check()), (Retry::At(start + REST), Ok(())));
    assert_eq!(
        [libc::EMFILE, libc::ENFILE].map(|code| fail(code, now)),
        [Retry::NextTurn, Retry::At(now + REST)]
    );
    assert!(stalled.check().is_err() && counters.read(&admission, Vec::new()).accept_errors == 5);
}
