//! Loading a configuration, loading it again unchanged, and finding a port in it.

use std::cell::LazyCell;

use criterion::{BatchSize, BenchmarkId, Criterion, Throughput};
use handclasp::Engine;
use handclasp::config::{ListenerConfig, PortConfig};
use handclasp_tests::pki::Ca;

use crate::flame::aside;
use crate::sizes::sizes;

pub(crate) fn build(criterion: &mut Criterion) {
    let mut benches = criterion.benchmark_group("snapshot");
    benches.sample_size(10);
    for size in sizes([1, 100, 10_000]) {
        let config = LazyCell::new(|| {
            let ca = Ca::new("ca");
            let certificates =
                (0..size).map(|number| ca.server(&[&format!("tenant-{number}.test")]).certificate());
            let listener = certificates.fold(ListenerConfig::new(), ListenerConfig::certificate);
            handclasp_tests::config([PortConfig::named("bench").listener(listener)])
        });
        let (copy, engine) =
            (|| aside(|| config.clone()), LazyCell::new(|| Engine::new(config.clone()).unwrap()));
        benches.throughput(Throughput::Elements(size as u64));
        benches.bench_function(BenchmarkId::new("build", size), |bencher| {
            bencher.iter_batched(copy, |config| Engine::new(config).unwrap(), BatchSize::PerIteration)
        });
        benches.bench_function(BenchmarkId::new("reload", size), |bencher| {
            let engine = aside(|| &*engine);
            bencher.iter_batched(
                copy,
                |config| assert!(!engine.reload(config).has_errors()),
                BatchSize::PerIteration,
            )
        });
    }
}

pub(crate) fn find_port(criterion: &mut Criterion) {
    let mut benches = criterion.benchmark_group("port");
    for size in sizes([10, 50_000]) {
        let engine = LazyCell::new(|| {
            let certificate = Ca::new("ca").server(&["a.test"]).certificate();
            let port = |number| PortConfig::named(format!("{number:05}")).certificate(certificate.clone());
            Engine::new(handclasp_tests::config((0..size).map(port))).unwrap()
        });
        benches.bench_function(BenchmarkId::new("last", size), |bencher| {
            let (engine, name) = (aside(|| &*engine), format!("{:05}", size - 1));
            bencher.iter(|| engine.port(&name).unwrap())
        });
    }
}
