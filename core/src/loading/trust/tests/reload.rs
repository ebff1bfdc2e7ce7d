use super::*;
use crate::config::Allow;

#[test]
fn the_policy_and_its_findings_stay_while_the_inputs_do() {
    let (mut bench, root) = (Bench::new(), Cert::ca("root", None));
    let validation =
        ClientValidation::require(bench.write("ca", bundle(&[&root]))).allow(Allow::new().fingerprint("x"));
    let first = bench.load(&validation);
    bench.write("ca", bundle(&[&root]));
    bench.now = day(101).into();
    let second = bench.load(&validation);
    assert!(Arc::ptr_eq(&first.policy, &second.policy));
    assert_eq!((first.codes, second.codes), (vec!["invalid_allow"], vec!["invalid_allow", "trust_expired"]));
    bench.loader.begin(&Default::default());
    assert!(!Arc::ptr_eq(&first.policy, &bench.load(&validation).policy));
}

#[test]
fn a_file_that_never_loaded_refuses_everyone_in_every_mode() {
    let (mut bench, root) = (Bench::new(), Cert::ca("root", None));
    let missing = Source::file(bench.folder.path().join("missing"));
    for bad in [missing, bench.write("empty", ""), bench.write("garbage", "garbage")] {
        for mode in [ClientMode::Optional, ClientMode::Require, ClientMode::InsecureFallback] {
            for add in [ClientValidation::ca, ClientValidation::crl, ClientValidation::pinned] {
                let port =
                    bench.load(&add(ClientValidation::new(mode).ca(source(bundle(&[&root]))), bad.clone()));
                assert_eq!([port.says(&[]), port.says(&[&root.leaf()])], ["trust_unavailable"; 2]);
                assert_eq!(port.codes[1..], ["port_closed"]);
            }
        }
    }
}

#[test]
fn new_settings_apply_while_a_ca_file_is_bad() {
    let (mut bench, root) = (Bench::new(), Cert::ca("root", None));
    let ca = bench.write("ca", bundle(&[&root]));
    assert_eq!(bench.load(&ClientValidation::new(ClientMode::Optional).ca(ca.clone())).says(&[]), "none");
    bench.write("ca", bundle(&[&root]) + "-----BEGIN CERT");
    let port = bench.load(&ClientValidation::require(ca).allow(Allow::new().subject("CN=deck")));
    assert_eq!(port.codes.len(), 1);
    assert_eq!([port.says(&[]), port.says(&[&root.leaf()])], ["no_certificate", "verified"]);
    assert_eq!(port.says(&[&Cert::new("other", Some(&root), |_| {})]), "not_allowed");
}

#[test]
fn a_crl_gives_way_only_to_a_later_one_that_verifies() {
    let (mut bench, root, other) = (Bench::new(), Cert::ca("root", None), Cert::ca("other", None));
    let (bad, worse) = (root.leaf(), other.leaf());
    let crl = bench.write("crl", [root.crl(5, &[&bad]), other.crl(1, &[])].concat());
    let validation = require(&[&root, &other]).crl(crl);
    bench.load(&validation);
    let mut publish = |crls: &[Vec<u8>]| {
        bench.write("crl", crls.concat());
        let port = bench.load(&validation);
        assert_eq!(port.codes, bench.load(&validation).codes);
        ([port.says(&[&bad]), port.says(&[&worse])], port.codes)
    };
    let forged = [damaged(root.crl(6, &[])), other.crl(1, &[])];
    assert_eq!(publish(&forged), (["revoked", "verified"], vec!["unverified_crl"]));
    assert_eq!(publish(&[b"garbage".to_vec()]).0, ["revoked", "verified"]);
    let older = [root.crl(4, &[]), other.crl(2, &[&worse])];
    assert_eq!(publish(&older), (["revoked", "revoked"], vec!["crl_rolled_back"]));
    assert_eq!(publish(&[other.crl(3, &[])]), (["revoked", "verified"], vec!["crl_rolled_back"]));
    assert_eq!(publish(&[root.crl(6, &[]), other.crl(3, &[])]), (["verified", "verified"], vec![]));
}

