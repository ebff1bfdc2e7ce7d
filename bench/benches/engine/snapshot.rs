//! Loading a configuration, and loading it again unchanged.

use std::cell::LazyCell;

use criterion::{BatchSize, BenchmarkId, Criterion, Throughput};
use handclasp::Engine;
use handclasp::config::{ListenerConfig, PortConfig};
use handclasp_tests::pki::Ca;

use crate::flame::aside;

pub(crate) fn build(criterion: &mut Criterion) {
    let mut benches = criterion.benchmark_group("snapshot");
    benches.sample_size(10);
    for size in crate::sizes([1, 100, 10_000]) {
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
