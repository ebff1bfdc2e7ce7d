use rcgen::{ExtendedKeyUsagePurpose, GeneralSubtree, KeyUsagePurpose, NameConstraints, SanType};

use super::*;
use crate::config::Allow;

#[test]
fn an_intermediate_in_the_file_is_no_anchor_in_either_order() {
    let root = Cert::ca_with("root", None, |params| params.not_after = day(20));
    let middle = Cert::ca("middle", Some(&root));
    let leaf = middle.leaf();
    for cas in [[&root, &middle], [&middle, &root]] {
        let port = load(require(&cas));
        let summary = port.policy.summary();
        assert_eq!(
            (summary.anchors()[0].subject(), summary.intermediates()[0].subject()),
            ("CN=root", "CN=middle")
        );
        let identity = port.identity(&[&leaf]);
        assert_eq!(
            (identity.chain(), identity.valid_until()),
            (&*chain(&[&leaf, &middle, &root]), day(20).into())
        );
        assert_eq!(port.says_at(day(21), &[&leaf]), "expired");
    }
    let alone = load(require(&[&middle]));
    assert_eq!(alone.says_at(day(21), &[&leaf]), "verified");
    assert_eq!(alone.says(&[&root.leaf()]), "unknown_issuer");
}

#[test]
fn cas_that_cross_sign_each_other_are_both_anchors() {
    let (a, b) = (Cert::ca("a", None), Cert::ca("b", None));
    let below = Cert::ca("below", Some(&a));
    let port = load(require(&[&a.again(Some(&b), |_| {}), &b.again(Some(&a), |_| {}), &below]));
    assert_eq!(port.policy.summary().anchors().len(), 2);
    assert_eq!([&a, &b, &below].map(|ca| port.says(&[&ca.leaf()])), ["verified"; 3]);
}

#[test]
fn cas_with_one_name_and_serial_are_told_apart_by_key() {
    let twin = || Cert::ca_with("twin", None, |params| params.serial_number = Some(1.into()));
    // More than the budget of 100 signatures would get through by trial.
    let twins = Vec::from_iter((0..120).map(|_| twin()));
    let port = load(require(&Vec::from_iter(&twins)));
    assert_eq!(port.policy.summary().anchors().len(), 120);
    for ca in &twins {
        assert_eq!(
            port.says(&[&ca.leaf_with(|params| params.use_authority_key_identifier_extension = true)]),
            "verified"
        );
    }
    let port = load(require(&[&twins[0], &twins[1]]));
    assert_eq!(
        [0, 1, 2].map(|at| port.says(&[&twins[at].leaf()])),
        ["verified", "verified", "unknown_issuer"]
    );
}

#[test]
fn a_renewed_root_takes_over_whether_or_not_the_cache_is_warm() {
    let old = Cert::ca_with("root", None, |params| params.not_after = day(20));
    let new = old.again(None, |params| (params.not_before, params.not_after) = (day(10), day(90)));
    let (port, leaf) = (load(require(&[&old, &new])), old.leaf());
    for (now, root) in [(0, &old), (9, &old), (10, &new), (30, &new), (5, &old)] {
        let judgement = port.policy.judge(&chain(&[&leaf]), day(now).into()).unwrap();
        port.policy.remember(&judgement);
        assert_eq!(judgement.verdict().verified().unwrap().chain()[1], root.der(), "day {now}");
    }
    assert_eq!(port.policy.expired(&port.identity(&[&leaf]), day(30).into()), None);
    assert_eq!(port.says_at(day(91), &[&leaf]), "expired");
}

#[test]
fn a_certificate_is_valid_from_its_first_second_to_the_end_of_its_last() {
    let root = Cert::ca("root", None);
    let leaf = root.leaf_with(|params| (params.not_before, params.not_after) = (day(0), day(1)));
    let (port, tick) = (load(require(&[&root])), Duration::from_millis(1));
    let times = [day(0), day(1) + 999 * tick, day(1) + 1000 * tick, day(0) - tick];
    assert_eq!(
        times.map(|now| port.says_at(now, &[&leaf])),
        ["verified", "verified", "expired", "not_yet_valid"]
    );
}

