//! secp256r1 in lanes, against aws-lc.

use num_bigint::BigUint;

use super::{KERNELS, any, big, halves, order, power, prime, runs, value};
use crate::internals::*;
use crate::kernel::hex;

#[test]
fn every_fill_and_long_runs_of_ones_and_zeros_agree_with_aws_lc() {
    let mut random = fastrand::Rng::with_seed(1);
    for count in 0..=33 {
        assert_eq!(left_to_aws_lc(&Vec::from_iter((0..count).map(|_| any_case(&mut random)))), 0);
    }
    let case = |_| {
        let key = value([runs(&mut random), runs(&mut random)].as_flattened());
        (key, point_from(value(&runs(&mut random)) % prime()))
    };
    assert!(left_to_aws_lc(&Vec::from_iter((0..200).map(case))) < 5);
}

#[test]
fn every_digit_and_every_edge_of_a_key_agrees_with_aws_lc() {
    let (mut random, n) = (fastrand::Rng::with_seed(2), order());
    let alike =
        (0..32u8).map(|bits| (0..51).map(|at| BigUint::from(bits) << (5 * at + 1)).sum::<BigUint>() + 1u8);
    let centres = [&n >> 1, power(255), &n - power(255), power(250), power(512) - 3u8, &n * &n + 40u8];
    let edges = centres.into_iter().flat_map(|centre| (0..5u8).map(move |offset| &centre + offset - 2u8));
    assert_eq!(
        left_to_aws_lc(&Vec::from_iter(alike.chain(edges).map(|key| (key, any_case(&mut random).1)))),
        0
    );

    // Only these could end with an addition of equal points.
    for small in 1..=70u8 {
        let cases = [small.into(), &n - small].map(|key| (key, any_case(&mut random).1));
        assert_eq!(left_to_aws_lc(&cases), 0, "{small}");
    }
}

#[test]
fn points_with_extreme_coordinates_agree_with_aws_lc() {
    let (mut random, p) = (fastrand::Rng::with_seed(3), prime());
    // The first has an x of zero, which the keys 1 and minus 1 give as their secret.
    let xs = [BigUint::ZERO, 1u8.into(), &p - 20u8, power(255), power(224) - 1u8, power(96) - 1u8];
    let keys = [1u8.into(), order() - 1u8, 2u8.into(), any_case(&mut random).0];
    let cases = xs.map(point_from).into_iter().flat_map(|point| keys.clone().map(|key| (key, point.clone())));
    assert_eq!(left_to_aws_lc(&Vec::from_iter(cases)), 0);
}

#[test]
fn a_point_off_the_curve_or_a_key_that_needs_care_gives_nothing_in_any_lane_and_spoils_no_other() {
    let (mut random, n, p) = (fastrand::Rng::with_seed(4), order(), prime());
    let (key, good) = any_case(&mut random);
    let (x, y) = (value(&good[1..33]), value(&good[33..]));
    // A y of zero has order two on some other curve, so its table is full of zeros.
    let zero = BigUint::ZERO;
    let off =
        [(&x, &zero), (&zero, &zero), (&zero, &y), (&x, &(&y + 1u8)), (&y, &x), (&(&p - 1u8), &(&p - 1u8))];
    let off = off.map(|(x, y)| (key.clone(), encoded(x, y)));
    let rare = [zero, n.clone(), power(256) - &n, &n * 2u8 - power(256)].map(|key| (key, good.clone()));
    for bad in off.iter().chain(&rare) {
        let case = |at| if at % 8 == at / 8 { bad.clone() } else { any_case(&mut random) };
        let cases = Vec::from_iter((0..64).map(case));
        assert_eq!(without_result(&cases).len(), 8, "{bad:02x?}");
    }
}

#[test]
fn a_coordinate_out_of_range_or_another_form_makes_no_job() {
    let good = point_from(BigUint::ZERO);
    let (x, y) = good[1..].split_at(32);
    let bad = [
        [&[4], &big(&prime())[..], y].concat(),
        [&[4], x, &[0xff; 32]].concat(),
        [&[2], x].concat(),
        [&[6], x, y].concat(),
        [&good[..], &[0]].concat(),
        good[..64].into(),
        vec![0],
        Vec::new(),
    ];
    let makes_job = |point: &Vec<u8>| Agreement::new([[1; 32]; 2], point).is_some();
    assert!(makes_job(&good) && !bad.iter().any(makes_job));
}

/// A key of up to 512 bits, and the peer's point.
type Case = (BigUint, Vec<u8>);

/// How many of those that aws-lc can do have no result.
fn left_to_aws_lc(cases: &[Case]) -> usize {
    without_result(cases).into_iter().filter(|case| expected(case).is_some()).count()
}

/// Every result must be aws-lc's.
fn without_result(cases: &[Case]) -> Vec<&Case> {
    let jobs =
        Vec::from_iter(cases.iter().map(|(key, peer)| Box::new(Agreement::new(halves(key), peer).unwrap())));
    let truth = Vec::from_iter(cases.iter().map(expected));
    let mut left = Vec::from_iter(KERNELS.iter().map(|kernel| {
        let mut jobs = jobs.clone();
        kernel.agree(&mut jobs);
        for (at, job) in jobs.iter().enumerate() {
            let found = job.result().map(|(public, secret)| (public, *secret));
            assert!(found.is_none() || found == truth[at], "{kernel:?}, job {at}: {:02x?}", cases[at]);
        }
        Vec::from_iter(cases.iter().zip(jobs).filter(|(_, job)| job.result().is_none()).map(|(case, _)| case))
    }));
    // The kernels cut the list into other vectors, so this shows that no job depends on its neighbours.
    left.dedup();
    assert_eq!(left.len(), 1);
    left.remove(0)
}

fn expected((key, peer): &Case) -> Option<(Vec<u8>, [u8; 32])> {
    aws_lc_agreement(&big(&(key % order())), peer)
}

fn any_case(random: &mut fastrand::Rng) -> Case {
    let peer = p256_point(&big(&(value(&any(random)) % order()))).unwrap();
    (value([any(random), any(random)].as_flattened()), peer)
}

/// The first on the curve from that x on.
fn point_from(x: BigUint) -> Vec<u8> {
    let (p, b) = (prime(), value(&hex("5ac635d8aa3a93e7b3ebbd55769886bc651d06b0cc53b0f63bce3c3e27d2604b")));
    let square = (x.pow(3) + (&p - 3u8) * &x + b) % &p;
    let y = square.modpow(&((&p + 1u8) >> 2), &p);
    if &y * &y % &p == square { encoded(&x, &y) } else { point_from((x + 1u8) % p) }
}

fn encoded(x: &BigUint, y: &BigUint) -> Vec<u8> {
    [&[4][..], &big(x), &big(y)].concat()
}
