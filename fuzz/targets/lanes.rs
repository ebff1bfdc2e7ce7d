//! The vector arithmetic against aws-lc, in each kernel that can run here.
//!
//! The input is jobs of four 32-byte numbers. Each makes two key exchanges, a signature and a verification, and all go in one batch.
//! Each 512 bytes of it are also a message and a blinding for RSA.

#![no_main]

use std::sync::{Arc, LazyLock};

use handclasp_crypto::internals::*;
use num_bigint::BigUint;

static KERNELS: LazyLock<Vec<Kernel>> =
    LazyLock::new(|| vector_kernels().into_iter().chain(plain_kernels()).collect());

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let jobs = &input.as_chunks::<32>().0.as_chunks::<4>().0;
    let jobs = &jobs[..jobs.len().min(33)];
    let mut first = None;
    for kernel in KERNELS.iter() {
        let mut exchanges =
            Vec::from_iter(jobs.iter().map(|&[key, peer, ..]| Box::new(Exchange::new(key, peer))));
        kernel.exchange(&mut exchanges);
        assert!(exchanges.iter().all(|job| exchange_agrees(job)), "{kernel:?}");

        let signing =
            |&[key, digest, upper, lower]: &[_; 4]| Box::new(Signing::new(key, digest, [upper, lower]));
        let mut signings = Vec::from_iter(jobs.iter().map(signing));
        kernel.sign(&mut signings);
        assert!(signings.iter().all(|job| signature_verifies(job) != Some(false)), "{kernel:?}");
        // The kernels cut a batch into other vectors, so this also shows that no job depends on its neighbours.
        let signatures = Vec::from_iter(signings.iter().map(|job| job.to_der()));
        assert_eq!(first.get_or_insert_with(|| signatures.clone()), &signatures, "{kernel:?}");

        // The last number also picks a byte to change, which is often past the end.
        let claim = |(job, [key, digest, _, [at, change, ..]]): (&Signing, &[[u8; 32]; 4])| {
            let mut claim = [p256_point(key)?, digest.into(), job.to_der()?].concat();
            claim.get_mut(usize::from(*at)).into_iter().for_each(|byte| *byte ^= change);
            let (point, (digest, signature)) = (&claim[..65], claim[65..].split_first_chunk()?);
            Some((
                Box::new(Verification::new(point, *digest, signature)?),
                aws_lc_accepts(point, digest, signature),
            ))
        };
        let (mut verifications, truth): (Vec<_>, Vec<_>) =
            signings.iter().map(Box::as_ref).zip(jobs).filter_map(claim).unzip();
        kernel.verify(&mut verifications);
        assert!(verifications.iter().zip(truth).all(|(job, holds)| holds || !job.is_confirmed), "{kernel:?}");

        check_secp256r1(kernel, jobs);
        check_rsa(kernel, input);
    }
});

fn check_secp256r1(kernel: &Kernel, jobs: &[[[u8; 32]; 4]]) {
    let order = b"ffffffff00000000ffffffffffffffffbce6faada7179e84f3b9cac2fc632551";
    let order = BigUint::parse_bytes(order, 16).unwrap();
    // The comb cannot do this key, nor its negative.
    let rare = (BigUint::from(1u8) << 256) - &order;
    let case = |[upper, lower, peer, [.., at, change]]: &[[u8; 32]; 4]| {
        let mut peer = p256_point(peer)?;
        peer.get_mut(usize::from(*at)).into_iter().for_each(|byte| *byte ^= change);
        let key = BigUint::from_bytes_be([*upper, *lower].as_flattened()) % &order;
        let padded = *[vec![0; 32], key.to_bytes_be()].concat().last_chunk()?;
        let truth = aws_lc_agreement(&padded, &peer).filter(|_| key != rare && &key + &rare != order);
        Some((Box::new(Agreement::new([*upper, *lower], &peer)?), truth))
    };
    let (mut agreements, truth): (Vec<_>, Vec<_>) = jobs.iter().filter_map(case).unzip();
    kernel.agree(&mut agreements);
    for (job, truth) in agreements.iter().zip(truth) {
        assert_eq!(job.result().map(|(public, secret)| (public, *secret)), truth, "{kernel:?}");
    }
}

fn check_rsa(kernel: &Kernel, input: &[u8]) {
    let (Some(sign), cases @ [_, ..]) = (kernel.sign_rsa, input.as_chunks::<512>().0) else { return };
    // Primes at the ends of their range, whose limbs are nearly all ones or all zeros.
    let power = |bits: u32| BigUint::from(1u8) << bits;
    let ([p, q], e) = (&[power(1024) - 105u8, power(1023) + 1155u16], BigUint::from(65537u32));
    let [dp, dq] = [p, q].map(|prime| e.modinv(&(prime - 1u8)).unwrap());
    let numbers = [p, q, &dp, &dq, &q.modinv(p).unwrap()].map(BigUint::to_bytes_be);
    let (key, n) = (Arc::new(RsaKey::new(numbers.each_ref().map(Vec::as_slice)).unwrap()), p * q);

    let job = |case: &[u8; 512]| {
        let mut number = case[..256].to_vec();
        number[0] &= 0x3f;
        Box::new(RsaSigning {
            key: key.clone(),
            number: number.into(),
            blinding: case[256..].to_vec().into(),
        })
    };
    let before = Vec::from_iter(cases.iter().take(RsaSigning::AT_ONCE).map(job));
    let mut after = before.clone();
    sign(&mut after);
    for (before, after) in before.iter().zip(after) {
        let mut blindings = before.blinding.chunks(128).map(BigUint::from_bytes_be).zip([p, q]);
        if blindings.all(|(blinding, prime)| blinding % prime != BigUint::ZERO) {
            let [message, signature] = [before, &after].map(|job| BigUint::from_bytes_be(&job.number));
            assert!(signature < n && signature.modpow(&e, &n) == message, "{kernel:?}");
        }
    }
}
