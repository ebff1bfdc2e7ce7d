//! Every kernel that can run here, against aws-lc and against big integers.

mod agreement;
pub(crate) mod rsa;
mod verification;

use std::sync::LazyLock;

use num_bigint::BigUint;

use crate::internals::*;
use crate::kernel::{Named, hex};
use crate::lanes::WithLanes;
use crate::lanes::bounds::Bounds;

static KERNELS: LazyLock<Vec<Kernel>> =
    LazyLock::new(|| plain_kernels().into_iter().chain(vector_kernels()).collect());

#[test]
fn no_input_makes_a_limb_overflow() {
    for kernel in [Named("52 bits").with::<Bounds<5>>(), Named("32 bits").with::<Bounds<9>>()] {
        // Each is a vector here, and a longer list is cut into pieces of these sizes.
        for count in 1..=crate::arithmetic::VECTORS_AT_ONCE {
            let mut exchanges = vec![Box::new(Exchange::new([0; 32], [0; 32])); count];
            let mut signings = vec![Box::new(Signing::new([0; 32], [0; 32], [[0; 32]; 2])); count];
            kernel.exchange(&mut exchanges);
            kernel.sign(&mut signings);
            let job =
                Verification::new(&[&[4][..], &[0; 64]].concat(), [0; 32], &[0x30, 6, 2, 1, 1, 2, 1, 1]);
            let mut verifications = vec![Box::new(job.unwrap()); count];
            kernel.verify(&mut verifications);
            assert!(verifications.iter().all(|job| job.is_confirmed));
            let job = Agreement::new([[0; 32]; 2], &[&[4][..], &[0; 64]].concat());
            let mut agreements = vec![Box::new(job.unwrap()); count];
            kernel.agree(&mut agreements);
            // What comes out is the upper bound, which shows that the input was taken to be anything.
            assert!(exchanges.iter().all(|job| job.secret[..31] == [0xff; 31]));
            assert!(signings.iter().all(|job| job.s == [0xff; 32]));
            assert!(
                agreements.iter().all(|job| job.result().is_some_and(|(_, secret)| *secret == [0xff; 32]))
            );
        }
    }
}

#[test]
fn the_answers_of_the_rfcs_come_out() {
    for kernel in KERNELS.iter() {
        assert!(kernel.passes_known_answers(), "{kernel:?}");
        // RFC 7748 section 5.2.
        let mut job = [Box::new(Exchange::new(little(&9u8.into()), little(&9u8.into())))];
        for _ in 0..if kernel.name.starts_with("plain") { 1 } else { 1000 } {
            kernel.exchange(&mut job);
            *job[0] = Exchange::new(job[0].secret, job[0].private);
        }
        let expected = match kernel.name.starts_with("plain") {
            true => "422c8e7a6227d7bca1350b3e2bb7279f7897b87bb6854b783c60e80311ae3079",
            false => "684cf59ba83309552800ef566f2f4d3c1c3887c49360e3875f2eb94d99532c51",
        };
        assert_eq!(job[0].private, hex(expected), "{kernel:?}");
    }
}

#[test]
fn every_fill_agrees_with_aws_lc() {
    let mut random = fastrand::Rng::with_seed(1);
    for kernel in KERNELS.iter() {
        for count in 0..=4 * kernel.lanes + 1 {
            check_exchanges(kernel, (0..count).map(|_| Exchange::new(any(&mut random), any(&mut random))));
            check_signings(kernel, (0..count).map(|_| any_signing(&mut random)));
        }
    }
}

#[test]
fn long_runs_of_ones_and_zeros_agree_with_aws_lc() {
    let mut random = fastrand::Rng::with_seed(2);
    for kernel in KERNELS.iter() {
        let count = if kernel.name.starts_with("plain") { 200 } else { 3000 };
        let mut number = || runs(&mut random);
        check_exchanges(kernel, (0..count).map(|_| Exchange::new(number(), number())));
        let signing = |_| {
            Signing::new(big(&(value(&number()) % (order() - 1u8) + 1u8)), number(), [number(), number()])
        };
        check_signings(kernel, (0..count).map(signing));
    }
}

