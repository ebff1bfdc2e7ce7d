//! Hellos that wait together are answered together, and none is the worse for the others.

use std::io::{self, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use handclasp::config::{ClientValidation, Config, Limits, PortConfig, Source};
use handclasp::{FailureKind, Group, Version};
use handclasp_tests::client::{Client, Offer};
use handclasp_tests::pair::take_output;
use handclasp_tests::pki::{Ca, Leaf, ca_params, client_params};
use handclasp_tests::wire::{PATIENCE, Tls, can_batch, ping, tcp, wait_until};
use rustls::HandshakeKind;

use super::key_work::on_each_answer;
use super::waiting::{Answer, with_signer};
use super::{Driver, Plan, Rig, limits, port};

on_drivers!(
    [event_loop: EventLoop, tokio_accept: TokioAccept, tokio_current_thread: TokioCurrentThread]
    every_kind_of_hello_is_served_in_full_batches,
    second_hellos_and_the_shares_of_tls_1_2_are_batched_too,
    a_tls_1_2_flight_may_come_in_pieces_and_a_bad_share_in_one_fails_alone,
    each_client_of_a_batch_is_judged_as_itself,
    forgers_among_the_flights_of_a_batch_are_refused_and_the_rest_get_in,
    a_flight_sent_on_the_heels_of_a_hello_ends_the_batch,
    no_batch_passes_the_limit_or_the_budget_and_a_lone_client_has_none,
    slow_signatures_go_one_to_a_batch_and_resumptions_a_few,
    rsa_signatures_are_batched_where_they_have_lanes,
    a_bad_share_gets_the_alert_that_it_gets_alone_and_the_rest_are_served,
    those_who_leave_or_panic_in_a_batch_cost_the_others_nothing,
    those_who_are_shed_in_a_batch_cost_the_others_nothing,
    a_signer_is_still_called_on_its_pool,
);

#[test]
fn crowds_are_served_on_two_threads() {
    for driver in [Driver::TokioAcceptor, Driver::TokioListener] {
        let rig = serve(driver, port(), |_| {});
        wait_until("a crowd has met in a batch", || {
            let clients = (0..12).flat_map(|_| kinds(&rig, false));
            let mut crowd = Vec::from_iter(clients.map(|client| rig.dial(&client, "a.test")));
            crowd.iter_mut().for_each(|tls| tls.sock.write_all(&take_output(&mut tls.conn)).unwrap());
            crowd.iter_mut().for_each(|tls| ping(tls).unwrap());
            batches(&rig).is_empty() != can_batch()
        });
    }
}

fn every_kind_of_hello_is_served_in_full_batches(driver: Driver) {
    let rig = serve(driver, port(), |_| {});
    let mut crowd = crowd(&rig, (0..8).flat_map(|_| kinds(&rig, true)).collect(), "a.test");
    crowd.iter_mut().for_each(|tls| ping(tls).unwrap());
    let resumed = crowd.iter().filter(|tls| tls.conn.handshake_kind() == Some(HandshakeKind::Resumed));
    assert_eq!((resumed.count(), batches(&rig).last().copied()), (16, can_batch().then_some(16)));
}

fn second_hellos_and_the_shares_of_tls_1_2_are_batched_too(driver: Driver) {
    let tls12 = |groups: &[Group]| Offer { versions: vec![Version::Tls12], ..Offer::groups(groups) }.client();
    let kinds: [&dyn Fn() -> Client; 3] =
        [&retrying, &|| tls12(&[Group::X25519, Group::Secp256r1]), &|| tls12(&[Group::Secp256r1])];
    for client in kinds {
        let rig = serve(driver, port(), |_| {});
        let mut crowd = crowd(&rig, (0..16).map(|_| client()).collect(), "a.test");
        let batched = send_next_flights(&rig, &mut crowd, |_| {});
        crowd.iter_mut().for_each(|tls| ping(tls).unwrap());
        assert_eq!(batched() >= 8, can_batch(), "{}", batched());
    }
}

fn a_tls_1_2_flight_may_come_in_pieces_and_a_bad_share_in_one_fails_alone(driver: Driver) {
    let rig = serve(driver, port(), |_| {});
    let mut crowd = crowd(&rig, (0..12).map(|_| Offer::only(Version::Tls12).client()).collect(), "a.test");
    crowd.iter_mut().for_each(await_flight);
    let blocked = rig.block();
    let rests = Vec::from_iter(crowd.iter_mut().enumerate().map(|(at, tls)| {
        // Its first record ends with the 32 bytes of X25519.
        let mut flight = take_output(&mut tls.conn);
        let rest = flight.split_off(42);
        assert_eq!(flight[5..10], [16, 0, 0, 33, 32]);
        if at % 3 == 0 {
            flight[10..].fill(0);
        }
        tls.sock.write_all(&flight).unwrap();
        rest
    }));
    drop(blocked);
    for (at, (tls, rest)) in crowd.iter_mut().zip(rests).enumerate() {
        if at % 3 == 0 {
            let mut alert = [0; 7];
            io::Read::read_exact(&mut tls.sock, &mut alert).unwrap();
            assert_eq!(alert, [21, 3, 3, 0, 2, 2, 47]);
        } else {
            tls.sock.write_all(&rest).and_then(|()| ping(tls)).unwrap();
        }
    }
}

fn each_client_of_a_batch_is_judged_as_itself(driver: Driver) {
    let (ca, stranger) = (Ca::new("clients"), Ca::new("stranger"));
    let leaves = [ca.client("good"), ca.client("revoked"), stranger.client("stranger")];
    let trust = ClientValidation::require(ca.source()).crl(Source::bytes("crl", ca.crl(&[&leaves[1]])));
    let rig = serve(driver, port().client_validation(trust), |_| {});
    let clients = (0..18).map(|at| Offer::only(Version::ALL[at % 2]).client().presenting(&leaves[at % 3]));
    let clients = Vec::from_iter(clients);
    // The second time, those who got in resume.
    for kind in [HandshakeKind::Full, HandshakeKind::Resumed] {
        for (at, mut tls) in crowd(&rig, clients.clone(), "a.test").into_iter().enumerate() {
            let admitted = ping(&mut tls).ok().and_then(|()| tls.conn.handshake_kind());
            assert_eq!(admitted, (at % 3 == 0).then_some(kind), "client {at}");
        }
    }
    assert_eq!(batches(&rig).is_empty(), !can_batch());
}

fn forgers_among_the_flights_of_a_batch_are_refused_and_the_rest_get_in(driver: Driver) {
    let key = || rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    // The forger's CA has the name and the key identifier of the real one.
    let [ca, forger] = [(); 2].map(|()| {
        let mut params = ca_params("clients");
        params.key_identifier_method = rcgen::KeyIdMethod::PreSpecified(vec![1; 20]);
        Ca::with_key(params, None, key())
    });
    let below = Ca::with_key(ca_params("below"), Some(&ca), key());
    let issue = |ca: &Ca| ca.issue(client_params("deck"), &key());
    let (revoked, returning) = (issue(&ca), issue(&ca));
    let trust = ClientValidation::require(ca.source())
        .crl(Source::bytes("crl", ca.crl(&[&revoked]) + &below.crl(&[])));
    let rig = serve(driver, port().client_validation(trust), |_| {});
    for leaf in [&returning, &issue(&below)] {
        rig.open(&Client::default().presenting(leaf), "a.test");
        assert_eq!(rig.event(), "verified");
    }
    let keyless = Leaf { key_pem: key().serialize_pem(), ..returning.clone() };
    let leaf = |at| match at % 7 {
        0 => (issue(&forger), "refused unknown_issuer"),
        1 => (keyless.clone(), "refused bad_proof_of_possession"),
        2 => (revoked.clone(), "refused revoked"),
        3 => (issue(&below), "verified"),
        4 => (ca.client("with P-384"), "verified"),
        5 => (issue(&ca), "verified"),
        _ => (returning.clone(), "verified"),
    };
    let (leaves, mut expected): (Vec<_>, Vec<_>) = (0..56).map(leaf).unzip();
    let clients = leaves
        .iter()
        .zip(Version::ALL.iter().cycle())
        .map(|(leaf, version)| Offer::only(*version).client().presenting(leaf));
    let mut crowd = crowd(&rig, clients.collect(), "a.test");
    // Each closes behind its flight, which is no reason to drop it.
    let batched = send_next_flights(&rig, &mut crowd, |socket| socket.shutdown(Shutdown::Write).unwrap());
    for (Tls { conn, sock }, outcome) in crowd.iter_mut().zip(&expected) {
        let ended =
            std::iter::repeat_with(|| conn.read_tls(sock).map(|count| (count, conn.process_new_packets())));
        let alert = ended
            .map_while(Result::ok)
            .take_while(|(count, _)| *count > 0)
            .find_map(|(_, state)| state.err());
        assert_eq!(alert.is_none(), *outcome == "verified", "{outcome}: {alert:?}");
    }
    // Blocking the driver takes a client, which is refused.
    let events = std::iter::repeat_with(|| rig.event()).filter(|event| event != "refused refused");
    let mut events = Vec::from_iter(events.take(expected.len()));
    events.sort();
    expected.sort();
    assert_eq!(events, expected);
    assert_eq!((32..=56).contains(&batched()), can_batch(), "{}", batched());
}

fn await_flight(Tls { conn, sock }: &mut Tls) {
    while !conn.wants_write() {
        conn.read_tls(sock).unwrap();
        conn.process_new_packets().unwrap();
    }
}

/// Has them all waiting at once. The answer gives how many steps have been in batches since.
fn send_next_flights<'a>(
    rig: &'a Rig,
    crowd: &mut [Tls],
    then: fn(&TcpStream),
) -> impl Fn() -> usize + use<'a> {
    crowd.iter_mut().for_each(await_flight);
    let (_blocked, before) = (rig.block(), batches(rig).iter().sum::<usize>());
    for tls in crowd {
        tls.sock.write_all(&take_output(&mut tls.conn)).unwrap();
        then(&tls.sock);
    }
    move || batches(rig).iter().sum::<usize>() - before
}

