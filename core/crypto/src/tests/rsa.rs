//! RSA in lanes, against big integers and aws-lc.

use std::sync::{Arc, LazyLock};

use aws_lc_rs::rsa::{KeyPairComponents, KeySize, PublicKeyComponents};
use aws_lc_rs::signature::{KeyPair, RSA_PKCS1_SHA256, RsaKeyPair};
use num_bigint::BigUint;

use super::{KERNELS, power, value};
use crate::arithmetic::rsa::signer;
use crate::internals::*;
use crate::lanes::bounds::Bounds;

/// One of each size.
pub(crate) static PAIRS: LazyLock<[RsaKeyPair; 3]> = LazyLock::new(|| {
    [KeySize::Rsa2048, KeySize::Rsa3072, KeySize::Rsa4096].map(|size| RsaKeyPair::generate(size).unwrap())
});

#[test]
fn no_input_makes_a_limb_overflow() {
    assert!(signer::<Bounds<9>>().is_none());
    for size in RsaKey::BITS.map(|bits| bits / 8) {
        let key = Arc::new(RsaKey::new([&vec![0xff; size / 2]; 5]).unwrap());
        let mut jobs = [job(&key, &BigUint::ZERO, [&BigUint::ZERO; 2])];
        signer::<Bounds<5>>().unwrap()(&mut jobs);
        // What comes out is the upper bound, which shows that the input was taken to be anything.
        assert_eq!(jobs[0].number[8..], vec![0xff; size - 8]);
    }
}

/// PKCS #1 v1.5 has no salt, so raising aws-lc's signature to e gives a message whose signature is known.
#[test]
fn every_size_and_fill_gives_the_signature_of_aws_lc() {
    let mut random = fastrand::Rng::with_seed(1);
    for pair in PAIRS.iter() {
        let (key, modulus) = (Arc::new(RsaKey::of(pair).unwrap()), modulus(pair));
        for count in 1..=RsaSigning::AT_ONCE {
            let cases = (0..count).map(|_| {
                let mut signature = vec![0; key.size()];
                let generator = aws_lc_rs::rand::SystemRandom::new();
                pair.sign(&RSA_PKCS1_SHA256, &generator, &[random.u8(..)], &mut signature).unwrap();
                let (signature, [a, b]) =
                    (value(&signature), [(); 2].map(|()| any(&mut random, key.size() / 2)));
                (job(&key, &signature.modpow(&EXPONENT.into(), &modulus), [&a, &b]), Some(signature))
            });
            // Plain lanes take long, and do the same at any fill.
            check(cases.collect(), count == 3 || key.size() == 256);
        }
    }
}

/// Primes at the ends of their range have limbs of all ones or all zeros. Either may be the larger.
#[test]
fn edge_primes_messages_and_blindings_give_the_right_signature_in_every_lane() {
    let mut random = fastrand::Rng::with_seed(2);
    let (least, most, middle) = (power(1023) + 1155u16, power(1024) - 105u8, power(1024) - 179u8);
    let keys = [(&least, &most), (&most, &least), (&most, &middle)].map(|(p, q)| (key_of(p, q), p, q));
    let blindings = [1u8.into(), power(1024) - 1u8, power(1023), power(520) - 1u8, any(&mut random, 128)];
    let mut cases = Vec::new();
    for (key, p, q) in &keys {
        let n = *p * *q;
        let small = [0u8, 1, 2].map(BigUint::from);
        let near = [&n - 1u8, &n - 2u8, (*p).clone(), (*q).clone(), *p - 1u8, *q + 1u8, &n - *p, &n - *q];
        let runs =
            [1024, 1039, 1040, 1041, 2046].into_iter().flat_map(|bits| [power(bits), power(bits) - 1u8]);
        for number in small.into_iter().chain(near).chain(runs) {
            let mut blinding = || random.choice(&blindings).unwrap();
            // Once as the signature, and once as the message.
            let message = number.modpow(&EXPONENT.into(), &n);
            cases.push((job(key, &message, [blinding(), blinding()]), Some(number.clone())));
            let d = BigUint::from(EXPONENT).modinv(&((*p - 1u8) * (*q - 1u8))).unwrap();
            cases.push((job(key, &number, [blinding(), blinding()]), Some(number.modpow(&d, &n))));
        }
    }
    for round in 0..RsaSigning::AT_ONCE {
        random.shuffle(&mut cases);
        cases.chunks(RsaSigning::AT_ONCE).for_each(|cases| check(cases.into(), round == 0));
    }
}

