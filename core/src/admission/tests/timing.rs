//! Idling, lingering, draining, sweeping, and resting after a failed accept.

use std::sync::Arc;
use std::time::Instant;

use proptest::prelude::*;

use super::{ms, seeded};
use crate::admission::accepting::{MAX_LOST_IN_A_ROW, REST, WAIT_FOR_ROOM};
use crate::admission::caps::{MOST_UNCLOSED, STALLED, TIME_TO_CLOSE};
use crate::admission::review::SWEEP_BATCH;
use crate::admission::{Admission, Backoff, Counters, Cutoff, Drain, Linger, Retry, Stage, Standing, Sweep};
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
        let standing = Standing { arrival: None, session: None, idle: idle.map(|idle| (start.instant(), ms(idle))), drain: Some(&drain) };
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
    let (admission, counters, start) = (Arc::<Admission>::default(), Counters::default(), Instant::now());
    let (stalled, now, mut errors) =
        (admission.clone().enter(None, None, start), start + STALLED, Backoff::default());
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
        [fail(libc::EMFILE, now), fail(libc::ENFILE, now + TIME_TO_CLOSE)],
        [Retry::NextTurn, Retry::At(now + TIME_TO_CLOSE + REST)]
    );
    assert!(stalled.check().is_err() && counters.read(&admission, Vec::new()).accept_errors == 5);
}

#[cfg(target_os = "linux")]
#[test]
fn a_want_of_descriptors_sheds_one_and_waits_for_it_to_close_but_not_for_ever() {
    let (admission, counters, start) = (Arc::<Admission>::default(), Counters::default(), Instant::now());
    let mut stalled = Vec::from_iter((0..5).map(|_| admission.clone().enter(None, None, start)));
    let (now, error) = (start + STALLED, std::io::Error::from_raw_os_error(libc::EMFILE));
    let fail = |now| Backoff::default().failed(&error, ([0; 4], 0).into(), &admission, &counters, now);
    assert_eq!([fail(now), fail(now)], [Retry::NextTurn, Retry::At(now + WAIT_FOR_ROOM)]);
    stalled.remove(0);
    assert_eq!([fail(now), fail(now + TIME_TO_CLOSE)], [Retry::NextTurn; 2]);
    assert_eq!(admission.connections(), 2);
}

#[test]
fn accepting_slows_down_while_many_who_were_told_to_go_are_still_open() {
    let (admission, now) = (Arc::<Admission>::default(), Instant::now());
    admission.configure(
        Limits { max_connections: Some(1), ..Limits::default() },
        Default::default(),
        None,
        now,
    );
    let mut time = now;
    let mut enter = |told: bool| {
        time += ms(1);
        admission.clone().enter(None, told.then(|| std::task::Waker::noop().clone()), time)
    };
    let _never_told = Vec::from_iter((0..100).map(|_| enter(false)));
    let mut told = Vec::new();
    while Backoff::default().succeeded(&admission, now).is_none() {
        told.push(enter(true));
    }
    assert_eq!(told.len(), MOST_UNCLOSED + 1);
    told.remove(0);
    assert_eq!(Backoff::default().succeeded(&admission, now), None);
}
