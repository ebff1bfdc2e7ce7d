//! Certificates, CRLs and staples that `serve` fetches, from Pebble, `openssl ocsp` and an HTTP server on loopback.

mod acme;
mod crls;
mod dns;
mod fleet;
mod ocsp;
mod odd_cas;
mod on_demand;
mod storage;

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use handclasp_tests::client::Client;
use handclasp_tests::pebble::Pebble;
use handclasp_tests::serve::{Process, Signal, Site, connect, inspect, under_load, wait_until};
use handclasp_tests::web::{Web, response};
use rustls::pki_types::CertificateDer;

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

/// The file of that name in the state folder.
fn stored(pebble: &Pebble, name: &str) -> Option<PathBuf> {
    files_below(&pebble.site.path("state")).into_iter().find(|file| file.ends_with(name))
}

fn config(pebble: &Pebble, in_acme: &str, at_top: &str) -> String {
    format!(
        "{at_top}\nacme: {{directory: '{}', accept_terms: true, ca_file: test-ca.crt, state_dir: state{in_acme}}}\n\
         ports: [{{name: p, listen: '{}', listeners: [{{certificates: [{{acme: [{NAME}]}}]}}]}}]",
        pebble.directory_url(),
        pebble.validated()
    )
}

fn served(pebble: &Pebble, name: &str) -> Option<CertificateDer<'static>> {
    served_at(pebble.validated(), name)
}

fn served_at(address: SocketAddr, name: &str) -> Option<CertificateDer<'static>> {
    Some(connect(&Client::default(), address, name).ok()?.conn.peer_certificates()?[0].clone())
}

#[track_caller]
fn await_certificate(
    pebble: &Pebble,
    name: &str,
    other_than: Option<&CertificateDer<'static>>,
) -> CertificateDer<'static> {
    let mut found = None;
    wait_until("a new certificate is served", || {
        found = served(pebble, name).filter(|leaf| Some(leaf) != other_than);
        found.is_some()
    });
    found.unwrap()
}
