//! What a CA may issue, and what a certificate may be used for.

use super::*;

#[test]
fn every_form_of_name_constraint_permits_and_excludes() {
    let root = root();
    let trust = Trust::new(require(&[&root]));
    // A constraint, the names within it, those outside, and those that are refused either way.
    for (base, within, outside, neither) in [
        (
            "dns:a.test",
            "dns:a.test dns:x.y.A.test dns:*.a.test",
            "dns:xa.test dns:test",
            "dns:a.test. dns:*.test",
        ),
        ("dns:.a.test", "dns:x.a.test", "dns:a.test", "dns:x..a.test dns:x.a.test\0"),
        ("dns:", "dns:a.test", "", ""),
        ("email:a.test", "email:x@A.test 1.3.6.1.5.5.7.8.9:é@a.test", "email:x@y.a.test", "email:a.test"),
        ("email:.a.test", "email:x@y.a.test", "email:x@a.test", "email:x@b.test@y.a.test"),
        ("email:x@a.test", "email:x@A.test", "email:y@a.test email:X@a.test", "email:\"x\"@a.test"),
        ("upn:@a.test", "upn:x@A.test", "upn:x@b.test", "upn:x"),
        ("upn:x@a.test", "upn:X@a.test", "upn:y@a.test", ""),
        (
            "uri:a.test",
            "uri:spiffe://a.test/x uri:https://u:p@A.test:1",
            "uri:https://x.a.test uri:https://a.test@b.test",
            "uri:urn:a.test",
        ),
        (
            "uri:.a.test",
            "uri:https://x.a.test?q",
            "uri:https://b.test/.a.test",
            "uri:https://10.0.0.1 uri:https://b.test\\@x.a.test",
        ),
        ("ip:10.1.0.0/255.255.0.0", "ip:10.1.2.3", "ip:10.2.0.1 ip:::1", "ip:10.1.0.0/10.1.0.0"),
        ("ip:fd00::/ff00::", "ip:fd01::1", "ip:fe00::1 ip:253.0.0.0", ""),
        ("dn:O=a", "dn:O=A/CN=x dn:O=a", "dn:O=ab dn:CN=x/O=a dn:O=a+CN=x", ""),
        ("id:1.2.3", "", "", "id:1.2.3"),
        ("1.2.3:x", "", "", "1.2.3:x"),
    ] {
        let permitting = Draft::ca("CN=permits").constrained(&[general(base)], &[]).by(&root);
        let excluding = Draft::ca("CN=excludes").constrained(&[], &[general(base)]).by(&root);
        let (yes, no) = ("verified", "constraint_violated");
        // A name of another form is not constrained.
        for (names, expected) in
            [(within, [yes, no]), (outside, [no, yes]), (neither, [no, no]), ("1.2.4:x", [yes, yes])]
        {
            for name in names.split_terminator(' ') {
                let says = |ca| trust.says(&[&Draft::leaf("").names(&[general(name)]).by(ca), ca]);
                assert_eq!([&permitting, &excluding].map(says), expected, "{name:?} under {base}");
            }
        }
    }
}

#[test]
fn the_subject_and_a_mailbox_in_it_are_constrained_and_so_is_a_ca() {
    let root = Draft::ca("CN=root").constrained(&generals("dn:O=a"), &generals("email:b.test")).self_signed();
    let trust = Trust::new(require(&[&root]));
    let says = |subject| trust.says(&[&Draft::leaf(subject).names(&generals("dns:x.test")).by(&root)]);
    assert_eq!(["O=a/CN=x", "O=a/emailAddress=x@a.test"].map(says), ["verified"; 2]);
    assert_eq!(["O=b/CN=x", "O=a/emailAddress=x@b.test"].map(says), ["constraint_violated"; 2]);
    let under = |name| {
        let ca = Draft::ca(name).by(&root);
        trust.says(&[&Draft::leaf("O=a/CN=x").by(&ca), &ca])
    };
    assert_eq!(
        ["O=a/CN=ca", "O=b/CN=ca", "CN=root"].map(under),
        ["verified", "constraint_violated", "verified"]
    );
}

#[test]
fn no_odd_encoding_gets_a_subject_out_of_an_excluded_subtree() {
    let root = Draft::ca("CN=root").constrained(&[], &generals("dn:O=Secret")).self_signed();
    let says = |subject| Trust::new(require(&[&root])).says(&[&Draft { subject, ..deck() }.by(&root)]);
    let part = |value: &[u8]| der(0x31, &[&sequence(&[&oid("2.5.4.10"), value])]);
    let plain = der(UTF8_STRING, &[b"Secret"]);
    let (constructed, general_string) = (der(0x2c, &[&plain]), der(0x1b, &[b"Secret"]));
    for subject in [
        name("O=Sec\u{200d}ret"),
        name("O=\u{feff}Secret"),
        sequence(&[&part(&constructed)]),
        sequence(&[&part(&general_string)]),
    ] {
        assert_eq!(says(subject), "constraint_violated");
    }
    assert_eq!(says(sequence(&[&[0x31, 0], &part(&plain)])), "malformed");

    let odd = der(0xa4, &[&sequence(&[&part(&general_string)])]);
    let root = Draft::ca("CN=root").constrained(&[], &[odd]).self_signed();
    let leaf = Draft::leaf("O=Secret").by(&root);
    assert_eq!(Trust::new(require(&[&root])).says(&[&leaf]), "constraint_violated");
}

