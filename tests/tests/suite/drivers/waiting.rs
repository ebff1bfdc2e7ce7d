//! Handshakes that wait for the embedder: for its signer, or for its word on a client.

use std::error::Error;
use std::io::Write;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::thread;

use handclasp::config::{CertificateConfig, ClientValidation, PortConfig};
use handclasp::{FailureKind, Group, KeyPair, SignatureScheme, Signer, SignerPool, Version};
use handclasp_tests::client::{Client, Offer};
use handclasp_tests::mtls::client;
use handclasp_tests::pair::take_output;
use handclasp_tests::pki::{Ca, Leaf};
use handclasp_tests::wire::{PATIENCE, ping};
use rustls::crypto::aws_lc_rs::sign::any_supported_type;

use super::{Driver, Plan, assert_closed, hello, impatient, limits, port};

on_every_driver!(
    a_signer_serves_each_version_and_is_not_asked_on_resumption,
    signatures_overlap_up_to_the_pool_s_size_while_others_are_served,
    a_signer_that_fails_or_panics_costs_one_handshake,
    a_signer_that_hangs_meets_the_deadline,
    a_full_queue_refuses_at_once,
    a_hook_only_narrows_and_runs_on_resumption_and_after_a_reload,
    a_hook_may_answer_later_while_others_are_served,
    a_client_that_is_revoked_while_a_hook_thinks_is_refused,
    a_hook_that_never_answers_meets_the_deadline,
    no_one_passes_through_a_port_with_a_hook,
);

fn a_signer_serves_each_version_and_is_not_asked_on_resumption(driver: Driver) {
    let (port, requests) = with_signer(1);
    let rig = driver.serve(port);
    let retrying = Offer::groups(&[Group::X25519, Group::X25519MlKem768]).client();
    for client in [client(Version::Tls12, None), client(Version::Tls13, None), retrying] {
        thread::scope(|scope| {
            scope.spawn(|| visit_hsm(rig.address, &client));
            requests.recv_timeout(PATIENCE).unwrap().send(Answer::Sign).unwrap();
        });
        assert_eq!(rig.event(), "none");
        rig.open(&client, "hsm.test");
        assert_eq!(rig.event(), "resumed none");
    }
}

fn signatures_overlap_up_to_the_pool_s_size_while_others_are_served(driver: Driver) {
    let (port, requests) = with_signer(3);
    let rig = driver.serve(port);
    thread::scope(|scope| {
        (0..4).for_each(|_| drop(scope.spawn(|| visit_hsm(rig.address, &Client::default()))));
        let signing = [(); 3].map(|()| requests.recv_timeout(PATIENCE).unwrap());
        rig.await_connections(4);
        rig.open(&Client::default(), "a.test");
        assert!(requests.try_recv().is_err(), "a fourth signs on three threads");
        signing.iter().for_each(|request| request.send(Answer::Sign).unwrap());
        requests.recv_timeout(PATIENCE).unwrap().send(Answer::Sign).unwrap();
    });
}

fn a_signer_that_fails_or_panics_costs_one_handshake(driver: Driver) {
    let (port, requests) = with_signer(1);
    let rig = driver.serve(port);
    thread::spawn(move || {
        for answer in [Answer::Fail, Answer::Panic, Answer::Sign] {
            requests.recv().unwrap().send(answer).unwrap();
        }
    });
    assert!(ping(&mut rig.dial(&Client::default(), "hsm.test")).is_err());
    assert!(ping(&mut rig.dial(&Client::default(), "hsm.test")).is_err());
    rig.await_failures(FailureKind::SignerFailed, 2);
    rig.open(&Client::default(), "hsm.test");
}

fn a_signer_that_hangs_meets_the_deadline(driver: Driver) {
    let (port, _requests) = with_signer(1);
    let rig = driver.serve_with(port, impatient(), |_| Plan::ByListener);
    assert!(ping(&mut rig.dial(&Client::default(), "hsm.test")).is_err());
    rig.await_failures(FailureKind::SignerTimeout, 1);
    rig.await_connections(0);
}

fn a_full_queue_refuses_at_once(driver: Driver) {
    let (port, requests) = with_signer(1);
    let rig = driver.serve_with(port, limits(|_| {}), |_| Plan::ByListener);
    let _signing = (rig.sending(&hello("hsm.test")), requests.recv_timeout(PATIENCE).unwrap());
    let _waiting = [(); 66].map(|()| rig.sending(&hello("hsm.test")));
    rig.await_failures(FailureKind::SignerBusy, 2);
    rig.open(&Client::default(), "a.test");
}

fn a_hook_only_narrows_and_runs_on_resumption_and_after_a_reload(driver: Driver) {
    let ca = Ca::new("ca");
    for &version in Version::ALL {
        let validating = || port().client_validation(ClientValidation::require(ca.source()));
        let (rig, welcome) = (driver.serve(validating()), Arc::new(AtomicBool::new(true)));
        let (deck, is_welcome) = (client(version, &ca.client("deck")), welcome.clone());
        rig.port().authorize(|_| true);
        rig.port().authorize(move |_| is_welcome.load(SeqCst));
        let visit = |client| (ping(&mut rig.dial(client, "a.test")).is_ok(), rig.event());
        let stranger = client(version, None);
        assert!(!visit(&stranger).0);
        assert!(visit(&deck).0);
        assert!(visit(&deck).1.starts_with("resumed"));
        welcome.store(false, SeqCst);
        assert_eq!(visit(&deck), (false, "refused not_authorized".to_owned()));
        rig.reload(validating(), |_| {});
        assert_eq!(visit(&deck), (false, "refused not_authorized".to_owned()));
    }
}

