use rcgen::{CrlDistributionPoint, CrlIssuingDistributionPoint, CrlScope, KeyUsagePurpose, RevocationReason};

use super::*;
use crate::base::diagnostic::Origin;
use crate::pki::validation::crl::CrlFile;
use crate::pki::x509::Certificate;

/// The same settings with the CRLs in each of two orders.
fn both_orders(validation: &ClientValidation, crls: &[Vec<u8>]) -> [Port; 2] {
    let add = |validation: ClientValidation, crl: &Vec<u8>| validation.crl(source(&crl[..]));
    [crls.iter().fold(validation.clone(), add), crls.iter().rfold(validation.clone(), add)].map(load)
}

#[test]
fn a_crl_revokes_only_under_its_own_key() {
    let (old, new) = (Cert::ca("root", None), Cert::ca("root", None));
    let leaf = |ca: &Cert, serial: u64| ca.leaf_with(|params| params.serial_number = Some(serial.into()));
    let leaves = [leaf(&old, 1), leaf(&old, 2), leaf(&new, 1), leaf(&new, 2)];
    for port in both_orders(&require(&[&old, &new]), &[old.crl(9, &[&leaves[0]]), new.crl(1, &[&leaves[3]])])
    {
        assert_eq!(
            leaves.each_ref().map(|leaf| port.says(&[leaf])),
            ["revoked", "verified", "verified", "revoked"]
        );
        assert_eq!(port.codes, [""; 0]);
    }
}

#[test]
fn a_later_crl_lifts_a_hold_but_not_a_revocation_that_is_still_listed() {
    let root = Cert::ca("root", None);
    let [held, early, late] = [(); 3].map(|()| root.leaf());
    let first = root.crl_with(1, &[&held, &early], |params| {
        params.revoked_certs[0].reason_code = Some(RevocationReason::CertificateHold);
        (params.this_update, params.next_update) = (day(-9), day(-8));
    });
    assert_eq!(load(require(&[&root]).crl(source(&first[..]))).says(&[&held]), "revoked");
    for port in both_orders(&require(&[&root]).stale_crl(CrlPolicy::Refuse), &[first, root.crl(2, &[&late])])
    {
        assert_eq!([&held, &early, &late].map(|leaf| port.says(&[leaf])), ["verified", "revoked", "revoked"]);
        assert_eq!(port.codes, [""; 0]);
    }
}

#[test]
fn a_revoked_intermediate_revokes_what_is_under_it() {
    let root = Cert::ca("root", None);
    let middle = Cert::ca("middle", Some(&root));
    let (leaf, crl) = (middle.leaf(), source(root.crl(1, &[&middle])));
    assert_eq!(load(require(&[&root]).crl(crl.clone())).says(&[&leaf, &middle]), "revoked");
    let port = load(require(&[&middle, &root]).crl(crl).missing_crl(CrlPolicy::Admit));
    assert_eq!((port.says(&[&leaf]), port.says(&[&root.leaf()])), ("revoked", "verified"));
    assert_eq!(port.codes, ["missing_crl", "ca_revoked"]);
    assert_eq!(port.says(&[&leaf, &middle.again(Some(&root), |_| {})]), "verified");
}

#[test]
fn a_missing_crl_admits_or_refuses_as_told() {
    let root = Cert::ca("root", None);
    let middle = Cert::ca("middle", Some(&root));
    let (good, bad) = (middle.leaf(), middle.leaf());
    let says = |cas: &[&Cert], policy| {
        let port = load(require(cas).crl(source(middle.crl(1, &[&bad]))).missing_crl(policy));
        ([port.says(&[&good]), port.says(&[&bad])], port.codes)
    };
    assert_eq!(says(&[&root, &middle], CrlPolicy::Admit), (["verified", "revoked"], vec!["missing_crl"]));
    assert_eq!(
        says(&[&root, &middle], CrlPolicy::Refuse),
        (["revocation_unknown", "revoked"], vec!["missing_crl"])
    );
    assert_eq!(says(&[&middle], CrlPolicy::Refuse), (["verified", "revoked"], vec!["guessed_anchor"]));
}

