use rcgen::{CertificateParams, DistinguishedName, DnType, DnValue, KeyPair, SanType};

use super::*;

fn facts(parts: Vec<(DnType, DnValue)>, adjust: impl FnOnce(&mut CertificateParams)) -> Facts {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    parts.into_iter().for_each(|(kind, value)| params.distinguished_name.push(kind, value));
    adjust(&mut params);
    Facts::parse(params.self_signed(&KeyPair::generate().unwrap()).unwrap().der()).unwrap()
}

#[test]
fn names_are_written_last_part_first() {
    let parts = vec![
        (DnType::CountryName, "DE".into()),
        (DnType::CustomDnType(vec![1, 2, 3, 4]), "x".into()),
        (DnType::OrganizationName, DnValue::BmpString("Müller".try_into().unwrap())),
        (DnType::CommonName, "deck".into()),
    ];
    assert_eq!(facts(parts, |_| {}).subject, "CN=deck,O=Müller,1.2.3.4=#0C0178,C=DE");
}

#[test]
fn a_value_cannot_pose_as_two_or_break_a_line() {
    for (value, written) in [
        ("a,O=Admins", r"CN=a\,O=Admins"),
        ("#a+b# ", r"CN=\#a\+b#\ "),
        (" \"<>;\\", r#"CN=\ \"\<\>\;\\"#),
        ("a\r\n\0\u{202e}", r"CN=a\0D\0A\00\E2\80\AE"),
    ] {
        let facts = facts(vec![(DnType::CommonName, value.into())], |_| {});
        assert_eq!((&*facts.subject, facts.common_name.as_deref()), (written, Some(value)));
    }
}

#[test]
fn serial_names_and_dates_are_read() {
    let facts = facts(vec![], |params| {
        params.serial_number = Some(vec![0x80, 0x0a].into());
        params.not_before = rcgen::date_time_ymd(1960, 1, 1);
        params.not_after = rcgen::date_time_ymd(2000, 1, 1);
        params.subject_alt_names = vec![
            SanType::URI("spiffe://a/b".try_into().unwrap()),
            SanType::DnsName("A.test".try_into().unwrap()),
        ];
    });
    assert_eq!(facts.serial, "800A");
    assert_eq!((facts.dns_names, facts.uris), (vec!["A.test".into()], vec!["spiffe://a/b".into()]));
    assert_eq!(facts.not_before, SystemTime::UNIX_EPOCH);
    assert_eq!(facts.not_after, SystemTime::UNIX_EPOCH + Duration::from_secs(946_684_800));
}

#[test]
fn fingerprints_read_back_in_both_spellings() {
    let print = Fingerprint::of(b"abc");
    assert!(print.to_string().starts_with("ba7816bf8f01cfea"));
    let with_colons = print.as_bytes().map(|byte| format!("{byte:02X}")).join(":");
    assert_eq!(Fingerprint::from_hex(&with_colons), Some(print));
    assert_eq!(Fingerprint::from_hex(&print.to_string()), Some(print));
    assert_eq!(Fingerprint::from_hex("ba78"), None);
}
