//! What the configuration's builders make of a call that is repeated, late or mistaken.

use handclasp::Engine;
use handclasp::config::{
    Allow, CertificateConfig, ClientValidation, Config, ConfigBuilder, ListenerConfig, PortConfig,
};
use handclasp_tests::pki::Ca;

fn listener() -> ListenerConfig {
    ListenerConfig::new().certificate(Ca::new("ca").server(&["a.test"]).certificate())
}

#[test]
fn a_second_allow_list_is_an_error() {
    let [first, second] = ["CN=a", "CN=b"].map(|subject| Allow::new().subject(subject));
    let validation = ClientValidation::require("ca.crt").allow(first).allow(second);
    let port = PortConfig::named("p").listener(listener()).client_validation(validation);
    let faults = Config::builder().port(port).build().unwrap_err();
    assert_eq!(Vec::from_iter(faults.iter().map(|fault| fault.code())), ["invalid_allow"]);
}

#[test]
fn a_listener_keeps_a_tag_of_each_type() {
    let port =
        handclasp_tests::port(PortConfig::named("p").listener(listener().tag(1u8).tag("route").tag(2u8)));
    let listener = port.listener_for(None).unwrap();
    assert_eq!((listener.tag(), listener.tag(), listener.tag::<u16>()), (Some(&2u8), Some(&"route"), None));
}

#[test]
fn the_default_alpn_reaches_ports_that_are_added_later() {
    let port = |name: &str| PortConfig::named(name).listener(listener());
    let config = Config::builder().alpn(["h2"]).port(port("plain")).port(port("own").alpn(["x"]));
    let ports = Engine::new(config.build().unwrap()).unwrap().ports();
    let offered = ports.iter().map(|port| port.listeners()[0].alpn().collect::<Vec<_>>().concat());
    assert_eq!(Vec::from_iter(offered), [&b"h2"[..], b"x"]);
}

#[test]
fn a_key_that_is_given_for_a_path_is_never_shown() {
    use base64::prelude::{BASE64_STANDARD, Engine as _};

    let leaf = Ca::new("ca").server(&["a.test"]);
    let encoded = BASE64_STANDARD.encode(&leaf.key_pem);
    for (text, telling) in
        [(&leaf.key_pem, leaf.key_pem.lines().nth(1).unwrap()), (&encoded, &encoded[40..80])]
    {
        let in_code =
            Config::builder().port(PortConfig::named("p").certificate(CertificateConfig::combined(text)));
        let yaml = format!(
            "ports: [{{listen: '127.0.0.1:0', listeners: [{{certificates: [{{cert_file: {text:?}}}]}}]}}]"
        );
        for builder in [in_code, ConfigBuilder::from_yaml(yaml, "etc/handclasp.yaml").unwrap()] {
            let config = builder.build().unwrap();
            let (shown, faults) = (format!("{config:?}"), Engine::new(config).unwrap_err());
            assert_eq!(faults.iter().next().unwrap().code(), "text_as_path");
            assert!(!format!("{shown}{faults}").contains(telling), "{faults}");
        }
    }
}

#[test]
fn no_name_brings_a_control_character_into_a_diagnostic() {
    let origin = handclasp::Origin::new("a\rb");
    let port = PortConfig::named("c\u{86}d").listener(ListenerConfig::new().name("e\nf").at(&origin));
    let shown = Config::builder().port(port).build().unwrap_err().to_string();
    assert_eq!(shown.lines().next(), Some(r"error: a\rb: port c\u{86}d: listener e\nf has no certificate"));
}