#[test]
fn a_constraint_that_cannot_be_read_is_never_passed_over() {
    let root = root();
    let excluded = der(0xa1, &[&sequence(&[&[0x9f, 0x20, 0]]), &sequence(&[&general("dns:a.test")])]);
    let unreadable = Draft::ca("CN=ca").with(NAME_CONSTRAINTS, sequence(&[&excluded])).by(&root);
    let leaf = deck().names(&generals("dns:a.test")).by(&unreadable);
    assert_eq!(Trust::new(require(&[&root])).says(&[&leaf, &unreadable]), "malformed");
    assert_eq!(Trust::new(nothing().anchor(file(&[&unreadable]))).codes(), ["not_a_ca", "port_closed"]);
}

#[test]
fn policies_are_mapped_and_required() {
    let root = root();
    let trust = Trust::new(require(&[&root]));
    let constraints =
        |fields: &[&[u8]]| Draft::ca("CN=ca").policies(&["1.2.1"]).with(POLICY_CONSTRAINTS, sequence(fields));
    let mapping = |from, to| sequence(&[&sequence(&[&oid(from), &oid(to)])]);
    let says = |upper: Draft, lower: Draft, policy| {
        let upper = upper.by(&root);
        let lower = lower.by(&upper);
        trust.says(&[&deck().policies(&[policy]).by(&lower), &lower, &upper]) == "verified"
    };
    let (explicit, lower) =
        (|| constraints(&[&[0x80, 1, 0]]), |policy| Draft::ca("CN=lower").policies(&[policy]));
    assert_eq!(
        ["1.2.1", "1.2.2", ANY_POLICY].map(|own| says(explicit(), lower("1.2.1"), own)),
        [true, false, true]
    );
    assert!(says(constraints(&[&[0x80, 1, 3]]), lower("1.2.1"), "1.2.2"));
    assert!(!says(constraints(&[&[0x80, 1, 2]]), lower("1.2.1"), "1.2.2"));

    let maps = || lower("1.2.1").with(POLICY_MAPPINGS, mapping("1.2.1", "1.2.2"));
    assert_eq!(["1.2.1", "1.2.2"].map(|own| says(explicit(), maps(), own)), [false, true]);
    assert!(!says(constraints(&[&[0x80, 1, 0], &[0x81, 1, 0]]), maps(), "1.2.2"));
    assert!(!says(
        Draft::ca("CN=ca"),
        lower("1.2.1").with(POLICY_MAPPINGS, mapping(ANY_POLICY, "1.2.1")),
        "1.2.1"
    ));

    let inhibiting = |after| explicit().with(INHIBIT_ANY_POLICY, integer(after));
    assert_eq!([0, 1].map(|after| says(inhibiting(after), lower(ANY_POLICY), "1.2.1")), [false, true]);
}

#[test]
fn a_client_s_key_must_be_for_signing() {
    let root = root();
    let trust = Trust::new(require(&[&root]).ignore_extended_key_usage(true));
    let says = |bits| trust.says(&[&deck().usage(bits).by(&root)]);
    assert_eq!([DIGITAL_SIGNATURE | KEY_AGREEMENT, KEY_AGREEMENT].map(says), ["verified", "wrong_key_usage"]);
}

#[test]
fn a_certificate_may_date_from_before_1970() {
    let root = root();
    let says = |years| Trust::new(require(&[&root])).says(&[&Draft { years, ..deck() }.by(&root)]);
    assert_eq!([[1969, 2049], [1950, 1969]].map(says), ["verified", "expired"]);
}

#[test]
fn the_work_for_one_chain_is_bounded() {
    let root = root();
    let trust = Trust::new(require(&[&root]));
    let twins = Vec::from_iter((0..9).map(|_| Draft::ca("O=Example/CN=Our Root").self_signed()));
    let leaf = deck().by(&twins[0]);
    assert_eq!(
        trust.detail(&Vec::from_iter([&leaf].into_iter().chain(&twins))),
        "it takes more than 1000 paths"
    );

    let roots = Vec::from_iter((0..101).map(|_| self::root()));
    let many = Trust::new(require(&Vec::from_iter(&roots)));
    assert_eq!(many.detail(&[&leaf]), "it takes more than 100 signature checks");

    let hosts = |zone| Vec::from_iter((0..501).map(|number| general(&format!("dns:{number}.{zone}"))));
    let ca = Draft::ca("CN=ca").constrained(&[], &hosts("a")).by(&root);
    assert!(trust.detail(&[&deck().names(&hosts("b")).by(&ca), &ca]).contains("250000 comparisons"));
}