#[test]
fn only_what_this_policy_remembered_is_cached() {
    let (root, now) = (Cert::ca("root", None), day(0).into());
    let (port, other) = (load(require(&[&root])).policy, load(require(&[&Cert::ca("other", None)])).policy);
    let presented = chain(&[&root.leaf()]);
    let judgement = port.judge(&presented, now).unwrap();
    assert!(!port.judge(&presented, now).unwrap().was_cached());
    port.remember(&judgement);
    assert!(port.judge(&presented, now).unwrap().was_cached());
    other.remember(&judgement);
    assert!(other.judge(&presented, now).is_err());
}

#[test]
fn extras_that_the_client_adds_change_nothing() {
    let root = Cert::ca("root", None);
    let (leaf, admin) = (root.leaf(), Cert::new("admin", Some(&root), |params| params.not_after = day(-1)));
    let port = load(require(&[&root]));
    let mut padded = chain(&[&leaf, &admin, &Cert::ca("root", None), &root]);
    padded.push(b"junk".to_vec().into());
    let judgement = port.policy.judge(&padded, day(0).into()).unwrap();
    assert_eq!(judgement.verdict().verified().unwrap().chain(), chain(&[&leaf, &root]));
    assert_eq!(port.says(&[&Cert::ca("other", None).leaf(), &leaf]), "unknown_issuer");
    assert_eq!(port.says(&[&leaf.leaf(), &leaf]), "unknown_issuer");
}

#[test]
fn chains_are_limited_in_count_size_and_depth() {
    let mut cas = vec![Cert::ca("root", None)];
    for depth in 1..=7 {
        cas.push(Cert::ca(&depth.to_string(), cas.last()));
    }
    let (port, leaf) = (load(require(&[&cas[0]])), cas[0].leaf());
    assert_eq!([10, 11].map(|count| port.says(&vec![&leaf; count])), ["verified", "chain_too_large"]);
    assert_eq!(port.says(&[&leaf, &Cert::ca(&"x".repeat(17_000), None)]), "chain_too_large");
    let at_depth =
        |depth: usize| port.says(&Vec::from_iter([&cas[depth].leaf()].into_iter().chain(&cas[1..])));
    assert_eq!([6, 7].map(at_depth), ["verified", "chain_too_large"]);
}

#[test]
fn constraints_on_cas_hold_for_the_anchor_too() {
    let root = Cert::ca_with("root", None, |params| {
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(1));
        let permitted_subtrees = vec![GeneralSubtree::DnsName("a.test".into())];
        params.name_constraints = Some(NameConstraints { permitted_subtrees, excluded_subtrees: vec![] });
    });
    let port = load(require(&[&root]));
    let named = |name: &str| {
        root.leaf_with(|params| params.subject_alt_names = vec![SanType::DnsName(name.try_into().unwrap())])
    };
    assert_eq!(
        ["x.a.test", "b.test"].map(|name| port.says(&[&named(name)])),
        ["verified", "constraint_violated"]
    );

    let first = Cert::ca("first", Some(&root));
    let second = Cert::ca("second", Some(&first));
    assert_eq!(port.says(&[&first.leaf(), &first]), "verified");
    assert_eq!(port.says(&[&second.leaf(), &second, &first]), "constraint_violated");
    let barred =
        Cert::ca_with("barred", Some(&root), |params| params.key_usages = vec![KeyUsagePurpose::CrlSign]);
    assert_eq!(port.says(&[&barred.leaf(), &barred]), "constraint_violated");
}

