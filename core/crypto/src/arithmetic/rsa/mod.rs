//! RSA's private operation by the Chinese remainder theorem (RFC 8017 section 5.2.1), with a lane for each prime.

mod key;
mod modulus;
mod number;

use std::sync::Arc;

use zeroize::Zeroizing;

pub use self::key::RsaKey;
use self::modulus::Modulus;
use self::number::Number;
use crate::lanes::{Lanes, MOST_LANES};

/// One signature. Until it has been verified, the result is as secret as the key: a wrong one gives away a prime.
#[derive(Clone)]
#[allow(missing_debug_implementations, reason = "it holds secrets")]
pub struct RsaSigning {
    pub key: Arc<RsaKey>,
    /// The encoded message, and afterwards its signature. It is big-endian, and of the key's size.
    pub number: Zeroizing<Vec<u8>>,
    /// Random bytes of the key's size, half for each prime.
    pub blinding: Zeroizing<Vec<u8>>,
}

impl RsaSigning {
    /// How many fill a vector.
    pub const AT_ONCE: usize = MOST_LANES / 2;
}

/// Signs one vector of jobs, whose keys have one size.
pub(crate) type SignRsa = fn(&mut [Box<RsaSigning>]);

/// `None` for a narrow multiplier, which would be no quicker than aws-lc.
pub(crate) fn signer<V: Lanes>() -> Option<SignRsa> {
    if const { V::WIDE } { Some(sign::<V>) } else { None }
}

fn sign<V: Lanes>(jobs: &mut [Box<RsaSigning>]) {
    let size = jobs[0].key.size();
    let fits = |job: &RsaSigning| [job.key.size(), job.number.len(), job.blinding.len()] == [size; 3];
    assert!(jobs.len() <= RsaSigning::AT_ONCE && jobs.iter().all(|job| fits(job)));
    match size / 64 {
        4 => sign_in_blocks::<V, 4>(jobs),
        6 => sign_in_blocks::<V, 6>(jobs),
        _ => sign_in_blocks::<V, 8>(jobs),
    }
}

fn sign_in_blocks<V: Lanes, const B: usize>(jobs: &mut [Box<RsaSigning>]) {
    V::call(
        #[inline(always)]
        || {
            let prime = Modulus::<V, B>::new(load_half::<V, B>(jobs, |job, half| &job.key.primes[half]));
            let halves = halves(&prime, jobs);

            // The rest counts only in the lanes of the first primes, which need their job's other half.
            let mut others = [[0; 256]; RsaSigning::AT_ONCE];
            for (at, other) in others.iter_mut().enumerate() {
                number::store::<V>(&halves, 2 * at + 1, &mut other[..32 * B]);
            }
            let others = others.iter().flat_map(|other| [&other[..32 * B]; 2]);
            let others = number::truncated::<V, B>(number::load::<V, B>(others));
            let coefficient = prime.scaled(&load_half::<V, B>(jobs, |job, _| &job.key.coefficient));
            let times = prime.canonical(&prime.mul(&prime.sub(&halves, &others), &coefficient));
            let second_prime = load_half::<V, B>(jobs, |job, _| &job.key.primes[1]);
            let signatures = number::mul_add::<V, B>(&times, &second_prime, &others);
            for (at, job) in jobs.iter_mut().enumerate() {
                number::store::<V>(signatures.as_flattened(), 2 * at, &mut job.number);
            }
        },
    );
}

/// The signature modulo each prime.
///
/// With a random r, the base of the secret power is m·r^e, which is itself random. To the power of d - 1 that is
/// m^(d - 1)·r^(1 - e). So times m·r^(e - 1) it is m^d, and r needs no inverse.
#[inline(always)]
fn halves<V: Lanes, const B: usize>(prime: &Modulus<V, B>, jobs: &[Box<RsaSigning>]) -> Number<V, B> {
    // The message is cut at R, and is reduced as two numbers.
    let cut = 64 * B - 260 * B / 8;
    let upper = prime.scaled(&prime.scaled(&load_half::<V, B>(jobs, |job, _| &job.number[..cut])));
    let lower = number::load::<V, B>(jobs.iter().flat_map(|job| [&job.number[cut..]; 2]));
    let message = number::add::<V, B>(&upper, &prime.scaled(&lower));

    let random = load_half::<V, B>(jobs, |job, half| &job.blinding[32 * B * half..][..32 * B]);
    let mut unblinder = random;
    for _ in 0..16 {
        unblinder = prime.square(&unblinder);
    }
    unblinder = prime.mul(&unblinder, &message);
    let exponent = load_half::<V, B>(jobs, |job, half| &job.key.exponents[half]);
    let power = prime.power(&prime.mul(&unblinder, &random), &exponent);
    prime.canonical(&prime.unscaled(&prime.mul(&power, &unblinder)))
}

/// A number of a prime's size, for each prime of each job.
#[inline(always)]
fn load_half<V: Lanes, const B: usize>(
    jobs: &[Box<RsaSigning>],
    bytes: impl Fn(&RsaSigning, usize) -> &[u8],
) -> Number<V, B> {
    number::truncated::<V, B>(number::load::<V, B>(
        jobs.iter().flat_map(|job| [bytes(job, 0), bytes(job, 1)]),
    ))
}
