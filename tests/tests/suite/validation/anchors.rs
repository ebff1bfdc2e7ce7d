//! What each listed certificate becomes.

use super::*;

#[test]
fn an_anchor_is_one_whoever_signed_it_and_an_intermediate_never_is() {
    let root = root();
    let middle = Draft::ca("CN=middle").by(&root);
    let (leaf, sibling) = (deck().by(&middle), deck().by(&root));
    let says = |validation| {
        let trust = Trust::new(validation);
        (trust.says(&[&leaf]), trust.says(&[&sibling]), trust.codes())
    };
    assert_eq!(says(nothing().anchor(file(&[&middle]))), ("verified", "unknown_issuer", vec![]));
    assert_eq!(says(require(&[&middle])), ("verified", "unknown_issuer", vec!["guessed_anchor"]));
    assert_eq!(says(require(&[&root]).intermediate(file(&[&middle]))), ("verified", "verified", vec![]));
    let elsewhere = require(&[&Draft::ca("CN=other").self_signed()]).intermediate(file(&[&root, &middle]));
    assert_eq!(says(elsewhere), ("unknown_issuer", "unknown_issuer", vec![]));

    let revoking = |validation: ClientValidation| says(validation.crl(crls(&[root.crl(&[&middle])]))).0;
    assert_eq!(revoking(require(&[&middle]).anchor(file(&[&root]))), "revoked");
    assert_eq!(revoking(require(&[&root, &middle]).anchor(file(&[&middle]))), "verified");
}

#[test]
fn a_ca_under_a_listed_intermediate_is_no_anchor() {
    let root = root();
    let middle = Draft::ca("CN=middle").by(&root);
    let low = Draft::ca("CN=low").by(&middle);
    let validation =
        require(&[&root, &low]).intermediate(file(&[&middle])).crl(crls(&[root.crl(&[&middle])]));
    assert_eq!(Trust::new(validation).says(&[&deck().by(&low)]), "revoked");
}

#[test]
fn a_twin_that_becomes_an_anchor_is_named_and_no_one_is_said_to_be_refused() {
    let root = root();
    let middle = Draft::ca("CN=middle").by(&root);
    let twin = middle.again().by(&Draft::ca("CN=unlisted").self_signed());
    let trust =
        Trust::new(require(&[&root, &middle, &twin]).crl(crls(&[root.crl(&[&middle]), middle.crl(&[])])));
    let found = trust.0.diagnostics().to_string();
    assert_eq!(trust.says(&[&deck().by(&middle)]), "verified");
    assert!(found.contains("became an anchor because its issuer `CN=unlisted`"), "{found}");
    assert!(found.contains("is revoked; its clients may still get in"), "{found}");
}

#[test]
fn a_remembered_signature_counts_for_no_other_key() {
    let (root, namesake) = (root(), root());
    let middle = Draft::ca("CN=middle").by(&root);
    let (leaf, trust) = (deck().by(&middle), Trust::new(require(&[&root])));
    assert_eq!(trust.says(&[&leaf, &middle]), "verified");
    assert_eq!(trust.says(&[&leaf]), "unknown_issuer");
    assert_eq!(trust.says(&[&leaf, &middle.again().by(&namesake)]), "unknown_issuer");
    assert_eq!(trust.says(&[&deck().by(&Draft::ca("CN=middle").by(&namesake)), &middle]), "unknown_issuer");
}
