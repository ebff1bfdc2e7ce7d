use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use proptest::prelude::*;

use super::{ms, seeded};
use crate::admission::key_work::{LONG_WAIT, MAX_FLIGHTS_IN_A_ROW, OVERLOAD_MEMORY};
use crate::admission::{Budget, Queue, Work};

#[test]
fn flights_go_first_and_hellos_in_order_until_clients_give_up() {
    let (mut queue, now) = (Queue::default(), Instant::now() + LONG_WAIT);
    (0..5).for_each(|hello| queue.push(Work::Hello, hello));
    queue.push(Work::Flight, 9);
    queue.note_abandoned(now, now);
    assert_eq!([queue.next(now), queue.next(now)], [Some(9), Some(0)]);
    queue.note_abandoned(now - LONG_WAIT, now);
    assert_eq!([queue.next(now), queue.next(now + OVERLOAD_MEMORY)], [Some(4), Some(1)]);
}

#[test]
fn endless_flights_do_not_starve_hellos() {
    let mut queue = Queue::default();
    (1..=1000).for_each(|flight| queue.push(Work::Flight, flight));
    queue.push(Work::Hello, 0);
    let order = Vec::from_iter(std::iter::from_fn(|| queue.next(Instant::now())));
    assert_eq!((order.len(), order[MAX_FLIGHTS_IN_A_ROW]), (1001, 0));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn whoever_stays_is_served_once_and_those_who_left_do_not_pile_up(events in proptest::collection::vec(0..20u8, 0..1500)) {
        let (mut queue, mut waiting, mut now, mut most) = (Queue::default(), BTreeSet::new(), Instant::now(), 0);
        let mut left = BTreeSet::new();
        for (number, event) in events.into_iter().enumerate() {
            now += ms(5);
            match event {
                0..10 => {
                    queue.push(if event == 0 { Work::Flight } else { Work::Hello }, number);
                    waiting.insert(number);
                }
                10..18 => {
                    left.extend(waiting.pop_first());
                    queue.note_abandoned(now - LONG_WAIT, now);
                }
                _ => prop_assert!(queue.next(now).is_none_or(|served| waiting.remove(&served) || left.remove(&served))),
            }
            queue.prune(|hello| waiting.contains(hello));
            most = waiting.len().max(most);
            prop_assert!(queue.len() <= 2 * most + 64 + MAX_FLIGHTS_IN_A_ROW);
        }
        while let Some(served) = queue.next(now) {
            prop_assert!(waiting.remove(&served) || left.remove(&served));
        }
        prop_assert!(waiting.is_empty());
    }
}

#[test]
fn a_turn_has_the_budget_or_as_long_as_other_work_keeps_taking() {
    let mut budget = Budget::default();
    let mut steps = |rest, cost: Duration| {
        budget.renew(ms(rest), ms(1));
        1 + std::iter::repeat_n(cost, 1000).take_while(|cost| budget.spend(*cost)).count()
    };
    let tenth = ms(1) / 10;
    assert_eq!(
        [steps(0, tenth), steps(0, ms(50)), steps(8, tenth), steps(9, tenth), steps(0, tenth)],
        [10, 1, 10, 80, 10]
    );
    assert_eq!([steps(100, tenth), steps(100, tenth), steps(5, tenth)], [10, 80, 50]);
}

#[cfg(feature = "tokio")]
#[test]
fn key_work_runs_at_once_until_it_outweighs_the_rest_by_the_budget() {
    use crate::admission::Burst;
    let steps = |cost: Duration, gap: Duration| {
        let (mut burst, mut now, mut count) = (Burst::NONE, Instant::now(), 0);
        while burst.allows(now, ms(1)) && count < 1000 {
            (burst, now, count) = (burst.after(now, now + cost, ms(1)), now + cost + gap, count + 1);
        }
        (count, burst.allows(now + ms(2).max(cost), ms(1)))
    };
    let tenth = ms(1) / 10;
    assert_eq!(
        [steps(tenth, ms(0)), steps(ms(5), tenth), steps(tenth, tenth)],
        [(10, true), (1, true), (1000, true)]
    );
}

#[cfg(feature = "tokio")]
#[test]
fn cheap_steps_do_not_earn_a_turn_of_dear_ones() {
    let mut costs = crate::admission::Costs::default();
    let mut after_turn = |steps: &[Duration]| {
        steps.iter().for_each(|cost| costs.record(Work::Hello, *cost));
        costs.begin_turn();
        (costs.of(Work::Hello), costs.of(Work::Flight))
    };
    assert_eq!(after_turn(&[Duration::ZERO; 100]), (ms(3) / 4, ms(1)));
    assert_eq!(after_turn(&[]).0, ms(3) / 4);
    assert_eq!((0..100).map(|_| after_turn(&[Duration::ZERO]).0).min(), Some(ms(1) / 10));
    assert_eq!(after_turn(&[ms(5), Duration::ZERO]).0, ms(5));
}

#[cfg(feature = "tokio")]
#[test]
fn waits_that_find_no_company_grow_rarer_until_one_does() {
    let patience = crate::admission::Patience::default();
    let pause_after = |size| {
        patience.note_batch(size);
        std::iter::repeat_with(|| patience.waits()).take_while(|waits| !waits).count()
    };
    assert_eq!([1; 7].map(pause_after), [1, 2, 4, 8, 16, 32, 32]);
    assert_eq!(
        [16, 1].map(pause_after),
        if crate::tls::smallest_batch().is_some() { [0, 1] } else { [32; 2] }
    );
}

#[test]
fn a_batch_follows_another_only_if_its_like_would_fit() {
    let mut budget = Budget::default();
    budget.renew(ms(0), ms(10));
    assert_eq!((budget.for_batch(), budget.spend_on_batch(16, ms(4))), (ms(10), true));
    assert_eq!((budget.for_batch(), budget.spend_on_batch(16, ms(4))), (ms(6), false));
    assert_eq!((budget.for_batch(), budget.spend_on_batch(1, ms(1) * 3 / 2)), (ms(5), true));
}
