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

    let revoking =
        |validation: ClientValidation| says(lenient(validation).crl(crls(&[root.crl(&[&middle])]))).0;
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
fn a_twin_from_an_unlisted_issuer_does_not_get_round_a_revocation() {
    let root = root();
    let middle = Draft::ca("CN=middle").by(&root);
    let twin = middle.again().by(&Draft::ca("CN=unlisted").self_signed());
    let trust =
        Trust::new(require(&[&root, &middle, &twin]).crl(crls(&[root.crl(&[&middle]), middle.crl(&[])])));
    let found = trust.0.diagnostics().to_string();
    assert_eq!(trust.says(&[&deck().by(&middle)]), "revoked");
    assert!(found.contains("its issuer `CN=unlisted` is not a listed CA above it"), "{found}");
}

#[test]
fn no_anchor_is_guessed_where_a_listed_ca_or_crl_may_belong_above_it() {
    let root = root();
    let middle = Draft::ca("CN=middle").by(&root);
    let low = Draft::ca("CN=low").by(&middle);
    let revoking = || crls(&[root.crl(&[&middle]), middle.crl(&[]), low.crl(&[])]);
    for validation in [
        require(&[&root, &low]).crl(revoking()),
        require(&[&root, &low]),
        require(&[&middle]).crl(revoking()),
        require(&[&middle]).intermediate(file(&[&root])),
        require(&[&low]).intermediate(file(&[&middle])),
        require(&[&low]).anchor(file(&[&root])),
    ] {
        let error = start(validation.clone()).unwrap();
        assert!(error.code() == "guessed_anchor" && error.remedy().contains("anchor_files"), "{error}");
        // A reload gives the same as a start despite errors.
        assert_eq!(Trust::new(validation).says(&[&deck().by(&low), &low, &middle]), "unknown_issuer");
    }
    let (sibling, crossed) =
        (Draft::ca("CN=sibling").by(&root), root.again().by(&Draft::ca("CN=old").self_signed()));
    for validation in [
        require(&[&low, &sibling]),
        require(&[&low, &middle]).crl(crls(&[middle.crl(&[]), low.crl(&[])])),
        require(&[&root]).anchor(file(&[&low])),
        require(&[&root, &crossed]),
        require(&[&low]).spiffe("a.test", file(&[&Draft::ca("CN=partner").self_signed()])),
    ] {
        assert_eq!(start(validation.clone()), None);
        assert_eq!(Trust::new(validation).says(&[&deck().by(&low), &low, &middle]), "verified");
    }
}

#[test]
fn an_anchor_s_purposes_and_critical_extensions_count() {
    let root = |number, value| Draft::ca("CN=root").with(number, value).self_signed();
    let for_servers = root(EXTENDED_KEY_USAGE, sequence(&[&oid("1.3.6.1.5.5.7.3.1")]));
    let for_clients = root(EXTENDED_KEY_USAGE, sequence(&[&oid("1.3.6.1.5.5.7.3.2")]));
    let says = |root: &Cert, ignore| {
        let trust = Trust::new(require(&[root]).ignore_extended_key_usage(ignore));
        (trust.says(&[&deck().by(root)]), trust.codes())
    };
    assert_eq!(says(&for_servers, false), ("wrong_key_usage", vec!["ca_not_for_clients"]));
    assert_eq!(
        [says(&for_servers, true), says(&for_clients, false)],
        [("verified", vec![]), ("verified", vec![])]
    );
    assert_eq!(says(&root(99, sequence(&[])), false), ("unsupported", vec!["unsupported_ca"]));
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
