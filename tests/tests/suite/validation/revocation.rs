//! CRLs across key rollovers, from keys of their own, and for parts of a CA.

use handclasp_tests::serve::Site;

use super::*;

#[test]
fn the_crl_of_a_ca_s_new_key_revokes_the_clients_of_its_old_one() {
    let root = root();
    let [old, new] = [(); 2].map(|()| Draft::ca("CN=issuing").by(&root));
    let [good, bad] = [(); 2].map(|()| deck().by(&old));
    let lists = crls(&[root.crl(&[]), new.crl(&[&bad])]);
    let says = |validation: ClientValidation| {
        let trust = Trust::new(validation.crl(lists.clone()));
        [&good, &bad].map(|leaf| trust.says(&[leaf, &old]))
    };
    assert_eq!(says(strict(require(&[&root, &old, &new]))), ["verified", "revoked"]);
    assert_eq!(says(require(&[&root]).intermediate(file(&[&new]))), ["verified", "revoked"]);
    // Nothing shows whose CRL it is, and the client would not send the proof.
    assert_eq!(says(lenient(require(&[&root]))), ["verified", "revocation_unknown"]);
}

#[test]
fn a_namesake_under_another_anchor_neither_revokes_nor_vouches() {
    let (ours, theirs) = (root(), Draft::ca("CN=their root").self_signed());
    let [issuing, namesake] = [&ours, &theirs].map(|root| Draft::ca("CN=issuing").by(root));
    let leaf = deck().by(&issuing);
    let lists = crls(&[ours.crl(&[]), theirs.crl(&[]), namesake.crl(&[&leaf])]);
    let validation = require(&[&ours, &theirs, &issuing, &namesake]).crl(lists);
    assert_eq!(Trust::new(lenient(validation.clone())).says(&[&leaf]), "verified");
    assert_eq!(Trust::new(strict(validation.clone())).says(&[&leaf]), "revocation_unknown");
    // Once the other root has signed its CA too, neither path gets round the CRL.
    let crossed = issuing.again().by(&theirs);
    assert_eq!(Trust::new(validation.intermediate(file(&[&crossed]))).says(&[&leaf]), "revoked");
}

#[test]
fn a_client_cannot_get_round_a_crl_by_its_choice_of_anchor() {
    let (first, second) = (root(), Draft::ca("CN=second").self_signed());
    let (ca, signer) =
        (Draft::ca("CN=issuing").by(&first), Draft::leaf("CN=issuing").usage(CRL_SIGN).by(&first));
    let leaf = deck().by(&ca);
    let trust = Trust::new(
        require(&[&first, &second]).intermediate(file(&[&signer])).crl(crls(&[signer.crl(&[&leaf])])),
    );
    assert_eq!(
        [trust.says(&[&leaf, &ca]), trust.says(&[&leaf, &ca.again().by(&second)])],
        ["revoked", "revocation_unknown"]
    );
}

#[test]
fn an_overdue_crl_is_stale_though_its_signer_has_expired() {
    let root = root();
    let signer =
        Draft { years: [2020, 2022], ..Draft::leaf("O=Example/CN=Our Root") }.usage(CRL_SIGN).by(&root);
    let validation = require(&[&root]).intermediate(file(&[&signer])).stale_crl(CrlPolicy::Refuse);
    let trust = Trust::new(validation.crl(crls(&[Crl { until: 2022, ..signer.crl(&[]) }])));
    assert_eq!(trust.says(&[&deck().by(&root)]), "stale_crl");
}

#[test]
fn a_key_just_for_crls_vouches_only_while_it_is_valid_and_issues_nothing() {
    let root = root();
    let ca = Draft::ca("CN=issuing").usage(KEY_CERT_SIGN).by(&root);
    let signer = Draft::leaf("CN=issuing").usage(CRL_SIGN).by(&root);
    let expired = Draft { years: [2020, 2021], ..signer.again() }.by(&root);
    let ([good, bad], minted) = ([(); 2].map(|()| deck().by(&ca)), deck().by(&signer));
    let says = |signer: &Cert, revoked: &[&Cert]| {
        let lists = crls(&[root.crl(revoked), signer.crl(&[&bad])]);
        let trust = Trust::new(strict(require(&[&root])).intermediate(file(&[signer])).crl(lists));
        [&good, &bad, &minted].map(|leaf| trust.says(&[leaf, &ca]))
    };
    assert_eq!(says(&signer, &[]), ["verified", "revoked", "unknown_issuer"]);
    assert_eq!(says(&signer, &[&signer])[..2], ["revocation_unknown", "revoked"]);
    assert_eq!(says(&expired, &[])[..2], ["revocation_unknown", "revoked"]);
}

#[test]
fn a_signer_cannot_vouch_for_itself() {
    let root = root();
    let signer = Draft::leaf("O=Example/CN=Our Root").usage(CRL_SIGN).by(&root);
    let validation = strict(require(&[&root])).intermediate(file(&[&signer])).crl(crls(&[signer.crl(&[])]));
    assert_eq!(Trust::new(validation).says(&[&deck().by(&root)]), "revocation_unknown");
}