#[test]
fn a_stale_crl_still_revokes() {
    let root = Cert::ca("root", None);
    let (good, bad) = (root.leaf(), root.leaf());
    for (policy, later) in [(CrlPolicy::Admit, "verified"), (CrlPolicy::Refuse, "stale_crl")] {
        let (mut bench, validation) =
            (Bench::new(), require(&[&root]).crl(source(root.crl(1, &[&bad]))).stale_crl(policy));
        let port = bench.load(&validation);
        assert_eq!([0, 50, 51].map(|now| port.says_at(day(now), &[&good])), ["verified", "verified", later]);
        assert_eq!(port.says_at(day(51), &[&bad]), "revoked");
        bench.now = day(51).into();
        assert_eq!((port.codes, bench.load(&validation).codes), (vec![], vec!["stale_crl"]));
    }
}

#[test]
fn a_crl_warns_and_is_looked_for_in_the_last_quarter_of_its_life() {
    let (mut bench, root) = (Bench::new(), Cert::ca("root", None));
    let crl = root.crl_with(1, &[], |params| (params.this_update, params.next_update) = (day(0), day(8)));
    let validation = require(&[&root]).crl(source(crl));
    let mut on = |number| {
        bench.now = day(number).into();
        (bench.load(&validation).codes, bench.loader.schedule.rereads_crls, bench.loader.schedule.due.0)
    };
    assert_eq!(on(5), (vec![], false, Some(day(6).into())));
    assert_eq!(on(6), (vec!["crl_expiring"], true, Some(SystemTime::from(day(8)) + Duration::from_secs(1))));
    assert_eq!(on(9), (vec!["stale_crl"], true, None));
}

#[test]
fn the_crl_of_a_presented_intermediate_is_verified_on_first_use() {
    let root = Cert::ca("root", None);
    let (middle, namesake) = (Cert::ca("middle", Some(&root)), Cert::ca("middle", Some(&root)));
    let (good, bad) = (middle.leaf(), middle.leaf());
    let with = |crl| load(require(&[&root]).crl(source(root.crl(1, &[]))).crl(source(crl)));

    let port = with(middle.crl(1, &[&bad]));
    assert_eq!(port.codes, ["crl_issuer_unknown"]);
    assert_eq!(port.says(&[&namesake.leaf(), &namesake]), "revocation_unknown");
    assert_eq!([&good, &bad].map(|leaf| port.says(&[leaf, &middle])), ["verified", "revoked"]);

    let port = with(damaged(middle.crl(1, &[&bad])));
    assert_eq!([&good, &bad].map(|leaf| port.says(&[leaf, &middle])), ["revocation_unknown"; 2]);
    assert_eq!(port.says(&[&root.leaf()]), "verified");
}

#[test]
fn a_crl_that_does_not_verify_closes_the_port() {
    let root = Cert::ca("root", None);
    let barred = root.again(None, |params| params.key_usages = vec![KeyUsagePurpose::KeyCertSign]);
    let cases = [
        (&root, damaged(root.crl(1, &[]))),
        (&root, Cert::ca("root", None).crl(1, &[])),
        (&barred, root.crl(1, &[])),
    ];
    for (ca, crl) in cases {
        let port = load(require(&[ca]).crl(source(crl)));
        assert_eq!(
            (port.says(&[&root.leaf()]), port.codes),
            ("trust_unavailable", vec!["unverified_crl", "port_closed"])
        );
    }
}

#[test]
fn a_partitioned_crl_vouches_only_for_its_part() {
    let root = Cert::ca("root", None);
    let point = |shard: u8| CrlDistributionPoint { uris: vec![format!("http://crl.test/{shard}")] };
    let leaf = |shard| root.leaf_with(|params| params.crl_distribution_points = vec![point(shard)]);
    let crl = |shard, scope, revoked: &[&Cert]| {
        let part = CrlIssuingDistributionPoint { distribution_point: point(shard), scope };
        root.crl_with(shard.into(), revoked, |params| params.issuing_distribution_point = Some(part))
    };
    let bad = leaf(1);
    let crls = [
        crl(1, None, &[&bad]),
        crl(2, Some(CrlScope::UserCertsOnly), &[]),
        crl(3, Some(CrlScope::CaCertsOnly), &[]),
    ];
    for port in both_orders(&require(&[&root]).missing_crl(CrlPolicy::Refuse), &crls) {
        assert_eq!(port.says(&[&bad]), "revoked");
        assert_eq!([1, 2].map(|shard| port.says(&[&leaf(shard)])), ["verified"; 2]);
        assert_eq!([3, 4].map(|shard| port.says(&[&leaf(shard)])), ["revocation_unknown"; 2]);
    }
}

