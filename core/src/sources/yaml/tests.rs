use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::config::{
    Allow, BackendAddress, BackendConfig, BackendTlsConfig, CertificateFiles, ClientValidation, Config,
    CrlPolicy, Limits, ListenerMode, ProxyProtocol, Source,
};
use crate::{Cipher, Group, Profile};

const FULL: &str = r#"tls:
  profile: intermediate
  min_version: 1.2
  ciphers: [ECDHE-RSA-AES128-GCM-SHA256, TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256]
  groups: [X25519MLKEM768, [X25519, secp256r1], secp384r1]
client_validation:
  ca_files: [ca.crt, /other/ca.crt]
  crl_files: clients.crl
  pinned_files: [pin.crt]
  allow: {uris: ["spiffe://x.test/*"], dns_names: [a.test], subjects: [CN=a], fingerprints: [0012]}
  max_lifetime: 30d
  ignore_extended_key_usage: true
  missing_crl: refuse
  stale_crl: refuse
  close_lapsed: true
tickets: {enabled: false, key_file: ticket.keys, lifetime: 1h}
limits:
  handshake_timeout: 1s
  idle_timeout: 2m
  connect_timeout: 3s
  max_connections: 4
  max_connections_per_source: 5
  max_pending_handshakes: 6
  max_pending_bytes: 7MiB
  handshake_budget: 8ms
  key_work_batch: 12
  shutdown_delay: 9s
  drain_timeout: 0
ports:
  - listen: [127.0.0.1:8443, "[::1]:8443"]
    name: public
    alpn: [h2, http/1.1]
    listeners:
      - name: web
        hostname: "*.Example.com"
        alpn: []
        certificates:
          - {cert_file: a.crt, key_file: a.key, ocsp_file: a.ocsp}
          - {cert_file: b.pem, hostnames: [old.example.com]}
          - {dir: tenants/}
        backend: unix:web.sock
        send_proxy_protocol: true
        backend_tls:
          {ca_file: b.crt, system_roots: true, server_name: b.test, dns_names: [c.test], uris: ["u:x"],
           cert_file: me.crt, key_file: me.key}
  - listen: 127.0.0.1:9443
    tls: {profile: modern}
    client_validation: {mode: none}
    accept_proxy_protocol: {from: [127.0.0.0/8], allow_direct: true}
    listeners:
      - {hostname: db.example.com, mode: passthrough, backend: 127.0.0.1:5432}
      - {mode: close}
"#;

const PORT: &str = "ports: [{listen: '127.0.0.1:1', listeners: [{certificates: [{cert_file: a.pem}]}]}]\n";

fn load(text: impl AsRef<[u8]>) -> Result<Config, Diagnostics> {
    ConfigBuilder::from_yaml(text, "/etc/h/config.yaml")?.build()
}

fn faults(text: &str) -> Vec<(usize, &'static str)> {
    let found = load(text).expect_err(text);
    assert!(found.iter().all(|fault| !fault.remedy().is_empty()), "{found}");
    found.iter().map(|fault| (fault.origin().line().unwrap_or(0), fault.code())).collect()
}