#[test]
fn odd_points_and_scalars_agree_in_every_lane_and_spoil_no_other() {
    let (mut random, p) = (fastrand::Rng::with_seed(3), power(255) - 19u8);
    let order_8 = [
        "e0eb7a7c3b41b8ae1656e3faf19fc46ada098deb9c32b1fd866205165f49b800",
        "5f9c95bca3508c24b1d0b1559c83ef5b04445cc4581c8e86d8224eddd09f1157",
    ];
    let low = [BigUint::ZERO, 1u8.into(), &p - 1u8, p.clone(), &p + 1u8].map(|u| little(&u));
    let low = Vec::from_iter(low.into_iter().chain(order_8.map(hex)));
    let with_top_bit = low.iter().map(|u| little(&(BigUint::from_bytes_le(u) + power(255))));
    let low = Vec::from_iter(low.iter().copied().chain(with_top_bit));
    // 2 and 3 are on the twist, and the others are not canonical or have limbs of all ones.
    let others = [
        2u8.into(),
        3u8.into(),
        &p - 2u8,
        &p + 2u8,
        &p + 9u8,
        power(255) - 1u8,
        power(256) - 1u8,
        power(232) - 1u8,
    ];
    // The last is one less than a multiple of the generator's order, so the comb ends by adding opposite points.
    let group = power(252) + BigUint::parse_bytes(b"14def9dea2f79cd65812631a5cf5d3ed", 16).unwrap();
    let scalars = [[0; 32], [0xff; 32], [0x55; 32], [0xaa; 32], little(&(group * 5u8 - 1u8))];

    for kernel in KERNELS.iter() {
        for (number, peer) in low.iter().copied().chain(others.iter().map(little)).enumerate() {
            // One in each vector, in a lane that moves on, so that each also shares its inversion with sound jobs.
            let jobs = (0..kernel.lanes.pow(2)).map(|at| match at % kernel.lanes == at / kernel.lanes {
                true => Exchange::new(scalars[(number + at) % scalars.len()], peer),
                false => Exchange::new(any(&mut random), any(&mut random)),
            });
            let refused = check_exchanges(kernel, jobs).iter().filter(|job| job.secret == [0; 32]).count();
            assert_eq!(refused, if number < low.len() { kernel.lanes } else { 0 }, "{kernel:?}, {peer:02x?}");
        }
    }
}

#[test]
fn edge_nonces_keys_and_digests_give_the_right_signature() {
    let n = order();
    let near = |centre: BigUint| (0..5u8).map(move |offset| &centre + offset - 2u8);
    let centres = [3u8.into(), 32u8.into(), &n >> 1, &n - 3u8, power(255), &n - power(255), power(250)];
    let centres = centres.into_iter().chain([power(256) - &n, &n * 2u8 - power(256), n.clone(), power(256)]);
    let nonces = Vec::from_iter(centres.flat_map(near).chain([power(512) - 1u8, &n * &n + 1u8]));
    let keys = [1u8.into(), 2u8.into(), &n - 1u8, power(255)].map(|key| big(&key));
    let digests = [[0; 32], [0xff; 32], big(&n), big(&(&n - 1u8)), big(&1u8.into())];
    for kernel in KERNELS.iter() {
        for shift in 0..kernel.lanes {
            let jobs = nonces.iter().cycle().skip(shift).take(nonces.len()).enumerate();
            check_signings(
                kernel,
                jobs.map(|(at, k)| Signing::new(keys[at % 4], digests[at % 5], halves(k))),
            );
        }
    }
}

#[test]
fn a_nonce_that_gives_no_signature_spoils_no_other() {
    let (mut random, n) = (fastrand::Rng::with_seed(4), order());
    let mut zero_s = any_signing(&mut random);
    zero_s.digest = big(&(&n - value(&expected(&zero_s).unwrap().0) * value(&zero_s.key) % &n));
    let with_nonce = |k: BigUint| Signing::new(zero_s.key, [7; 32], halves(&k));
    let failing =
        [BigUint::ZERO, n.clone(), power(256) - &n, power(256), &n * 2u8 - power(256)].map(with_nonce);
    for kernel in KERNELS.iter() {
        for bad in failing.iter().chain([&zero_s]) {
            let jobs = (0..kernel.lanes.pow(2)).map(|at| match at % kernel.lanes == at / kernel.lanes {
                true => bad.clone(),
                false => any_signing(&mut random),
            });
            let unsigned = check_signings(kernel, jobs).iter().filter(|job| job.to_der().is_none()).count();
            assert_eq!(unsigned, kernel.lanes, "{kernel:?}");
        }
    }
}

