//! The server's side of a handshake. A real client answers it, off the clock.

use std::cell::LazyCell;
use std::thread;
use std::time::Duration;

use criterion::{BenchmarkId, Criterion};
use handclasp::config::{ClientMode, ClientValidation, PortConfig, Source};
use handclasp::{Group, Moment, Port, Profile, Session, Step, Version};
use handclasp_tests::client::{Client, Offer};
use handclasp_tests::pair::{deliver, take_output};
use handclasp_tests::pki::{Ca, Leaf};
use rustls::client::Resumption;

use crate::flame::{aside, timed};
use crate::sizes::sizes;

pub(crate) fn groups(criterion: &mut Criterion) {
    let mut benches = criterion.benchmark_group("group");
    let port = open(|port| port.profile(Profile::intermediate().with_groups([Group::ALL.iter().copied()])));
    for group in Group::ALL {
        let client = forgetful(&Offer::groups(&[*group]));
        let fits = |session: &Session| session.group() == Some(*group) && !session.hello_retry();
        benches
            .bench_function(group.name(), |b| b.iter_custom(|count| run(&port, &client, count, || {}, fits)));
    }
    let (port, client) =
        (open(|port| port), forgetful(&Offer::groups(&[Group::X25519, Group::X25519MlKem768])));
    benches.bench_function("retry", |b| {
        b.iter_custom(|count| run(&port, &client, count, || {}, Session::hello_retry))
    });
}

pub(crate) fn keys(criterion: &mut Criterion) {
    let mut benches = criterion.benchmark_group("key");
    for (name, algorithm) in [
        ("p256", &rcgen::PKCS_ECDSA_P256_SHA256),
        ("p384", &rcgen::PKCS_ECDSA_P384_SHA384),
        ("p521", &rcgen::PKCS_ECDSA_P521_SHA512),
        ("ed25519", &rcgen::PKCS_ED25519),
        ("rsa2048", &rcgen::PKCS_RSA_SHA256),
    ] {
        let certificate = Ca::new("ca").server_with(&[NAME], algorithm).certificate();
        let port = handclasp_tests::port(PortConfig::named("bench").certificate(certificate));
        let client = forgetful(&Offer::default());
        benches.bench_function(name, |b| b.iter_custom(|count| run(&port, &client, count, || {}, is_full)));
    }
}

pub(crate) fn clients(criterion: &mut Criterion) {
    let mut benches = criterion.benchmark_group("client");
    let (ca, stranger) = (Ca::new("ca"), Ca::new("stranger"));
    for (name, mode, issuer, renews, status) in [
        ("none", ClientMode::None, None, false, "none"),
        ("optional-anonymous", ClientMode::Optional, None, false, "none"),
        ("optional-returning", ClientMode::Optional, Some(&ca), false, "verified"),
        ("require-returning", ClientMode::Require, Some(&ca), false, "verified"),
        ("require-never-seen", ClientMode::Require, Some(&ca), true, "verified"),
        ("insecure-fallback-untrusted", ClientMode::InsecureFallback, Some(&stranger), false, "unverified"),
    ] {
        let validation = ClientValidation::new(mode);
        let validation = if mode == ClientMode::None { validation } else { validation.ca(ca.source()) };
        let (port, client) = (open(|port| port.client_validation(validation)), forgetful(&Offer::default()));
        let issue = || client.present(issuer.map(|issuer| issuer.client("client")).as_ref());
        issue();
        let fits = |session: &Session| session.client().status() == status;
        benches.bench_function(name, |b| {
            b.iter_custom(|count| {
                run(
                    &port,
                    &client,
                    count,
                    || {
                        if renews {
                            issue()
                        }
                    },
                    fits,
                )
            })
        });
    }
}

pub(crate) fn resumption(criterion: &mut Criterion) {
    let mut benches = criterion.benchmark_group("resumed");
    let ca = Ca::new("ca");
    for version in Version::ALL {
        let anonymous = (open(|port| port), Offer::only(*version).client());
        let validated = (
            open(|port| port.client_validation(ClientValidation::require(ca.source()))),
            Offer::only(*version).client().presenting(&ca.client("client")),
        );
        for (name, (port, client)) in [("anonymous", anonymous), ("certificate", validated)] {
            run(&port, &client, 1, || {}, is_full);
            benches.bench_function(BenchmarkId::new(name, version.name()), |b| {
                b.iter_custom(|count| run(&port, &client, count, || {}, Session::resumed))
            });
        }
    }
}