#[test]
fn every_key_reaches_the_model() {
    let config = load(FULL).unwrap();
    assert!(config.diagnostics().is_empty(), "{}", config.diagnostics());
    let [public, second] = &config.ports[..] else { panic!("two ports") };
    let profile =
        Profile::intermediate().with_ciphers([Cipher::RsaAes128Gcm, Cipher::EcdsaAes128Gcm]).with_groups([
            vec![Group::X25519MlKem768],
            vec![Group::X25519, Group::Secp256r1],
            vec![Group::Secp384r1],
        ]);
    assert_eq!((&public.profile, &second.profile), (&Some(profile), &Some(Profile::modern())));
    let validation = ClientValidation::require("/etc/h/ca.crt")
        .ca("/other/ca.crt")
        .crl("/etc/h/clients.crl")
        .pinned("/etc/h/pin.crt")
        .allow(Allow::new().uri("spiffe://x.test/*").dns_name("a.test").subject("CN=a").fingerprint("0012"))
        .max_lifetime(Duration::from_secs(30 * 86_400))
        .ignore_extended_key_usage(true)
        .missing_crl(CrlPolicy::Refuse)
        .stale_crl(CrlPolicy::Refuse)
        .close_lapsed(true)
        .at(&Origin::new("/etc/h/config.yaml").at_line(6));
    assert_eq!(public.client_validation, Some(validation));
    let tickets = &config.tickets;
    assert_eq!(
        (tickets.are_enabled(), &tickets.keys, tickets.lifetime.as_secs()),
        (false, &Some("/etc/h/ticket.keys".into()), 3600)
    );
    let limits = Limits {
        handshake_timeout: Duration::from_secs(1),
        idle_timeout: Duration::from_secs(120),
        connect_timeout: Duration::from_secs(3),
        max_connections: Some(4),
        max_connections_per_source: Some(5),
        max_pending_handshakes: 6,
        max_pending_bytes: 7 << 20,
        handshake_budget: Duration::from_millis(8),
        key_work_batch: 12,
        shutdown_delay: Duration::from_secs(9),
        drain_timeout: Duration::ZERO,
    };
    assert_eq!(config.limits, limits);

    assert_eq!((public.name.as_deref(), second.name.as_deref()), (Some("public"), Some("9443")));
    assert_eq!(public.addresses, ["127.0.0.1:8443".parse().unwrap(), "[::1]:8443".parse().unwrap()]);
    assert_eq!(public.alpn, Some(vec![b"h2".to_vec(), b"http/1.1".to_vec()]));
    let web = &public.listeners[0];
    assert_eq!((web.effective_name(), &web.hostname), ("web".into(), &"*.example.com".parse().ok()));
    assert_eq!((&web.alpn, web.send_proxy_protocol), (&Some(vec![]), true));
    let files = [
        CertificateFiles::Pair { chain: "/etc/h/a.crt".into(), key: Some("/etc/h/a.key".into()) },
        CertificateFiles::Pair { chain: "/etc/h/b.pem".into(), key: None },
        CertificateFiles::Folder("/etc/h/tenants/".into()),
    ];
    assert_eq!(
        format!("{:?}", Vec::from_iter(web.certificates.iter().map(|each| &each.files))),
        format!("{files:?}")
    );
    assert_eq!(web.certificates[0].ocsp, Some(Source::file("/etc/h/a.ocsp")));
    assert_eq!(web.certificates[1].hostnames, Some(vec!["old.example.com".parse().unwrap()]));
    let tls = BackendTlsConfig::new()
        .ca("/etc/h/b.crt")
        .system_roots(true)
        .server_name("b.test".parse().unwrap())
        .dns_name("c.test".parse().unwrap())
        .uri("u:x")
        .certificate("/etc/h/me.crt", "/etc/h/me.key");
    assert_eq!(web.backends, [BackendConfig::new(BackendAddress::Unix("/etc/h/web.sock".into())).tls(tls)]);
    let proxies = ProxyProtocol::from_networks(["127.0.0.0/8"]).unwrap().allow_direct(true);
    assert_eq!(second.proxy_protocol, Some(proxies));
    assert!(
        second.listeners.iter().map(|each| each.mode).eq([ListenerMode::Passthrough, ListenerMode::Close])
    );
}

