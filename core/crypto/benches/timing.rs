//! Looks for time that depends on secrets, by the method of dudect (Reparaz, Balasch and Verbauwhede, 2017).
//!
//! Runs with one fixed secret and runs with random ones are mixed, and Welch's t-test compares their times. It exits 1
//! if a kernel seems to leak, or if a leak that is put in on purpose is not found.

use std::hint::black_box;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use handclasp_crypto::internals::{
    Agreement, Exchange, RsaKey, RsaSigning, Signing, p256_point, vector_kernels,
};

fn main() -> ExitCode {
    let (kernels, mut passed) = (vector_kernels(), true);
    assert!(!kernels.is_empty(), "this CPU has no kernel to test");
    for kernel in kernels {
        let exchange = |secret, peer| Box::new(Exchange::new(secret, peer));
        let signing = |key, nonce| Box::new(Signing::new(key, [1; 32], [[0; 32], nonce]));
        let mut one = [0; 32];
        one[31] = 1;
        let (lanes, exchanges, sign) =
            (kernel.lanes, |jobs: &mut _| kernel.exchange(jobs), |jobs: &mut _| kernel.sign(jobs));
        let peer = p256_point(&[7; 32]).unwrap();
        let agreement = |key| Box::new(Agreement::new([[0; 32], key], &peer).unwrap());
        let agree = |jobs: &mut _| kernel.agree(jobs);
        let leaky = |jobs: &mut [Box<Exchange>]| {
            kernel.exchange(jobs);
            (0..jobs[0].private[0].count_ones() * 100).for_each(|turn| _ = black_box(turn));
        };
        let rsa = kernel.sign_rsa.into_iter().flat_map(|sign| {
            let cases = [
                ("RSA-2048, secrets of zeros", 2048, 0),
                ("RSA-2048, secrets of ones", 2048, 0xff),
                ("RSA-3072, secrets of zeros", 3072, 0),
                ("RSA-4096, secrets of zeros", 4096, 0),
            ];
            cases.map(|(what, bits, byte)| {
                (
                    what,
                    t_value(RsaSigning::AT_ONCE, [byte; 32], |bytes| rsa_signing(bits, bytes), sign),
                    false,
                )
            })
        });
        let curves = [
            (
                "X25519, a key of zeros",
                t_value(lanes, [0; 32], |key| exchange(key, [9; 32]), exchanges),
                false,
            ),
            (
                "X25519, a key of ones",
                t_value(lanes, [0xff; 32], |key| exchange(key, [9; 32]), exchanges),
                false,
            ),
            (
                "X25519, a peer of low order",
                t_value(lanes, [0; 32], |peer| exchange([7; 32], peer), exchanges),
                false,
            ),
            ("secp256r1, a key of 1", t_value(lanes, one, agreement, agree), false),
            ("secp256r1, an even key", t_value(lanes, [0xaa; 32], agreement, agree), false),
            ("P-256, a nonce of 1", t_value(lanes, one, |nonce| signing([7; 32], nonce), sign), false),
            (
                "P-256, an even nonce",
                t_value(lanes, [0xaa; 32], |nonce| signing([7; 32], nonce), sign),
                false,
            ),
            ("P-256, a key of 1", t_value(lanes, one, |key| signing(key, [7; 32]), sign), false),
            (
                "a leak of about 400 cycles, on purpose",
                t_value(lanes, [0; 32], |key| exchange(key, [9; 32]), leaky),
                true,
            ),
        ];
        for (what, t, leaks) in curves.into_iter().chain(rsa) {
            let is_right = (t > LIMIT) == leaks;
            println!("{kernel:?}, {what}: |t| = {t:.1}{}", if is_right { "" } else { ", WRONG" });
            passed &= is_right;
        }
    }
    ExitCode::from(u8::from(!passed))
}

/// The numbers need not make a sound key, since the arithmetic takes one path whatever they are.
fn rsa_signing(bits: usize, secret: [u8; 32]) -> Box<RsaSigning> {
    let (half, whole) = (secret.repeat(bits / 512), secret.repeat(bits / 256));
    let prime = [&[half[0] | 0x80], &half[2..], &[half[1] | 1]].concat();
    let key = Arc::new(RsaKey::new([&prime, &prime, &half, &half, &half]).unwrap());
    Box::new(RsaSigning { key, number: whole.clone().into(), blinding: whole.into() })
}

/// The largest of several, each with another share of the slowest runs left out, since those are mostly interrupts.
fn t_value<J>(lanes: usize, fixed: [u8; 32], job: impl Fn([u8; 32]) -> J, work: impl Fn(&mut [J])) -> f64 {
    let (mut runs, end) = (Vec::new(), Instant::now() + LONGEST);
    while runs.len() < RUNS && Instant::now() < end {
        // Made beforehand, so that making them leaves no trace in the time.
        let inputs = Vec::from_iter((0..100).map(|_| {
            let is_fixed = fastrand::bool();
            let secret = |_| [std::array::from_fn(|_| fastrand::u8(..)), fixed][usize::from(is_fixed)];
            (is_fixed, Vec::from_iter((0..lanes).map(secret).map(&job)))
        }));
        for (is_fixed, mut jobs) in inputs {
            let began = Instant::now();
            work(black_box(&mut jobs));
            runs.push((began.elapsed(), is_fixed));
        }
    }
    runs.sort_by_key(|(time, _)| *time);
    let welch = |percent: usize| {
        let [(mean_a, error_a), (mean_b, error_b)] = [true, false].map(|class| {
            let kept = runs[..runs.len() * percent / 100].iter().filter(|(_, is_fixed)| *is_fixed == class);
            let times = Vec::from_iter(kept.map(|(time, _)| time.as_nanos() as f64));
            let (count, mean) = (times.len() as f64, times.iter().sum::<f64>() / times.len() as f64);
            (mean, times.iter().map(|time| (time - mean).powi(2)).sum::<f64>() / (count - 1.0) / count)
        });
        (mean_a - mean_b).abs() / (error_a + error_b).sqrt()
    };
    [10, 25, 50, 75, 90, 99].map(welch).into_iter().fold(0.0, f64::max)
}

const RUNS: usize = 250_000;
const LONGEST: Duration = Duration::from_secs(15);
/// dudect's own.
const LIMIT: f64 = 10.0;
