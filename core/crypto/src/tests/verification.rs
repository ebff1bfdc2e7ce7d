//! What verifiers are known to get wrong. Nothing may be confirmed that aws-lc refuses, and little left that it accepts.

use num_bigint::BigUint;

use super::{KERNELS, any, big, order, power, prime, runs, value};
use crate::internals::*;

#[test]
fn every_fill_confirms_just_the_signatures_that_hold() {
    let mut random = fastrand::Rng::with_seed(5);
    for count in 1..=33 {
        let claims = (0..count).map(|_| {
            let (mut claim, bit) = (Claim::any(&mut random), 1 << random.u8(..8));
            let part = [&mut claim.point[1..], &mut claim.digest, &mut claim.signature];
            part.into_iter()
                .nth(random.usize(..6))
                .into_iter()
                .for_each(|part| part[random.usize(..part.len())] ^= bit);
            claim
        });
        assert_eq!(left_to_aws_lc(&Vec::from_iter(claims)), 0);
    }
}

#[test]
fn so_it_is_for_long_runs_of_ones_and_zeros_and_for_every_digit() {
    let (mut random, n) = (fastrand::Rng::with_seed(6), order());
    let mut number = || value(&runs(&mut random)) % (&n - 1u8) + 1u8;
    let mut claims =
        Vec::from_iter((0..600).filter_map(|_| Claim::with_scalars(&number(), &number(), &number())));
    assert!(claims.len() > 590 && left_to_aws_lc(&claims) < 10);

    let alike =
        (0..32u8).map(|bits| (0..51).map(|window| BigUint::from(bits) << (5 * window + 1)).sum::<BigUint>());
    let scalars = alike.filter(|even| *even < n).flat_map(|even| [&even + 1u8, &n - even - 1u8]);
    let key = value(&any(&mut random)) % &n;
    claims = scalars.map(|scalar| Claim::with_scalars(&key, &scalar, &scalar).unwrap()).collect();
    assert_eq!(left_to_aws_lc(&claims), 0);
}

#[test]
fn equal_points_opposite_points_and_zeros_confirm_nothing_false_in_any_lane() {
    let n = order();
    let small = [1u8, 2, 3, 31, 32, 33].map(BigUint::from);
    let edges =
        small.iter().flat_map(|each| [each.clone(), &n - each]).chain([power(255), power(256) - &n, &n >> 1]);
    let edges = Vec::from_iter(edges);
    let mut claims = Vec::new();
    for (key, of_key) in edges[..4].iter().flat_map(|key| edges.iter().map(move |of_key| (key, of_key))) {
        for of_generator in edges.iter().chain([&BigUint::ZERO]) {
            claims.extend(Claim::with_scalars(key, of_generator, of_key));
            // An addition of equal points leaves x and z zero, which would match any r.
            claims.push(Claim::forged(&p256_point(&big(key)).unwrap(), of_generator, of_key, &1u8.into()));
        }
        // The sum is the point at infinity, whatever r is.
        for r in [BigUint::from(1u8), x_of(&2u8.into())] {
            claims.push(Claim::forged(
                &p256_point(&big(key)).unwrap(),
                &(&n - key * of_key % &n),
                of_key,
                &r,
            ));
        }
        // What would hold if a scalar of zero were taken for 1 or -1.
        for wrong in
            [key * of_key + 1u8, key * of_key + &n - 1u8].iter().filter(|wrong| *wrong % &n != BigUint::ZERO)
        {
            claims.push(Claim::forged(&p256_point(&big(key)).unwrap(), &BigUint::ZERO, of_key, &x_of(wrong)));
        }
    }
    let left = left_to_aws_lc(&claims);
    assert!(0 < left && left < claims.len() / 2, "{left} of {}", claims.len());
}

