use std::cell::RefCell;
use std::collections::HashSet;
use std::mem::ManuallyDrop;
use std::panic::catch_unwind;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1, UnparsedPublicKey};
use rcgen::{PKCS_ECDSA_P256_SHA256, PKCS_ECDSA_P384_SHA384};
use rustls::crypto::aws_lc_rs::{ALL_CIPHER_SUITES, ALL_KX_GROUPS, default_provider, kx_group};
use rustls::crypto::{CompletedKeyExchange, CryptoProvider, SupportedKxGroup};
use rustls::sign::{CertifiedKey, SigningKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{
    ClientConfig, ClientConnection, NamedGroup, RootCertStore, ServerConfig, ServerConnection,
    SignatureScheme,
};

use super::step::suspend;
use super::*;
use crate::arithmetic::rsa::{RsaKey, SignRsa, signer};
use crate::internals::{Kernel, plain_kernels, vector_kernels};
use crate::kernel::Arithmetic;
use crate::lanes::plain;
use crate::tests::rsa::PAIRS;
use crate::{RandomBytes, early_data, fill_public, provider, random};

#[test]
fn handshakes_complete_in_batches_of_any_size_and_leave_nothing_on_the_stacks() {
    let groups = ALL_KX_GROUPS.iter().map(|group| (group.name(), &TLS13));
    let often =
        [(NamedGroup::X25519MLKEM768, &TLS13), (NamedGroup::X25519, &TLS12), (NamedGroup::secp256r1, &TLS13)];
    let hellos = Vec::from_iter(often.into_iter().chain(often).chain(groups));
    let mut kinds = Vec::new();
    for algorithm in [&PKCS_ECDSA_P256_SHA256, &PKCS_ECDSA_P384_SHA384] {
        let (certified, roots) = (certified(algorithm), &mut RootCertStore::empty());
        roots.add(certified.cert[0].clone()).unwrap();
        for &(group, version) in &hellos {
            let ours = provider(ALL_CIPHER_SUITES.iter().map(|suite| suite.suite().into()), group.into());
            let server = ServerConfig::builder_with_provider(ours.into()).with_protocol_versions(&[version]);
            let resolver = Arc::new(SingleCertAndKey::from(certified.clone()));
            let mut stock = CryptoProvider { kx_groups: ALL_KX_GROUPS.into(), ..default_provider() };
            stock.kx_groups.sort_by_key(|each| each.name() != group);
            let client = ClientConfig::builder_with_provider(stock.into()).with_protocol_versions(&[version]);
            let mut client = client.unwrap().with_root_certificates(roots.clone()).with_no_client_auth();
            client.resumption = rustls::client::Resumption::disabled();
            kinds.push((
                Arc::new(server.unwrap().with_no_client_auth().with_cert_resolver(resolver)),
                Arc::new(client),
            ));
        }
    }
    let choices: [fn() -> _; 4] = [real, serving, || None, panicking];
    for (size, choice) in (1..=kinds.len()).flat_map(|size| choices.map(|choice| (size, choice))) {
        let mut batch = batch(choice);
        for (server, client) in kinds.iter().cycle().take(size) {
            let mut client = ClientConnection::new(client.clone(), "a.test".try_into().unwrap()).unwrap();
            let (mut server, mut hello) = (ServerConnection::new(server.clone()).unwrap(), Vec::new());
            client.write_tls(&mut hello).and_then(|_| server.read_tls(&mut &hello[..])).unwrap();
            let server = Rc::new(RefCell::new(server));
            batch.start((client, server.clone()), move || {
                _ = server.borrow_mut().process_new_packets().unwrap()
            });
        }
        let finished = Vec::from_iter(std::iter::from_fn(|| batch.finish_one()));
        assert_eq!(finished.len(), size);
        for (mut client, server) in finished {
            let (mut server, mut flight) = (server.borrow_mut(), Vec::new());
            while server.wants_write() {
                server.write_tls(&mut flight).unwrap();
            }
            client.read_tls(&mut &flight[..]).unwrap();
            // It has checked the signature, and in TLS 1.3 the secret too.
            client.process_new_packets().unwrap();
            assert!(
                client.wants_write()
                    && client.is_handshaking() == (client.protocol_version() == Some(TLS12.version))
            );
        }
    }
    let mut stacks = Vec::from_iter((0..=kinds.len()).map(|_| Stack::take().unwrap()));
    assert!(stacks.iter_mut().all(|stack| stack.words().iter().all(|word| *word == 0)));
}

#[test]
fn too_few_are_left_to_aws_lc_and_no_secret_comes_twice() {
    let (lanes, mut seen) = (real().unwrap().kernel.lanes, HashSet::new());
    for (size, exchanged, signed) in
        [(1, 0, 0), (2, 0, 0), (3, 3, 3), (lanes + 2, lanes, lanes + 2), (lanes + 3, lanes + 3, lanes + 3)]
    {
        let results = run(real, vec![(); size], |()| {
            let exchange = suspend(|| Some(Operation::Exchange(Box::new(Exchange::new([0; 32], [9; 32])))));
            [
                exchange,
                suspend(|| Some(Operation::Sign(Box::new(Signing::new([1; 32], [2; 32], [[0; 32]; 2]))))),
            ]
        });
        assert_eq!(
            [0, 1].map(|kind| results.iter().filter(|each| each[kind].is_some()).count()),
            [exchanged, signed]
        );
        for result in results.into_iter().flatten().flatten() {
            assert!(seen.insert(match result {
                Operation::Exchange(job) => job.public,
                Operation::Sign(job) => job.r,
                _ => unreachable!(),
            }));
        }
    }
}

#[test]
fn the_groups_and_a_p256_key_take_their_results_from_the_kernel() {
    static MARKING: LazyLock<Choice> = LazyLock::new(|| with_arithmetic(Marking));
    let share = kx_group::X25519MLKEM768.start().unwrap().pub_key().to_vec();
    let key = certified(&PKCS_ECDSA_P256_SHA256).key;
    let results = run(
        || Some(&MARKING),
        vec![(share, key); 3],
        |(share, key)| {
            let [alone, hybrid] = [
                x25519().start_and_complete(&[9; 32]),
                group(NamedGroup::X25519MLKEM768).unwrap().start_and_complete(&share),
            ]
            .map(Result::unwrap);
            let point = kx_group::SECP256R1.start().unwrap().pub_key().to_vec();
            let secrets = [
                secp256r1().start_and_complete(&point).map(|completed| completed.secret),
                secp256r1().start().unwrap().complete(&point),
                x25519().start().unwrap().complete(&[9; 32]),
                Ok(alone.secret),
            ];
            secrets.into_iter().all(|secret| secret.unwrap().secret_bytes() == [1; 32])
                && hybrid.secret.secret_bytes()[32..] == [1; 32]
                && sign(&*key).ends_with(&[1; 32])
        },
    );
    assert_eq!(results, [true; 3]);
    assert!(with_arithmetic(Marking).tested().is_none());
    assert!(choice(plain_kernels().into_iter().next().unwrap()).tested().is_some());
}

#[test]
fn only_a_sound_kernel_in_a_batch_confirms_a_signature() {
    let key = certified(&PKCS_ECDSA_P256_SHA256).key;
    let (public, signer) =
        (key.public_key().unwrap().to_vec(), key.choose_scheme(&[SignatureScheme::ECDSA_NISTP256_SHA256]));
    let signature = signer.unwrap().sign(&[0]).unwrap();
    // The last of the curve's identifier, and then the point's form.
    let [other_curve, compressed] = [22, 26].map(|at| [&public[..at], &[3], &public[at + 1..]].concat());
    let claims =
        [(&public, 0), (&public, 1), (&other_curve, 0), (&public, 0), (&compressed, 0), (&public, 0)];
    let claims = Vec::from(claims.map(|(key, message)| (key.clone(), [message], signature.clone())));
    let confirm =
        |(key, message, signature): (Vec<u8>, [u8; 1], Vec<u8>)| confirm_in_batch(&key, &message, &signature);
    assert_eq!(run(real, claims.clone(), confirm), [true, false, false, true, false, true]);
    for choice in [panicking, || None] {
        assert_eq!(run(choice, claims.clone(), confirm), [false; 6]);
    }
    assert!(!confirm(claims[0].clone()) && run(real, claims[..1].into(), confirm) == [false]);
}

#[test]
fn rsa_keys_of_each_size_sign_by_each_scheme_in_lanes_and_with_fresh_blindings() {
    use aws_lc_rs::signature as lc;
    thread_local!(static FILLS: RefCell<Vec<(usize, usize)>> = const { RefCell::new(Vec::new()) });
    thread_local!(static BLINDINGS: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
    static COUNTING: LazyLock<Choice> = LazyLock::new(|| {
        with_rsa(|jobs| {
            sound_rsa()(jobs);
            FILLS.with_borrow_mut(|fills| fills.push((8 * jobs[0].key.size(), jobs.len())));
            BLINDINGS.with_borrow_mut(|all| all.extend(jobs.iter().flat_map(|job| job.blinding.iter())));
        })
    });
    let schemes = [
        (SignatureScheme::RSA_PSS_SHA256, &lc::RSA_PSS_2048_8192_SHA256),
        (SignatureScheme::RSA_PSS_SHA384, &lc::RSA_PSS_2048_8192_SHA384),
        (SignatureScheme::RSA_PSS_SHA512, &lc::RSA_PSS_2048_8192_SHA512),
        (SignatureScheme::RSA_PKCS1_SHA256, &lc::RSA_PKCS1_2048_8192_SHA256),
        (SignatureScheme::RSA_PKCS1_SHA384, &lc::RSA_PKCS1_2048_8192_SHA384),
        (SignatureScheme::RSA_PKCS1_SHA512, &lc::RSA_PKCS1_2048_8192_SHA512),
    ];
    let keys = PAIRS.each_ref().map(rsa_key);
    // Twice, since a key whose signature was wrong would have no lanes the second time.
    for _ in 0..2 {
        let all = schemes.iter().flat_map(|scheme| [0, 1, 2].map(|key| (keys[key].clone(), *scheme)));
        let holds = run(
            || Some(&COUNTING),
            all.collect(),
            |(key, (scheme, algorithm))| {
                let signer = key.choose_scheme(&[SignatureScheme::ED25519, scheme]).unwrap();
                let public = UnparsedPublicKey::new(algorithm, key.public_key().unwrap().to_vec());
                signer.scheme() == scheme
                    && public.verify(b"message", &signer.sign(b"message").unwrap()).is_ok()
            },
        );
        let fills = [4, 2].map(|fill| RsaKey::BITS.map(|bits| (bits, fill))).concat();
        assert_eq!((holds, FILLS.take()), (vec![true; 18], fills));
    }
    let blindings = BLINDINGS.take();
    assert_eq!(HashSet::<_>::from_iter(blindings.chunks(16)).len(), 2 * 6 * (256 + 384 + 512) / 16);
    let mut stacks = Vec::from_iter((0..=18).map(|_| Stack::take().unwrap()));
    assert!(stacks.iter_mut().all(|stack| stack.words().iter().all(|word| *word == 0)));
}

#[test]
fn a_wrong_rsa_signature_never_leaves_and_its_key_then_goes_to_aws_lc() {
    thread_local!(static CALLS: RefCell<usize> = const { RefCell::new(0) });
    static FAULTY: LazyLock<Choice> = LazyLock::new(|| {
        with_rsa(|jobs| {
            CALLS.with_borrow_mut(|calls| *calls += 1);
            sound_rsa()(jobs);
            jobs[1].number[100] ^= 1;
        })
    });
    let key = rsa_key(&PAIRS[0]);
    let public = UnparsedPublicKey::new(
        &aws_lc_rs::signature::RSA_PSS_2048_8192_SHA512,
        key.public_key().unwrap().to_vec(),
    );
    for _ in 0..2 {
        let signatures = run(|| Some(&FAULTY), vec![key.clone(); 4], |key| sign(&*key));
        assert!(signatures.iter().all(|signature| public.verify(b"message", signature).is_ok()));
        assert_eq!(HashSet::<_>::from_iter(signatures).len(), 4, "each has its own salt");
    }
    assert_eq!(CALLS.take(), 1);
}

#[test]
fn a_kernel_that_confirms_too_much_or_too_little_fails_its_self_test() {
    struct Biased(Kernel, bool);
    impl Arithmetic for Biased {
        fn exchange(&self, jobs: &mut [Box<Exchange>]) {
            self.0.exchange(jobs);
        }

        fn agree(&self, jobs: &mut [Box<Agreement>]) {
            self.0.agree(jobs);
        }

        fn sign(&self, jobs: &mut [Box<Signing>]) {
            self.0.sign(jobs);
        }

        fn verify(&self, jobs: &mut [Box<Verification>]) {
            jobs.iter_mut().for_each(|job| job.is_confirmed = self.1);
        }
    }
    for (kernel, verdict) in plain_kernels().into_iter().zip([true, false]) {
        assert!(with_arithmetic(Biased(kernel, verdict)).tested().is_none());
    }
}

#[test]
fn a_bad_share_gets_the_stock_error_and_the_others_their_secret() {
    type Answer = fn(&[u8]) -> Result<CompletedKeyExchange, rustls::Error>;
    fn as_in_tls12(
        group: &dyn SupportedKxGroup,
        share: &[u8],
    ) -> Result<CompletedKeyExchange, rustls::Error> {
        let started = group.start()?;
        let pub_key = started.pub_key().into();
        Ok(CompletedKeyExchange { group: group.name(), pub_key, secret: started.complete(share)? })
    }
    let mut answers: Vec<(Answer, _)> = vec![
        (|share| x25519().start_and_complete(share), kx_group::X25519),
        (|share| secp256r1().start_and_complete(share), kx_group::SECP256R1),
        (|share| as_in_tls12(x25519(), share), kx_group::X25519),
        (|share| as_in_tls12(secp256r1(), share), kx_group::SECP256R1),
        (|share| as_in_tls12(group(NamedGroup::secp384r1).unwrap(), share), kx_group::SECP384R1),
        (groups::with_aws_lc, kx_group::X25519MLKEM768),
    ];
    if graviola::util::is_cpu_supported() {
        answers.push((groups::with_graviola, kx_group::X25519MLKEM768));
    }
    for (ours, stock) in answers {
        let clients = Vec::from_iter((0..8).map(|_| stock.start().unwrap()));
        let good = clients[0].pub_key();
        let (head, one) = (&good[..good.len() - 32], [&[1][..], &[0; 31]].concat());
        let mut bad = vec![
            [head, &[0; 32]].concat(),
            [head, &one].concat(),
            good[1..].to_vec(),
            [good, &[0]].concat(),
            Vec::new(),
        ];
        // The forms that aws-lc reads and TLS does not allow: compressed, hybrid, and X25519 as a SubjectPublicKeyInfo.
        let sign = good[good.len() - 1] & 1;
        if good.len() % 2 == 1 {
            bad.extend([
                [&[2 | sign], &good[1..=good.len() / 2]].concat(),
                [&[6 | sign], &good[1..]].concat(),
            ]);
        }
        bad.push([b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x6e\x03\x21\x00", good].concat());
        // A coefficient of ML-KEM's that is not below its modulus.
        bad.extend((!head.is_empty()).then(|| [&[0xff; 2], &good[2..]].concat()));
        let shares =
            Vec::from_iter(bad.iter().cloned().chain(clients.iter().map(|client| client.pub_key().to_vec())));
        let mut results = run(real, shares, move |share| ours(&share)).into_iter();
        assert!(bad.iter().all(|share| ours(share).err() == stock.start_and_complete(share).err()));
        for (share, result) in bad.iter().zip(&mut results) {
            assert_eq!(result.err(), Some(stock.start_and_complete(share).err().unwrap()));
        }
        for (client, result) in clients.into_iter().zip(results.map(Result::unwrap)) {
            assert_eq!(
                client.complete(&result.pub_key).unwrap().secret_bytes(),
                result.secret.secret_bytes()
            );
        }
    }
}

#[test]
fn each_exchange_of_secp256r1_has_a_fresh_key_of_512_bits() {
    let point = kx_group::SECP256R1.start().unwrap().pub_key().to_vec();
    let mut jobs = vec![Box::new(Agreement::new([[0; 32]; 2], &point).unwrap()); 4];
    rounds::agree(real(), &mut jobs);
    assert_eq!(HashSet::<_>::from_iter(jobs.iter().flat_map(|job| job.private)).len(), 8);
}

#[test]
fn a_nonce_depends_on_the_key_the_digest_and_the_fresh_bytes() {
    let nonces = |draw| {
        let choice = Choice { draw, ..with_arithmetic(Marking) };
        let job = |(key, digest)| Box::new(Signing::new([key; 32], [digest; 32], [[0; 32]; 2]));
        let mut jobs = Vec::from([(0, 0), (1, 0), (0, 1)].map(job));
        rounds::sign(Some(&choice), &mut jobs);
        Vec::from_iter(jobs.iter().flat_map(|job| job.nonce))
    };
    let all = [nonces(|bytes| bytes.fill(0)), nonces(|bytes| bytes.fill(0)), nonces(|bytes| bytes.fill(1))];
    assert_eq!((&all[0], HashSet::<_>::from_iter(all.concat()).len()), (&all[1], 12));
}

#[test]
fn a_nonce_that_gives_no_signature_leaves_that_to_aws_lc() {
    static IDLE: LazyLock<Choice> = LazyLock::new(|| with_arithmetic(Idle));
    let key = certified(&PKCS_ECDSA_P256_SHA256).key;
    let info = key.public_key().unwrap();
    let public = UnparsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, &info[info.len() - 65..]);
    for signature in run(|| Some(&IDLE), vec![key.clone(); 3], |key| sign(&*key)) {
        public.verify(b"message", &signature).unwrap();
    }
}

#[test]
fn an_ml_kem_that_disagrees_with_aws_lc_is_not_used() {
    let wrong = |share: &[u8]| {
        groups::with_aws_lc(share).map(|right| CompletedKeyExchange { secret: vec![0; 64].into(), ..right })
    };
    assert!(groups::agrees_with_aws_lc(groups::with_aws_lc) && !groups::agrees_with_aws_lc(wrong));
}

#[test]
#[expect(unsafe_code, reason = "to look at what a drop leaves")]
fn a_job_is_wiped_when_it_is_dropped() {
    let agreement = Agreement::new([[7; 32]; 2], &[4; 65]).unwrap();
    let mut jobs = ManuallyDrop::new((
        Exchange::new([1; 32], [2; 32]),
        Signing::new([3; 32], [4; 32], [[5; 32]; 2]),
        agreement,
    ));
    (jobs.0.secret, jobs.2.secret) = ([6; 32], [8; 32]);
    // SAFETY: it is dropped once, and what is read afterwards is plain bytes.
    unsafe { ManuallyDrop::drop(&mut jobs) };
    assert_eq!([jobs.0.private, jobs.0.secret, jobs.1.key, jobs.1.nonce[0], jobs.1.nonce[1]], [[0; 32]; 5]);
    assert_eq!([jobs.2.private[0], jobs.2.private[1], jobs.2.secret], [[0; 32]; 3]);
}

#[test]
fn a_step_keeps_its_own_random_bytes_and_its_own_word_on_decryption() {
    let results = run(real, vec![Some(true), None, Some(false)], |decrypted| {
        let started_clean = random::LENT.get().is_none() && early_data::DECRYPTED.get().is_none();
        let (mut bytes, mut random) = ([0; 8], RandomBytes::EMPTY);
        random.lend(|| {
            fill_public(&mut bytes);
            early_data::DECRYPTED.set(decrypted);
            let mut copy = random::LENT.get().unwrap();
            suspend(|| Some(Operation::Slow));
            let mut expected = [0; 8];
            fill_public(&mut bytes);
            copy.lend(|| fill_public(&mut expected));
            started_clean && bytes == expected && early_data::DECRYPTED.take() == decrypted
        })
    });
    assert_eq!(results, [true; 3]);
}

#[test]
fn a_finished_step_is_given_at_once_a_slow_one_last_and_none_is_left_behind() {
    let (mut batch, log) = (batch(real), Rc::new(RefCell::new(Vec::new())));
    let keys = [Some(&PKCS_ECDSA_P384_SHA384), Some(&PKCS_ECDSA_P256_SHA256), None];
    for (number, key) in
        keys.map(|algorithm| algorithm.map(|each| certified(each).key)).into_iter().enumerate()
    {
        let log = log.clone();
        batch.start(number, move || {
            x25519().start_and_complete(&[9; 32]).unwrap();
            key.map(|key| sign(&*key));
            log.borrow_mut().push(number);
        });
    }
    assert_eq!((batch.finish_one(), log.take()), (Some(2), vec![2]));
    drop(batch);
    assert_eq!(log.take(), [1, 0]);
}

#[test]
fn nothing_suspends_aside_and_a_panic_there_stays_in_its_step() {
    let (mut batch, caught) = (batch(real), Rc::new(RefCell::new(false)));
    let noted = caught.clone();
    batch.start("waits", || drop(suspend(|| Some(Operation::Slow))));
    batch.start("aside", || drop(aside(|| suspend(|| Some(Operation::Slow)))));
    batch.start("panics", move || *noted.borrow_mut() = catch_unwind(|| aside(|| panic!())).is_err());
    assert!(suspend(|| unreachable!("this is no step")).is_none() && caught.take());
    assert_eq!(Vec::from_iter(std::iter::from_fn(|| batch.finish_one())), ["aside", "panics", "waits"]);
}

/// Gives the results in the order of the inputs.
fn run<I: 'static, R: 'static>(
    choice: fn() -> Option<&'static Choice>,
    inputs: Vec<I>,
    step: impl Fn(I) -> R + Copy + 'static,
) -> Vec<R> {
    let (mut batch, results) =
        (batch(choice), Vec::from_iter(inputs.iter().map(|_| Rc::new(RefCell::new(None)))));
    for (input, result) in inputs.into_iter().zip(results.clone()) {
        batch.start((), move || drop(result.replace(Some(step(input)))));
    }
    drop(batch);
    results.into_iter().map(|result| result.take().unwrap()).collect()
}

fn batch<T>(choice: fn() -> Option<&'static Choice>) -> Batch<T> {
    let mut batch = Batch::default();
    batch.choice = choice;
    batch
}

fn choice(kernel: Kernel) -> Choice {
    Choice { kernel, fewest: 3, fewest_on_p256_points: 3, draw: crate::fill_random }
}

fn real() -> Option<&'static Choice> {
    static BEST: LazyLock<Choice> = LazyLock::new(|| {
        choice(
            vector_kernels()
                .into_iter()
                .next()
                .unwrap_or_else(|| plain_kernels().into_iter().next().unwrap()),
        )
    });
    Some(&BEST)
}

/// It has its own threshold.
fn serving() -> Option<&'static Choice> {
    Choice::get()
}

fn x25519() -> &'static dyn SupportedKxGroup {
    group(NamedGroup::X25519).unwrap()
}

