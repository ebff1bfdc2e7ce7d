//! When two names are the same, and whom the allow-list admits by them.

use handclasp::config::Allow;

use super::*;

#[test]
fn a_name_chains_and_revokes_however_it_is_spelt() {
    let root = root();
    for spelling in [
        name_in(PRINTABLE_STRING, "O=Example/CN=Our Root"),
        name_in(UNIVERSAL_STRING, "O=Example/CN=Our Root"),
        name_in(BMP_STRING, "O=EXAMPLE/CN=our root"),
        name("O=  Example /CN=Our   Root"),
        name("O=Ｅxample/CN=Our\u{a0}Ro\u{ad}ot"),
    ] {
        let middle = Draft { issuer: Some(spelling.clone()), ..Draft::ca("CN=middle") }.by(&root);
        let (leaf, crl) = (deck().by(&middle), Crl { issuer: spelling, ..root.crl(&[&middle]) });
        assert_eq!(Trust::new(require(&[&root])).says(&[&leaf, &middle]), "verified");
        // Were it not seen to be under the root, it would be an anchor.
        let trust = Trust::new(require(&[&root, &middle]).crl(crls(&[crl])));
        assert_eq!((trust.says(&[&leaf]), trust.codes()), ("revoked", vec!["missing_crl", "ca_revoked"]));
    }
}

#[test]
fn a_value_that_normalising_would_inflate_equals_only_itself() {
    let says = |count: usize, spelling: &str| {
        let root = Draft::ca(&format!("CN={}", "\u{fdfa}".repeat(count))).self_signed();
        let leaf = Draft { issuer: Some(name(&format!("CN={}", spelling.repeat(count)))), ..deck() };
        Trust::new(require(&[&root])).says(&[&leaf.by(&root)])
    };
    let spelt_out = "صلى الله عليه وسلم";
    assert_eq!(
        [says(1, spelt_out), says(100, "\u{fdfa}"), says(100, spelt_out)],
        ["verified", "verified", "unknown_issuer"]
    );
}

#[test]
fn names_differ_in_their_order_their_grouping_and_their_letters() {
    let root = Draft::ca("O=Müller/OU=a+CN=b c").self_signed();
    let trust = Trust::new(require(&[&root]));
    let says = |issuer| trust.says(&[&Draft { issuer: Some(name(issuer)), ..deck() }.by(&root)]);
    assert_eq!(["O=MÜLLER/CN=b c+OU=a", "O=Mu\u{308}ller/OU=a+CN=b c"].map(says), ["verified"; 2]);
    for issuer in [
        "OU=a+CN=b c/O=Müller",
        "O=Müller/OU=a/CN=b c",
        "O=Muller/OU=a+CN=b c",
        "O=Müller/OU=a+CN=bc",
        "O=Müller",
    ] {
        assert_eq!(says(issuer), "unknown_issuer", "{issuer}");
    }
    let private = Draft::ca("CN=\u{e000}").self_signed();
    assert_eq!(Trust::new(require(&[&private])).says(&[&deck().by(&private)]), "verified");
}

#[test]
fn a_subject_may_be_written_in_any_form_that_names_it() {
    let root = root();
    for (subject, entry) in [
        ("O=Example/CN=deck", "cn=DECK,o=example"),
        ("O=Example/CN=deck", "/O=Example/CN=deck"),
        ("O=Example/CN=deck", "2.5.4.3=#13046465636b,2.5.4.10=Example"),
        ("O=a b/CN=Müller, J.", r"CN=M\C3\BCller\2C J.,O=a  b"),
        ("O=a b/CN=Müller, J.", r"/O=a b/CN=M\xC3\xBCller, J."),
        (r"OU=b=c+CN= a\", r"CN=\ a\\+OU=b=c"),
        ("1.3.6.1.4.1.311.60.2.1.3=US/1.3.6.1.4.1.311.60.2.1.2=Ohio", "jurisdictionST=Ohio,jurisdictionC=US"),
        ("2.5.4.43=J/2.5.4.65=jo/1.2.840.113549.1.9.2=r1", "unstructuredName=r1,pseudonym=jo,initials=J"),
        ("2.5.4.43=J", "2.5.4.43=#0C014A"),
    ] {
        let trust = Trust::new(require(&[&root]).allow(Allow::new().subject(entry)));
        let says = |subject| trust.says(&[&Draft::leaf(subject).by(&root)]);
        assert_eq!(
            ([subject, "O=Example"].map(says), trust.codes()),
            (["verified", "not_allowed"], vec![]),
            "{entry}"
        );
    }
}

#[test]
fn a_subject_in_the_other_order_admits_no_one_and_is_explained() {
    let root = root();
    for entry in ["O=Example,CN=deck", "/CN=deck/O=Example"] {
        let trust = Trust::new(require(&[&root]).allow(Allow::new().subject(entry)));
        assert_eq!(trust.codes(), ["subject_order"]);
        let logged = trust.judge(&[&deck().by(&root)]).unwrap_err().to_string();
        assert!(
            logged.contains(
                "`CN=deck,O=Example` is in `allow.subjects`, but with its parts in the other order"
            )
        );
    }
}

#[test]
fn a_client_is_known_by_its_mailbox_its_principal_name_or_its_address() {
    let root = root();
    let holder = |names| deck().names(&generals(names)).by(&root);
    let identity =
        Trust::new(require(&[&root])).identity(&[&holder("email:a@b.test upn:C@d.test ip:10.0.0.1 ip:::1")]);
    assert_eq!((identity.emails(), identity.upns()), (&["a@b.test".into()][..], &["C@d.test".into()][..]));
    assert_eq!(format!("{:?}", identity.ip_addresses()), "[10.0.0.1, ::1]");

    let allow = Allow::new().email("Jo@a.test").email("*@B.test").upn("Jo@c.test").upn("*@d.test");
    let trust = Trust::new(require(&[&root]).allow(allow.ip_address("10.1.0.0/16").ip_address("::1")));
    for name in
        ["email:Jo@A.test", "email:x@b.test", "upn:jO@C.test", "upn:x@d.test", "ip:10.1.2.3", "ip:::1"]
    {
        assert_eq!(trust.says(&[&holder(name)]), "verified", "{name}");
    }
    let others = "email:jo@a.test email:*@a.test upn:Jo@a.test email:Jo@c.test email:x@x.b.test email:x@e.test@b.test \
                  dns:b.test ip:10.2.0.1 ip:::ffff:10.1.2.3 dns:10.1.2.3";
    for name in others.split(' ') {
        assert_eq!(trust.says(&[&holder(name)]), "not_allowed", "{name}");
    }
    assert_eq!(trust.says(&[&Draft::leaf("emailAddress=Jo@a.test").by(&root)]), "not_allowed");
}