#[test]
fn every_entry_of_the_tables_is_right() {
    // Each five bits are the same, and so is each digit. Those of X25519 are clamped only at the ends.
    let alike =
        (0..32u8).map(|bits| (0..51).map(|window| BigUint::from(bits) << (5 * window + 1)).sum::<BigUint>());
    let alike = Vec::from_iter(alike);
    for kernel in KERNELS.iter() {
        check_exchanges(kernel, alike.iter().map(|k| Exchange::new(little(k), [9; 32])));
        check_signings(kernel, alike.iter().map(|k| Signing::new([1; 32], [2; 32], halves(&(k + 1u8)))));
    }
}

#[test]
fn a_signature_is_encoded_with_no_needless_zero() {
    let mut job = Signing::new([0; 32], [0; 32], [[0; 32]; 2]);
    (job.r, job.s) = (big(&0x7fu8.into()), big(&0x8000u16.into()));
    assert_eq!(job.to_der().unwrap(), [0x30, 8, 2, 1, 0x7f, 2, 3, 0, 0x80, 0]);
}

fn check_exchanges(kernel: &Kernel, jobs: impl Iterator<Item = Exchange>) -> Vec<Box<Exchange>> {
    let mut jobs = Vec::from_iter(jobs.map(Box::new));
    kernel.exchange(&mut jobs);
    for (at, job) in jobs.iter().enumerate() {
        assert!(exchange_agrees(job), "{kernel:?}, job {at}: {:02x?}, {:02x?}", job.private, job.peer);
    }
    jobs
}

fn check_signings(kernel: &Kernel, jobs: impl Iterator<Item = Signing>) -> Vec<Box<Signing>> {
    let mut jobs = Vec::from_iter(jobs.map(Box::new));
    kernel.sign(&mut jobs);
    for (at, job) in jobs.iter().enumerate() {
        let (found, expected) = (job.to_der().map(|_| (job.r, job.s)), expected(job));
        assert_eq!(found, expected, "{kernel:?}, job {at}: {:02x?}", job.nonce);
        assert_eq!(signature_verifies(job), expected.map(|_| true), "{kernel:?}, job {at}");
    }
    jobs
}

/// By the standard's formula, but for the one nonce and its negative that the comb cannot do.
fn expected(job: &Signing) -> Option<([u8; 32], [u8; 32])> {
    let n = order();
    let k = value(job.nonce.as_flattened()) % &n;
    let r = value(&p256_point(&big(&k))?[1..33]) % &n;
    let s = k.modinv(&n)? * (value(&job.digest) + &r * value(&job.key)) % &n;
    let is_exceptional = [k.clone(), &n - &k].contains(&(power(256) - &n));
    (s != BigUint::ZERO && !is_exceptional).then(|| (big(&r), big(&s)))
}

fn any(random: &mut fastrand::Rng) -> [u8; 32] {
    std::array::from_fn(|_| random.u8(..))
}

fn any_signing(random: &mut fastrand::Rng) -> Signing {
    Signing::new(big(&(value(&any(random)) % order())), any(random), [any(random), any(random)])
}

/// Such numbers reach the carries that uniform ones almost never do.
fn runs(random: &mut fastrand::Rng) -> [u8; 32] {
    let edges = (0..random.u8(1..8)).map(|_| power(random.u32(1..=256)) - 1u8);
    little(&edges.fold(BigUint::ZERO, |number, edge| number ^ edge))
}

fn order() -> BigUint {
    value(&hex("ffffffff00000000ffffffffffffffffbce6faada7179e84f3b9cac2fc632551"))
}

fn prime() -> BigUint {
    value(&hex("ffffffff00000001000000000000000000000000ffffffffffffffffffffffff"))
}

fn power(exponent: u32) -> BigUint {
    BigUint::from(1u8) << exponent
}

fn value(big_endian: &[u8]) -> BigUint {
    BigUint::from_bytes_be(big_endian)
}

fn halves(number: &BigUint) -> [[u8; 32]; 2] {
    [big(&(number >> 256)), big(&(number % power(256)))]
}

fn little(number: &BigUint) -> [u8; 32] {
    let (mut bytes, digits) = ([0; 32], number.to_bytes_le());
    bytes[..digits.len()].copy_from_slice(&digits);
    bytes
}

fn big(number: &BigUint) -> [u8; 32] {
    let mut bytes = little(number);
    bytes.reverse();
    bytes
}