fn secp256r1() -> &'static dyn SupportedKxGroup {
    group(NamedGroup::secp256r1).unwrap()
}

fn panicking() -> Option<&'static Choice> {
    static PANICKING: LazyLock<Choice> = LazyLock::new(|| with_arithmetic(Panicking));
    Some(&PANICKING)
}

fn with_arithmetic(arithmetic: impl Arithmetic + 'static) -> Choice {
    choice(Kernel { name: "wrong", lanes: 4, sign_rsa: None, arithmetic: Box::new(arithmetic) })
}

fn with_rsa(sign: SignRsa) -> Choice {
    let idle = with_arithmetic(Idle);
    Choice { kernel: Kernel { sign_rsa: Some(sign), ..idle.kernel }, ..idle }
}

fn sound_rsa() -> SignRsa {
    real().unwrap().kernel.sign_rsa.or(signer::<plain::Wide>()).unwrap()
}

fn rsa_key(pair: &aws_lc_rs::signature::RsaKeyPair) -> Arc<dyn SigningKey> {
    Arc::new(rsa_key::Rsa::load(&pair.as_der().unwrap().as_ref().try_into().unwrap()).unwrap())
}

struct Marking;

impl Arithmetic for Marking {
    fn exchange(&self, jobs: &mut [Box<Exchange>]) {
        jobs.iter_mut().for_each(|job| job.secret = [1; 32]);
    }