#[test]
fn a_digest_above_the_order_is_reduced_and_an_x_above_it_is_left_to_aws_lc() {
    let (n, p, key) = (order(), prime(), BigUint::from(7u8));
    let sign = |digest: BigUint| {
        let (nonce, r) = (power(200) + 9u8, x_of(&(power(200) + 9u8)));
        let s = (&digest + &r * &key) * nonce.modinv(&n).unwrap() % &n;
        Claim { point: p256_point(&big(&key)).unwrap(), digest: big(&digest), signature: der(&r, &s) }
    };
    let claims = [&n + 1u8, power(256) - 1u8, &n - 1u8, n.clone(), BigUint::ZERO].map(sign);
    assert_eq!([left_to_aws_lc(&claims[..3]), left_to_aws_lc(&claims[3..])], [0, 2]);

    // The key is the sum, whose x is just above the order, less the generator.
    let (gx, gy) = multiple(&1u8.into());
    let cubic = |x: &BigUint| x.pow(3) + (&p - x) * 3u8;
    let b = (gy.pow(2) + &p - cubic(&gx) % &p) % &p;
    let root = |x: &BigUint| {
        let square = (cubic(x) + &b) % &p;
        Some(square.modpow(&((&p + 1u8) >> 2), &p)).filter(|y| y * y % &p == square)
    };
    let (x, y) = (1u8..).map(|r| &n + r).find_map(|x| Some((x.clone(), root(&x)?))).unwrap();
    let point = encoded(&chord(&(x.clone(), y), &(gx, &p - gy)));
    assert_eq!(left_to_aws_lc(&[Claim::forged(&point, &1u8.into(), &1u8.into(), &(x - n))]), 1);
}

#[test]
fn a_key_off_the_curve_is_refused_though_the_equation_holds() {
    let (mut random, n) = (fastrand::Rng::with_seed(7), order());
    // What the comb adds for a scalar of 1. Off the curve, additions do not associate, so it must be these.
    let comb = Vec::from_iter(
        (0..51).map(|window| multiple(&(&n - power(5 * window) * 31u8))).chain([multiple(&power(255))]),
    );
    let claim = |key: Point| {
        let (x, _) = comb.iter().fold(key.clone(), |sum, entry| chord(&sum, entry));
        Claim::forged(&encoded(&key), &1u8.into(), &1u8.into(), &(x % &n))
    };
    let mut claims = Vec::new();
    for at in 0..63 {
        let [x, y] = [(); 2].map(|()| value(&any(&mut random)) % prime());
        claims.push(claim(match at % 7 {
            0 => (BigUint::ZERO, BigUint::ZERO),
            1 => (x, BigUint::ZERO),
            2 | 3 => (x, y),
            _ => multiple(&x),
        }));
    }
    assert_eq!(
        claims.iter().filter(|each| aws_lc_accepts(&each.point, &each.digest, &each.signature)).count(),
        27
    );
    assert_eq!(left_to_aws_lc(&claims), 0);
}

#[test]
fn a_number_out_of_range_or_in_another_encoding_makes_no_job() {
    let (n, p, good) = (order(), prime(), Claim::any(&mut fastrand::Rng::with_seed(8)));
    let makes_job = |point: &[u8], signature: &[u8]| Verification::new(point, [1; 32], signature).is_some();
    let numbers = [BigUint::ZERO, 1u8.into(), &n - 1u8, n.clone(), &n + 1u8, p.clone(), power(256) + 1u8];
    for (r, s) in numbers.iter().flat_map(|r| numbers.iter().map(move |s| (r, s))) {
        assert_eq!(
            makes_job(&good.point, &der(r, s)),
            [r, s].iter().all(|each| numbers[1..3].contains(each))
        );
    }
    let bad: [&[u8]; 10] = [
        &[],
        &[0x30, 6, 2, 1, 1, 2, 1, 1, 0],
        &[0x30, 7, 2, 1, 1, 2, 1, 1, 0],
        &[0x30, 0x81, 6, 2, 1, 1, 2, 1, 1],
        &[0x30, 0x80, 2, 1, 1, 2, 1, 1, 0, 0],
        &[0x30, 7, 2, 2, 0, 1, 2, 1, 1],
        &[0x30, 6, 2, 1, 0x81, 2, 1, 1],
        &[0x30, 6, 3, 1, 1, 2, 1, 1],
        &[0x31, 6, 2, 1, 1, 2, 1, 1],
        &[0x30, 6, 2, 1, 1, 2, 2, 1],
    ];
    assert!(bad.iter().all(|signature| !makes_job(&good.point, signature)));
    let (x, y) = good.point[1..].split_at(32);
    let bad = [
        [&[4], &big(&p)[..], y].concat(),
        [&[4], x, &big(&p)].concat(),
        [&[2], x].concat(),
        [&[6], x, y].concat(),
        vec![0],
    ];
    assert!(
        bad.iter().all(|point| !makes_job(point, &good.signature)) && makes_job(&good.point, &good.signature)
    );
}

