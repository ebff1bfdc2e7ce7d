//! What the `fips` feature changes. It is a binary of its own because the feature changes the whole build.

use std::process::Command;

use handclasp::config::{CertificateConfig, ClientValidation, PortConfig, Source};
use handclasp::{Cipher, Engine, Group, KeyPair, Version};
use handclasp_tests::client::{Client, Offer};
use handclasp_tests::mtls::{Gate, client, crl};
use handclasp_tests::pki::Ca;
use handclasp_tests::serve::{Site, inspect};
use handclasp_tests::tools::openssl_with_ml_kem;
use serde_json::{Value, json};

#[test]
fn clients_are_verified_resumed_and_revoked() {
    let ca = Ca::new("clients");
    for &version in Version::ALL {
        let (gate, leaf) = (Gate::new(ClientValidation::require(ca.source())), ca.client("deck"));
        let client = client(version, &leaf);
        assert_eq!([gate.says(&client), gate.says(&client)], ["verified", "resumed verified"]);
        gate.set(ClientValidation::require(ca.source()).crl(crl(&ca, &[&leaf])));
        assert_eq!(gate.says(&client), "refused revoked");
    }
}

#[test]
fn only_what_is_approved_is_negotiated() {
    let site = site();
    let server = site.serve_yaml(&yaml("{}"), &[]);
    let ask = |offer: Offer| inspect(&offer.client(), server.address(), "a.test").ok();
    assert_eq!(ask(Offer::default()).unwrap()["group"], "X25519MLKEM768");
    assert_eq!(ask(Offer::groups(&[Group::X25519, Group::Secp256r1])).unwrap()["group"], "secp256r1");
    assert_eq!(ask(Offer::groups(&[Group::X25519])), None);

    let with = |ciphers: &[Cipher]| ask(Offer { ciphers: ciphers.to_vec(), ..Offer::default() });
    assert_eq!(
        with(&[Cipher::ChaCha20Poly1305, Cipher::Aes256Gcm]).unwrap()["cipher"],
        Cipher::Aes256Gcm.name()
    );
    assert_eq!([with(&[Cipher::ChaCha20Poly1305]), with(&[Cipher::EcdsaChaCha20Poly1305])], [None, None]);
}

#[test]
fn tls_1_2_needs_the_extended_master_secret() {
    let Some(openssl) = openssl_with_ml_kem() else { return };
    let server = site().serve_yaml(&yaml("{}"), &[]);
    let connects = |flags: &[&str]| {
        let mut command = Command::new(&openssl);
        command.args(["s_client", "-tls1_2", "-connect", &server.address().to_string()]).args(flags);
        command.output().unwrap().status.success()
    };
    assert_eq!([connects(&[]), connects(&["-no_ems"])], [true, false]);
}

#[test]
fn check_says_what_is_in_force_and_what_was_left_out() {
    let site = site();
    let check = |tls: &str| -> Value {
        site.write("handclasp.yaml", yaml(tls));
        site.run(&["check", "--json", "--config", "handclasp.yaml"]).1.parse().unwrap()
    };
    let plain = check("{}");
    let version = plain["fips_module"].as_str().unwrap();
    assert!(site.run(&["check", "--config", "handclasp.yaml"]).1.contains(&format!("AWS-LC FIPS {version}")));
    assert_eq!(plain["ports"][0]["tls"]["groups"], json!([["X25519MLKEM768"], ["secp256r1", "secp384r1"]]));
    assert!(!plain.to_string().contains("CHACHA") && !plain.to_string().contains("not_fips"), "{plain:#}");

    for (tls, severity) in [
        ("{groups: [X25519MLKEM768, X25519, P-256]}", "warning"),
        ("{ciphers: [ECDHE-ECDSA-CHACHA20-POLY1305, ECDHE-ECDSA-AES128-GCM-SHA256]}", "warning"),
        ("{groups: [X25519]}", "error"),
        ("{ciphers: [ECDHE-ECDSA-CHACHA20-POLY1305]}", "error"),
    ] {
        let report = check(tls);
        let found = report["diagnostics"].as_array().unwrap().iter().find(|each| each["code"] == "not_fips");
        assert_eq!(found.unwrap()["severity"], severity, "{tls}");
    }
}

#[test]
fn replicas_resume_each_other_s_tickets() {
    let site = site();
    assert_eq!(site.run(&["ticket-keys", "create", "keys"]).0, 0);
    let config = format!("tickets: {{key_file: keys}}\n{}", yaml("{}"));
    let (servers, client) = ([(); 2].map(|()| site.serve_yaml(&config, &[])), Client::default());
    let resumed =
        servers.map(|server| inspect(&client, server.address(), "a.test").unwrap()["resumed"].take());
    assert_eq!(resumed, [false, true]);
}

#[test]
fn an_encrypted_key_is_refused() {
    let Some(openssl) = openssl_with_ml_kem() else { return };
    let site = site();
    let mut command = Command::new(openssl);
    command.args(["pkcs8", "-topk8", "-passout", "pass:secret", "-in"]).arg(site.path("a.pem"));
    site.write("key", command.output().unwrap().stdout);
    let [chain, key] = ["a.pem", "key"].map(|name| std::fs::read(site.path(name)).unwrap());
    assert_eq!(KeyPair::from_encrypted(&chain, &key, "secret").unwrap_err().code(), "not_fips");

    let pair = CertificateConfig::pair(site.path("a.pem"), site.path("key"));
    let port = PortConfig::named("p").certificate(pair.password(Source::bytes("password", "secret")));
    let found = Engine::new(handclasp_tests::config([port])).unwrap_err();
    assert!(found.iter().any(|each| each.code() == "not_fips"), "{found}");
}

fn site() -> Site {
    let site = Site::new();
    site.write_leaf("a.pem", &Ca::new("ca").server(&["a.test"]));
    site
}

fn yaml(tls: &str) -> String {
    format!(
        "tls: {tls}\nports: [{{listen: '127.0.0.1:0', listeners: [{{certificates: [{{cert_file: a.pem}}]}}]}}]"
    )
}