    fn agree(&self, jobs: &mut [Box<Agreement>]) {
        jobs.iter_mut().for_each(|job| (job.secret, job.is_done) = ([1; 32], true));
    }

    fn sign(&self, jobs: &mut [Box<Signing>]) {
        jobs.iter_mut().for_each(|job| (job.r, job.s) = ([1; 32], [1; 32]));
    }

    fn verify(&self, _: &mut [Box<Verification>]) {}
}

struct Idle;

impl Arithmetic for Idle {
    fn exchange(&self, _: &mut [Box<Exchange>]) {}

    fn agree(&self, _: &mut [Box<Agreement>]) {}

    fn sign(&self, _: &mut [Box<Signing>]) {}

    fn verify(&self, _: &mut [Box<Verification>]) {}
}

struct Panicking;

impl Arithmetic for Panicking {
    fn exchange(&self, _: &mut [Box<Exchange>]) {
        std::panic::resume_unwind(Box::new(()))
    }

    fn agree(&self, _: &mut [Box<Agreement>]) {
        std::panic::resume_unwind(Box::new(()))
    }

    fn sign(&self, _: &mut [Box<Signing>]) {
        std::panic::resume_unwind(Box::new(()))
    }

    fn verify(&self, jobs: &mut [Box<Verification>]) {
        jobs.iter_mut().for_each(|job| job.is_confirmed = true);
        std::panic::resume_unwind(Box::new(()))
    }
}

fn certified(algorithm: &'static rcgen::SignatureAlgorithm) -> CertifiedKey {
    let key = rcgen::KeyPair::generate_for(algorithm).unwrap();
    let certificate = rcgen::CertificateParams::new(["a.test".into()]).unwrap().self_signed(&key).unwrap();
    CertifiedKey::new(vec![certificate.into()], ecdsa_key(&key.serialize_der().try_into().unwrap()).unwrap())
}

fn sign(key: &dyn SigningKey) -> Vec<u8> {
    let schemes = default_provider().signature_verification_algorithms.supported_schemes();
    key.choose_scheme(&schemes).unwrap().sign(b"message").unwrap()
}