#[test]
fn a_root_s_keys_are_linked_by_a_self_issued_certificate() {
    let (old, new) = (root(), root());
    let link = old.again().by(&new);
    let [good, bad] = [(); 2].map(|()| deck().by(&old));
    let trust = Trust::new(strict(require(&[&new])).crl(crls(&[new.crl(&[&bad])])));
    assert_eq!([&good, &bad].map(|leaf| trust.says(&[leaf, &link])), ["verified", "revoked"]);
    let both = Trust::new(require(&[&old, &new, &link]).crl(crls(&[new.crl(&[&bad])])));
    assert_eq!([&good, &bad].map(|leaf| both.says(&[leaf])), ["verified", "revoked"]);
}

#[test]
fn a_distribution_point_may_be_named_relative_to_its_issuer() {
    let root = root();
    let relative = |part| der(0xa0, &[&der(0xa1, &[&attributes(UTF8_STRING, part)])]);
    let full = der(0xa0, &[&der(0xa0, &[&general("dn:O=Example/CN=Our Root/CN=ONE")])]);
    let says = |point: &[u8], scope: &[&[u8]]| {
        let leaf = deck().with(DISTRIBUTION_POINTS, sequence(&[&sequence(&[point])])).by(&root);
        Trust::new(strict(require(&[&root])).crl(crls(&[root.crl(&[]).scoped(scope)]))).says(&[&leaf])
    };
    let (one, only_cas) = (relative("CN=one"), [0x82, 1, 0xff]);
    assert_eq!([says(&one, &[&one]), says(&full, &[&one]), says(&one, &[&full])], ["verified"; 3]);
    assert_eq!(
        [says(&one, &[&relative("CN=two")]), says(&one, &[&one, &only_cas])],
        ["revocation_unknown"; 2]
    );
    assert_eq!(says(&one, &[&one, &[0x84, 1, 0xff]]), "trust_unavailable");
}

#[test]
fn serial_numbers_have_a_sign_and_an_entry_can_be_taken_back() {
    let root = root();
    let says = |serial, entries: &[(i64, Option<u8>)]| {
        let crl = Crl { entries: entries.to_vec(), ..root.crl(&[]) };
        Trust::new(require(&[&root]).crl(crls(&[crl]))).says(&[&Draft { serial, ..deck() }.by(&root)])
    };
    let remove_from_crl = Some(8);
    assert_eq!([says(255, &[(-1, None)]), says(5, &[(5, remove_from_crl)])], ["verified"; 2]);
    assert_eq!([says(-1, &[(-1, None)]), says(-1, &[(255, None)])], ["revoked"; 2]);
    assert_eq!(says(5, &[(5, None), (5, remove_from_crl)]), "revoked");
}

#[test]
fn nor_can_a_client_get_round_a_crl_by_a_cross_certificate_above_a_listed_issuer() {
    let (first, second) = (root(), Draft::ca("CN=second").self_signed());
    let middle = Draft::ca("CN=middle").by(&first);
    let (ca, signer) =
        (Draft::ca("CN=issuing").by(&middle), Draft::leaf("CN=issuing").usage(CRL_SIGN).by(&first));
    let leaf = deck().by(&ca);
    let validation = require(&[&first, &second]).intermediate(file(&[&ca, &signer]));
    let trust = Trust::new(validation.crl(crls(&[signer.crl(&[&leaf])])));
    assert_eq!(
        [trust.says(&[&leaf, &middle]), trust.says(&[&leaf, &middle.again().by(&second)])],
        ["revoked", "revocation_unknown"]
    );
}

#[test]
fn a_client_of_a_sibling_key_does_not_open_the_way_for_an_older_crl() {
    let (site, root) = (Site::new(), root());
    let [old, new] = [(); 2].map(|()| Draft::ca("CN=issuing").by(&root));
    let bad = deck().by(&new);
    site.write("crl", numbered(5, new.crl(&[&bad])));
    let trust = Trust::new(lenient(require(&[&root])).crl(site.path("crl")));
    assert_eq!(trust.says(&[&deck().by(&old), &old]), "verified");
    site.write("crl", numbered(4, new.crl(&[])));
    assert!(trust.0.reload_files().iter().any(|found| found.code() == "crl_rolled_back"));
    assert_eq!(trust.says(&[&bad, &new]), "revoked");
}

#[test]
fn a_crl_that_is_kept_follows_its_ca_to_a_new_root() {
    let (site, first, second) = (Site::new(), root(), Draft::ca("CN=second").self_signed());
    let [old, new] = [(); 2].map(|()| Draft::ca("CN=issuing").by(&first));
    let bad = deck().by(&old);
    site.write("crl", numbered(5, new.crl(&[&bad]))).write("cas", bundle(&[&first, &old, &new]));
    let trust = Trust::new(ClientValidation::require(site.path("cas")).crl(site.path("crl")));
    let [old, moved] = [&old, &new].map(|ca| ca.again().by(&second));
    site.write("crl", numbered(4, new.crl(&[]))).write("cas", bundle(&[&second, &old, &moved]));
    assert!(trust.0.reload_files().iter().any(|found| found.code() == "crl_rolled_back"));
    assert_eq!(trust.says(&[&bad]), "revoked");
}

fn numbered(number: i64, mut crl: Crl) -> String {
    crl.extensions.insert(20, (false, integer(number)));
    crl.pem()
}
