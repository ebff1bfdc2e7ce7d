//! CRLs whose signatures hold, whatever else they say.
//!
//! The input is the fields of one or two. The root signs the first, and its key just for CRLs the second.

#![no_main]

use std::sync::LazyLock;

use handclasp::Engine;
use handclasp::config::{ClientValidation, CrlPolicy, Source};
use handclasp_fuzz::{assert_one_line, assert_readable, files, fixed};
use handclasp_tests::config;
use handclasp_tests::mtls::{NAME, port_config};
use handclasp_tests::pki::{Ca, Leaf};
use handclasp_tests::x509::{self, CRL_SIGN, Cert, Draft};
use x509_parser::parse_x509_crl;
use x509_parser::x509::ReasonCode;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let ([root, signer, member], server) = &*PKI;
    let signed =
        files(input).into_iter().zip([root, signer]).map(|(fields, signer)| signer.draft.sign(fields));
    let crls = Vec::from_iter(signed);
    let source = |der: &Vec<u8>| Source::bytes("fuzzed", &**der);
    let validation = ClientValidation::require(source(&root.der)).intermediate(source(&signer.der));
    let validation = crls.iter().map(source).fold(validation, ClientValidation::crl);
    let validation = validation.missing_crl(CrlPolicy::Refuse).stale_crl(CrlPolicy::Refuse);
    let engine = Engine::new_despite_errors(config([port_config("port", server, validation)]));
    assert_readable(&engine.diagnostics());
    let port = engine.ports().remove(0);
    assert_eq!(port.trust().is_closed(), engine.diagnostics().has_errors());
    if let Err(rejection) = port.explain_client(&[(*member.der).into()], x509::now()) {
        return assert_one_line(&rejection.to_string());
    }

    // The member got in. So by another parser's reading none of the root's name lists it, and one is current.
    let read: Option<Vec<_>> = crls.iter().map(|der| Some(parse_x509_crl(der).ok()?.1)).collect();
    let Some(read) = read else { return };
    for crl in read.iter().filter(|crl| crl.issuer().as_raw() == root.draft.subject) {
        for entry in crl.iter_revoked_certificates().filter(|entry| entry.raw_serial() == [MEMBER]) {
            let mut reasons = entry.extensions().iter().map(|each| each.value);
            assert!(reasons.any(|value| value == [10, 1, ReasonCode::RemoveFromCRL.0]), "it is listed");
        }
    }
    let now = x509::now().duration_since(std::time::UNIX_EPOCH).unwrap().as_secs().cast_signed();
    assert!(
        read.iter().any(|crl| crl.next_update().is_none_or(|due| due.timestamp() >= now)),
        "all are stale"
    );
});

const MEMBER: u8 = 7;

static PKI: LazyLock<([Cert; 3], Leaf)> = LazyLock::new(|| {
    let root = fixed::root();
    let signer = fixed::draft(Draft::leaf("O=Fuzz/CN=root").usage(CRL_SIGN), 1).by(&root);
    let point = x509::der(0xa0, &[&x509::der(0xa0, &[&x509::general("uri:http://crl.test/1")])]);
    let member = Draft::leaf("CN=member")
        .with(x509::DISTRIBUTION_POINTS, x509::sequence(&[&x509::sequence(&[&point])]));
    let member = fixed::draft(member, MEMBER).by(&root);
    ([root, signer, member], Ca::new("servers").server_with(&[NAME], &rcgen::PKCS_ED25519))
});
