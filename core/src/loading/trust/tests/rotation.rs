//! Changes to a port that trusts only intermediates.

use super::*;

/// Rewrites the port's two files, and reloads.
fn list(bench: &mut Bench, cas: &[&Cert], crls: &[&Vec<u8>]) -> Port {
    let crls = bench.write("crls", Vec::from_iter(crls.iter().copied().flatten().copied()));
    let validation = ClientValidation::require(bench.write("cas", bundle(cas))).crl(crls);
    bench.load(&validation)
}

#[test]
fn an_intermediate_is_replaced_in_any_order_with_no_one_shut_out() {
    let (root, other) = (Cert::ca("root", None), Cert::ca("other", None));
    for issuer in [&root, &other] {
        let (old, next) = (Cert::ca("old", Some(&root)), Cert::ca("next", Some(issuer)));
        let (revoked, staying, coming) = (old.leaf(), old.leaf(), next.leaf());
        let (old_crl, next_crl, mut bench) = (old.crl(1, &[&revoked]), next.crl(1, &[]), Bench::new());
        let verdict = Verdict::Verified(list(&mut bench, &[&old], &[&old_crl]).identity(&[&staying]));

        let port = list(&mut bench, &[&old], &[&old_crl, &next_crl]);
        assert_eq!([port.says(&[&staying]), port.says(&[&revoked])], ["verified", "revoked"]);
        assert!(port.policy.withdrawn(&verdict, &chain(&[&staying]), day(0).into()).is_none());
        assert!(!bench.loader.is_fit_to_start());

        let port = list(&mut bench, &[&old, &next], &[&old_crl, &next_crl]);
        assert_eq!([port.says(&[&staying]), port.says(&[&coming])], ["verified", "verified"]);
        for crls in [&[&old_crl, &next_crl][..], &[&next_crl]] {
            let port = list(&mut bench, &[&next], crls);
            assert_eq!([port.says(&[&staying]), port.says(&[&coming])], ["unknown_issuer", "verified"]);
        }
        assert!(bench.loader.is_fit_to_start());
    }
}

#[test]
fn a_sibling_takes_over_in_one_step_while_the_old_crl_stays() {
    let (mut bench, root) = (Bench::new(), Cert::ca("root", None));
    let [old, next] = ["old", "next"].map(|name| Cert::ca(name, Some(&root)));
    let (old_crl, next_crl) = (old.crl(1, &[&old.leaf()]), next.crl(1, &[]));
    list(&mut bench, &[&old], &[&old_crl]);
    assert_eq!(list(&mut bench, &[&next], &[&old_crl, &next_crl]).says(&[&next.leaf()]), "verified");
}

#[test]
fn a_new_root_shuts_out_a_serving_intermediate_only_once_it_may_have_revoked_it() {
    let (mut bench, root) = (Bench::new(), Cert::ca("root", None));
    let middle = Cert::ca("middle", Some(&root));
    let low = Cert::ca("low", Some(&middle));
    let (leaf, own) = (low.leaf(), low.crl(1, &[&low.leaf()]));
    let mut says = |cas: &[_], crls: &[&_]| list(&mut bench, cas, crls).says(&[&leaf, &low, &middle]);
    assert_eq!(says(&[&low], &[&own]), "verified");
    assert_eq!(says(&[&low, &root], &[&own]), "verified");
    assert_eq!(says(&[&low, &root], &[&own, &root.crl(1, &[])]), "verified");
    assert_ne!(says(&[&low, &root], &[&own, &root.crl(2, &[&middle])]), "verified");
    assert_eq!(says(&[&low], &[&own]), "unknown_issuer");
}

#[test]
fn a_revocation_that_may_be_above_a_serving_intermediate_shuts_it_out() {
    let root = Cert::ca("root", None);
    let high = Cert::ca("high", Some(&root));
    let middle = Cert::ca("middle", Some(&high));
    let low = Cert::ca("low", Some(&middle));
    let (leaf, own, unrelated) = (low.leaf(), low.crl(1, &[]), Cert::ca("unrelated", None));
    for (cas, crl, expected) in [
        (&[&low, &root][..], root.crl(1, &[&high]), "unknown_issuer"),
        (&[&low], root.crl(1, &[&high]), "unknown_issuer"),
        (&[&low, &root, &high], high.crl(1, &[&middle]), "unknown_issuer"),
        (&[&low, &unrelated, &high], high.crl(1, &[&middle]), "unknown_issuer"),
        (&[&low], middle.crl(1, &[&low]), "unknown_issuer"),
        (&[&low], middle.crl(1, &[&middle.leaf()]), "verified"),
    ] {
        let mut bench = Bench::new();
        list(&mut bench, &[&low], &[&own]);
        assert_eq!(list(&mut bench, cas, &[&own, &crl]).says(&[&leaf]), expected);
    }
}

#[test]
fn it_serves_again_when_that_crl_proves_to_be_a_sibling_s() {
    let (mut bench, root) = (Bench::new(), Cert::ca("root", None));
    let [old, next] = ["old", "next"].map(|name| Cert::ca(name, Some(&root)));
    let (leaf, old_crl, next_crl) = (old.leaf(), old.crl(1, &[]), next.crl(1, &[&next.leaf()]));
    list(&mut bench, &[&old], &[&old_crl]);
    assert_eq!(list(&mut bench, &[&old], &[&old_crl, &next_crl]).says(&[&leaf]), "unknown_issuer");
    assert_eq!(list(&mut bench, &[&old, &next], &[&old_crl, &next_crl]).says(&[&leaf]), "verified");
}
