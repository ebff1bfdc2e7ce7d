//! Chains whose signatures hold, whatever else they say.
//!
//! The input is the fields of up to four certificates, from the top down. The root signs the first, and a fixed key
//! each of the others.

#![no_main]

use std::sync::LazyLock;

use handclasp::config::{ClientValidation, Source};
use handclasp::{Identity, Port};
use handclasp_fuzz::fixed::{self, BARRED};
use handclasp_fuzz::{assert_one_line, files};
use handclasp_tests::mtls::Gate;
use handclasp_tests::x509::{self, Cert, Draft};
use rustls::pki_types::CertificateDer;
use x509_parser::parse_x509_certificate;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (root, signers, port) = &*PKI;
    let signed = files(input).into_iter().zip(signers).map(|(fields, signer)| signer.sign(fields).into());
    let mut chain: Vec<CertificateDer<'_>> = signed.rev().collect();
    let verdict = port.explain_client(&chain, x509::now());
    assert_eq!(verdict, port.explain_client(&chain, x509::now()), "what is remembered changed a verdict");
    match verdict {
        Ok(verdict) => check(verdict.verified().expect("`require` admits only the verified"), root),
        Err(rejection) => {
            assert_one_line(&rejection.to_string());
            return rejection.path_subjects().for_each(assert_one_line);
        }
    }
    let mut forged = chain.pop().unwrap().to_vec();
    *forged.last_mut().unwrap() ^= 1;
    chain.push(forged.into());
    assert!(port.explain_client(&chain, x509::now()).is_err(), "the root's signature was not checked");
});

/// What the root asks for holds, and another parser finds the path valid as far as it can read it.
fn check(identity: &Identity, root: &Cert) {
    let [path @ .., anchor] = identity.chain() else { unreachable!() };
    assert_eq!(**anchor, root.der);
    let barred = |host: &str| host.trim_end_matches('.').eq_ignore_ascii_case(BARRED);
    assert!(!identity.dns_names().iter().any(|name| barred(name) || name.ends_with(&format!(".{BARRED}"))));
    assert!(
        !identity
            .emails()
            .iter()
            .chain(identity.upns())
            .any(|name| name.rsplit('@').next().is_some_and(barred))
    );
    assert!(!identity.spiffe_id().and_then(|id| id.split('/').nth(2)).is_some_and(barred));
    identity
        .path_subjects()
        .chain([identity.issuer(), &identity.forwarded_client_cert_header()])
        .for_each(assert_one_line);

    let now = x509::now().duration_since(std::time::UNIX_EPOCH).unwrap().as_secs().cast_signed();
    for (at, der) in path.iter().enumerate() {
        let Ok((_, certificate)) = parse_x509_certificate(der) else { continue };
        let validity = certificate.validity();
        assert!((validity.not_before.timestamp()..=validity.not_after.timestamp()).contains(&now));
        assert!(at > 0 || !certificate.is_ca(), "a CA was admitted");
        assert!(at + 1 < path.len() || certificate.raw_serial() != [REVOKED], "it is revoked");
    }
}

const REVOKED: u8 = 9;

static PKI: LazyLock<(Cert, [Draft; 4], Port)> = LazyLock::new(|| {
    let root = fixed::root();
    let crl = root.crl(&[&fixed::draft(Draft::leaf(""), REVOKED).by(&root)]);
    let validation =
        ClientValidation::require(Source::bytes("root", &*root.der)).crl(Source::bytes("crl", crl.pem()));
    (root, [0, 1, 2, 3].map(|number| fixed::draft(Draft::ca(""), number)), Gate::new(validation).port())
});