fn a_hook_may_answer_later_while_others_are_served(driver: Driver) {
    let rig = driver.serve(port());
    let questions = ask_about_slow(&rig.port());
    for admit in [true, false] {
        thread::scope(|scope| {
            // Its data comes with its last flight, and must wait too.
            let visit = scope.spawn(|| {
                ping(&mut handclasp_tests::wire::dial(rig.address, &Client::default(), "slow.test"))
            });
            let answer = questions.recv_timeout(PATIENCE).unwrap();
            rig.open(&Client::default(), "a.test");
            assert!(!visit.is_finished());
            answer.send(admit).unwrap();
            assert_eq!(visit.join().unwrap().is_ok(), admit);
        });
    }
}

fn a_client_that_is_revoked_while_a_hook_thinks_is_refused(driver: Driver) {
    let (ca, base) = (Ca::new("ca"), port());
    let (deck, validation) = (ca.client("deck"), ClientValidation::require(ca.source()));
    let rig = driver.serve(base.clone().client_validation(validation.clone()));
    let questions = ask_about_slow(&rig.port());
    let mut tls = rig.dial(&client(Version::Tls13, &deck), "slow.test");
    tls.conn.complete_io(&mut tls.sock).unwrap();
    tls.sock.write_all(&take_output(&mut tls.conn)).unwrap();
    let answer = questions.recv_timeout(PATIENCE).unwrap();
    rig.reload(base.client_validation(validation.crl(handclasp_tests::mtls::crl(&ca, &[&deck]))), |_| {});
    answer.send(true).unwrap();
    assert_eq!((ping(&mut tls).is_ok(), &*rig.event()), (false, "refused revoked"));
}

fn a_hook_that_never_answers_meets_the_deadline(driver: Driver) {
    let rig = driver.serve_with(port(), impatient(), |_| Plan::ByListener);
    rig.port().authorize_async(|_| std::future::pending());
    let mut tls = rig.dial(&Client::default(), "a.test");
    assert!(ping(&mut tls).is_err());
    assert_closed(&mut tls.sock);
    rig.await_failures(FailureKind::Timeout, 1);
}

fn no_one_passes_through_a_port_with_a_hook(driver: Driver) {
    let rig = driver.serve_with(port(), limits(|_| {}), |_| Plan::Passthrough);
    rig.port().authorize(|_| true);
    assert_closed(&mut rig.sending(&hello("a.test")));
    assert_eq!(rig.event(), "refused wrong_mode");
}

#[test]
fn a_signer_with_another_key_is_refused_at_load() {
    let [leaf, other] = [(); 2].map(|()| Ca::new("ca").server(&["a.test"]));
    let signer = Remote { leaf: other, requests: mpsc::channel().0 };
    let fault =
        KeyPair::from_signer(leaf.chain_pem.as_bytes(), signer, &SignerPool::new(1).unwrap()).unwrap_err();
    assert_eq!(fault.code(), "key_mismatch");
}

fn visit_hsm(address: std::net::SocketAddr, client: &Client) {
    ping(&mut handclasp_tests::wire::dial(address, client, "hsm.test")).unwrap();
}

/// Admits every name but `slow.test`, for which the test is asked.
fn ask_about_slow(port: &handclasp::Port) -> mpsc::Receiver<tokio::sync::oneshot::Sender<bool>> {
    let (ask, questions) = mpsc::channel();
    port.authorize_async(move |session| {
        let ask = ask.clone();
        async move {
            let (answer, answered) = tokio::sync::oneshot::channel();
            session.sni().unwrap().as_str() != "slow.test"
                || ask.send(answer).is_ok() && answered.await == Ok(true)
        }
    });
    questions
}

/// The usual port, and `hsm.test` with a signer that asks the test what to do.
pub(super) fn with_signer(threads: usize) -> (PortConfig, mpsc::Receiver<mpsc::Sender<Answer>>) {
    let (leaf, (requests, received)) = (Ca::new("ca").server(&["hsm.test"]), mpsc::channel());
    let signer = Remote { leaf: leaf.clone(), requests };
    let pair = KeyPair::from_signer(leaf.chain_pem.as_bytes(), signer, &SignerPool::new(threads).unwrap());
    (port().certificate(CertificateConfig::key_pair(pair.unwrap())), received)
}

struct Remote {
    leaf: Leaf,
    requests: mpsc::Sender<mpsc::Sender<Answer>>,
}

pub(super) enum Answer {
    Sign,
    Fail,
    Panic,
}

impl Signer for Remote {
    fn sign(&self, scheme: SignatureScheme, message: &[u8]) -> Result<Vec<u8>, Box<dyn Error + Send + Sync>> {
        // On any other thread it is the trial at load, or a fault that the test then waits for in vain.
        if thread::current().name() == Some("handclasp-sign") {
            let (answer, answered) = mpsc::channel();
            self.requests.send(answer).map_err(|_| "the test has ended")?;
            match answered.recv()? {
                Answer::Sign => {}
                Answer::Fail => return Err("the device is on fire".into()),
                Answer::Panic => panic!("on purpose"),
            }
        }
        Ok(any_supported_type(&self.leaf.key())?
            .choose_scheme(&[scheme.code().into()])
            .unwrap()
            .sign(message)?)
    }
}