#[test]
fn a_blinding_of_zero_gives_a_wrong_signature_and_spoils_no_other() {
    let (pair, seven) = (&PAIRS[0], BigUint::from(7u8));
    let (key, message) =
        (Arc::new(RsaKey::of(pair).unwrap()), seven.modpow(&EXPONENT.into(), &modulus(pair)));
    for bad in 0..RsaSigning::AT_ONCE {
        let case = |at| match at == bad {
            true => (job(&key, &message, [&seven, &BigUint::ZERO]), None),
            false => (job(&key, &message, [&seven; 2]), Some(seven.clone())),
        };
        let cases = Vec::from_iter((0..RsaSigning::AT_ONCE).map(case));
        check(cases.clone(), true);
        for sign in KERNELS.iter().filter_map(|kernel| kernel.sign_rsa) {
            let mut jobs = [cases[bad].0.clone()];
            sign(&mut jobs);
            assert_ne!(value(&jobs[0].number), seven);
        }
    }
}

#[test]
fn a_key_of_another_shape_has_no_lanes() {
    let (full, short, low, long) = (&[0xff; 128][..], &[0xff; 127][..], &[0x7f; 128][..], &[0xff; 129][..]);
    assert!(RsaKey::new([full, full, short, &[1], &[1]]).is_some());
    let shapes = [
        [full, short, full, full, full],
        [short, short, short, short, short],
        [full, low, full, full, full],
        [low, full, full, full, full],
        [full, full, long, full, full],
        [full, full, full, full, long],
        [full, full, &[], full, full],
        [&full[..0]; 5],
    ];
    assert!(shapes.into_iter().all(|numbers| RsaKey::new(numbers).is_none()));

    let (p, q) = (power(1024) - 105u8, power(1024) - 179u8);
    let has_lanes = |e: u32| {
        let d = BigUint::from(e).modinv(&((&p - 1u8) * (&q - 1u8))).unwrap();
        let numbers = [
            &p * &q,
            e.into(),
            &d % (&p - 1u8),
            &d % (&q - 1u8),
            q.modinv(&p).unwrap(),
            d,
            p.clone(),
            q.clone(),
        ];
        let [n, e, dp, dq, inverse, d, p, q] = numbers.map(|number| number.to_bytes_be());
        let public_key = PublicKeyComponents { n, e };
        let components = KeyPairComponents { public_key, d, p, q, dP: dp, dQ: dq, qInv: inverse };
        RsaKey::of(&RsaKeyPair::from_components(&components).unwrap()).is_some()
    };
    assert_eq!([EXPONENT, 257, 65539].map(has_lanes), [true, false, false]);
}

/// Each job with its signature, if that is to be checked.
fn check(cases: Vec<(Box<RsaSigning>, Option<BigUint>)>, in_plain_lanes_too: bool) {
    for kernel in KERNELS.iter().filter(|kernel| in_plain_lanes_too || !kernel.name.starts_with("plain")) {
        let Some(sign) = kernel.sign_rsa else { continue };
        let mut jobs = Vec::from_iter(cases.iter().map(|(job, _)| job.clone()));
        sign(&mut jobs);
        for (at, (job, (before, expected))) in jobs.iter().zip(&cases).enumerate() {
            let is_right = expected.as_ref().is_none_or(|expected| *expected == value(&job.number));
            assert!(is_right, "{kernel:?}, job {at}: {:x}", value(&before.number));
        }
    }
}

fn job(key: &Arc<RsaKey>, message: &BigUint, blindings: [&BigUint; 2]) -> Box<RsaSigning> {
    let padded = |number: &BigUint, size: usize| {
        let digits = number.to_bytes_be();
        [vec![0; size - digits.len()], digits].concat()
    };
    let blinding = blindings.map(|half| padded(half, key.size() / 2)).concat().into();
    Box::new(RsaSigning { key: key.clone(), number: padded(message, key.size()).into(), blinding })
}

fn key_of(p: &BigUint, q: &BigUint) -> Arc<RsaKey> {
    let [dp, dq] = [p, q].map(|prime| BigUint::from(EXPONENT).modinv(&(prime - 1u8)).unwrap());
    let numbers = [p, q, &dp, &dq, &q.modinv(p).unwrap()].map(BigUint::to_bytes_be);
    Arc::new(RsaKey::new(numbers.each_ref().map(Vec::as_slice)).unwrap())
}

/// It lies between a header of nine bytes and the five of the exponent.
fn modulus(pair: &RsaKeyPair) -> BigUint {
    value(&pair.public_key().as_ref()[9..][..pair.public_modulus_len()])
}

fn any(random: &mut fastrand::Rng, size: usize) -> BigUint {
    value(&Vec::from_iter((0..size).map(|_| random.u8(..))))
}

const EXPONENT: u32 = 65537;
