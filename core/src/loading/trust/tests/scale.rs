//! What a load costs, in signature checks and in what it builds again.

use super::*;
use crate::base::diagnostic::Origin;
use crate::config::Allow;
use crate::loading::trust::crl_history::{CrlHistory, Predecessors};
use crate::loading::trust::fetched::CrlUrl;
use crate::loading::trust::inputs::Inputs;
use crate::pki::validation::crl::CrlFile;
use crate::pki::x509::CHECKS;

fn checks<T>(work: impl FnOnce() -> T) -> (T, usize) {
    let before = CHECKS.get();
    (work(), CHECKS.get() - before)
}

fn middle(root: &Cert, names_the_key: bool) -> Cert {
    Cert::ca_with("middle", Some(root), |params| {
        params.use_authority_key_identifier_extension = names_the_key
    })
}

fn client(ca: &Cert) -> Cert {
    ca.leaf_with(|params| params.use_authority_key_identifier_extension = true)
}

fn with_id(id: u8) -> impl FnOnce(&mut CertificateParams) {
    move |params| params.key_identifier_method = KeyIdMethod::PreSpecified(vec![id])
}

#[test]
fn roots_of_one_name_cost_one_check_for_each_certificate() {
    let roots = Vec::from_iter((0..30).map(|_| Cert::ca("root", None)));
    let middles = Vec::from_iter(roots.iter().map(|root| middle(root, true)));
    let (port, count) = checks(|| load(require(&Vec::from_iter(roots.iter().chain(&middles)))));
    assert_eq!((count, port.policy.summary().intermediates().len()), (60, 30));
    assert_eq!(port.says(&[&client(&middles[17])]), "verified");
}

#[test]
fn a_new_crl_costs_one_check_and_keeps_the_cas_even_with_no_key_identifiers() {
    let (mut bench, roots) = (Bench::new(), Vec::from_iter((0..20).map(|_| Cert::ca("root", None))));
    let middles = Vec::from_iter(roots.iter().map(|root| middle(root, false)));
    let unnamed =
        |ca: &Cert| ca.crl_with(1, &[], |crl| crl.key_identifier_method = KeyIdMethod::PreSpecified(vec![0]));
    let others = Vec::from_iter(roots[1..].iter().chain(&middles).flat_map(unnamed));
    let validation = require(&Vec::from_iter(roots.iter().chain(&middles)))
        .crl(source(others))
        .crl(bench.write("crl", roots[0].crl(1, &[])));
    let (leaf, before) = (client(&roots[0]), bench.load(&validation));
    bench.write("crl", roots[0].crl(2, &[&leaf]));
    let (after, count) = checks(|| bench.load(&validation));
    assert_eq!((count, before.says(&[&leaf]), after.says(&[&leaf])), (1, "verified", "revoked"));
    assert!(Arc::ptr_eq(&before.policy.validator.authorities, &after.policy.validator.authorities));
}

#[test]
fn a_wrong_or_missing_key_identifier_hides_no_parent() {
    let (root, decoy) = (Cert::ca_with("root", None, with_id(1)), Cert::ca_with("root", None, with_id(2)));
    // It names the decoy's key, a key that no one has, or none.
    for (id, names_the_key) in [(2, true), (3, true), (1, false)] {
        let middle = middle(&root.again(None, with_id(id)), names_the_key);
        let validation = require(&[&decoy, &root, &middle]).missing_crl(CrlPolicy::Admit);
        let port = load(validation.crl(source(root.crl(1, &[&middle]))));
        assert_eq!((port.policy.summary().anchors().len(), port.says(&[&middle.leaf()])), (2, "revoked"));
    }
}

#[test]
fn every_certificate_of_the_signing_key_is_a_parent_whatever_its_identifier() {
    let root = Cert::ca_with("root", None, with_id(1));
    let port = load(require(&[&root, &root.again(None, with_id(2)), &middle(&root, true)]));
    let anchors = port.policy.validator.authorities.iter().map(|ca| ca.anchors.len());
    assert_eq!(anchors.max(), Some(2));
}

#[test]
fn too_many_namesakes_without_key_identifiers_close_the_port_before_the_work_is_done() {
    let roots = Vec::from_iter((0..1001).map(|_| Cert::ca("root", None)));
    let middles = Vec::from_iter(roots.iter().map(|root| middle(root, false)));
    let (port, count) = checks(|| load(require(&Vec::from_iter(roots.iter().chain(&middles)))));
    assert_eq!((count, port.says(&[&roots[0].leaf()])), (1001, "trust_unavailable"));
    assert_eq!(port.codes, ["too_many_cas", "port_closed"]);
}

