//! One kind of operation, for all who wait for it. The secrets are made here, when all else is known.

use std::panic::{AssertUnwindSafe, catch_unwind};

use aws_lc_rs::digest::{SHA512, digest};
use zeroize::Zeroizing;

use super::choice::{Choice, FEWEST_RSA};
use super::stack::Stack;
use crate::arithmetic::p256::{Agreement, Signing, Verification};
use crate::arithmetic::rsa::RsaSigning;
use crate::arithmetic::x25519::Exchange;
use crate::kernel::Kernel;

/// Does the first of the jobs, and drops those that are left to aws-lc.
pub(super) fn exchange(choice: Option<&Choice>, jobs: &mut Vec<Box<Exchange>>) {
    let Some(Choice { kernel, fewest, draw, .. }) = choice else { return jobs.clear() };
    drop_last_few(jobs, kernel.lanes, *fewest);
    run(jobs, CURVE_DEPTH, |jobs| {
        with_fresh_bytes(jobs, *draw, |job, fresh| {
            if !job.keeps_key {
                job.private = *fresh;
            }
        });
        kernel.exchange(jobs);
    });
}

/// The same for secp256r1.
pub(super) fn agree(choice: Option<&Choice>, jobs: &mut Vec<Box<Agreement>>) {
    let Some(Choice { kernel, fewest_on_p256_points, draw, .. }) = choice else { return jobs.clear() };
    drop_last_few(jobs, kernel.lanes, *fewest_on_p256_points);
    run(jobs, CURVE_DEPTH, |jobs| {
        with_fresh_bytes::<_, 64>(jobs, *draw, |job, fresh| {
            if !job.keeps_key {
                job.private.as_flattened_mut().copy_from_slice(fresh);
            }
        });
        kernel.agree(jobs);
    });
}

/// The same for signatures. A last vector is worth it however few it has, since all share the inversions.
pub(super) fn sign(choice: Option<&Choice>, jobs: &mut Vec<Box<Signing>>) {
    match choice.filter(|choice| jobs.len() >= choice.fewest) {
        Some(choice) => run(jobs, CURVE_DEPTH, |jobs| {
            with_fresh_bytes(jobs, choice.draw, make_nonce);
            choice.kernel.sign(jobs);
        }),
        None => jobs.clear(),
    }
}

/// The same for one vector of RSA signatures, whose keys have one size.
pub(super) fn sign_rsa(choice: Option<&Choice>, jobs: &mut Vec<Box<RsaSigning>>) {
    match choice.filter(|_| jobs.len() >= FEWEST_RSA) {
        Some(Choice { kernel: Kernel { sign_rsa: Some(sign), .. }, draw, .. }) => {
            run(jobs, RSA_DEPTH, |jobs| {
                jobs.iter_mut().for_each(|job| draw(&mut job.blinding));
                sign(jobs);
            })
        }
        _ => jobs.clear(),
    }
}

/// The same for verifications. They have no secrets, and so need no stack of their own.
pub(super) fn verify(choice: Option<&Choice>, jobs: &mut Vec<Box<Verification>>) {
    let Some(Choice { kernel, fewest_on_p256_points, .. }) = choice else { return jobs.clear() };
    drop_last_few(jobs, kernel.lanes, *fewest_on_p256_points);
    if catch_unwind(AssertUnwindSafe(|| kernel.verify(jobs))).is_err() {
        jobs.clear();
    }
}

fn drop_last_few<J>(jobs: &mut Vec<J>, lanes: usize, fewest: usize) {
    let in_last_vector = jobs.len() % lanes;
    if in_last_vector < fewest {
        jobs.truncate(jobs.len() - in_last_vector);
    }
}

/// Even if `fresh` were to repeat, as after a VM's snapshot, no two digests would get one nonce.
fn make_nonce(job: &mut Signing, fresh: &[u8; 32]) {
    let hash = digest(&SHA512, [job.key, job.digest, *fresh].as_flattened());
    job.nonce.as_flattened_mut().copy_from_slice(hash.as_ref());
}

fn with_fresh_bytes<J, const N: usize>(
    jobs: &mut [Box<J>],
    draw: fn(&mut [u8]),
    prepare: impl Fn(&mut J, &[u8; N]),
) {
    let mut fresh = Zeroizing::new(vec![0; N * jobs.len()]);
    draw(&mut fresh);
    jobs.iter_mut().zip(fresh.as_chunks().0).for_each(|(job, fresh)| prepare(job, fresh));
}

fn run<J>(jobs: &mut Vec<Box<J>>, depth: usize, compute: impl FnOnce(&mut [Box<J>])) {
    if jobs.is_empty() {
        return;
    }
    let work = AssertUnwindSafe(|| compute(jobs));
    // A fault of ours must not cost the whole batch, nor the worker.
    if !matches!(Stack::run_and_wipe(depth, || catch_unwind(work)), Some(Ok(()))) {
        jobs.clear();
    }
}

/// How deep each goes into its stack, with room to spare. The frames come to about 20 KiB, and to 90 KiB for RSA-4096.
const CURVE_DEPTH: usize = 32 << 10;
const RSA_DEPTH: usize = 128 << 10;
