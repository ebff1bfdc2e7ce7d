//! The OpenShift cluster profile: how it is read, and which ports it governs.

use handclasp::config::{Adherence, ClusterProfile, Config, ListenerConfig, ListenerMode, PortConfig};
use handclasp::{Cipher, Diagnostics, Engine, Group, Profile, Severity, Version};
use handclasp_tests::manifest::api_server;
use handclasp_tests::pki::Ca;

const STRICT: &str = "StrictAllComponents";

fn custom(body: &str) -> String {
    format!("type: Custom, custom: {{{body}}}")
}

fn read(profile: &str, adherence: &str) -> Result<ClusterProfile, Diagnostics> {
    ClusterProfile::from_openshift(api_server(profile, adherence), "apiserver.yaml")
}

fn port(name: &str) -> PortConfig {
    PortConfig::named(name).certificate(Ca::new("ca").server(&["a.test"]).certificate())
}

/// The profile of a port that follows, and what was said about it.
fn effective(profile: &str) -> (Profile, String) {
    let config =
        Config::builder().port(port("p")).cluster_profile(read(profile, STRICT).unwrap()).build().unwrap();
    let said = config.diagnostics().to_string();
    (Engine::new(config).unwrap().ports()[0].profile(), said)
}

#[test]
fn named_profiles_need_only_their_type_or_their_member() {
    for (text, expected) in [
        ("", Profile::intermediate()),
        ("type: Intermediate, intermediate: {}", Profile::intermediate()),
        ("type: Modern", Profile::modern()),
        ("modern: {}", Profile::modern()),
        (&custom("minTLSVersion: VersionTLS13, ciphers: []"), Profile::modern()),
        (&custom("minTLSVersion: ''"), Profile::intermediate()),
    ] {
        assert_eq!(effective(text), (expected, String::new()), "{text}");
    }
    assert_eq!(effective("type: Custom").0, Profile::intermediate());
}

#[test]
fn custom_lists_keep_their_order_under_either_name() {
    let expected = Profile::intermediate()
        .with_ciphers([Cipher::RsaChaCha20Poly1305, Cipher::EcdsaAes256Gcm, Cipher::RsaAes128Gcm])
        .with_groups([[Group::Secp384r1], [Group::X25519MlKem768], [Group::X25519]]);
    let ciphers = "ciphers: [TLS_AES_128_GCM_SHA256, TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305, \
                   TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, ECDHE-RSA-AES128-GCM-SHA256]";
    for key in ["groups", "curves"] {
        let text = custom(&format!("{ciphers}, {key}: [secp384r1, X25519MLKEM768, X25519]"));
        assert_eq!(effective(&text), (expected.clone(), String::new()));
    }
}

#[test]
fn what_cannot_be_served_is_dropped_and_named() {
    let dropped =
        ["DHE-RSA-AES128-GCM-SHA256", "ECDHE-RSA-AES128-SHA", "TLS_RSA_WITH_3DES_EDE_CBC_SHA", "AES256-SHA"];
    let body = format!(
        "minTLSVersion: VersionTLS10, ciphers: [{}, ECDHE-RSA-AES128-GCM-SHA256], groups: [secp521r1, X25519]",
        dropped.join(", ")
    );
    let (profile, said) = effective(&custom(&body));
    assert_eq!(
        profile,
        Profile::intermediate().with_ciphers([Cipher::RsaAes128Gcm]).with_groups([[Group::X25519]])
    );
    for name in dropped.iter().chain(&["Degraded", "TLS 1.0", "TLS 1.1", "secp521r1", "no hybrid group"]) {
        assert!(said.contains(name), "{name} in {said}");
    }
    let (old, said) = effective("type: Old, old: {}");
    assert!(
        old == Profile::intermediate() && said.contains("Degraded") && said.contains("DES-CBC3-SHA"),
        "{said}"
    );
    let (_, said) = effective(&custom("minTLSVersion: VersionTLS13, ciphers: [TLS_AES_256_GCM_SHA384]"));
    assert!(said.contains("has no effect"), "{said}");
}

#[test]
fn an_emptied_list_or_a_name_that_does_not_exist_is_an_error() {
    for (text, code, hint) in [
        (custom("groups: [secp521r1]"), "no_groups", "secp521r1"),
        (custom("groups: []"), "no_groups", "groups"),
        (custom("ciphers: [DHE-RSA-AES128-GCM-SHA256]"), "no_ciphers", "DHE-RSA-AES128-GCM-SHA256"),
        (custom("groups: [X25519MLKEM512, X25519]"), "unknown_group", "did you mean `X25519MLKEM768`"),
        (
            custom("ciphers: [ECDHE-RSA-AES128-GCM-SHA265]"),
            "unknown_cipher",
            "mean `ECDHE-RSA-AES128-GCM-SHA256`",
        ),
        (custom("groups: [X25519MLKEM768]"), "tls12_without_group", "TLS 1.3"),
        (custom("minTlsVersion: VersionTLS13"), "unknown_key", "did you mean `minTLSVersion`"),
        ("type: modern".into(), "invalid_value", "did you mean `Modern`"),
    ] {
        let found = read(&text, STRICT).unwrap_err();
        assert!(found.iter().any(|each| each.code() == code) && found.to_string().contains(hint), "{found}");
    }
    for cut_off in ["", "{apiVersion: config.openshift.io/v1, kind: APIServer, metadata: {name: cluster}}"] {
        assert!(ClusterProfile::from_openshift(cut_off, "apiserver.yaml").is_err());
    }
}

