//! The mode table, and what a client and an embedder each learn from it.

use std::time::{Duration, SystemTime};

use handclasp::config::{Allow, ClientMode, ClientValidation, Config, PortConfig, Source};
use handclasp::{Engine, FailureKind, Version};
use handclasp_tests::mtls::{Gate, NAME, client, crl, expiring, outcome, port_config};
use handclasp_tests::pair::connect;
use handclasp_tests::pki::{Ca, DAY, Leaf, client_params};
use rcgen::{ExtendedKeyUsagePurpose, KeyPair, SanType};
use rustls::AlertDescription::{self, *};

fn without_its_key(leaf: &Leaf) -> Leaf {
    Leaf { key_pem: KeyPair::generate().unwrap().serialize_pem(), ..leaf.clone() }
}

#[test]
fn the_mode_table_holds_full_and_resumed_cold_and_warm() {
    let ca = Ca::new("ca");
    let (valid, revoked) = (ca.client("deck"), ca.client("deck"));
    let foreign = Ca::new("other").client("deck");
    let expired = expiring(&ca, "deck", SystemTime::now() - DAY / 2);
    let stranger = ca.client("stranger");
    let copies = [&valid, &foreign].map(without_its_key);
    let keyless = "refused bad_proof_of_possession";
    // Under optional, require and insecure-fallback. The copy follows its original into a warm cache.
    let table: [(Option<&Leaf>, [&str; 3], Option<AlertDescription>); 8] = [
        (None, ["none", "refused no_certificate", "none"], Some(CertificateRequired)),
        (Some(&valid), ["verified"; 3], None),
        (
            Some(&foreign),
            ["refused unknown_issuer", "refused unknown_issuer", "unverified unknown_issuer"],
            Some(UnknownCA),
        ),
        (
            Some(&expired),
            ["refused expired", "refused expired", "unverified expired"],
            Some(CertificateExpired),
        ),
        (
            Some(&revoked),
            ["refused revoked", "refused revoked", "unverified revoked"],
            Some(CertificateRevoked),
        ),
        (
            Some(&stranger),
            ["refused not_allowed", "refused not_allowed", "unverified not_allowed"],
            Some(AccessDenied),
        ),
        (Some(&copies[0]), [keyless; 3], Some(DecryptError)),
        (Some(&copies[1]), ["refused unknown_issuer", "refused unknown_issuer", keyless], None),
    ];
    let modes = [ClientMode::Optional, ClientMode::Require, ClientMode::InsecureFallback, ClientMode::None];
    for (column, mode) in modes.into_iter().enumerate() {
        let validation = match mode {
            ClientMode::None => ClientValidation::default(),
            _ => ClientValidation::new(mode)
                .ca(ca.source())
                .crl(crl(&ca, &[&revoked]))
                .allow(Allow::new().subject("CN=deck")),
        };
        for &version in Version::ALL {
            let warm = Gate::new(validation.clone());
            for (leaf, expected, alert) in table {
                let expected = expected.get(column).copied().unwrap_or("none");
                for gate in [&Gate::new(validation.clone()), &warm, &warm] {
                    let client = client(version, leaf);
                    let [first, second] = [(); 2].map(|()| gate.meet(&client).finish());
                    assert_eq!(outcome(&first), expected, "{mode} {version}");
                    match (&first, &second) {
                        (Ok(full), Ok(resumed)) => {
                            assert!(resumed.session().resumed(), "{mode} {version} {expected}");
                            assert_eq!(full.session().client(), resumed.session().client());
                        }
                        (Err(refused), Err(_)) => {
                            assert_eq!(outcome(&second), expected);
                            assert!(refused.alert().is_some());
                            assert!(alert.is_none() || alert == refused.alert(), "{refused:?}");
                        }
                        _ => panic!("{mode} {version}: {expected}, then {}", outcome(&second)),
                    }
                }
            }
        }
    }
}