#[test]
fn a_crl_of_the_same_number_and_date_cannot_take_a_revocation_back() {
    let (mut bench, root) = (Bench::new(), Cert::ca("root", None));
    let (first, second) = (root.leaf(), root.leaf());
    let validation = require(&[&root]).crl(bench.write("crl", root.crl(1, &[&first])));
    bench.load(&validation);
    bench.write("crl", root.crl(1, &[&first, &second]));
    assert_eq!(bench.load(&validation).codes, [""; 0]);
    bench.write("crl", root.crl(1, &[&first]));
    let port = bench.load(&validation);
    assert_eq!((port.says(&[&second]), port.codes), ("revoked", vec!["crl_rolled_back"]));
}

#[test]
fn a_crl_is_forgotten_only_when_its_file_leaves_the_list() {
    let (mut bench, root) = (Bench::new(), Cert::ca("root", None));
    let bad = root.leaf();
    let (a, b) = (bench.write("a", root.crl(5, &[&bad])), bench.write("b", root.crl(1, &[])));
    bench.load(&require(&[&root]).crl(a.clone()).crl(b.clone()));
    bench.write("a", root.crl(2, &[]));
    let reordered = ClientValidation::new(ClientMode::Optional)
        .ca(source(bundle(&[&root])))
        .crl(b.clone())
        .crl(a.clone());
    assert_eq!(bench.load(&reordered).says(&[&bad]), "revoked");
    assert_eq!(bench.load(&require(&[&root]).crl(a)).says(&[&bad]), "revoked");
    assert_eq!(bench.load(&require(&[&root]).crl(b)).says(&[&bad]), "verified");
}

#[test]
fn an_intermediate_that_leaves_the_files_takes_no_revocation_with_it() {
    let (mut bench, root) = (Bench::new(), Cert::ca("root", None));
    let middle = Cert::ca("middle", Some(&root));
    let bad = middle.leaf();
    let crl = bench.write("crl", [root.crl(1, &[]), middle.crl(1, &[&bad])].concat());
    let validation = ClientValidation::require(bench.write("ca", bundle(&[&root, &middle]))).crl(crl);
    bench.load(&validation);
    bench.write("ca", bundle(&[&root]));
    bench.write("crl", root.crl(1, &[]));
    assert_eq!(bench.load(&validation).says(&[&bad, &middle]), "revoked");
    bench.now += crate::loading::files::GRACE;
    let port = bench.load(&validation);
    assert_eq!((port.says(&[&bad, &middle]), port.codes), ("revoked", vec![]));
}

#[test]
fn a_damaged_crl_of_a_presented_intermediate_does_not_keep_its_repair_out() {
    let (mut bench, root) = (Bench::new(), Cert::ca("root", None));
    let middle = Cert::ca("middle", Some(&root));
    let leaf = middle.leaf();
    let validation =
        require(&[&root]).crl(source(root.crl(1, &[]))).crl(bench.write("crl", damaged(middle.crl(99, &[]))));
    assert_eq!(bench.load(&validation).says(&[&leaf, &middle]), "revocation_unknown");
    bench.write("crl", middle.crl(2, &[]));
    assert_eq!(bench.load(&validation).says(&[&leaf, &middle]), "verified");
}

#[test]
fn hints_name_every_ca_or_none() {
    let root = Cert::ca("root", None);
    let port = load(require(&[&root, &root.again(None, |_| {}), &Cert::ca("middle", Some(&root))]));
    assert_eq!(port.policy.hints().len(), 2);
    let many = Vec::from_iter((0..100).map(|number| Cert::ca(&format!("{number:0200}"), None)));
    let port = load(require(&Vec::from_iter(&many)));
    assert_eq!((port.policy.hints().len(), port.codes), (0, vec!["no_ca_hints"]));
}
