//! What comes before any key work.

use std::cell::LazyCell;
use std::hint::black_box;

use criterion::{BenchmarkId, Criterion};
use handclasp::internals::{HelloReader, Trie};
use handclasp::{Group, Hostname};
use handclasp_tests::client::Offer;
use handclasp_tests::pair::take_output;

use crate::flame::aside;
use crate::sizes::sizes;

pub(crate) fn hello(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("hello");
    let (hybrid, classical) = (Offer::default(), Offer::groups(&[Group::X25519]));
    let cases =
        [("hybrid", &hybrid, usize::MAX), ("classical", &classical, usize::MAX), ("bytewise", &hybrid, 1)];
    for (name, offer, segment) in cases {
        let wire = take_output(&mut offer.client().start("www.example.test"));
        group.bench_function(name, |bencher| {
            bencher.iter(|| {
                let mut reader = HelloReader::default();
                assert!(black_box(&wire).chunks(segment).any(|bytes| reader.push(bytes).unwrap()));
                let hello = reader.parse().unwrap();
                (
                    hello.sni().unwrap().unwrap(),
                    hello.version(handclasp::Version::Tls13),
                    hello.groups().count(),
                    hello.shares().count(),
                )
            })
        });
    }
}

pub(crate) fn trie(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("trie");
    for size in sizes([10, 1000, 100_000, 1_000_000]) {
        let host = |number: usize| format!("tenant-{number}.zone-{}.example.test", number % 100);
        let trie = LazyCell::new(|| {
            let mut trie = Trie::default();
            for number in 0..size {
                let pattern = if number % 2 == 0 { host(number) } else { format!("*.{}", host(number)) };
                *trie.slot(&pattern.parse().unwrap()) = Some(number);
            }
            trie
        });
        for (kind, prefix, parity, found) in
            [("exact", "", 0, true), ("wildcard", "www.", 1, true), ("miss", "www.", 0, false)]
        {
            // Scattered over the whole table, so that a large one is not measured from the cache.
            let name = |turn: usize| format!("{prefix}{}", host(turn * 7919 % (size / 2) * 2 + parity));
            let names = LazyCell::new(|| {
                Vec::<Hostname>::from_iter((0..size / 2).map(|turn| name(turn).parse().unwrap()))
            });
            let mut turn = 0;
            group.bench_function(BenchmarkId::new(kind, size), |bencher| {
                let (trie, names) = aside(|| (&*trie, &*names));
                bencher.iter(|| {
                    turn = if turn + 1 < names.len() { turn + 1 } else { 0 };
                    assert_eq!(trie.find(&names[turn]).most_specific().is_some(), found);
                })
            });
        }
    }
}