#[test]
fn adherence_decides_which_ports_follow() {
    use Adherence::{Follows, Legacy, Overridden};
    let strict = [(Follows, Profile::modern()), (Overridden, Profile::intermediate())];
    let legacy = [(Legacy, Profile::post_quantum()), (Legacy, Profile::intermediate())];
    for (adherence, expected) in
        [(STRICT, &strict), ("Legacy", &strict), ("", &legacy), ("LegacyAdheringComponentsOnly", &legacy)]
    {
        let through =
            ListenerConfig::new().hostname("b.test".parse().unwrap()).mode(ListenerMode::Passthrough);
        let config = Config::builder()
            .cluster_profile(read("type: Modern", adherence).unwrap())
            .profile(Profile::post_quantum())
            .port(port("plain").listener(through))
            .port(port("own").profile(Profile::intermediate()))
            .build()
            .unwrap();
        let said = |code: &str, port| {
            config.diagnostics().iter().any(|each| each.code() == code && each.port() == port)
        };
        assert!(
            said("cluster_profile_not_followed", Some("own"))
                && said("passthrough_outside_cluster_profile", Some("plain"))
        );
        assert_eq!(said("cluster_profile_not_followed", Some("plain")), expected == &legacy);
        assert_eq!(said("unknown_adherence", None), adherence == "Legacy");
        let ports = Engine::new(config).unwrap().ports();
        assert_eq!(
            Vec::from_iter(ports.iter().map(|port| (port.adherence().unwrap(), port.profile()))),
            expected
        );
    }
}

#[test]
fn only_a_weaker_override_is_refused_and_only_on_request() {
    use Group::{Secp256r1, Secp384r1, X25519, X25519MlKem768};
    let floor = Profile::intermediate().with_ciphers([Cipher::EcdsaAes256Gcm]).with_groups([
        [X25519MlKem768],
        [X25519],
        [Secp384r1],
    ]);
    let with_groups = |ranks: &[&[Group]]| floor.clone().with_groups(ranks.iter().map(|rank| rank.to_vec()));
    let cases = [
        (floor.clone().with_min_version(Version::Tls13), floor.clone(), true),
        (floor.clone(), floor.clone().with_ciphers([Cipher::EcdsaAes128Gcm]), true),
        (floor.clone(), with_groups(&[&[X25519MlKem768], &[Secp256r1]]), true),
        (floor.clone(), with_groups(&[&[X25519]]), true),
        (floor.clone(), with_groups(&[&[X25519MlKem768, X25519]]), true),
        (floor.clone(), with_groups(&[&[X25519MlKem768], &[Secp384r1, X25519]]), false),
        (floor.clone(), Profile::post_quantum(), false),
        (Profile::intermediate(), Profile::modern(), false),
    ];
    for (cluster, own, weaker) in cases {
        let build = |refuse| {
            let cluster = ClusterProfile::strict(cluster.clone()).refuse_weaker(refuse);
            Config::builder().port(port("p").profile(own.clone())).cluster_profile(cluster).build()
        };
        assert_eq!(build(true).is_err(), weaker, "{own:?}");
        let config = build(false).unwrap();
        let finding =
            config.diagnostics().iter().find(|each| each.code() == "cluster_profile_not_followed").unwrap();
        assert_eq!(finding.severity(), if weaker { Severity::Warning } else { Severity::Note });
    }
}

#[test]
fn a_profile_that_cannot_be_served_only_warns_where_it_binds_no_one() {
    for body in
        ["groups: [secp521r1]", "ciphers: [DES-CBC3-SHA]", "minTLSVersion: VersionTLS14", "groups: [new]"]
    {
        assert!(read(&custom(body), STRICT).is_err(), "{body}");
        let cluster = read(&custom(body), "LegacyAdheringComponentsOnly").unwrap();
        let build = |refuse| {
            Config::builder().port(port("p")).cluster_profile(cluster.clone().refuse_weaker(refuse)).build()
        };
        let engine = Engine::new(build(false).unwrap()).unwrap();
        let (port, said) = (&engine.ports()[0], engine.diagnostics().to_string());
        assert_eq!((port.adherence(), port.profile()), (Some(Adherence::Legacy), Profile::intermediate()));
        assert!(
            said.contains("warning: apiserver.yaml")
                && said.contains("can be compared")
                && !said.contains("error"),
            "{said}"
        );
        assert!(build(true).is_err(), "nothing can be shown to be no weaker");
    }
}