fn a_flight_sent_on_the_heels_of_a_hello_ends_the_batch(driver: Driver) {
    let rig = serve(driver, port(), |_| {});
    let blocked = rig.block();
    let mut crowd = Vec::from_iter((0..8).map(|_| rig.dial(&Offer::only(Version::Tls12).client(), "a.test")));
    for tls in &mut crowd {
        tls.sock.write_all(&[take_output(&mut tls.conn), vec![22, 3, 3]].concat()).unwrap();
    }
    drop(blocked);
    crowd.iter_mut().for_each(|tls| assert!(tls.conn.read_tls(&mut tls.sock).unwrap() > 7));
    assert_eq!(batches(&rig), [0; 0]);
}

fn no_batch_passes_the_limit_or_the_budget_and_a_lone_client_has_none(driver: Driver) {
    let largest = |most, budget, at_once| {
        let rig =
            serve(driver, port(), |limits| (limits.key_work_batch, limits.handshake_budget) = (most, budget));
        for _ in 0..24 / at_once {
            crowd(&rig, fresh(at_once), "a.test").iter_mut().for_each(|tls| ping(tls).unwrap());
        }
        batches(&rig).last().copied()
    };
    assert_eq!(largest(5, PATIENCE, 24), can_batch().then_some(5));
    assert_eq!(
        [largest(1, PATIENCE, 24), largest(16, Duration::from_nanos(1), 24), largest(16, PATIENCE, 1)],
        [None; 3]
    );
}