#[test]
fn a_forged_answer_is_refused_before_every_namesake_has_checked_every_crl() {
    let (roots, forger) = (Vec::from_iter((0..100).map(|_| Cert::ca("root", None))), Cert::ca("root", None));
    let port = load(require(&Vec::from_iter(&roots)));
    let take = |answer: Vec<u8>| {
        let url = "http://ca.test/";
        let mut judge = CrlUrl::new(url, vec![&port.policy.validator.authorities], None);
        let answer = CrlFile::parse(&answer, &Origin::new(url)).unwrap();
        checks(|| judge.take_answer(answer).map_err(|fault| fault.code()))
    };
    let (outcome, count) = take((0..256).flat_map(|number| forger.crl(number, &[])).collect());
    assert!(outcome == Err("unverified_crl") && (4000..=4096).contains(&count), "{outcome:?}, {count}");
    assert_eq!(take(roots.iter().flat_map(|root| root.crl(1, &[])).collect()), (Ok(()), 100));
}

#[test]
fn a_load_with_no_cas_forgets_none_of_those_that_were_below_a_root() {
    let (mut bench, root) = (Bench::new(), Cert::ca("root", None));
    let middles = Vec::from_iter((0..1100).map(|number| Cert::ca(&format!("middle {number}"), Some(&root))));
    let leaf = middles[7].leaf();
    assert_eq!(
        bench.load(&require(&Vec::from_iter(middles.iter().chain([&root])))).says(&[&leaf]),
        "verified"
    );
    assert_eq!(
        bench.load(&ClientValidation::require(Source::bytes("other", ""))).says(&[&leaf]),
        "trust_unavailable"
    );
    let port = bench.load(&require(&Vec::from_iter(&middles)));
    assert!(
        port.says(&[&leaf]) != "verified" && port.codes.contains(&"guessed_anchor"),
        "{:?}",
        port.codes[0]
    );
}

#[test]
fn ports_share_an_allow_list_and_a_new_crl_keeps_it() {
    let (mut bench, root) = (Bench::new(), Cert::ca("root", None));
    let base = require(&[&root]).crl(bench.write("crl", root.crl(1, &[])));
    let allowing = |subject: &str| base.clone().allow(Allow::new().subject(subject));
    let first = bench.load(&allowing("CN=deck"));
    bench.write("crl", root.crl(2, &[]));
    bench.files.begin(Scope::All, bench.now);
    bench.loader.begin(&["443", "same", "other"].into());
    let ports = [("443", "CN=deck"), ("same", "CN=deck"), ("other", "CN=other")].map(|(name, subject)| {
        let policy = bench.loader.policy(
            name,
            &allowing(subject),
            &mut bench.files,
            bench.now,
            &mut Diagnostics::default(),
        );
        assert!(!Arc::ptr_eq(&policy, &first.policy));
        let is_shared = Arc::ptr_eq(policy.allow.as_ref().unwrap(), first.policy.allow.as_ref().unwrap());
        (is_shared, Port { policy, codes: Vec::new() }.says(&[&root.leaf()]))
    });
    assert_eq!(ports, [(true, "verified"), (true, "verified"), (false, "not_allowed")]);
}

#[test]
fn a_crl_is_verified_again_when_the_cas_change() {
    let (mut bench, root, namesake) = (Bench::new(), Cert::ca("root", None), Cert::ca("root", None));
    let crl = bench.write("crl", root.crl(1, &[]));
    assert_eq!(bench.load(&require(&[&root]).crl(crl.clone())).codes, [""; 0]);
    assert!(bench.load(&require(&[&namesake]).crl(crl)).codes.contains(&"unverified_crl"));
}

#[test]
fn a_new_port_takes_over_each_different_history_once() {
    let (mut bench, root) = (Bench::new(), Cert::ca("root", None));
    let cas = bench.load(&require(&[&root])).policy.validator.authorities.clone();
    let [(first, sources), (second, _)] = [1, 2].map(|number| {
        let validation = require(&[&root]).crl(bench.write("crl", root.crl(number, &[])));
        bench.files.begin(Scope::All, bench.now);
        let crls = Inputs::load(&validation, None, &mut bench.files, &mut Diagnostics::default()).crls;
        let mut history = CrlHistory::default();
        history.update(&crls, &cas, &Predecessors::default(), &mut Vec::new());
        (history, crls.0.into_iter().map(|(name, _)| name).collect())
    });
    let all = Predecessors::new([&first, &second, &first, &second].into_iter());
    assert_eq!((all.with(&sources).count(), all.with(&Default::default()).count()), (2, 0));
}
