//! What an operation costs in each kernel and at each fill, beside aws-lc.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::KeySize;
use aws_lc_rs::signature::{
    ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, KeyPair, RSA_PSS_SHA256, RsaKeyPair,
};
use handclasp_crypto::internals::{
    Agreement, Exchange, RsaKey, RsaSigning, Signing, Verification, aws_lc_accepts, vector_kernels,
};
use rustls::crypto::aws_lc_rs::kx_group::{SECP256R1, X25519};

fn main() {
    let key = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_ASN1_SIGNING).unwrap();
    #[cfg(all(target_arch = "x86_64", unix))]
    if graviola::util::is_cpu_supported() {
        use graviola::key_agreement::mlkem768::EncapKey;
        use rustls::crypto::aws_lc_rs::kx_group::MLKEM768;

        let share: [u8; 1184] = MLKEM768.start().unwrap().pub_key().try_into().unwrap();
        let [stock, graviola] = least([&mut || drop(MLKEM768.start_and_complete(&share)), &mut || {
            drop(EncapKey::from_bytes(&share).and_then(EncapKey::encaps));
        }]);
        println!("ML-KEM-768 encapsulation: aws-lc {stock:.1} µs, graviola {graviola:.1} µs");
    }

    let began = Instant::now();
    let kernels = vector_kernels();
    println!("Making the tables of {kernels:?}: {:.1?}\n", began.elapsed());
    println!(
        "| µs each | At once | X25519 | aws-lc | secp256r1 | aws-lc | P-256 signature | aws-lc | P-256 verification | aws-lc |\n|---|---|---|---|---|---|---|---|---|---|"
    );
    for (kernel, count) in kernels.iter().flat_map(|kernel| [1, 2, 3, 4, 8, 16].map(|count| (kernel, count)))
    {
        let mut exchanges = vec![Box::new(Exchange::new([7; 32], [9; 32])); count];
        let mut signings = vec![Box::new(Signing::new([7; 32], [8; 32], [[9; 32]; 2])); count];
        let (point, signature) = (key.public_key().as_ref(), key.sign(&SystemRandom::new(), &[]).unwrap());
        let mut verifications =
            vec![Box::new(Verification::new(point, [8; 32], signature.as_ref()).unwrap()); count];
        let mut agreements = vec![Box::new(Agreement::new([[7; 32]; 2], point).unwrap()); count];
        let figures = least([
            &mut || kernel.exchange(black_box(&mut exchanges)),
            &mut || (0..count).for_each(|_| drop(black_box(X25519.start_and_complete(&[9; 32])))),
            &mut || kernel.agree(black_box(&mut agreements)),
            &mut || (0..count).for_each(|_| drop(black_box(SECP256R1.start_and_complete(point)))),
            &mut || kernel.sign(black_box(&mut signings)),
            &mut || (0..count).for_each(|_| _ = black_box(key.sign(&SystemRandom::new(), &[0; 130]))),
            &mut || kernel.verify(black_box(&mut verifications)),
            &mut || {
                (0..count).for_each(|_| _ = black_box(aws_lc_accepts(point, &[8; 32], signature.as_ref())))
            },
        ])
        .map(|micros| format!("{:.1}", micros / count as f64));
        println!("| {kernel:?} | {count} | {} |", figures.join(" | "));
    }

    println!("\n| µs | RSA | A vector of four signatures | aws-lc, one signature |\n|---|---|---|---|");
    for (kernel, sign) in kernels.iter().filter_map(|kernel| Some((kernel, kernel.sign_rsa?))) {
        for size in [KeySize::Rsa2048, KeySize::Rsa3072, KeySize::Rsa4096] {
            let (pair, bytes) = (RsaKeyPair::generate(size).unwrap(), vec![7; size.len()]);
            let key = Arc::new(RsaKey::of(&pair).unwrap());
            let job = RsaSigning { key, number: bytes.clone().into(), blinding: bytes.into() };
            let mut jobs = vec![Box::new(job); RsaSigning::AT_ONCE];
            let [ours, stock] = least([&mut || sign(black_box(&mut jobs)), &mut || {
                pair.sign(&RSA_PSS_SHA256, &SystemRandom::new(), &[], &mut vec![0; size.len()]).unwrap()
            }]);
            println!("| {kernel:?} | {} | {ours:.0} | {stock:.0} |", 8 * size.len());
        }
    }
}

/// The least µs that each takes. They run in turns, so that the machine's drift reaches them alike.
fn least<const N: usize>(mut works: [&mut dyn FnMut(); N]) -> [f64; N] {
    let mut least = [f64::MAX; N];
    for _ in 0..300 {
        for (work, least) in works.iter_mut().zip(&mut least) {
            let began = Instant::now();
            work();
            *least = least.min(began.elapsed().as_secs_f64() * 1e6);
        }
    }
    least
}