fn slow_signatures_go_one_to_a_batch_and_resumptions_a_few(driver: Driver) {
    let slow = Ca::new("ca").server_with(&["a.test"], &rcgen::PKCS_ECDSA_P384_SHA384);
    let first = serve(driver, PortConfig::named("test").certificate(slow.certificate()), |_| {});
    // A runtime of its own, since hellos stop waiting for company on one where they found none.
    let (second, clients) = (driver.join(&first.engine, |_| Plan::ByListener), fresh(16));
    for (rig, largest) in [(first, None), (second, can_batch().then_some(4))] {
        crowd(&rig, clients.clone(), "a.test").iter_mut().for_each(|tls| ping(tls).unwrap());
        assert_eq!(batches(&rig).last().copied(), largest);
    }
}

fn rsa_signatures_are_batched_where_they_have_lanes(driver: Driver) {
    let leaf = Ca::new("ca").server_with(&["a.test"], &rcgen::PKCS_RSA_SHA256);
    let rig = serve(driver, PortConfig::named("test").certificate(leaf.certificate()), |_| {});
    let clients =
        [Version::Tls13, Version::Tls12].repeat(12).into_iter().map(|each| Offer::only(each).client());
    crowd(&rig, clients.collect(), "a.test").iter_mut().for_each(|tls| ping(tls).unwrap());
    let has_lanes = cfg_select! {
        target_arch = "x86_64" => can_batch() && is_x86_feature_detected!("avx512ifma"),
        _ => false,
    };
    let has_lanes = has_lanes && std::env::var_os("HANDCLASP_NO_AVX512").is_none();
    assert_eq!(batches(&rig).last().copied(), has_lanes.then_some(16));
}