#[test]
fn encodings_and_line_ends_make_no_difference() {
    let model = |bytes: &[u8]| format!("{:?}", load(bytes).unwrap());
    let utf16 =
        |order: fn(u16) -> [u8; 2]| Vec::from_iter(format!("\u{feff}{FULL}").encode_utf16().flat_map(order));
    let variants = [
        format!("\u{feff}{FULL}").into_bytes(),
        FULL.replace('\n', "\r\n").into_bytes(),
        FULL.replace('\n', "\r").into_bytes(),
        FULL.replace('\n', " \t\n").into_bytes(),
        FULL.trim_end().into(),
        format!("{FULL}...\n---\n# nothing more\n").into_bytes(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        utf16(u16::to_le_bytes)[2..].into(),
        utf16(u16::to_be_bytes)[2..].into(),
        [FULL.as_bytes(), b"# M\xfcller, in Latin-1\n"].concat(),
    ];
    for variant in variants {
        assert_eq!(model(&variant), model(FULL.as_bytes()));
    }
}

#[test]
fn a_value_in_another_encoding_is_refused_with_its_line() {
    let found = load(b"ports:\n  - name: M\xfcller\n").unwrap_err();
    assert_eq!(
        Vec::from_iter(found.iter().map(|each| (each.origin().line(), each.code()))),
        [(Some(2), "not_text")]
    );
}

#[test]
fn json_is_read_with_tabs_and_escapes() {
    let json = "{\n\t\"ports\":\t[{\"listen\":\"127.0.0.1:1\",\n\t\t\"name\": \"\\u00e9\\/\\ud83d\\ude00\",\n\
                \t\t\"listeners\":[{\"certificates\":[{\"cert_file\":\"a.pem\"}]}]}]\n}";
    assert_eq!(load(json).unwrap().ports[0].name.as_deref(), Some("é/😀"));
}

#[test]
fn anchors_and_merge_keys_work_and_own_keys_win() {
    let config = load(
        "x-a: &a {alpn: [a], name: a, listeners: [{certificates: {cert_file: a.pem}}]}
x-b: &b {alpn: [b], tls: {profile: modern}}
ports:
  - {name: own, <<: [*a, *b], listen: '127.0.0.1:1'}",
    );
    let port = &config.unwrap().ports[0];
    assert_eq!((port.name.as_deref(), &port.alpn), (Some("own"), &Some(vec![b"a".to_vec()])));
    assert_eq!(port.profile, Some(Profile::modern()));
}

#[test]
fn every_fault_comes_at_once_with_its_line() {
    let text = "tls: {groups: [X25519MLKEM512]}
limits:
  idle_timeout: 30
  handshake_timeout: 0s
ports:
  - listen: localhost:1
    listeners:
      - {hostname: 'a b', certificates: [{key_file: a.key}]}
      - {certificates: [{cert_file: a.pem}], bakend: x}
      - {hostname: p.test, mode: passthrough}
  - listen: 127.0.0.1:2
    client_validation: {mode: none, ca_files: [ca.crt]}
    name: a
    name: b
";
    let expected = [
        (1, "unknown_group"),
        (3, "invalid_value"),
        (4, "invalid_limit"),
        (6, "invalid_value"),
        (8, "invalid_hostname"),
        (8, "invalid_certificate_entry"),
        (9, "unknown_key"),
        (10, "invalid_backend"),
        (11, "no_listeners"),
        (12, "validation_without_effect"),
        (14, "duplicate_key"),
    ];
    assert_eq!(faults(text), expected);
    let all = load(text).unwrap_err().to_string();
    assert!(all.contains("did you mean `backend`") && all.contains("did you mean `X25519MLKEM768`"), "{all}");
}

#[test]
fn a_batch_is_from_1_to_64() {
    let ports = "ports: [{listen: '127.0.0.1:1', listeners: [{certificates: [{cert_file: a.pem}]}]}]";
    let text = |size| format!("{ports}\nlimits:\n  key_work_batch: {size}\n");
    assert!([1, 64].iter().all(|size| load(text(*size)).is_ok()));
    assert!([0, 65].iter().all(|size| faults(&text(*size)) == [(3, "invalid_limit")]));
}

#[test]
fn an_empty_or_misplaced_policy_never_opens_a_port() {
    for policy in [
        "client_validation:",
        "client_validation: {}",
        "client_validation: []",
        "client_validation: false",
        "client_validation: {mode: }",
        "client_validation: {ca_files: }",
        "client_validation: {ca_files: ['']}",
        "client_validation: {ca_files: [a], allow: }",
        "client_validation: {ca_files: [a], allow: {}}",
        "client_validation: {ca_files: [a], allow: {uris: []}}",
        "client_validation: {ca_files: [a], allow: {uris: [~]}}",
        "client_validation: {ca_files: [a], crl_files: }",
        "client_validation: !include other.yaml",
        "client_validaton: {ca_files: [a]}",
        "ca_files: [a]",
    ] {
        assert!(faults(&format!("{policy}\n{PORT}")).iter().all(|(line, _)| *line == 1), "{policy}");
    }
    assert_eq!(
        faults(&format!("{PORT}---\nclient_validation: {{ca_files: [a]}}")),
        [(3, "several_documents")]
    );
    let on_listener = PORT.replace("certificates", "client_validation: {ca_files: [a]}, certificates");
    assert!(load(on_listener).unwrap_err().to_string().contains("a listener has no policy of its own"));
}

#[test]
fn a_file_without_ports_is_refused() {
    for text in ["", "# soon\n", "---\n", "{}", "ports:", "ports: []", "tls: {profile: modern}"] {
        assert!(faults(text).iter().any(|(_, code)| *code == "no_ports"), "{text}");
    }
    for text in ["por", "[a, b]", "apiVersion: v1\nkind: Secret\n---\napiVersion: v1\nkind: Service"] {
        assert_eq!(faults(text), [(1, "wrong_file")], "{text}");
    }
}

#[test]
fn common_slips_of_syntax_get_their_own_remedy() {
    for (text, remedy) in [
        ("ports:\n  - hostname: *.example.com\n", "in quotes, as in \"*."),
        ("ports:\n  - listen: [::1]:8443\n", "IPv6"),
        ("tls:\n\tprofile: modern\n", "not tabs"),
        ("x-a: b\n\tx-c: d\n", "not tabs"),
    ] {
        let found = load(text).unwrap_err();
        assert!(found.to_string().contains(remedy) && found.to_string().contains("config.yaml:2"), "{found}");
    }
}

#[test]
fn standard_tags_long_keys_and_whatever_json_leaves_unescaped_are_read() {
    let long_key = format!("{{\"{}\": 1}}", "k".repeat(5000));
    for value in
        ["!!binary aGk=", "!!timestamp 2020-01-01", "! a", &long_key, "\"\u{7f}\u{92}\u{feff}\u{ffff}\""]
    {
        assert_eq!(faults(&format!("x-a: {value}")), [(1, "no_ports")], "{value}");
    }
    let found = load("# \u{1b}\n{\"a\u{92}\u{7f}b\": 1}").unwrap_err().to_string();
    assert!(found.contains(r"`a\u{92}\u{7f}b`"), "{found}");
}

#[test]
fn depth_and_alias_expansion_are_bounded() {
    let level = |n: usize| format!("x-{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9));
    let laughs = format!("x-0: &a0 [lol]\n{}", String::from_iter((1..30).map(level)));
    let chain = String::from_iter((1..500).map(|n| format!("x-{n}: &a{n} [*a{}]\n", n - 1)));
    for text in
        [laughs, format!("x-0: &a0 []\n{chain}"), "- ".repeat(100_000), "[".repeat(200) + &"]".repeat(200)]
    {
        assert_eq!(faults(&text)[0].1, "yaml_too_large");
    }
    assert_eq!(faults(&format!("[[{}]]", "1,".repeat(6_000_000)))[0].1, "yaml_too_large");
    assert_eq!(faults("a: &a [*a]"), [(1, "yaml_syntax")]);
    assert_eq!(faults(&"[".repeat(100_000)).len(), 1);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_file_loads_or_says_where(at in 0..FULL.len(), cut in 0..40usize, junk in "[-:&*!|>{}\\[\\]\"'#,\n\t é]{0,4}") {
        let text = format!("{}{junk}{}", &FULL[..at], &FULL[FULL.len().min(at + cut)..]);
        if let Err(found) = load(text) {
            prop_assert!(found.has_errors() && found.iter().all(|fault| fault.origin().file().is_some()), "{}", found);
        }
    }
}
