//! Trust domains, and the CAs that are bound to them.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use handclasp::config::{Allow, Config};
use serde_json::json;

use super::*;

#[test]
fn a_domain_s_ca_issues_its_ids_only_and_no_other_ca_does() {
    let [a, b, company] = ["CN=a", "CN=b", "CN=company"].map(|name| Draft::ca(name).self_signed());
    let trust = Trust::new(require(&[&company]).spiffe("A.test", file(&[&a])).spiffe("b.test", file(&[&b])));
    let (yes, no) = ("verified", "constraint_violated");
    for (names, expected) in [
        ("uri:spiffe://a.test/x dns:x.test", [yes, no, no]),
        ("uri:spiffe://b.test/x", [no, yes, no]),
        ("uri:spiffe://c.test/x", [no, no, yes]),
        ("dns:a.test", [no, no, yes]),
        ("uri:spiffe://a.test/x uri:spiffe://b.test/x", [no; 3]),
        ("uri:SPIFFE://u@A.test.:1/x", [no; 3]),
        ("uri:spiffe://a.test", [no; 3]),
    ] {
        assert_eq!(
            [&a, &b, &company].map(|ca| trust.says(&[&deck().names(&generals(names)).by(ca)])),
            expected,
            "{names}"
        );
    }
}

#[test]
fn a_bound_ca_stays_bound_under_a_root_that_is_not_and_vouches_for_no_other_name() {
    let root = root();
    let spire = Draft::ca("CN=spire").by(&root);
    let allow = Allow::new().dns_name("admin.test").subject("CN=deck,O=Example").uri("spiffe://a.test/ci/*");
    let trust = Trust::new(require(&[&root]).spiffe("a.test", file(&[&spire])).allow(allow));
    let says = |names| trust.says(&[&deck().names(&generals(names)).by(&spire), &spire]);
    assert_eq!(says("uri:spiffe://a.test/ci/x"), "verified");
    assert_eq!(says("uri:spiffe://a.test/x dns:admin.test"), "not_allowed");
    assert_eq!(says("dns:admin.test"), "constraint_violated");
}

#[test]
fn only_a_proper_svid_has_an_id_or_is_allowed_by_one() {
    let root = root();
    let one = || deck().names(&generals("uri:spiffe://a.test/x"));
    let two = deck().names(&generals("uri:spiffe://a.test/x uri:https://a.test/"));
    let (open, scoped) = (require(&[&root]), require(&[&root]).allow(Allow::new().uri("spiffe://a.test/x")));
    let (open, scoped) = (Trust::new(open), Trust::new(scoped));
    for (draft, is_svid) in [
        (one(), true),
        (two, false),
        (one().usage(DIGITAL_SIGNATURE | KEY_CERT_SIGN), false),
        (one().usage(DIGITAL_SIGNATURE | CRL_SIGN), false),
    ] {
        let leaf = draft.by(&root);
        assert_eq!(
            (open.identity(&[&leaf]).spiffe_id().is_some(), scoped.judge(&[&leaf]).is_ok()),
            (is_svid, is_svid)
        );
    }
}