#[test]
fn a_long_crl_is_indexed_whole() {
    let root = Cert::ca("root", None);
    let crl = root
        .crl_with(1, &[], |params| params.revoked_certs = (1..=20_000u64).map(|n| entry(n.into())).collect());
    let port = load(require(&[&root]).crl(source(crl)));
    assert_eq!(port.policy.summary().crls()[0].entry_count(), 20_000);
    let says =
        |serial: u64| port.says(&[&root.leaf_with(|params| params.serial_number = Some(serial.into()))]);
    assert_eq!([1, 0x80, 20_000, 20_001].map(says), ["revoked", "revoked", "revoked", "verified"]);
}

#[test]
fn trust_is_withdrawn_by_a_change_and_never_by_the_date() {
    let root = Cert::ca_with("root", None, |params| params.not_after = day(20));
    let middle = Cert::ca("middle", Some(&root));
    let leaf = middle.leaf();
    let identity = load(require(&[&root])).identity(&[&leaf, &middle]);
    let (verdict, presented) = (crate::Verdict::Verified(identity.clone()), chain(&[&leaf, &middle]));
    let name = |rejection: crate::Rejection| rejection.reason().name();
    for now in [-5000, 0, 21, 5000] {
        let withdrawn =
            |validation| load(validation).policy.withdrawn(&verdict, &presented, day(now).into()).map(name);
        let with_crl = |crl| require(&[&root]).crl(source(crl));
        assert_eq!(withdrawn(with_crl(middle.crl(1, &[&leaf]))), Some("revoked"));
        assert_eq!(withdrawn(with_crl(root.crl(1, &[&middle]))), Some("revoked"));
        assert_eq!(withdrawn(require(&[&Cert::ca("other", None)])), Some("unknown_issuer"));
        assert_eq!(withdrawn(with_crl(root.crl(1, &[])).stale_crl(CrlPolicy::Refuse)), None, "day {now}");
    }
    let expired = |now| load(require(&[&root])).policy.expired(&identity, day(now).into()).map(name);
    assert_eq!([expired(20), expired(21)], [None, Some("expired")]);
}

#[test]
fn a_crl_may_spell_its_issuer_in_another_string_type() {
    let root = Cert::ca("root", None);
    let respelt = root.again(None, |params| {
        let name = rcgen::DnValue::PrintableString("root".try_into().unwrap());
        params.distinguished_name.push(DnType::CommonName, name);
    });
    let bad = root.leaf();
    let port = load(require(&[&root]).crl(source(respelt.crl(1, &[&bad]))));
    assert_eq!((port.says(&[&bad]), port.codes), ("revoked", vec![]));
}

#[test]
fn namesakes_cannot_discredit_a_crl_that_its_issuer_then_verifies() {
    let issuer = Cert::ca("issuer", None);
    let file = CrlFile::parse(&issuer.crl(1, &[]), &Origin::default()).unwrap();
    let crl = &file.crls[0];
    let signed_by = |ca: &Cert| crl.is_signed_by(&Certificate::parse(&ca.der()).unwrap());
    let key_id = rcgen::KeyIdMethod::PreSpecified(crl.issuer_key_id.as_deref().unwrap().to_vec());
    for _ in 0..20 {
        assert!(!signed_by(
            &Cert::ca_with("issuer", None, |params| params.key_identifier_method = key_id.clone())
        ));
    }
    assert!(crl.is_discredited());
    assert!(signed_by(&issuer) && !crl.is_discredited());
}
