//! Certificates, CRLs and staples that `serve` fetches, from Pebble, `openssl ocsp` and an HTTP server on loopback.

mod acme;
mod crls;
mod ocsp;
mod on_demand;

use std::fs;
use std::path::{Path, PathBuf};

use handclasp_tests::client::Client;
use handclasp_tests::serve::{Process, Signal, Site, connect, inspect, under_load, wait_until};
use handclasp_tests::web::{Web, response};

const NAME: &str = "www.example.org";
const ADMIN: [&str; 2] = ["--admin=127.0.0.1:0", "--workers=1"];

fn fetches(server: &Process, kind: &str, result: &str) -> f64 {
    server.metric(&format!("fetches_total{{kind=\"{kind}\",result=\"{result}\"}}")).unwrap()
}

/// Has it fetch now, and waits until that has come to `result`.
#[track_caller]
fn refresh(server: &Process, kind: &str, result: &str) {
    let before = fetches(server, kind, result);
    server.signal(Signal::HUP);
    wait_until(&format!("one more {kind} fetch is {result}"), || fetches(server, kind, result) > before);
}

fn files_below(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_below(&path) } else { vec![path] }).collect()
}
