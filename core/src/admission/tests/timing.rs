//! Draining, sweeping, and resting after a failed accept.

use std::sync::Arc;
use std::time::Instant;

use proptest::prelude::*;

use super::{enter, ms, seeded};
use crate::admission::accepting::{MAX_LOST_IN_A_ROW, REST, WAIT_FOR_ROOM};
use crate::admission::caps::{MOST_UNCLOSED, STALLED, TIME_TO_CLOSE};
use crate::admission::sweep::SWEEP_BATCH;
use crate::admission::{Admission, Backoff, Drain, Retry, Service, Stage, Sweep};
use crate::config::Limits;

proptest! {
    #![proptest_config(seeded())]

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

#[cfg(target_os = "linux")]
#[test]
fn only_a_want_of_descriptors_sheds_and_no_error_spins() {
    let (admission, start) = (Arc::<Admission>::default(), Instant::now());
    let service = Service::new(admission.clone(), None);
    let (stalled, now, mut errors) =
        (enter(&admission, None, None, start), start + STALLED, Backoff::default());
    let mut fail = |code, now| {
        errors.failed(&std::io::Error::from_raw_os_error(code), ([0; 4], 0).into(), &service, now)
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
    assert!(stalled.check().is_err() && service.stats(Vec::new()).accept_errors == 5);
}

#[cfg(target_os = "linux")]
#[test]
fn a_want_of_descriptors_sheds_one_and_waits_for_it_to_close_but_not_for_ever() {
    let (admission, start) = (Arc::<Admission>::default(), Instant::now());
    let service = Service::new(admission.clone(), None);
    let mut stalled = Vec::from_iter((0..5).map(|_| enter(&admission, None, None, start)));
    let (now, error) = (start + STALLED, std::io::Error::from_raw_os_error(libc::EMFILE));
    let fail = |now| Backoff::default().failed(&error, ([0; 4], 0).into(), &service, now);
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
    let mut arrive = |told: bool| {
        time += ms(1);
        enter(&admission, None, told.then(|| std::task::Waker::noop().clone()), time)
    };
    let _never_told = Vec::from_iter((0..100).map(|_| arrive(false)));
    let mut told = Vec::new();
    while Backoff::default().succeeded(&admission, now).is_none() {
        told.push(arrive(true));
    }
    assert_eq!(told.len(), MOST_UNCLOSED + 1);
    told.remove(0);
    assert_eq!(Backoff::default().succeeded(&admission, now), None);
}

#[test]
fn late_clients_are_taken_in_turns_until_too_little_of_the_drain_is_left_for_them() {
    let (drain, start) = (Drain::default(), Instant::now());
    assert_eq!(drain.next_late_accept(start), None);
    drain.begin(&Limits::default(), start);
    let next = |now| drain.next_late_accept(start + ms(now)).map(|time| (time - start).as_millis());
    assert_eq!([0, 1000, 21_750, 21_751].map(next), [Some(1000), Some(1250), Some(22_000), None]);
}