#[test]
fn a_client_certificate_among_the_cas_cannot_issue() {
    let (root, own) =
        (Cert::ca("root", None), Cert::new("laptop", None, |params| params.is_ca = IsCa::ExplicitNoCa));
    let port = load(require(&[&root, &own]));
    assert_eq!((port.says(&[&own.leaf()]), port.says(&[&root.leaf()])), ("unknown_issuer", "verified"));
    assert_eq!(port.codes, ["not_a_ca"]);
    assert_eq!(load(require(&[&own])).codes, ["not_a_ca", "port_closed"]);
}

#[test]
fn relaxing_the_key_usage_relaxes_nothing_else() {
    use ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
    let root = Cert::ca("root", None);
    let with = |ca: &Cert, usages| ca.leaf_with(|params| params.extended_key_usages = usages);
    let leaves = [
        with(&root, vec![ServerAuth]),
        with(&root, vec![]),
        with(&root, vec![ServerAuth, ClientAuth]),
        with(&Cert::ca("other", None), vec![ServerAuth]),
    ];
    let says = |relaxed| {
        let port = load(require(&[&root]).ignore_extended_key_usage(relaxed));
        leaves.each_ref().map(|leaf| port.says(&[leaf]))
    };
    assert_eq!(says(false), ["wrong_key_usage", "verified", "verified", "wrong_key_usage"]);
    assert_eq!(says(true), ["verified", "verified", "verified", "unknown_issuer"]);
}

#[test]
fn a_pinned_certificate_is_valid_as_it_is_and_issues_nothing() {
    let own = Cert::ca("laptop", None);
    assert_eq!(load(require(&[&own])).says(&[&own]), "ca_as_client");
    let pinning = |cert: &Cert| ClientValidation::new(ClientMode::Require).pinned(source(bundle(&[cert])));
    let port = load(pinning(&own));
    assert_eq!(port.identity(&[&own]).chain(), chain(&[&own]));
    assert_eq!([0, 101].map(|now| port.says_at(day(now), &[&own])), ["verified", "expired"]);
    assert_eq!(port.says(&[&own.leaf(), &own]), "unknown_issuer");
    assert_eq!(load(pinning(&own).allow(Allow::new().subject("CN=deck"))).says(&[&own]), "not_allowed");
    assert_eq!(load(pinning(&own.leaf())).codes, ["invalid_pin", "port_closed"]);
}

#[test]
fn scope_narrows_the_chain_check_and_never_replaces_it() {
    let root = Cert::ca("root", None);
    let (leaf, other) = (root.leaf(), Cert::new("other", Some(&root), |_| {}));
    let fingerprint = crate::Fingerprint::of(&leaf.der()).to_string();
    for allow in [Allow::new().subject("CN=deck"), Allow::new().dns_name("deck").fingerprint(fingerprint)] {
        let port = load(require(&[&root]).allow(allow));
        assert_eq!((port.says(&[&leaf]), port.says(&[&other, &leaf])), ("verified", "not_allowed"));
        assert_eq!(port.says(&[&Cert::ca("root", None).leaf()]), "unknown_issuer");
    }
    let port = load(require(&[&root]).allow(Allow::new().subject("deck")));
    assert_eq!((port.says(&[&leaf]), &*port.codes), ("not_allowed", &["invalid_allow"][..]));

    let within = |seconds| load(require(&[&root]).max_lifetime(Duration::from_secs(seconds))).says(&[&leaf]);
    assert_eq!([110 * 86_400, 110 * 86_400 - 1].map(within), ["verified", "lifetime_too_long"]);
}

#[test]
fn a_leaf_that_is_refused_for_its_size_is_not_parsed() {
    let root = Cert::ca("root", None);
    let padding = rcgen::CustomExtension::from_oid_content(&[1, 2, 3], vec![0; 40_000]);
    let leaf = root.leaf_with(|params| params.custom_extensions.push(padding));
    let Err(refused) = load(require(&[&root])).policy.judge(&chain(&[&leaf]), day(0).into()) else {
        panic!()
    };
    assert_eq!((refused.reason().name(), refused.subject()), ("chain_too_large", None));
    assert!(refused.fingerprint().is_some());
}
