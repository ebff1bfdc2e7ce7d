//! Data on an established connection.

use std::io::Write;
use std::time::Duration;

use criterion::{BenchmarkId, Criterion, Throughput};
use handclasp::Cipher;
use handclasp_tests::client::Offer;
use handclasp_tests::pair::{connect, take_output};

use crate::flame::{aside, timed};
use crate::handshakes::{NAME, open};

pub(crate) fn both_ways(criterion: &mut Criterion) {
    let mut benches = criterion.benchmark_group("records");
    let port = open(|port| port);
    for (name, cipher) in
        [("aes128", Cipher::Aes128Gcm), ("aes256", Cipher::Aes256Gcm), ("chacha20", Cipher::ChaCha20Poly1305)]
    {
        let client = Offer { ciphers: vec![cipher], ..Offer::only(cipher.version()) }.client();
        for size in [64, 16_384] {
            let (data, mut output) = (vec![7; size], Vec::new());
            benches.throughput(Throughput::Bytes(size as u64));
            benches.bench_function(BenchmarkId::new(format!("encrypt-{name}"), size), |bencher| {
                let mut pair = aside(|| connect(&port, &client, NAME).unwrap());
                bencher.iter(|| {
                    output.clear();
                    pair.server.encrypt(&data, &mut output).unwrap();
                })
            });
            benches.bench_function(BenchmarkId::new(format!("decrypt-{name}"), size), |bencher| {
                let mut pair = aside(|| connect(&port, &client, NAME).unwrap());
                bencher.iter_custom(|count| {
                    let mut total = Duration::ZERO;
                    // Several records at a time, or reading the clock would be much of a small one's cost.
                    for first in (0..count).step_by(BATCH) {
                        let records = BATCH.min((count - first) as usize);
                        let mut wire = aside(|| {
                            (0..records).for_each(|_| pair.client.writer().write_all(&data).unwrap());
                            take_output(&mut pair.client)
                        });
                        output.clear();
                        timed(&mut total, || {
                            pair.server.decrypt(&mut wire, &mut output, &mut Vec::new()).unwrap()
                        });
                        assert_eq!(output.len(), records * size);
                    }
                    total
                })
            });
        }
    }
}

const BATCH: usize = 8;