fn a_bad_share_gets_the_alert_that_it_gets_alone_and_the_rest_are_served(driver: Driver) {
    let rig = serve(driver, port(), |_| {});
    // A point of low order, alone and in the hybrid, and a coefficient of ML-KEM's that is out of range.
    let spoilt = [
        (Group::X25519, 32, 0, 0),
        (Group::X25519MlKem768, 1216, 1184, 0),
        (Group::X25519MlKem768, 1216, 0, 0xff),
    ];
    let spoilt = spoilt.map(|(group, length, from, byte): (_, u16, usize, _)| {
        let mut hello = take_output(&mut Offer::groups(&[group]).client().start("a.test"));
        let head = [(length + 4).to_be_bytes(), group.code().to_be_bytes(), length.to_be_bytes()];
        let at = hello.windows(6).position(|bytes| bytes == head.as_flattened()).unwrap();
        hello[at + 6 + from..][..32].fill(byte);
        hello
    });
    let send =
        |hello: &Vec<u8>| Some(tcp(rig.address)).inspect(|socket| (&*socket).write_all(hello).unwrap());
    let alert = |mut socket: TcpStream| {
        Some([0; 7]).map(|mut alert| io::Read::read_exact(&mut socket, &mut alert).map(|()| alert).unwrap())
    };
    let alone = Vec::from_iter(spoilt.iter().filter_map(send).map(alert));

    let blocked = rig.block();
    let pairs = fresh(12).into_iter().zip(spoilt.iter().cycle());
    let (mut good, bad): (Vec<_>, Vec<_>) =
        pairs.map(|(client, hello)| (greet(&rig, &client, "a.test"), send(hello))).unzip();
    drop(blocked);
    good.iter_mut().for_each(|tls| ping(tls).unwrap());
    assert_eq!(Vec::from_iter(bad.into_iter().flatten().map(alert)), alone.repeat(4));
    assert_eq!((alone, batches(&rig).is_empty()), (vec![Some([21, 3, 3, 0, 2, 2, 47]); 3], !can_batch()));
}

