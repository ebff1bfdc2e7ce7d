//! PKCS#7 bundles, whose signed bytes must come out as they went in.

use handclasp::KeyPair;

use super::*;

#[test]
fn a_bundle_gives_the_same_as_its_certificates_in_pem() {
    let root = root();
    let middle = with_generalized_time(Draft::ca("CN=middle"), &root);
    let (leaf, lists) = (deck().by(&middle), [root.crl(&[&middle]), middle.crl(&[])]);
    let crl_ders = lists.each_ref().map(|crl| crl.signer.sign(&crl.fields()));
    for wrap in [der, indefinite] {
        let cas = Source::bytes("cas.p7b", pkcs7(wrap, 0xa0, &[&root.der, &middle.der]));
        let crls = Source::bytes("crls.p7b", pkcs7(wrap, 0xa1, &[&crl_ders[0], &crl_ders[1]]));
        let trust = Trust::new(ClientValidation::require(cas).crl(crls));
        assert_eq!((trust.says(&[&leaf]), trust.codes()), ("revoked", vec!["ca_revoked"]));

        let chain = pkcs7(wrap, 0xa0, &[&middle.der, &leaf.der]);
        let pair = KeyPair::from_bytes(&chain, leaf.draft.key.serialize_pem().as_bytes()).unwrap();
        assert_eq!(pair.chain(), leaf.sent_with(&[&middle]).chain);
    }
}

#[test]
fn a_bundle_that_is_cut_short_or_nests_without_end_is_refused() {
    let whole = pkcs7(indefinite, 0xa0, &[&root().der]);
    let endless = [&whole[..13], &[0x30, 0x80].repeat(100_000)].concat();
    for bytes in (3..whole.len()).step_by(7).map(|length| &whole[..length]).chain([&endless[..]]) {
        assert!(start(ClientValidation::require(Source::bytes("cas.p7b", bytes))).is_some());
    }
}

/// RFC 5280 asks for UTCTime before 2050, and some CAs do not heed it.
fn with_generalized_time(draft: Draft, issuer: &Cert) -> Cert {
    let dates = |tag, [from, until]: [&str; 2]| {
        sequence(&[&der(tag, &[from.as_bytes()]), &der(tag, &[until.as_bytes()])])
    };
    let (fields, usual) = (draft.fields(&issuer.draft), dates(0x17, ["200101000000Z", "490101000000Z"]));
    let at = fields.windows(usual.len()).position(|each| each == usual).unwrap();
    let other = dates(0x18, ["20200101000000Z", "20490101000000Z"]);
    Cert { der: issuer.draft.sign(&[&fields[..at], &other, &fields[at + usual.len()..]].concat()), draft }
}

/// A SignedData with no signer, and one list: of certificates for 0xa0, and of CRLs for 0xa1.
fn pkcs7(wrap: fn(u8, &[&[u8]]) -> Vec<u8>, list: u8, items: &[&[u8]]) -> Vec<u8> {
    let (none, content) = (der(0x31, &[]), wrap(0x30, &[&oid("1.2.840.113549.1.7.1")]));
    let signed_data = wrap(0x30, &[&integer(1), &none, &content, &wrap(list, items), &none]);
    wrap(0x30, &[&oid("1.2.840.113549.1.7.2"), &wrap(0xa0, &[&signed_data])])
}

fn indefinite(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    [&[tag, 0x80], &parts.concat()[..], &[0, 0]].concat()
}