#[test]
fn a_refusal_has_its_alert_reason_subject_and_serial() {
    let ca = Ca::new("ca");
    let issue = |adjust: fn(&mut rcgen::CertificateParams)| {
        let mut params = client_params("line\nbreak");
        params.serial_number = Some(0xbeef.into());
        params.not_after = params.not_before + 2 * DAY;
        adjust(&mut params);
        ca.issue(params, &KeyPair::generate().unwrap())
    };
    let mut padded = issue(|_| {});
    padded.chain = vec![padded.chain[0].clone(); 11];
    let cases = [
        (issue(|params| params.not_before = params.not_after - DAY / 2), "not_yet_valid", CertificateExpired),
        (issue(|params| params.not_after += 30 * DAY), "lifetime_too_long", AccessDenied),
        (
            issue(|params| params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth]),
            "wrong_key_usage",
            UnsupportedCertificate,
        ),
        (
            issue(|params| params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained)),
            "ca_as_client",
            BadCertificate,
        ),
        (padded, "chain_too_large", BadCertificate),
    ];
    let gate = Gate::new(ClientValidation::require(ca.source()).max_lifetime(30 * DAY));
    for &version in Version::ALL {
        for (leaf, reason, alert) in &cases {
            let refused = gate.meet(&client(version, leaf)).finish().unwrap_err();
            let why = refused.failure.rejection().unwrap();
            assert_eq!(
                (refused.failure.kind(), refused.alert()),
                (FailureKind::ClientCertificate, Some(*alert))
            );
            assert_eq!(
                (why.reason().name(), why.subject(), why.serial()),
                (*reason, Some(r"CN=line\0Abreak"), Some("BEEF"))
            );
            assert!(refused.failure.to_string().contains(r#""CN=line\0Abreak", serial BEEF"#));
        }
    }
}

#[test]
fn the_identity_is_the_same_full_and_resumed_for_every_key_type() {
    use rcgen::{
        PKCS_ECDSA_P256_SHA256, PKCS_ECDSA_P384_SHA384, PKCS_ECDSA_P521_SHA512, PKCS_ED25519, PKCS_RSA_SHA256,
    };
    let root = Ca::new("root");
    let middle = root.intermediate("middle");
    let gate =
        Gate::new(ClientValidation::require(root.source()).allow(Allow::new().uri("spiffe://a.test/ci/*")));
    for algorithm in [
        &PKCS_ECDSA_P256_SHA256,
        &PKCS_ECDSA_P384_SHA384,
        &PKCS_ECDSA_P521_SHA512,
        &PKCS_ED25519,
        &PKCS_RSA_SHA256,
    ] {
        let mut params = client_params("deck");
        params.subject_alt_names = vec![
            SanType::URI("spiffe://a.test/ci/deck".try_into().unwrap()),
            SanType::DnsName("deck.a.test".try_into().unwrap()),
        ];
        let not_after =
            SystemTime::UNIX_EPOCH + Duration::from_secs(params.not_after.unix_timestamp() as u64);
        let leaf = middle.issue(params, &KeyPair::generate_for(algorithm).unwrap());
        for &version in Version::ALL {
            let client = client(version, &leaf);
            for resumed in [false, true, true] {
                let pair = gate.meet(&client).finish().unwrap();
                let identity = pair.session().client().verified().unwrap();
                assert_eq!(pair.session().resumed(), resumed);
                assert_eq!((identity.subject(), identity.issuer()), ("CN=deck", "CN=middle"));
                assert_eq!(
                    (identity.spiffe_id(), &*identity.dns_names()[0]),
                    (Some("spiffe://a.test/ci/deck"), "deck.a.test")
                );
                assert_eq!((identity.not_after(), identity.valid_until()), (not_after, not_after));
                assert_eq!(identity.chain(), [&leaf.chain[..], &root.own.chain].concat());
            }
        }
    }
}

#[test]
fn a_port_replaces_the_defaults_trust_and_inherits_its_crls() {
    let (ca, other) = (Ca::new("ca"), Ca::new("other"));
    let (server, revoked) = (ca.server(&[NAME]), ca.client("deck"));
    let config = Config::builder()
        .client_validation(
            ClientValidation::require(ca.source())
                .ca(other.source())
                .crl(crl(&ca, &[&revoked]))
                .crl(crl(&other, &[])),
        )
        .port(PortConfig::named("default").certificate(server.certificate()))
        .port(port_config("own", &server, ClientValidation::require(ca.source())))
        .port(port_config("lenient", &server, ClientValidation::require(ca.source()).no_crls()))
        .port(port_config("open", &server, ClientValidation::default()));
    let engine = Engine::new(config.build().unwrap()).unwrap();
    let says = |leaf: &Leaf| {
        Vec::from_iter(
            engine.ports().iter().map(|port| outcome(&connect(port, &client(Version::Tls13, leaf), NAME))),
        )
    };
    assert_eq!(says(&revoked), ["refused revoked", "refused revoked", "verified", "none"]);
    assert_eq!(
        says(&other.client("deck")),
        ["verified", "refused unknown_issuer", "refused unknown_issuer", "none"]
    );
}

#[test]
fn a_bad_ca_file_stops_a_start_and_never_opens_a_port() {
    let (ca, folder) = (Ca::new("ca"), tempfile::tempdir().unwrap());
    let (path, good) = (folder.path().join("ca.crt"), folder.path().join("good.crt"));
    let leaf = ca.client("deck");
    let spoil: [&dyn Fn(); 3] =
        [&|| std::fs::remove_file(&path).unwrap(), &|| std::fs::write(&path, "").unwrap(), &|| {
            std::fs::write(&path, "garbage").unwrap()
        }];
    std::fs::write(&good, ca.pem()).unwrap();
    for spoil in spoil {
        for mode in [ClientMode::Optional, ClientMode::Require, ClientMode::InsecureFallback] {
            let trusting = |file| ClientValidation::new(mode).ca(Source::file(file));
            std::fs::write(&path, ca.pem()).unwrap();
            let (kept, closed) = (Gate::new(trusting(&path)), Gate::new(trusting(&good)));
            spoil();
            let config = || handclasp_tests::config([port_config("gate", &kept.server, trusting(&path))]);
            let at_start = Engine::new(config()).unwrap_err();
            for found in [at_start, kept.engine.reload_files(), closed.engine.reload(config())] {
                assert!(found.has_errors() && found.to_string().contains("ca.crt"), "{found}");
            }
            for &version in Version::ALL {
                let admitted = if mode == ClientMode::InsecureFallback { "unverified" } else { "refused" };
                assert_eq!(kept.says(&client(version, &leaf)), format!("{admitted} unknown_issuer"));
                for leaf in [None, Some(&leaf)] {
                    assert_eq!(closed.says(&client(version, leaf)), "refused trust_unavailable");
                }
            }
        }
    }
}