fn those_who_leave_or_panic_in_a_batch_cost_the_others_nothing(driver: Driver) {
    let (rig, leaving) = (serve(driver, port(), |_| {}), Arc::new(Mutex::new(Vec::<TcpStream>::new())));
    let (sockets, mut answers) = (leaving.clone(), 0);
    on_each_answer(&rig, move || {
        answers += 1;
        if answers == 3 {
            sockets.lock().unwrap().iter().for_each(|socket| socket.shutdown(Shutdown::Both).unwrap());
            panic!("on purpose");
        }
    });
    let blocked = rig.block();
    let mut crowd = Vec::from_iter(fresh(16).iter().map(|client| greet(&rig, client, "a.test")));
    *leaving.lock().unwrap() = crowd.split_off(12).into_iter().map(|tls| tls.sock).collect();
    drop(blocked);
    assert!(crowd.iter_mut().filter_map(|tls| ping(tls).ok()).count() >= 11);
    rig.await_failures(FailureKind::Abandoned, 1);
    assert_eq!(batches(&rig).is_empty(), !can_batch());
}

fn those_who_are_shed_in_a_batch_cost_the_others_nothing(driver: Driver) {
    let rig = serve(driver, port(), |_| {});
    let (engine, mut answers) = (rig.engine.clone(), 0);
    on_each_answer(&rig, move || {
        answers += 1;
        if answers == 3 {
            let few = limits(|limits| limits.max_pending_handshakes = 8);
            assert!(!engine.reload(Config::builder().port(port()).limits(few).build().unwrap()).has_errors());
        }
    });
    let mut crowd = crowd(&rig, fresh(16), "a.test");
    wait_until("some are shed", || rig.port().stats().failed(FailureKind::TooManyHandshakes) >= 8);
    assert_eq!(crowd.iter_mut().filter_map(|tls| ping(tls).ok()).count(), 8);
    assert_eq!(batches(&rig).is_empty(), !can_batch());
}

fn a_signer_is_still_called_on_its_pool(driver: Driver) {
    let (port, requests) = with_signer(2);
    let rig = serve(driver, port, |_| {});
    let mut crowd = crowd(&rig, fresh(8), "hsm.test");
    (0..8).for_each(|_| requests.recv_timeout(PATIENCE).unwrap().send(Answer::Sign).unwrap());
    crowd.iter_mut().for_each(|tls| ping(tls).unwrap());
}

/// The budget is no limit, since a test's build is slow.
fn serve(driver: Driver, port: PortConfig, change: impl FnOnce(&mut Limits)) -> Rig {
    let mut limits = limits(|limits| limits.handshake_budget = PATIENCE);
    change(&mut limits);
    driver.serve_with(port, limits, |_| Plan::ByListener)
}

/// One client for each way through a hello.
fn kinds(rig: &Rig, some_resume: bool) -> Vec<Client> {
    let of = |version| Offer::only(version).client();
    let returning = [Version::Tls13, Version::Tls12].map(of).into_iter().filter(|_| some_resume);
    let returning = returning.inspect(|client| drop(rig.open(client, "a.test")));
    let groups = [Group::X25519MlKem768, Group::X25519, Group::Secp256r1]
        .map(|group| Offer::groups(&[group]).client());
    returning.chain(groups).chain([of(Version::Tls12), retrying()]).collect()
}

fn retrying() -> Client {
    Offer::groups(&[Group::X25519, Group::X25519MlKem768]).client()
}

fn fresh(count: usize) -> Vec<Client> {
    (0..count).map(|_| Client::default()).collect()
}

/// Their hellos are all there when the driver next looks.
fn crowd(rig: &Rig, clients: Vec<Client>, name: &str) -> Vec<Tls> {
    let _blocked = rig.block();
    clients.iter().map(|client| greet(rig, client, name)).collect()
}

fn greet(rig: &Rig, client: &Client, name: &str) -> Tls {
    let mut tls = rig.dial(client, name);
    tls.sock.write_all(&take_output(&mut tls.conn)).unwrap();
    tls
}

/// The size of each so far, smallest first.
fn batches(rig: &Rig) -> Vec<usize> {
    let counts = rig.engine.stats().key_work_batches;
    counts
        .into_iter()
        .enumerate()
        .flat_map(|(size, count)| std::iter::repeat_n(size, count as usize))
        .collect()
}