#[test]
fn a_bundle_may_be_json_and_an_empty_one_withdraws_its_domain() {
    let (ca, company) = (root(), Draft::ca("CN=company").self_signed());
    let says = |bundle: String| {
        let trust = Trust::new(require(&[&company]).spiffe("a.test", Source::bytes("bundle", bundle)));
        (
            [&ca, &company].map(|ca| trust.says(&[&deck().names(&generals("uri:spiffe://a.test/x")).by(ca)])),
            trust.codes(),
        )
    };
    let key =
        |purpose, ca: &Cert| json!({"use": purpose, "kty": "EC", "x5c": [BASE64_STANDARD.encode(&ca.der)]});
    let bundle = json!({"spiffe_sequence": 1, "keys": [key("jwt-svid", &company), key("x509-svid", &ca)]});
    for text in [bundle.to_string(), format!("\u{feff}\r\n{bundle:#}").replace('\n', "\r\n")] {
        assert_eq!(says(text), (["verified", "constraint_violated"], vec![]));
    }
    assert_eq!(says(r#"{"keys": []}"#.into()), (["unknown_issuer", "constraint_violated"], vec![]));
    for broken in ["{", "{}", r#"{"keys": [{"use": "x509-svid", "x5c": ["?"]}]}"#] {
        assert_eq!(says(broken.into()), (["trust_unavailable"; 2], vec!["invalid_bundle", "port_closed"]));
    }
    let port = port_config(
        "gate",
        &Ca::new("servers").server(&[NAME]),
        nothing().spiffe("spiffe://a.test", file(&[&ca])),
    );
    assert!(Config::builder().port(port).build().unwrap_err().to_string().contains("without spiffe://"));
}

#[test]
fn a_bundle_ca_that_would_outlive_its_bundle_stops_the_start() {
    let root = root();
    let spire = Draft::ca("CN=spire").by(&root);
    let codes = |cas: &[&Cert], bound| Trust::new(require(cas).spiffe("a.test", file(&[bound]))).codes();
    assert_eq!([codes(&[&root], &spire), codes(&[&root], &root)], [["bundle_overlap"]; 2]);
    assert_eq!(codes(&[&Draft::ca("CN=other").self_signed()], &spire), [""; 0]);
    for (outside, bound) in [(&root, &spire), (&root, &root), (&spire, &root)] {
        let error = start(require(&[outside]).spiffe("a.test", file(&[bound]))).unwrap();
        assert_eq!(error.code(), "bundle_overlap");
    }
    // An intermediate admits no one by itself, so it gains nothing when the bundle goes.
    assert_eq!(start(nothing().spiffe("a.test", file(&[&root])).intermediate(file(&[&root, &spire]))), None);
}

#[test]
fn no_bundle_holds_up_or_cancels_another_ca_s_revocation() {
    let (root, partner) = (root(), Draft::ca("CN=partner").self_signed());
    let upper = Draft::ca("CN=upper").by(&root);
    let (ca, signer) = (Draft::ca("CN=issuing").by(&root), Draft::ca("CN=issuing").by(&upper));
    let [good, bad] = [(); 2].map(|()| deck().by(&ca));
    let says = |validation: ClientValidation, bundled: &Cert| {
        let trust = Trust::new(lenient(validation).spiffe("partner.test", file(&[bundled])));
        [&good, &bad].map(|leaf| trust.says(&[leaf, &ca]))
    };
    let presented = require(&[&root]).crl(crls(&[ca.crl(&[&bad])]));
    assert_eq!(says(presented, &Draft::ca("CN=issuing").self_signed()), ["verified", "revoked"]);

    let own_key = nothing().anchor(file(&[&ca])).intermediate(file(&[&signer]));
    for bundled in [&signer.again().by(&partner), &signer, &upper] {
        assert_eq!(says(own_key.clone().crl(crls(&[signer.crl(&[&bad])])), bundled), ["verified", "revoked"]);
    }
}

#[test]
fn a_twin_in_another_bundle_does_not_renew_a_domain_s_ca() {
    let expired = Draft { years: [2020, 2021], ..Draft::ca("CN=a") }.self_signed();
    let twin = Draft { years: [2020, 2049], ..expired.again() }.by(&root());
    let trust = Trust::new(nothing().spiffe("a.test", file(&[&expired])).spiffe("b.test", file(&[&twin])));
    assert!(trust.judge(&[&deck().names(&generals("uri:spiffe://a.test/x")).by(&expired)]).is_err());
}

#[test]
fn a_pin_cannot_claim_a_listed_domain() {
    let says = |names| {
        let pin = deck().names(&generals(names)).self_signed();
        Trust::new(nothing().pinned(file(&[&pin])).spiffe("a.test", file(&[&root()]))).says(&[&pin])
    };
    assert_eq!(
        ["uri:spiffe://a.test/x", "uri:spiffe://b.test/x"].map(says),
        ["constraint_violated", "verified"]
    );
}
