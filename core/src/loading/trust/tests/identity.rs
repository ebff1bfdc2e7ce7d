use base64::Engine;
use proptest::prelude::*;
use rcgen::SanType;

use super::*;

fn identity(common_name: &str, uris: &[&str]) -> Identity {
    let root = Cert::ca("root", None);
    let leaf = Cert::new(common_name, Some(&root), |params| {
        params.subject_alt_names = uris.iter().map(|uri| SanType::URI((*uri).try_into().unwrap())).collect();
        params.subject_alt_names.push(SanType::DnsName("a.test".try_into().unwrap()));
    });
    load(require(&[&root])).identity(&[&leaf])
}

#[test]
fn a_spiffe_id_is_the_only_uri_and_well_formed() {
    let id = "spiffe://example.org/ns/ci/sa/Deck";
    assert_eq!(identity("x", &[id]).spiffe_id(), Some(id));
    assert_eq!(identity("x", &[id, "spiffe://example.org/other"]).spiffe_id(), None);
    for uri in
        ["spiffe://a", "spiffe://a/", "spiffe://A/b", "spiffe://a/../b", "spiffe://u@a/b", "https://a/b"]
    {
        assert_eq!(identity("x", &[uri]).spiffe_id(), None, "{uri}");
    }
}

#[test]
fn client_cert_headers_are_structured_byte_sequences() {
    let root = Cert::ca("root", None);
    let middle = Cert::ca("middle", Some(&root));
    let leaf = middle.leaf();
    let identity = load(require(&[&root])).identity(&[&leaf, &middle]);
    let [leaf, middle, root] =
        [leaf, middle, root].map(|cert| base64::engine::general_purpose::STANDARD.encode(cert.der()));
    assert_eq!(identity.client_cert_header(), format!(":{leaf}:"));
    assert_eq!(identity.client_cert_chain_header(), Some(format!(":{middle}:, :{root}:")));
}

#[test]
fn a_certificate_cannot_add_to_the_forwarded_header() {
    let identity = identity("é\";URI=admin,\r\n\\", &["spiffe://a/b", "a:b;DNS=c,\"\r\n"]);
    let expected = concat!(
        r#"Subject="CN=\C3\A9\22\3BURI=admin\2C\0D\0A\5C";"#,
        r#"URI=spiffe://a/b;URI="a:b%3BDNS=c%2C%22%0D%0A";DNS=a.test"#
    );
    assert_eq!(
        identity.forwarded_client_cert_header(),
        format!("Hash={};{expected}", identity.fingerprint())
    );
}

#[test]
fn an_identity_header_is_recognised_however_it_is_punctuated() {
    let names = ["Client-Cert", "client_cert_chain", "X.Forwarded~Client_Cert", "clientcert", "client-certs"];
    assert_eq!(names.map(Identity::is_identity_header), [true, true, true, false, false]);
}

#[test]
fn no_damaged_certificate_is_verified_or_panics() {
    let root = Cert::ca("root", None);
    let middle = Cert::ca("middle", Some(&root));
    let good = chain(&[&middle.leaf(), &middle]);
    let port = load(ClientValidation::new(ClientMode::InsecureFallback).ca(source(bundle(&[&root]))));
    let config =
        ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(3), ..ProptestConfig::with_cases(1000) };
    proptest!(config, |(which in 0..2usize, at: prop::sample::Index, flip in 1..=255u8)| {
        let mut presented = good.clone();
        let mut der = presented[which].to_vec();
        *at.get_mut(&mut der) ^= flip;
        presented[which] = der.into();
        let judgement = port.policy.judge(&presented, day(0).into()).unwrap();
        let Verdict::Unverified(rejection) = judgement.verdict() else { panic!("{judgement:?}") };
        prop_assert!(!rejection.to_string().contains(char::is_control));
    });
}
