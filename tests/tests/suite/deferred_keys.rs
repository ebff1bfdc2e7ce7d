//! A large folder, whose keys are checked after the start.

use std::fs;

use handclasp::config::{CertificateConfig, Config, PortConfig};
use handclasp::{Diagnostics, Engine};
use handclasp_tests::client::Client;
use handclasp_tests::pki::{Ca, Leaf};
use handclasp_tests::serve::Site;
use handclasp_tests::{config, pair, serve};
use rcgen::{PKCS_ECDSA_P256_SHA256, PKCS_ECDSA_P384_SHA384, PKCS_ECDSA_P521_SHA512, PKCS_ED25519};

#[test]
fn every_kind_of_key_is_served_before_and_after_its_check() {
    let (site, ca) = folder(1000);
    let kinds = [&PKCS_ECDSA_P256_SHA256, &PKCS_ECDSA_P384_SHA384, &PKCS_ECDSA_P521_SHA512, &PKCS_ED25519];
    let mut names = Vec::new();
    for (at, kind) in kinds.into_iter().enumerate() {
        for name in [format!("before{at}.test"), format!("after{at}.test")] {
            site.write_leaf(&format!("pairs/{name}.pem"), &ca.server_with(&[&name], kind));
            names.push(name);
        }
    }
    let engine = Engine::new(tenants(&site).defer_key_checks()).unwrap();
    assert!(names.iter().step_by(2).all(|name| serves(&engine, name)));
    assert_eq!(codes(engine.reload_files()), [""; 0]);
    assert!(names.iter().all(|name| serves(&engine, name)));
}

#[test]
fn a_damaged_key_fails_alone_and_the_next_reload_reports_it() {
    let (site, ca) = folder(1000);
    for name in ["used.test", "unused.test"] {
        write_damaged(&site, name, &ca.server(&[name]));
    }
    let stranger = Leaf { key_pem: ca.server(&["b.test"]).key_pem, ..ca.server(&["a.test"]) };
    site.write_leaf("pairs/a.pem", &stranger);

    let engine = Engine::new(tenants(&site).defer_key_checks()).unwrap();
    assert_eq!(codes(engine.diagnostics()), ["key_mismatch"]);
    assert_eq!(["used.test", "t7.test"].map(|name| serves(&engine, name)), [false, true]);
    let at_once = Engine::new(tenants(&site)).unwrap().diagnostics();
    assert!(engine.reload_files().iter().eq(&at_once));
    assert_eq!(codes(at_once), ["key_mismatch", "damaged_key", "damaged_key"]);
    assert_eq!(engine.ports()[0].certificates()[0].key_pairs().len(), 1000);
}

#[test]
fn no_unchecked_key_replaces_a_good_one_or_hides_in_a_small_folder() {
    let (site, ca) = folder(1000);
    let leaf = ca.server(&["a.test"]);
    site.write("pairs/a.test.crt", &leaf.chain_pem).write("pairs/a.test.key", &leaf.key_pem);
    let engine = Engine::new(tenants(&site).defer_key_checks()).unwrap();
    write_damaged(&site, "a.test", &leaf);
    assert_eq!(codes(engine.reload(tenants(&site).defer_key_checks())), ["damaged_key"]);
    assert!(serves(&engine, "a.test"));

    let (site, _) = folder(1);
    write_damaged(&site, "a.test", &leaf);
    assert_eq!(codes(Engine::new(tenants(&site).defer_key_checks()).unwrap().diagnostics()), ["damaged_key"]);
}

#[test]
fn the_commands_report_a_damaged_key_unasked() {
    let (site, ca) = folder(1000);
    write_damaged(&site, "a.test", &ca.server(&["a.test"]));
    let yaml = "ports: [{listen: '127.0.0.1:0', listeners: [{certificates: [{dir: pairs}]}]}]";
    for flags in [&[][..], &["--no-watch"]] {
        let server = site.serve_yaml(yaml, flags);
        serve::inspect(&Client::default(), server.address(), "t7.test").unwrap();
        server.wait_for_log("a.test.key");
    }
    let (status, out, errors) = site.write("checked.yaml", yaml).run(&["check", "--config", "checked.yaml"]);
    assert!(status != 0 && format!("{out}{errors}").contains("a.test.key"), "{out}{errors}");
}

fn folder(pairs: usize) -> (Site, Ca) {
    let (site, ca) = (Site::new(), Ca::new("CA"));
    for at in 0..pairs {
        site.write_leaf(&format!("pairs/t{at}.pem"), &ca.server(&[&format!("t{at}.test")]));
    }
    (site, ca)
}

/// Its private number is changed, and the public half that it states is left.
fn write_damaged(site: &Site, name: &str, leaf: &Leaf) {
    let mut der = leaf.key().secret_der().to_vec();
    let number = der.windows(5).position(|start| start == [2, 1, 1, 4, 32]).unwrap() + 5;
    der[number + 31] ^= 1;
    fs::write(site.path(&format!("pairs/{name}.crt")), &leaf.chain_pem).unwrap();
    fs::write(site.path(&format!("pairs/{name}.key")), der).unwrap();
}

fn tenants(site: &Site) -> Config {
    config([PortConfig::named("p").certificate(CertificateConfig::folder(site.path("pairs")))])
}

fn serves(engine: &Engine, name: &str) -> bool {
    pair::connect(&engine.ports()[0], &Client::default(), name).is_ok()
}

fn codes(found: Diagnostics) -> Vec<&'static str> {
    found.iter().map(|each| each.code()).collect()
}