struct Claim {
    point: Vec<u8>,
    digest: [u8; 32],
    signature: Vec<u8>,
}

impl Claim {
    fn any(random: &mut fastrand::Rng) -> Self {
        let [key, of_generator, of_key] = [(); 3].map(|()| value(&any(random)) % order());
        Self::with_scalars(&key, &of_generator, &of_key).unwrap()
    }

    /// One that holds, and that a verifier multiplies by these two scalars. `None` if their sum is at infinity.
    fn with_scalars(key: &BigUint, of_generator: &BigUint, of_key: &BigUint) -> Option<Self> {
        let nonce = Some((of_generator + of_key * key) % order()).filter(|nonce| *nonce != BigUint::ZERO)?;
        Some(Self::forged(&p256_point(&big(key))?, of_generator, of_key, &x_of(&nonce)))
    }

    fn forged(point: &[u8], of_generator: &BigUint, of_key: &BigUint, r: &BigUint) -> Self {
        let n = order();
        let s = r * of_key.modinv(&n).unwrap() % &n;
        Self { point: point.into(), digest: big(&(of_generator * &s % &n)), signature: der(r, &s) }
    }
}

/// Checks the claims in each kernel, and gives how many that hold it did not confirm.
fn left_to_aws_lc(claims: &[Claim]) -> usize {
    let holds = |each: &Claim| aws_lc_accepts(&each.point, &each.digest, &each.signature);
    let job = |each: &Claim| {
        Some((Box::new(Verification::new(&each.point, each.digest, &each.signature)?), holds(each)))
    };
    let (jobs, truth): (Vec<_>, Vec<_>) = claims.iter().filter_map(job).unzip();
    let mut verdicts = Vec::from_iter(KERNELS.iter().map(|kernel| {
        let mut jobs = jobs.clone();
        kernel.verify(&mut jobs);
        for (job, holds) in jobs.iter().zip(&truth) {
            assert!(*holds || !job.is_confirmed, "{kernel:?}: {job:02x?}");
        }
        Vec::from_iter(jobs.iter().map(|job| job.is_confirmed))
    }));
    // The kernels cut the list into other vectors, so this shows that no job depends on its neighbours.
    verdicts.dedup();
    assert_eq!(verdicts.len(), 1);
    claims.iter().filter(|each| holds(each)).count() - verdicts[0].iter().filter(|each| **each).count()
}

type Point = (BigUint, BigUint);

/// Of the generator.
fn multiple(scalar: &BigUint) -> Point {
    let point = p256_point(&big(&(scalar % order()))).unwrap();
    (value(&point[1..33]), value(&point[33..]))
}

fn x_of(scalar: &BigUint) -> BigUint {
    multiple(scalar).0 % order()
}

/// The sum of two points with different x, on whichever curve has them both.
fn chord((x1, y1): &Point, (x2, y2): &Point) -> Point {
    let p = prime();
    let slope = (y1 + &p - y2) * (x1 + &p - x2).modinv(&p).unwrap() % &p;
    let x = (&slope * &slope + &p * 2u8 - x1 - x2) % &p;
    (x.clone(), (slope * (x1 + &p - x) + &p - y1) % &p)
}

fn encoded((x, y): &Point) -> Vec<u8> {
    [&[4][..], &big(x), &big(y)].concat()
}

fn der(r: &BigUint, s: &BigUint) -> Vec<u8> {
    let element = |tag, content: &[u8]| [&[tag, content.len() as u8], content].concat();
    let integer =
        |number: &BigUint| element(2, &num_bigint::BigInt::from(number.clone()).to_signed_bytes_be());
    element(0x30, &[integer(r), integer(s)].concat())
}