/// Each client is new, so that no cache can spare the lookup.
pub(crate) fn crls(criterion: &mut Criterion) {
    let mut benches = criterion.benchmark_group("crl");
    let (ca, client) = (Ca::new("ca"), forgetful(&Offer::default()));
    for size in sizes([0, 1000, 500_000]) {
        let port = LazyCell::new(|| {
            let revoked = Vec::from_iter((0..size as u64).map(|number| Leaf {
                chain: Vec::new(),
                chain_pem: String::new(),
                key_pem: String::new(),
                serial: (u64::MAX - number).into(),
            }));
            let crl = Source::bytes("crl", ca.crl(&Vec::from_iter(&revoked)));
            open(|port| port.client_validation(ClientValidation::require(ca.source()).crl(crl)))
        });
        let issue = || client.present(Some(&ca.client("client")));
        benches.bench_function(BenchmarkId::from_parameter(size), |b| {
            let port = aside(|| &*port);
            b.iter_custom(|count| {
                run(port, &client, count, issue, |session| session.client().verified().is_some())
            })
        });
    }
}

/// The time for one handshake while one thread uses a port, while two do, and while two have an engine each.
pub(crate) fn threads(criterion: &mut Criterion) {
    let mut benches = criterion.benchmark_group("threads");
    let ca = Ca::new("ca");
    let validation = ClientValidation::new(ClientMode::Optional).ca(ca.source());
    let [one, other] = [(); 2].map(|()| open(|port| port.client_validation(validation.clone())));
    // Both threads send the same certificate, so they meet in one entry of the chain cache.
    for (name, leaf) in [("anonymous", None), ("returning", Some(ca.client("client")))] {
        for (how, ports) in [("1", &[&one][..]), ("2", &[&one, &one]), ("apart", &[&one, &other])] {
            let work = |port, count| {
                let client = forgetful(&Offer::default());
                client.present(leaf.as_ref());
                run(port, &client, count, || {}, is_full)
            };
            benches.bench_function(BenchmarkId::new(name, how), |b| {
                b.iter_custom(|count| {
                    thread::scope(|scope| {
                        let running =
                            Vec::from_iter(ports.iter().map(|port| scope.spawn(move || work(port, count))));
                        running.into_iter().map(|thread| thread.join().unwrap()).sum::<Duration>()
                            / ports.len() as u32
                    })
                })
            });
        }
    }
}

/// A port with a P-256 certificate, and what `configure` adds.
pub(crate) fn open(configure: impl FnOnce(PortConfig) -> PortConfig) -> Port {
    let certificate = Ca::new("ca").server(&[NAME]).certificate();
    handclasp_tests::port(configure(PortConfig::named("bench").certificate(certificate)))
}

/// The server's time for `count` handshakes, each of which must be of the kind that `fits`.
fn run(
    port: &Port,
    client: &Client,
    count: u64,
    prepare: impl Fn(),
    fits: impl Fn(&Session) -> bool,
) -> Duration {
    let mut total = Duration::ZERO;
    for _ in 0..count {
        aside(&prepare);
        let mut peer = aside(|| client.start(NAME));
        let mut step = timed(&mut total, || Step::Pending(port.handshake(None, Moment::now())));
        while let Step::Pending(handshake) = step {
            let (mut flight, mut answer) = (aside(|| take_output(&mut peer)), Vec::new());
            step = timed(&mut total, || {
                match handshake.receive(&mut flight, Moment::now(), &mut answer).unwrap() {
                    Step::Hello(hello) => Step::Pending(hello.accept(Moment::now(), &mut answer).unwrap()),
                    step => step,
                }
            });
            aside(|| deliver(&mut peer, &answer, &mut Vec::new()).unwrap());
        }
        assert!(matches!(&step, Step::Done(connection) if fits(connection.session())), "{step:?}");
        timed(&mut total, || drop(step));
        aside(|| drop(peer));
    }
    total
}

fn forgetful(offer: &Offer) -> Client {
    let mut client = offer.client();
    client.config.resumption = Resumption::disabled();
    client
}

fn is_full(session: &Session) -> bool {
    !session.resumed() && !session.hello_retry()
}

pub(crate) const NAME: &str = "bench.test";
