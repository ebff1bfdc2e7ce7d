//! Configurations that are large in one way.

use handclasp::config::{Allow, CertificateConfig, ClientValidation, Config, ConfigBuilder, PortConfig};
use handclasp_tests::pki::Ca;
use handclasp_tests::serve::Site;
use serde_json::json;

#[test]
fn ports_that_inherit_an_allow_list_hold_one_copy() {
    let ca = Ca::new("clients");
    let port = |name| PortConfig::named(name).certificate(ca.server(&["a.test"]).certificate());
    let default = ClientValidation::require(ca.source()).allow(Allow::new().dns_name("b.test"));
    let own_block = port("own").client_validation(ClientValidation::require(ca.source()));
    let config = Config::builder().client_validation(default).port(port("plain")).port(own_block);
    let ports = handclasp::Engine::new(config.build().unwrap()).unwrap().ports();
    let entry = |at: usize| ports[at].trust().allow().unwrap().dns_names().next().unwrap().as_ptr();
    assert_eq!(entry(0), entry(1));
}

#[test]
fn check_prints_a_long_allow_list_once_and_a_short_one_for_each_port() {
    let (site, ca) = (Site::new(), Ca::new("clients"));
    site.write("ca.crt", ca.pem()).write_leaf("server.pem", &ca.server(&["a.test"]));
    let listeners = json!([{"certificates": [{"cert_file": "server.pem"}]}]);
    let ports =
        ["a", "b", "c"].map(|name| json!({"name": name, "listen": "127.0.0.1:0", "listeners": listeners}));
    for (entries, expected) in [(100, [3, 0]), (101, [1, 2])] {
        let names = Vec::from_iter((0..entries).map(|number| format!("host{number}.test")));
        let validation = json!({"ca_files": "ca.crt", "allow": {"dns_names": names}});
        site.write("config.json", json!({"client_validation": validation, "ports": ports}).to_string());
        for (flags, reference) in [(&[][..], "as on port a"), (&["--json"], r#""as_on_port": "a""#)] {
            let (_, said, _) = site.run(&[&["check", "--config=config.json"], flags].concat());
            assert_eq!(["host7.test", reference].map(|text| said.matches(text).count()), expected, "{said}");
        }
    }
}

#[test]
fn a_count_over_its_limit_is_the_only_finding() {
    let refusal = |config: ConfigBuilder| {
        let found = config.build().err().unwrap_or_default();
        Vec::from_iter(found.iter().map(|each| format!("{}: {}", each.code(), each.message()))).join("; ")
    };
    let urls = |count| {
        let urls = (0..count).map(|number| format!("http://ca.test/{number}"));
        let validation = urls.fold(ClientValidation::require("ca.crt"), ClientValidation::crl_url);
        let port = PortConfig::named("api").certificate(CertificateConfig::pair("a.crt", "a.key"));
        Config::builder()
            .state_dir("state")
            .client_validation(validation.clone())
            .port(port.client_validation(validation))
    };
    assert_eq!(refusal(urls(10_000)), "");
    assert_eq!(
        refusal(urls(10_001)),
        "too_many: there are 10001 different `crl_urls`, and the limit is 10000"
    );
    let ports = (0..100_001).fold(Config::builder(), |config, _| config.port(PortConfig::named("api")));
    assert_eq!(refusal(ports), "too_many: there are 100001 ports, and the limit is 100000");
}
